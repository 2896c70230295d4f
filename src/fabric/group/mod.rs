//! Work groups: members share a selection's messages, and the group's position is durable.

mod keeper;
mod ledger;
mod member;
mod requeue;
mod shared;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{DeadLetters, Fabric, Position, Selection, Unavailable};
use crate::message::{Id, now};
use crate::store::Entry;
use ledger::Ledger;
pub use member::{Member, Settlement, Terms};
use shared::Group;
use worker::Worker;

/// The prefix of the groups' records in the fabric's memory.
pub const PREFIX: &str = "group.";

const MOST_GROUPS: usize = 1000;
const LONGEST_NAME: usize = 400;

#[derive(Clone, Debug, thiserror::Error)]
pub enum GroupError {
    #[error("there is no group named {0:?}")]
    Missing(String),
    #[error("the group {0:?} belongs to someone else; choose another name")]
    NotYours(String),
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// The group to join, and what it is if it is new.
#[derive(Clone, Debug)]
pub struct Definition {
    pub name: String,
    /// A user's name, or a word with a space in it for a part of the gateway.
    pub owner: String,
    pub selection: Selection,
    /// Where a new group starts.
    pub from: Position,
    /// After this many failed deliveries a message becomes a dead letter. The latest member to join decides.
    pub max_tries: Option<u32>,
    /// Whether a different selection replaces the group's, or is refused.
    pub redefines: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupReport {
    pub name: String,
    pub owner: String,
    #[serde(flatten)]
    pub selection: Selection,
    /// Everything below this sequence number is acknowledged.
    pub position: u64,
    /// Messages that are unacknowledged or not yet looked at, whether or not the group wants the latter.
    pub lag: u64,
    pub outstanding: usize,
    /// On this gateway.
    pub members: usize,
    /// When the oldest of those messages was received.
    pub oldest: Option<Timestamp>,
}

/// Of the records under [`PREFIX`], the group that is furthest behind, with its position. Retention keeps all from there.
pub fn hindmost<'a>(records: impl IntoIterator<Item = (&'a String, &'a Entry)>) -> Option<(u64, String)> {
    // A record that cannot be read holds everything, rather than nothing.
    let position = |entry: &Entry| entry.parse().as_ref().map_or(0, Ledger::<IgnoredAny>::position);
    records.into_iter().filter_map(|(key, entry)| Some((position(entry), key.strip_prefix(PREFIX)?.to_owned()))).min()
}

/// Of the records under [`PREFIX`], the furthest that any group has read.
pub fn foremost<'a>(records: impl IntoIterator<Item = &'a Entry>) -> u64 {
    let ledgers = records.into_iter().filter_map(|entry| entry.parse::<Ledger<IgnoredAny>>().ok());
    ledgers.filter(|ledger| ledger.next > ledger.start).map(|ledger| ledger.next).max().unwrap_or(0)
}

/// The fault of a fabric that is at `max_size` with nothing that it may remove.
pub fn held_by(group: &str) -> Unavailable {
    Unavailable(format!(
        "the fabric is full, and the group {group:?} has not acknowledged its oldest messages; \
         run its consumer, delete the group, or raise fabric.max_size"
    ))
}

/// All the groups of one fabric.
pub struct Groups {
    fabric: Arc<dyn Fabric>,
    dead: Arc<DeadLetters>,
    /// Tells this run's members from those of other gateways and earlier runs.
    run: u64,
    members_so_far: AtomicU64,
    known: Mutex<HashMap<String, Arc<Group>>>,
}

impl Groups {
    /// Run [`Groups::keep`] beside it.
    pub fn new(fabric: Arc<dyn Fabric>, dead: Arc<DeadLetters>) -> Arc<Self> {
        let run = Id::unique().0 as u64;
        Arc::new(Self { fabric, dead, run, members_so_far: AtomicU64::new(0), known: Mutex::default() })
    }

    fn group(&self, name: &str) -> Arc<Group> {
        self.known
            .lock()
            .entry(name.into())
            .or_insert_with(|| Arc::new(Group::new(name, self.fabric.clone(), self.run)))
            .clone()
    }

    async fn refreshed(&self, name: &str) -> Result<Arc<Group>, Unavailable> {
        let group = self.group(name);
        group.refresh().await.map(|()| group)
    }

    /// Makes the group if there is none, and returns once it is durable.
    pub async fn define(&self, definition: &Definition) -> Result<(), GroupError> {
        let Definition { name, owner, selection, max_tries, .. } = definition.clone();
        if matches!(&*name, "" | "." | "..") || name.len() > LONGEST_NAME || name.contains(char::is_control) {
            return Err(GroupError::Conflict(format!(
                "a group's name is 1 to {LONGEST_NAME} bytes of printable text, and no `.` or `..`"
            )));
        }
        let (group, memory) = (self.refreshed(&name).await?, self.fabric.memory());
        let fabric = match group.current().ok().and_then(|ledger| ledger.fabric.clone()) {
            None => Some(self.fabric.identity().await?),
            known => known,
        };
        if group.current().is_err() {
            if memory.list(PREFIX).await?.len() >= MOST_GROUPS {
                return Err(GroupError::Conflict(format!(
                    "there are {MOST_GROUPS} groups, which is the limit; delete some"
                )));
            }
            let (next, created) = (definition.from.as_start(&*self.fabric).await?, Timestamp::now());
            let (owner, selection, fabric) = (owner.clone(), selection.clone(), fabric.clone());
            let ledger =
                Ledger { owner, created, fabric, selection, max_tries, start: next, next, lost: 0, claims: Vec::new() };
            memory
                .put(&group.key(), serde_json::to_vec(&ledger).map_err(Unavailable::because)?.into(), Some(0))
                .await?;
            group.refresh().await?;
            memory.sync().await?;
            tracing::info!(group = name, position = next, "group created");
        }
        let adopt = |ledger: &mut Ledger, _| {
            if ledger.owner != owner {
                return Err(GroupError::NotYours(name.clone()));
            }
            if ledger.selection != selection && !definition.redefines {
                return Err(GroupError::Conflict(format!(
                    "the group {name:?} follows {}; ask for the same, or delete the group first",
                    ledger.selection
                )));
            }
            ledger.fabric = ledger.fabric.take().or(fabric.clone());
            (ledger.selection, ledger.max_tries) = (selection.clone(), max_tries);
            Ok(())
        };
        group.update(adopt).await?
    }

    /// Joins a group, making it if there is none.
    pub async fn join(&self, definition: &Definition, terms: Terms) -> Result<Member, GroupError> {
        self.define(definition).await?;
        let (group, number) = (self.group(&definition.name), self.members_so_far.fetch_add(1, Ordering::Relaxed));
        let created = group.current()?.created;
        Ok(Member::start(
            definition.name.clone(),
            Worker::new(group, created, (self.run, number), terms, self.dead.clone()),
        ))
    }

    /// Joins as the one member, under a lease. What an earlier member left comes first, so that order holds.
    pub async fn join_alone(&self, definition: &Definition, terms: Terms) -> Result<Member, GroupError> {
        self.define(definition).await?;
        let take_over = |ledger: &mut Ledger, now| ledger.claims.iter_mut().for_each(|claim| claim.release(now));
        self.group(&definition.name).update(take_over).await?;
        self.join(definition, terms).await
    }

    /// Deletes a group, if `owner` is its owner or is not given.
    pub async fn delete(&self, name: &str, owner: Option<&str>) -> Result<(), GroupError> {
        let group = self.refreshed(name).await?;
        let ledger = group.current()?;
        if owner.is_some_and(|owner| owner != ledger.owner) {
            return Err(GroupError::NotYours(name.into()));
        }
        self.fabric.memory().delete(&group.key()).await?;
        group.refresh().await?;
        tracing::info!(group = name, "group deleted");
        Ok(self.fabric.memory().sync().await?)
    }

    /// What a group of this owner follows.
    pub async fn selection(&self, name: &str, owner: &str) -> Result<Selection, GroupError> {
        let ledger = self.refreshed(name).await?.current()?;
        if ledger.owner == owner { Ok(ledger.selection.clone()) } else { Err(GroupError::NotYours(name.into())) }
    }

    /// Moves a group on, for a reader that keeps its own position and has the group only to hold back retention.
    pub async fn pass(&self, name: &str, next: u64) -> Result<(), GroupError> {
        self.group(name).update(|ledger, _| ledger.next = ledger.next.max(next)).await
    }

    /// A group's position, if there is such a group.
    pub fn position(&self, name: &str) -> Option<u64> {
        self.group(name).current().ok().map(|ledger| ledger.position())
    }

    /// Waits until the group exists and has acknowledged or skipped all up to `seq`. Returns its position.
    pub async fn passed(&self, name: &str, seq: u64) -> u64 {
        let group = self.group(name);
        let position = |ledger: &Option<Arc<Ledger>>| ledger.as_ref().map_or(0, |ledger| ledger.position());
        group.ledger.subscribe().wait_for(|ledger| position(ledger) > seq).await.map_or(0, |ledger| position(&ledger))
    }

    pub async fn list(&self) -> Result<Vec<GroupReport>, Unavailable> {
        let span = self.fabric.span().await?;
        let mut reports = Vec::new();
        for (key, entry) in self.fabric.memory().list(PREFIX).await? {
            let group = self.group(&key[PREFIX.len()..]);
            group.refresh_unless_at(entry.revision).await?;
            let Ok(ledger) = group.current() else { continue };
            let (position, outstanding) = (ledger.position(), ledger.outstanding());
            let lag = span.next.saturating_sub(ledger.next.max(span.first)) + outstanding as u64;
            let oldest = if lag > 0 { self.received_at(position.max(span.first)).await } else { None };
            let (name, members) = (group.name.clone(), group.members.lock().len());
            let (owner, selection) = (ledger.owner.clone(), ledger.selection.clone());
            reports.push(GroupReport { name, owner, selection, position, lag, outstanding, members, oldest });
        }
        Ok(reports)
    }

    async fn received_at(&self, seq: u64) -> Option<Timestamp> {
        let found = tokio::time::timeout(Duration::from_secs(2), self.fabric.fetch(&[seq])).await;
        found.ok()?.ok()?.first().map(|message| message.received_at.min(now()))
    }
}
