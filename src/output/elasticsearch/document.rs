//! A message as a document. Every document has the same few fields, so no body can cause a mapping conflict.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::config::output::ElasticsearchOutput;
use crate::message::wire_json::{self, close, serialize};
use crate::message::{self, Field, Fields};
use crate::topic::Template;

/// Fields that are copied from the event, with the names that they have there.
const COPIED: [(&str, &[&str]); 3] =
    [("event_name", &["message", "name"]), ("severity", &["severity"]), ("node", &["node", "name"])];

const MOST_VALUES: usize = 500;

/// In bytes. The server refuses a keyword of more than 32,766.
const LONGEST_KEYWORD: usize = 1024;

pub struct Documents {
    copied: Vec<(&'static str, Field)>,
    log_message: Option<Field>,
    extra: BTreeMap<String, Template>,
}

impl Documents {
    pub fn new(extra: &BTreeMap<String, Template>) -> Self {
        let copied = COPIED.iter().filter_map(|(name, path)| Some((*name, Field::new(path).ok()?))).collect();
        Self { copied, log_message: Field::new(&["log_message"]).ok(), extra: extra.clone() }
    }

    /// The fields' types. Left to guess, the server would take a first text for a date.
    pub fn mapping() -> Value {
        let own = ElasticsearchOutput::OWN_FIELDS.iter().map(|&(name, kind)| match kind {
            "keyword" => (name.into(), json!({"type": kind, "ignore_above": LONGEST_KEYWORD})),
            _ => (name.into(), json!({"type": kind})),
        });
        json!({"date_detection": false, "properties": Map::from_iter(own)})
    }

    pub fn write(&self, fields: &Fields, out: &mut Vec<u8>) {
        let (message, origin) = (fields.message, &fields.message.origin);
        let mut json = Vec::new();
        let encoding = fields.write_body(&mut json);
        let body: Value = serde_json::from_slice(&json).unwrap_or_default();
        let json = String::from_utf8_lossy(&json);
        let text = body.as_str().filter(|_| encoding != "json").unwrap_or(&json);
        let log_message = self.log_message.as_ref().map_or(message::Value::Null, |field| fields.get(field));
        let time = fields.generated_at().filter(|time| *time > Timestamp::UNIX_EPOCH).unwrap_or(message.received_at);

        out.push(b'{');
        put(out, "@timestamp", &time);
        put(out, "@version", "1");
        put(out, "message", if let message::Value::Text(line) = &log_message { &**line } else { text });
        put(out, "seq", &message.seq);
        put(out, "id", &message.id.to_string());
        put(out, "topic", &message.topic);
        put(out, "connection", &origin.connection);
        put(out, "receiver", &origin.receiver);
        put(out, "source_topic", &origin.source_topic);
        put(out, "received_at", &message.received_at);
        for (name, field) in &self.copied {
            Some(fields.get(field).text()).iter().filter(|text| !text.is_empty()).for_each(|text| put(out, name, text));
        }
        put(out, "values", &values(fields, &body));
        put(out, "encoding", encoding);
        put(out, "body", text);
        for (name, template) in &self.extra {
            let mut text = String::new();
            template.render_with(fields, &mut text, |text, value, _| text.push_str(&value.text()));
            if !text.is_empty() {
                put(out, name, &text);
            }
        }
        close(out, b'}');
    }
}

fn put<T: serde::Serialize + ?Sized>(out: &mut Vec<u8>, name: &str, value: &T) {
    serialize(out, name);
    out.push(b':');
    serialize(out, value);
    out.push(b',');
}

/// `name=value` for each label, property and value in the body, under the names that filters know them by.
fn values(fields: &Fields, body: &Value) -> Vec<String> {
    let labels = fields.message.origin.labels.iter();
    let mut values = labels.map(|(name, value)| format!("labels.{name}={value}")).collect();
    let mut properties = Vec::new();
    wire_json::write(&mut properties, fields.sections.application_properties);
    flatten("properties", &serde_json::from_slice(&properties).unwrap_or_default(), &mut values);
    flatten("", body, &mut values);
    values
}

fn flatten(path: &str, value: &Value, out: &mut Vec<String>) {
    if out.len() >= MOST_VALUES || path.len() > LONGEST_KEYWORD {
        return;
    }
    let under = |name: &str| if path.is_empty() { name.into() } else { format!("{path}.{name}") };
    match value {
        Value::Object(members) => members.iter().for_each(|(name, member)| flatten(&under(name), member, out)),
        Value::Array(members) => {
            for member in members {
                match member["name"].as_str().zip(member.get("value")) {
                    Some((name, value)) => flatten(&under(name), value, out),
                    None => flatten(path, member, out),
                }
            }
        }
        _ if path.is_empty() || value.is_null() => {}
        Value::String(text) => out.extend((text.len() < LONGEST_KEYWORD).then(|| format!("{path}={text}"))),
        _ => out.push(format!("{path}={value}")),
    }
}
