//! A place in the log, as users write it.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Period;

/// A place in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "serde_json::Value", into = "String")]
#[schemars(with = "String", inline)]
pub enum Position {
    Start,
    Now,
    Seq(u64),
    Time(Timestamp),
    Ago(Period),
}

impl FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let word = match text.to_lowercase().as_str() {
            "start" => Some(Self::Start),
            "now" => Some(Self::Now),
            _ => None,
        };
        word.or_else(|| text.parse().ok().map(Self::Seq))
            .or_else(|| text.parse().ok().map(Self::Time))
            .or_else(|| text.trim_end_matches("ago").trim().parse().ok().map(Self::Ago))
            .ok_or_else(|| {
                format!(
                    "{text:?} is not `start`, `now`, a sequence number, a duration such as 2h, \
                     or a time with its zone such as 2027-01-02T12:00:00Z"
                )
            })
    }
}

impl TryFrom<serde_json::Value> for Position {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl From<Position> for String {
    fn from(position: Position) -> Self {
        position.to_string()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Start => formatter.write_str("start"),
            Self::Now => formatter.write_str("now"),
            Self::Seq(seq) => seq.fmt(formatter),
            Self::Time(time) => time.fmt(formatter),
            Self::Ago(period) => period.fmt(formatter),
        }
    }
}
