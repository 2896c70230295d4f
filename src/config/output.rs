//! `[[output]]`: the keys that all kinds share. Each kind's own are in a file of its own.

mod amqp;
mod elasticsearch;
mod file;
mod trial;
mod webhook;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::check::advice;
use super::{Check, Config, List, Period, Position, Rate, checked};
use crate::filter::Filter;
use crate::topic::Pattern;
pub use amqp::{AmqpFormat, AmqpOutput, Unroutable};
pub use elasticsearch::ElasticsearchOutput;
pub use file::FileOutput;
pub use webhook::{BatchFormat, Suppress, WebhookOutput};

/// Delivers topics of the fabric to another system. It takes the keys of its kind too.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("unevaluatedProperties" = false))]
pub struct Output {
    /// Names it, and its group. Required.
    pub name: String,
    /// `amqp`, `webhook`, `file` or `elasticsearch`. Required.
    kind: Option<Kind>,
    /// The topic patterns to deliver: all but the gateway's own unless given.
    pub topics: List<Pattern>,
    /// A filter that a message must pass.
    #[serde(rename = "where")]
    pub condition: Option<Filter>,
    /// Where a new output starts: `now`, `start`, a sequence number, a time, or a duration ago such as `"2h"`.
    pub from: Position,
    /// The most messages sent at once, up to 5000: 1 for a webhook, 4000 for a file, and otherwise 1000.
    batch: Option<usize>,
    /// The most messages a second, such as `100` or `"30/m"`.
    pub max_rate: Option<Rate>,
    /// The time that the destination has to confirm a batch.
    pub timeout: Period,
    /// The first wait after a failure. It doubles, with jitter.
    pub initial_retry_delay: Period,
    /// The longest such wait.
    pub max_retry_delay: Period,
    #[serde(skip)]
    #[schemars(!skip, flatten, skip_serializing)]
    pub destination: Destination,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Kind {
    Amqp,
    Webhook,
    File,
    Elasticsearch,
}

#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(untagged)]
pub enum Destination {
    Amqp(Box<AmqpOutput>),
    Webhook(Box<WebhookOutput>),
    File(Box<FileOutput>),
    Elasticsearch(Box<ElasticsearchOutput>),
}

impl Default for Destination {
    fn default() -> Self {
        Self::File(Box::default())
    }
}

impl Default for Output {
    fn default() -> Self {
        Self {
            name: String::new(),
            kind: None,
            topics: List(">".parse().into_iter().collect()),
            condition: None,
            from: Position::Now,
            batch: None,
            max_rate: None,
            timeout: Period::seconds(30),
            initial_retry_delay: Period(std::time::Duration::from_millis(250)),
            max_retry_delay: Period::seconds(10),
            destination: Destination::default(),
        }
    }
}

impl Output {
    const LARGEST_BATCH: usize = 5000;

    pub(super) fn read(check: &mut Check, mut table: Value, config: &Config) -> Self {
        let mut output: Self = check.read(&mut table);
        check.name(&output.name);
        check.require(!output.topics.is_empty(), "topics", "is empty; give a pattern such as \"ontap.>\"");
        let is_in_range = (1..=Self::LARGEST_BATCH).contains(&output.batch());
        check.require(is_in_range, "batch", format!("must be from 1 to {}", Self::LARGEST_BATCH));
        let name = &output.name;
        output.destination = match output.kind {
            Some(Kind::Amqp) => Destination::Amqp(read_kind(check, table, config, AmqpOutput::check)),
            Some(Kind::Webhook) => Destination::Webhook(read_kind(check, table, config, WebhookOutput::check)),
            Some(Kind::File) => {
                Destination::File(read_kind(check, table, config, |file: &mut FileOutput, check, config| {
                    file.check(check, config, name);
                }))
            }
            Some(Kind::Elasticsearch) => {
                Destination::Elasticsearch(read_kind(check, table, config, ElasticsearchOutput::check))
            }
            None => {
                check.mistake("kind", "is missing; give \"amqp\", \"webhook\", \"file\" or \"elasticsearch\"");
                Destination::default()
            }
        };
        output
    }

    /// The most messages to send at once.
    pub fn batch(&self) -> usize {
        self.batch.unwrap_or(match self.kind {
            Some(Kind::Webhook) => 1,
            Some(Kind::File) => 4000,
            _ => 1000,
        })
    }
}

/// Reads a kind's own keys. Unknown ones are found here, since neither struct knows of the other's.
fn read_kind<T>(
    check: &mut Check,
    table: Value,
    config: &Config,
    finish: impl FnOnce(&mut T, &mut Check, &Config),
) -> Box<T>
where
    T: serde::de::DeserializeOwned + Default + JsonSchema,
{
    let schemas = [schemars::schema_for!(Output), schemars::schema_for!(T)];
    let tables = schemas.iter().filter_map(|schema| schema.get("properties")?.as_object());
    let known: Vec<_> = tables.flat_map(Map::keys).map(String::as_str).collect();
    for key in table.as_object().into_iter().flat_map(Map::keys).filter(|key| !known.contains(&key.as_str())) {
        check.mistake(key, format!("is not a known key of this kind of output{}", advice(key, &known)));
    }
    Box::new(checked(check, table, |settings, check| finish(settings, check, config)))
}

/// An HTTP URL with no login in it. The error leaves the text out, as it may hold a secret.
fn http_url(text: &str) -> Result<url::Url, String> {
    let url = url::Url::parse(text).ok().filter(|url| ["https", "http"].contains(&url.scheme()));
    let url = url.ok_or("is not a URL that starts with https:// or http://")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("cannot hold a user name or password; use `credentials`".into());
    }
    Ok(url)
}

fn check_tls(check: &mut Check, tls: &mut super::Tls, is_secure: bool) {
    tls.check(check, "tls");
    check.require(tls.fingerprint.is_empty() || is_secure, "tls", "has a pin, but the URL does not use TLS");
}
