//! The gate that every login to a cluster passes, so that tapline never locks an account.
//!
//! A fleet often shares one directory account, which locks at the third refusal in a row wherever those happen. So
//! refusals are counted by account, in the fabric's memory, and no more logins are under way than may still fail.
//! Once two clusters have taken the password, all that were waiting log in at once.
//! `record` has the rule, and `attempt` takes one login through it.

mod account;
mod attempt;
mod hint;
mod password;
mod record;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::amqp::dial::{self, Dialled};
use crate::config::{Connection, Endpoint};
use crate::fabric::Fabric;
use crate::message::now;
use account::{Account, Progress};
use attempt::Attempt;
pub use hint::{FormerRefusal, RefusedPasswords};
use record::Strikes;

/// How often a refused password is read again, to see whether it has changed.
const SECRET_POLL: Duration = Duration::from_secs(1);

pub enum Denied {
    /// The password was refused, or must not be sent now. [`Gate::wait_until_allowed`] says why.
    Held,
    Failed(String),
}

pub struct Gate {
    fabric: Arc<dyn Fabric>,
    /// By user name in lower case, since directories ignore case.
    accounts: Mutex<HashMap<String, Arc<Account>>>,
    /// The enabled connections of the file.
    connections: Mutex<Arc<[Connection]>>,
}

fn account_name(settings: &Connection) -> Option<String> {
    settings.login.as_ref().map(|login| login.username.to_lowercase())
}

impl Gate {
    pub fn new(fabric: Arc<dyn Fabric>) -> Arc<Self> {
        Arc::new(Self { fabric, accounts: Mutex::default(), connections: Mutex::default() })
    }

    pub fn apply(&self, connections: &[Connection]) {
        *self.connections.lock() = connections.iter().filter(|connection| connection.enabled).cloned().collect();
    }

    fn account(&self, name: String) -> Arc<Account> {
        let new = |name: &String| Arc::new(Account::new(name, self.fabric.clone()));
        self.accounts.lock().entry(name).or_insert_with_key(new).clone()
    }

    /// An attempt with the password as it is now. `None` for a connection that sends none.
    fn attempt(&self, settings: &Connection) -> Result<Option<Attempt>, String> {
        let Some((login, name)) = settings.read_login()?.zip(account_name(settings)) else { return Ok(None) };
        Ok(Some(Attempt::new(settings, login, self.account(name), self.connections.lock().clone())))
    }

    /// Waits until the connection's password may be sent, and tells `report` why it may not meanwhile.
    pub async fn wait_until_allowed(&self, settings: &Connection, report: impl Fn(String)) -> Result<(), String> {
        while let Some(attempt) = self.attempt(settings)? {
            let changed = attempt.account.changed.notified();
            attempt.account.set_progress(&settings.name, Some(Progress::Dialling));
            attempt.count_abandoned().await;
            let Some(reason) = attempt.hold().await else { break };
            report(reason);
            _ = tokio::time::timeout(SECRET_POLL, changed).await;
        }
        Ok(())
    }

    /// Connects to one host, and logs in when it is this connection's turn.
    pub async fn dial(&self, settings: &Connection, endpoint: &Endpoint) -> Result<Dialled, Denied> {
        let reached = dial::reach(settings, endpoint).await.map_err(|error| Denied::Failed(error.to_string()))?;
        match self.attempt(settings).map_err(Denied::Failed)? {
            Some(attempt) => attempt.log_in(reached).await,
            None => reached.log_in(None).await.map_err(|error| Denied::Failed(error.to_string())),
        }
    }

    /// Whether the connection has sent a password whose answer must be counted.
    pub fn awaits_answer(&self, settings: &Connection) -> bool {
        let progress = account_name(settings).and_then(|name| self.account(name).progress(&settings.name));
        progress == Some(Progress::AwaitingAnswer)
    }

    /// Returns once it no longer does.
    pub async fn answered(&self, settings: &Connection) {
        let Some(account) = account_name(settings).map(|name| self.account(name)) else { return };
        loop {
            let changed = account.changed.notified();
            if !self.awaits_answer(settings) {
                return;
            }
            changed.await;
        }
    }

    /// For a server that refuses a login only after its open.
    pub async fn refused_after_all(&self, settings: &Connection, reason: String) {
        let Ok(Some(attempt)) = self.attempt(settings) else { return };
        let mut strikes = attempt.account.wiped.lock().remove(&settings.name).unwrap_or_default();
        strikes.add(&Strikes::refusal(reason, now()));
        attempt.count(strikes).await;
    }

    /// Counts the refusals that version 0.2 kept with the connection.
    pub async fn take_over(&self, settings: &Connection, refusal: FormerRefusal) {
        let Ok(Some(attempt)) = self.attempt(settings) else { return };
        if let Some(strikes) = refusal.strikes(&attempt.login).await {
            attempt.count(strikes).await;
        }
    }

    pub async fn refused_passwords(&self, username: &str) -> RefusedPasswords {
        let Some(account) = self.accounts.lock().get(&username.to_lowercase()).cloned() else {
            return RefusedPasswords::default();
        };
        account.lock().await.record().refused_passwords()
    }

    /// Allows these connections another try. Those that share a password share that try.
    pub async fn forgive(&self, names: &[String]) {
        let mut by_account = HashMap::<_, Vec<_>>::new();
        for settings in self.connections.lock().iter().filter(|settings| names.contains(&settings.name)) {
            if let Some(account) = account_name(settings) {
                by_account.entry(account).or_default().push(settings.name.clone());
            }
        }
        for (account, names) in by_account {
            let account = self.account(account);
            while account.lock().await.save(|record| record.forgive(&names)).await.is_none() {}
            account.changed.notify_waiters();
        }
    }
}
