//! `tapline health`.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::Method;

use super::{Client, Target, print};
use crate::secret::Secret;
use crate::server::report::HealthReport;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Ask only whether the process works, and not whether the fabric takes writes
    #[arg(long, conflicts_with = "all")]
    alive: bool,
    /// Also require every wanted receiver to be attached
    #[arg(long)]
    all: bool,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<()> {
    let client = Client::with_token(target, Some(Secret::default()))?;
    let request = client.request(Method::GET, &[if args.alive { "healthz" } else { "readyz" }]);
    // Not `Client::send`: a 503 carries the report too.
    let response = request.query(&[("scope", args.all.then_some("all"))]).timeout(PATIENCE).send().await;
    let response = response.map_err(|error| {
        let place = error.url().map(|url| format!(" at {}", url.authority())).unwrap_or_default();
        anyhow!("the gateway does not answer{place}: {}", anyhow::Error::from(error).root_cause())
    })?;
    let is_well = response.status().is_success();
    let report: HealthReport = response.json().await.context("what answers there is not a tapline gateway")?;
    let faults = report.parts.into_iter().filter(|part| !part.ok).map(|part| {
        let reason = part.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        format!("{} {}: {}{reason}", part.kind, part.name, part.state)
    });
    let printed = print::lines(std::iter::once(report.status).chain(faults)).await;
    ensure!(is_well, "the gateway is not ready");
    printed
}
