//! Gateways on a fabric, and short ways to ask them about the channel `c`.

use serde_json::{Value, json};

use crate::nats::Nats;
use crate::support::{Gateway, until};

pub enum Fabric {
    Embedded,
    Nats(Nats),
}

/// A channel with no rules.
pub const PLAIN: &str = "[[channel]]\nname = 'c'\n";

/// Messages on `t.*` set the key in their `k`, or unset it if they have `off`.
pub const RULED: &str = "[[channel]]\nname = 'c'\ntopics = 't.*'\nhistory = 2\n\
    [[channel.rule]]\nkey = '{k}'\nunset_when = 'off'\n";

impl Fabric {
    /// `text` may start with more keys for `[fabric]`.
    pub fn config(&self, text: &str) -> String {
        format!("[fabric]\n{}{text}", if let Self::Nats(nats) = self { nats.keys() } else { String::new() })
    }

    pub fn gateway(&self, text: &str) -> Gateway {
        let gateway = Gateway::start(&self.config(text));
        gateway.ready();
        if text.contains("name = 'c'") {
            until("the channel", || gateway.api("GET", "/api/channels/c", "").0 == 200);
        }
        gateway
    }

    /// Two gateways, or the one that the embedded fabric has: use the first and the last.
    pub fn gateways(&self, text: &str) -> Vec<Gateway> {
        (0..if matches!(self, Self::Nats(_)) { 2 } else { 1 }).map(|_| self.gateway(text)).collect()
    }
}

pub fn ends(gateways: &[Gateway]) -> (&Gateway, &Gateway) {
    (&gateways[0], gateways.last().unwrap())
}

impl Gateway {
    /// A request under `/api/channels/c`. It is made again while a busy machine makes NATS seem away.
    pub fn ask(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let mut answer = (0, String::new());
        until("an answer", || {
            answer = self.api(method, &format!("/api/channels/c{path}"), body);
            answer.0 != 503
        });
        (answer.0, serde_json::from_str(&answer.1).unwrap_or_default())
    }

    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: &str) -> Value {
        let (status, answer) = self.ask(method, path, body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {answer}");
        answer
    }

    #[track_caller]
    pub fn put(&self, key: &str, value: impl Into<Value>) -> Value {
        self.must("PUT", &format!("/keys/{key}"), &value.into().to_string())
    }

    pub fn entries(&self) -> Value {
        self.ask("GET", "?limit=10000", "").1["entries"].take()
    }

    pub fn version(&self) -> u64 {
        self.ask("GET", "?limit=0", "").1["version"].as_u64().unwrap_or_default()
    }

    #[track_caller]
    pub fn until_keys(&self, keys: &[&str]) {
        until(&format!("the keys {keys:?}"), || self.ask("GET", "/keys", "").1["keys"] == json!(keys));
    }

    #[track_caller]
    pub fn emit(&self, topic: &str, bodies: impl IntoIterator<Item = Value>) {
        self.spawn(&["pub", topic]).feed(bodies.into_iter().map(|body| format!("{body}\n")).collect::<String>()).ok();
    }

    /// What is on the channel's topic, once that is at least `count` changes.
    pub fn changes(&self, count: usize) -> Vec<Value> {
        let mut changes = Vec::new();
        until("the changes", || {
            changes = self.replay("tapline.channel.c");
            changes.len() >= count
        });
        changes.iter_mut().map(|message| message["body"].take()).collect()
    }

    /// A channel's report in the status.
    pub fn part(&self, name: &str) -> Value {
        let parts = self.status()["parts"].take();
        let is_it = |part: &&Value| part["kind"] == "channel" && part["name"] == name;
        parts.as_array().unwrap().iter().find(is_it).cloned().unwrap_or_default()
    }
}

/// Each change as `set KEY` or `unset KEY`.
pub fn outline(changes: &[Value]) -> Vec<String> {
    changes.iter().map(|change| format!("{} {}", change["op"], change["key"]).replace('"', "")).collect()
}

pub fn versions(changes: &[Value]) -> Vec<u64> {
    changes.iter().map(|change| change["version"].as_u64().unwrap()).collect()
}
