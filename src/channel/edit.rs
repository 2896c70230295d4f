//! One transaction. Every change to a channel is made here, whoever asks for it.

use std::ops::ControlFlow;

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::change::{Change, Commit, Op, Stamp, Version};
use super::table::{Latest, Table};
use crate::config::{ChannelLimits, Period};
use crate::store::Unavailable;

pub const MOST_CHANGES: Version = 2000;

const KEEP_DELETIONS: Period = Period::seconds(7 * 86_400);

/// A new value, or none to unset the key.
pub type Content<'a> = Option<&'a RawValue>;

pub struct Edit<'a> {
    pub table: &'a Table,
    pub commit: Commit,
    pub limits: ChannelLimits,
    /// How many bytes of changes make it full.
    room: usize,
    /// To the microsecond, as the table keeps it.
    pub now: Timestamp,
    pub expired: u64,
    pub evicted: u64,
}

impl<'a> Edit<'a> {
    pub fn new(table: &'a Table, limits: ChannelLimits, room: usize) -> Self {
        let commit = Commit { head: table.head.clone(), ..Commit::default() };
        Self { table, commit, limits, room, now: to_micros(Timestamp::now()), expired: 0, evicted: 0 }
    }

    /// Whether further changes belong in another transaction.
    pub fn is_full(&self) -> bool {
        self.commit.lines.len() >= self.room || self.commit.head.version - self.table.head.version >= MOST_CHANGES
    }

    /// Sets or unsets a key as of `time`, whatever it holds. Returns the new version, if that changed anything.
    pub fn write(
        &mut self,
        key: &str,
        value: Content,
        by: &str,
        time: Timestamp,
    ) -> Result<Option<Version>, Unavailable> {
        let latest = self.table.latest(key)?;
        if value.is_none() && !is_set(&latest) {
            return Ok(None);
        }
        let stamp = self.stamp(time, &latest);
        self.record(key, value, by, stamp, is_set(&latest), time).map(Some)
    }

    /// As [`Edit::write`], unless the key has a later time. Even a key that is not set remembers being unset.
    pub fn write_if_later(
        &mut self,
        key: &str,
        value: Content,
        time: Timestamp,
    ) -> Result<Option<Version>, Unavailable> {
        let (latest, time) = (self.table.latest(key)?, to_micros(time));
        if latest.as_ref().is_some_and(|latest| latest.stamp.time > time) {
            return Ok(None);
        }
        self.record(key, value, "user", self.stamp(time, &latest), is_set(&latest), self.now).map(Some)
    }

    /// Takes another channel's change if it is later than the key's own. One that comes back round is not.
    /// A value that `is_wanted` refuses unsets the key here, under the same stamp, so that its source keeps it.
    pub fn merge(&mut self, change: &Change, is_wanted: bool, by: &str) -> Result<(), Unavailable> {
        let (latest, op) = (self.table.latest(&change.key)?, if is_wanted { change.op } else { Op::Unset });
        let is_news = match &latest {
            None => is_wanted,
            // The same change, which a filter now judges otherwise.
            Some(latest) if latest.stamp == change.stamp => latest.op != op && (op == Op::Set || latest.by == by),
            Some(latest) => latest.stamp < change.stamp && (is_wanted || latest.op == Op::Set),
        };
        if is_news {
            let value = (op == Op::Set).then_some(&*change.value);
            self.record(&change.key, value, by, change.stamp, is_set(&latest), self.now)?;
        }
        Ok(())
    }

    /// Unsets a mirror's entry until the mirror sends it again.
    pub fn withdraw(&mut self, entry: &Change) -> Result<(), Unavailable> {
        self.record(&entry.key, None, &entry.by, entry.stamp, true, self.now).map(drop)
    }

    /// Unsets what `ttl` and `max_keys` do not allow, and forgets old deletions, as far as there is room.
    pub fn tidy(&mut self) -> Result<(), Unavailable> {
        let cutoff = self.limits.ttl.map(|ttl| self.ago(ttl));
        while !self.is_full() && self.is_over_size() {
            self.evict()?;
        }
        while !self.is_full()
            && let Some(cutoff) = cutoff
            && let Some(oldest) = self.table.oldest()?.filter(|oldest| oldest.changed_at <= cutoff)
        {
            self.drop_entry(&oldest, "ttl")?;
            self.expired += 1;
        }
        let cutoff = self.ago(self.limits.keep_deletions.unwrap_or(KEEP_DELETIONS));
        let forgotten = &mut self.commit.head.forgotten;
        self.table.scan("SELECT * FROM removals ORDER BY version LIMIT 2000", [], |removal| {
            if removal.changed_at > cutoff {
                return ControlFlow::Break(());
            }
            *forgotten = removal.version.max(*forgotten);
            ControlFlow::Continue(())
        })?;
        Ok(())
    }

    fn ago(&self, period: Period) -> Timestamp {
        self.now.checked_sub(period.0).unwrap_or(Timestamp::MIN)
    }

    fn is_over_size(&self) -> bool {
        self.limits.max_keys.is_some_and(|most| self.commit.head.size > most.get().into())
    }

    fn evict(&mut self) -> Result<(), Unavailable> {
        let oldest = self.table.oldest()?.ok_or_else(|| super::change::damaged("its size is wrong"))?;
        self.evicted += 1;
        self.drop_entry(&oldest, "max_keys")
    }

    /// Peers that both drop an entry give that the same stamp, and a later write on either still wins.
    fn drop_entry(&mut self, entry: &Change, by: &str) -> Result<(), Unavailable> {
        let stamp = Stamp { tick: entry.stamp.tick.saturating_add(1), ..entry.stamp };
        self.record(&entry.key, None, by, stamp, true, self.now).map(drop)
    }

    /// A stamp above the key's own, even if the clock has gone back.
    fn stamp(&self, time: Timestamp, latest: &Option<Latest>) -> Stamp {
        let writer = self.commit.head.id;
        match latest {
            Some(Latest { stamp, .. }) if stamp.time >= time => {
                Stamp { time: stamp.time, tick: stamp.tick.saturating_add(1), writer }
            }
            _ => Stamp { time, tick: 0, writer },
        }
    }

    fn record(
        &mut self,
        key: &str,
        value: Content,
        by: &str,
        stamp: Stamp,
        was_set: bool,
        time: Timestamp,
    ) -> Result<Version, Unavailable> {
        let head = &mut self.commit.head;
        head.version += 1;
        head.size += i64::from(value.is_some()) - i64::from(was_set);
        if value.is_some() {
            head.clock = head.clock.max(time.min(self.now));
        }
        let change = Change {
            op: if value.is_some() { Op::Set } else { Op::Unset },
            key: key.into(),
            version: head.version,
            changed_at: if value.is_some() { head.clock } else { self.now },
            by: by.into(),
            stamp,
            value: value.map(ToOwned::to_owned).unwrap_or_default(),
        };
        self.table.put(&change, self.limits.history)?;
        change.write_line(&mut self.commit.lines);
        if value.is_some() && self.is_over_size() {
            self.evict()?;
        }
        Ok(change.version)
    }
}

fn is_set(latest: &Option<Latest>) -> bool {
    latest.as_ref().is_some_and(|latest| latest.op == Op::Set)
}

fn to_micros(time: Timestamp) -> Timestamp {
    Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time)
}
