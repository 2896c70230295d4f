//! How a refused password is known again, without being stored.

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::Strikes;
use crate::message::Id;
use crate::secret::{Login, Secret};

const HASH_ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

/// Slow to compute, and too short to confirm a guess: just enough to notice that a password has changed.
pub type Hint = [u8; 4];

pub async fn hint(salt: String, password: Secret) -> Hint {
    let derive = move || {
        let mut hint = Hint::default();
        pbkdf2::derive(PBKDF2_HMAC_SHA256, HASH_ROUNDS, salt.as_bytes(), password.expose().as_bytes(), &mut hint);
        hint
    };
    tokio::task::spawn_blocking(derive).await.unwrap_or_default()
}

/// All that is stored of a password while its login is under way: enough to tell most passwords apart, and no more.
pub type Mark = u8;

pub fn mark(salt: &str, password: &Secret) -> Mark {
    Id::of(salt.as_bytes()).child(password.expose().as_bytes()).0 as Mark
}

/// The passwords of one account that have been refused, for `probe`, which runs apart from the gateway.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RefusedPasswords {
    pub(super) salt: String,
    /// Each with the connection that has refused it, or with none if it is in doubt on all.
    pub(super) hints: Vec<(Hint, Option<String>)>,
}

impl RefusedPasswords {
    /// Whether one more login could be the one that locks the account.
    pub async fn has(&self, connection: &str, login: &Login) -> bool {
        let applies = |(_, name): &&(Hint, Option<String>)| name.as_ref().is_none_or(|name| name == connection);
        let hints: Vec<_> = self.hints.iter().filter(applies).map(|(hint, _)| *hint).collect();
        !hints.is_empty() && hints.contains(&hint(self.salt.clone(), login.password.clone()).await)
    }
}

/// Refused logins as version 0.2 stored them, with their connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FormerRefusal {
    salt: String,
    hint: Hint,
    count: u32,
    at: Timestamp,
    reason: String,
}

impl FormerRefusal {
    /// `None` if it was another password that was refused.
    pub(super) async fn strikes(self, login: &Login) -> Option<Strikes> {
        let present = hint(format!("{}{}", self.salt, login.username), login.password.clone()).await;
        (present == self.hint).then(|| Strikes { refusals: self.count, ..Strikes::refusal(self.reason, self.at) })
    }
}
