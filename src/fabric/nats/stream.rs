//! The stream as JetStream describes it, and the settings that tapline wants it to have.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::{self, WhenFull};
use crate::fabric::Span;

/// Starts the description of a stream whose limits are tapline's to set.
const MANAGED: &str = "Managed by tapline.";

/// In the description, before the number to add to the stream's sequence numbers.
const OFFSET: &str = " tapline-offset=";

/// Bounds what topics from outside can add.
pub const MOST_SUBJECTS: usize = 256;

#[derive(Clone, Debug, Deserialize)]
pub struct Stream {
    /// Whole, so that an update keeps the settings that tapline knows nothing of.
    pub config: Value,
    pub created: Timestamp,
    pub state: State,
    cluster: Option<Cluster>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct State {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    pub last_seq: u64,
    pub first_ts: Timestamp,
}

#[derive(Clone, Debug, Deserialize)]
struct Cluster {
    #[serde(default)]
    leader: String,
}

/// The subject that a stream needs for a topic: `ontap.>` for `ontap.east.ems`.
pub fn subject_for(topic: &str) -> String {
    topic.split_once('.').map_or_else(|| topic.into(), |(root, _)| format!("{root}.>"))
}

/// Checks that a topic is a plain subject, and none through which NATS takes orders or gives answers.
pub fn check_subject(topic: &str) -> Result<(), String> {
    if topic.starts_with('$') || topic.starts_with("_INBOX") {
        return Err(format!("the topic {topic:?} starts with `$` or `_INBOX`, which NATS keeps for itself"));
    }
    if crate::topic::is_reserved(topic) {
        return crate::topic::check(&topic.replacen(crate::topic::RESERVED, "_", 1));
    }
    crate::topic::check(topic)
}

fn nanoseconds(period: config::Period) -> u64 {
    period.0.as_nanos() as u64
}

fn discard(settings: &config::Fabric) -> &'static str {
    if settings.when_full == WhenFull::Block { "new" } else { "old" }
}

/// The settings of a new stream. It has no `max_age`, since the server's would not spare what groups need.
pub fn blueprint(settings: &config::Fabric, subjects: &[String], offset: u64) -> Value {
    json!({
        "name": settings.stream, "description": describe(MANAGED, offset), "subjects": subjects, "storage": "file",
        "max_bytes": settings.max_size.0, "discard": discard(settings),
        "duplicate_window": nanoseconds(settings.dedup_window),
    })
}

fn describe(text: &str, offset: u64) -> String {
    if offset == 0 { text.into() } else { format!("{text}{OFFSET}{offset}") }
}

impl Stream {
    fn description(&self) -> (&str, u64) {
        let text = self.config["description"].as_str().unwrap_or_default();
        let parts = text.rsplit_once(OFFSET).and_then(|(text, offset)| Some((text, offset.parse::<u64>().ok()?)));
        parts.filter(|(_, offset)| *offset < 1 << 62).unwrap_or((text, 0))
    }

    pub fn is_managed(&self) -> bool {
        self.description().0.starts_with(MANAGED)
    }

    /// A stream that is made again counts from 1, but the fabric's sequence numbers never go back.
    pub fn offset(&self) -> u64 {
        self.description().1
    }

    pub fn with_offset(&self, offset: u64) -> Value {
        let mut config = self.config.clone();
        config["description"] = describe(self.description().0, offset).into();
        config
    }

    pub fn span(&self) -> Span {
        let (State { messages, bytes, first_seq, last_seq, .. }, offset) = (self.state, self.offset());
        let next = last_seq + 1 + offset;
        Span { first: if messages == 0 { next } else { first_seq + offset }, next, bytes }
    }

    pub fn has_leader(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| !cluster.leader.is_empty())
    }

    /// A setting such as `max_bytes`, where it is above zero.
    pub fn limit(&self, name: &str) -> Option<u64> {
        self.config[name].as_u64().filter(|&limit| limit > 0)
    }

    /// The most bytes that it may hold.
    pub fn capacity(&self, settings: &config::Fabric) -> u64 {
        let own = self.limit("max_bytes").unwrap_or(u64::MAX);
        if self.is_managed() { own.min(settings.max_size.0) } else { own }
    }

    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        self.config["subjects"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// Whether it takes all that [`subject_for`] this topic matches.
    pub fn covers(&self, topic: &str) -> bool {
        let (root, rest) = topic.split_once('.').map_or((topic, ""), |(root, _)| (root, ".>"));
        let has_root = |first: &str| first == root || first == "*";
        self.subjects().any(|subject| subject == ">" || subject.strip_suffix(rest).is_some_and(has_root))
    }

    /// The settings with one more subject, in place of those that it includes.
    pub fn with_subject(&self, subject: &str) -> Value {
        let is_included = |other: &str| subject.strip_suffix('>').is_some_and(|root| other.starts_with(root));
        let mut config = self.config.clone();
        config["subjects"] = self.subjects().filter(|other| !is_included(other)).chain([subject]).collect();
        config
    }

    /// Why it cannot serve as the fabric, if it cannot.
    pub fn flaw(&self) -> Option<&'static str> {
        let is = |name: &str| self.config[name] == true;
        let flaws = [
            (self.config["retention"] != "limits", "removes messages as they are consumed"),
            (is("sealed"), "is sealed"),
            (is("no_ack"), "does not confirm writes"),
            (self.config["mirror"].is_object(), "is a mirror"),
            (self.config["subject_transform"].is_object(), "rewrites subjects"),
        ];
        flaws.into_iter().find_map(|(applies, flaw)| applies.then_some(flaw))
    }

    /// Its settings by which NATS can remove what a group has not acknowledged.
    pub fn hazards(&self) -> Vec<&'static str> {
        let limits = ["max_age", "max_msgs_per_subject"].into_iter().filter(|name| self.limit(name).is_some());
        limits.chain((self.config["storage"] == "memory").then_some("storage")).collect()
    }

    /// The settings nearest to the file's that remove nothing, and whether they are all that the file asks.
    pub fn conformed(&self, settings: &config::Fabric) -> (Value, bool) {
        let (mut config, max_size) = (self.config.clone(), settings.max_size.0);
        let window = nanoseconds(settings.dedup_window).min(self.limit("max_age").unwrap_or(u64::MAX));
        if !self.is_managed() {
            config["duplicate_window"] = window.max(self.limit("duplicate_window").unwrap_or(0)).into();
            if settings.when_full == WhenFull::Block {
                config["discard"] = discard(settings).into();
            }
            return (config, true);
        }
        (config["duplicate_window"], config["discard"]) = (window.into(), discard(settings).into());
        // The server would cut the stream down to a lower limit at once, so trimming goes first.
        let is_safe = self.limit("max_bytes").is_some_and(|limit| limit <= max_size)
            || self.state.bytes <= super::retention::high_water(max_size);
        if is_safe {
            config["max_bytes"] = max_size.into();
        }
        (config, is_safe)
    }
}
