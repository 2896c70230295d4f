//! One account's record in the fabric's memory, and what only this gateway knows of its passwords.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify};
use tokio::time::Instant;

use super::hint::{Hint, hint};
use super::record::{HEAD_START, Record, Strikes};
use crate::fabric::{Fabric, Unavailable, patiently};
use crate::message::Id;
use crate::secret::Secret;

/// How long the copy of the record may be trusted, since other gateways write it too.
pub const FRESH: Duration = Duration::from_millis(250);

/// Each accepted login lets this many more start at once, so a fleet returns in a few waves. If a password works on
/// one cluster only, no more than this are then refused.
const PASSES_PER_LOGIN: usize = 2;

pub struct Account {
    key: String,
    fabric: Arc<dyn Fabric>,
    copy: tokio::sync::Mutex<Copy>,
    /// By connection, the password that it last asked to send. Equal passwords share one.
    passwords: Mutex<HashMap<String, Arc<Password>>>,
    /// By connection, the strikes that its last login wiped out, in case the server takes that login back.
    pub wiped: Mutex<HashMap<String, Strikes>>,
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

pub struct Password {
    secret: Secret,
    /// With the salt that it was made with.
    hint: Mutex<Option<(String, Hint)>>,
    /// When each was issued, oldest first.
    passes: Mutex<VecDeque<Instant>>,
    /// By connection, when its login on a pass began, until that ends.
    on_pass: Mutex<HashMap<String, Instant>>,
}

impl Account {
    pub fn new(username: &str, fabric: Arc<dyn Fabric>) -> Self {
        Self {
            key: format!("account.{}", Id::of(username.as_bytes())),
            fabric,
            copy: Default::default(),
            passwords: Mutex::default(),
            wiped: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Notes which password a connection has now.
    pub fn password(&self, connection: &str, secret: &Secret) -> Arc<Password> {
        let mut passwords = self.passwords.lock();
        let mut known = passwords.get(connection).into_iter().chain(passwords.values());
        let password = known.find(|known| known.secret == *secret).cloned().unwrap_or_else(|| {
            let secret = secret.clone();
            Arc::new(Password { secret, hint: Mutex::default(), passes: Mutex::default(), on_pass: Mutex::default() })
        });
        passwords.insert(connection.into(), password.clone());
        password
    }

    /// A connection that runs on another gateway may have any password.
    pub fn may_have(&self, connection: &str, password: &Arc<Password>) -> bool {
        self.passwords.lock().get(connection).is_none_or(|known| Arc::ptr_eq(known, password))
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
        let salt = &self.record().salt;
        let known = password.hint.lock().clone();
        if let Some((_, hint)) = known.filter(|(known_salt, _)| known_salt == salt) {
            return hint;
        }
        let hint = hint(salt.clone(), password.secret.clone()).await;
        *password.hint.lock() = Some((salt.clone(), hint));
        hint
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

impl Password {
    pub fn issue_passes(&self) {
        let mut passes = self.passes.lock();
        passes.retain(|issued| issued.elapsed() < HEAD_START);
        passes.extend([Instant::now(); PASSES_PER_LOGIN]);
    }

    pub fn revoke_passes(&self) {
        self.passes.lock().clear();
    }

    /// Only a login that was accepted after the connection began to wait shows that the password is still good.
    pub fn take_pass(&self, connection: &str, waiting_since: Instant) -> bool {
        let mut passes = self.passes.lock();
        let Some(position) = passes.iter().position(|issued| *issued >= waiting_since) else { return false };
        passes.remove(position);
        self.on_pass.lock().insert(connection.into(), Instant::now());
        true
    }

    pub fn end_pass(&self, connection: &str) {
        self.on_pass.lock().remove(connection);
    }

    /// Whether a login is under way that will probably issue passes.
    pub fn expects_passes(&self) -> bool {
        self.on_pass.lock().values().any(|began| began.elapsed() < HEAD_START)
    }
}
