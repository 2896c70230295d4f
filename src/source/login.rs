//! Keeps tapline from locking an account: a refused secret gets one more try, much later, and then none.

use std::num::NonZeroU32;
use std::time::Duration;

use aws_lc_rs::pbkdf2;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::message::{Id, now};
use crate::secret::Login;

const HASH_ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    salt: String,
    /// Slow to compute, and too short to confirm a guess: just enough to notice that the secret has changed.
    hint: [u8; 4],
    count: u32,
    at: Timestamp,
    reason: String,
}

async fn hint(salt: &str, login: &Login) -> [u8; 4] {
    let (salt, password) = (format!("{salt}{}", login.username), login.password.clone());
    let derive = move || {
        let mut hint = [0; 4];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            HASH_ROUNDS,
            salt.as_bytes(),
            password.expose().as_bytes(),
            &mut hint,
        );
        hint
    };
    tokio::task::spawn_blocking(derive).await.unwrap_or_default()
}

impl Refusal {
    /// The record of `login` being refused now, after `earlier` refusals of the same secret.
    pub async fn new(login: &Login, earlier: Option<Self>, reason: String) -> Self {
        if let Some(earlier) = earlier {
            return Self { count: earlier.count.saturating_add(1), at: now(), reason, ..earlier };
        }
        let salt = Id::unique().to_string();
        Self { hint: hint(&salt, login).await, salt, count: 1, at: now(), reason }
    }

    pub async fn is_of(&self, login: &Login) -> bool {
        hint(&self.salt, login).await == self.hint
    }

    /// When the same secret may be tried again, if ever.
    pub fn retry_at(&self, delay: Duration) -> Option<Timestamp> {
        self.at.checked_add(delay).ok().filter(|_| self.count == 1)
    }

    pub fn explain(&self, delay: Duration) -> String {
        let then = self.retry_at(delay).map_or("no more tries".into(), |time| format!("one more try at {time:.0}"));
        format!(
            "{}. To keep the account from locking there will be {then}, \
             unless the password changes or you run `tapline connection retry`",
            self.reason
        )
    }
}
