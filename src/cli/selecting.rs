//! What `sub` and `replay` both take.

use super::print::Format;
use crate::fabric::Position;
use crate::topic::Pattern;

#[derive(clap::Args)]
pub struct Selecting {
    /// In a pattern, * is one token and a last > is the rest
    #[arg(value_name = "PATTERN", required = true)]
    pub patterns: Vec<Pattern>,
    /// Where to begin: start, a sequence number, a time, or how long ago, such as 2h
    #[arg(long, value_name = "X")]
    pub from: Option<Position>,
    /// Only messages that pass this filter
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub filter: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}
