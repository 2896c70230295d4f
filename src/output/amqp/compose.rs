//! A message as a broker gets it: durable, with its original properties, at its address.

use fe2o3_amqp::types::messaging::annotations::OwnedKey;
use fe2o3_amqp::types::messaging::{
    AmqpValue, ApplicationProperties, Body, Data, Header, Message, MessageAnnotations, Properties,
};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};
use percent_encoding::utf8_percent_encode;

use crate::config::output::{AmqpFormat, AmqpOutput, URL_RESERVED, push_plain};
use crate::fabric::Delivery;
use crate::message::wire::{self, Decoded, Encoded};
use crate::message::{self, Fields, compose, wire_json};
use crate::topic::{self, Template};

/// The priority's position in the header section.
const PRIORITY: usize = 1;

/// The address, and the message or the reason why it cannot be sent. `is_relayed` says whether it needs a `to`.
pub fn message(
    settings: &AmqpOutput,
    delivery: &Delivery,
    is_relayed: impl FnOnce(&str) -> bool,
) -> (String, Result<Message<Body<String>>, String>) {
    let fields = delivery.message.fields();
    let address = settings.address.as_ref().map(|template| address(template, &fields)).unwrap_or_default();
    let message = properties(&fields).map(|(mut properties, application_properties)| {
        let id = delivery.message.id.to_string();
        properties.message_id.get_or_insert_with(|| id.clone().into());
        // RabbitMQ refuses a user id other than that of the login.
        properties.user_id = None;
        if is_relayed(&address) {
            properties.to = Some(address.clone());
        }
        let body = body(settings.format, &fields, delivery.loss_gap, &mut properties);
        let mut header = Header { durable: true, ..Header::default() };
        if let Some(Ok(Decoded::Int(priority))) = fields.sections.header.field(PRIORITY).map(Encoded::decode) {
            header.priority = u8::try_from(priority).unwrap_or(u8::MAX).into();
        }
        let notes = [("x-opt-tapline-id", id), ("x-opt-tapline-topic", delivery.message.topic.to_string())];
        let notes = notes.into_iter().map(|(key, text)| (OwnedKey::from(key), Value::String(text)));
        Message {
            header: Some(header),
            delivery_annotations: None,
            message_annotations: Some(MessageAnnotations(notes.collect())),
            properties: Some(properties),
            application_properties,
            body,
            footer: None,
        }
    });
    (address, message)
}

/// An address that starts with `/` is RabbitMQ's, whose parts are percent-encoded.
fn address(template: &Template, fields: &Fields) -> String {
    let mut address = String::new();
    template.render_with(fields, &mut address, |address, value, keeps_dots| {
        if !address.starts_with('/') {
            return push_plain(address, value, keeps_dots);
        }
        let text = value.text();
        let key = topic::join(text.split(|c| keeps_dots && c == '.').take(topic::MAX_LENGTH));
        address.extend(utf8_percent_encode(&key, URL_RESERVED));
    });
    address
}

fn properties(fields: &Fields) -> Result<(Properties, Option<ApplicationProperties>), String> {
    let (sections, mut found) = (&fields.sections, (Properties::default(), None));
    let mut rest = &sections.bare[..sections.bare.len().saturating_sub(sections.body_bytes.len())];
    while let (start, Ok((_, value))) = (rest, wire::read_described(&mut rest)) {
        let section = &start[..start.len() - rest.len()];
        if value.is_map() {
            found.1 = decode(section, value).or_else(|| Some(simplified(value)));
        } else if !value.is_null() {
            found.0 = decode(section, value).ok_or("its AMQP properties do not have the types that AMQP gives them")?;
        }
    }
    Ok(found)
}

/// The library's decoder sees only plain values.
fn decode<T: serde::de::DeserializeOwned>(section: &[u8], value: Encoded) -> Option<T> {
    let is_plain =
        |member: Encoded| !matches!(member.decode(), Ok(Decoded::List(_) | Decoded::Map(_) | Decoded::Described(..)));
    value.items().ok()?.all(is_plain).then(|| serde_amqp::from_slice(section).ok())?
}

/// Brokers take no lists or maps as application properties, so those go as JSON text.
fn simplified(map: Encoded) -> ApplicationProperties {
    let mut json = Vec::new();
    wire_json::write(&mut json, map);
    let members: serde_json::Map<_, _> = serde_json::from_slice(&json).unwrap_or_default();
    let simple = |value: serde_json::Value| {
        let mut encoded = Vec::new();
        let is_compound = value.is_array() || value.is_object();
        compose::put_json(&mut encoded, &if is_compound { value.to_string().into() } else { value });
        serde_amqp::from_slice(&encoded).unwrap_or(SimpleValue::Null)
    };
    ApplicationProperties(members.into_iter().map(|(name, value)| (name, simple(value))).collect())
}

/// Bytes by default: RabbitMQ hands any other kind of body to AMQP 0-9-1 consumers still encoded.
fn body(format: AmqpFormat, fields: &Fields, loss_gap: u64, properties: &mut Properties) -> Body<String> {
    let data = |bytes: Vec<u8>| Body::Data(vec![Data(bytes.into())].into());
    if format == AmqpFormat::Json {
        let mut json = Vec::new();
        fields.write_json(loss_gap, &mut json);
        (properties.content_type, properties.content_encoding) = (Some("application/json".into()), None);
        return data(json);
    }
    match &fields.document().body {
        message::Body::Binary(bytes) => data(bytes.to_vec()),
        body if format == AmqpFormat::Text => Body::Value(AmqpValue(body.text().into())),
        body => {
            let kind = || if fields.encoding() == "json" { "application/json" } else { "text/plain; charset=utf-8" };
            properties.content_type.get_or_insert_with(|| kind().into());
            data(body.bytes().into())
        }
    }
}
