//! Nothing is lost on servers with the habits of real brokers, and on a real RabbitMQ.

#[path = "../support/nats.rs"]
mod nats;
#[path = "../support/rabbitmq.rs"]
mod rabbitmq;
#[path = "../support/service.rs"]
mod service;
#[path = "../support/mod.rs"]
mod support;

mod accounts;
mod filters;
mod leaving;
mod real;
mod replacing;
mod sessions;
mod upgrading;

use support::cluster::BRISK;
use support::{Broker, Gateway, Options, Selectors, needs, until};

fn qpidd() -> Options {
    Options { broker: Broker::Qpidd, selectors: Selectors::Applied, ..Options::default() }
}

fn jms() -> Options {
    Options { selectors: Selectors::Applied, ..Options::default() }
}

#[track_caller]
fn reload(gateway: &Gateway, config: &str) {
    gateway.configure(config);
    gateway.order("reload");
}

/// Runs each case on a thread of its own, since most of their time is spent waiting.
fn in_parallel<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| test(case));
        }
    });
}

#[track_caller]
fn until_healthy(gateway: &Gateway) {
    until("good health", || gateway.get("/healthz").1.contains(r#""status":"ok""#));
}
