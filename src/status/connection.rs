//! One connection's state. The one place that logs its changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::{Command, Event, Health, ReceiverReport, ReceiverStatus, Request, label};
use crate::message::now;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionState {
    #[default]
    Connecting,
    Connected,
    Retrying,
    LoginRefused,
    /// `reconnect` or `reconnect_limit` forbids another try.
    GaveUp,
    /// Closed by an operator, or stopping.
    Closed,
    /// Disabled, or no longer in the file.
    Disabled,
    /// Another gateway holds it.
    Standby,
}

impl ConnectionState {
    /// Whether this gateway is meant to be connected.
    pub fn is_wanted(self) -> bool {
        !matches!(self, Self::Closed | Self::Disabled | Self::Standby)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConnectionReport {
    pub name: String,
    pub state: ConnectionState,
    pub reason: Option<String>,
    pub since: Timestamp,
    /// The address in use.
    pub host: Option<String>,
    pub reconnects: u64,
    pub certificate_expires: Option<Timestamp>,
    /// The gateway that holds it, where several share a fabric.
    pub holder: Option<String>,
    pub receivers: Vec<ReceiverReport>,
}

pub struct ConnectionStatus {
    pub name: String,
    report: Mutex<ConnectionReport>,
    receivers: Mutex<BTreeMap<String, Arc<ReceiverStatus>>>,
    commands: Mutex<Option<mpsc::Sender<Command>>>,
    events: mpsc::Sender<Event>,
}

impl ConnectionStatus {
    pub(super) fn new(name: &str, events: mpsc::Sender<Event>) -> Self {
        let report = Mutex::new(ConnectionReport { name: name.into(), since: now(), ..ConnectionReport::default() });
        Self { name: name.into(), report, receivers: Mutex::default(), commands: Mutex::default(), events }
    }

    /// Enters a state. If that is news, logs it and emits `event`.
    pub fn set(&self, state: ConnectionState, reason: Option<String>, event: Option<&'static str>) {
        let mut report = self.report.lock();
        if (report.state, &report.reason) == (state, &reason) {
            return;
        }
        if state != ConnectionState::Connected {
            report.host = None;
        }
        let (connection, host, text) = (&self.name, report.host.as_deref(), label(state).replace('_', " "));
        if state.is_wanted() && reason.is_some() {
            tracing::warn!(connection, reason, "connection: {text}");
        } else {
            tracing::info!(connection, host, reason, "connection: {text}");
        }
        if report.state != state {
            report.since = now();
        }
        (report.state, report.reason) = (state, reason.clone());
        event.inspect(|kind| _ = self.events.try_send(Event::new(connection, kind, None, reason)));
    }

    pub fn connected(&self, host: String, certificate_expires: Option<Timestamp>, is_reconnect: bool) {
        let mut report = self.report.lock();
        (report.host, report.certificate_expires) = (Some(host), certificate_expires);
        report.reconnects += u64::from(is_reconnect);
        drop(report);
        self.set(ConnectionState::Connected, None, Some("open"));
    }

    /// The status of a receiver, which is listed from now on.
    pub fn receiver(&self, name: &str) -> Arc<ReceiverStatus> {
        let new = || Arc::new(ReceiverStatus::new(&self.name, name, self.events.clone()));
        self.receivers.lock().entry(name.into()).or_insert_with(new).clone()
    }

    pub fn state(&self) -> ConnectionState {
        self.report.lock().state
    }

    pub fn has_receiver(&self, name: &str) -> bool {
        self.receivers.lock().contains_key(name)
    }

    pub fn retain_receivers(&self, keep: impl Fn(&str) -> bool) {
        self.receivers.lock().retain(|name, _| keep(name));
    }

    /// Makes the caller the one that [`Self::ask`] reaches.
    pub fn take_commands(&self) -> mpsc::Receiver<Command> {
        let (sender, commands) = mpsc::channel(16);
        *self.commands.lock() = Some(sender);
        commands
    }

    pub async fn ask(&self, request: Request) -> Result<(), String> {
        let (reply, answer) = oneshot::channel();
        let commands = self.commands.lock().clone();
        let ask = async { commands?.send(Command { request, reply }).await.ok().zip(answer.await.ok()) };
        ask.await.map(|((), answer)| answer).unwrap_or_else(|| {
            Err(match self.report.lock().state {
                ConnectionState::Standby => format!("another gateway holds {}; `status` says which to ask", self.name),
                _ => format!("the connection {} is not running; it must be in the file, and enabled", self.name),
            })
        })
    }

    pub fn report(&self) -> ConnectionReport {
        let receivers = self.receivers.lock().values().map(|receiver| receiver.report()).collect();
        ConnectionReport { receivers, ..self.report.lock().clone() }
    }
}

impl ConnectionReport {
    /// Its own line, then its receivers'.
    pub fn health(&self) -> impl Iterator<Item = Health> {
        let ok = self.state == ConnectionState::Connected || !self.state.is_wanted();
        let (name, state, reason) = (self.name.clone(), label(self.state), self.reason.clone());
        let receivers = self.receivers.iter().map(|receiver| receiver.health(self));
        std::iter::once(Health { kind: "connection".into(), name, state, ok, reason }).chain(receivers)
    }

    /// Whether every receiver that is meant to be attached is.
    pub fn is_ready(&self) -> bool {
        !self.state.is_wanted() || self.receivers.iter().all(|receiver| receiver.state.is_as_wanted())
    }
}
