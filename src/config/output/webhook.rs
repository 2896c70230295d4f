//! `kind = "webhook"`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::config::{Check, Config, Credentials, Period, Tls};
use crate::message::Message;
use crate::secret::{Secret, SecretSource};
use crate::template::{Extras, Jinja};
use crate::topic::Template;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BatchFormat {
    #[default]
    Array,
    Lines,
}

/// The keys of an output with `kind = "webhook"`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WebhookOutput {
    /// Where to POST, as a Jinja template. Required. For a URL that is itself a secret, give `"{{ secrets.NAME }}"`.
    pub url: Option<Jinja>,
    /// Headers by name. Each value is a Jinja template.
    pub headers: BTreeMap<String, Jinja>,
    /// A Jinja template for each message, in place of its JSON form. If it gives no text, nothing is sent.
    pub body: Option<Jinja>,
    /// With `batch` above 1, how a request holds its messages: as a JSON `array`, or as `lines`.
    pub batch_format: BatchFormat,
    /// Secrets by name, which the templates read as `secrets.NAME`.
    secrets: BTreeMap<String, NamedSecret>,
    /// The name of a `[credentials.NAME]` table, for Basic login.
    credentials: Option<String>,
    /// How to verify the server.
    pub tls: Tls,
    /// Thins a storm of like messages.
    pub suppress: Option<Suppress>,
    #[serde(skip)]
    pub login: Option<Credentials>,
}

/// Where one of a webhook's `secrets` comes from. Give one of the two.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct NamedSecret {
    /// The environment variable that holds it.
    env: Option<String>,
    /// The file that holds it. It is read again for each request.
    file: Option<PathBuf>,
    #[serde(skip)]
    source: SecretSource,
}

/// Sends one message for each key in each window, and counts the rest.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Suppress {
    /// The template of what like messages share, such as `{connection}:{message.name}`. Required.
    pub key: Option<Template>,
    /// How long after a message that was sent its like are held back. Required.
    pub window: Option<Period>,
}

impl WebhookOutput {
    pub(super) fn check(&mut self, check: &mut Check, config: &Config) {
        self.secrets.iter_mut().for_each(|(name, secret)| secret.check(check, &format!("secrets.{name}")));
        // A secret that cannot be read is a mistake already, and must not make its templates look wrong too.
        let stand_in = |name: &String| (name.clone(), Secret::new("https://example.com/"));
        let secrets = self.secrets().unwrap_or_else(|_| self.secrets.keys().map(stand_in).collect());
        let extras = Extras { secrets, ..Extras::default() };

        self.url.iter().for_each(|url| check.template("url", url, &extras, false));
        let origin = self.origin(&extras).inspect_err(|reason| check.mistake("url", reason));
        super::check_tls(check, &mut self.tls, origin.map_or(true, |origin| origin.scheme() == "https"));
        for (name, value) in &self.headers {
            let key = format!("headers.{name}");
            check.require(HeaderName::try_from(name).is_ok(), &key, "is not a header's name");
            let is_framing = ["content-length", "transfer-encoding"].contains(&name.to_lowercase().as_str());
            check.require(!is_framing, &key, "is set by tapline");
            check.template(&key, value, &extras, false);
        }
        let is_json = self.header(&CONTENT_TYPE).is_none_or(|kind| kind.source().contains("json"));
        self.body.iter().for_each(|body| check.template("body", body, &extras, is_json));
        self.login = check.login(&self.credentials, &config.credentials);
        let is_doubled = self.login.is_some() && self.header(&AUTHORIZATION).is_some();
        check.require(!is_doubled, "credentials", "give either this or an Authorization header");
        if let Some(Suppress { key, window }) = &self.suppress {
            check.require(key.is_some(), "suppress.key", "is missing");
            check.require(window.is_some(), "suppress.window", "is missing");
        }
    }

    fn header(&self, wanted: &HeaderName) -> Option<&Jinja> {
        self.headers.iter().find(|(name, _)| wanted == name.as_str()).map(|(_, value)| value)
    }

    /// The secrets as they are now.
    pub fn secrets(&self) -> Result<BTreeMap<String, Secret>, String> {
        self.secrets.iter().map(|(name, secret)| Ok((name.clone(), secret.source.read()?))).collect()
    }

    /// The URL up to its first value from a message, which must come after the host.
    pub fn origin(&self, extras: &Extras) -> Result<Url, String> {
        let (start, is_whole) = self.url.as_ref().ok_or("is missing")?.fixed_start(extras);
        if !is_whole
            && !start.split_once("://").is_some_and(|(_, rest)| rest.trim_start_matches('/').contains(['/', '?']))
        {
            return Err("can take a message's values only after the host and a `/`".into());
        }
        super::http_url(&start)
    }

    pub fn url_for(&self, message: &Message, extras: &Extras) -> Result<Url, String> {
        let text = self.url.as_ref().ok_or("there is no URL")?.render_url(message, extras)?;
        super::http_url(&text).map_err(|reason| format!("`url` {reason}"))
    }
}

impl NamedSecret {
    fn check(&mut self, check: &mut Check, key: &str) {
        self.file.iter_mut().for_each(|path| check.resolve(path));
        self.source = match (self.env.clone(), self.file.clone()) {
            (Some(name), None) => SecretSource::Env(name),
            (None, Some(path)) => SecretSource::File(path),
            _ => return check.mistake(key, "needs one of `env` and `file`"),
        };
        _ = self.source.read().inspect_err(|reason| check.mistake(key, reason));
    }
}
