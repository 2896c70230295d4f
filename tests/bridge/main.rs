//! The bridge, through the real binary: from a cluster to the fabric.

#[path = "../support/mod.rs"]
mod support;

mod connecting;
mod delivery;
mod peers;
