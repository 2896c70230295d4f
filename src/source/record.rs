//! What a connection remembers across restarts, and shares with the gateway that takes it over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::login::Refusal;
use crate::backoff::Backoff;
use crate::config::{ExpiryPolicy, Receiver};
use crate::filter::Selector;
use crate::store::Memory;

/// The prefix of these records in the fabric's memory.
pub const PREFIX: &str = "connection.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Its hosts, by which it is known again under another name.
    pub hosts: Vec<String>,
    /// The durable subscriptions that exist on the server, by client id and link name.
    pub subscriptions: BTreeMap<String, BTreeMap<String, Subscription>>,
    /// By link name, the subscriptions that are being replaced, and that the server may still have.
    pub replaced: BTreeMap<String, Subscription>,
    pub paused: BTreeSet<String>,
    pub closed: BTreeSet<String>,
    pub refusal: Option<Refusal>,
}

/// The source that a link attaches to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub topic: String,
    pub filter: Option<Selector>,
    pub durable: u8,
    pub expiry_policy: ExpiryPolicy,
    pub dynamic: bool,
}

impl Subscription {
    pub fn of(settings: &Receiver) -> Self {
        let Receiver { durable, expiry_policy, dynamic, .. } = *settings;
        Self { topic: settings.topic.clone(), filter: settings.filter.clone(), durable, expiry_policy, dynamic }
    }

    /// Whether a broker would drop this subscription's backlog on an attach to `other`.
    pub fn is_replaced_by(&self, other: &Self) -> bool {
        (&self.topic, &self.filter) != (&other.topic, &other.filter) || other.durable == 0
    }
}

/// Saves a record in the background, so that a stalled fabric does not stall the connection.
pub struct Recorder {
    wanted: watch::Sender<Record>,
    saved: watch::Sender<Record>,
}

impl Recorder {
    pub fn new(record: Record) -> Self {
        Self { wanted: watch::Sender::new(record.clone()), saved: watch::Sender::new(record) }
    }

    /// Drop it before the next change.
    pub fn get(&self) -> watch::Ref<'_, Record> {
        self.wanted.borrow()
    }

    pub fn refusal(&self) -> Option<Refusal> {
        self.get().refusal.clone()
    }

    pub fn change(&self, change: impl FnOnce(&mut Record)) {
        self.wanted.send_modify(change);
    }

    /// Saves each change. Never returns.
    pub async fn keep_saving(&self, memory: &dyn Memory, key: &str) {
        let (mut changes, mut backoff) = (self.wanted.subscribe(), Backoff::brisk());
        loop {
            let record = changes.borrow_and_update().clone();
            if *self.saved.borrow() == record {
                _ = changes.changed().await;
            } else if memory.remember(key, &record).await.is_ok() {
                self.saved.send_replace(record);
                backoff.reset();
            } else {
                tokio::time::sleep(backoff.fail()).await;
            }
        }
    }

    pub fn is_saved(&self) -> bool {
        *self.saved.borrow() == *self.wanted.borrow()
    }

    /// Whether the changes so far are saved within `patience`.
    pub fn saved_within(&self, patience: Duration) -> impl Future<Output = bool> + use<> {
        let (wanted, mut saved) = (self.wanted.subscribe(), self.saved.subscribe());
        async move {
            let is_saved = saved.wait_for(|saved| *saved == *wanted.borrow());
            tokio::time::timeout(patience, is_saved).await.is_ok_and(|result| result.is_ok())
        }
    }
}
