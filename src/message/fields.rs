//! The one resolver of names, for filters, topic templates and channel keys.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;

use super::Message;
use super::document::Document;
use super::sections::{PROPERTY_NAMES, Sections};
use super::wire::{Decoded, Encoded};
use super::wire_json;

/// A compiled name, such as `severity` or `parameters.volume_name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    name: String,
    /// The application property to look at first.
    property: Option<String>,
    /// Where to look next, in order.
    places: Vec<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    Body(Vec<String>),
    Amqp(usize),
    Label(String),
    Connection,
    Receiver,
    Topic,
    SourceTopic,
    Id,
    Priority,
    DeliveryMode,
    Durable,
    DeliveryCount,
    Redelivered,
    JmsType,
}

/// The AMQP fields that JMS has names for.
const JMS_NAMES: [(&str, &str); 7] = [
    ("JMSMessageID", "message_id"),
    ("JMSCorrelationID", "correlation_id"),
    ("JMSType", "subject"),
    ("JMSTimestamp", "creation_time"),
    ("JMSExpiration", "absolute_expiry_time"),
    ("JMSXGroupID", "group_id"),
    ("JMSXGroupSeq", "group_sequence"),
];

/// What qpidd calls the values that are not in the properties section.
const QPID_NAMES: [(&str, Place); 6] = [
    ("priority", Place::Priority),
    ("delivery_mode", Place::DeliveryMode),
    ("durable", Place::Durable),
    ("delivery_count", Place::DeliveryCount),
    ("redelivered", Place::Redelivered),
    ("jms_type", Place::JmsType),
];

/// Positions in the header section.
const DURABLE: usize = 0;
const PRIORITY: usize = 1;
const DELIVERY_COUNT: usize = 4;

const DEFAULT_PRIORITY: i128 = 4;

impl Place {
    fn amqp(name: &str) -> Option<Self> {
        let property = PROPERTY_NAMES.iter().position(|known| *known == name).map(Self::Amqp);
        property.or_else(|| QPID_NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, place)| place))
    }

    fn jms(name: &str) -> Option<Self> {
        match name {
            "JMSPriority" => Some(Self::Priority),
            "JMSDeliveryMode" => Some(Self::DeliveryMode),
            _ => Self::amqp(JMS_NAMES.iter().find(|(jms, _)| *jms == name)?.1),
        }
    }

    fn origin(name: &str) -> Option<Self> {
        match name {
            "connection" => Some(Self::Connection),
            "receiver" => Some(Self::Receiver),
            "topic" => Some(Self::Topic),
            "source_topic" => Some(Self::SourceTopic),
            "tapline.id" => Some(Self::Id),
            _ => None,
        }
    }
}

impl Field {
    /// Compiles the parts of a dotted name.
    pub fn new(parts: &[&str]) -> Result<Self, String> {
        let name = parts.join(".");
        let path = |parts: &[&str]| Place::Body(parts.iter().map(|&part| part.into()).collect());
        let (property, places) = match parts {
            ["properties", rest @ ..] if !rest.is_empty() => (Some(rest.join(".")), vec![]),
            ["body", rest @ ..] if !rest.is_empty() => (None, vec![path(rest)]),
            ["labels", rest @ ..] if !rest.is_empty() => (None, vec![Place::Label(rest.join("."))]),
            ["amqp", rest @ ..] if !rest.is_empty() => match Place::amqp(&rest.join(".")) {
                Some(place) => (None, vec![place]),
                None => {
                    let known = [&PROPERTY_NAMES[..], &QPID_NAMES.map(|(known, _)| known)].concat();
                    return Err(format!("`{name}` is no AMQP field; there are {}", known.join(", ")));
                }
            },
            _ if let Some(header) = Place::jms(&name) => (Some(name.clone()), vec![header]),
            ["severity"] => (Some(name.clone()), vec![path(parts), path(&["message", "severity"])]),
            _ => (Some(name.clone()), [path(parts)].into_iter().chain(Place::origin(&name)).collect()),
        };
        Ok(Self { name, property, places })
    }

    /// As [`Field::new`], but `connection`, `receiver` and `topic` mean the origin whatever the event holds.
    pub fn origin_first(parts: &[&str]) -> Result<Self, String> {
        let name = parts.join(".");
        Place::origin(&name)
            .map_or_else(|| Self::new(parts), |place| Ok(Self { name, property: None, places: vec![place] }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

/// What a name resolves to.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// Missing, or null.
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Cow<'a, str>),
    /// A list or a map, as JSON.
    Compound(Cow<'a, str>),
}

impl<'a> Value<'a> {
    #[inline]
    fn from_amqp(encoded: Encoded<'a>) -> Self {
        match encoded.decode() {
            Ok(Decoded::Text(text)) => Self::Text(text.into()),
            Ok(Decoded::Int(number)) => Self::Int(number),
            Ok(Decoded::Null) | Err(_) => Self::Null,
            Ok(Decoded::Bool(truth)) => Self::Bool(truth),
            Ok(Decoded::Float(number)) => Self::Float(number.into()),
            Ok(Decoded::Double(number)) => Self::Float(number),
            _ => Self::from_json_form(encoded),
        }
    }

    #[cold]
    fn from_json_form(encoded: Encoded) -> Self {
        let mut json = Vec::new();
        wire_json::write(&mut json, encoded);
        Value::from_json(&String::from_utf8_lossy(&json)).into_owned()
    }

    fn from_json(json: &'a str) -> Self {
        match json.as_bytes() {
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => Self::Text(json[1..json.len() - 1].into()),
            [b'"', ..] => serde_json::from_str(json).map_or(Self::Null, |text: String| Self::Text(text.into())),
            [b'{' | b'[', ..] => Self::Compound(json.into()),
            b"true" => Self::Bool(true),
            b"false" => Self::Bool(false),
            _ => Self::number(json).unwrap_or(Self::Null),
        }
    }

    /// The number that a decimal text spells. A whole one is exact.
    pub fn number(text: &str) -> Option<Self> {
        text.parse().map(Self::Int).or_else(|_| text.parse().map(Self::Float)).ok()
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(truth),
            Self::Int(number) => Value::Int(number),
            Self::Float(number) => Value::Float(number),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Compound(json) => Value::Compound(json.into_owned().into()),
        }
    }

    /// The value as plain text; empty for null.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) | Self::Compound(text) => Cow::Borrowed(text),
            _ => self.to_string().into(),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(truth) => truth.fmt(formatter),
            Self::Int(number) => number.fmt(formatter),
            Self::Float(number) => number.fmt(formatter),
            Self::Text(text) | Self::Compound(text) => text.fmt(formatter),
        }
    }
}

/// A view of one message. Share it among all readers of that message, so that its body is opened once.
pub struct Fields<'a> {
    pub message: &'a Message,
    pub sections: Sections<'a>,
    document: OnceCell<Document<'a>>,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn new(message: &'a Message, sections: Sections<'a>) -> Self {
        Self { message, sections, document: OnceCell::new() }
    }

    pub fn document(&self) -> &Document<'a> {
        self.document.get_or_init(|| Document::new(self.sections.body()))
    }

    #[inline]
    pub fn get(&self, field: &Field) -> Value<'_> {
        match field.property.as_ref().and_then(|name| self.sections.application_properties.get(name)) {
            Some(property) => Value::from_amqp(property),
            None => self.first_of(&field.places),
        }
    }

    /// The application property of exactly this name.
    pub fn property(&self, name: &str) -> Value<'_> {
        self.sections.application_properties.get(name).map_or(Value::Null, Value::from_amqp)
    }

    // Kept apart so that reading a property stays small.
    #[inline(never)]
    fn first_of(&self, places: &[Place]) -> Value<'_> {
        places.iter().find_map(|place| self.at(place)).unwrap_or(Value::Null)
    }

    fn at(&self, place: &Place) -> Option<Value<'_>> {
        let origin = &*self.message.origin;
        let is_durable = || self.sections.header.field(DURABLE).is_some_and(Encoded::is_true);
        let delivery_count = || self.sections.header.field(DELIVERY_COUNT).and_then(Encoded::unsigned).unwrap_or(0);
        let text: &str = match place {
            Place::Body(path) => return self.document().get(path).map(Value::from_json),
            Place::Amqp(position) => return self.sections.properties.field(*position).map(Value::from_amqp),
            Place::Id => return Some(Value::Text(self.message.id.to_string().into())),
            Place::Priority => {
                return Some(
                    self.sections.header.field(PRIORITY).map_or(Value::Int(DEFAULT_PRIORITY), Value::from_amqp),
                );
            }
            Place::JmsType => return self.sections.message_annotations.get("jms-type").map(Value::from_amqp),
            Place::Durable => return Some(Value::Bool(is_durable())),
            Place::DeliveryCount => return Some(Value::Int(delivery_count().into())),
            Place::Redelivered => return Some(Value::Bool(delivery_count() > 0)),
            Place::DeliveryMode if is_durable() => "PERSISTENT",
            Place::DeliveryMode => "NON_PERSISTENT",
            Place::Label(name) => origin.labels.get(name)?,
            Place::Connection => &origin.connection,
            Place::Receiver => &origin.receiver,
            Place::Topic => &self.message.topic,
            Place::SourceTopic => &origin.source_topic,
        };
        Some(Value::Text(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::message::sample;

    #[test]
    fn names_resolve_in_the_documented_order() {
        let body = r#"{"index": 18446744073709551615, "name": "body", "a\u0062": "x\ny",
            "message": {"severity": "alert"}, "parameters": [{"name": "index", "value": "7"}]}"#;
        let message = sample("a.b", json!({"name": "property", "x.y": 1.5}), body);
        let fields = message.fields();
        let get = |name: &str| fields.get(&Field::new(&name.split('.').collect::<Vec<_>>()).unwrap());
        assert_eq!(get("name"), Value::Text("property".into()));
        assert_eq!(get("body.name"), Value::Text("body".into()));
        assert_eq!(get("x.y"), Value::Float(1.5));
        assert_eq!(get("ab"), Value::Text("x\ny".into()));
        assert_eq!(get("index"), Value::Int(u64::MAX.into()));
        assert_eq!(get("parameters.index"), Value::Text("7".into()));
        assert_eq!(get("severity"), Value::Text("alert".into()));
        assert_eq!(get("topic"), Value::Text("a.b".into()));
        assert_eq!(get("properties.index"), Value::Null);
        assert_eq!(get("index.deeper"), Value::Null);
    }
}
