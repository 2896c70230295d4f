//! The simulated cluster. It is no second server: it is a gateway's AMQP endpoint over a scratch fabric, fed by an
//! event generator.

mod events;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use tokio_util::sync::CancellationToken;

use crate::config::{Config, Rate};
use crate::fabric::Batch;
use crate::gateway::Gateway;
use crate::throttle::Throttle;

/// The simulated cluster's name in the demo's gateway.
pub const CONNECTION: &str = "demo";

pub struct SimulatedCluster(Gateway);

/// Writes a configuration file, and returns what loads it. The environment's settings are for real gateways.
fn scratch_config(
    file: &Path,
    text: &str,
    listen: Option<SocketAddr>,
) -> anyhow::Result<impl Fn() -> anyhow::Result<Config> + use<>> {
    std::fs::write(file, text)?;
    let file = file.to_owned();
    Ok(move || {
        let mut config = Config::load_alone(&file)?;
        config.data_dir = file.with_extension("data");
        config.http.listen = listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        Ok(config)
    })
}

/// What loads the configuration of a gateway that bridges the simulated cluster.
pub fn gateway_config(
    scratch: &Path,
    cluster: SocketAddr,
) -> anyhow::Result<impl Fn() -> anyhow::Result<Config> + use<>> {
    let text = include_str!("gateway.toml").replace("CLUSTER", &cluster.to_string());
    let text = text + include_str!("../../config/open-alerts.toml");
    scratch_config(&scratch.join("tapline.toml"), &text, None)
}

impl SimulatedCluster {
    /// Listens on `listen`, or on any port of the loopback address.
    pub async fn start(scratch: &Path, listen: Option<SocketAddr>) -> anyhow::Result<Self> {
        let load = scratch_config(&scratch.join("cluster.toml"), include_str!("cluster.toml"), listen)?;
        Gateway::start(load()?).await.map(Self)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Serves until `stop`, and emits events once `ready`.
    pub async fn run(self, rate: Rate, ready: impl Future<Output = ()>, stop: CancellationToken) {
        let fabric = self.0.context.fabric.clone();
        let emit = async {
            ready.await;
            let (mut events, mut throttle) = (events::Generator::default(), Throttle::smooth(rate.0));
            loop {
                let messages = (0..throttle.take(1000).await).map(|_| events.next_message()).collect();
                fabric.publish_patiently(&Batch { messages, skip_sync: true, ..Batch::default() }.into()).await;
            }
        };
        let no_reload = || anyhow::bail!("the simulated cluster has nothing to reload");
        tokio::join!(stop.run_until_cancelled(emit), self.0.run(no_reload, stop.clone()));
    }
}
