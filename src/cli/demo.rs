//! `tapline demo`.

use std::net::SocketAddr;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::client::{Client, local_url};
use super::print::{self, Format};
use super::signals;
use super::sub::Subscriber;
use crate::config::{Log, Period, Rate};
use crate::demo::{self, SimulatedCluster};
use crate::gateway::Gateway;

#[derive(clap::Args)]
pub struct Args {
    /// Events a second
    #[arg(long, default_value = "2")]
    rate: Rate,
    /// Stop after this long, such as 10s
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<Period>,
    /// Run only the simulated cluster, on this address, for a gateway of your own. Its login is demo, password demo
    #[arg(long, value_name = "ADDRESS")]
    cluster: Option<SocketAddr>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (stop, scratch) = (signals::stop_token()?, tempfile::Builder::new().prefix("tapline-demo-").tempdir()?);
    args.duration.inspect(|duration| signals::stop_after(duration.0, &stop));
    let level = if args.cluster.is_some() { "info" } else { "warn" };
    let _logs = crate::logging::start(&Log { level: level.into(), ..Log::default() })?;
    let cluster = SimulatedCluster::start(scratch.path(), args.cluster).await?;
    if args.cluster.is_some() {
        cluster.run(args.rate, std::future::ready(()), stop).await;
        return Ok(());
    }

    let load = demo::gateway_config(scratch.path(), cluster.address())?;
    let gateway = Gateway::start(load()?).await?;
    let (url, token, status) =
        (local_url(gateway.address, false)?, gateway.token.clone(), gateway.context.status.clone());
    print::note(format_args!(
        "a simulated cluster at ws://{}/ontapmsg feeds a gateway. Ctrl-C stops both.\n\
         Status page:  {url}#token={}\n\
         Commands:     tapline status --config {}\n",
        cluster.address(),
        token.expose(),
        load()?.file.display()
    ));
    // Each stops after the one that depends on it.
    let (stop_gateway, stop_cluster) = (CancellationToken::new(), CancellationToken::new());
    let tail = async {
        let subscriber = Subscriber::new(json!({ "topics": ["ontap.>"], "from": "start" }), Format::Table, stop);
        let _then = stop_gateway.drop_guard_ref();
        subscriber.run(|| Client::at(url.clone(), &token, None)).await
    };
    let bridge = async {
        gateway.run(&load, stop_gateway.clone()).await;
        stop_cluster.cancel();
    };
    let attached = async {
        while !status.connection(demo::CONNECTION).report().is_ready() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::join!(tail, bridge, cluster.run(args.rate, attached, stop_cluster.clone())).0
}
