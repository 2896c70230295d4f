//! Keeps a connection and its receivers' links up, and hands what arrives to their pipelines.

mod allowance;
mod arrivals;
mod dialler;
mod link;
mod record;
mod sessions;
mod stage;
mod subscriber;
mod subscribers;
mod subscription;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::amqp::Cause;
use crate::amqp::types::definitions::Error;
use crate::config::{Connection, Receiver};
use crate::login::Gate;
use crate::status::{ConnectionStatus, ReceiverStatus};
use crate::store::Memory;
pub use arrivals::{Arrivals, Attachment, Budget, Hold, Overlap};
use record::Recorder;
pub use record::{PREFIX as RECORD_PREFIX, Record};
pub use stage::Side;

/// Starts a receiver's pipeline, which runs until the returned sender is dropped and its work is done.
pub type StartPipeline = Box<dyn Fn(&Receiver, Arc<ReceiverStatus>) -> mpsc::UnboundedSender<Arrivals> + Send + Sync>;

/// A connection to run.
pub struct Source {
    pub settings: Connection,
    /// A change touches only the links that differ.
    pub receivers: watch::Receiver<Vec<Receiver>>,
    /// What it remembered when it last ran.
    pub record: Record,
    pub status: Arc<ConnectionStatus>,
    pub logins: Arc<Gate>,
    pub budget: Budget,
    pub start_pipeline: StartPipeline,
}

/// What all the parts of one connection use.
struct Shared {
    settings: Connection,
    status: Arc<ConnectionStatus>,
    logins: Arc<Gate>,
    recorder: Recorder,
    budget: Budget,
    /// What this connection holds of the budget. It counts as spent while there is any.
    share: Budget,
    notes: mpsc::UnboundedSender<arrivals::Note>,
    start_pipeline: StartPipeline,
    stop: CancellationToken,
}

/// The key of a connection's [`Record`], and the name of its lease.
pub fn key(connection: &str) -> String {
    format!("{RECORD_PREFIX}{connection}")
}

impl Source {
    /// Runs until `stop`. Then it finishes what is in flight, leaves and closes, all within a few seconds.
    pub async fn run(self, memory: &dyn Memory, stop: CancellationToken) {
        let Self { settings, receivers, record, status, logins, budget, start_pipeline } = self;
        let key = key(&settings.name);
        let commands = status.take_commands();
        let (sender, notes) = mpsc::unbounded_channel();
        let recorder = Recorder::new(record.clone());
        if let Some(refusal) = record.refusal.clone() {
            logins.take_over(&settings, refusal).await;
            recorder.change(|record| record.refusal = None);
        }
        let share = Budget::of(0);
        let shared = &Shared { settings, status, logins, recorder, budget, share, notes: sender, start_pipeline, stop };
        let mut supervisor = supervisor::Supervisor {
            shared,
            subscribers: Default::default(),
            receivers,
            commands,
            notes,
            has_connected: false,
        };
        supervisor.take_receivers();
        let supervise = async {
            supervisor.run().await;
            shared.recorder.saved_within(Duration::from_secs(1)).await;
        };
        tokio::select! {
            () = supervise => {}
            () = shared.recorder.keep_saving(memory, &key, record) => {}
        }
    }
}

impl Shared {
    /// The server's error, safe to show, with the remedy where we know one.
    fn explain(&self, error: Option<&Error>) -> String {
        let mut text = crate::amqp::describe(error);
        if Cause::of(error) == Cause::InUse {
            let id = &self.settings.client_id;
            text += &format!(" (another gateway is using the client_id {id:?}; give each its own)");
        }
        self.settings.read_login().ok().flatten().map_or(text.clone(), |login| login.scrub(&text))
    }
}
