//! Certificates, made for each test.

use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use rustls::pki_types::CertificateDer;

#[derive(Clone)]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    issuer: Arc<Issuer<'static, KeyPair>>,
    _dir: Arc<tempfile::TempDir>,
}

impl Certificate {
    /// As a cluster ships with: self-signed, CA:TRUE, and with no subjectAltName. It serves as an authority too.
    pub fn factory() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self::make(params, None)
    }

    /// A certificate for this name or address, signed by this one.
    pub fn issue(&self, name: &str) -> Self {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        Self::make(params, Some(&self.issuer))
    }

    fn make(params: CertificateParams, issuer: Option<&Issuer<KeyPair>>) -> Self {
        let (key, dir) = (KeyPair::generate().unwrap(), tempfile::tempdir().unwrap());
        let signed = issuer.map_or_else(|| params.self_signed(&key), |issuer| params.signed_by(&key, issuer)).unwrap();
        let (cert_file, key_file) = (dir.path().join("cert.pem"), dir.path().join("key.pem"));
        std::fs::write(&cert_file, signed.pem()).unwrap();
        std::fs::write(&key_file, key.serialize_pem()).unwrap();
        Self {
            der: signed.der().clone(),
            cert_file,
            key_file,
            issuer: Issuer::new(params, key).into(),
            _dir: dir.into(),
        }
    }

    pub fn fingerprint(&self) -> String {
        tapline::config::Fingerprint::of(&self.der).to_string()
    }

    /// Serves this certificate, signing with `key_file`. With `clients`, asks for a certificate from that authority.
    pub fn acceptor(&self, clients: Option<&Self>) -> tokio_rustls::TlsAcceptor {
        use rustls::pki_types::pem::PemObject;
        let crypto = tapline::tls::CRYPTO.clone();
        let verifier = clients.map_or_else(rustls::server::WebPkiClientVerifier::no_client_auth, |authority| {
            let mut roots = rustls::RootCertStore::empty();
            roots.add(authority.der.clone()).unwrap();
            rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone()).build().unwrap()
        });
        let key = crypto.key_provider.load_private_key(PemObject::from_pem_file(&self.key_file).unwrap()).unwrap();
        let identity =
            rustls::sign::SingleCertAndKey::from(rustls::sign::CertifiedKey::new(vec![self.der.clone()], key));
        let builder =
            rustls::ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions().unwrap();
        Arc::new(builder.with_client_cert_verifier(verifier).with_cert_resolver(Arc::new(identity))).into()
    }
}
