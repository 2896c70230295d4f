//! `tapline probe`.

mod attach;
mod logins;
mod report;
mod walk;

use futures_util::StreamExt;

use super::{Client, Target, Usage, print};
use crate::config::{Config, Connection};
use crate::store::ADDRESS_FILE;

/// How many hosts are tried at once.
const AT_ONCE: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// A connection's name; all that are enabled unless given
    connection: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<()> {
    let config = Config::load(&target.config)?;
    let connections = chosen(&config, args.connection.as_deref())?;
    let has_gateway = target.url.is_some() || config.data_dir.join(ADDRESS_FILE).exists();
    let logins = logins::Logins::new(has_gateway.then(|| Client::new(target).ok()).flatten());
    let hosts = connections.iter().flat_map(|&settings| settings.endpoints.iter().map(move |host| (settings, host)));
    let walks = hosts.map(|(settings, host)| walk::walk(&config, settings, host, &logins));
    let (mut walks, mut probes) = (futures_util::stream::iter(walks).buffered(AT_ONCE), Vec::new());
    while let Some(probe) = walks.next().await {
        if !args.json {
            print::lines(probe.lines()).await?;
        }
        probes.push(probe);
    }
    let failures: Vec<_> =
        probes.iter().filter_map(|probe| Some(format!("{} ({})", probe.connection, probe.failed_step?))).collect();
    if args.json {
        print::json(&serde_json::json!({ "ok": failures.is_empty(), "probes": probes })).await?;
    }
    let (failed, all) = (failures.len(), probes.len());
    anyhow::ensure!(failures.is_empty(), "{failed} of {all} did not pass: {}", failures.join(", "));
    Ok(())
}

fn chosen<'a>(config: &'a Config, name: Option<&str>) -> Result<Vec<&'a Connection>, Usage> {
    let is_chosen = |connection: &&Connection| name.map_or(connection.enabled, |name| name == connection.name);
    let chosen: Vec<_> = config.connections.iter().filter(is_chosen).collect();
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let names: Vec<_> = config.connections.iter().map(|connection| connection.name.as_str()).collect();
    Err(Usage(match name {
        Some(name) => format!("there is no connection named {name:?}; the file has {names:?}"),
        None => format!("{} has no enabled [[connection]] to probe", config.file.display()),
    }))
}
