//! Runs one connection and its pipelines, for as long as this gateway holds its lease.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::{Connection, Receiver};
use crate::fabric::{Context, patiently};
use crate::pipeline::{Pipeline, Router};
use crate::source::{self, Budget, Source};
use crate::status::{ConnectionState, ReceiverState, ReceiverStatus};

/// How long pipelines have, after their links have gone, to store what they hold.
const LAST_WRITES: Duration = Duration::from_secs(1);

/// A panic stops only its own connection or receiver, and health must not go on calling that one fine.
const BUG: &str = "it stopped on an internal error; please report the message on standard error";

/// What the gateway may hold of deliveries that are not yet stored. More would only lengthen the queue.
const BUDGET: usize = 8 << 20;

/// The same for `BE` receivers, which must ride out a slow spell without holding the cluster back.
const BEST_EFFORT_BUDGET: usize = 48 << 20;

const HOLDER_POLL: Duration = Duration::from_millis(500);

/// What every connection of a gateway is run with.
#[derive(Clone)]
pub struct Runner {
    pub context: Context,
    budget: Budget,
    best_effort_budget: Budget,
}

impl Runner {
    pub fn new(context: Context) -> Self {
        Self { context, budget: Budget::of(BUDGET), best_effort_budget: Budget::of(BEST_EFFORT_BUDGET) }
    }

    pub async fn run(self, settings: Connection, receivers: watch::Receiver<Vec<Receiver>>, stop: CancellationToken) {
        let (fabric, key) = (&self.context.fabric, source::key(&settings.name));
        let status = self.context.status.connection(&settings.name);
        let take_over = async || {
            // Only a connection that another gateway has is fine without this one.
            let report_waiting = async {
                loop {
                    let is_held = fabric.holders().await.contains_key(&key);
                    status.set(
                        if is_held { ConnectionState::Standby } else { ConnectionState::Connecting },
                        None,
                        None,
                    );
                    tokio::time::sleep(HOLDER_POLL).await;
                }
            };
            let lease = tokio::select! { biased; lease = fabric.lease(&key) => lease, never = report_waiting => never };
            let recall = patiently(async || Ok((fabric.memory().recall(&key).await?, fabric.identity().await?)));
            lease.revoked.run_until_cancelled(recall).await.map(|recalled| (lease, recalled))
        };
        while let Some(taken) = stop.run_until_cancelled(take_over()).await {
            let Some((lease, (record, identity))) = taken else { continue };
            status.set(ConnectionState::Connecting, None, None);
            let (pipelines, abandon, leave) = (TaskTracker::new(), CancellationToken::new(), stop.child_token());
            let start_pipeline = self.pipeline_starter(&settings, identity, pipelines.clone(), abandon.clone());
            let (receivers, record) = (receivers.clone(), record.unwrap_or_default());
            let source = Source {
                settings: settings.clone(),
                receivers,
                record,
                status: status.clone(),
                budget: self.budget.clone(),
                start_pipeline,
            };
            let watch_lease = async {
                leave.run_until_cancelled(lease.revoked.cancelled()).await;
                leave.cancel();
            };
            let run = async {
                if AssertUnwindSafe(source.run(fabric.memory(), leave.clone())).catch_unwind().await.is_err() {
                    status.set(ConnectionState::Retrying, Some(BUG.into()), Some("error"));
                    leave.run_until_cancelled(tokio::time::sleep(settings.max_reconnect_delay.0)).await;
                    leave.cancel();
                }
            };
            tokio::join!(run, watch_lease);
            pipelines.close();
            _ = tokio::time::timeout(LAST_WRITES, pipelines.wait()).await;
            abandon.cancel();
            if !stop.is_cancelled() {
                // What they do now is for the next holder to say.
                status
                    .report()
                    .receivers
                    .iter()
                    .for_each(|known| status.receiver(&known.name).set(ReceiverState::Waiting, None));
            }
        }
    }

    fn pipeline_starter(
        &self,
        connection: &Connection,
        identity: String,
        pipelines: TaskTracker,
        abandon: CancellationToken,
    ) -> source::StartPipeline {
        let (runner, connection) = (self.clone(), connection.clone());
        Box::new(move |settings: &Receiver, status: Arc<ReceiverStatus>| {
            let (Runner { context, best_effort_budget, .. }, (sender, inbox)) =
                (runner.clone(), mpsc::unbounded_channel());
            let router = Router::new(&connection, settings, identity.clone());
            let pipeline =
                Pipeline { settings: settings.clone(), router, context, status: status.clone(), best_effort_budget };
            pipelines.spawn(abandon.clone().run_until_cancelled_owned(async move {
                if AssertUnwindSafe(pipeline.run(inbox)).catch_unwind().await.is_err() {
                    status.set_trouble(Some(format!("{BUG}, and restart the gateway")));
                }
            }));
            sender
        })
    }
}
