//! Escaping that depends on where a value stands.
//!
//! Rendering writes each value as JSON between two marks, which JSON cannot hold. A second pass, which can see
//! the text around each value, then escapes it for its place.

use std::borrow::Cow;

use minijinja::{Error, ErrorKind, Output, State, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::variables::{Json, SecretText};

const VALUE: char = '\u{1}';
const SECRET: char = '\u{2}';
const END: char = '\u{3}';

/// All but the characters that never mean anything in a URL.
pub const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The environment's formatter.
pub fn mark(out: &mut Output, _: &mut State, value: &Value) -> Result<(), Error> {
    let unwritable = |error: serde_json::Error| Error::new(ErrorKind::BadSerialization, error.to_string());
    if value.is_safe() {
        write!(out, "{value}")?;
    } else if let Some(json) = value.downcast_object_ref::<Json>() {
        write!(out, "{VALUE}{}{END}", json.text)?;
    } else if let Some(SecretText(secret)) = value.downcast_object_ref() {
        write!(out, "{SECRET}{}{END}", serde_json::to_string(secret.expose()).map_err(unwritable)?)?;
    } else {
        write!(out, "{VALUE}{}{END}", serde_json::to_string(value).map_err(unwritable)?)?;
    }
    Ok(())
}

enum Piece<'a> {
    Literal(&'a str),
    Value { json: &'a str, is_secret: bool },
}

fn pieces(marked: &str) -> impl Iterator<Item = Piece<'_>> {
    marked.split(END).flat_map(|part| {
        let (literal, value) = part.split_at(part.find([VALUE, SECRET]).unwrap_or(part.len()));
        let value = value.get(1..).map(|json| Piece::Value { json, is_secret: value.starts_with(SECRET) });
        std::iter::once(Piece::Literal(literal)).chain(value)
    })
}

/// A string's own text, nothing for null, and otherwise the JSON.
fn plain(json: &str) -> Cow<'_, str> {
    serde_json::from_str::<Option<String>>(json).map_or(json.into(), |text| text.unwrap_or_default().into())
}

pub fn json(marked: &str) -> String {
    let (mut out, mut is_in_string, mut is_escaped) = (String::with_capacity(marked.len()), false, false);
    for piece in pieces(marked) {
        match piece {
            Piece::Literal(text) => {
                for byte in text.bytes() {
                    is_in_string ^= byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                }
                out.push_str(text);
            }
            Piece::Value { json, .. } if is_in_string => {
                // A lone backslash just before would undo the value's first escape.
                out.extend(std::mem::take(&mut is_escaped).then_some('\\'));
                let quoted = serde_json::Value::from(plain(json)).to_string();
                out.push_str(&quoted[1..quoted.len() - 1]);
            }
            Piece::Value { json, .. } => out.push_str(json),
        }
    }
    out
}

pub fn header(marked: &str) -> String {
    let texts = pieces(marked).map(|piece| match piece {
        Piece::Literal(text) => text.into(),
        Piece::Value { json, .. } => plain(json),
    });
    texts.collect::<String>().replace(char::is_control, " ")
}

pub fn url(marked: &str) -> String {
    let texts = pieces(marked).map(|piece| match piece {
        Piece::Literal(text) => text.into(),
        Piece::Value { json, is_secret: true } => plain(json),
        Piece::Value { json, .. } => match plain(json) {
            // These move up the path even when they are encoded.
            dots if dots == "." || dots == ".." => dots.replace('.', "_").into(),
            text => utf8_percent_encode(&text, URL_RESERVED).to_string().into(),
        },
    });
    texts.collect()
}
