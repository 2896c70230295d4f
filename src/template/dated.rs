//! The names of files and indices: templates with a date in them, such as `{connection}-%Y-%m-%d`.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::message::{Fields, Value};
use crate::topic::Template;

/// How much of a field's value goes into a name, in bytes.
const LONGEST_VALUE: usize = 64;

/// File systems and Elasticsearch allow 255 bytes, and an archive's name needs room for more.
const LONGEST_NAME: usize = 240;

/// What stands for a field, and for a date's digit, in a pattern. A template holds no control characters.
const ANY_TEXT: char = '\0';
const ANY_DIGIT: char = '\u{1}';

#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, schemars::JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Dated(Template);

impl Dated {
    /// A name that it could give.
    pub fn example(&self) -> String {
        fill(&self.0.outline("x"), Timestamp::UNIX_EPOCH)
    }

    /// Whether it gives this name for some message, at `time` or else at any time.
    pub fn gives(&self, name: &str, time: Option<Timestamp>) -> bool {
        let outline = self.0.outline(&ANY_TEXT.to_string());
        let any_time = || dates(&outline, |letter| ANY_DIGIT.to_string().repeat(if letter == 'Y' { 4 } else { 2 }));
        let pattern = time.map_or_else(any_time, |time| fill(&outline, time));
        // The places in `name` that the pattern so far can end at.
        let mut ends = vec![0];
        for wanted in pattern.chars() {
            let step = |&end: &usize| {
                let next = name[end..].chars().next()?;
                (next == wanted || (wanted == ANY_DIGIT && next.is_ascii_digit())).then(|| end + next.len_utf8())
            };
            ends = match ends.first() {
                Some(&first) if wanted == ANY_TEXT => {
                    (first + 1..=name.len()).filter(|&end| name.is_char_boundary(end)).collect()
                }
                _ => ends.iter().filter_map(step).collect(),
            };
        }
        ends.last() == Some(&name.len())
    }
}

/// Replaces each `%` and the letter after it.
fn dates(text: &str, value: impl Fn(char) -> String) -> String {
    let (mut out, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => out.extend(characters.next().map(&value)),
            _ => out.push(character),
        }
    }
    out
}

fn fill(text: &str, time: Timestamp) -> String {
    dates(text, |letter| time.strftime(&format!("%{letter}")).to_string())
}

impl FromStr for Dated {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        if source.split('%').skip(1).any(|rest| !rest.starts_with(['Y', 'm', 'd', 'H', 'M', 'S'])) {
            return Err("may have only %Y, %m, %d, %H, %M and %S for the date and time".into());
        }
        if source.is_empty() || source.starts_with('.') || source.contains(|c: char| c.is_control() || c == '/') {
            return Err("must be a plain name, with no `/` in it and no dot at its start".into());
        }
        let template: Template = source.parse()?;
        if fill(&template.outline(&"x".repeat(LONGEST_VALUE)), Timestamp::UNIX_EPOCH).len() > LONGEST_NAME {
            return Err(format!("could be over {LONGEST_NAME} bytes, counting {LONGEST_VALUE} for each field"));
        }
        Ok(Self(template))
    }
}

impl fmt::Display for Dated {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Gives messages their names, by the time in UTC at which each was received.
pub struct Namer {
    dated: Dated,
    /// The template with its date filled in, and the second that this is for.
    filled: (Option<i64>, Template),
    name: String,
}

impl Namer {
    pub fn new(dated: Dated) -> Self {
        Self { filled: (None, dated.0.clone()), dated, name: String::new() }
    }

    pub fn name(&mut self, fields: &Fields) -> &str {
        let time = fields.message.received_at;
        if self.filled.0 != Some(time.as_second())
            && let Ok(template) = fill(&self.dated.0.to_string(), time).parse()
        {
            self.filled = (Some(time.as_second()), template);
        }
        self.name.clear();
        self.filled.1.render_with(fields, &mut self.name, |name, value, keeps_dots| {
            let start = name.len();
            push_plain(name, value, keeps_dots);
            name.truncate(name.floor_char_boundary(start + LONGEST_VALUE));
        });
        &self.name
    }
}

/// Appends a value with `_` for each character that could mean something in a path or an address.
pub fn push_plain(out: &mut String, value: &Value, keeps_dots: bool) {
    let text = value.text();
    let text = if text.is_empty() { "unknown" } else { &text };
    let is_plain = |place, c: char| c.is_alphanumeric() || c == '-' || (keeps_dots && c == '.' && place > 0);
    let characters = text.char_indices().take(crate::topic::MAX_LENGTH);
    out.extend(characters.map(|(place, c)| if is_plain(place, c) { c } else { '_' }));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::message::{Message, sample};

    fn name(template: &str, value: &str) -> String {
        let received_at = "2027-01-02T23:59:59-05:00".parse().unwrap();
        let message = Message { received_at, ..sample("a.b", json!({"v": value}), "{}") };
        let dated: Dated = template.parse().unwrap();
        let name = Namer::new(dated.clone()).name(&message.fields()).to_owned();
        assert!(dated.gives(&name, None) && dated.gives(&name, Some(received_at)), "{name}");
        name
    }

    #[test]
    fn a_value_stays_part_of_one_name() {
        assert_eq!(name("{v}-%Y-%m-%d.jsonl", "../é\\%d\0"), "___é__d_-2027-01-03.jsonl");
        assert_eq!(name("{v..}", ".."), "_.");
        assert_eq!(name("{v..}", "/a.b"), "_a.b");
        assert_eq!(name("{v}", ""), "unknown");
        assert_eq!(name("{v}", &"é".repeat(1000)).len(), LONGEST_VALUE);
    }

    #[test]
    fn other_names_are_told_from_its_own() {
        let dated: Dated = "ems-{connection}-%Y%m.jsonl".parse().unwrap();
        assert!(dated.gives("ems-a-1-202612.jsonl", None));
        assert!(!dated.gives("ems-a-202612.jsonl", "2027-01-01T00:00:00Z".parse().ok()));
        for name in ["", "ems--202612.jsonl", "ems-a-2026xx.jsonl", "ems-a-202612.jsonl.bak", "old-ems-a-202612.jsonl"]
        {
            assert!(!dated.gives(name, None), "{name}");
        }
    }

    #[test]
    fn a_template_that_could_give_a_bad_name_is_refused() {
        for source in ["", "..", "../a", "a/b", "%D", "a%", "{a}{b}{c}{d}", "{"] {
            assert!(source.parse::<Dated>().is_err(), "{source}");
        }
    }
}
