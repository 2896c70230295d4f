//! `kind = "amqp"`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Check, Config, Credentials, Endpoint, List, Tls};
use crate::topic::Template;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AmqpFormat {
    Bytes,
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unroutable {
    DeadLetter,
    Hold,
}

/// The keys of an output with `kind = "amqp"`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AmqpOutput {
    /// The broker's `amqps` or `amqp` URL, or a list of them, tried in turn. Required.
    url: List<String>,
    /// The name of a `[credentials.NAME]` table.
    credentials: Option<String>,
    /// How to verify the broker.
    pub tls: Tls,
    /// RabbitMQ's virtual host, if it is not the default one.
    pub virtual_host: Option<String>,
    /// The template of each message's address, such as `/exchanges/amq.topic/{topic..}` or `/queues/ems`. Required.
    pub address: Option<Template>,
    /// Whether one link serves all addresses, by each message's `to`. Unless it is set, that is done only on RabbitMQ,
    /// since qpidd accepts and drops what it cannot route that way.
    pub anonymous_relay: Option<bool>,
    /// The body: the event's as `bytes`, the event's as AMQP `text`, or the whole message's `json` form as bytes.
    pub format: AmqpFormat,
    /// What becomes of a message that the broker has no queue for: `dead_letter`, or `hold` until there is one.
    pub unroutable: Unroutable,
    #[serde(skip)]
    pub endpoints: Vec<Endpoint>,
    #[serde(skip)]
    pub login: Option<Credentials>,
}

impl Default for AmqpOutput {
    fn default() -> Self {
        Self {
            url: List::default(),
            credentials: None,
            tls: Tls::default(),
            virtual_host: None,
            address: None,
            anonymous_relay: None,
            format: AmqpFormat::Bytes,
            unroutable: Unroutable::DeadLetter,
            endpoints: Vec::new(),
            login: None,
        }
    }
}

impl AmqpOutput {
    pub(super) fn check(&mut self, check: &mut Check, config: &Config) {
        for url in self.url.iter() {
            check.require(url.to_lowercase().starts_with("amqp"), "url", "must start with amqps:// or amqp://");
            self.endpoints.extend(Endpoint::parse(url).inspect_err(|reason| check.mistake("url", reason)));
        }
        check.require(!self.endpoints.is_empty(), "url", "is missing");
        let has_path = self.endpoints.iter().any(|endpoint| endpoint.url().path().len() > 1);
        check.require(!has_path, "url", "cannot have a path; use `virtual_host` or `address`");
        check.require(
            self.address.as_ref().is_some_and(|address| address.literal() != Some("")),
            "address",
            "is missing; for RabbitMQ give \"/exchanges/amq.topic/{topic..}\" or \"/queues/NAME\"",
        );
        super::check_tls(check, &mut self.tls, self.endpoints.iter().all(Endpoint::is_secure));
        self.login = check.login(&self.credentials, &config.credentials);
    }
}
