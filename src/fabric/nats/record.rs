//! A message as NATS holds it: the body is the payload, and the rest is headers.

use std::sync::Arc;

use async_nats::header::{HeaderMap, HeaderName, NATS_MESSAGE_ID};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;

use crate::message::{Id, Message, Origin, Sections, compose, wire_json};
use crate::topic;

const ORIGIN: &str = "Tapline-Origin";
const PROPERTIES: &str = "Tapline-Properties";
const DROPPED: &str = "Tapline-Dropped-Before";
/// In base64, the AMQP bytes before and after the payload with a dot between, or with no dot all of them.
const AMQP: &str = "Tapline-Amqp";
const CONTENT_TYPE: &str = "Content-Type";

/// JetStream's limit.
const MOST_HEADER_BYTES: usize = 0xffff;

pub struct Record {
    pub headers: HeaderMap,
    pub payload: Bytes,
    header_bytes: usize,
}

impl Record {
    /// What counts against a server's `max_payload`.
    pub fn size(&self) -> usize {
        self.header_bytes + self.payload.len()
    }

    fn add(&mut self, name: &'static str, value: String) {
        self.header_bytes += name.len() + value.len() + ": \r\n".len();
        self.headers.insert(HeaderName::from_static(name), value);
    }
}

/// JSON as a header's value. Servers look for their own headers anywhere in the block, even inside a value.
fn inert(json: &[u8]) -> String {
    let json = str::from_utf8(json).unwrap_or("null");
    if json.contains("Nats-") { json.replace("Nats-", "Nats\\u002d") } else { json.into() }
}

/// Makes records, reusing what neighbours share.
#[derive(Default)]
pub struct Encoder {
    origin: Option<(Arc<Origin>, String)>,
    json: Vec<u8>,
}

impl Encoder {
    /// The message's record, or why there is none within `most` bytes.
    pub fn encode(&mut self, message: &Message, most: usize) -> Result<Record, String> {
        let fits = |record: &Record| record.header_bytes <= MOST_HEADER_BYTES && record.size() <= most;
        let mut record = self.readable(message);
        if !fits(&record) {
            record = self.start(message, message.amqp.clone());
            record.add(AMQP, ".".into());
            record.add(CONTENT_TYPE, "application/amqp".into());
        }
        match record.size() {
            _ if fits(&record) => Ok(record),
            size if size <= most => {
                Err("its origin and labels take more than the 64KiB that NATS has for headers".into())
            }
            size => Err(format!(
                "with its headers it has {size} bytes, and the fabric takes {most}; \
                 raise the NATS servers' max_payload, or the stream's limit"
            )),
        }
    }

    fn start(&mut self, message: &Message, payload: Bytes) -> Record {
        const FRAME_AND_ID: usize = "NATS/1.0\r\nNats-Msg-Id: \r\n\r\n".len() + 32;
        self.origin.take_if(|(known, _)| !Arc::ptr_eq(known, &message.origin));
        let (_, origin) = self.origin.get_or_insert_with(|| {
            (message.origin.clone(), inert(&serde_json::to_vec(&message.origin).unwrap_or_default()))
        });
        let mut record = Record { headers: HeaderMap::new(), payload, header_bytes: FRAME_AND_ID };
        record.headers.insert(NATS_MESSAGE_ID, String::from_utf8(message.id.hex().into()).unwrap_or_default());
        record.add(ORIGIN, origin.clone());
        if message.dropped_before > 0 {
            record.add(DROPPED, message.dropped_before.to_string());
        }
        record
    }

    fn readable(&mut self, message: &Message) -> Record {
        let (amqp, sections) = (&message.amqp, Sections::of(&message.amqp));
        let body = sections.body();
        let body = body.bytes();
        let (payload, rest) = match body.first().and_then(|first| amqp.element_offset(first)) {
            Some(start) => {
                let mut rest = String::with_capacity((amqp.len() - body.len()) / 3 * 4 + 9);
                BASE64_STANDARD.encode_string(&amqp[..start], &mut rest);
                rest.push('.');
                BASE64_STANDARD.encode_string(&amqp[start + body.len()..], &mut rest);
                (amqp.slice_ref(body), rest)
            }
            None => (Bytes::copy_from_slice(body), BASE64_STANDARD.encode(amqp)),
        };
        let mut record = self.start(message, payload);
        record.add(AMQP, rest);
        if sections.application_properties.is_map() {
            self.json.clear();
            wire_json::write(&mut self.json, sections.application_properties);
            record.add(PROPERTIES, inert(&self.json));
        }
        record
    }
}

/// The server's time for a record, to the precision that messages have.
pub fn received_at(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or_default()
}

/// A record on its way back, whoever wrote it.
pub struct Found<'a, Headers> {
    pub seq: u64,
    pub time: Timestamp,
    pub subject: &'a str,
    pub headers: Headers,
    pub payload: &'a [u8],
}

/// Makes messages of records, reusing what neighbours share.
#[derive(Default)]
pub struct Decoder {
    origin: Option<(String, Arc<Origin>)>,
}

impl Decoder {
    pub fn decode<'a>(&mut self, found: Found<'a, impl Iterator<Item = (&'a str, &'a str)> + Clone>) -> Message {
        let received_at = received_at(found.time);
        if let Some((id, origin, dropped_before, amqp)) = self.own(found.headers.clone(), found.payload) {
            return Message {
                seq: found.seq,
                id,
                topic: found.subject.into(),
                origin,
                received_at,
                dropped_before,
                amqp,
            };
        }
        Message {
            seq: found.seq,
            id: Id::of(&found.time.as_nanosecond().to_le_bytes()).child(&found.seq.to_le_bytes()),
            topic: topic::join(found.subject.split('.')).into(),
            origin: Arc::new(Origin { source_topic: found.subject.into(), ..(*Origin::local("nats", "pub")).clone() }),
            received_at,
            dropped_before: 0,
            amqp: native(found.headers, found.payload),
        }
    }

    /// The parts of a record that tapline wrote.
    fn own<'a>(
        &mut self,
        headers: impl Iterator<Item = (&'a str, &'a str)>,
        payload: &[u8],
    ) -> Option<(Id, Arc<Origin>, u32, Bytes)> {
        let (mut id, mut origin, mut rest, mut dropped_before) = (None, None, None, 0);
        for (name, value) in headers {
            match name {
                "Nats-Msg-Id" => id = value.parse().ok(),
                ORIGIN => origin = Some(value),
                AMQP => rest = Some(value),
                DROPPED => dropped_before = value.parse().ok()?,
                _ => {}
            }
        }
        let (id, origin, rest) = (id?, origin?, rest?);
        let (head, payload, tail) =
            rest.split_once('.').map_or((rest, &[][..], ""), |(head, tail)| (head, payload, tail));
        let mut amqp = Vec::with_capacity(rest.len() + payload.len());
        BASE64_STANDARD.decode_vec(head, &mut amqp).ok()?;
        amqp.extend_from_slice(payload);
        BASE64_STANDARD.decode_vec(tail, &mut amqp).ok()?;
        Sections::checked(&amqp).ok()?;
        if self.origin.as_ref().is_none_or(|(json, _)| json != origin) {
            self.origin = Some((origin.into(), serde_json::from_str(origin).ok()?));
        }
        Some((id, self.origin.as_ref()?.1.clone(), dropped_before, amqp.into()))
    }
}

/// What another client published, as AMQP: its headers are the application properties.
fn native<'a>(headers: impl Iterator<Item = (&'a str, &'a str)>, payload: &[u8]) -> Bytes {
    let mut properties = serde_json::Map::new();
    for (name, value) in headers {
        properties.entry(name).or_insert_with(|| value.into());
    }
    properties.sort_keys();
    if let Ok(text) = str::from_utf8(payload) {
        return compose::text(None, &properties, text);
    }
    let mut amqp = Vec::new();
    compose::put_descriptor(&mut amqp, compose::APPLICATION_PROPERTIES);
    compose::put_map(&mut amqp, &properties);
    compose::put_descriptor(&mut amqp, compose::DATA);
    compose::put_bytes(&mut amqp, compose::BINARY, payload);
    amqp.into()
}
