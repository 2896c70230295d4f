//! One account's record in the fabric's memory, and what only this gateway knows of its logins.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify};
use tokio::time::Instant;

use super::hint::{Hint, Mark};
use super::password::Password;
use super::record::{Record, Strikes};
use crate::fabric::{Fabric, Unavailable, patiently};
use crate::message::Id;
use crate::secret::Secret;

/// How long the copy of the record may be trusted, since other gateways write it too.
pub const FRESH: Duration = Duration::from_millis(250);

pub struct Account {
    key: String,
    fabric: Arc<dyn Fabric>,
    copy: tokio::sync::Mutex<Copy>,
    /// By connection, the password that it last asked to send. Equal passwords share one.
    passwords: Mutex<HashMap<String, Arc<Password>>>,
    /// By connection, the strikes that its last login wiped out, in case the server takes that login back.
    pub wiped: Mutex<HashMap<String, Strikes>>,
    /// The connections of this gateway that are not logged in.
    progress: Mutex<HashMap<String, Progress>>,
    /// Rung when a connection that waits may be able to go on.
    pub changed: Notify,
}

#[derive(Default)]
struct Copy {
    record: Record,
    revision: u64,
    read_at: Option<Instant>,
}

/// The record, which nobody else in this gateway reads or writes meanwhile.
pub struct Locked<'a> {
    account: &'a Account,
    copy: MutexGuard<'a, Copy>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Dialling,
    /// It has sent the password as one of the tries that may fail.
    AwaitingAnswer,
}

impl Account {
    pub fn new(username: &str, fabric: Arc<dyn Fabric>) -> Self {
        Self {
            key: format!("account.{}", Id::of(username.as_bytes())),
            fabric,
            copy: Default::default(),
            passwords: Mutex::default(),
            wiped: Mutex::default(),
            progress: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Notes which password a connection has now.
    pub fn password(&self, connection: &str, secret: &Secret) -> Arc<Password> {
        let mut passwords = self.passwords.lock();
        let mut known = passwords.get(connection).into_iter().chain(passwords.values());
        let password = known.find(|known| known.is(secret)).cloned().unwrap_or_else(|| Password::new(secret.clone()));
        passwords.insert(connection.into(), password.clone());
        password
    }

    pub fn progress(&self, connection: &str) -> Option<Progress> {
        self.progress.lock().get(connection).copied()
    }

    /// `None` once it is logged in.
    pub fn set_progress(&self, connection: &str, progress: Option<Progress>) {
        match progress {
            Some(progress) => self.progress.lock().insert(connection.into(), progress),
            None => self.progress.lock().remove(connection),
        };
    }

    /// Waits for the fabric, since a login that cannot be counted must not be sent.
    pub async fn lock(&self) -> Locked<'_> {
        let mut copy = self.copy.lock().await;
        if copy.read_at.is_none_or(|time| time.elapsed() >= FRESH) {
            let entry = patiently(|| self.fabric.memory().get(&self.key)).await;
            // If the fabric has lost the record, the copy is the best that there is.
            if let Some(record) = entry.as_ref().and_then(|entry| entry.parse().ok()) {
                copy.record = record;
            }
            copy.revision = entry.map_or(0, |entry| entry.revision);
            copy.read_at = Some(Instant::now());
        }
        if copy.record.salt.is_empty() {
            copy.record.salt = Id::unique().to_string();
        }
        Locked { account: self, copy }
    }

    /// Returns once what was saved would outlast a power cut.
    pub async fn sync(&self) -> Result<(), Unavailable> {
        self.fabric.memory().sync().await
    }
}

impl Locked<'_> {
    pub fn record(&self) -> &Record {
        &self.copy.record
    }

    /// Made only when needed, so that nothing is stored or spent on a password that works.
    pub async fn hint_if_needed(&self, password: &Password) -> Option<Hint> {
        if self.record().has_refusals() { Some(self.hint(password).await) } else { None }
    }

    pub async fn hint(&self, password: &Password) -> Hint {
        password.hint(&self.record().salt).await
    }

    pub fn mark(&self, password: &Password) -> Mark {
        password.mark(&self.record().salt)
    }

    /// Saves a change. After `None`, lock again and think anew: another gateway wrote first, or the fabric failed.
    pub async fn save<T>(mut self, change: impl FnOnce(&mut Record) -> T) -> Option<T> {
        let mut record = self.record().clone();
        let result = change(&mut record);
        let json = serde_json::to_vec(&record).ok()?;
        // If this is cancelled, the write may have been made.
        self.copy.read_at = None;
        let written = self.account.fabric.memory().put(&self.account.key, json.into(), Some(self.copy.revision)).await;
        if written.is_err() {
            tokio::time::sleep(FRESH).await;
        }
        let revision = written.ok()??;
        *self.copy = Copy { record, revision, read_at: Some(Instant::now()) };
        Some(result)
    }
}
