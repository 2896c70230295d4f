//! What the tests of the real binary share. All of it blocks, so use it from plain `#[test]` functions.

// Each test program uses its own part of it.
#![allow(dead_code, unused_imports)]

pub mod certificate;
pub mod cluster;
pub mod events;
pub mod gateway;
pub mod needs;
pub mod node;
pub mod relay;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use certificate::Certificate;
pub use cluster::{Broker, Cluster, Login, Options, PASSWORD, Selectors, Silence, USERNAME};
pub use gateway::{Gateway, Output, Process};

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// Far more than anything needs, so that a busy machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(5));
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(100));
    }
}

/// Gives something that must not happen the time to.
pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// A cluster, and a ready gateway with the connection `east` and the receiver `ems`.
/// The arguments are more keys for those two tables; `receiver` may go on to further tables.
pub fn wired(connection: &str, receiver: &str) -> (Cluster, Gateway) {
    wired_to(Options::default(), connection, receiver)
}

pub fn wired_to(options: Options, connection: &str, receiver: &str) -> (Cluster, Gateway) {
    let cluster = Cluster::start(options);
    let gateway = Gateway::start(&cluster.config(connection, receiver));
    gateway.ready();
    (cluster, gateway)
}

/// The ledger: once the cluster has an outcome for everything, the fabric holds exactly these events, whole and in order.
#[track_caller]
pub fn assert_holds(cluster: &Cluster, gateway: &Gateway, indexes: impl IntoIterator<Item = u64>) {
    cluster.drained();
    let (stored, expected) = (gateway.replay("ontap.>"), indexes.into_iter().collect::<Vec<_>>());
    assert!(events::indexes(&stored) == expected, "stored {:?}", events::indexes(&stored));
    stored.iter().zip(expected).for_each(|(message, index)| assert_eq!(message["body"], events::record(index)));
}
