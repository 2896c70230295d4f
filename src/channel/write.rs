//! What users change.

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::change::{Change, Op, Version, as_message};
use super::edit::Edit;
use super::key::{KeyTemplate, LONGEST_KEY};
use super::{Channel, Error};
use crate::config::Size;
use crate::topic::Template;

pub const LARGEST_VALUE: usize = 512 << 10;

const BY: &str = "user";

/// JSON on one line, within the limit, with every digit as it was written.
pub struct Value(Box<RawValue>);

impl Value {
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        if json.len() > LARGEST_VALUE {
            let (size, limit) = (Size(json.len() as u64), Size(LARGEST_VALUE as u64));
            return Err(Error::TooLarge(format!("the value is {size}, and the limit is {limit}")));
        }
        let invalid = |error| Error::Invalid(format!("the value is not JSON ({error}); text needs double quotes"));
        let value: &RawValue = serde_json::from_slice(json).map_err(invalid)?;
        // In valid JSON a line break can only be white space.
        RawValue::from_string(value.get().replace(['\n', '\r'], "")).map(Self).map_err(invalid)
    }
}

/// When a write to one key is made.
pub struct Condition {
    /// Is told the key's version, or `None` if it is not set.
    pub holds: Box<dyn Fn(Option<Version>) -> bool + Send + Sync>,
    /// The write is ignored if the key has a later time.
    pub time: Option<Timestamp>,
}

fn check_key(key: &str) -> Result<(), Error> {
    if key.len() > LONGEST_KEY || matches!(key, "" | "." | "..") {
        return Err(Error::Invalid(format!("a key is 1 to {LONGEST_KEY} bytes, and is neither `.` nor `..`")));
    }
    Ok(())
}

impl Channel {
    /// Sets a key, or with no value unsets it. Returns the new version, unless nothing changed.
    pub async fn write(&self, key: &str, value: Option<Value>, condition: Condition) -> Result<Option<Version>, Error> {
        if value.is_some() || condition.time.is_some() {
            check_key(key)?;
        }
        let value = value.as_ref().map(|value| &*value.0);
        self.edit(|edit| {
            let version = edit.table.latest(key)?.filter(|latest| latest.op == Op::Set).map(|set| set.version);
            if !(condition.holds)(version) {
                let state = version.map_or("is not set".into(), |version| format!("is at version {version}"));
                return Err(Error::Unmet(format!("the key {key:?} {state}; read it again")));
            }
            Ok(match condition.time {
                Some(time) => edit.write_if_later(key, value, time)?,
                None => edit.write(key, value, BY, edit.now)?,
            })
        })
        .await
    }

    /// Sets each value under the key that its own fields give. Nothing is set unless all have one.
    pub async fn set_all(&self, template: &Template, values: Vec<Value>) -> Result<(), Error> {
        let template = KeyTemplate::new(template).map_err(|reason| Error::Invalid(format!("the key {reason}")))?;
        let keyed = |(number, Value(value)): (u64, Value)| {
            let key = template.fill(&as_message(&value).fields());
            let key =
                key.ok_or_else(|| Error::Invalid(format!("value {number} lacks a field of the key {template}")))?;
            check_key(&key).map(|()| (key, value))
        };
        let entries = tokio::task::block_in_place(|| (1..).zip(values).map(keyed).collect::<Result<Vec<_>, _>>())?;
        self.edit_each(&entries, |edit, (key, value)| edit.write(key, Some(value), BY, edit.now).map(drop)).await
    }

    /// Sets a new key, which sorts after those that were pushed here before.
    pub async fn push(&self, value: Value) -> Result<(String, Option<Version>), Error> {
        self.edit(|edit| {
            let key = format!("{:016}-{:012x}", edit.commit.head.version + 1, edit.commit.head.id);
            Ok(edit.write(&key, Some(&value.0), BY, edit.now).map(|version| (key, version))?)
        })
        .await
    }

    /// Unsets and returns the entry that was set last, or else first. No two callers get the same.
    pub async fn take(&self, newest: bool) -> Result<Change, Error> {
        let take = |edit: &mut Edit| {
            let entry = match newest {
                true => edit.table.first("SELECT * FROM entries ORDER BY version DESC", [])?,
                false => edit.table.oldest()?,
            };
            let entry = entry.ok_or_else(|| Error::Missing(format!("the channel {:?} is empty", self.name)))?;
            Ok(edit.write(&entry.key, None, BY, edit.now).map(|_| entry)?)
        };
        self.edit(take).await
    }

    /// Unsets every key that is set now.
    pub async fn clear(&self) -> Result<(), Error> {
        let end = self.read(|table, _| Ok(table.head.version)).await?;
        let step = |edit: &mut Edit| {
            while let Some(entry) = edit.table.oldest()?.filter(|entry| entry.version <= end) {
                if edit.is_full() {
                    return Ok(true);
                }
                edit.write(&entry.key, None, BY, edit.now)?;
            }
            Ok(false)
        };
        while self.edit(step).await? {}
        Ok(())
    }
}
