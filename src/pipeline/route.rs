//! From a delivery's bytes to its fate: a message with a topic and an id, a filtered event, or a dead letter.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

use crate::amqp::inbound::Delivery;
use crate::config::{Connection, Receiver, Size};
use crate::fabric::Letter;
use crate::filter::{Filter, NameWatch, Verdict};
use crate::message::sections::MESSAGE_ID;
use crate::message::{Fields, Id, Message, Origin, Sections, envelope};
use crate::topic;

pub enum Routed {
    Publish(Message),
    /// A filter said FALSE or UNKNOWN.
    Filtered(Verdict),
    /// It started in this fabric, and has come back round.
    Returned,
    Dead(Box<Letter>),
}

pub struct Router {
    settings: Receiver,
    origin: Arc<Origin>,
    /// What every id of this receiver is derived from.
    scope: Id,
    fabric_identity: String,
    /// The receiver's `filter` where the server leaves it to us, then its `where`.
    filters: [Option<(Filter, NameWatch)>; 2],
    default_topic: Arc<str>,
    source_topic: Arc<str>,
    scratch: String,
}

fn watched(filter: Option<&Filter>) -> Option<(Filter, NameWatch)> {
    filter.map(|filter| (filter.clone(), NameWatch::new(filter)))
}

impl Router {
    pub fn new(connection: &Connection, settings: &Receiver, fabric_identity: String) -> Self {
        let (name, labels) = (connection.name.clone(), connection.labels.clone());
        let origin = Origin { connection: name, receiver: settings.name.clone(), source_topic: String::new(), labels };
        Self {
            settings: settings.clone(),
            scope: Id::of(origin.key().as_bytes()),
            origin: origin.into(),
            fabric_identity,
            filters: [None, watched(settings.condition.as_ref())],
            default_topic: topic::join([Receiver::DEFAULT_ROOT, &connection.name, &settings.name]).into(),
            source_topic: "".into(),
            scratch: String::new(),
        }
    }

    /// Says which of the server's topics the next deliveries are from, and which filter the server has not applied.
    pub fn set_source(&mut self, topic: &str, filter: Option<&Filter>) {
        if *self.source_topic != *topic {
            Arc::make_mut(&mut self.origin).source_topic = topic.into();
            self.source_topic = topic.into();
        }
        if self.filters[0].as_ref().map(|(known, _)| known) != filter {
            self.filters[0] = watched(filter);
        }
    }

    pub fn route(&mut self, delivery: Delivery, received_at: Timestamp) -> Routed {
        let Delivery { payload, size, .. } = delivery;
        if size > payload.len() as u64 {
            let reason =
                format!("the message is {}, over max_message_size ({})", Size(size), self.settings.max_message_size);
            return self.dead(reason, &payload, size);
        }
        let (topic, origin) = (self.source_topic.clone(), self.origin.clone());
        let mut message =
            Message { seq: 0, id: self.scope, topic, origin, received_at, dropped_before: 0, amqp: payload };
        let sections = match Sections::checked(&message.amqp) {
            Ok(sections) => sections,
            Err(malformed) => {
                return self.dead(format!("the message cannot be decoded: {malformed}"), &message.amqp, size);
            }
        };
        message.id = match sections.relayed() {
            Some(_) if sections.has_visited(&self.fabric_identity) => return Routed::Returned,
            Some((id, topic)) => {
                (message.topic, message.dropped_before) = (topic.into(), sections.relayed_loss());
                self.scope.child(id)
            }
            None if sections.properties.field(MESSAGE_ID).is_some() => self.scope.child(sections.bare),
            None => Id::unique(),
        };
        let fields = Fields::new(&message, sections);
        if let verdict @ (Verdict::False | Verdict::Unknown) = self.judge(&fields) {
            return Routed::Filtered(verdict);
        }
        let (topic, wrapped) = self.address(&fields);
        drop(fields);
        if topic::is_reserved(&topic) {
            return self.dead(format!("its topic would be {topic}, which is the gateway's own"), &message.amqp, size);
        }
        Routed::Publish(Message { topic, amqp: wrapped.unwrap_or(message.amqp), ..message })
    }

    fn judge(&mut self, fields: &Fields) -> Verdict {
        for (filter, watch) in self.filters.iter_mut().flatten() {
            let verdict = filter.judge(fields);
            if let Some(warning) = watch.observe(fields) {
                tracing::warn!(connection = self.origin.connection, receiver = self.origin.receiver, "{warning}");
            }
            if verdict != Verdict::True {
                return verdict;
            }
        }
        Verdict::True
    }

    /// The message's topic, and its new bytes if it gets an envelope.
    fn address(&mut self, fields: &Fields) -> (Arc<str>, Option<Bytes>) {
        let context = self.settings.envelope.as_ref().map(|envelope| {
            envelope::context(
                envelope.templates().map(|template| template.map(|text| text.fill(fields)).unwrap_or_default()),
            )
        });
        let topic = match (&self.settings.publish, &context) {
            (Some(template), _) => {
                template.render(fields, &mut self.scratch);
                self.scratch.as_str().into()
            }
            (None, Some(context)) => topic::join(context.iter().map(String::as_str)).into(),
            (None, None) => self.default_topic.clone(),
        };
        (topic, context.map(|context| envelope::wrap(fields, &context)))
    }

    fn dead(&self, reason: String, bytes: &[u8], size: u64) -> Routed {
        Routed::Dead(Letter::new(&self.origin, reason, bytes, size).into())
    }
}
