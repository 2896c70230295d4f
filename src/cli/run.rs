//! `tapline run`.

use std::net::SocketAddr;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::{Usage, signals};
use crate::config::{Config, Log, LogFormat};
use crate::gateway::Gateway;
use crate::server::Reload;

#[derive(clap::Args)]
pub struct Args {
    /// In place of http.listen
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// In place of log.level
    #[arg(long, value_name = "LEVEL", env = "RUST_LOG")]
    log_level: Option<String>,
    /// In place of log.format
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

pub async fn run(args: Args, file: &Path) -> anyhow::Result<()> {
    let (stop, mut hangups) = (signals::stop_token()?, signal(SignalKind::hangup())?);
    // Unhandled, a limit on file size would kill the process where it should fail a write.
    let _file_size = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let level = args.log_level.filter(|level| !level.is_empty());
    level
        .as_deref()
        .map(Log::levels)
        .transpose()
        .map_err(|reason| Usage(format!("--log-level or RUST_LOG: {reason}")))?;
    let load = || {
        let mut config = Config::load(file)?;
        config.http.listen = args.listen.unwrap_or(config.http.listen);
        config.log.level = level.clone().unwrap_or(config.log.level);
        config.log.format = args.log_format.unwrap_or(config.log.format);
        anyhow::Ok(config)
    };
    let config = load()?;
    let _logs = crate::logging::start(&config.log)?;
    // The usual soft limit of 1024 files is less than a fleet and its consumers need.
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let gateway = Gateway::start(config).await?;
    let reloads = gateway.reloads.clone();
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            _ = reloads.try_send((Reload::All, tokio::sync::oneshot::channel().0));
        }
    });
    gateway.run(load, stop).await;
    Ok(())
}
