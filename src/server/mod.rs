//! Everything that listens: health, the API, the JSON relay, the AMQP endpoint and the status page.

mod accounts;
mod caller;
mod channels;
mod control;
mod dead;
mod endpoint;
mod listener;
mod metrics;
mod page;
mod params;
mod publish;
mod refusal;
mod relay;
mod replay;
pub mod report;
mod stream;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_extractor_with_state, from_fn_with_state};
use axum::response::Response;
use axum::routing::{any, get, post};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::channel::Channels;
use crate::config::Config;
use crate::fabric::Context;
use crate::login::Gate;
use crate::secret::Secret;
use caller::{Admin, Caller};
use params::Params;
use refusal::Refusal;

/// How long consumers have to leave their groups when the gateway stops.
const FAREWELL: Duration = Duration::from_secs(2);

/// What to take from the file.
pub enum Reload {
    All,
    /// Only these connections, and only if their logins have changed.
    Logins(Vec<String>),
}

/// Asks the gateway to reload. The answer is what changed, or why nothing did.
pub type ReloadRequest = (Reload, oneshot::Sender<Result<Vec<String>, String>>);

pub struct Server {
    context: Context,
    pub channels: Arc<Channels>,
    logins: Arc<Gate>,
    config: Mutex<Arc<Config>>,
    accounts: accounts::Accounts,
    tls: Mutex<Option<tokio_rustls::TlsAcceptor>>,
    reloads: mpsc::Sender<ReloadRequest>,
    durable_links: endpoint::DurableLinks,
    /// The WebSocket sessions, which outlive their HTTP requests.
    sessions: TaskTracker,
    stop: CancellationToken,
}

impl Server {
    /// Call [`Server::apply`] before [`Server::serve`].
    pub fn new(
        context: Context,
        channels: Arc<Channels>,
        logins: Arc<Gate>,
        token: Secret,
        reloads: mpsc::Sender<ReloadRequest>,
    ) -> Arc<Self> {
        let stop = CancellationToken::new();
        Arc::new(Self {
            context,
            channels,
            logins,
            config: Mutex::default(),
            accounts: accounts::Accounts::new(token, stop.clone()),
            tls: Mutex::default(),
            reloads,
            durable_links: Default::default(),
            sessions: TaskTracker::new(),
            stop,
        })
    }

    /// Takes on a configuration, and reads the listener's certificate again. After an error nothing has changed.
    pub fn apply(&self, config: Arc<Config>) -> Result<(), String> {
        *self.tls.lock() = listener::acceptor(&config.http)?;
        self.accounts.apply(&config);
        *self.config.lock() = config;
        Ok(())
    }

    fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    /// Serves until [`Server::stop`], then gives consumers a moment to leave.
    pub async fn serve(self: Arc<Self>, listener: tokio::net::TcpListener) {
        self.stop.run_until_cancelled(listener::accept(listener, self.clone(), self.router())).await;
        self.sessions.close();
        _ = tokio::time::timeout(FAREWELL, self.sessions.wait()).await;
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    fn router(self: &Arc<Self>) -> Router {
        let behind_login = Router::new()
            .route("/api/status", get(report::status))
            .route("/api/replay", get(replay::replay))
            .route("/api/publish", post(publish::by_context))
            .route("/api/publish/{topic}", post(publish::on_topic))
            .route("/ws", any(relay::upgrade))
            .route("/ontapmsg", any(endpoint::upgrade))
            .merge(control::routes())
            .merge(dead::routes())
            .merge(channels::routes())
            .fallback(async || Refusal::missing("there is no such route"))
            .method_not_allowed_fallback(async || {
                Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
            })
            .layer(from_extractor_with_state::<Caller, _>(self.clone()));
        Router::new()
            .route("/healthz", get(report::healthz))
            .route("/readyz", get(report::readyz))
            .route("/metrics", get(metrics::metrics))
            .merge(page::routes())
            .merge(behind_login)
            .layer(from_fn_with_state(self.clone(), guard))
            .with_state(self.clone())
    }

    /// A request's whole body, within `max_request_size`.
    async fn body(&self, caller: &Caller, request: Request) -> Result<bytes::Bytes, Refusal> {
        let limit = self.config().http.max_request_size;
        axum::body::to_bytes(request.into_body(), limit.0 as usize).await.map_err(|_| {
            let reason = format!("the request is cut short, or over http.max_request_size ({limit})");
            caller.refuse(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason))
        })
    }
}

/// What is refused before any login is looked at.
async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Result<Response, Refusal> {
    let (config, peer) = (server.config(), request.extensions().get::<Arc<listener::Peer>>());
    let is_probe = matches!(request.uri().path(), "/healthz" | "/readyz" | "/metrics");
    let refusal = if caller::is_cross_origin(request.headers(), config.http.behind_proxy) {
        Refusal::new(StatusCode::FORBIDDEN, "a request from another Origin is refused")
    } else if peer.is_some_and(|peer| peer.is_over_limit) && !is_probe {
        let limit = config.http.max_connections;
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("http.max_connections ({limit}) are open; close some"))
    } else {
        return Ok(next.run(request).await);
    };
    peer.inspect(|peer| caller::audit_refusal("unknown", peer.address, &refusal));
    Err(refusal)
}
