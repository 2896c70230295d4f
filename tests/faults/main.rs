//! What the cluster, the network and the disk can do, and that nothing is lost or stuck after it.

#[path = "../support/mod.rs"]
mod support;

mod connections;
mod logins;
mod messages;
mod soak;
mod storage;
mod subscriptions;

use support::cluster::BRISK;
