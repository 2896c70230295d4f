//! Outputs, through the real binary: one conformance suite for all kinds, and then each kind's own cases.

mod amqp;
mod conformance;
mod elasticsearch;
mod failover;
mod file;
#[path = "../support/nats.rs"]
mod nats;
mod peers;
#[path = "../support/rabbitmq.rs"]
mod rabbitmq;
mod recipes;
mod rig;
#[path = "../support/service.rs"]
mod service;
mod settings;
mod sinks;
#[path = "../support/mod.rs"]
mod support;
mod webhook;

use support::needs;
