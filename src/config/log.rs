//! `[log]`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;

use super::Check;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// What the gateway logs, and where.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// A level, then any for single modules: `info,tapline::source=debug`. `RUST_LOG` overrides it.
    pub level: String,
    /// `text`, or `json` for one object a line.
    pub format: LogFormat,
    /// Also writes a file a day in this folder.
    pub dir: Option<PathBuf>,
    /// How many of those files to keep.
    pub keep: std::num::NonZeroUsize,
}

impl Default for Log {
    fn default() -> Self {
        let keep = const { std::num::NonZeroUsize::new(30).unwrap() };
        Self { level: "info".into(), format: LogFormat::Text, dir: None, keep }
    }
}

impl Log {
    /// Reads levels. A misspelt level is refused, where `Targets` would take it for a module and log nothing.
    pub fn levels(text: &str) -> Result<Targets, String> {
        let text = text.replace(' ', "");
        let is_clear =
            |part: &str| part.contains('=') || part.starts_with("tapline") || part.parse::<LevelFilter>().is_ok();
        text.parse().ok().filter(|_| !text.is_empty() && text.split(',').all(is_clear)).ok_or_else(|| {
            format!("{text:?} is not a level (error, warn, info, debug, trace) or a list such as \"info,tapline::source=debug\"")
        })
    }

    pub(super) fn check(&mut self, check: &mut Check) {
        _ = Self::levels(&self.level).inspect_err(|reason| check.mistake("level", reason));
        self.dir.iter_mut().for_each(|dir| check.resolve(dir));
    }
}
