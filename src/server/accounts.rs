//! Who may log in, and the limit on guessing.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::Refusal;
use crate::config::{Config, Http, User};
use crate::message::Id;
use crate::secret::Secret;
use crate::throttle::Throttle;

/// From one address, for one name: this many wrong passwords at once, and as many again each minute.
const GUESSES_A_MINUTE: u64 = 10;

/// From one address, as above: names to start guessing at. So one address cannot fill the table, and shut all others out.
const NAMES_A_MINUTE: u64 = 100;
const MOST_GUESSERS: usize = 10_000;

pub struct Account {
    pub user: User,
    /// Fires when a reload changes or removes the user, or the gateway stops. Whatever is open for it must end.
    pub ended: CancellationToken,
    pub subscriptions: Arc<Semaphore>,
    pub publishing: Mutex<Throttle>,
}

pub enum Proof {
    Token(Secret),
    Password(String, Secret),
}

impl Proof {
    /// Reads `Bearer TOKEN` or `Basic BASE64`.
    pub fn parse(scheme: &str, value: &str) -> Option<Self> {
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Self::Token(Secret::new(value.trim())));
        }
        let value = Some(value.trim()).filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let pair = BASE64_STANDARD.decode(value).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(value)).ok()?;
        let (name, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
        Some(Self::Password(name.into(), Secret::new(password)))
    }
}

pub struct Accounts {
    token: Secret,
    stop: CancellationToken,
    by_name: Mutex<HashMap<String, Arc<Account>>>,
    /// What is left for each address and name, and under no name for each address.
    guesses: Mutex<HashMap<(IpAddr, Option<Id>), Throttle>>,
}

impl Accounts {
    pub fn new(token: Secret, stop: CancellationToken) -> Self {
        Self { token, stop, by_name: Mutex::default(), guesses: Mutex::default() }
    }

    /// Takes on the file's users. Those that have not changed keep what they have open.
    pub fn apply(&self, config: &Config) {
        let mut by_name = self.by_name.lock();
        let mut old = std::mem::take(&mut *by_name);
        for user in config.users.iter().cloned().chain([User::token_holder()]) {
            let kept = old.extract_if(|_, account| account.user == user).next().map(|(_, account)| account);
            by_name.insert(user.name.clone(), kept.unwrap_or_else(|| self.open(user, &config.http)));
        }
        old.values().for_each(|account| account.ended.cancel());
    }

    fn open(&self, user: User, http: &Http) -> Arc<Account> {
        Arc::new(Account {
            user,
            ended: self.stop.child_token(),
            subscriptions: Semaphore::new(http.max_subscriptions.get().min(Semaphore::MAX_PERMITS)).into(),
            publishing: Throttle::new(http.max_publish_rate.0, Duration::from_secs(1)).into(),
        })
    }

    /// The name of a user that exists, for the audit log. Any other name may be a password in the wrong field.
    pub fn known_name(&self, proof: Option<&Proof>) -> String {
        match proof {
            Some(Proof::Password(name, _)) if self.by_name.lock().contains_key(name) => name.clone(),
            _ => "unknown".into(),
        }
    }

    pub fn log_in(&self, address: IpAddr, proof: &Proof) -> Result<Arc<Account>, Refusal> {
        let named = |name: &str| self.by_name.lock().get(name).cloned();
        let (name, account) = match proof {
            // No limit can shut the token out, since it is too long to guess.
            Proof::Token(token) => match named(&User::token_holder().name).filter(|_| *token == self.token) {
                Some(account) => return Ok(account),
                None => ("", None),
            },
            Proof::Password(name, password) => {
                let account = named(name);
                let secret = account.as_ref().and_then(|account| account.user.secret.read().ok());
                let is_right = secret.as_ref().unwrap_or(&self.token) == password && secret.is_some();
                (name.as_str(), account.filter(|_| is_right))
            }
        };
        let (mut guesses, key) = (self.guesses.lock(), (address, Some(Id::of(name.as_bytes()))));
        if guesses.len() >= MOST_GUESSERS {
            guesses.retain(|key, left| left.available() < allowance(key.1));
        }
        let is_crowded = guesses.len() >= MOST_GUESSERS
            || guesses.get_mut(&(address, None)).is_some_and(|left| left.available() == 0);
        if guesses.get_mut(&key).map_or(is_crowded, |left| left.available() == 0) {
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many failed logins; wait a minute"));
        }
        account.ok_or_else(|| {
            for key in (!guesses.contains_key(&key)).then_some((address, None)).into_iter().chain([key]) {
                let fresh = || Throttle::new(allowance(key.1) as f64 / 60.0, Duration::from_secs(60));
                guesses.entry(key).or_insert_with(fresh).spend(1);
            }
            Refusal::new(StatusCode::UNAUTHORIZED, "the token, or the user name and password, is wrong")
        })
    }
}

fn allowance(name: Option<Id>) -> u64 {
    if name.is_some() { GUESSES_A_MINUTE } else { NAMES_A_MINUTE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_invents_names_shuts_no_other_out() {
        let accounts = Accounts::new(Secret::new("token"), CancellationToken::new());
        let status = |address: [u8; 4], name: usize| {
            let proof = Proof::Password(name.to_string(), Secret::new("guess"));
            accounts.log_in(address.into(), &proof).err().unwrap().status
        };
        let refused = (0..2 * MOST_GUESSERS).filter(|&name| status([10, 0, 0, 1], name) == 429).count();
        assert!(refused > MOST_GUESSERS);
        assert_eq!(status([10, 0, 0, 2], 0), 401);
    }
}
