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

/// Never returns. `preparing` is dropped once the rules cannot miss what is published.
pub async fn run(channels: Arc<Channels>, settings: config::Channel, preparing: TaskTrackerToken) {
    let (mut preparing, mut backoff, mut failures) = (Some(preparing), Backoff::brisk(), 0_u64);
    loop {
        match prepare(&channels, &settings).await {
            Ok(channel) => {
                preparing = None;
                channel.closed.run_until_cancelled(serve(&channels, &channel, &settings)).await;
            }
            Err(error) => {
                // A lasting fault of its own holds up nothing else.
                failures += u64::from(channels.context.fabric.fault().borrow().is_none());
                preparing.take_if(|_| failures > 3);
                channels.context.status.part("channel", &settings.name).set_fault(Some(error.to_string()));
            }
        }
        sleep(backoff.fail()).await;
    }
}

async fn prepare(channels: &Channels, settings: &config::Channel) -> Result<Arc<Channel>, Error> {
    let limits = settings.limits();
    channels.bucket(&settings.name).amend(|known| Ok(Record { limits, ..known.unwrap_or_else(Record::new) })).await?;
    let channel = channels.get(&settings.name).await?;
    channel.forget_faults();
    if !settings.rules.is_empty() {
        rules::prepare(&channel, settings).await?;
    }
    Ok(channel)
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
