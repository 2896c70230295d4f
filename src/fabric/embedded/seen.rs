//! The ids of each receiver's latest messages. They are kept by count, apart from the log, so that neither downtime
//! nor retention lets a redelivery in twice.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use rusqlite::{Connection, params};

use crate::message::Id;

/// The fewest ids remembered for a receiver, whatever its credit.
const LEAST_REMEMBERED: usize = 7000;

/// A receiver's ids leave memory after this much silence, and are read back when it speaks again.
const IDLE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Seen(HashMap<String, Recent>);

/// Two generations: when the newer is full, the older is forgotten.
pub struct Recent {
    key: String,
    newer: HashSet<Id>,
    older: HashSet<Id>,
    generation: usize,
    /// How many ids were ever stored for this receiver.
    total: u64,
    unsaved: Vec<u8>,
    used_at: Instant,
}

impl Seen {
    /// The ids of the receiver with this key, of which `window` can be unsettled.
    pub fn of(&mut self, db: &Connection, key: String, window: usize) -> rusqlite::Result<&mut Recent> {
        let recent = match self.0.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let recent = Recent::load(db, entry.key())?;
                entry.insert(recent)
            }
        };
        (recent.generation, recent.used_at) = ((3 * window).max(LEAST_REMEMBERED), Instant::now());
        Ok(recent)
    }

    pub fn evict_idle(&mut self) {
        self.0.retain(|_, recent| recent.used_at.elapsed() < IDLE);
    }
}

impl Recent {
    fn load(db: &Connection, key: &str) -> rusqlite::Result<Self> {
        let (mut older, mut total) = (HashSet::default(), 0);
        let mut statement = db.prepare_cached("SELECT total, ids FROM seen WHERE receiver = ? ORDER BY total")?;
        let mut rows = statement.query([key])?;
        while let Some(row) = rows.next()? {
            total = row.get::<_, i64>(0)? as u64;
            older.extend(row.get_ref(1)?.as_blob()?.as_chunks().0.iter().map(|id| Id(u128::from_le_bytes(*id))));
        }
        let (key, newer, unsaved) = (key.into(), HashSet::default(), Vec::new());
        Ok(Self { key, newer, older, generation: 0, total, unsaved, used_at: Instant::now() })
    }

    pub fn has(&self, id: &Id) -> bool {
        self.older.contains(id) || self.newer.contains(id)
    }

    /// Whether the id is new. If so, it is known from now on.
    pub fn admit(&mut self, id: Id) -> bool {
        let is_new = !self.older.contains(&id) && self.newer.insert(id);
        if is_new {
            self.unsaved.extend_from_slice(&id.0.to_le_bytes());
        }
        if self.newer.len() >= self.generation {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        is_new
    }

    /// Writes the admitted ids, in the transaction that stores their messages.
    pub fn save(&mut self, db: &Connection) -> rusqlite::Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let (before, generation) = (self.total, self.generation as u64);
        self.total += self.unsaved.len() as u64 / 16;
        db.prepare_cached("INSERT INTO seen VALUES (?, ?, ?)")?.execute(params![
            self.key,
            self.total as i64,
            self.unsaved
        ])?;
        self.unsaved.clear();
        if before / generation != self.total / generation {
            let forgotten = before.saturating_sub(generation) as i64;
            db.prepare_cached("DELETE FROM seen WHERE receiver = ? AND total <= ?")?
                .execute(params![self.key, forgotten])?;
        }
        Ok(())
    }
}
