//! What is known of one account's logins, and the rule for who may send its password next. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::hint::{Hint, RefusedPasswords};

/// Hardened clusters lock an account at the third refusal in a row.
const MOST_STRIKES: u32 = 2;

/// A login that has had no answer for this long no longer keeps a second from starting.
pub const HEAD_START: Duration = Duration::from_secs(1);

/// How long a refused password is remembered once no connection has it.
const MEMORY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// For the hints.
    pub salt: String,
    /// By connection, the logins whose password may be wrong and whose answer has not come.
    pub pending: BTreeMap<String, Pending>,
    /// By connection, how its last login went.
    pub last: BTreeMap<String, LastLogin>,
    refused: Vec<RefusedPassword>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub since: Timestamp,
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LastLogin {
    Accepted,
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct RefusedPassword {
    hint: Hint,
    /// In a row, on any connection.
    in_all: Strikes,
    /// In a row on each connection, since a cluster may have an account of its own by that name.
    by_connection: BTreeMap<String, Strikes>,
    /// The connections that an operator has allowed one more try.
    forgiven: BTreeSet<String>,
}

/// Logins that may have counted towards a lock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Strikes {
    pub refusals: u32,
    /// The server hung up on the password. One may be the network; two are taken for a refusal that may pass.
    pub hang_ups: u32,
    pub at: Timestamp,
    pub reason: String,
}

/// A connection that wants to log in.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub name: &'a str,
    /// Of its password. `None` will do while no password has been refused.
    pub hint: Option<Hint>,
    pub retry_delay: Duration,
    pub now: Timestamp,
}

/// What a connection that is not held may do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Let the pending logins end first.
    Wait,
    Go,
    /// It may go, but its cluster may lack the account or hang, and the others would pay for that. Better have the
    /// password checked where it has worked.
    GoIfNoCheck,
    /// The same, and it would use up the last try after a refusal of its own.
    GoOnlyIfAlone,
}

impl Strikes {
    pub fn refusal(reason: String, at: Timestamp) -> Self {
        Self { refusals: 1, hang_ups: 0, at, reason }
    }

    pub fn hang_up(reason: String, at: Timestamp) -> Self {
        Self { refusals: 0, hang_ups: 1, at, reason }
    }

    pub fn add(&mut self, more: &Self) {
        self.refusals = self.refusals.saturating_add(more.refusals);
        self.hang_ups = self.hang_ups.saturating_add(more.hang_ups);
        self.at = more.at;
        self.reason.clone_from(&more.reason);
    }

    fn count(&self) -> u32 {
        self.refusals.saturating_add(self.hang_ups)
    }

    /// What an operator is told while these strikes keep a password back.
    fn hold(&self, asker: Asker) -> Option<String> {
        let retry_at = self.at.checked_add(asker.retry_delay).ok().filter(|_| self.refusals < MOST_STRIKES);
        let then = match retry_at {
            Some(time) if time <= asker.now => return None,
            Some(time) => format!("one more try at {time:.0}"),
            None => "no more tries".into(),
        };
        Some(format!(
            "{}. To keep the account from locking there will be {then}, \
             unless the password changes or you run `tapline connection retry`",
            self.reason
        ))
    }
}

impl Record {
    pub fn has_refusals(&self) -> bool {
        !self.refused.is_empty()
    }

    pub fn is_accepted(&self, name: &str) -> bool {
        self.last.get(name) == Some(&LastLogin::Accepted)
    }

    fn refused(&self, hint: Option<Hint>) -> Option<&RefusedPassword> {
        self.refused.iter().find(|refused| Some(refused.hint) == hint)
    }

    pub fn refused_passwords(&self) -> RefusedPasswords {
        let mut hints = Vec::new();
        for refused in &self.refused {
            // One cluster that lacks the account is no reason to keep the password from the others.
            let is_in_doubt =
                refused.in_all.count() >= MOST_STRIKES || !self.last.values().any(|last| *last == LastLogin::Accepted);
            hints.extend(is_in_doubt.then_some((refused.hint, None)));
            hints.extend(refused.by_connection.keys().map(|name| (refused.hint, Some(name.clone()))));
        }
        RefusedPasswords { salt: self.salt.clone(), hints }
    }

    /// Why this connection must not send its password now, if it must not.
    pub fn hold(&self, asker: Asker) -> Option<String> {
        let refused = self.refused(asker.hint).filter(|refused| !refused.forgiven.contains(asker.name))?;
        let own = refused.by_connection.get(asker.name);
        if refused.in_all.count() >= MOST_STRIKES
            && let Some(reason) = refused.in_all.hold(asker)
        {
            let preface =
                if own.is_some() { "" } else { "not tried, since its account has failed on other connections: " };
            return Some(format!("{preface}{reason}"));
        }
        own.filter(|own| own.refusals > 0 || own.count() >= MOST_STRIKES)?.hold(asker)
    }

    /// `has_same_password` says so of another connection.
    pub fn turn(&self, asker: Asker, has_same_password: impl Fn(&str) -> bool) -> Turn {
        let refused = self.refused(asker.hint);
        let strikes = refused.map_or(0, |refused| refused.in_all.count());
        let tries_left = MOST_STRIKES.saturating_sub(strikes).max(1) as usize;
        let rivals = self
            .pending
            .iter()
            .filter(|(name, pending)| *name != asker.name && pending.until > asker.now && has_same_password(name));
        let ages: Vec<_> = rivals.map(|(_, pending)| asker.now.duration_since(pending.since)).collect();
        if ages.len() >= tries_left || ages.iter().any(|age| age.unsigned_abs() < HEAD_START) {
            return Turn::Wait;
        }
        let is_last_try = ages.len() + 1 == tries_left;
        let own = refused.and_then(|refused| refused.by_connection.get(asker.name));
        let was_refused = own.is_some_and(|own| own.refusals > 0);
        let is_forgiven = refused.is_some_and(|refused| refused.forgiven.contains(asker.name));
        match self.last.get(asker.name) {
            Some(LastLogin::Accepted) => Turn::Go,
            None if !is_last_try => Turn::Go,
            _ if is_last_try && was_refused && !is_forgiven => Turn::GoOnlyIfAlone,
            _ => Turn::GoIfNoCheck,
        }
    }

    /// Returns the connection's strikes that this wipes out.
    pub fn accept(&mut self, asker: Asker) -> Option<Strikes> {
        self.last.insert(asker.name.into(), LastLogin::Accepted);
        let mut wiped = None;
        for refused in &mut self.refused {
            let own = refused.by_connection.remove(asker.name);
            refused.forgiven.remove(asker.name);
            if Some(refused.hint) == asker.hint {
                refused.in_all = Strikes::default();
                wiped = own;
            }
        }
        self.refused.retain(|refused| {
            !refused.by_connection.is_empty() || asker.now.duration_since(refused.in_all.at) < MEMORY
        });
        wiped
    }

    /// Counts a failed login. `is_password_good` says that the password had only just worked elsewhere.
    pub fn strike(&mut self, name: &str, hint: Hint, strikes: &Strikes, is_password_good: bool) {
        // Such a cluster lacks the account, and any number of them must not use up the last try.
        let lacks_account = is_password_good && !self.is_accepted(name);
        self.last.insert(name.into(), LastLogin::Failed);
        let position = self.refused.iter().position(|refused| refused.hint == hint).unwrap_or_else(|| {
            self.refused.push(RefusedPassword { hint, ..RefusedPassword::default() });
            self.refused.len() - 1
        });
        let refused = &mut self.refused[position];
        refused.by_connection.entry(name.into()).or_default().add(strikes);
        refused.forgiven.remove(name);
        if !lacks_account || refused.in_all.count() == 0 {
            refused.in_all.add(strikes);
        }
        if refused.in_all.count() >= MOST_STRIKES {
            refused.forgiven.clear();
        }
    }

    /// Allows these connections one more try, until one of those brings the account to its limit.
    pub fn forgive(&mut self, names: &[String]) {
        for refused in &mut self.refused {
            refused.forgiven.extend(names.iter().cloned());
        }
    }
}
