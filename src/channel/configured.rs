//! The life of a channel that is in the file: it is made if need be, and one gateway runs its rules and mirrors.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::bucket::Record;
use super::mirror::Mirror;
use super::{Channel, Channels, Error, rules};
use crate::backoff::Backoff;
use crate::config;

/// So many failures on a working fabric are the channel's own, and hold up the connections no longer.
const PATIENCE: u64 = 3;

/// Never returns. `preparing` is dropped once the rules cannot miss what is published.
pub async fn run(channels: Arc<Channels>, settings: config::Channel, preparing: TaskTrackerToken) {
    let (mut preparing, mut backoff, mut failures) = (Some(preparing), Backoff::brisk(), 0);
    loop {
        if let Some(channel) = prepare(&channels, &settings).await {
            preparing = None;
            channel.closed.run_until_cancelled(serve(&channels, &channel, &settings)).await;
        }
        failures += u64::from(channels.context.fabric.fault().borrow().is_none());
        preparing.take_if(|_| failures > PATIENCE);
        sleep(backoff.fail()).await;
    }
}

/// Reports why not, if it fails.
async fn prepare(channels: &Channels, settings: &config::Channel) -> Option<Arc<Channel>> {
    let (name, limits) = (&settings.name, settings.limits());
    let open = async {
        channels.bucket(name).amend(|known| Ok(Record { limits, ..known.unwrap_or_else(Record::new) })).await?;
        channels.get(name).await
    };
    let report = |error: Error| channels.context.status.part("channel", name).set_fault(Some(error.to_string()));
    let channel = open.await.map_err(report).ok()?;
    let fault = if settings.rules.is_empty() { None } else { rules::prepare(&channel, settings).await.err() };
    channel.report(rules::JOB, fault.as_ref().map(Error::to_string));
    fault.is_none().then_some(channel)
}

async fn serve(channels: &Arc<Channels>, channel: &Arc<Channel>, settings: &config::Channel) {
    if settings.rules.is_empty() && settings.mirrors.is_empty() {
        return std::future::pending().await;
    }
    loop {
        channel.part.gauge("active", 0);
        let lease = channel.context.fabric.lease(&rules::group_name(&channel.name)).await;
        channel.part.gauge("active", 1);
        let mut jobs = JoinSet::new();
        for mirror in &settings.mirrors {
            jobs.spawn(Mirror::new(channel.clone(), mirror.clone()).run(channels.clone()));
        }
        if !settings.rules.is_empty() {
            jobs.spawn(keep_applying(channel.clone(), settings.clone()));
        }
        lease.revoked.cancelled().await;
        jobs.shutdown().await;
        channel.forget_faults();
    }
}

async fn keep_applying(channel: Arc<Channel>, settings: config::Channel) {
    let mut backoff = Backoff::brisk();
    loop {
        let since = Instant::now();
        let result = async {
            rules::prepare(&channel, &settings).await?;
            rules::apply(&channel, &settings).await
        };
        channel.report(rules::JOB, result.await.err().map(|error| error.to_string()));
        backoff.reset_if_stable(since.elapsed());
        sleep(backoff.fail()).await;
    }
}
