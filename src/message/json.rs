//! The one-line JSON form in which every consumer sees a message.

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

use super::sections::{Body, CREATION_TIME, PROPERTY_NAMES};
use super::wire::{Decoded, Encoded};
use super::wire_json::{self, close, serialize};
use super::{Fields, Message};

impl Message {
    /// Appends the JSON form, with no newline in it or after it.
    pub fn write_json(&self, loss_gap: u64, out: &mut Vec<u8>) {
        self.fields().write_json(loss_gap, out);
    }
}

impl Fields<'_> {
    /// When the event happened: the AMQP creation time, else the record's `time`.
    pub fn generated_at(&self) -> Option<Timestamp> {
        match self.sections.properties.field(CREATION_TIME).map(|time| time.decode()) {
            Some(Ok(Decoded::Int(millis))) if millis != 0 => Timestamp::from_millisecond(millis.try_into().ok()?).ok(),
            _ => self.document().get(&["time"])?.strip_prefix('"')?.strip_suffix('"')?.parse().ok(),
        }
    }

    /// Appends the body as one JSON value, and returns its `encoding`.
    pub fn write_body(&self, out: &mut Vec<u8>) -> &'static str {
        let encoding = self.encoding();
        match &self.document().body {
            Body::Binary(bytes) => wire_json::write_base64(out, bytes),
            body if encoding == "text" => serialize(out, body.text()),
            body => {
                // In valid JSON a line break can only be white space.
                let (json, mut start) = (body.bytes(), 0);
                for end in memchr::memchr2_iter(b'\n', b'\r', json).chain([json.len()]) {
                    out.extend_from_slice(&json[start..end]);
                    start = end + 1;
                }
            }
        }
        encoding
    }

    /// `json`, `text` or `base64`.
    pub fn encoding(&self) -> &'static str {
        match self.document().body {
            Body::Binary(_) => "base64",
            Body::Text(_) if !self.document().is_json() => "text",
            _ => "json",
        }
    }

    pub fn write_json(&self, loss_gap: u64, out: &mut Vec<u8>) {
        let Message { seq, id, topic, origin, received_at, .. } = self.message;
        out.extend_from_slice(b"{\"seq\":");
        serialize(out, seq);
        out.extend_from_slice(b",\"id\":\"");
        out.extend_from_slice(&id.hex());
        out.extend_from_slice(b"\",\"topic\":");
        serialize(out, topic);
        out.extend_from_slice(b",\"connection\":");
        serialize(out, &origin.connection);
        out.extend_from_slice(b",\"receiver\":");
        serialize(out, &origin.receiver);
        out.extend_from_slice(b",\"source_topic\":");
        serialize(out, &origin.source_topic);
        if !origin.labels.is_empty() {
            out.extend_from_slice(b",\"labels\":");
            serialize(out, &origin.labels);
        }
        out.extend_from_slice(b",\"generated_at\":");
        match self.generated_at() {
            Some(time) => write_time(out, time, None),
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(b",\"received_at\":");
        write_time(out, *received_at, Some(3));
        out.extend_from_slice(b",\"loss_gap\":");
        serialize(out, &loss_gap);
        out.extend_from_slice(b",\"amqp\":");
        self.write_amqp_properties(out);
        out.extend_from_slice(b",\"properties\":");
        wire_json::write_map(out, self.sections.application_properties.items().unwrap_or_default());
        out.extend_from_slice(b",\"encoding\":\"");
        out.extend_from_slice(self.encoding().as_bytes());
        out.extend_from_slice(b"\",\"body\":");
        self.write_body(out);
        out.push(b'}');
    }

    fn write_amqp_properties(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (name, value) in PROPERTY_NAMES.iter().zip(self.sections.properties.items().unwrap_or_default()) {
            if !value.is_null() {
                serialize(out, name);
                out.push(b':');
                wire_json::write(out, value);
                out.push(b',');
            }
        }
        if self.sections.header.field(0).is_some_and(Encoded::is_true) {
            out.extend_from_slice(b"\"durable\":true,");
        }
        if let Some(priority) = self.sections.header.field(1).and_then(Encoded::unsigned).filter(|&level| level != 4) {
            out.extend_from_slice(format!("\"priority\":{priority},").as_bytes());
        }
        close(out, b'}');
    }
}

fn write_time(out: &mut Vec<u8>, time: Timestamp, decimals: Option<u8>) {
    out.push(b'"');
    _ = DateTimePrinter::new().precision(decimals).print_timestamp(&time, &mut *out);
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::message::sample;

    fn line(body: &str) -> String {
        let mut out = Vec::new();
        sample("a.b", json!({"n": 1}), body).write_json(2, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_json_body_keeps_every_digit_on_one_line() {
        let line = line("{\"n\":\r\n 123456789012345678901234567890.10e400}\n");
        assert!(line.ends_with(r#""encoding":"json","body":{"n": 123456789012345678901234567890.10e400}}"#), "{line}");
    }

    #[test]
    fn text_that_only_starts_as_json_stays_text() {
        let body = r#"{"a":1},"seq":0"#;
        let message: Value = serde_json::from_str(&line(body)).unwrap();
        assert_eq!((&message["encoding"], &message["body"]), (&json!("text"), &json!(body)));
    }

    #[test]
    fn generated_at_comes_from_the_record() {
        let message: Value = serde_json::from_str(&line(r#"{"time":"2027-01-02T07:00:00-05:00"}"#)).unwrap();
        assert_eq!(message["generated_at"], "2027-01-02T12:00:00Z");
        assert_eq!((&message["loss_gap"], &message["properties"]), (&json!(2), &json!({"n": 1})));
    }
}
