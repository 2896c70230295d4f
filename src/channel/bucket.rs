//! A channel in the fabric's memory: its record, and on a shared fabric its numbered commits.
//!
//! Creating the next number is the commit, so state and position change together and only one gateway can win.
//! Each gateway replays the commits into its own table. A commit is deleted only after the record's `spent` has
//! passed it, so whoever reads the record after a commit knows whether what it saw, or did not see, counts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::Error;
use super::change::{Commit, Extent, Head, new_id};
use super::table::Table;
use crate::config::ChannelLimits;
use crate::fabric::Fabric;
use crate::store::Unavailable;

/// The prefix of the channels' records.
pub const PREFIX: &str = "channel.";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: i64,
    pub limits: ChannelLimits,
    /// Commits up to this one may be gone, and up to `deleted` they are.
    pub spent: u64,
    pub deleted: u64,
}

impl Record {
    pub fn new() -> Self {
        Self { id: new_id(), limits: ChannelLimits::default(), spent: 0, deleted: 0 }
    }
}

pub struct Bucket {
    pub fabric: Arc<dyn Fabric>,
    pub name: String,
}

impl Bucket {
    fn key(&self) -> String {
        format!("{PREFIX}{}", self.name)
    }

    fn commit_key(&self, id: i64, number: u64) -> String {
        format!("commit.{}/{id}/{number}", self.name)
    }

    pub async fn record(&self) -> Result<Record, Error> {
        self.fabric.memory().recall(&self.key()).await?.ok_or_else(|| Error::no_channel(&self.name))
    }

    /// Stores what `change` makes of the record, by compare-and-set.
    pub async fn amend(&self, change: impl Fn(Option<Record>) -> Result<Record, Error>) -> Result<(), Error> {
        let memory = self.fabric.memory();
        loop {
            let entry = memory.get(&self.key()).await?;
            let before = entry.as_ref().map(|entry| entry.parse()).transpose()?;
            let (after, revision) = (change(before)?, entry.map_or(0, |entry| entry.revision));
            if before == Some(after) {
                return Ok(());
            }
            if memory.put(&self.key(), serde_json::json!(after).to_string().into(), Some(revision)).await?.is_some() {
                return Ok(memory.sync().await?);
            }
        }
    }

    pub async fn commit(&self, id: i64, number: u64) -> Result<Option<Commit>, Unavailable> {
        let entry = self.fabric.memory().get(&self.commit_key(id, number)).await?;
        entry.map(|entry| Commit::decode(&entry.value)).transpose()
    }

    /// Replays what `table` lacks. With `doubts`, it first checks that the bucket has not lost what the table has.
    pub async fn catch_up(&self, table: &mut Table, mut record: Record, doubts: bool) -> Result<Record, Error> {
        let Head { id, extent, .. } = table.head;
        let mut is_stale = doubts
            && extent.last > 0
            && self.commit(id, extent.last).await?.is_none_or(|commit| commit.head != table.head);
        loop {
            if is_stale || table.head.id != record.id || table.head.extent.last < record.spent {
                let extent = Extent { last: record.spent, ..Extent::default() };
                block_in_place(|| table.reset(Head { id: record.id, extent, ..Head::default() }))?;
            }
            let (id, last) = (table.head.id, table.head.extent.last);
            let next = self.commit(id, last + 1).await?;
            record = self.record().await?;
            if record.id != id {
                return Err(Error::no_channel(&self.name));
            }
            is_stale = record.spent > last;
            match next {
                _ if is_stale => {}
                Some(commit) => block_in_place(|| table.replay(commit, record.limits.history))?,
                None => return Ok(record),
            }
        }
    }

    /// Returns `false` if another gateway committed first.
    pub async fn append(&self, commit: &Commit) -> Result<bool, Error> {
        let (memory, Head { id, extent, .. }) = (self.fabric.memory(), &commit.head);
        let key = self.commit_key(*id, extent.last);
        if memory.put(&key, commit.encode(), Some(0)).await?.is_none() {
            return Ok(false);
        }
        match self.record().await {
            Ok(record) if record.id == *id && record.spent < extent.last => Ok(true),
            Err(error @ Error::Unavailable(_)) => Err(error),
            _ => {
                memory.delete(&key).await?;
                Err(Unavailable::because("this gateway fell behind the others, so the write may not have been made")
                    .into())
            }
        }
    }

    /// Deletes the commits up to `spent`.
    pub async fn release(&self, id: i64, spent: u64) -> Result<(), Error> {
        let record = self.record().await?;
        if record.deleted >= spent {
            return Ok(());
        }
        let same =
            |record: Option<Record>| record.filter(|record| record.id == id).ok_or(Error::no_channel(&self.name));
        self.amend(|record| same(record).map(|record| Record { spent: record.spent.max(spent), ..record })).await?;
        for number in record.deleted + 1..=spent {
            self.fabric.memory().delete(&self.commit_key(id, number)).await?;
        }
        self.amend(|record| same(record).map(|record| Record { deleted: record.deleted.max(spent), ..record })).await
    }

    pub async fn destroy(&self, record: Record) -> Result<(), Unavailable> {
        let memory = self.fabric.memory();
        memory.delete(&self.key()).await?;
        for number in record.deleted + 1.. {
            let key = self.commit_key(record.id, number);
            if number > record.spent && memory.get(&key).await?.is_none() {
                break;
            }
            memory.delete(&key).await?;
        }
        memory.sync().await
    }
}
