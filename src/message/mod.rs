//! A message: its original AMQP bytes, and what tapline knows about it. Fields are read lazily.

pub mod compose;
mod document;
pub mod envelope;
mod fields;
mod fingerprint;
mod json;
mod parse;
pub mod relay;
pub mod sections;
pub mod wire;
pub mod wire_json;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

pub use fields::{Field, Fields, Value};
pub use sections::{Body, Sections};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Its place in the fabric, from 1; 0 until it is stored.
    pub seq: u64,
    pub id: Id,
    pub topic: Arc<str>,
    pub origin: Arc<Origin>,
    /// To the millisecond.
    pub received_at: Timestamp,
    /// How many events its `BE` receiver dropped just before it.
    pub dropped_before: u32,
    /// The encoded sections, which have passed [`Sections::checked`].
    pub amqp: Bytes,
}

/// Where a message came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub connection: String,
    pub receiver: String,
    pub source_topic: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

/// A message's identity. The fabric stores one message for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub u128);

impl Message {
    /// A message received now, under an id of its own.
    pub fn new(topic: impl Into<Arc<str>>, origin: Arc<Origin>, amqp: Bytes) -> Self {
        Self { seq: 0, id: Id::unique(), topic: topic.into(), origin, received_at: now(), dropped_before: 0, amqp }
    }

    /// A message that the gateway makes, with JSON text for a body.
    pub fn from_json(topic: impl Into<Arc<str>>, origin: Arc<Origin>, body: &str) -> Self {
        Self::new(topic, origin, compose::body(body.as_bytes()))
    }

    #[inline]
    pub fn fields(&self) -> Fields<'_> {
        Fields::new(self, Sections::of(&self.amqp))
    }

    /// Where a section lies in `amqp`. One that is absent lies at the end.
    fn range_of(&self, section: &[u8]) -> std::ops::Range<usize> {
        let start = section.first().and_then(|first| self.amqp.element_offset(first)).unwrap_or(self.amqp.len());
        start..start + section.len()
    }
}

/// The time, to the precision that messages are stored with.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

impl Origin {
    /// The origin of what did not come from a cluster, such as `("gateway", "pub")`.
    pub fn local(connection: &str, receiver: &str) -> Arc<Self> {
        Arc::new(Self { connection: connection.into(), receiver: receiver.into(), ..Self::default() })
    }

    /// `CONNECTION/RECEIVER`, which no other receiver shares.
    pub fn key(&self) -> String {
        format!("{}/{}", self.connection, self.receiver)
    }
}

impl Id {
    pub fn of(content: &[u8]) -> Self {
        Self(xxh3_128(content))
    }

    /// The id of `content` within the scope that this id names.
    #[inline]
    pub fn child(self, content: &[u8]) -> Self {
        self.join(xxh3_128(content))
    }

    /// As [`Id::child`], for content that is a number already.
    #[inline]
    pub fn join(self, number: u128) -> Self {
        Self::of([self.0.to_le_bytes(), number.to_le_bytes()].as_flattened())
    }

    /// An id that matches no other, for a message that must never count as a duplicate.
    pub fn unique() -> Self {
        use std::hash::{BuildHasher, RandomState};
        // Each `RandomState` has new keys, which start from the system's randomness.
        let keys = RandomState::new();
        Self(u128::from(keys.hash_one(0_u8)) << 64 | u128::from(keys.hash_one(1_u8)))
    }

    pub fn hex(self) -> [u8; 32] {
        let mut digits = [0; 32];
        _ = hex::encode_to_slice(self.0.to_be_bytes(), &mut digits);
        digits
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}

impl FromStr for Id {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// A message from `east/ems` with these application properties.
#[cfg(test)]
pub fn sample(topic: &str, properties: serde_json::Value, body: &str) -> Message {
    let properties = properties.as_object().cloned().unwrap_or_default();
    Message::new(topic, Origin::local("east", "ems"), compose::text(None, &properties, body))
}
