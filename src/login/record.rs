//! What is known of one account's logins, and the rule for who may send its password next. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::hint::{Hint, Mark, RefusedPasswords};

/// Hardened clusters lock an account at the third refusal in a row.
const MOST_STRIKES: u32 = 2;

/// A login that has had no answer for this long no longer keeps a second from starting.
const HEAD_START: Duration = Duration::from_millis(250);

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
    pub mark: Mark,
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
    /// The one connection that has taken it since. That does not end the row, since its account may be a local one.
    exception: Option<String>,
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
    pub mark: Mark,
    pub retry_delay: Duration,
    pub now: Timestamp,
}

/// What a connection that is not held may do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Let the pending logins end first.
    Wait,
    Go,
    /// It would use the account's last try, so all would pay if its cluster lacks the account or hangs. Better have
    /// the password checked where it has worked.
    Last(Standing),
}

/// What is known of a connection's own cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Working,
    Doubtful,
    /// It has refused this password.
    Refusing,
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
            && refused.exception.as_deref() != Some(asker.name)
            && let Some(reason) = refused.in_all.hold(asker)
        {
            let preface =
                if own.is_some() { "" } else { "not tried, since its account has failed on other connections: " };
            return Some(format!("{preface}{reason}"));
        }
        own.filter(|own| own.refusals > 0 || own.count() >= MOST_STRIKES)?.hold(asker)
    }

    pub fn turn(&self, asker: Asker) -> Turn {
        let refused = self.refused(asker.hint);
        let strikes = refused.map_or(0, |refused| refused.in_all.count());
        let tries_left = MOST_STRIKES.saturating_sub(strikes).max(1) as usize;
        let rivals = self
            .pending
            .iter()
            .filter(|(name, pending)| *name != asker.name && pending.until > asker.now && pending.mark == asker.mark);
        let ages: Vec<_> = rivals.map(|(_, pending)| asker.now.duration_since(pending.since)).collect();
        if ages.len() >= tries_left || ages.iter().any(|age| age.unsigned_abs() < HEAD_START) {
            return Turn::Wait;
        }
        if ages.len() + 1 < tries_left || self.is_exception(asker, asker.name) {
            return Turn::Go;
        }
        let is_forgiven = refused.is_some_and(|refused| refused.forgiven.contains(asker.name));
        Turn::Last(if self.is_accepted(asker.name) {
            Standing::Working
        } else if self.has_refused(asker, asker.name) && !is_forgiven {
            Standing::Refusing
        } else {
            Standing::Doubtful
        })
    }

    /// Whether the connection `name` has refused the asker's password, and not taken it since.
    pub fn has_refused(&self, asker: Asker, name: &str) -> bool {
        let strikes = self.refused(asker.hint).and_then(|refused| refused.by_connection.get(name));
        strikes.is_some_and(|strikes| strikes.refusals > 0)
    }

    /// Whether the connection `name` alone has taken the asker's password since it was refused.
    pub fn is_exception(&self, asker: Asker, name: &str) -> bool {
        self.refused(asker.hint).is_some_and(|refused| refused.exception.as_deref() == Some(name))
    }

    /// Returns the connection's strikes that this wipes out.
    pub fn accept(&mut self, asker: Asker) -> Option<Strikes> {
        self.last.insert(asker.name.into(), LastLogin::Accepted);
        let mut wiped = None;
        for refused in &mut self.refused {
            let own = refused.by_connection.remove(asker.name);
            let was_forgiven = refused.forgiven.remove(asker.name);
            if Some(refused.hint) != asker.hint {
                continue;
            }
            let is_second = refused.exception.take().is_some_and(|first| first != asker.name);
            if is_second || was_forgiven || own.is_some() || refused.in_all.refusals == 0 {
                refused.in_all = Strikes::default();
            } else {
                refused.exception = Some(asker.name.into());
            }
            wiped = own;
        }
        self.refused.retain(|refused| {
            !refused.by_connection.is_empty() || asker.now.duration_since(refused.in_all.at) < MEMORY
        });
        wiped
    }

    /// Stops counting the pending logins that began before their password was proved good.
    pub fn excuse_pending(&mut self, mark: Mark, proved_at: Timestamp) {
        self.pending.retain(|_, pending| pending.mark != mark || pending.since > proved_at);
    }

    /// Counts a failed login. `was_proved` says that the password had only just worked elsewhere.
    pub fn strike(&mut self, name: &str, hint: Hint, strikes: &Strikes, was_proved: bool) {
        self.last.insert(name.into(), LastLogin::Failed);
        let position = self.refused.iter().position(|refused| refused.hint == hint).unwrap_or_else(|| {
            self.refused.push(RefusedPassword { hint, ..RefusedPassword::default() });
            self.refused.len() - 1
        });
        let refused = &mut self.refused[position];
        refused.by_connection.entry(name.into()).or_default().add(strikes);
        refused.forgiven.remove(name);
        refused.exception.take_if(|exception| exception == name);
        // Such a cluster lacks the account, and any number of them must not use up the last try.
        if !was_proved || refused.in_all.count() == 0 {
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
