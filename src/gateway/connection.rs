//! Runs one connection and its pipelines, for as long as this gateway holds its lease.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::{Connection, Receiver};
use crate::fabric::{Context, Lease, patiently};
use crate::login::Gate;
use crate::pipeline::{Pipeline, Router};
use crate::source::{self, Budget, Source};
use crate::status::{ConnectionState, ConnectionStatus, ReceiverState, ReceiverStatus};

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
    pub logins: Arc<Gate>,
    budget: Budget,
    best_effort_budget: Budget,
}

impl Runner {
    pub fn new(context: Context, logins: Arc<Gate>) -> Self {
        Self { context, logins, budget: Budget::of(BUDGET), best_effort_budget: Budget::of(BEST_EFFORT_BUDGET) }
    }

    pub async fn run(self, settings: Connection, receivers: watch::Receiver<Vec<Receiver>>, stop: CancellationToken) {
        let status = self.context.status.connection(&settings.name);
        while let Some(lease) = stop.run_until_cancelled(self.lease(&status)).await {
            lease.run(&stop, |end| self.serve(&settings, &receivers, &status, end)).await;
            if !stop.is_cancelled() {
                // What they do now is for the next holder to say.
                for receiver in status.report().receivers {
                    status.receiver(&receiver.name).set(ReceiverState::Waiting, None);
                }
            }
        }
    }

    async fn lease(&self, status: &ConnectionStatus) -> Lease {
        let (fabric, key) = (&self.context.fabric, source::key(&status.name));
        // Only a connection that another gateway has is fine without this one.
        let report_waiting = async {
            loop {
                let is_held = fabric.holders().await.contains_key(&key);
                status.set(if is_held { ConnectionState::Standby } else { ConnectionState::Connecting }, None, None);
                tokio::time::sleep(HOLDER_POLL).await;
            }
        };
        tokio::select! { biased; lease = fabric.lease(&key) => lease, never = report_waiting => never }
    }

    async fn serve(
        &self,
        settings: &Connection,
        receivers: &watch::Receiver<Vec<Receiver>>,
        status: &Arc<ConnectionStatus>,
        end: CancellationToken,
    ) {
        let (fabric, key) = (&self.context.fabric, source::key(&settings.name));
        let recall = patiently(async || Ok((fabric.memory().recall(&key).await?, fabric.identity().await?)));
        let Some((record, identity)) = end.run_until_cancelled(recall).await else { return };
        status.set(ConnectionState::Connecting, None, None);
        let (pipelines, abandon) = (TaskTracker::new(), CancellationToken::new());
        let source = Source {
            settings: settings.clone(),
            receivers: receivers.clone(),
            record: record.unwrap_or_default(),
            status: status.clone(),
            logins: self.logins.clone(),
            budget: self.budget.clone(),
            start_pipeline: self.pipeline_starter(settings, identity, pipelines.clone(), abandon.clone()),
        };
        if AssertUnwindSafe(source.run(fabric.memory(), end.clone())).catch_unwind().await.is_err() {
            status.set(ConnectionState::Retrying, Some(BUG.into()), Some("error"));
            end.run_until_cancelled(tokio::time::sleep(settings.max_reconnect_delay.0)).await;
        }
        pipelines.close();
        _ = tokio::time::timeout(LAST_WRITES, pipelines.wait()).await;
        abandon.cancel();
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
