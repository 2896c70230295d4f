//! The context/event envelope: `{"context": {…}, "event": BODY}`.

use bytes::Bytes;

use super::wire_json::{close, serialize};
use super::{Fields, compose};

/// A context's keys, in the order that their values take in a topic.
pub const CONTEXT_KEYS: [&str; 5] = ["systemId", "environment", "model", "objectId", "action"];

/// The action that a word stands for.
pub fn action(word: &str) -> Result<&'static str, String> {
    match word.to_lowercase().as_str() {
        "create" | "new" | "insert" => Ok("create"),
        "update" | "change" => Ok("update"),
        "delete" | "remove" => Ok("delete"),
        "upsert" => Ok("upsert"),
        "event" => Ok("event"),
        _ => Err(format!("{word:?} is not an action; there are create, update, delete, upsert and event")),
    }
}

/// The context with these values, as a message gave them: an unknown action becomes `event`.
pub fn context(mut values: [String; 5]) -> [String; 5] {
    values[4] = action(&values[4]).unwrap_or("event").into();
    values
}

/// The message, with its body inside an envelope and its other sections as they were.
pub fn wrap(fields: &Fields, context: &[String; 5]) -> Bytes {
    let mut json = b"{\"context\":{".to_vec();
    for (key, value) in CONTEXT_KEYS.iter().zip(context) {
        serialize(&mut json, key);
        json.push(b':');
        serialize(&mut json, value);
        json.push(b',');
    }
    close(&mut json, b'}');
    json.extend_from_slice(b",\"event\":");
    fields.write_body(&mut json);
    json.push(b'}');

    let (amqp, body) = (&fields.message.amqp, fields.message.range_of(fields.sections.body_bytes));
    let mut wrapped = amqp[..body.start].to_vec();
    compose::put_text_body(&mut wrapped, &json);
    wrapped.extend_from_slice(&amqp[body.end..]);
    wrapped.into()
}
