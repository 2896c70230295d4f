//! `[http]` and `[[user]]`.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, List, Rate, Size};
use crate::secret::{Secret, SecretSource};
use crate::topic::Pattern;

/// The listener for health, the API, the relay, the AMQP endpoint and the status page.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// An address and a port.
    #[serde(deserialize_with = "listen_address")]
    pub listen: SocketAddr,
    /// Serves HTTPS. Beyond loopback, a login needs this or `behind_proxy`.
    pub tls: Option<HttpTls>,
    /// `true` says that a proxy in front provides TLS, and names the client in `X-Forwarded-For`.
    pub behind_proxy: bool,
    /// The most open connections.
    pub max_connections: NonZeroUsize,
    /// The most subscriptions and replays that one user has at once.
    pub max_subscriptions: NonZeroUsize,
    /// The largest request body or WebSocket message.
    pub max_request_size: Size,
    /// The most messages a second that one `[[user]]` may publish. Admins have no limit.
    pub max_publish_rate: Rate,
}

/// The listener's certificate.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpTls {
    /// The certificate chain, in PEM. Required.
    pub cert_file: Option<PathBuf>,
    /// Its private key, in PEM. Required.
    pub key_file: Option<PathBuf>,
}

impl Default for Http {
    fn default() -> Self {
        const THOUSAND: NonZeroUsize = NonZeroUsize::new(1000).unwrap();
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9470).into(),
            tls: None,
            behind_proxy: false,
            max_connections: THOUSAND,
            max_subscriptions: THOUSAND,
            max_request_size: Size(8 << 20),
            max_publish_rate: Rate(10_000.0),
        }
    }
}

impl Http {
    pub(super) fn check(&mut self, check: &mut Check) {
        if let Some(tls) = &mut self.tls {
            check.identity("tls.", &mut tls.cert_file, &mut tls.key_file);
            check.require(tls.cert_file.is_some(), "tls.cert_file", "is missing");
        }
    }
}

fn listen_address<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?.to_lowercase().replace("localhost", "127.0.0.1");
    text.trim().parse().map_err(|_| serde::de::Error::custom("must be an address and a port, as in \"127.0.0.1:9470\""))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Access {
    #[serde(rename = "r")]
    Read,
    #[serde(rename = "rw")]
    ReadWrite,
}

/// Someone who logs in with HTTP Basic.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    /// The login name. Required.
    pub name: String,
    /// The password itself.
    password: Option<Secret>,
    /// The environment variable that holds the password.
    password_env: Option<String>,
    /// The file that holds the password. It is read again at each login.
    password_file: Option<PathBuf>,
    /// Patterns of the topics that the user may read.
    pub read: List<Pattern>,
    /// Patterns of the topics that the user may publish on.
    pub write: List<Pattern>,
    /// The channels that the user may use, each with `"r"` or `"rw"`.
    pub channels: BTreeMap<String, Access>,
    /// `true` allows all that the admin token does.
    pub admin: bool,
    #[serde(skip)]
    pub secret: SecretSource,
}

impl User {
    /// Whoever holds the admin token. No `[[user]]` can have its name.
    pub fn token_holder() -> Self {
        Self { name: "admin token".into(), admin: true, ..Self::default() }
    }

    pub(super) fn check(&mut self, check: &mut Check) {
        check.require(!self.name.contains(':'), "name", "cannot hold a colon");
        check.name(&self.name.replace('@', "-"));
        self.secret = check.password(&self.password, &self.password_env, &self.password_file);
    }
}
