//! Thins a storm: after a message is sent, its like are held back for a while.
//!
//! Time is when each was received, so a backlog is thinned just as it would have been live.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::config::output::Suppress;
use crate::message::{Id, Message};
use crate::topic::Template;

/// At this many keys the older half is forgotten, which at worst lets a message through.
const MOST_KEYS: usize = 100_000;

pub struct Windows {
    key: Template,
    length: Duration,
    by_key: HashMap<Id, Window>,
}

struct Window {
    start: Timestamp,
    held_back: u64,
}

impl Windows {
    pub fn new(settings: &Suppress) -> Option<Self> {
        Some(Self { key: settings.key.clone()?, length: settings.window?.0, by_key: HashMap::new() })
    }

    /// Values count whole and apart, so that `a:b` and `c` are not like `a` and `b:c`.
    pub fn key(&self, message: &Message) -> Id {
        let mut key = Id(0);
        self.key
            .render_with(&message.fields(), &mut String::new(), |_, value, _| key = key.child(value.text().as_bytes()));
        key
    }

    /// Counts a message that is to be held back. For any other, says how many were since its like was last sent.
    pub fn admit(&mut self, key: Id, time: Timestamp) -> Option<u64> {
        let Some(window) = self.by_key.get_mut(&key) else { return Some(0) };
        let is_inside = Duration::try_from(time.duration_since(window.start)).is_ok_and(|age| age < self.length);
        window.held_back += u64::from(is_inside);
        (!is_inside).then_some(window.held_back)
    }

    /// Starts a window at a message that was delivered.
    pub fn open(&mut self, message: &Message) {
        if self.by_key.len() >= MOST_KEYS {
            let mut starts: Vec<_> = self.by_key.values().map(|window| window.start).collect();
            let middle = *starts.select_nth_unstable(MOST_KEYS / 2).1;
            self.by_key.retain(|_, window| window.start > middle);
        }
        self.by_key.insert(self.key(message), Window { start: message.received_at, held_back: 0 });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Period;
    use crate::message::sample;

    #[test]
    fn one_message_a_window_passes_and_learns_how_many_did_not() {
        let settings = Suppress { key: "{a}:{b}".parse().ok(), window: Some(Period::seconds(60)) };
        let mut windows = Windows::new(&settings).unwrap();
        let mut offer = |a: &str, b: &str, second| {
            let received_at = Timestamp::from_second(second).unwrap();
            let message = Message { received_at, ..sample("t", json!({"a": a, "b": b}), "{}") };
            windows.admit(windows.key(&message), received_at).inspect(|_| windows.open(&message))
        };
        let storm = [0, 1, 59, 60, 61, 500].map(|second| offer("x:y", "z", second));
        assert_eq!(storm, [Some(0), None, None, Some(2), None, Some(1)]);
        assert_eq!(offer("x", "y:z", 500), Some(0));
    }
}
