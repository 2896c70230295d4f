//! The HTTP client of the webhook and Elasticsearch outputs.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Method, StatusCode, redirect};
use tokio::time::{Instant, timeout_at};
use url::{Host, Url};

use super::destination::{Setback, excerpt};
use crate::config::Tls;
use crate::tls;

/// A longer `Retry-After` counts as this.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// A reply whose body never ends still has a status to act on.
const BODY_WAIT: Duration = Duration::from_secs(5);

/// A shorter run of letters and digits gives little of a secret away, and would match ordinary words.
const SHORTEST_SECRET_WORD: usize = 8;

pub struct Http {
    tls: Tls,
    /// Made anew after a failure, which picks up renewed certificates.
    client: Option<Client>,
}

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub struct Reply {
    /// The scheme, host and port. The rest of a URL may be a secret.
    origin: String,
    pub status: StatusCode,
    retry_after: Duration,
    /// As much of it as was asked for, or as came.
    pub body: Vec<u8>,
}

impl Http {
    pub fn new(tls: &Tls) -> Self {
        Self { tls: tls.clone(), client: None }
    }

    /// Follows no redirect, and reads little more than `most` bytes of the reply.
    pub async fn send(&mut self, request: Request, most: usize) -> Result<Reply, String> {
        let Request { method, url, headers, body } = request;
        let client = self.client.take().map_or_else(|| self.connector(&url), Ok)?;
        let origin = url.origin().ascii_serialization();
        let sent = client.request(method, url).headers(headers).body(body).send().await;
        let mut response = sent.map_err(|error| format!("cannot reach {origin}: {}", explain(&error.without_url())))?;
        self.client = Some(client);
        let retry_after = response.headers().get(RETRY_AFTER).and_then(wait).unwrap_or_default().min(LONGEST_WAIT);
        let mut reply = Reply { origin, status: response.status(), retry_after, body: Vec::new() };
        let deadline = Instant::now() + BODY_WAIT;
        while reply.body.len() < most
            && let Ok(Ok(Some(chunk))) = timeout_at(deadline, response.chunk()).await
        {
            reply.body.extend_from_slice(&chunk);
        }
        Ok(reply)
    }

    fn connector(&self, url: &Url) -> Result<Client, String> {
        let builder = Client::builder()
            .tls_backend_preconfigured(tls::client_config(&self.tls)?)
            .redirect(redirect::Policy::none())
            .user_agent(concat!("tapline/", env!("CARGO_PKG_VERSION")));
        let is_local = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };
        if is_local { builder.no_proxy() } else { builder }.build().map_err(|error| explain(&error))
    }
}

impl Reply {
    /// What the server said, less anything that it repeats of `secrets`.
    pub fn describe<'a>(&self, secrets: impl IntoIterator<Item = &'a str>) -> String {
        let advice = match self.status.as_u16() {
            300..=399 => "; redirects are not followed, so set `url` to the new address",
            401 | 403 | 407 => "; check the login and its rights",
            404 | 405 | 410 => "; check `url`",
            415 => "; check the Content-Type in `headers`",
            429 => "; it wants fewer requests, which `max_rate` can see to",
            _ => "",
        };
        let mut said = String::from_utf8_lossy(&self.body).into_owned();
        for secret in secrets.into_iter().filter(|secret| secret.len() > 1) {
            // Word by word too, since a server may repeat it in another encoding.
            let words = secret.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() >= SHORTEST_SECRET_WORD);
            said = [secret].into_iter().chain(words).fold(said, |said, secret| said.replace(secret, "…"));
        }
        let said = if said.trim().is_empty() { String::new() } else { format!(" ({})", excerpt(&said)) };
        format!("{} answered {}{said}{advice}", self.origin, self.status)
    }

    pub fn hold(&self, reason: String) -> Setback {
        Setback::Hold(reason, self.retry_after)
    }
}

/// `Retry-After` is a number of seconds or a date.
fn wait(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Timestamp::now().duration_until(time).try_into().ok()
    })
}

/// The innermost cause, which is the one that says something.
fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let Some(io) = error.downcast_ref::<std::io::Error>() else {
        return error.source().map_or_else(|| error.to_string(), explain);
    };
    match io.get_ref().filter(|inner| inner.is::<std::io::Error>()) {
        Some(inner) => explain(inner),
        None => tls::explain(io),
    }
}

/// A header's value, marked so that no `Debug` shows it.
pub fn private(text: &str) -> Result<HeaderValue, String> {
    let mut value =
        HeaderValue::from_bytes(text.trim().as_bytes()).map_err(|_| "a header holds a control character")?;
    value.set_sensitive(true);
    Ok(value)
}
