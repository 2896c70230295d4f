//! A gateway with an output named `out`, and what the tests ask of that output.

use std::ops::{Deref, DerefMut, Range};

use serde_json::{Value, json};

use crate::support::{self, Gateway};

pub struct Rig(Gateway);

/// Waits until `probe` finds something.
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    support::until(what, || {
        found = probe();
        found.is_some()
    });
    found.unwrap()
}

pub fn numbered(range: Range<u64>) -> impl Iterator<Item = Value> {
    range.map(|n| json!({"n": n}))
}

impl Rig {
    /// `settings` end the output's table, and may go on to further tables.
    pub fn output(settings: &str) -> Self {
        Self::new(&format!("[[output]]\nname = 'out'\nmax_retry_delay = '200ms'\n{settings}"))
    }

    pub fn new(config: &str) -> Self {
        Self::with_environment(config, &[])
    }

    pub fn with_environment(config: &str, variables: &[(&str, &str)]) -> Self {
        let mut gateway = Gateway::new(config);
        gateway.env.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        gateway.run();
        Self(gateway)
    }

    pub fn reload_with(&self, config: &str) {
        self.configure(config);
        self.cli(&["reload"]).ok();
    }

    pub fn publish(&self, topic: &str, bodies: impl IntoIterator<Item = Value>) {
        self.spawn(&["pub", topic]).feed(bodies.into_iter().map(|body| format!("{body}\n")).collect::<String>()).ok();
    }

    /// The output's entry in a list of the gateway's status.
    fn entry(&self, list: &str) -> Value {
        let find = |status: Value| status[list].as_array()?.iter().find(|entry| entry["name"] == "out").cloned();
        until("the output to show in the status", || find(self.status()))
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.entry("parts")["counters"][name].as_u64().unwrap_or(0)
    }

    pub fn fault(&self) -> Option<String> {
        self.entry("parts")["fault"].as_str().map(Into::into)
    }

    /// Waits until it has a fault with these words in it.
    #[track_caller]
    pub fn faulty(&self, words: &str) -> String {
        until(&format!("a fault with {words:?}"), || self.fault().filter(|fault| fault.contains(words)))
    }

    pub fn lag(&self) -> u64 {
        self.entry("groups")["lag"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn settled(&self) {
        support::until("the output to catch up", || self.lag() == 0);
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        self.cli(&["dead", "list", "--json"]).json()
    }
}

impl Deref for Rig {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.0
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Gateway {
        &mut self.0
    }
}
