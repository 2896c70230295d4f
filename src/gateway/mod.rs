//! Starts, reloads and stops the parts.

mod connection;
mod events;
mod parts;
mod tasks;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::channel::Channels;
use crate::config::{Config, Http, Log};
use crate::fabric::Context;
use crate::login::Gate;
use crate::secret::Secret;
use crate::server::{Reload, ReloadRequest, Server};
use crate::status::Status;
use crate::store::{ADDRESS_FILE, DataDir};
use parts::Parts;

/// How long the parts have to stop. With the steps after it, a stop takes under ten seconds.
const STOP_DEADLINE: Duration = Duration::from_secs(7);
const LAST_STEP: Duration = Duration::from_secs(1);

pub struct Gateway {
    /// Where it listens.
    pub address: SocketAddr,
    pub token: Secret,
    pub context: Context,
    /// Takes requests to reload.
    pub reloads: mpsc::Sender<ReloadRequest>,
    requests: mpsc::Receiver<ReloadRequest>,
    config: Arc<Config>,
    parts: Parts,
    server: Arc<Server>,
    served: oneshot::Receiver<()>,
    events: (JoinHandle<()>, CancellationToken),
    chores: JoinSet<()>,
    data_dir: DataDir,
}

impl Gateway {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let (data_dir, listen) = (DataDir::lock(&config.data_dir)?, config.http.listen);
        let listener = TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen} (http.listen)"))?;
        let (address, token, config) = (listener.local_addr()?, data_dir.admin_token()?, Arc::new(config));
        // Clients fall back on the file's address, so a full disk need not stop the start.
        _ = std::fs::write(data_dir.path().join(ADDRESS_FILE), address.to_string());

        let (status, events) = Status::new();
        let context = Context::open(&config, status).await?;
        let (stop_events, groups, mut chores) = (CancellationToken::new(), context.groups.clone(), JoinSet::new());
        let events = (tokio::spawn(events::publish(context.clone(), events, stop_events.clone())), stop_events);
        chores.spawn(events::watch_fabric(context.clone()));
        chores.spawn(async move { groups.keep().await });

        let (channels, (reloads, requests)) = (Channels::open(&config, context.clone()), mpsc::channel(8));
        let logins = Gate::new(context.fabric.clone());
        let server = Server::new(context.clone(), channels.clone(), logins.clone(), token.clone(), reloads.clone());
        server.apply(config.clone()).map_err(anyhow::Error::msg)?;
        let mut parts = Parts::new(context.clone(), channels, logins);
        parts.apply(&config).await;
        _ = timeout(LAST_STEP, parts.prepared()).await;
        let served = serve_apart(server.clone(), listener)?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), %address, data_dir = %config.data_dir.display(), "started");
        Ok(Self { address, token, context, reloads, requests, config, parts, server, served, events, chores, data_dir })
    }

    /// Runs until `stop`, calling `load` for each reload. Then it finishes what is in flight.
    pub async fn run(mut self, load: impl Fn() -> anyhow::Result<Config>, stop: CancellationToken) {
        while let Some(Some((scope, reply))) = stop.run_until_cancelled(self.requests.recv()).await {
            let loaded = load().map_err(|error| format!("{error:#}"));
            let result = match scope {
                Reload::All => {
                    let result = self.reload(loaded).await;
                    match &result {
                        Ok(changes) => log_reload(changes),
                        Err(reason) => tracing::error!(reason, "not reloaded; the old configuration stays"),
                    }
                    result
                }
                Reload::Logins(connections) => self.reload_logins(loaded, connections).await,
            };
            _ = reply.send(result);
        }
        tracing::info!("stopping");
        drop(self.requests);
        let stop_parts = async {
            self.parts.stop().await;
            self.server.stop();
            _ = self.served.await;
        };
        if timeout(STOP_DEADLINE, stop_parts).await.is_err() {
            tracing::warn!("some parts did not stop in time; what they had not settled will come again");
        }
        self.events.1.cancel();
        _ = timeout(LAST_STEP / 2, self.events.0).await;
        self.chores.abort_all();
        _ = timeout(2 * LAST_STEP, self.context.fabric.close()).await;
        _ = std::fs::remove_file(self.data_dir.path().join(ADDRESS_FILE));
        tracing::info!("stopped");
    }

    /// Everything that can fail comes before anything changes.
    async fn reload(&mut self, loaded: Result<Config, String>) -> Result<Vec<String>, String> {
        let config = Arc::new(loaded?);
        if let Some(what) = needs_restart(&self.config, &config) {
            return Err(format!("a change to {what} needs a restart"));
        }
        self.server.apply(config.clone())?;
        let old = std::mem::replace(&mut self.config, config.clone());
        _ = crate::logging::set_levels(&config.log.level);
        self.context.fabric.reconfigure(&config).await;
        let mut changes = self.parts.apply(&config).await;
        _ = timeout(LAST_STEP, self.parts.prepared()).await;
        let tables = [
            ("users", old.users != config.users),
            ("fabric", old.fabric != config.fabric),
            ("log", old.log != config.log),
        ];
        changes.extend(tables.iter().filter(|(_, differs)| *differs).map(|(table, _)| format!("{table}: changed")));
        Ok(changes)
    }

    /// Of these connections, restarts those whose login is no longer the file's, and returns their names.
    async fn reload_logins(
        &mut self,
        loaded: Result<Config, String>,
        names: Vec<String>,
    ) -> Result<Vec<String>, String> {
        let file = loaded.map_err(|reason| format!("the password must come from the file, and {reason}"))?;
        let mut config = Config::clone(&self.config);
        let mut changed = Vec::new();
        for running in config.connections.iter_mut().filter(|running| names.contains(&running.name)) {
            let in_file = file.connections.iter().find(|in_file| in_file.name == running.name);
            let in_file = in_file.ok_or_else(|| format!("{} has left the file; run `tapline reload`", running.name))?;
            if in_file.login != running.login {
                running.clone_from(in_file);
                changed.push(running.name.clone());
            }
        }
        if !changed.is_empty() {
            let config = Arc::new(config);
            self.server.apply(config.clone())?;
            log_reload(&self.parts.apply_connections(&config).await);
            self.config = config;
        }
        Ok(changed)
    }
}

fn log_reload(changes: &[String]) {
    tracing::info!(changes = changes.join(", "), "reloaded");
}

/// Threads for a runtime that may use one in `share` of the cores. More than a few would only cost memory and wake-ups.
pub fn worker_threads(share: usize) -> usize {
    std::thread::available_parallelism().map_or(1, |cores| (cores.get() / share).clamp(1, 4))
}

fn needs_restart(old: &Config, new: &Config) -> Option<&'static str> {
    let mut fabric = new.fabric.clone();
    (fabric.max_age, fabric.max_size, fabric.when_full) =
        (old.fabric.max_age, old.fabric.max_size, old.fabric.when_full);
    let tls = if new.http.tls.is_some() == old.http.tls.is_some() { &old.http.tls } else { &new.http.tls };
    let differences = [
        (new.data_dir != old.data_dir, "data_dir"),
        (Http { tls: tls.clone(), ..new.http.clone() } != old.http, "[http], other than its certificate,"),
        (fabric != old.fabric, "[fabric], other than max_age, max_size and when_full,"),
        (Log { level: old.log.level.clone(), ..new.log.clone() } != old.log, "[log], other than its level,"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}

/// Serves on threads of their own, at a lower priority, so that no crowd of consumers can slow the intake.
fn serve_apart(server: Arc<Server>, listener: TcpListener) -> anyhow::Result<oneshot::Receiver<()>> {
    // Only Linux gives each thread its own priority.
    let give_way = || _ = cfg!(target_os = "linux").then(|| rustix::process::nice(10));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder
        .enable_all()
        .thread_name("server")
        .worker_threads(worker_threads(1))
        .on_thread_start(give_way)
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _inside = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    let (done, served) = oneshot::channel();
    std::thread::Builder::new().name("listener".into()).spawn(move || {
        runtime.block_on(server.serve(listener));
        _ = done.send(());
    })?;
    Ok(served)
}
