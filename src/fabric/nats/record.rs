//! A message as NATS holds it: the body is the payload, and the rest is headers.

use std::sync::Arc;

use async_nats::header::{HeaderMap, HeaderValue, NATS_MESSAGE_ID};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::value::{self, StringDeserializer};

use crate::message::{Id, Message, Origin, Sections, compose, wire, wire_json};
use crate::topic;

const ORIGIN: &str = "Tapline-Origin";
const PROPERTIES: &str = "Tapline-Properties";
const DROPPED: &str = "Tapline-Dropped-Before";
/// In base64, the AMQP bytes before and after the payload with a dot between, or with no dot all of them.
const AMQP: &str = "Tapline-Amqp";
const CONTENT_TYPE: &str = "Content-Type";

/// JetStream's limit.
const MOST_HEADER_BYTES: usize = 0xffff;

/// What the client puts around [`Record::block`].
const FRAME: usize = "NATS/1.0\r\nNats-Msg-Id: \r\n\r\n".len();

pub struct Record {
    /// The id, and then a line for each other header.
    block: String,
    pub payload: Bytes,
}

impl Record {
    /// What counts against a server's `max_payload`.
    pub fn size(&self) -> usize {
        FRAME + self.block.len() + self.payload.len()
    }

    fn fits(&self, most: usize) -> bool {
        FRAME + self.block.len() <= MOST_HEADER_BYTES && self.size() <= most
    }

    /// Starts a header, and returns where its value goes. That must have no line break.
    fn add(&mut self, name: &str) -> &mut String {
        self.block.extend(["\r\n", name, ": "]);
        &mut self.block
    }

    /// All the headers, as the value of the first. They are the same on the wire, and the client's map of them
    /// would cost a dozen allocations a message.
    pub fn take_headers(&mut self) -> Result<HeaderMap, value::Error> {
        let block = HeaderValue::deserialize(StringDeserializer::new(std::mem::take(&mut self.block)))?;
        Ok(HeaderMap::from_iter([(NATS_MESSAGE_ID, block)]))
    }
}

/// Compact JSON, which has no line break, as a header's value.
/// Servers look for their own headers anywhere in the block, even inside a value.
fn push_inert(out: &mut String, json: &[u8]) {
    let json = str::from_utf8(json).unwrap_or("null");
    if json.contains("Nats-") { out.push_str(&json.replace("Nats-", "Nats\\u002d")) } else { out.push_str(json) }
}

/// Where the body is in a message that has it as one string or one run of bytes.
fn body_range(amqp: &[u8], sections: &Sections) -> Option<std::ops::Range<usize>> {
    let mut rest = sections.body_bytes;
    let body = wire::read_described(&mut rest).ok()?.1.bytes().filter(|_| rest.is_empty())?;
    let start = amqp.element_offset(body.first()?)?;
    Some(start..start + body.len())
}

/// Makes records, reusing what neighbours share.
#[derive(Default)]
pub struct Encoder {
    origin: Option<(Arc<Origin>, String)>,
    json: Vec<u8>,
}

impl Encoder {
    /// The message's record, or why there is none within `most` bytes. A `spelling` above 0 follows its id.
    pub fn encode(&mut self, message: &Message, spelling: u32, most: usize) -> Result<Record, String> {
        let mut record = self.readable(message, spelling);
        if !record.fits(most) {
            record = self.start(message, spelling, message.amqp.clone(), 0);
            record.add(AMQP).push('.');
            record.add(CONTENT_TYPE).push_str("application/amqp");
        }
        match record.size() {
            _ if record.fits(most) => Ok(record),
            size if size <= most => {
                Err("its origin and labels take more than the 64KiB that NATS has for headers".into())
            }
            size => Err(format!(
                "with its headers it has {size} bytes, and the fabric takes {most}; \
                 raise the NATS servers' max_payload, or the stream's limit"
            )),
        }
    }

    /// A record with the id and the origin, and room for about `more` bytes of values.
    fn start(&mut self, message: &Message, spelling: u32, payload: Bytes, more: usize) -> Record {
        const ID_AND_NAMES: usize = 112;
        self.origin.take_if(|(known, _)| !Arc::ptr_eq(known, &message.origin));
        let (_, origin) = self.origin.get_or_insert_with(|| {
            let mut json = String::new();
            push_inert(&mut json, &serde_json::to_vec(&message.origin).unwrap_or_default());
            (message.origin.clone(), json)
        });
        let mut record = Record { block: String::with_capacity(ID_AND_NAMES + origin.len() + more), payload };
        record.block.push_str(str::from_utf8(&message.id.hex()).unwrap_or_default());
        if spelling > 0 {
            record.block.extend(["-", &spelling.to_string()]);
        }
        record.add(ORIGIN).push_str(origin);
        if message.dropped_before > 0 {
            record.add(DROPPED).push_str(&message.dropped_before.to_string());
        }
        record
    }

    fn readable(&mut self, message: &Message, spelling: u32) -> Record {
        let (amqp, sections) = (&message.amqp, Sections::of(&message.amqp));
        let (payload, head, tail) = match body_range(amqp, &sections) {
            Some(body) => (amqp.slice(body.clone()), &amqp[..body.start], Some(&amqp[body.end..])),
            None => (Bytes::copy_from_slice(sections.body().bytes()), &amqp[..], None),
        };
        self.json.clear();
        if sections.application_properties.is_map() {
            wire_json::write(&mut self.json, sections.application_properties);
        }
        let mut record = self.start(message, spelling, payload, self.json.len() + head.len() / 3 * 4);
        if !self.json.is_empty() {
            push_inert(record.add(PROPERTIES), &self.json);
        }
        BASE64_STANDARD.encode_string(head, record.add(AMQP));
        if let Some(tail) = tail {
            record.block.push('.');
            BASE64_STANDARD.encode_string(tail, &mut record.block);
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
                "Nats-Msg-Id" => id = value.split('-').next()?.parse().ok(),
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
