//! From a delivery's bytes to its fate: a message with a topic and an id, a filtered event, or a dead letter.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

use super::identity::Identities;
use super::twins::Twins;
use crate::amqp::inbound::Delivery;
use crate::config::{Connection, Receiver, Size};
use crate::fabric::Letter;
use crate::filter::{Filter, NameWatch, Verdict};
use crate::message::{Fields, Id, Message, Origin, Sections, envelope};
use crate::status::FilterPlace;
use crate::topic;

pub enum Routed {
    Publish(Message),
    /// A filter said FALSE or UNKNOWN.
    Filtered(Verdict),
    /// The server claims to apply the receiver's `filter`, which plainly says FALSE.
    LetThrough,
    /// It started in this fabric, and has come back round.
    Returned,
    Dead(Box<Letter>),
}

pub struct Router {
    settings: Receiver,
    origin: Arc<Origin>,
    pub identities: Identities,
    pub twins: Twins,
    fabric_identity: String,
    /// The receiver's `filter` where the server leaves it to us, then its `where`.
    filters: [Option<(Filter, NameWatch)>; 2],
    /// The receiver's `filter` where the server has echoed it, which is no proof that it applies it.
    echoed_filter: Option<Filter>,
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
            identities: Identities::new(&origin, super::window(settings)),
            twins: Twins::default(),
            origin: origin.into(),
            fabric_identity,
            filters: [None, watched(settings.condition.as_ref())],
            echoed_filter: None,
            default_topic: topic::join([Receiver::DEFAULT_ROOT, &connection.name, &settings.name]).into(),
            source_topic: "".into(),
            scratch: String::new(),
        }
    }

    /// Says which of the server's topics the next deliveries are from, and where their filter is said to run.
    pub fn set_source(&mut self, topic: &str, filter: Option<&(Filter, FilterPlace)>) {
        if *self.source_topic != *topic {
            Arc::make_mut(&mut self.origin).source_topic = topic.into();
            self.source_topic = topic.into();
        }
        let running_on = |place| filter.filter(|(_, runs_on)| *runs_on == place).map(|(filter, _)| filter);
        self.echoed_filter = running_on(FilterPlace::Server).cloned();
        let left_to_us = running_on(FilterPlace::Gateway);
        if self.filters[0].as_ref().map(|(known, _)| known) != left_to_us {
            self.filters[0] = watched(left_to_us);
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
        let mut message = Message { seq: 0, id: Id(0), topic, origin, received_at, dropped_before: 0, amqp: payload };
        let sections = match Sections::checked(&message.amqp) {
            Ok(sections) => sections,
            Err(malformed) => {
                return self.dead(format!("the message cannot be decoded: {malformed}"), &message.amqp, size);
            }
        };
        let known_id = match sections.relayed() {
            Some(_) if sections.has_visited(&self.fabric_identity) => return Routed::Returned,
            Some((id, topic)) => {
                (message.topic, message.dropped_before) = (topic.into(), sections.relayed_loss());
                Some(self.identities.of_relayed(id))
            }
            None => self.identities.of(&sections),
        };
        message.id = known_id.unwrap_or_else(Id::unique);
        let values = (known_id.is_none() && self.twins.is_watching()).then(|| Id(sections.fingerprint()));
        let fields = Fields::new(&message, sections);
        let id = values.map_or(message.id, |values| self.twins.pair(message.id, values, &self.source_topic, &fields));
        if self.echoed_filter.as_ref().is_some_and(|filter| filter.is_plainly_false(&fields)) {
            return Routed::LetThrough;
        }
        if let verdict @ (Verdict::False | Verdict::Unknown) = self.judge(&fields) {
            return Routed::Filtered(verdict);
        }
        let (topic, wrapped) = self.address(&fields);
        drop(fields);
        if topic::is_reserved(&topic) {
            return self.dead(format!("its topic would be {topic}, which is the gateway's own"), &message.amqp, size);
        }
        Routed::Publish(Message { id, topic, amqp: wrapped.unwrap_or(message.amqp), ..message })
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
