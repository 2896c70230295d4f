//! Consuming the fabric through each face: the commands, the JSON relay and the AMQP endpoint.

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod endpoint;
mod examples;
mod groups;
mod relay;
mod users;

/// The user `reader`, who may read and write under `ontap.east`.
const READER: &str =
    "[[user]]\nname = 'reader'\npassword = 'reader-secret'\nread = 'ontap.east.>'\nwrite = 'ontap.east.*'\n";

fn upto(end: u64) -> Vec<u64> {
    (0..end).collect()
}
