//! TLS as a client: the system's roots, a file of authorities, or a pin.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::client::TlsStream;

use crate::config::{Fingerprint, Tls, read_certificates, read_identity};

pub static CRYPTO: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| aws_lc_rs::default_provider().into());

static SYSTEM_ROOTS: LazyLock<Option<Arc<WebPkiServerVerifier>>> =
    LazyLock::new(|| authorities(rustls_native_certs::load_native_certs().certs));

fn authorities(certificates: Vec<CertificateDer>) -> Option<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    WebPkiServerVerifier::builder_with_provider(roots.into(), CRYPTO.clone()).build().ok()
}

/// A client that verifies as `settings` say. It reads their files, so make a new one to pick up a renewal.
pub fn client_config(settings: &Tls) -> Result<ClientConfig, String> {
    let (pins, authorities) = match &settings.ca_file {
        _ if !settings.fingerprint.is_empty() || !settings.verify => (settings.fingerprint.to_vec(), None),
        // A factory certificate cannot be verified as its own root, so each one in the file is a pin too.
        Some(file) => read_certificates(file)
            .map(|all| (all.iter().map(|one| Fingerprint::of(one)).collect(), authorities(all)))?,
        None => (Vec::new(), SYSTEM_ROOTS.clone()),
    };
    let builder = ClientConfig::builder_with_provider(CRYPTO.clone()).with_safe_default_protocol_versions();
    let (builder, algorithms) = (builder.map_err(|error| error.to_string())?, CRYPTO.signature_verification_algorithms);
    let name = settings.server_name.clone().and_then(|name| name.try_into().ok());
    let verifier = Verifier { verifies: settings.verify, pins, authorities, name, algorithms };
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match settings.cert_file.as_deref().zip(settings.key_file.as_deref()) {
        Some((cert, key)) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(read_identity(cert, key)?)))
        }
        None => builder.with_no_client_auth(),
    })
}

/// Shakes hands with `host` over `stream`.
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    settings: &Tls,
    host: &str,
    stream: S,
) -> Result<TlsStream<S>, String> {
    let name = settings.server_name.as_deref().unwrap_or(host);
    let name = ServerName::try_from(name.to_owned()).map_err(|_| format!("{name:?} is no name that TLS can verify"))?;
    let connector = tokio_rustls::TlsConnector::from(Arc::new(client_config(settings)?));
    connector.connect(name, stream).await.map_err(|error| explain(&error))
}

/// An I/O error in words, with the remedy if it came from TLS.
pub fn explain(error: &io::Error) -> String {
    use rustls::AlertDescription::{BadCertificate, CertificateRequired, UnknownCA};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::Other(reason))) => reason.to_string(),
        Some(Error::InvalidMessage(_)) => {
            "the server does not speak TLS; check the port, or turn TLS off: `secure = false`, or a URL with no `s`"
                .into()
        }
        Some(Error::AlertReceived(CertificateRequired | BadCertificate | UnknownCA)) => {
            "the server wants a client certificate that it trusts; check tls.cert_file and tls.key_file".into()
        }
        _ if error.kind() == io::ErrorKind::UnexpectedEof => "the peer hung up".into(),
        _ => error.to_string(),
    }
}

/// When a certificate stops being valid.
pub fn expiry(certificate: &[u8]) -> Option<jiff::Timestamp> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    jiff::Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()
}

#[derive(Debug)]
struct Verifier {
    verifies: bool,
    pins: Vec<Fingerprint>,
    authorities: Option<Arc<WebPkiServerVerifier>>,
    name: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(thiserror::Error)]
#[error("{0}")]
struct Untrusted(String);

/// Other clients print this form.
impl std::fmt::Debug for Untrusted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let fingerprint = Fingerprint::of(certificate);
        if !self.verifies || self.pins.contains(&fingerprint) {
            return Ok(ServerCertVerified::assertion());
        }
        let name = self.name.as_ref().unwrap_or(name);
        let cause = match self
            .authorities
            .as_ref()
            .map(|roots| roots.verify_server_cert(certificate, chain, name, ocsp, now))
        {
            Some(Ok(verified)) => return Ok(verified),
            Some(Err(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)))) => {
                "is not from a trusted authority".into()
            }
            Some(Err(error)) => format!("is not valid ({error})"),
            None if self.pins.is_empty() => "cannot be checked, as this system has no root certificates".into(),
            None => "is not the pinned one".into(),
        };
        let text = format!(
            "the server's certificate {cause}. If it is the right one, pin it: tls = {{ fingerprint = \"{fingerprint}\" }}"
        );
        Err(CertificateError::Other(OtherError(Arc::new(Untrusted(text)))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
