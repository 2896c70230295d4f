//! A connection to NATS that is kept up: each server in turn, with the secrets and certificates read afresh.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, Event};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::session::Session;
use crate::backoff::Backoff;
use crate::fabric::Unavailable;
use crate::secret::Login;
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A server that is silent for three of these is given up.
const PING_INTERVAL: Duration = Duration::from_millis(1500);

/// More than any subscription is ever sent before it is read, since the client drops what is beyond.
const SUBSCRIPTION_CAPACITY: usize = 1 << 16;

/// `None` while the first try to connect, or to reconnect, is under way.
type State = Option<Result<Arc<Session>, Unavailable>>;

#[derive(Default)]
pub struct Link(pub watch::Sender<State>);

impl Link {
    /// The connection, or why there is none.
    pub async fn session(&self) -> Result<Arc<Session>, Unavailable> {
        let is_settled = |state: &State| state.as_ref().is_some_and(|known| !known.as_ref().is_ok_and(|s| s.is_lost()));
        let state = self.0.subscribe().wait_for(is_settled).await.ok().and_then(|state| state.clone());
        state.unwrap_or_else(|| Err(closed()))
    }

    /// As [`Link::session`], but after a failure it tries again now, for one who knows that NATS is back.
    pub async fn insist(&self) -> Result<Arc<Session>, Unavailable> {
        self.0.send_if_modified(|state| {
            state.take_if(|known| known.as_ref().is_err_and(|why| *why != closed())).is_some()
        });
        self.session().await
    }

    /// Connects and reconnects. The client's own reconnection would send writes that were given up long before.
    pub async fn keep(&self, settings: &watch::Sender<Arc<Settings>>, role: &str) {
        let mut backoff = Backoff::brisk();
        let mut turn = fastrand::usize(..usize::from(u16::MAX));
        loop {
            let (settings, mut failures) = (settings.borrow().clone(), Vec::new());
            let servers = &settings.fabric.servers;
            for _ in 0..servers.len() {
                turn += 1;
                let server = &servers[turn % servers.len()];
                match connect(&settings, server, role).await {
                    Ok(session) => {
                        tracing::debug!(server, role, "connected to NATS");
                        let since = Instant::now();
                        self.0.send_replace(Some(Ok(session.clone())));
                        session.lost.cancelled().await;
                        self.0.send_replace(None);
                        backoff.reset_if_stable(since.elapsed());
                        failures.clear();
                        break;
                    }
                    Err(reason) => failures.push(format!("{server}: {reason}")),
                }
            }
            if !failures.is_empty() {
                failures.sort();
                self.0
                    .send_replace(Some(Err(Unavailable(format!("cannot connect to NATS at {}", failures.join("; "))))));
            }
            let mut state = self.0.subscribe();
            _ = tokio::time::timeout(backoff.fail(), state.changed()).await;
        }
    }

    /// Ends the connection. Call it once [`Link::keep`] has stopped.
    pub fn close(&self) {
        if let Some(Ok(session)) = self.0.send_replace(Some(Err(closed()))) {
            session.lost.cancel();
        }
    }
}

fn closed() -> Unavailable {
    Unavailable::because("the fabric has closed")
}

async fn connect(settings: &Settings, server: &str, role: &str) -> Result<Arc<Session>, String> {
    let (lost, complaint) = (CancellationToken::new(), Arc::new(parking_lot::Mutex::new(None)));
    let on_event = {
        let (lost, complaint) = (lost.clone(), complaint.clone());
        move |event| {
            match event {
                Event::Disconnected | Event::Closed | Event::LameDuckMode => lost.cancel(),
                Event::ServerError(error) => *complaint.lock() = Some(error.to_string()),
                _ => {}
            }
            std::future::ready(())
        }
    };
    let options = login(settings)
        .await?
        .name(format!("tapline {} ({role})", settings.gateway))
        .tls_client_config(tls::client_config(&settings.fabric.tls.clone().unwrap_or_default())?)
        .ignore_discovered_servers()
        .max_reconnects(1)
        .connection_timeout(CONNECT_TIMEOUT)
        .ping_interval(PING_INTERVAL)
        .subscription_capacity(SUBSCRIPTION_CAPACITY)
        .skip_subject_validation(true)
        .event_callback(on_event);
    let needs_tls = settings.fabric.tls.is_some() || server.starts_with("tls:");
    let options = if needs_tls { options.require_tls(true) } else { options.tls_optional() };
    let client = options.connect(server).await.map_err(|error| explain(&error))?;
    Ok(Arc::new(Session::new(client, lost, complaint)))
}

async fn login(settings: &Settings) -> Result<ConnectOptions, String> {
    if let Some(login) = &settings.login {
        let Login { username, password } = login.read()?;
        Ok(ConnectOptions::with_user_and_password(username, password.expose().into()))
    } else if let Some(token) = &settings.fabric.token_source {
        Ok(ConnectOptions::with_token(token.read()?.expose().into()))
    } else if let Some(file) = &settings.fabric.creds_file {
        let options = ConnectOptions::with_credentials_file(file).await;
        options.map_err(|error| format!("cannot use {} as a creds file: {error}", file.display()))
    } else {
        Ok(ConnectOptions::new())
    }
}

fn explain(error: &ConnectError) -> String {
    let cause = error.source().and_then(|source| source.downcast_ref()).map_or_else(|| error.to_string(), tls::explain);
    match error.kind() {
        ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
            "the login was refused; check fabric.credentials, fabric.token or fabric.creds_file".into()
        }
        // The advice for clusters names a key that the fabric does not have.
        _ if cause.contains("does not speak TLS") => "it does not speak TLS; use nats:// and no fabric.tls".into(),
        ConnectErrorKind::Tls => cause,
        _ if cause.contains("certificate") => cause,
        _ => format!("{cause} (check that it is running, and fabric.servers)"),
    }
}
