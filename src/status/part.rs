//! The health and counters of a part that is neither a connection nor a receiver.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Health;

pub struct Part(Mutex<PartReport>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PartReport {
    pub kind: String,
    pub name: String,
    /// What is wrong, and what to do about it.
    pub fault: Option<String>,
    /// Totals since the start.
    pub counters: BTreeMap<String, u64>,
    pub gauges: BTreeMap<String, u64>,
}

impl Part {
    pub(super) fn new(kind: &str, name: &str) -> Self {
        Self(Mutex::new(PartReport { kind: kind.into(), name: name.into(), ..PartReport::default() }))
    }

    /// Says what is wrong, or that nothing is. A change is logged.
    pub fn set_fault(&self, fault: Option<String>) {
        let mut report = self.0.lock();
        match &fault {
            _ if fault == report.fault => return,
            Some(reason) => tracing::warn!(name = report.name, reason, "{} failing", report.kind),
            None => tracing::info!(name = report.name, "{} working again", report.kind),
        }
        report.fault = fault;
    }

    pub fn count(&self, counter: &str, more: u64) {
        *self.0.lock().counters.entry(counter.into()).or_default() += more;
    }

    pub fn gauge(&self, gauge: &str, value: u64) {
        self.0.lock().gauges.insert(gauge.into(), value);
    }

    pub fn report(&self) -> PartReport {
        self.0.lock().clone()
    }
}

impl PartReport {
    pub fn health(&self) -> Health {
        let ok = self.fault.is_none();
        let state = if ok { "ok" } else { "failing" }.into();
        Health { kind: self.kind.clone(), name: self.name.clone(), state, ok, reason: self.fault.clone() }
    }
}
