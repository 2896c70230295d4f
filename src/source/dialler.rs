//! One round of tries over a connection's hosts, under the rule for refused logins.

use std::time::Duration;

use super::Shared;
use super::login::Refusal;
use crate::amqp::dial::{Dialled, Failure, dial};
use crate::message::now;
use crate::secret::Login;
use crate::status::ConnectionState;

/// How often a refused password is read again, to see whether it has changed.
const SECRET_POLL: Duration = Duration::from_secs(1);

pub struct Dialler<'a> {
    shared: &'a Shared,
    /// Whether an operator has asked for a login whatever was refused. It lasts until one is answered.
    is_forced: bool,
    /// The host that the next round starts with.
    pub first_host: usize,
    /// Logins in a row that the server hung up on. One may be the network; two are taken for a refusal.
    hang_ups: u32,
    /// The last login that was let in, and how often it had been refused before.
    admitted: Option<(Login, Option<Refusal>)>,
}

impl<'a> Dialler<'a> {
    pub fn new(shared: &'a Shared, is_forced: bool) -> Self {
        Self { shared, is_forced, first_host: 0, hang_ups: 0, admitted: None }
    }

    /// The host that answered and its connection, or why none did. After a refusal it waits, and tries again.
    pub async fn dial(&mut self) -> Result<(usize, Dialled), String> {
        let Shared { settings, recorder, .. } = self.shared;
        'round: loop {
            let login = self.permitted_login().await?;
            let mut reasons = Vec::new();
            for host in (0..settings.endpoints.len()).map(|turn| (self.first_host + turn) % settings.endpoints.len()) {
                let error = match dial(settings, &settings.endpoints[host], login.as_ref()).await {
                    Ok(dialled) => {
                        (self.is_forced, self.hang_ups) = (false, 0);
                        self.admitted = login.map(|login| (login, recorder.refusal()));
                        recorder.change(|record| record.refusal = None);
                        return Ok((host, dialled));
                    }
                    Err(error) => error,
                };
                self.hang_ups += u32::from(error.failure == Failure::Unanswered);
                // The hosts share their accounts, so the others are not tried.
                if let Some(login) = login.as_ref().filter(|_| error.failure == Failure::Refused || self.hang_ups > 1) {
                    // Hang-ups may yet be the network's, so they never use up the last try.
                    let earlier = recorder.refusal().filter(|_| error.failure == Failure::Refused);
                    self.record_refusal(login, earlier, error.to_string()).await;
                    continue 'round;
                }
                reasons.push(error.to_string());
            }
            return Err(reasons.join("; "));
        }
    }

    /// For a server that refuses a login only after its open.
    pub async fn refused_after_all(&mut self, reason: &str) {
        if let Some((login, earlier)) = self.admitted.take() {
            self.record_refusal(&login, earlier, reason.into()).await;
        }
    }

    async fn record_refusal(&mut self, login: &Login, earlier: Option<Refusal>, reason: String) {
        let refusal = Refusal::new(login, earlier, reason).await;
        (self.is_forced, self.hang_ups) = (false, 1);
        self.shared.recorder.change(|record| record.refusal = Some(refusal));
        self.shared.recorder.saved_within(SECRET_POLL).await;
    }

    /// Waits until a login is allowed, and returns it.
    async fn permitted_login(&self) -> Result<Option<Login>, String> {
        let Shared { settings, recorder, status, .. } = self.shared;
        let login = settings.read_login()?;
        let (Some(refused), Some(refusal)) = (&login, recorder.refusal()) else { return Ok(login) };
        let delay = settings.auth_retry_delay.0;
        if refusal.is_of(refused).await {
            loop {
                let wait =
                    refusal.retry_at(delay).map(|time| now().duration_until(time).try_into().unwrap_or(Duration::ZERO));
                if self.is_forced || wait == Some(Duration::ZERO) {
                    return Ok(login);
                }
                status.set(ConnectionState::LoginRefused, Some(refusal.explain(delay)), Some("error"));
                tokio::time::sleep(wait.unwrap_or(SECRET_POLL).min(SECRET_POLL)).await;
                if settings.read_login().is_ok_and(|current| current != login) {
                    break;
                }
            }
        }
        recorder.change(|record| record.refusal = None);
        settings.read_login()
    }
}
