//! `kind = "elasticsearch"`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::config::{Check, Config, Credentials, List, Tls};
use crate::secret::{Secret, SecretSource};
use crate::template::Dated;
use crate::topic::Template;

/// The keys of an output with `kind = "elasticsearch"`, which serves OpenSearch too.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ElasticsearchOutput {
    /// A node's URL, such as `https://search.example.com:9200`, or a list of them, tried in turn. Required.
    url: List<Secret>,
    /// The template of each message's index: `tapline-%Y.%m.%d` unless given.
    pub index: Option<Dated>,
    /// More fields for each document, by name. A value is a template, such as `"prod"` or `"{parameters.volume_name}"`.
    pub fields: BTreeMap<String, Template>,
    /// The name of a `[credentials.NAME]` table, for Basic login.
    credentials: Option<String>,
    /// An API key in its encoded form, in place of `credentials`.
    api_key: Option<Secret>,
    /// The environment variable that holds the API key.
    api_key_env: Option<String>,
    /// The file that holds the API key. It is read again for each request.
    api_key_file: Option<PathBuf>,
    /// How to verify the server.
    pub tls: Tls,
    #[serde(skip)]
    pub nodes: Vec<Url>,
    #[serde(skip)]
    pub login: Option<Credentials>,
    #[serde(skip)]
    pub key: Option<SecretSource>,
}

impl ElasticsearchOutput {
    /// The fields that tapline gives each document, with their types.
    pub const OWN_FIELDS: [(&str, &str); 16] = [
        ("@timestamp", "date"),
        ("@version", "keyword"),
        ("message", "text"),
        ("seq", "long"),
        ("id", "keyword"),
        ("topic", "keyword"),
        ("connection", "keyword"),
        ("receiver", "keyword"),
        ("source_topic", "keyword"),
        ("received_at", "date"),
        ("event_name", "keyword"),
        ("severity", "keyword"),
        ("node", "keyword"),
        ("values", "keyword"),
        ("encoding", "keyword"),
        ("body", "text"),
    ];

    pub(super) fn check(&mut self, check: &mut Check, config: &Config) {
        for url in self.url.iter() {
            self.nodes.extend(super::http_url(url.expose()).inspect_err(|reason| check.mistake("url", reason)));
        }
        check.require(!self.nodes.is_empty(), "url", "is missing");
        super::check_tls(check, &mut self.tls, self.nodes.iter().all(|node| node.scheme() == "https"));
        self.login = check.login(&self.credentials, &config.credentials);
        self.key = check.secret("api_key", &self.api_key, &self.api_key_env, &self.api_key_file);
        check.require(self.key.is_none() || self.login.is_none(), "credentials", "give either this or an API key");

        self.index = self.index.take().or_else(|| "tapline-%Y.%m.%d".parse().ok());
        let example = self.index.as_ref().map(Dated::example).unwrap_or_default();
        check.require(
            !example.starts_with(['-', '_', '+'])
                && !example.contains(|c: char| c.is_uppercase() || "\\*?\"<>| ,#:".contains(c)),
            "index",
            "must be in lower case, start with a letter or a digit, and have no space and none of \\*?\"<>|,#:",
        );
        for name in self.fields.keys() {
            let (key, root) = (format!("fields.{name}"), name.split('.').next().unwrap_or_default());
            check.require(Self::OWN_FIELDS.iter().all(|(own, _)| *own != root), &key, "is a field that tapline writes");
            let is_parent = self.fields.keys().any(|other| other.starts_with(&format!("{name}.")));
            check.require(!is_parent, &key, "cannot have both a value and fields under it");
            check.require(!name.starts_with('_') && !name.split('.').any(str::is_empty), &key, "is no field name");
        }
    }
}
