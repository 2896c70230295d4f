//! Keys from a message's fields. Different values never give the same key.

use std::fmt::{self, Write};

use crate::config::key_separators;
use crate::message::{Fields, Id, Value};
use crate::topic::Template;

/// In bytes.
pub const LONGEST_KEY: usize = 1024;

pub struct KeyTemplate {
    template: Template,
    separators: Vec<char>,
}

impl KeyTemplate {
    pub fn new(template: &Template) -> Result<Self, &'static str> {
        Ok(Self { template: template.clone(), separators: key_separators(template)? })
    }

    /// `None` if a field is missing. In each value but the last, `%` and the mark that ends it are written as `%XX`.
    pub fn fill(&self, fields: &Fields) -> Option<String> {
        let (mut key, mut separators, mut is_whole) = (String::new(), self.separators.iter(), true);
        self.template.render_with(fields, &mut key, |out, value, _| {
            is_whole &= *value != Value::Null;
            let Some(&separator) = separators.next() else { return out.push_str(&value.text()) };
            for character in value.text().chars() {
                if character == separator || character == '%' {
                    character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(out, "%{byte:02X}"));
                } else {
                    out.push(character);
                }
            }
        });
        // One that fills the limit is cut too, so that it cannot pass for another's cut form.
        if key.len() >= LONGEST_KEY - 4 {
            let digest = Id::of(key.as_bytes());
            key.truncate(key.floor_char_boundary(LONGEST_KEY - 33));
            _ = write!(key, "~{digest}");
        }
        Some(key).filter(|key| is_whole && !key.is_empty())
    }
}

impl fmt::Display for KeyTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.template.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::message::sample;

    fn key(template: &str, a: &str, b: &str) -> Option<String> {
        let message = sample("t", json!({ "a": a, "b": b }), "{}");
        KeyTemplate::new(&template.parse().unwrap()).unwrap().fill(&message.fields())
    }

    #[test]
    fn plain_values_stay_as_they_are() {
        assert_eq!(key("x-y:{a}:{b}", "10.0.0.1 -", "fe80::1%").unwrap(), "x-y:10.0.0.1 -:fe80::1%");
        assert_eq!(key("{a}:{b}", "p:q%", "").unwrap(), "p%3Aq%25:");
        assert_eq!(key("{a}:{missing}", "p", "q"), None);
    }

    #[test]
    fn long_keys_are_cut_and_still_differ() {
        let [one, other] = ["1", "2"].map(|end| key("{a}:{b}", &"é".repeat(900), end).unwrap());
        assert!(one != other && one.len() <= LONGEST_KEY);
    }

    #[test]
    fn fields_that_could_run_together_are_refused() {
        for template in ["{a}{b}", "{a}x{b}", "{a}%{b}", ""] {
            assert!(KeyTemplate::new(&template.parse().unwrap()).is_err(), "{template}");
        }
    }

    proptest! {
        #[test]
        fn the_values_can_be_read_back(a in "[:%3Aé]{0,6}", b in "[:%3Aé]{0,6}") {
            let key = key("{a}:{b}", &a, &b).unwrap();
            let (first, second) = key.split_once(':').unwrap();
            prop_assert_eq!((&*percent_encoding::percent_decode_str(first).decode_utf8_lossy(), second), (&*a, &*b));
        }
    }
}
