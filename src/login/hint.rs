//! How a refused password is known again, without being stored.

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::Strikes;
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
