//! What a connection remembers across restarts, and shares with the gateway that takes it over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::stage::Stage;
use super::subscription::Terminus;
use crate::backoff::Backoff;
use crate::login::FormerRefusal;
use crate::store::Memory;

/// The prefix of these records in the fabric's memory.
pub const PREFIX: &str = "connection.";

/// By client id, and then by receiver.
type ByReceiver<T> = BTreeMap<String, BTreeMap<String, T>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Record {
    /// Its hosts, by which it is known again under another name.
    pub hosts: Vec<String>,
    /// The host that it was last connected to.
    pub last_host: Option<String>,
    /// The durable subscriptions that exist on the server.
    stages: ByReceiver<Stage>,
    pub paused: BTreeSet<String>,
    pub closed: BTreeSet<String>,
    /// From version 0.2, until its account has taken it over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<FormerRefusal>,
}

/// A record as any release has written it. Up to 0.2, `subscriptions` stood in place of `stages`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    hosts: Vec<String>,
    last_host: Option<String>,
    stages: ByReceiver<Stage>,
    subscriptions: ByReceiver<Terminus>,
    paused: BTreeSet<String>,
    closed: BTreeSet<String>,
    refusal: Option<FormerRefusal>,
}

impl From<Stored> for Record {
    fn from(Stored { hosts, last_host, stages, subscriptions, paused, closed, refusal }: Stored) -> Self {
        let mut record = Self { hosts, last_host, stages, paused, closed, refusal };
        for (client_id, receivers) in subscriptions {
            for (name, terminus) in receivers {
                record.set_stage(&client_id, &name, &Stage::unchecked(terminus));
            }
        }
        record
    }
}

impl Record {
    /// The client id and the name of each receiver that has a subscription.
    pub fn names(&self) -> impl Iterator<Item = (&String, &String)> {
        self.stages.iter().flat_map(|(client_id, stages)| stages.keys().map(move |name| (client_id, name)))
    }

    pub fn has_client(&self, client_id: &str) -> bool {
        self.stages.contains_key(client_id)
    }

    pub fn topic(&self, client_id: &str, name: &str) -> Option<&str> {
        Some(&self.stage(client_id, name)?.current()?.terminus.topic)
    }

    pub(super) fn stage(&self, client_id: &str, name: &str) -> Option<&Stage> {
        self.stages.get(client_id)?.get(name)
    }

    pub(super) fn set_stage(&mut self, client_id: &str, name: &str, stage: &Stage) {
        let stages = self.stages.entry(client_id.into()).or_default();
        if stage.is_durable() {
            stages.insert(name.into(), stage.clone());
        } else {
            stages.remove(name);
        }
    }
}

/// Counts the changes to a record.
pub type Version = u64;

/// Saves a record in the background, so that a stalled fabric does not stall the connection.
pub struct Recorder {
    record: watch::Sender<Record>,
    version: AtomicU64,
    saved: watch::Sender<Version>,
}

impl Recorder {
    pub fn new(record: Record) -> Self {
        Self { record: watch::Sender::new(record), version: AtomicU64::new(0), saved: watch::Sender::new(0) }
    }

    /// Drop it before the next change.
    pub fn get(&self) -> watch::Ref<'_, Record> {
        self.record.borrow()
    }

    pub fn version(&self) -> Version {
        self.version.load(Relaxed)
    }

    /// Returns the version that has the change.
    pub fn change(&self, change: impl FnOnce(&mut Record)) -> Version {
        self.record.send_modify(change);
        self.version.fetch_add(1, Relaxed) + 1
    }

    /// Saves each change. Never returns.
    pub async fn keep_saving(&self, memory: &dyn Memory, key: &str, mut stored: Record) {
        let mut changes = self.record.subscribe();
        let mut backoff = Backoff::brisk();
        let mut is_in_doubt = false;
        loop {
            let version = self.version();
            let record = changes.borrow_and_update().clone();
            // Many changes touch nothing that is stored. A write that failed may have been made all the same.
            let needs_writing = is_in_doubt || serde_json::to_vec(&record).ok() != serde_json::to_vec(&stored).ok();
            is_in_doubt = needs_writing && memory.remember(key, &record).await.is_err();
            if is_in_doubt {
                tokio::time::sleep(backoff.fail()).await;
                continue;
            }
            stored = record;
            backoff.reset();
            self.saved.send_replace(version);
            _ = changes.changed().await;
        }
    }

    pub fn has_saved(&self, version: Version) -> bool {
        *self.saved.borrow() >= version
    }

    /// Whether the changes so far are saved within `patience`.
    pub fn saved_within(&self, patience: Duration) -> impl Future<Output = bool> + use<> {
        let version = self.version();
        let mut saved = self.saved.subscribe();
        async move {
            let is_saved = saved.wait_for(|saved| *saved >= version);
            tokio::time::timeout(patience, is_saved).await.is_ok_and(|result| result.is_ok())
        }
    }
}
