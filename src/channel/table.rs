//! A channel's SQLite file. On the embedded fabric it is the channel; on a shared one, an index of the bucket.

use std::ops::ControlFlow;
use std::path::Path;

use jiff::Timestamp;
use lz4::block;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde_json::value::RawValue;

use super::change::{Change, Commit, Head, Op, Stamp, Version, damaged};
use crate::store::{Unavailable, sqlite};

/// `entries` and `removals` have each key's latest change, and `outbox` has what is not yet on the topic.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE head (only INTEGER PRIMARY KEY, json TEXT);
    CREATE TABLE entries (version INTEGER PRIMARY KEY, key TEXT UNIQUE, time, tick, writer, changed_at, by, value);
    CREATE TABLE removals (version INTEGER PRIMARY KEY, key TEXT UNIQUE, time, tick, writer, changed_at, by, value);
    CREATE TABLE history (version INTEGER PRIMARY KEY, key TEXT, time, tick, writer, changed_at, by, value);
    CREATE INDEX history_by_key ON history (key);
    CREATE TABLE outbox (last INTEGER PRIMARY KEY, lines BLOB)
"];

type Stored<T> = Result<T, Unavailable>;

pub struct Table {
    db: Connection,
    /// As last committed.
    pub head: Head,
}

/// What a writer needs to know of a key's latest change.
pub struct Latest {
    pub version: Version,
    pub op: Op,
    pub stamp: Stamp,
    pub by: String,
}

fn time(row: &Row, column: usize) -> rusqlite::Result<Timestamp> {
    Ok(Timestamp::from_microsecond(row.get(column)?).unwrap_or_default())
}

fn stamp(row: &Row) -> rusqlite::Result<Stamp> {
    Ok(Stamp { time: time(row, 2)?, tick: row.get(3)?, writer: row.get(4)? })
}

fn change(row: &Row) -> rusqlite::Result<Change> {
    let value = row.get::<_, Option<String>>(7)?.map(RawValue::from_string).transpose();
    let value = value.map_err(|error| rusqlite::Error::FromSqlConversionFailure(7, Type::Text, error.into()))?;
    Ok(Change {
        op: if value.is_some() { Op::Set } else { Op::Unset },
        key: row.get(1)?,
        version: row.get(0)?,
        changed_at: time(row, 5)?,
        by: row.get(6)?,
        stamp: stamp(row)?,
        value: value.unwrap_or_default(),
    })
}

impl Table {
    /// An index need not wait for the disk.
    pub fn open(path: &Path, is_index: bool) -> anyhow::Result<Self> {
        let db = sqlite::open(path, MIGRATIONS)?;
        db.pragma_update(None, "synchronous", if is_index { "NORMAL" } else { "FULL" })?;
        db.pragma_update(None, "cache_size", -4096)?;
        db.set_prepared_statement_cache_capacity(48);
        let json: Option<String> = db.query_row("SELECT json FROM head", [], |row| row.get(0)).optional()?;
        Ok(Self { db, head: json.map_or(Ok(Head::default()), |json| serde_json::from_str(&json))? })
    }

    fn run(&self, sql: &str, params: impl Params) -> Stored<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    pub fn begin(&self) -> Stored<()> {
        self.abandon()?;
        self.run("BEGIN", []).map(drop)
    }

    /// Undoes a transaction that failed, lost a race or was cancelled, if there is one.
    pub fn abandon(&self) -> Stored<()> {
        if self.db.is_autocommit() { Ok(()) } else { self.run("ROLLBACK", []).map(drop) }
    }

    /// Ends the transaction in which `commit`'s changes were put.
    pub fn commit(&mut self, Commit { head, lines, .. }: Commit) -> Stored<()> {
        if !lines.is_empty() {
            let lines = block::compress(&lines, None, true).map_err(Unavailable::because)?;
            self.run("INSERT INTO outbox VALUES (?, ?)", params![head.version, lines])?;
        }
        if head.announced != self.head.announced {
            self.run("DELETE FROM outbox WHERE last <= ?", [head.announced])?;
        }
        if head.forgotten != self.head.forgotten {
            let gone = [head.forgotten];
            self.run("DELETE FROM history WHERE key IN (SELECT key FROM removals WHERE version <= ?)", gone)?;
            self.run("DELETE FROM removals WHERE version <= ?", gone)?;
        }
        self.run("REPLACE INTO head VALUES (0, ?)", [serde_json::json!(head).to_string()])?;
        self.run("COMMIT", [])?;
        self.head = head;
        Ok(())
    }

    /// Takes on a commit from the bucket.
    pub fn replay(&mut self, commit: Commit, history: u16) -> Stored<()> {
        self.begin()?;
        commit.past.iter().try_for_each(|change| self.put_history(change, history))?;
        commit.kept.iter().chain(&commit.changes()?).try_for_each(|change| self.put(change, history))?;
        self.commit(commit)
    }

    /// Empties it.
    pub fn reset(&mut self, head: Head) -> Stored<()> {
        self.begin()?;
        self.db.execute_batch("DELETE FROM entries; DELETE FROM removals; DELETE FROM history; DELETE FROM outbox")?;
        self.commit(Commit { head, ..Commit::default() })
    }

    pub fn put(&self, change: &Change, history: u16) -> Stored<()> {
        if change.op == Op::Unset {
            self.run("DELETE FROM entries WHERE key = ?", [&change.key])?;
            return self.insert("REPLACE INTO removals VALUES (?, ?, ?, ?, ?, ?, ?, ?)", change);
        }
        self.run("DELETE FROM removals WHERE key = ?", [&change.key])?;
        self.insert("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", change)?;
        self.put_history(change, history)
    }

    fn put_history(&self, change: &Change, depth: u16) -> Stored<()> {
        if depth == 0 {
            return Ok(());
        }
        self.insert("REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?)", change)?;
        let trim = "DELETE FROM history WHERE key = ?1
            AND version <= (SELECT version FROM history WHERE key = ?1 ORDER BY version DESC LIMIT 1 OFFSET ?2)";
        self.run(trim, params![change.key, depth]).map(drop)
    }

    fn insert(&self, sql: &str, change: &Change) -> Stored<()> {
        let Change { op, key, version, changed_at, by, stamp: Stamp { time, tick, writer }, value } = change;
        let value = (*op == Op::Set).then(|| value.get());
        let (time, changed_at) = (time.as_microsecond(), changed_at.as_microsecond());
        self.run(sql, params![version, key, time, tick, writer, changed_at, by, value]).map(drop)
    }

    pub fn latest(&self, key: &str) -> Stored<Option<Latest>> {
        let sql = "SELECT version, by, time, tick, writer, TRUE FROM entries WHERE key = ?1
            UNION ALL SELECT version, by, time, tick, writer, FALSE FROM removals WHERE key = ?1";
        let latest = |row: &Row| {
            let op = if row.get(5)? { Op::Set } else { Op::Unset };
            Ok(Latest { version: row.get(0)?, by: row.get(1)?, stamp: stamp(row)?, op })
        };
        Ok(self.db.prepare_cached(sql)?.query_row([key], latest).optional()?)
    }

    /// Passes on the rows of `sql`, which selects all columns, until `each` breaks. Returns whether it did.
    pub fn scan(
        &self,
        sql: &str,
        params: impl Params,
        mut each: impl FnMut(Change) -> ControlFlow<()>,
    ) -> Stored<bool> {
        for row in self.db.prepare_cached(sql)?.query_map(params, change)? {
            if each(row?).is_break() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn first(&self, sql: &str, params: impl Params) -> Stored<Option<Change>> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, change).optional()?)
    }

    pub fn get(&self, key: &str) -> Stored<Option<Change>> {
        self.first("SELECT * FROM entries WHERE key = ?", [key])
    }

    /// The entry that was set longest ago.
    pub fn oldest(&self) -> Stored<Option<Change>> {
        self.first("SELECT * FROM entries ORDER BY version", [])
    }

    /// The first changes that are not yet on the topic, as lines, with the version of the last.
    pub fn unannounced(&self, enough: impl Fn(Version, usize) -> bool) -> Stored<(Vec<u8>, Version)> {
        let (mut lines, mut last) = (Vec::new(), self.head.announced);
        let mut statement = self.db.prepare_cached("SELECT last, lines FROM outbox WHERE last > ? ORDER BY last")?;
        let mut rows = statement.query([last])?;
        while !enough(last - self.head.announced, lines.len())
            && let Some(row) = rows.next()?
        {
            last = row.get(0)?;
            lines.extend(block::decompress(&row.get::<_, Vec<u8>>(1)?, None).map_err(damaged)?);
        }
        Ok((lines, last))
    }
}
