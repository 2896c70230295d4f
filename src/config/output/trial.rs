//! Trying a template when the file is read.

use serde::de::IgnoredAny;

use crate::config::Check;
use crate::message::{Message, Origin};
use crate::template::{Extras, Jinja};

const EXAMPLE: &str = r#"{"node": {"name": "east-01"}, "index": 1, "time": "2027-01-02T12:00:00Z",
    "message": {"name": "LUN.offline", "severity": "notice"}, "parameters": [], "log_message": "A LUN is offline."}"#;

impl Check<'_> {
    /// Tries it on an example. Other faults than these may come from what the example lacks.
    pub(super) fn template(&mut self, key: &str, template: &Jinja, extras: &Extras, must_be_json: bool) {
        for name in template.secrets() {
            self.reference(key, &name, "secret", extras.secrets.keys().map(String::as_str));
        }
        let example = Message::from_json("ontap.east.alerts", Origin::local("east", "alerts"), EXAMPLE);
        match template.render_json(&example, extras) {
            Ok(text) if must_be_json && !text.trim().is_empty() => {
                _ = serde_json::from_str::<IgnoredAny>(&text)
                    .inspect_err(|error| self.mistake(key, format!("does not give JSON: {error} of its result")));
            }
            Err(reason) if reason.starts_with("the template failed: unknown") => self.mistake(key, reason),
            _ => {}
        }
    }
}
