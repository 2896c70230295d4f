//! `[[receiver]]`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Bandwidth, Check, Connection, Credit, List, Period, Rate, Size};
use crate::filter::{Filter, Selector};
use crate::message::envelope;
use crate::topic::{self, Template, TopicTemplate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Qos {
    #[serde(rename = "GD")]
    Durable,
    #[serde(rename = "GC")]
    Confirmed,
    #[serde(rename = "BE")]
    BestEffort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExpiryPolicy {
    Never,
    LinkDetach,
    SessionEnd,
    ConnectionClose,
}

/// A subscription to a topic, on one connection or several.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Receiver {
    /// The link's name. Required.
    pub name: String,
    /// A connection's name, a list, or `"*"` for all. It may be left out if there is only one.
    pub connection: List<String>,
    /// The server's topic, such as `ontap.ems`. Required unless `dynamic`.
    pub topic: String,
    /// A selector for the server to apply. It is applied here if the server does not. An empty one passes all.
    #[serde(deserialize_with = "selector_unless_empty")]
    pub filter: Option<Selector>,
    /// A filter that is always applied here, and so can see the body.
    #[serde(rename = "where")]
    pub condition: Option<Filter>,
    /// The template of each event's topic: `ontap.{connection}.{receiver}` unless given.
    pub publish: Option<TopicTemplate>,
    /// When an event is accepted. `GD`: once on disk. `GC`: once the fabric has it. `BE`: at once.
    pub qos: Qos,
    /// The most deliveries unsettled, or `"manual"` for only what an operator grants.
    pub credit: Credit,
    /// The AMQP terminus durability: 0 (none), 1 (configuration) or 2 (unsettled state).
    pub durable: u8,
    /// When the server may end the subscription: `never`, `link-detach`, `session-end` or `connection-close`.
    pub expiry_policy: ExpiryPolicy,
    /// `true` asks the server to make a node, in place of `topic`.
    pub dynamic: bool,
    /// The link's target address.
    pub target: Option<String>,
    /// `false` accepts an event only once `accept_after` has passed it.
    pub autoaccept: bool,
    /// The group or output that must have acknowledged an event before it is accepted.
    pub accept_after: Option<String>,
    /// `false` asks for receiver settle mode `second`, in which the server settles first.
    pub autosettle: bool,
    /// The time allowed for the server to answer an attach, a drain or a detach.
    pub timeout: Period,
    /// The most events a second, such as `100` or `"30/m"`.
    pub max_rate: Option<Rate>,
    /// The most bytes a second, such as `"1MiB/s"`.
    pub max_bandwidth: Option<Bandwidth>,
    /// A larger message is rejected and recorded as a dead letter. At most 64MiB.
    pub max_message_size: Size,
    /// No event for this long shows in health.
    pub stale_after: Option<Period>,
    /// Wraps each body in a context/event envelope.
    pub envelope: Option<Envelope>,
}

/// Templates for the context of a context/event envelope.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Envelope {
    /// The context's `systemId`. Required, as are the four below.
    system_id: Option<Template>,
    /// Its `environment`.
    environment: Option<Template>,
    /// Its `model`.
    model: Option<Template>,
    /// Its `objectId`.
    object_id: Option<Template>,
    /// Its `action`: `create`, `update`, `delete`, `upsert` or `event`.
    action: Option<Template>,
}

fn selector_unless_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Selector>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?.filter(|text| !text.trim().is_empty());
    text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}

impl Default for Receiver {
    fn default() -> Self {
        Self {
            name: String::new(),
            connection: List::default(),
            topic: String::new(),
            filter: None,
            condition: None,
            publish: None,
            qos: Qos::Durable,
            credit: Credit::Window(1000),
            durable: 2,
            expiry_policy: ExpiryPolicy::Never,
            dynamic: false,
            target: None,
            autoaccept: true,
            accept_after: None,
            autosettle: true,
            timeout: Period::seconds(30),
            max_rate: None,
            max_bandwidth: None,
            max_message_size: Size(8 << 20),
            stale_after: None,
            envelope: None,
        }
    }
}

impl Receiver {
    /// The first token of the topic of a receiver that has no `publish`.
    pub const DEFAULT_ROOT: &str = "ontap";

    /// Leaves `connection` as the plain list of the connections that it runs on.
    pub(super) fn check(&mut self, check: &mut Check, connections: &[Connection]) {
        check.name(&self.name);
        let names = || connections.iter().map(|connection| connection.name.as_str());
        if *self.connection == ["*"] || (self.connection.is_empty() && connections.len() == 1) {
            self.connection = List(names().map(Into::into).collect());
        }
        check.require(!self.connection.is_empty(), "connection", "is missing; give a name, a list or \"*\"");
        self.connection.iter().for_each(|name| check.reference("connection", name, "connection", names()));
        check.require(self.dynamic || !self.topic.is_empty(), "topic", "is missing");
        check.require(self.durable <= 2, "durable", "must be 0, 1 or 2");
        check.require(self.max_message_size <= Size(64 << 20), "max_message_size", "cannot be above 64MiB");
        match (self.autoaccept, &self.accept_after) {
            (false, None) => check.mistake("accept_after", "is missing, and `autoaccept = false` needs it"),
            (true, Some(_)) => check.mistake("accept_after", "needs `autoaccept = false`"),
            _ => check.require(self.autoaccept || self.qos != Qos::BestEffort, "qos", "\"BE\" cannot wait for a group"),
        }
        self.envelope.iter().for_each(|envelope| envelope.check(check));
    }

    /// Without its list of connections, whose growth is no reason to restart it on the others.
    pub fn for_one_connection(&self) -> Self {
        Self { connection: List::default(), ..self.clone() }
    }

    /// The first token of its topics, where the file alone decides that.
    pub fn topic_root(&self) -> Option<String> {
        match (&self.publish, &self.envelope) {
            (Some(template), _) => Some(template.root().into()),
            (None, Some(envelope)) => Some(topic::join([envelope.system_id.as_ref()?.literal()?])),
            (None, None) => Some(Self::DEFAULT_ROOT.into()),
        }
    }
}

impl Envelope {
    /// In the order of [`envelope::CONTEXT_KEYS`].
    pub fn templates(&self) -> [Option<&Template>; 5] {
        [&self.system_id, &self.environment, &self.model, &self.object_id, &self.action].map(Option::as_ref)
    }

    fn check(&self, check: &mut Check) {
        for (key, template) in ["system_id", "environment", "model", "object_id", "action"].iter().zip(self.templates())
        {
            check.require(template.is_some(), &format!("envelope.{key}"), "is missing");
        }
        if let Some(Err(reason)) = self.action.as_ref().and_then(Template::literal).map(envelope::action) {
            check.mistake("envelope.action", reason);
        }
        let is_reserved = self.system_id.as_ref().and_then(Template::literal) == Some(topic::RESERVED);
        check.require(!is_reserved, "envelope.system_id", "would put events on the gateway's own topics");
    }
}
