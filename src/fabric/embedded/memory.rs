//! The embedded fabric's memory. This process holds the only copy that changes, so reads and writes never wait for
//! the disk, and groups go on acknowledging while it is full. The writer saves changes with its next transaction.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::{Connection, params};

use super::{Batch, Embedded, Fabric, Job};
use crate::store::{Entry, Memory, Unavailable};

#[derive(Default)]
pub struct Values {
    entries: BTreeMap<String, Entry>,
    unsaved: BTreeSet<String>,
    revision: u64,
}

/// Keys with their new values; none for a deleted key.
pub type Changes = Vec<(String, Option<Bytes>)>;

impl Values {
    pub fn load(db: &Connection) -> rusqlite::Result<Self> {
        let entry =
            |row: &rusqlite::Row| Ok((row.get(0)?, Entry { value: row.get::<_, Vec<u8>>(1)?.into(), revision: 1 }));
        let entries = db.prepare("SELECT key, value FROM memory")?.query_map([], entry)?.collect::<Result<_, _>>()?;
        Ok(Self { entries, unsaved: BTreeSet::new(), revision: 1 })
    }

    pub fn under(&self, prefix: &str) -> impl Iterator<Item = (&String, &Entry)> {
        self.entries.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
    }

    pub fn take_changes(&mut self) -> Changes {
        let value = |key: &String| self.entries.get(key).map(|entry| entry.value.clone());
        std::mem::take(&mut self.unsaved).into_iter().map(|key| (key.clone(), value(&key))).collect()
    }

    /// Takes back changes that could not be saved.
    pub fn restore(&mut self, changes: Changes) {
        self.unsaved.extend(changes.into_iter().map(|(key, _)| key));
    }

    pub fn has_changes(&self) -> bool {
        !self.unsaved.is_empty()
    }
}

pub fn save(db: &Connection, changes: &Changes) -> rusqlite::Result<()> {
    for (key, value) in changes {
        match value {
            Some(value) => db
                .prepare_cached("INSERT INTO memory VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2")?
                .execute(params![key, &value[..]])?,
            None => db.prepare_cached("DELETE FROM memory WHERE key = ?")?.execute([key])?,
        };
    }
    Ok(())
}

impl Embedded {
    fn changed(&self, values: &mut Values, key: &str) {
        if !values.has_changes() {
            _ = self.jobs.send(Job::Wake);
        }
        values.unsaved.insert(key.into());
    }
}

#[async_trait]
impl Memory for Embedded {
    async fn get(&self, key: &str) -> Result<Option<Entry>, Unavailable> {
        Ok(self.shared.values.lock().entries.get(key).cloned())
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Entry)>, Unavailable> {
        Ok(self.shared.values.lock().under(prefix).map(|(key, entry)| (key.clone(), entry.clone())).collect())
    }

    async fn put(&self, key: &str, value: Bytes, expected: Option<u64>) -> Result<Option<u64>, Unavailable> {
        let mut values = self.shared.values.lock();
        if expected.is_some_and(|expected| expected != values.entries.get(key).map_or(0, |entry| entry.revision)) {
            return Ok(None);
        }
        values.revision += 1;
        let revision = values.revision;
        values.entries.insert(key.into(), Entry { value, revision });
        self.changed(&mut values, key);
        Ok(Some(revision))
    }

    async fn delete(&self, key: &str) -> Result<(), Unavailable> {
        let mut values = self.shared.values.lock();
        values.entries.remove(key);
        self.changed(&mut values, key);
        Ok(())
    }

    async fn sync(&self) -> Result<(), Unavailable> {
        self.lane().publish(Batch::of(Vec::new())).await.map(drop)
    }
}
