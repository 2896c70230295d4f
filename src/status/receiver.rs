//! One receiver's state and counters. The one place that logs its changes.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{ConnectionReport, Event, Health, label};
use crate::config::{self, Period};
use crate::message::now;

/// The rate is the mean over about this long.
const RATE_SPAN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReceiverState {
    /// For its connection, or for the answer to its attach.
    #[default]
    Waiting,
    Attached,
    Retrying,
    Paused,
    Draining,
    Drained,
    Detached,
    /// An operator's `close` has yet to reach the server.
    Closing,
    Closed,
    /// A subscription that is still on the server, but no longer in the file.
    Orphan,
}

impl ReceiverState {
    pub fn is_as_wanted(self) -> bool {
        !matches!(self, Self::Waiting | Self::Retrying)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilterPlace {
    Server,
    Gateway,
}

/// Events since the start, by what became of them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub received: u64,
    pub accepted: u64,
    /// A filter here said FALSE.
    pub filtered: u64,
    /// A filter here said UNKNOWN.
    pub unknown: u64,
    pub duplicate: u64,
    /// Lost to `BE`.
    pub dropped: u64,
    pub dead: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReceiverReport {
    pub name: String,
    pub topic: String,
    pub state: ReceiverState,
    pub reason: Option<String>,
    /// What is wrong although the link is fine.
    pub trouble: Option<String>,
    /// Where `filter` runs, once the server has said.
    pub filter_runs_on: Option<FilterPlace>,
    /// Where `where` runs, if there is one.
    pub where_runs_on: Option<FilterPlace>,
    pub credit: u32,
    pub unsettled: u32,
    /// Events a second.
    pub rate: f64,
    pub last_event_at: Option<Timestamp>,
    #[serde(flatten)]
    pub counts: Counts,
}

pub struct ReceiverStatus {
    connection: String,
    inner: Mutex<Counters>,
    events: mpsc::Sender<Event>,
}

/// A receiver's figures, open for change.
pub struct Counters {
    pub report: ReceiverReport,
    /// How the server keeps the receiver from getting every event.
    shortfall: Option<String>,
    stale_after: Option<Period>,
    /// The last event, or the start.
    heard_at: Instant,
    /// Recent events, each weighing less as it ages.
    weight: f64,
    dead_noted_at: Option<Instant>,
}

impl Counters {
    fn weight_now(&self) -> f64 {
        self.weight * (-self.heard_at.elapsed().div_duration_f64(RATE_SPAN)).exp()
    }

    pub fn received(&mut self, count: usize) {
        (self.weight, self.heard_at) = (self.weight_now() + count as f64, Instant::now());
        self.report.counts.received += count as u64;
        self.report.last_event_at = Some(now());
    }
}

impl ReceiverStatus {
    pub(super) fn new(connection: &str, name: &str, events: mpsc::Sender<Event>) -> Self {
        let report = ReceiverReport { name: name.into(), ..ReceiverReport::default() };
        let inner = Mutex::new(Counters {
            report,
            shortfall: None,
            stale_after: None,
            heard_at: Instant::now(),
            weight: 0.0,
            dead_noted_at: None,
        });
        Self { connection: connection.into(), inner, events }
    }

    pub fn describe(&self, settings: &config::Receiver) {
        let mut inner = self.inner.lock();
        inner.stale_after = settings.stale_after;
        inner.report.topic.clone_from(&settings.topic);
        inner.report.where_runs_on = settings.condition.as_ref().map(|_| FilterPlace::Gateway);
    }

    pub fn update(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut self.inner.lock());
    }

    pub fn count(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.inner.lock().report.counts);
    }

    /// Enters a state. If that is news, logs it and emits its event.
    pub fn set(&self, state: ReceiverState, reason: Option<&str>) {
        use ReceiverState::*;
        let report = &mut self.inner.lock().report;
        if (report.state, report.reason.as_deref()) == (state, reason) {
            return;
        }
        let (connection, receiver) = (&self.connection, &report.name);
        match state {
            Waiting => tracing::debug!(connection, receiver, "receiver: waiting"),
            Retrying | Orphan => tracing::warn!(connection, receiver, reason, "receiver: {}", label(state)),
            _ => tracing::info!(connection, receiver, reason, "receiver: {}", label(state)),
        }
        let is_linked = |state| matches!(state, Attached | Paused | Draining | Drained);
        let kind = match state {
            Retrying => Some("receiver_error"),
            Drained => Some("receiver_drained"),
            Detached | Closed => Some("receiver_close"),
            _ => (is_linked(state) && !is_linked(report.state)).then_some("receiver_open"),
        };
        (report.state, report.reason) = (state, reason.map(Into::into));
        kind.inspect(|kind| {
            _ = self.events.try_send(Event::new(connection, kind, Some(receiver), report.reason.clone()))
        });
    }

    /// Says where `filter` runs. The gateway says so once.
    pub fn set_filter_place(&self, place: Option<FilterPlace>) {
        let report = &mut self.inner.lock().report;
        if std::mem::replace(&mut report.filter_runs_on, place) != place && place == Some(FilterPlace::Gateway) {
            let (connection, receiver) = (&self.connection, &report.name);
            tracing::warn!(connection, receiver, "the server did not apply the filter, so the gateway applies it");
        }
    }

    /// Says what holds up or loses this receiver's events, or that nothing does. A change is logged.
    pub fn set_trouble(&self, trouble: Option<String>) {
        let report = &mut self.inner.lock().report;
        let (connection, receiver) = (&self.connection, &report.name);
        match &trouble {
            _ if trouble == report.trouble => return,
            Some(reason) => tracing::warn!(connection, receiver, reason, "receiver: in trouble"),
            None => tracing::info!(connection, receiver, "receiver: out of trouble"),
        }
        report.trouble = trouble;
    }

    /// Says how the server keeps this receiver from getting every event, or that it does not. A new reason is logged.
    pub fn set_shortfall(&self, shortfall: Option<&str>) {
        let mut inner = self.inner.lock();
        if inner.shortfall.as_deref() == shortfall {
            return;
        }
        inner.shortfall = shortfall.map(Into::into);
        if let Some(reason) = shortfall {
            tracing::warn!(connection = self.connection, receiver = inner.report.name, reason, "receiver: in trouble");
        }
    }

    /// Logs that events have become dead letters, at most once a minute.
    pub fn note_dead_letter(&self, reason: &str) {
        let mut inner = self.inner.lock();
        if inner.dead_noted_at.is_none_or(|time| time.elapsed() > Duration::from_secs(60)) {
            inner.dead_noted_at = Some(Instant::now());
            let (connection, receiver) = (&self.connection, &inner.report.name);
            tracing::warn!(connection, receiver, reason, "events are becoming dead letters; see `tapline dead list`");
        }
    }

    pub fn report(&self) -> ReceiverReport {
        let inner = self.inner.lock();
        let mut report = inner.report.clone();
        report.rate = (inner.weight_now() / RATE_SPAN.as_secs_f64() * 100.0).round() / 100.0;
        report.trouble = report.trouble.into_iter().chain(inner.shortfall.clone()).reduce(|a, b| format!("{a}; {b}"));
        let stale_after = inner.stale_after.filter(|limit| inner.heard_at.elapsed() > limit.0);
        if let Some(limit) = stale_after.filter(|_| report.state == ReceiverState::Attached) {
            let stale =
                || format!("stale: no event for over {limit}; check that the cluster still publishes this topic");
            report.trouble.get_or_insert_with(stale);
        }
        report
    }
}

impl ReceiverReport {
    pub(super) fn health(&self, connection: &ConnectionReport) -> Health {
        let ok = (self.state.is_as_wanted() && self.trouble.is_none()) || !connection.state.is_wanted();
        let reason = self.reason.iter().chain(&self.trouble).cloned().reduce(|a, b| format!("{a}; {b}"));
        let name = format!("{}/{}", connection.name, self.name);
        Health { kind: "receiver".into(), name, state: label(self.state), ok, reason }
    }
}
