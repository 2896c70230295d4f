//! The mapping from AMQP values to JSON, which `docs/messages.md` tabulates.

use std::fmt::Display;
use std::io::Write;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;

use super::wire::{Decoded, Encoded, Items};

/// Appends a value that has passed [`Encoded::check`], which is what bounds the recursion.
pub fn write(out: &mut Vec<u8>, value: Encoded) {
    match value.decode().unwrap_or(Decoded::Null) {
        Decoded::Null => out.extend_from_slice(b"null"),
        Decoded::Bool(truth) => serialize(out, &truth),
        Decoded::Int(number) => serialize(out, &number),
        Decoded::Float(number) if number.is_finite() => serialize(out, &number),
        Decoded::Double(number) if number.is_finite() => serialize(out, &number),
        Decoded::Float(number) => write_non_finite(out, number.is_nan(), number < 0.0),
        Decoded::Double(number) => write_non_finite(out, number.is_nan(), number < 0.0),
        Decoded::Decimal(bytes) => write_decimal(out, bytes),
        Decoded::Char(character) => serialize(out, &character),
        Decoded::Uuid(bits) => {
            let hex = format!("{bits:032x}");
            write_quoted(out, [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"));
        }
        Decoded::Binary(bytes) => write_base64(out, bytes),
        Decoded::Text(text) => serialize(out, text),
        Decoded::List(items) => write_list(out, items),
        Decoded::Map(items) => write_map(out, items),
        Decoded::Described(descriptor, value) => {
            out.extend_from_slice(b"{\"descriptor\":");
            write(out, descriptor);
            out.extend_from_slice(b",\"value\":");
            write(out, value);
            out.push(b'}');
        }
    }
}

/// Appends anything that serde can write as JSON.
pub fn serialize<T: serde::Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    // Writing to memory cannot fail, and no caller passes a map with non-string keys.
    _ = serde_json::to_writer(out, value);
}

/// The name that a state or a choice has in JSON.
pub fn label(state: impl serde::Serialize) -> String {
    serde_json::to_value(state).ok().and_then(|name| name.as_str().map(Into::into)).unwrap_or_default()
}

/// Appends text that needs no escaping, as a JSON string.
pub fn write_quoted(out: &mut Vec<u8>, text: impl Display) {
    _ = write!(out, "\"{text}\"");
}

pub fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    write_quoted(out, Base64Display::new(bytes, &BASE64_STANDARD));
}

/// Ends an array or object each of whose members was followed by a comma.
pub fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

pub fn write_list<'a>(out: &mut Vec<u8>, members: impl Iterator<Item = Encoded<'a>>) {
    out.push(b'[');
    for member in members {
        write(out, member);
        out.push(b',');
    }
    close(out, b']');
}

pub fn write_map(out: &mut Vec<u8>, mut items: Items) {
    let is_compound =
        |key: Encoded| matches!(key.decode(), Ok(Decoded::List(_) | Decoded::Map(_) | Decoded::Described(..)));
    // Quoting a key that holds keys would double its backslashes at each level.
    if items.clone().step_by(2).any(|key| key.bytes().is_none() && is_compound(key)) {
        return write_list(out, items);
    }
    out.push(b'{');
    while let Some((key, value)) = items.next_pair() {
        let start = out.len();
        write(out, key);
        if out.get(start) != Some(&b'"') {
            out.insert(start, b'"');
            out.push(b'"');
        }
        out.push(b':');
        write(out, value);
        out.push(b',');
    }
    close(out, b'}');
}

fn write_non_finite(out: &mut Vec<u8>, is_nan: bool, is_negative: bool) {
    let name = match (is_nan, is_negative) {
        (true, _) => "NaN",
        (false, true) => "-Infinity",
        (false, false) => "Infinity",
    };
    write_quoted(out, name);
}

fn write_decimal(out: &mut Vec<u8>, bytes: &[u8]) {
    let (exponent_bits, bias) = match bytes.len() {
        4 => (8, 101),
        8 => (10, 398),
        _ => (14, 6176),
    };
    let bits = bytes.iter().fold(0_u128, |bits, &byte| bits << 8 | u128::from(byte));
    let low = |count: usize| bits & ((1 << count) - 1);
    let magnitude_bits = bytes.len() * 8 - 1;
    let is_negative = bits >> magnitude_bits == 1;
    let (coefficient_bits, implied) = match low(magnitude_bits) >> (magnitude_bits - 5) {
        special @ 0b11110.. => return write_non_finite(out, special == 0b11111, is_negative),
        0b11000.. => (magnitude_bits - exponent_bits - 2, 0b100),
        _ => (magnitude_bits - exponent_bits, 0),
    };
    let exponent = (low(coefficient_bits + exponent_bits) >> coefficient_bits) as i32 - bias;
    let coefficient = implied << coefficient_bits | low(coefficient_bits);
    _ = write!(out, "{}{coefficient}e{exponent}", if is_negative { "-" } else { "" });
}

#[cfg(test)]
mod tests {
    use crate::message::wire;

    #[test]
    fn each_type_maps_whole() {
        let cases = [
            ("40", "null"),
            ("5601", "true"),
            ("80ffffffffffffffff", "18446744073709551615"),
            ("818000000000000000", "-9223372036854775808"),
            ("5180", "-128"),
            ("837fffffffffffffff", "9223372036854775807"),
            ("723dcccccd", "0.1"),
            ("827ff8000000000000", "\"NaN\""),
            ("82fff0000000000000", "\"-Infinity\""),
            ("7477f8967f", "9999999e90"),
            ("84b1a000000000000f", "-15e-1"),
            ("945fffed09bead87c0378d8e63ffffffff", "9999999999999999999999999999999999e6111"),
            ("7478000000", "\"Infinity\""),
            ("730001f4be", "\"💾\""),
            ("98000102030405060708090a0b0c0d0e0f", "\"00010203-0405-0607-0809-0a0b0c0d0e0f\""),
            ("a002fffe", "\"//4=\""),
            ("a3020a22", r#""\n\"""#),
            ("45", "[]"),
            ("e004025401ff", "[1,-1]"),
            ("c10402540741", r#"{"7":true}"#),
            ("c103024541", "[[],true]"),
            ("00a30178a10179", r#"{"descriptor":"x","value":"y"}"#),
        ];
        for (encoded, json) in cases {
            let (bytes, mut out) = (hex::decode(encoded).unwrap(), Vec::new());
            super::write(&mut out, wire::read(&mut &bytes[..]).unwrap());
            assert_eq!(String::from_utf8(out).unwrap(), json, "{encoded}");
        }
    }
}
