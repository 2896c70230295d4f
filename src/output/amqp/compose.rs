//! A message as a broker gets it: durable, with its original properties, at its address.

use fe2o3_amqp::Sendable;
use fe2o3_amqp::types::messaging::annotations::OwnedKey;
use fe2o3_amqp::types::messaging::{
    AmqpValue, ApplicationProperties, Body, Data, Header, Message, MessageAnnotations, Properties,
};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};
use percent_encoding::utf8_percent_encode;

use crate::config::output::AmqpFormat;
use crate::message::wire::{self, Decoded, Encoded};
use crate::message::{self, Fields, compose, wire_json};
use crate::template::{URL_RESERVED, push_plain};
use crate::topic::{self, Template};

/// The priority's position in the header section.
const PRIORITY: usize = 1;

const ANNOTATIONS: [&str; 2] = ["x-opt-tapline-id", "x-opt-tapline-topic"];

/// One message, filled in again for each delivery, which spares most of the allocations that making one takes.
pub struct Draft(Sendable<Body<String>>);

impl Default for Draft {
    fn default() -> Self {
        let annotations = ANNOTATIONS.into_iter().map(|key| (OwnedKey::from(key), Value::String(String::new())));
        let message = Message::builder().message_annotations(MessageAnnotations(annotations.collect()));
        Self(message.body(Body::Empty).build().into())
    }
}

impl Draft {
    /// `to` is the address, if the link has none. An error is the reason why it cannot be sent.
    pub fn fill(
        &mut self,
        fields: &Fields,
        loss_gap: u64,
        format: AmqpFormat,
        to: Option<&str>,
    ) -> Result<&Sendable<Body<String>>, String> {
        let (message, id) = (&mut self.0.message, fields.message.id.hex());
        let id = str::from_utf8(&id).unwrap_or_default();
        let (mut properties, application_properties) = properties(fields)?;
        properties.message_id.get_or_insert_with(|| id.to_owned().into());
        // RabbitMQ refuses a user id other than that of the login.
        properties.user_id = None;
        properties.to = to.map(Into::into).or(properties.to);
        fill_body(&mut message.body, format, fields, loss_gap, &mut properties);
        (message.properties, message.application_properties) = (Some(properties), application_properties);

        let header = message.header.insert(Header { durable: true, ..Header::default() });
        if let Some(Ok(Decoded::Int(priority))) = fields.sections.header.field(PRIORITY).map(Encoded::decode) {
            header.priority = u8::try_from(priority).unwrap_or(u8::MAX).into();
        }
        let annotations = message.message_annotations.iter_mut().flat_map(|annotations| annotations.0.iter_mut());
        for ((_, value), text) in annotations.zip([id, &fields.message.topic]) {
            if let Value::String(value) = value {
                text.clone_into(value);
            }
        }
        Ok(&self.0)
    }
}

/// An address that starts with `/` is RabbitMQ's, whose parts are percent-encoded.
pub fn address(template: &Template, fields: &Fields) -> String {
    let mut address = String::with_capacity(128);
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
fn fill_body(out: &mut Body<String>, format: AmqpFormat, fields: &Fields, loss_gap: u64, properties: &mut Properties) {
    let mut sections = if let Body::Data(sections) = out { std::mem::take(&mut **sections) } else { Vec::new() };
    let mut bytes = sections.pop().map(|data| data.0.into_vec()).unwrap_or_default();
    bytes.clear();
    match &fields.document().body {
        _ if format == AmqpFormat::Json => {
            fields.write_json(loss_gap, &mut bytes);
            (properties.content_type, properties.content_encoding) = (Some("application/json".into()), None);
        }
        message::Body::Binary(binary) => bytes.extend_from_slice(binary),
        body if format == AmqpFormat::Text => return *out = Body::Value(AmqpValue(body.text().into())),
        body => {
            let kind = || if fields.encoding() == "json" { "application/json" } else { "text/plain; charset=utf-8" };
            properties.content_type.get_or_insert_with(|| kind().into());
            bytes.extend_from_slice(body.bytes());
        }
    }
    sections.push(Data(bytes.into()));
    *out = Body::Data(sections.into());
}
