//! The state, counters and control handles that the gateway's parts share.

mod connection;
mod control;
mod part;
mod receiver;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use crate::message::wire_json::label;
pub use connection::{ConnectionReport, ConnectionState, ConnectionStatus};
pub use control::{Command, ConnectionAction, ReceiverAction, Request};
pub use part::{Part, PartReport};
pub use receiver::{Counters, Counts, FilterPlace, ReceiverReport, ReceiverState, ReceiverStatus};

/// How many lifecycle events wait for a stalled fabric before further ones are only logged.
const WAITING_EVENTS: usize = 10_000;

/// Everything that runs in one gateway.
pub struct Status {
    connections: Mutex<BTreeMap<String, Arc<ConnectionStatus>>>,
    parts: Mutex<BTreeMap<(&'static str, String), Arc<Part>>>,
    events: mpsc::Sender<Event>,
    /// Seconds from handing a batch to the fabric until it is confirmed.
    pub publish_latency: Histogram,
}

/// A change that goes out on `tapline.event.CONNECTION.KIND`.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub connection: String,
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receiver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub time: jiff::Timestamp,
}

/// One line of a health report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    pub kind: String,
    pub name: String,
    pub state: String,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Status {
    pub fn new() -> (Arc<Self>, mpsc::Receiver<Event>) {
        let (events, stream) = mpsc::channel(WAITING_EVENTS);
        let publish_latency = Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
        (Arc::new(Self { connections: Mutex::default(), parts: Mutex::default(), events, publish_latency }), stream)
    }

    /// The status of a connection, which is listed from now on.
    pub fn connection(&self, name: &str) -> Arc<ConnectionStatus> {
        let new = || Arc::new(ConnectionStatus::new(name, self.events.clone()));
        self.connections.lock().entry(name.into()).or_insert_with(new).clone()
    }

    pub fn connections(&self) -> Vec<Arc<ConnectionStatus>> {
        self.connections.lock().values().cloned().collect()
    }

    pub fn remove_connection(&self, name: &str) {
        self.connections.lock().remove(name);
    }

    /// The status of any other part, such as an `output` or a `channel`, which is listed from now on.
    pub fn part(&self, kind: &'static str, name: &str) -> Arc<Part> {
        self.parts.lock().entry((kind, name.into())).or_insert_with(|| Arc::new(Part::new(kind, name))).clone()
    }

    pub fn parts(&self) -> Vec<PartReport> {
        self.parts.lock().values().map(|part| part.report()).collect()
    }

    pub fn remove_part(&self, kind: &'static str, name: &str) {
        self.parts.lock().remove(&(kind, name.into()));
    }

    pub fn emit(&self, kind: &'static str, reason: Option<String>) {
        _ = self.events.try_send(Event::new("gateway", kind, None, reason));
    }
}

impl Event {
    fn new(connection: &str, kind: &'static str, receiver: Option<&str>, reason: Option<String>) -> Self {
        let (connection, receiver) = (connection.into(), receiver.map(Into::into));
        Self { connection, kind, receiver, reason, time: crate::message::now() }
    }
}
