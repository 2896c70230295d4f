//! Numbered events in the shape of EMS records.

use bytes::Bytes;
use serde_json::{Value, json};

/// Event N is of kind N modulo 4.
pub const KINDS: [(&str, &str); 4] = [
    ("LUN.offline", "notice"),
    ("LUN.online", "notice"),
    ("monitor.volume.nearlyFull", "error"),
    ("monitor.volume.full", "alert"),
];

pub fn body(index: u64) -> String {
    let ((name, severity), object) = (KINDS[index as usize % KINDS.len()], index / 4);
    format!(
        r#"{{"node":{{"name":"east-01"}},"index":{index},"time":"2027-01-02T12:00:00+00:00","message":{{"name":"{name}","severity":"{severity}"}},"parameters":[{{"name":"object_uuid","value":"object-{object}"}}],"log_message":"{name}: object {object}"}}"#
    )
}

pub fn record(index: u64) -> Value {
    serde_json::from_str(&body(index)).unwrap()
}

/// With the message id `ems-N`, and the properties `severity`, `name` and `index`.
pub fn message(index: u64) -> Bytes {
    let (name, severity) = KINDS[index as usize % KINDS.len()];
    custom(Some(&format!("ems-{index}")), json!({ "severity": severity, "name": name, "index": index }), &body(index))
}

pub fn custom(message_id: Option<&str>, properties: Value, body: &str) -> Bytes {
    tapline::message::compose::text(message_id, properties.as_object().unwrap(), body)
}

/// The `index` in the body of each of these messages, which are in their JSON form.
pub fn indexes(messages: &[Value]) -> Vec<u64> {
    messages.iter().map(|message| message["body"]["index"].as_u64().unwrap()).collect()
}
