//! `[fabric]`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Check, List, Period, Size, Tls};
use crate::secret::{Secret, SecretSource};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FabricKind {
    Embedded,
    Nats,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    Block,
    DropOldest,
}

/// Where events are kept, and for how long.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fabric {
    /// `embedded` is a log under `data_dir`. `nats` is a JetStream stream, which several gateways can share.
    pub kind: FabricKind,
    /// Older messages are removed.
    pub max_age: Period,
    /// The oldest messages are removed to keep within this size, counted before compression.
    pub max_size: Size,
    /// What happens to messages that a group still needs. `block` keeps them, and stops accepting at `max_size`.
    /// `drop_oldest` gives them up.
    pub when_full: WhenFull,
    /// NATS: the servers, such as `"nats://a:4222"` or `"tls://a:4222"`. List every node. Required.
    pub servers: List<String>,
    /// NATS: the stream's name, which is also that of the key-value bucket beside it.
    pub stream: String,
    /// NATS: how many nodes keep a copy, from 1 to 5. Unless given, 3 in a cluster of three or more, else 1.
    pub replicas: Option<u8>,
    /// NATS: for how long after an event is stored a redelivery of it is recognised.
    pub dedup_window: Period,
    /// NATS: the `[credentials.NAME]` to log in with.
    pub credentials: Option<String>,
    /// NATS: the token to log in with.
    token: Option<Secret>,
    /// NATS: the environment variable that holds the token.
    token_env: Option<String>,
    /// NATS: the file that holds the token. It is read again at each login.
    token_file: Option<PathBuf>,
    /// NATS: the `.creds` file to log in with. It is read again at each login.
    pub creds_file: Option<PathBuf>,
    /// NATS: how to verify the servers. Giving it makes TLS required, as `tls://` does.
    pub tls: Option<Tls>,
    /// NATS: what `status` calls this gateway: its host's name and its HTTP port unless given.
    pub gateway_name: Option<String>,
    #[serde(skip)]
    pub token_source: Option<SecretSource>,
}

impl Default for Fabric {
    fn default() -> Self {
        Self {
            kind: FabricKind::Embedded,
            max_age: Period::seconds(7 * 86_400),
            max_size: Size(10 << 30),
            when_full: WhenFull::Block,
            servers: List::default(),
            stream: "TAPLINE".into(),
            replicas: None,
            dedup_window: Period::seconds(3600),
            credentials: None,
            token: None,
            token_env: None,
            token_file: None,
            creds_file: None,
            tls: None,
            gateway_name: None,
            token_source: None,
        }
    }
}

impl Fabric {
    pub(super) fn check(&mut self, check: &mut Check) {
        check.require(self.max_size >= Size(1 << 10), "max_size", "must be at least 1KiB");
        match self.kind {
            FabricKind::Embedded => check.require(self.servers.is_empty(), "servers", "needs `kind = \"nats\"`"),
            FabricKind::Nats => self.check_nats(check),
        }
    }

    fn check_nats(&mut self, check: &mut Check) {
        check.require(!self.servers.is_empty(), "servers", "is missing; give a list such as [\"nats://a:4222\"]");
        for server in &mut self.servers.0 {
            *server = server_url(server).inspect_err(|reason| check.mistake("servers", reason)).unwrap_or_default();
        }
        let is_plain = self.stream.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let is_name = is_plain && (1..=100).contains(&self.stream.len());
        check.require(is_name, "stream", "must be 1 to 100 letters, digits, `-` and `_`");
        check.require(self.replicas.is_none_or(|count| (1..=5).contains(&count)), "replicas", "must be from 1 to 5");
        check.require(self.dedup_window >= Period::seconds(1), "dedup_window", "must be at least 1s");
        let is_label = |name: &String| (1..=100).contains(&name.len()) && !name.contains(char::is_control);
        check.require(self.gateway_name.iter().all(is_label), "gateway_name", "must be 1 to 100 bytes on one line");
        self.token_source = check.secret("token", &self.token, &self.token_env, &self.token_file);
        check.file("creds_file", &mut self.creds_file);
        let logins = [self.credentials.is_some(), self.token_source.is_some(), self.creds_file.is_some()];
        let is_one_login = logins.into_iter().filter(|&is_given| is_given).count() <= 1;
        check.require(is_one_login, "credentials", "give only one of credentials, a token and creds_file");
        self.tls.iter_mut().for_each(|tls| tls.check(check, "tls"));
    }
}

/// An address as `SCHEME://HOST:PORT`. A mistake does not quote it, since it may hold a password.
fn server_url(text: &str) -> Result<String, String> {
    let text = if text.contains("://") { text.into() } else { format!("nats://{text}") };
    let url = Url::parse(&text).map_err(|error| format!("has something that is not an address: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("cannot hold a user name, password or token; use `credentials` or `token_env`".into());
    }
    let host = url.host_str().filter(|_| ["nats", "tls"].contains(&url.scheme()));
    let host = host.ok_or("each must start with nats:// or tls://")?;
    Ok(format!("{}://{host}:{}", url.scheme(), url.port().unwrap_or(4222)))
}
