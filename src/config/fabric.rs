//! `[fabric]`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, Period, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FabricKind {
    Embedded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    Block,
    DropOldest,
}

/// Where events are kept, and for how long.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fabric {
    /// `embedded` is a log under `data_dir`.
    pub kind: FabricKind,
    /// Older messages are removed.
    pub max_age: Period,
    /// The oldest messages are removed to keep within this size, counted before compression.
    pub max_size: Size,
    /// What happens to messages that a group still needs. `block` keeps them, and stops accepting at `max_size`.
    /// `drop_oldest` gives them up.
    pub when_full: WhenFull,
}

impl Default for Fabric {
    fn default() -> Self {
        Self {
            kind: FabricKind::Embedded,
            max_age: Period::seconds(7 * 86_400),
            max_size: Size(10 << 30),
            when_full: WhenFull::Block,
        }
    }
}

impl Fabric {
    pub(super) fn check(&mut self, check: &mut Check) {
        check.require(self.max_size >= Size(1 << 10), "max_size", "must be at least 1KiB");
    }
}
