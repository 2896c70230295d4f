//! Finds the running gateway, and talks to it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::utf8_percent_encode;
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Response};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use url::Url;

use super::{Target, Usage, print};
use crate::config::{Config, Tls};
use crate::secret::{Secret, SecretSource};
use crate::store::{ADDRESS_FILE, TOKEN_FILE};
use crate::template::URL_RESERVED;

pub type Socket = WebSocketStream<reqwest::Upgraded>;

/// The gateway's own "no".
#[derive(Debug, thiserror::Error, serde::Deserialize)]
#[error("{error}")]
pub struct Refused {
    #[serde(default)]
    pub status: u16,
    pub error: String,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
}

impl Client {
    pub fn new(target: &Target) -> anyhow::Result<Self> {
        let given = std::env::var("TAPLINE_TOKEN").ok().filter(|token| !token.trim().is_empty());
        Self::with_token(target, given.map(|token| Secret::new(token.trim())))
    }

    /// With no token `given`, it reads the gateway's own.
    pub fn with_token(target: &Target, given: Option<Secret>) -> anyhow::Result<Self> {
        if let Some(url) = &target.url {
            if !matches!(url.scheme(), "http" | "https") || !url.username().is_empty() {
                return Err(
                    Usage("--url takes http://HOST:PORT or https://HOST:PORT, with no login in it".into()).into()
                );
            }
            let token =
                given.ok_or_else(|| Usage("--url needs TAPLINE_TOKEN: the admin token, or USER:PASSWORD".into()))?;
            return Self::at(url.clone(), &token, target.ca_file.clone());
        }
        let Config { data_dir, http, .. } = Config::load_address(&target.config)?;
        let running =
            std::fs::read_to_string(data_dir.join(ADDRESS_FILE)).ok().and_then(|address| address.parse().ok());
        let read_token = || SecretSource::File(data_dir.join(TOKEN_FILE)).read();
        let token = given.map_or_else(read_token, Ok).map_err(|reason| {
            anyhow!("{reason}; start the gateway with `tapline run`, run this as its user, or set TAPLINE_TOKEN")
        })?;
        let certificate = http.tls.and_then(|tls| tls.cert_file);
        Self::at(local_url(running.unwrap_or(http.listen), certificate.is_some())?, &token, certificate)
    }

    pub fn at(base: Url, token: &Secret, ca_file: Option<std::path::PathBuf>) -> anyhow::Result<Self> {
        let mut login = HeaderValue::try_from(match token.expose() {
            pair if pair.contains(':') => format!("Basic {}", BASE64_STANDARD.encode(pair)),
            token => format!("Bearer {token}"),
        })?;
        login.set_sensitive(true);
        // Plain HTTP verifies nothing, so it need not wait for the system's roots to load.
        let tls = Tls { ca_file, verify: base.scheme() == "https", ..Tls::default() };
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(crate::tls::client_config(&tls).map_err(Usage)?)
            .default_headers(HeaderMap::from_iter([(header::AUTHORIZATION, login)]))
            .connect_timeout(Duration::from_secs(10))
            .pool_idle_timeout(Duration::from_secs(5))
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy();
        Ok(Self { http: builder.build()?, base })
    }

    /// A request for the path that has these segments, each of which stays one segment whatever it holds.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        // The library's own way to add segments drops tabs and line breaks.
        let segments = path.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, URL_RESERVED)));
        url.set_path(&(self.base.path().trim_end_matches('/').to_owned() + &segments.collect::<String>()));
        self.http.request(method, url)
    }

    /// Sends a request. A refusal is a [`Refused`] error.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!("cannot reach the gateway at {} ({cause}); is `tapline run` running?", self.base)
        })?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let text = response.text().await.unwrap_or_default();
        let error =
            serde_json::from_str(&text).map_or_else(|_| format!("{status}: {text}"), |said: Refused| said.error);
        Err(Refused { status: status.as_u16(), error }.into())
    }

    pub async fn get<T: serde::de::DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<T> {
        self.send(self.request(Method::GET, path)).await?.json().await.context("the gateway's answer cannot be read")
    }

    /// Sends a request that changes something, and prints what was done.
    pub async fn order(&self, request: RequestBuilder) -> anyhow::Result<()> {
        #[derive(serde::Deserialize)]
        struct Done {
            done: Vec<String>,
        }
        let Done { done } = self.send(request).await?.json().await?;
        print::lines(if done.is_empty() { vec!["nothing changed".into()] } else { done }).await
    }

    /// Opens the JSON relay.
    pub async fn relay(&self) -> anyhow::Result<Socket> {
        let request = (self.request(Method::GET, &["ws"]))
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, 13)
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let config = WebSocketConfig::default().max_message_size(None).max_frame_size(None);
        Ok(Socket::from_raw_socket(self.send(request).await?.upgrade().await?, Role::Client, Some(config)).await)
    }
}

/// How a program on this machine reaches a listener.
pub fn local_url(mut listen: SocketAddr, is_secure: bool) -> anyhow::Result<Url> {
    match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => listen.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => listen.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    Ok(format!("{}://{listen}", if is_secure { "https" } else { "http" }).parse()?)
}

/// The next whole lines of a streamed reply, or `None` at its end. `rest` carries what follows them between calls.
pub async fn next_lines(response: &mut Response, rest: &mut Vec<u8>) -> anyhow::Result<Option<Vec<u8>>> {
    const ERROR: &[u8] = b"{\"error\"";
    loop {
        if rest.starts_with(ERROR) && rest.ends_with(b"\n") {
            return Err(serde_json::from_slice::<Refused>(rest)?.into());
        }
        let Some(chunk) = response.chunk().await.context("the answer was cut short")? else { return Ok(None) };
        rest.extend_from_slice(&chunk);
        if let Some(last_break) = memchr::memrchr(b'\n', &chunk) {
            let end = rest.len() - chunk.len() + last_break;
            let last_line = memchr::memrchr(b'\n', &rest[..end]).map_or(0, |before| before + 1);
            let after = rest.split_off(if rest[last_line..].starts_with(ERROR) { last_line } else { end + 1 });
            return Ok(Some(std::mem::replace(rest, after)));
        }
    }
}
