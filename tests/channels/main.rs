//! Channels, through the real binary. `conformance!` runs each of its tests on both fabrics.

#[path = "../support/nats.rs"]
mod nats;
#[path = "../support/mod.rs"]
mod support;

macro_rules! conformance {
    ($($test:ident),* $(,)?) => {
        mod embedded {
            $(#[test] fn $test() { super::$test(crate::rig::Fabric::Embedded) })*
        }
        mod nats {
            $(#[test] fn $test() { crate::nats::Nats::single().map(crate::rig::Fabric::Nats).map(super::$test); })*
        }
    };
}

mod access;
mod commands;
mod mirrors;
mod rig;
mod rules;
mod shared;
mod store;
mod watch;

use support::needs;
