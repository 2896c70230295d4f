//! One group as this gateway knows it. Changes go through compare-and-set, so gateways can share a group.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Mutex, watch};

use super::ledger::{Claim, Ledger, MemberId, after};
use super::{GroupError, PREFIX};
use crate::fabric::{Deliveries, Fabric, Page, Unavailable};

/// How long a member with no timeout keeps its messages after its gateway has died.
pub const LEASE: Duration = Duration::from_secs(15);

pub struct Group {
    pub name: String,
    pub fabric: Arc<dyn Fabric>,
    /// This run of the gateway.
    run: u64,
    /// The stored record's revision. Held across a change.
    revision: Mutex<u64>,
    /// The record as last seen; `None` while there is no such group.
    pub ledger: watch::Sender<Option<Arc<Ledger>>>,
    /// This gateway's members, with their timeouts.
    pub members: parking_lot::Mutex<HashMap<MemberId, Option<Duration>>>,
}

impl Group {
    pub fn new(name: &str, fabric: Arc<dyn Fabric>, run: u64) -> Self {
        Self {
            name: name.into(),
            fabric,
            run,
            revision: Mutex::new(0),
            ledger: Default::default(),
            members: Default::default(),
        }
    }

    pub fn key(&self) -> String {
        format!("{PREFIX}{}", self.name)
    }

    pub fn current(&self) -> Result<Arc<Ledger>, GroupError> {
        self.ledger.borrow().clone().ok_or_else(|| GroupError::Missing(self.name.clone()))
    }

    /// Learns of changes that were not made through [`Group::update`].
    pub async fn refresh(&self) -> Result<(), Unavailable> {
        self.load(&mut *self.revision.lock().await).await
    }

    /// As [`Group::refresh`], for one who has just seen the record at this revision.
    pub async fn refresh_unless_at(&self, seen: u64) -> Result<(), Unavailable> {
        let mut revision = self.revision.lock().await;
        if *revision == seen { Ok(()) } else { self.load(&mut revision).await }
    }

    async fn load(&self, revision: &mut u64) -> Result<(), Unavailable> {
        let mut entry = self.fabric.memory().get(&self.key()).await?;
        let is_restored = entry.is_none() && self.restore().await?;
        if is_restored {
            entry = self.fabric.memory().get(&self.key()).await?;
        }
        let stored = entry.as_ref().map_or(0, |entry| entry.revision);
        // A memory that is made again counts its revisions anew.
        if stored != *revision || is_restored {
            self.ledger.send_replace(entry.map(|entry| entry.parse()).transpose()?);
            *revision = stored;
        }
        Ok(())
    }

    /// Stores the record as last seen, if the fabric has lost it and no one has deleted it.
    async fn restore(&self) -> Result<bool, Unavailable> {
        let Some(ledger) = self.current().ok().filter(|ledger| ledger.fabric.is_some()) else { return Ok(false) };
        let fabric = Some(self.fabric.identity().await?);
        if fabric == ledger.fabric {
            return Ok(false);
        }
        tracing::error!(group = self.name, "the fabric has lost its groups; this one goes on from where it was");
        let json = serde_json::to_vec(&Ledger { fabric, ..Ledger::clone(&ledger) }).map_err(Unavailable::because)?;
        self.fabric.memory().put(&self.key(), json.into(), Some(0)).await.map(|_| true)
    }

    /// Times out members, applies `change` and stores the result. It runs again if another gateway wrote first.
    pub async fn update<T>(&self, mut change: impl FnMut(&mut Ledger, Timestamp) -> T) -> Result<T, GroupError> {
        let mut revision = self.revision.lock().await;
        loop {
            let (before, now) = (self.current()?, crate::message::now());
            let mut ledger = Ledger::clone(&before);
            self.renew(&mut ledger, now);
            ledger.expire(now);
            let result = change(&mut ledger, now);
            if ledger == *before {
                return Ok(result);
            }
            let json = serde_json::to_vec(&ledger).map_err(Unavailable::because)?;
            if let Some(written) = self.fabric.memory().put(&self.key(), json.into(), Some(*revision)).await? {
                *revision = written;
                self.ledger.send_replace(Some(Arc::new(ledger)));
                return Ok(result);
            }
            self.load(&mut revision).await?;
        }
    }

    /// Extends the leases of living members, and frees what a member of an earlier run held.
    fn renew(&self, ledger: &mut Ledger, now: Timestamp) {
        let members = self.members.lock();
        for claim in &mut ledger.claims {
            let Some(member @ (run, _)) = claim.member else { continue };
            if run != self.run && !self.fabric.is_shared() {
                claim.release(now);
            } else if members.get(&member) == Some(&None) && claim.due < after(now, LEASE * 2 / 3) {
                claim.due = after(now, LEASE);
            }
        }
    }

    /// Moves the group through `page`, claiming up to `most` wanted messages for a member with a timeout.
    /// With `most` at 0 it only skips what is not wanted. `None` if another member got there first.
    pub async fn advance(
        &self,
        page: &Page,
        from: &Ledger,
        most: usize,
        claimant: Option<(MemberId, Option<Duration>)>,
    ) -> Result<Option<Deliveries>, GroupError> {
        let mut lost = from.lost;
        let picked = from.selection.pick(page, from.next..u64::MAX, most, &mut lost);
        let is_mine = self.update(|ledger, now| {
            if (ledger.next, ledger.lost) != (from.next, from.lost) || ledger.selection != from.selection {
                return false;
            }
            (ledger.next, ledger.lost) = (picked.next, lost);
            if let Some((member, timeout)) = claimant.filter(|_| !picked.list.is_empty()) {
                let seqs = picked.list.iter().map(|delivery| delivery.message.seq).collect();
                ledger.add(Claim::new(seqs, Some(member), after(now, timeout.unwrap_or(LEASE))), timeout.is_none());
            }
            true
        });
        Ok(is_mine.await?.then_some(picked))
    }
}
