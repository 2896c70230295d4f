//! What the cluster, the network and the disk can do, and that nothing is lost or stuck after it.

#[path = "../support/mod.rs"]
mod support;

mod connections;
mod logins;
mod messages;
mod soak;
mod storage;
mod subscriptions;

/// Connection keys with which a test does not wait long for a retry.
const BRISK: &str = "initial_reconnect_delay = '20ms'\nmax_reconnect_delay = '200ms'";
