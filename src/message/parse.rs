//! Reads a message back from its JSON form, as far as a filter can see into it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::anyhow;
use serde_json::value::RawValue;

use super::sections::PROPERTY_NAMES;
use super::{Message, Origin, compose};

const HEADER: u8 = 0x70;
const HEADER_NAMES: [&str; 2] = ["durable", "priority"];

/// An object whose values are still text, so that no number is rounded.
type Object<'a> = BTreeMap<String, &'a RawValue>;

impl Message {
    /// The message that `json` is the JSON form of, or else the body of.
    pub fn parse(json: &str) -> anyhow::Result<Self> {
        let form = serde_json::from_str(json).ok().filter(is_message);
        form.map_or_else(|| Ok(Self::from_json("", Arc::default(), json)), |form| rebuild(&form))
    }
}

fn is_message(form: &Object) -> bool {
    let has = |key| form.contains_key(key);
    if has("body") {
        has("topic") || has("properties") || has("encoding")
    } else {
        has("properties") && form.len() == 1
    }
}

fn rebuild(form: &Object) -> anyhow::Result<Message> {
    let (standard, properties): (Object, Object) = (member(form, "amqp")?, member(form, "properties")?);
    let mut amqp = Vec::new();
    for (section, names) in [(HEADER, &HEADER_NAMES[..]), (compose::PROPERTIES, &PROPERTY_NAMES[..])] {
        compose::put_descriptor(&mut amqp, section);
        compose::put_compound(&mut amqp, compose::LIST, names.len(), |out| {
            names.iter().for_each(|&name| put_value(out, standard.get(name).unwrap_or(&RawValue::NULL)));
        });
    }
    compose::put_descriptor(&mut amqp, compose::APPLICATION_PROPERTIES);
    compose::put_compound(&mut amqp, compose::MAP, properties.len() * 2, |out| {
        for (name, value) in &properties {
            compose::put_bytes(out, compose::STRING, name.as_bytes());
            put_value(out, value);
        }
    });
    // A body of text or base64 is a JSON string here, and no name leads into either.
    compose::put_text_body(&mut amqp, form.get("body").unwrap_or(&RawValue::NULL).get().as_bytes());

    let origin = Origin {
        connection: member(form, "connection")?,
        receiver: member(form, "receiver")?,
        source_topic: member(form, "source_topic")?,
        labels: member(form, "labels")?,
    };
    let mut message = Message::new(member::<String>(form, "topic")?, origin.into(), amqp.into());
    message.id = member::<String>(form, "id").ok().and_then(|id| id.parse().ok()).unwrap_or(message.id);
    Ok(message)
}

fn member<'a, T: serde::Deserialize<'a> + Default>(form: &Object<'a>, key: &str) -> anyhow::Result<T> {
    let value: Option<T> = serde_json::from_str(form.get(key).unwrap_or(&RawValue::NULL).get())
        .map_err(|_| anyhow!("`{key}` has the wrong type"))?;
    Ok(value.unwrap_or_default())
}

fn put_value(out: &mut Vec<u8>, json: &RawValue) {
    const DOUBLE: u8 = 0x82;
    match (serde_json::from_str(json.get()), json.get().parse::<f64>()) {
        (Ok(value), _) => compose::put_json(out, &value),
        // A decimal too large for a double, which the gateway too reads as infinite.
        (_, Ok(number)) => out.extend([DOUBLE].into_iter().chain(number.to_be_bytes())),
        _ => compose::put_bytes(out, compose::STRING, json.get().as_bytes()),
    }
}
