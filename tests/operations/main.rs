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

use support::cluster::fleet;
use support::{needs, until};

/// A second receiver, `test` on `ontap.test`, to follow the keys of the first.
const SECOND_RECEIVER: &str = "\n[[receiver]]\nname = \"test\"\ntopic = \"ontap.test\"\n";
