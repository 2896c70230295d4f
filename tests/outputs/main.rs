//! Outputs, through the real binary: one conformance suite for all kinds, and then each kind's own cases.

mod amqp;
mod conformance;
mod elasticsearch;
mod failover;
mod file;
#[path = "../support/nats.rs"]
mod nats;
mod peers;
mod recipes;
mod rig;
mod settings;
mod sinks;
#[path = "../support/mod.rs"]
mod support;
mod webhook;

use support::needs;
