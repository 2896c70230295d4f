//! `[[channel]]`.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Position;
use super::{Check, Config, Connection, List, Period};

use crate::filter::Filter;
use crate::topic::{Pattern, Template};

/// Keeps the current value of each key. Rules, mirrors and users set and unset the keys.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Channel {
    /// Names it in paths, commands and the topic `tapline.channel.NAME`. Required.
    pub name: String,
    /// The topic patterns that its rules read: all but the gateway's own unless given.
    pub topics: List<Pattern>,
    /// A filter that a message must pass before the rules see it.
    #[serde(rename = "where")]
    pub condition: Option<Filter>,
    /// Where the rules of a new channel start: `start`, `now`, a sequence number, a time, or a duration ago.
    pub from: Position,
    /// A key that has not been set for this long is unset.
    ttl: Option<Period>,
    /// The most keys. Beyond it, the one that was set longest ago is unset.
    max_keys: Option<NonZeroU32>,
    /// How many of each key's latest values to keep, up to 1000.
    history: u16,
    /// How long an unset key is remembered, for mirrors and for writes with a timestamp: `7d` unless given.
    keep_deletions: Option<Period>,
    /// The rules, each of which sees every message.
    #[serde(rename = "rule")]
    #[schemars(skip_serializing)]
    pub rules: Vec<ChannelRule>,
    /// The channels whose entries are copied into this one.
    #[serde(rename = "mirror")]
    #[schemars(skip_serializing)]
    pub mirrors: Vec<ChannelMirror>,
}

/// Sets a key to a message, or unsets it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelRule {
    /// The key's template, such as `lun:{connection}:{parameters.object_uuid}`. Required.
    pub key: Option<Template>,
    /// A filter for the messages that set the key: all unless given.
    pub set_when: Option<Filter>,
    /// A filter for the messages that unset the key. It wins over `set_when`.
    pub unset_when: Option<Filter>,
}

/// Copies another channel's entries and changes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelMirror {
    /// The channel to copy: the one of the same name unless given.
    pub channel: String,
    /// The `[[connection]]` to the gateway that has it. Without one, it is a channel of this gateway.
    pub connection: Option<String>,
    /// A filter that a value must pass.
    #[serde(rename = "where")]
    pub condition: Option<Filter>,
    #[serde(skip)]
    pub remote: Option<Connection>,
}

/// What a channel keeps. The keys mean what they do in `[[channel]]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelLimits {
    pub ttl: Option<Period>,
    pub max_keys: Option<NonZeroU32>,
    pub history: u16,
    pub keep_deletions: Option<Period>,
}

impl ChannelLimits {
    pub fn check(&self) -> Result<(), &'static str> {
        if self.history > 1000 { Err("cannot be above 1000") } else { Ok(()) }
    }
}

impl Default for Channel {
    fn default() -> Self {
        Self {
            name: String::new(),
            topics: List(">".parse().into_iter().collect()),
            condition: None,
            from: Position::Start,
            ttl: None,
            max_keys: None,
            history: 0,
            keep_deletions: None,
            rules: Vec::new(),
            mirrors: Vec::new(),
        }
    }
}

impl Channel {
    pub(super) fn read(check: &mut Check, mut table: Value, config: &Config) -> Self {
        let (rules, mirrors) = (tables(check, &mut table, "rule"), tables(check, &mut table, "mirror"));
        let mut channel = Self { rules, mirrors, ..check.read(&mut table) };
        check.require(!channel.name.is_empty(), "name", "is missing");
        _ = Self::check_name(&channel.name).map_err(|reason| check.mistake("name", reason));
        _ = channel.limits().check().map_err(|reason| check.mistake("history", reason));
        check.require(!channel.topics.is_empty(), "topics", "is empty; give a pattern such as \"ontap.>\"");
        let reads_changes = channel.topics.iter().any(|pattern| pattern.to_string().starts_with("tapline.channel."));
        check.require(!reads_changes, "topics", "cannot name a channel's changes; use [[channel.mirror]]");
        for (number, rule) in (1..).zip(&channel.rules) {
            let verdict = rule.key.as_ref().map_or(Err("is missing"), |key| key_separators(key).map(drop));
            _ = verdict.map_err(|reason| check.mistake(&format!("rule.{number}.key"), reason));
        }
        let mut sources = BTreeSet::new();
        for (number, mirror) in (1..).zip(&mut channel.mirrors) {
            let place = format!("mirror.{number}");
            mirror.check(check, &place, &channel.name, config);
            let is_new = sources.insert((mirror.connection.clone(), mirror.channel.clone()));
            check.require(is_new, &place, "has the same source as an earlier one; join their filters with OR");
        }
        channel
    }

    /// Checks a name, which must be one token of a topic and the name of a file.
    pub fn check_name(name: &str) -> Result<(), &'static str> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let advice = "must be 1 to 100 ASCII letters, digits, `-` and `_`";
        if is_plain && (1..=100).contains(&name.len()) { Ok(()) } else { Err(advice) }
    }

    pub fn limits(&self) -> ChannelLimits {
        let Self { ttl, max_keys, history, keep_deletions, .. } = *self;
        ChannelLimits { ttl, max_keys, history, keep_deletions }
    }
}

impl ChannelMirror {
    fn check(&mut self, check: &mut Check, place: &str, own_name: &str, config: &Config) {
        if self.channel.is_empty() {
            self.channel = own_name.into();
        }
        _ = Channel::check_name(&self.channel).map_err(|reason| check.mistake(&format!("{place}.channel"), reason));
        let Some(name) = &self.connection else {
            return check.require(self.channel != own_name, place, "needs another `channel`, or a `connection`");
        };
        let known = config.connections.iter().map(|connection| connection.name.as_str());
        check.reference(&format!("{place}.connection"), name, "connection", known);
        self.remote = config.connections.iter().find(|connection| connection.name == *name).cloned();
    }
}

/// Takes a list of tables out of `table`, and reads each by itself, so that a mistake says which one it is in.
fn tables<T: serde::de::DeserializeOwned + Default>(check: &mut Check, table: &mut Value, key: &str) -> Vec<T> {
    let list = match table.as_object_mut().and_then(|table| table.shift_remove(key)) {
        Some(Value::Array(list)) => list,
        one => one.into_iter().collect(),
    };
    type Placed<T> = BTreeMap<String, BTreeMap<String, T>>;
    let read = |(number, member): (u32, Value)| {
        let placed: Placed<T> = check.read(&mut serde_json::json!({ key: { number.to_string(): member } }));
        placed.into_values().flat_map(|inner| inner.into_values()).next().unwrap_or_default()
    };
    (1..).zip(list).map(read).collect()
}

/// The character that follows each field of a key's template but the last. It shows where that field's value ends.
pub fn key_separators(key: &Template) -> Result<Vec<char>, &'static str> {
    let outline = key.outline("{");
    let between = outline.split('{').skip(1).take(outline.matches('{').count().saturating_sub(1));
    let separator = |text: &str| text.chars().next().filter(|first| !first.is_alphanumeric() && *first != '%');
    let separators = between.map(separator).collect::<Option<_>>().filter(|_| !outline.is_empty());
    separators.ok_or("needs a mark such as `:` after each field but the last, so that keys cannot run together")
}
