//! Encodes the messages that tapline makes itself.

use bytes::{BufMut, Bytes};
use serde_json::{Map, Value};

use super::wire::{Decoded, Encoded};

pub const DELIVERY_ANNOTATIONS: u8 = 0x71;
pub const PROPERTIES: u8 = 0x73;
pub const APPLICATION_PROPERTIES: u8 = 0x74;
pub const DATA: u8 = 0x75;
pub const VALUE: u8 = 0x77;

pub const BINARY: u8 = 0xa0;
pub const STRING: u8 = 0xa1;
pub const SYMBOL: u8 = 0xa3;
pub const LIST: u8 = 0xd0;
pub const MAP: u8 = 0xd1;
pub const ARRAY: u8 = 0xf0;

/// A message with a string for a body, as clusters send it.
pub fn text(message_id: Option<&str>, properties: &Map<String, Value>, body: &str) -> Bytes {
    let mut out = Vec::with_capacity(body.len() + 16);
    if let Some(id) = message_id {
        put_descriptor(&mut out, PROPERTIES);
        put_compound(&mut out, LIST, 1, |out| put_bytes(out, STRING, id.as_bytes()));
    }
    if !properties.is_empty() {
        put_descriptor(&mut out, APPLICATION_PROPERTIES);
        put_map(&mut out, properties);
    }
    put_text_body(&mut out, body.as_bytes());
    out.into()
}

/// A message that is only a body: a string if it is UTF-8, else a data section.
pub fn body(bytes: &[u8]) -> Bytes {
    let mut out = Vec::with_capacity(bytes.len() + 8);
    let (section, code) = if str::from_utf8(bytes).is_ok() { (VALUE, STRING) } else { (DATA, BINARY) };
    put_descriptor(&mut out, section);
    put_bytes(&mut out, code, bytes);
    out.into()
}

pub fn put_text_body(out: &mut Vec<u8>, utf8: &[u8]) {
    put_descriptor(out, VALUE);
    put_bytes(out, STRING, utf8);
}

pub fn put_descriptor(out: &mut Vec<u8>, code: u8) {
    out.extend_from_slice(&[0x00, 0x53, code]);
}

/// Appends a [`BINARY`], [`STRING`] or [`SYMBOL`].
pub fn put_bytes(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    if let Ok(length) = u8::try_from(bytes.len()) {
        out.extend_from_slice(&[code, length]);
    } else {
        out.push(code | 0x10);
        out.put_u32(bytes.len() as u32);
    }
    out.extend_from_slice(bytes);
}

/// Appends a [`LIST`] or [`MAP`] of the `count` values that `members` appends.
pub fn put_compound(out: &mut Vec<u8>, code: u8, count: usize, members: impl FnOnce(&mut Vec<u8>)) {
    out.push(code);
    let size_at = out.len();
    out.put_u32(0);
    out.put_u32(count as u32);
    members(out);
    let size = (out.len() - size_at - 4) as u32;
    out[size_at..size_at + 4].copy_from_slice(&size.to_be_bytes());
}

pub fn put_map(out: &mut Vec<u8>, map: &Map<String, Value>) {
    put_compound(out, MAP, map.len() * 2, |out| {
        for (key, value) in map {
            put_bytes(out, STRING, key.as_bytes());
            put_json(out, value);
        }
    });
}

/// Appends the AMQP value nearest to a JSON one.
pub fn put_json(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Null => out.push(0x40),
        Value::Bool(truth) => out.push(if *truth { 0x41 } else { 0x42 }),
        Value::Number(number) => {
            let (code, bytes) = match (number.as_i64(), number.as_u64()) {
                (Some(signed), _) => (0x81, signed.to_be_bytes()),
                (_, Some(unsigned)) => (0x80, unsigned.to_be_bytes()),
                _ => (0x82, number.as_f64().unwrap_or_default().to_be_bytes()),
            };
            out.push(code);
            out.extend_from_slice(&bytes);
        }
        Value::String(text) => put_bytes(out, STRING, text.as_bytes()),
        Value::Array(list) => put_compound(out, LIST, list.len(), |out| list.iter().for_each(|v| put_json(out, v))),
        Value::Object(map) => put_map(out, map),
    }
}

/// Appends a checked value again, with exact sizes, and with no array but one of symbols.
///
/// fe2o3-amqp's decoder goes by counts and ignores sizes. Spare bytes in a list, or the type code of an empty array,
/// would put it out of step and have it decode bytes that were never checked.
pub fn put_plainly(out: &mut Vec<u8>, value: Encoded) {
    match value.decode().unwrap_or(Decoded::Null) {
        Decoded::Described(descriptor, value) => {
            out.push(0x00);
            put_plainly(out, descriptor);
            put_plainly(out, value);
        }
        Decoded::List(mut items) if value.is_array() && items.clone().all(|item| item.code & !0x10 == SYMBOL) => {
            match items.clone().count() {
                0 => out.push(0x40),
                count => put_compound(out, ARRAY, count, |out| {
                    out.push(SYMBOL | 0x10);
                    for symbol in &mut items {
                        out.put_u32(symbol.data.len() as u32);
                        out.extend_from_slice(symbol.data);
                    }
                }),
            }
        }
        Decoded::List(items) | Decoded::Map(items) => {
            let code = if value.is_map() { MAP } else { LIST };
            put_compound(out, code, items.clone().count(), |out| items.for_each(|item| put_plainly(out, item)));
        }
        _ if value.bytes().is_some() => put_bytes(out, value.code & !0x10, value.data),
        _ => {
            out.push(value.code);
            out.extend_from_slice(value.data);
        }
    }
}
