//! `[[connection]]` and `[credentials.NAME]`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Check, List, Period, Tls};
use crate::secret::{Login, Secret, SecretSource};

/// A user name and its password.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Credentials {
    /// The account's name. Required.
    pub username: String,
    /// The password itself.
    password: Option<Secret>,
    /// The environment variable that holds the password.
    password_env: Option<String>,
    /// The file that holds the password. It is read again at each login.
    password_file: Option<PathBuf>,
    #[serde(skip)]
    pub secret: SecretSource,
}

impl Credentials {
    pub fn read(&self) -> Result<Login, String> {
        Ok(Login { username: self.username.clone(), password: self.secret.read()? })
    }

    pub(super) fn check(&mut self, check: &mut Check) {
        check.require(!self.username.is_empty(), "username", "is missing");
        check.require(!self.username.contains([':', '\0']), "username", "cannot hold a colon");
        self.secret = check.password(&self.password, &self.password_env, &self.password_file);
    }
}

impl Check<'_> {
    pub(super) fn password(
        &mut self,
        inline: &Option<Secret>,
        env: &Option<String>,
        file: &Option<PathBuf>,
    ) -> SecretSource {
        let source = self.secret("password", inline, env, file);
        self.require(source.is_some(), "password", "is missing; give password_env, password_file or password");
        source.unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    Auto,
    Basic,
    Sasl,
    None,
}

/// A cluster, or any AMQP 1.0 server, to receive from.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Connection {
    /// Names it in topics, logs and commands. Required.
    pub name: String,
    /// A host name or address, with or without a port; or a list, tried in order.
    host: List<String>,
    /// The port of each host that has none: 443, or 80 if not `secure`.
    port: Option<u16>,
    /// The WebSocket's path: `/ontapmsg` unless given.
    path: Option<String>,
    /// `false` connects without TLS.
    secure: Option<bool>,
    /// In place of the four keys above: a `wss`, `ws`, `amqps` or `amqp` URL, or a list of them.
    url: List<String>,
    /// `false` keeps it in the file without connecting.
    pub enabled: bool,
    /// Text that travels with each message, and reads as `labels.NAME`.
    pub labels: BTreeMap<String, String>,
    /// The name of a `[credentials.NAME]` table.
    credentials: Option<String>,
    /// The AMQP container id. With a receiver's name it identifies the subscription.
    pub client_id: String,
    /// How to log in: `basic` (HTTP), `sasl` (PLAIN), `none`, or `auto` for whichever the server wants.
    pub auth: Auth,
    /// How to verify the server.
    pub tls: Tls,
    /// `false` stays down once the connection is lost.
    pub reconnect: bool,
    /// Gives up after this many reconnects in a row have failed.
    pub reconnect_limit: Option<u32>,
    /// The first wait before a reconnect or a new attach. It doubles, with jitter.
    pub initial_reconnect_delay: Period,
    /// The longest such wait. Staying up this long resets the doubling.
    pub max_reconnect_delay: Period,
    /// While on a later host, tries the first this often, and goes back once it answers. Unless given, it stays.
    pub failback_interval: Option<Period>,
    /// A refused password gets one more try, after this long.
    pub auth_retry_delay: Period,
    /// Silence from the server for this long ends the connection.
    pub link_timeout: Period,
    /// The time allowed for all steps up to the AMQP open, on each host.
    pub connect_timeout: Period,
    /// Where to connect, in order.
    #[serde(skip)]
    pub endpoints: Vec<Endpoint>,
    #[serde(skip)]
    pub login: Option<Credentials>,
}

impl Default for Connection {
    fn default() -> Self {
        Self {
            name: String::new(),
            host: List::default(),
            port: None,
            path: None,
            secure: None,
            url: List::default(),
            enabled: true,
            labels: BTreeMap::new(),
            credentials: None,
            client_id: "tapline".into(),
            auth: Auth::Auto,
            tls: Tls::default(),
            reconnect: true,
            reconnect_limit: None,
            initial_reconnect_delay: Period(Duration::from_millis(250)),
            max_reconnect_delay: Period::seconds(10),
            failback_interval: None,
            auth_retry_delay: Period::seconds(15 * 60),
            link_timeout: Period::seconds(60),
            connect_timeout: Period::seconds(30),
            endpoints: Vec::new(),
            login: None,
        }
    }
}

impl Connection {
    /// The keys that `url` stands in for.
    pub(super) const ADDRESS_KEYS: [&str; 4] = ["host", "port", "path", "secure"];

    /// Its login as it is now.
    pub fn read_login(&self) -> Result<Option<Login>, String> {
        self.login.as_ref().map(Credentials::read).transpose()
    }

    /// The same, under a container id of its own, for a look at the server. A server may drop a connection, or hand
    /// over its links, when another comes with the same id.
    pub fn as_visitor(&self) -> Self {
        Self { client_id: format!("{}-probe-{:08x}", self.client_id, fastrand::u32(..)), ..self.clone() }
    }

    pub(super) fn check(&mut self, check: &mut Check, credentials: &BTreeMap<String, Credentials>) {
        check.name(&self.name);
        check.require(self.name != "gateway", "name", "\"gateway\" is the name of the gateway's own events");
        check.require(!self.client_id.is_empty(), "client_id", "cannot be empty");
        check.require(self.port != Some(0), "port", "cannot be 0");
        self.tls.check(check, "tls");
        self.check_address(check);
        self.login = check.login(&self.credentials, credentials).filter(|_| self.auth != Auth::None);
        let can_log_in = self.credentials.is_some() || matches!(self.auth, Auth::Auto | Auth::None);
        check.require(can_log_in, "credentials", "is missing, and `auth` needs it");
        let all = |holds: fn(&Endpoint) -> bool| self.endpoints.iter().all(holds);
        check.require(self.auth != Auth::Basic || all(Endpoint::is_websocket), "auth", "\"basic\" needs a WebSocket");
        check.require(self.tls.fingerprint.is_empty() || all(Endpoint::is_secure), "tls", "has a pin, but TLS is off");
    }

    fn check_address(&mut self, check: &mut Check) {
        let (key, endpoints): (_, Result<Vec<_>, _>) = if self.url.is_empty() {
            ("host", self.host.iter().map(|host| self.endpoint_at(host.trim())).collect())
        } else {
            let is_alone = self.host.is_empty() && self.port.is_none() && self.path.is_none() && self.secure.is_none();
            check.require(is_alone, "url", "stands in for host, port, path and secure; give one or the other");
            ("url", self.url.iter().map(|url| Endpoint::parse(url)).collect())
        };
        self.endpoints = endpoints.inspect_err(|reason| check.mistake(key, reason)).unwrap_or_default();
        check.require(!self.endpoints.is_empty(), key, "is missing; give `host` or `url`");
    }

    fn endpoint_at(&self, host: &str) -> Result<Endpoint, String> {
        if host.contains(['/', '@', '?', '#']) {
            return Err("takes only a name or an address; put a wss:// URL under `url`".into());
        }
        let host = host.parse::<Ipv6Addr>().map_or(host.into(), |address| format!("[{address}]"));
        let own_port = host.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
        let port = self.port.filter(|_| own_port.is_none()).map(|port| format!(":{port}")).unwrap_or_default();
        let scheme = if self.secure == Some(false) { "ws" } else { "wss" };
        let path = self.path.as_deref().unwrap_or(Endpoint::DEFAULT_PATH).trim_start_matches('/');
        Endpoint::parse(&format!("{scheme}://{host}{port}/{path}"))
    }
}

/// The address of an AMQP server. It holds no password, so it is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Url);

impl Endpoint {
    const DEFAULT_PATH: &str = "/ontapmsg";

    pub fn parse(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|error| format!("is not an address: {error}"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("cannot hold a user name or password; use `credentials`".into());
        }
        if !["wss", "ws", "amqps", "amqp"].contains(&url.scheme()) || url.host().is_none() {
            return Err("must start with wss://, ws://, amqps:// or amqp://".into());
        }
        let mut endpoint = Self(url);
        if endpoint.is_websocket() && text.matches('/').count() == 2 {
            endpoint.0.set_path(Self::DEFAULT_PATH);
        }
        Ok(endpoint)
    }

    pub fn is_websocket(&self) -> bool {
        self.0.scheme().starts_with("ws")
    }

    pub fn is_secure(&self) -> bool {
        matches!(self.0.scheme(), "wss" | "amqps")
    }

    /// The name or address, without brackets.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.0.port_or_known_default().unwrap_or(if self.is_secure() { 5671 } else { 5672 })
    }

    pub fn url(&self) -> &Url {
        &self.0
    }
}

/// Without its query, which may hold a token.
impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0[..url::Position::AfterPath])
    }
}
