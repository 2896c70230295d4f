//! Patterns: `*` is one token, and a last `>` or `#` is one or more.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{MAX_LENGTH, RESERVED, check_token, is_reserved};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr, schemars::JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Pattern {
    /// A last `#` is kept as `>`.
    tokens: Vec<String>,
}

impl Pattern {
    pub fn matches(&self, topic: &str) -> bool {
        self.reaches(is_reserved(topic)) && self.takes(topic.split('.'))
    }

    /// Whether every topic that `other` matches is matched by this pattern.
    pub fn covers(&self, other: &Pattern) -> bool {
        self.reaches(other.tokens[0] == RESERVED) && self.takes(other.tokens.iter().map(String::as_str))
    }

    /// No wildcard stands for the first token of the gateway's own topics.
    fn reaches(&self, reserved: bool) -> bool {
        !reserved || self.tokens[0] == RESERVED
    }

    fn takes<'a>(&self, mut tokens: impl Iterator<Item = &'a str>) -> bool {
        for wanted in &self.tokens {
            match (wanted.as_str(), tokens.next()) {
                (">", Some(_)) => return true,
                ("*", Some(token)) if token != ">" => {}
                (wanted, Some(token)) if wanted == token => {}
                _ => return false,
            }
        }
        tokens.next().is_none()
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("the pattern has {} bytes, and the limit is {MAX_LENGTH}", text.len()));
        }
        let last = text.matches('.').count();
        let token = |(position, token): (usize, &str)| match token {
            ">" | "#" if position == last => Ok(">".to_owned()),
            ">" | "#" => Err(format!("has `{token}` before its end; use `*` for one token")),
            "*" => Ok(token.to_owned()),
            _ => check_token(token).map(|()| token.to_owned()),
        };
        let tokens = text.split('.').enumerate().map(token).collect::<Result<_, _>>();
        Ok(Self { tokens: tokens.map_err(|fault| format!("the pattern {text:?} {fault}"))? })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.tokens.join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn wildcards_match_whole_tokens() {
        for (text, topic, matches) in [
            ("a.*.c", "a.b.c", true),
            ("a.*", "a.b.c", false),
            ("a.>", "a.b.c", true),
            ("a.#", "a", false),
            ("A.b", "a.b", false),
            (">", "tapline.dead.x.y", false),
            ("*.dead.>", "tapline.dead.x.y", false),
            ("tapline.>", "tapline.dead.x.y", true),
            (">", "taplines.x", true),
        ] {
            assert_eq!(pattern(text).matches(topic), matches, "{text} on {topic}");
        }
    }

    #[test]
    fn a_pattern_covers_only_narrower_ones() {
        for (wide, narrow, covers) in [
            ("a.>", "a.*.c", true),
            ("a.*", "a.>", false),
            ("a.b", "a.*", false),
            ("a.*.>", "a.>", false),
            (">", "tapline.>", false),
        ] {
            assert_eq!(pattern(wide).covers(&pattern(narrow)), covers, "{wide} over {narrow}");
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for text in ["", "a..b", "a.>.b", "a.b*", "a b"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
