//! One connection's way to one login: waiting for its turn, sending the password, and counting the answer.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::account::{Account, FRESH, Locked, Progress};
use super::password::Password;
use super::record::{Asker, LastLogin, Pending, Record, Standing, Strikes, Turn};
use super::{Denied, account_name};
use crate::amqp::dial::{self, DialError, Dialled, Failure, Reached};
use crate::config::Connection;
use crate::message::now;
use crate::secret::Login;

/// On how many other connections a password is offered for a check, if they cannot be reached.
const MOST_CHECKS: usize = 3;

/// How long another's login may take before it is worth a check, which costs extra logins, to get past it.
const SLOW_LOGIN: Duration = Duration::from_secs(1);

/// How long a host has to answer before a check goes to another.
const CHECK_PATIENCE: Duration = Duration::from_secs(2);

/// Some servers refuse a login just after their open, so others follow a login only once it has stood this long.
const PROBATION: Duration = Duration::from_millis(50);

/// How long a connection whose cluster is in doubt leaves the last try to the others.
const DEFERENCE: Duration = Duration::from_millis(300);

/// How long a connection waits for its answer to be saved. The saving goes on without it.
const SAVE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Attempt {
    name: String,
    retry_delay: Duration,
    connect_timeout: Duration,
    pub login: Login,
    pub account: Arc<Account>,
    password: Arc<Password>,
    /// All that are in the file.
    connections: Arc<[Connection]>,
}

/// By what right a password is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Permit {
    /// It is pending in the record, as one of the tries that may fail.
    Try,
    /// The password has been proved good while this connection waited.
    Proof,
}

enum Next<'a> {
    Send(Permit),
    CheckOn(&'a Connection),
    Wait,
}

enum Answer {
    Accepted,
    Struck(Strikes),
    /// It says nothing of the password.
    Unclear,
}

impl Attempt {
    pub fn new(settings: &Connection, login: Login, account: Arc<Account>, connections: Arc<[Connection]>) -> Self {
        Self {
            name: settings.name.clone(),
            retry_delay: settings.auth_retry_delay.0,
            connect_timeout: settings.connect_timeout.0,
            password: account.password(&settings.name, &login.password),
            login,
            account,
            connections,
        }
    }

    async fn asker<'a>(&self, name: &'a str, locked: &Locked<'_>) -> Asker<'a> {
        let hint = locked.hint_if_needed(&self.password).await;
        Asker { name, hint, mark: locked.mark(&self.password), retry_delay: self.retry_delay, now: now() }
    }

    /// The other connections of this account.
    fn siblings(&self) -> impl Iterator<Item = &Connection> {
        let account = self.login.username.to_lowercase();
        let is_sibling =
            move |other: &&Connection| other.name != self.name && account_name(other).as_ref() == Some(&account);
        self.connections.iter().filter(is_sibling)
    }

    pub async fn hold(&self) -> Option<String> {
        let locked = self.account.lock().await;
        locked.record().hold(self.asker(&self.name, &locked).await)
    }

    /// Counts a login of this connection that a crash or a stop cut short, since it may have been refused.
    pub async fn count_abandoned(&self) {
        let locked = self.account.lock().await;
        let Some(pending) = locked.record().pending.get(&self.name) else { return };
        if pending.mark != locked.mark(&self.password) {
            locked.save(|record| record.pending.remove(&self.name)).await;
            return;
        }
        drop(locked);
        let reason = format!("a login of {:?} was cut short before its answer came", self.login.username);
        self.save(&self.name, Permit::Try, Answer::Struck(Strikes::hang_up(reason, now()))).await;
    }

    pub async fn count(&self, strikes: Strikes) {
        self.conclude(&self.name, Permit::Try, Answer::Struck(strikes)).await;
    }

    pub async fn log_in(&self, reached: Reached<'_>) -> Result<Dialled, Denied> {
        let permit = self.await_permit().await?;
        let error = match self.send(&self.name, permit, reached).await {
            Ok(dialled) => return Ok(dialled),
            Err(error) => error,
        };
        let is_held = error.failure != Failure::Other && self.hold().await.is_some();
        Err(if is_held { Denied::Held } else { Denied::Failed(error.to_string()) })
    }

    async fn await_permit(&self) -> Result<Permit, Denied> {
        let since = Instant::now();
        let mut unreachable = Vec::new();
        loop {
            let changed = self.account.changed.notified();
            match self.next(since, &unreachable).await? {
                Next::Send(permit) => return Ok(permit),
                Next::Wait => _ = timeout(FRESH, changed).await,
                Next::CheckOn(other) => {
                    if !self.check_on(other).await {
                        unreachable.push(&other.name);
                    }
                }
            }
        }
    }

    /// `unreachable` has the connections on which a check has failed.
    async fn next(&self, since: Instant, unreachable: &[&String]) -> Result<Next<'_>, Denied> {
        let locked = self.account.lock().await;
        let record = locked.record();
        let asker = self.asker(&self.name, &locked).await;
        if record.hold(asker).is_some() {
            return Err(Denied::Held);
        }
        if self.password.is_proved_since(since) {
            return Ok(Next::Send(Permit::Proof));
        }
        let standing = match record.turn(asker) {
            Turn::Wait => return Ok(Next::Wait),
            Turn::Go => return Ok(self.try_if_reserved(locked).await),
            Turn::Last(standing) => standing,
        };
        // Those whose answer would tell something new of this password.
        let others = self.siblings().filter(|other| {
            let is_known = record.has_refused(asker, &other.name)
                || record.is_exception(asker, &other.name)
                || self.password.was_accepted_since(since, &other.name);
            !is_known && other.read_login().ok().flatten().as_ref() == Some(&self.login)
        });
        let others: Vec<_> = others.collect();
        let is_better = |other: &&Connection| {
            let is_promising = match self.account.progress(&other.name) {
                None => true,
                // A cluster that has lost its connection too is no better than one that has worked as well.
                Some(Progress::Dialling) => standing != Standing::Working,
                Some(Progress::AwaitingAnswer) => false,
            };
            is_promising && record.is_accepted(&other.name) && !unreachable.contains(&&other.name)
        };
        let best =
            others.iter().copied().filter(is_better).min_by_key(|other| self.account.progress(&other.name).is_some());
        match (best.filter(|_| unreachable.len() < MOST_CHECKS), standing) {
            (Some(_), _) if !record.pending.is_empty() && since.elapsed() < SLOW_LOGIN => Ok(Next::Wait),
            (Some(other), _) => Ok(Next::CheckOn(other)),
            (None, Standing::Refusing) if !others.is_empty() => {
                let reason = "its refused login waits, since the account's last try is kept for the other connections";
                Err(Denied::Failed(reason.into()))
            }
            (None, Standing::Doubtful) if !others.is_empty() && since.elapsed() < DEFERENCE => Ok(Next::Wait),
            (None, _) => Ok(self.try_if_reserved(locked).await),
        }
    }

    async fn try_if_reserved(&self, locked: Locked<'_>) -> Next<'_> {
        if self.reserve(locked).await { Next::Send(Permit::Try) } else { Next::Wait }
    }

    async fn reserve(&self, locked: Locked<'_>) -> bool {
        let since = now();
        let until = since.checked_add(self.connect_timeout + SAVE_PATIENCE).unwrap_or(Timestamp::MAX);
        let pending = Pending { mark: locked.mark(&self.password), since, until };
        self.account.set_progress(&self.name, Some(Progress::AwaitingAnswer));
        let is_saved = locked.save(|record| record.pending.insert(self.name.clone(), pending)).await.is_some();
        if !is_saved {
            self.account.set_progress(&self.name, Some(Progress::Dialling));
        }
        is_saved
    }

    /// Logs in where the password has worked. Returns `false` if that connection is of no use for it.
    async fn check_on(&self, other: &Connection) -> bool {
        let visitor = other.as_visitor();
        for endpoint in &visitor.endpoints {
            let Ok(Ok(reached)) = timeout(CHECK_PATIENCE, dial::reach(&visitor, endpoint)).await else { continue };
            let locked = self.account.lock().await;
            let asker = self.asker(&self.name, &locked).await;
            let is_free = locked.record().hold(asker).is_none() && locked.record().turn(asker) != Turn::Wait;
            if !is_free || !self.reserve(locked).await {
                return true;
            }
            let Ok(dialled) = self.send(&other.name, Permit::Try, reached).await else { break };
            tokio::spawn(dialled.close());
            return true;
        }
        false
    }

    /// Sends the password to a host of the connection `name`, and counts the answer.
    async fn send(&self, name: &str, permit: Permit, reached: Reached<'_>) -> Result<Dialled, DialError> {
        let has_followers = self.siblings().next().is_some();
        let reached = if has_followers { reached.with_probation(PROBATION) } else { reached };
        let result = reached.log_in(Some(&self.login)).await;
        let answer = match &result {
            Ok(_) => Answer::Accepted,
            Err(error) => match error.failure {
                Failure::Refused => Answer::Struck(Strikes::refusal(error.to_string(), now())),
                Failure::Unanswered => Answer::Struck(Strikes::hang_up(error.to_string(), now())),
                Failure::Other => Answer::Unclear,
            },
        };
        self.conclude(name, permit, answer).await;
        result
    }

    /// Saves an answer in a task of its own, so that a stop or a reload cannot lose it.
    async fn conclude(&self, name: &str, permit: Permit, answer: Answer) {
        let attempt = self.clone();
        let name = name.to_owned();
        let saving = tokio::spawn(async move { attempt.save(&name, permit, answer).await });
        _ = timeout(SAVE_PATIENCE, saving).await;
    }

    async fn save(&self, name: &str, permit: Permit, answer: Answer) {
        while self.try_to_save(name, permit, &answer).await.is_none() {}
        let is_logged_in = name == self.name && matches!(answer, Answer::Accepted);
        self.account.set_progress(&self.name, (!is_logged_in).then_some(Progress::Dialling));
        self.account.changed.notify_waiters();
        if matches!(answer, Answer::Struck(_)) {
            _ = timeout(SAVE_PATIENCE, self.account.sync()).await;
        }
    }

    async fn try_to_save(&self, name: &str, permit: Permit, answer: &Answer) -> Option<()> {
        let locked = self.account.lock().await;
        match answer {
            Answer::Accepted => {
                let asker = self.asker(name, &locked).await;
                self.password.note_accepted(name);
                let accept = |record: &mut Record| {
                    record.pending.remove(&self.name);
                    if let Some(proved_at) = self.password.proved_at() {
                        record.excuse_pending(asker.mark, proved_at);
                    }
                    record.accept(asker)
                };
                let wiped = locked.save(accept).await?;
                self.account.wiped.lock().insert(name.into(), wiped.unwrap_or_default());
            }
            Answer::Struck(strikes) => {
                // Only where logins have worked does a refusal show that the password has changed.
                if locked.record().is_accepted(name) {
                    self.password.note_refused();
                }
                let hint = locked.hint(&self.password).await;
                let strike = |record: &mut Record| {
                    record.pending.remove(&self.name);
                    record.strike(name, hint, strikes, permit == Permit::Proof);
                };
                locked.save(strike).await?;
            }
            Answer::Unclear => {
                let note = |record: &mut Record| {
                    record.pending.remove(&self.name);
                    record.last.insert(name.into(), LastLogin::Failed);
                };
                locked.save(note).await?;
            }
        }
        Some(())
    }
}
