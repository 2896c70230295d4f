//! One password of an account, and the proof that it is still good.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::hint::{self, Hint, Mark};
use crate::message::now;
use crate::secret::Secret;

pub struct Password {
    secret: Secret,
    /// With the salt that it was made with.
    hint: Mutex<Option<(String, Hint)>>,
    /// On the last two connections that took it, the newer last. One is no proof, since its account may be a local one.
    acceptances: Mutex<Vec<Acceptance>>,
}

struct Acceptance {
    connection: String,
    at: Instant,
}

impl Password {
    pub fn new(secret: Secret) -> Arc<Self> {
        Arc::new(Self { secret, hint: Mutex::default(), acceptances: Mutex::default() })
    }

    pub fn is(&self, secret: &Secret) -> bool {
        self.secret == *secret
    }

    pub async fn hint(&self, salt: &str) -> Hint {
        let known = self.hint.lock().clone();
        if let Some((_, hint)) = known.filter(|(known_salt, _)| known_salt == salt) {
            return hint;
        }
        let hint = hint::hint(salt.into(), self.secret.clone()).await;
        *self.hint.lock() = Some((salt.into(), hint));
        hint
    }

    pub fn mark(&self, salt: &str) -> Mark {
        hint::mark(salt, &self.secret)
    }

    pub fn note_accepted(&self, connection: &str) {
        let mut acceptances = self.acceptances.lock();
        let previous = acceptances.drain(..).rfind(|earlier| earlier.connection != connection);
        acceptances.extend(previous);
        acceptances.push(Acceptance { connection: connection.into(), at: Instant::now() });
    }

    pub fn note_refused(&self) {
        self.acceptances.lock().clear();
    }

    pub fn was_accepted_since(&self, since: Instant, connection: &str) -> bool {
        self.acceptances.lock().iter().any(|acceptance| acceptance.connection == connection && acceptance.at >= since)
    }

    /// Whether two connections have taken it since then.
    pub fn is_proved_since(&self, since: Instant) -> bool {
        matches!(&self.acceptances.lock()[..], [older, _] if older.at >= since)
    }

    /// The latest time since which two connections have taken it.
    pub fn proved_at(&self) -> Option<Timestamp> {
        let [older, _] = &self.acceptances.lock()[..] else { return None };
        now().checked_sub(older.at.elapsed()).ok()
    }
}
