//! Running a gateway, through the real binary: first contact, control, reload, logs, metrics and packaging.

#[path = "../support/nats.rs"]
mod nats;
#[path = "../support/mod.rs"]
mod support;

mod control;
mod events;
mod health;
mod limits;
mod logs;
mod metrics;
mod packaging;
mod probe;
mod reload;
mod setup;

use support::{Gateway, needs, until};

/// A second receiver, `test` on `ontap.test`, to follow the keys of the first.
const SECOND_RECEIVER: &str = "\n[[receiver]]\nname = \"test\"\ntopic = \"ontap.test\"\n";

#[track_caller]
fn until_state(gateway: &Gateway, receiver: &str, state: &str) {
    until(&format!("{receiver} to be {state}"), || gateway.receiver(receiver)["state"] == state);
}

/// Runs a command, given as words, that must succeed.
#[track_caller]
fn order(gateway: &Gateway, words: &str) -> String {
    gateway.cli(&words.split(' ').collect::<Vec<_>>()).ok()
}

/// Connections of these names to these URLs, with one login between them, and the receiver `ems` on each.
fn fleet(connections: &[(&str, String)]) -> String {
    let table = |(name, url): &(&str, String)| {
        format!("[[connection]]\nname = \"{name}\"\nurl = \"{url}\"\ncredentials = \"monitor\"\n")
    };
    let others: String = connections[1..].iter().map(table).collect();
    assert_eq!(connections[0].0, "east");
    support::cluster::config(&format!("url = \"{}\"", connections[0].1), &format!("connection = \"*\"\n{others}"))
}
