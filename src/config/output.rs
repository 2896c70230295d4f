//! `[[output]]`.

use super::{Check, Config};

#[derive(Clone, Debug, Default, PartialEq, schemars::JsonSchema)]
pub struct Output {
    pub name: String,
}

impl Output {
    pub(super) fn read(check: &mut Check, _table: serde_json::Value, _config: &Config) -> Self {
        check.mistake("", "is not supported");
        Self::default()
    }
}
