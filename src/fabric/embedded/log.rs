//! The `log` table: appending, trimming and reading.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, OptionalExtension, params};

use super::row;
use super::seen::Seen;
use crate::fabric::{Batch, Outcome, Page, Span, Unavailable};

/// One entry a format version. `seq` is a row's first message; `start` counts the bytes of all rows before it.
/// A last row with no messages keeps those counters when retention has removed everything else.
pub const MIGRATIONS: &[&str] = &["
    CREATE TABLE log (seq INTEGER PRIMARY KEY, count INTEGER NOT NULL, start INTEGER NOT NULL, size INTEGER NOT NULL,
        received_ms INTEGER NOT NULL, messages BLOB NOT NULL);
    CREATE TABLE seen (receiver TEXT, total INTEGER, ids BLOB NOT NULL, PRIMARY KEY (receiver, total));
    CREATE TABLE memory (key TEXT PRIMARY KEY, value BLOB NOT NULL)"];

/// A clock that steps back by less than this leaves the log's times in order.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(5);

/// The most rows that one transaction removes, so that a large trim does not hold up writes.
const MOST_TRIMMED: usize = 2000;

/// The writer's knowledge of the table. After a failed transaction, load it again.
pub struct Log {
    first: u64,
    next: u64,
    /// The `start` of the first row, and of the next.
    start: u64,
    end: u64,
    latest: Timestamp,
    builder: row::Builder,
    pub seen: Seen,
}

fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}

fn number(row: &rusqlite::Row, column: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(column).map(|number| number as u64)
}

impl Log {
    pub fn load(db: &Connection) -> rusqlite::Result<Self> {
        let oldest = "SELECT seq, start FROM log ORDER BY seq LIMIT 1";
        let newest = "SELECT seq + count, start + size, received_ms FROM log ORDER BY seq DESC LIMIT 1";
        let (first, start) =
            db.query_row(oldest, [], |row| Ok((number(row, 0)?, number(row, 1)?))).optional()?.unwrap_or((1, 0));
        let newest =
            db.query_row(newest, [], |row| Ok((number(row, 0)?, number(row, 1)?, time(row.get(2)?)))).optional()?;
        let (next, end, latest) = newest.unwrap_or((1, 0, Timestamp::default()));
        Ok(Self { first, next, start, end, latest, builder: row::Builder::default(), seen: Seen::default() })
    }

    pub fn span(&self) -> Span {
        Span { first: self.first, next: self.next, bytes: self.end - self.start }
    }

    pub fn append(&mut self, db: &Connection, batch: &Batch) -> rusqlite::Result<Vec<Outcome>> {
        let now = crate::message::now();
        if !(SignedDuration::ZERO..CLOCK_SLACK).contains(&now.duration_until(self.latest)) {
            self.latest = now;
        }
        let mut seen = std::mem::take(&mut self.seen);
        let mut outcomes = Vec::with_capacity(batch.messages.len());
        for run in batch.messages.chunk_by(|a, b| Arc::ptr_eq(&a.origin, &b.origin) || a.origin == b.origin) {
            let mut recent = (batch.window > 0).then(|| seen.of(db, run[0].origin.key(), batch.window)).transpose()?;
            for message in run {
                let seq = self.next + self.builder.count;
                let former_id = batch.former_ids.get(&message.id);
                if let Some(recent) = &mut recent
                    && (former_id.is_some_and(|id| recent.has(id)) || !recent.admit(message.id))
                {
                    outcomes.push(Outcome::Duplicate(seq - 1));
                    continue;
                }
                outcomes.push(Outcome::Stored(seq));
                self.builder.push(message);
                if self.builder.size() >= row::TARGET_SIZE {
                    self.close_row(db)?;
                }
            }
            self.close_row(db)?;
            recent.map(|recent| recent.save(db)).transpose()?;
        }
        self.seen = seen;
        Ok(outcomes)
    }

    fn close_row(&mut self, db: &Connection) -> rusqlite::Result<()> {
        let (count, size) = (self.builder.count, self.builder.size() as u64);
        if count > 0 {
            let place = [self.next, count, self.end, size];
            insert(db, place, self.latest, self.builder.finish())?;
            (self.next, self.end) = (self.next + count, self.end + size);
        }
        Ok(())
    }

    /// Whether the oldest message was received before `cutoff`.
    pub fn is_older_than(&self, db: &Connection, cutoff: Timestamp) -> rusqlite::Result<bool> {
        let mut statement = db.prepare_cached("SELECT received_ms FROM log WHERE seq = ? AND count > 0")?;
        Ok(statement.query_row([self.first as i64], |row| row.get(0)).optional()?.is_some_and(|ms| time(ms) < cutoff))
    }

    /// Removes rows that are older than `cutoff` or that put the log above `max_size`, but none from `keep_from` on.
    /// Returns whether it is still too large, and only because of `keep_from`.
    pub fn trim(
        &mut self,
        db: &Connection,
        cutoff: Timestamp,
        max_size: u64,
        keep_from: u64,
    ) -> rusqlite::Result<bool> {
        let (was_first, mut is_held) = (self.first, false);
        let mut statement =
            db.prepare_cached("SELECT seq + count, start + size, received_ms FROM log ORDER BY seq LIMIT ?")?;
        let mut rows = statement.query([MOST_TRIMMED as i64])?;
        while let Some(row) = rows.next()? {
            let (next, is_too_large) = (number(row, 0)?, self.end - self.start > max_size);
            is_held = is_too_large && next > keep_from;
            // Size never takes the newest row, so that its readers get to see it.
            if next > keep_from || !(time(row.get(2)?) < cutoff || (is_too_large && next < self.next)) {
                break;
            }
            (self.first, self.start) = (next, number(row, 1)?);
        }
        drop(rows);
        if self.first > was_first {
            db.prepare_cached("DELETE FROM log WHERE seq < ?")?.execute([self.first as i64])?;
            if self.first == self.next {
                insert(db, [self.next, 0, self.end, 0], self.latest, &[])?;
            }
        }
        Ok(is_held)
    }
}

fn insert(db: &Connection, place: [u64; 4], received_at: Timestamp, row: &[u8]) -> rusqlite::Result<()> {
    let [seq, count, start, size] = place.map(|number| number as i64);
    let mut statement = db.prepare_cached("INSERT OR REPLACE INTO log VALUES (?, ?, ?, ?, ?, ?)")?;
    statement.execute(params![seq, count, start, size, received_at.as_millisecond(), row]).map(drop)
}

/// About `size` bytes of whole rows, starting with the one that holds `from`, or the oldest.
pub fn read(db: &Connection, from: u64, size: u64) -> Result<Page, Unavailable> {
    let mut statement = db.prepare_cached(
        "SELECT seq, count, size, received_ms, messages FROM log
         WHERE seq >= coalesce((SELECT max(seq) FROM log WHERE seq <= ?), 0) ORDER BY seq",
    )?;
    let mut rows = statement.query([from as i64])?;
    let (mut messages, mut next, mut taken) = (Vec::new(), from, 0);
    while taken < size
        && let Some(row) = rows.next()?
    {
        let (seq, count) = (number(row, 0)?, number(row, 1)?);
        let blob = row.get_ref(4)?.as_blob().unwrap_or_default();
        if count > 0 && row::decode(blob, seq, time(row.get(3)?), &mut messages).is_none() {
            if next > from {
                break;
            }
            return Err(Unavailable(format!(
                "the store is damaged at messages {seq} to {}; restore it from a backup, or read from {} on",
                seq + count - 1,
                seq + count
            )));
        }
        (next, taken) = (seq + count, taken + number(row, 2)?);
    }
    Ok(Page { messages: messages.into(), next })
}

/// The first message of `span` that was received at or after `when`, by bisection.
pub fn seek(db: &Connection, span: Span, when: Timestamp) -> Result<u64, Unavailable> {
    let mut statement = db.prepare_cached("SELECT received_ms FROM log WHERE seq <= ? ORDER BY seq DESC LIMIT 1")?;
    let (mut low, mut high) = (span.first, span.next);
    while low < high {
        let middle = low.midpoint(high);
        let received = statement.query_row([middle as i64], |row| row.get(0)).optional()?.map(time);
        if received.is_some_and(|received| received >= when) { high = middle } else { low = middle + 1 }
    }
    Ok(low)
}
