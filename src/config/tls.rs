//! `tls = { … }`, wherever tapline is the client.

use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::CertifiedKey;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Fingerprint, List};

/// How to verify a server. With neither a pin nor `ca_file`, the system's roots decide.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    /// The SHA-256 fingerprint of the server's certificate, or a list. When given, nothing else is trusted.
    pub fingerprint: List<Fingerprint>,
    /// A PEM file of the authorities to trust, or of the server's own certificate.
    pub ca_file: Option<PathBuf>,
    /// The name to expect in the certificate, if it is not the host's.
    pub server_name: Option<String>,
    /// A client certificate, in PEM.
    pub cert_file: Option<PathBuf>,
    /// Its private key, in PEM.
    pub key_file: Option<PathBuf>,
    /// `false` trusts any server, and so gives the password to whoever answers.
    pub verify: bool,
}

impl Default for Tls {
    fn default() -> Self {
        let fingerprint = List::default();
        Self { fingerprint, ca_file: None, server_name: None, cert_file: None, key_file: None, verify: true }
    }
}

impl Tls {
    /// `key` is the name of this table in its parent.
    pub fn check(&mut self, check: &mut Check, key: &str) {
        let key = |name: &str| format!("{key}.{name}");
        check.file(&key("ca_file"), &mut self.ca_file);
        if let Some(Err(reason)) = self.ca_file.as_deref().map(read_certificates) {
            check.mistake(&key("ca_file"), reason);
        }
        check.identity(&key(""), &mut self.cert_file, &mut self.key_file);
        let is_name = self.server_name.as_deref().is_none_or(|name| ServerName::try_from(name).is_ok());
        check.require(is_name, &key("server_name"), "is not a host name or an address");
        check.require(
            self.verify || self.fingerprint.is_empty(),
            &key("verify"),
            "is false, so the pin would be ignored",
        );
    }
}

impl Check<'_> {
    /// Checks a `cert_file` and `key_file` whose keys start with `prefix`.
    pub(super) fn identity(&mut self, prefix: &str, cert_file: &mut Option<PathBuf>, key_file: &mut Option<PathBuf>) {
        let (cert_key, key_key) = (format!("{prefix}cert_file"), format!("{prefix}key_file"));
        self.file(&cert_key, cert_file);
        self.file(&key_key, key_file);
        match (cert_file, key_file) {
            (Some(cert), Some(key)) if key.exists() => {
                _ = read_identity(cert, key).inspect_err(|reason| self.mistake(&cert_key, reason));
            }
            (Some(_), None) => self.mistake(&key_key, "is missing, and `cert_file` needs it"),
            (None, Some(_)) => self.mistake(&cert_key, "is missing, and `key_file` needs it"),
            _ => {}
        }
    }
}

fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>();
    certificates
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{} holds no PEM certificate", path.display()))
}

/// A certificate chain with the private key that belongs to it.
pub fn read_identity(cert_file: &Path, key_file: &Path) -> Result<CertifiedKey, String> {
    let key = PrivateKeyDer::from_pem_slice(&read_pem(key_file)?)
        .map_err(|_| format!("{} holds no unencrypted PEM private key", key_file.display()))?;
    CertifiedKey::from_der(read_certificates(cert_file)?, key, &rustls::crypto::aws_lc_rs::default_provider())
        .map_err(|error| format!("{} and {} are no usable pair: {error}", cert_file.display(), key_file.display()))
}
