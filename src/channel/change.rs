//! What a channel stores: changes to keys, and the small state that is committed with them.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use lz4::block;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::mirror::Cursor;
use crate::filter::Filter;
use crate::message::{Id, Message, wire_json};
use crate::store::Unavailable;

/// Counts a channel's changes, from 1. Signed, as SQLite's numbers are.
pub type Version = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Set,
    Unset,
}

/// A change to one key. A key's latest change is its entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub op: Op,
    pub key: String,
    pub version: Version,
    /// What `ttl` counts from. A value's is never before that of an earlier value.
    pub changed_at: Timestamp,
    /// `rule`, `user`, `ttl`, `max_keys` or `mirror:SOURCE`.
    pub by: String,
    pub stamp: Stamp,
    /// On one line. Null if the key was unset.
    pub value: Box<RawValue>,
}

/// Orders the changes to one key, in the same way on every mirror.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub time: Timestamp,
    /// Counts the changes that share a time.
    pub tick: u32,
    /// The id of the channel in which the change was first made.
    pub writer: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    /// Tells the channel from an earlier one of its name, and from its peers.
    pub id: i64,
    pub version: Version,
    pub size: i64,
    /// The `changed_at` of the latest value.
    pub clock: Timestamp,
    /// The rules have been applied to every message below this sequence number. 0 until they have a start.
    pub position: u64,
    /// Changes up to this one are on the channel's topic.
    pub announced: Version,
    /// Unset keys up to this version are no longer remembered.
    pub forgotten: Version,
    /// How far each mirror has come.
    pub cursors: BTreeMap<String, Cursor>,
    pub extent: Extent,
}

/// Which commits a shared fabric's bucket holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// The commits after `spent`, up to `last`, make up the channel.
    pub spent: u64,
    pub last: u64,
    /// The weight of all commits so far, and what it must pass for the next compaction to begin.
    pub written: u64,
    pub due: u64,
    /// The last commit that the latest compaction covers, and `written` when it began.
    pub goal: u64,
    pub begun: u64,
}

/// One transaction, as the gateways of a shared fabric pass it to each other.
#[derive(Default, Serialize, Deserialize)]
pub struct Commit {
    pub head: Head,
    /// Entries and history from spent commits that are still needed.
    pub kept: Vec<Change>,
    pub past: Vec<Change>,
    /// The new changes, one a line, as they go on the topic.
    #[serde(skip)]
    pub lines: Vec<u8>,
}

/// Few enough digits for any reader of JSON.
pub fn new_id() -> i64 {
    (Id::unique().0 >> 80) as i64 + 1
}

pub fn damaged(error: impl std::fmt::Display) -> Unavailable {
    Unavailable(format!("a channel's record is damaged ({error}); restore it from a backup, or destroy the channel"))
}

impl Change {
    pub fn write_line(&self, out: &mut Vec<u8>) {
        wire_json::serialize(out, self);
        out.push(b'\n');
    }

    pub fn passes(&self, filter: &Filter) -> bool {
        filter.passes(&as_message(&self.value).fields())
    }
}

/// What a value's fields are read from: the message whose JSON form it is, or else one with it for a body.
pub fn as_message(value: &RawValue) -> Message {
    let json = value.get();
    let message = (json.starts_with("{\"seq\":") && json.contains("\"received_at\":")).then(|| Message::parse(json));
    message.and_then(Result::ok).unwrap_or_else(|| Message::from_json("", Default::default(), json))
}

impl Commit {
    pub fn changes(&self) -> Result<Vec<Change>, Unavailable> {
        serde_json::Deserializer::from_slice(&self.lines).into_iter().collect::<Result<_, _>>().map_err(damaged)
    }

    pub fn encode(&self) -> Bytes {
        let mut text = Vec::new();
        wire_json::serialize(&mut text, self);
        block::compress(&[&text[..], b"\n", &self.lines].concat(), None, true).unwrap_or_default().into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unavailable> {
        let mut text = block::decompress(bytes, None).map_err(damaged)?;
        let lines = text.split_off(memchr::memchr(b'\n', &text).map_or(0, |end| end + 1));
        Ok(Self { lines, ..serde_json::from_slice(&text).map_err(damaged)? })
    }
}
