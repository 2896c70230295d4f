//! How much credit a link should have: its window, less what is unsettled, within its rate limits.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::{Credit, Receiver};
use crate::throttle::Throttle;

/// The window in which a receiver with manual credit is drained.
const DRAIN_WINDOW: u32 = 1000;

/// A throttled link gets credit at most this often, so that it still works in batches.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tap {
    /// As the settings say.
    Open,
    /// Even if credit is manual.
    Draining,
    /// Only what an operator adds.
    Shut,
}

pub struct Allowance {
    credit: Credit,
    /// What an operator has added, and the server has not used.
    pub added: u32,
    events: Option<Throttle>,
    bytes: Option<Throttle>,
    /// The mean size of the last deliveries, which turns bytes into credit.
    mean_size: u64,
}

impl Allowance {
    pub fn new(settings: &Receiver) -> Self {
        let events = settings.max_rate.map(|rate| Throttle::smooth(rate.0));
        let bytes = settings.max_bandwidth.map(|bandwidth| Throttle::smooth(bandwidth.0.0 as f64));
        Self { credit: settings.credit, added: 0, events, bytes, mean_size: u64::MAX }
    }

    pub fn is_manual(&self) -> bool {
        self.credit == Credit::Manual
    }

    pub fn spend(&mut self, count: u64, bytes: u64) {
        self.added = self.added.saturating_sub(count as u32);
        self.mean_size = (bytes / count.max(1)).max(1);
        self.events.iter_mut().for_each(|throttle| throttle.spend(count));
        self.bytes.iter_mut().for_each(|throttle| throttle.spend(bytes));
    }

    /// The credit for now, and when to ask again if a rate limit leaves none.
    pub fn credit(&mut self, tap: Tap, unsettled: u32) -> (u32, Option<Instant>) {
        let room = match (self.credit, tap) {
            (Credit::Window(window), Tap::Shut) => window.saturating_sub(unsettled).min(self.added),
            (Credit::Window(window), _) => window.saturating_sub(unsettled),
            (Credit::Manual, Tap::Draining) => DRAIN_WINDOW.saturating_sub(unsettled),
            (Credit::Manual, _) => self.added,
        };
        let by_events = self.events.as_mut().map(Throttle::available);
        let by_bytes = self.bytes.as_mut().map(|throttle| throttle.available().div_ceil(self.mean_size));
        let credit = by_events.into_iter().chain(by_bytes).fold(room.into(), u64::min) as u32;
        let ready_at = self.events.iter().chain(&self.bytes).map(Throttle::ready_at).max();
        (credit, ready_at.filter(|_| credit == 0 && room > 0).map(|time| time.max(Instant::now() + SHORTEST_WAIT)))
    }
}
