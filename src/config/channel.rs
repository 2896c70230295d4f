//! `[[channel]]`.

use super::{Check, Config};

#[derive(Clone, Debug, Default, PartialEq, schemars::JsonSchema)]
pub struct Channel {}

impl Channel {
    pub(super) fn read(check: &mut Check, _table: serde_json::Value, _config: &Config) -> Self {
        check.mistake("", "is not supported");
        Self {}
    }
}
