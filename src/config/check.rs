//! Reads one table into its type and checks it, going on after each mistake so that all are reported.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::Credentials;
use crate::secret::{Secret, SecretSource};

/// Everything that is wrong with a configuration.
#[derive(Debug, thiserror::Error)]
pub struct Mistakes {
    pub file: PathBuf,
    list: Vec<Mistake>,
}

#[derive(Debug)]
struct Mistake {
    table: String,
    key: String,
    text: String,
}

impl Mistakes {
    pub(super) fn new(file: &Path) -> Self {
        Self { file: file.into(), list: Vec::new() }
    }

    /// Starts on a table, named as the user would find it: `[[receiver]] "alerts"`.
    pub(super) fn table(&mut self, table: impl Into<String>) -> Check<'_> {
        Check { mistakes: self, table: table.into() }
    }

    pub(super) fn or<T>(self, value: T) -> Result<T, Self> {
        if self.list.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.list.len() == 1 { "" } else { "s" };
        write!(formatter, "{} has {} mistake{plural}:", self.file.display(), self.list.len())?;
        for Mistake { table, key, text } in &self.list {
            let place = [table.as_str(), key].join(" ");
            let colon = if place == " " { "" } else { ": " };
            write!(formatter, "\n  {}{colon}{}", place.trim(), text.replace('\n', "\n    "))?;
        }
        Ok(())
    }
}

/// Collects the mistakes of one table.
pub struct Check<'a> {
    mistakes: &'a mut Mistakes,
    table: String,
}

impl Check<'_> {
    /// Records a mistake, unless the key has one already: a value that was refused is not also missing.
    pub fn mistake(&mut self, key: &str, text: impl Into<String>) {
        if !self.mistakes.list.iter().any(|known| known.table == self.table && known.key == key) {
            self.mistakes.list.push(Mistake { table: self.table.clone(), key: key.into(), text: text.into() });
        }
    }

    pub fn require(&mut self, holds: bool, key: &str, text: impl Into<String>) {
        if !holds {
            self.mistake(key, text);
        }
    }

    /// Checks a name that goes into topics, paths and commands.
    pub fn name(&mut self, name: &str) {
        self.require(!name.is_empty(), "name", "is missing");
        let is_plain = name.len() <= 100 && name.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c));
        self.require(is_plain, "name", "may have only letters, digits, `-`, `_`, `.` and `:`, 100 at most");
    }

    /// The `[credentials.NAME]` table that the key `credentials` names, if it names one.
    pub fn login(&mut self, name: &Option<String>, known: &BTreeMap<String, Credentials>) -> Option<Credentials> {
        let name = name.as_ref()?;
        self.reference("credentials", name, "[credentials.NAME] table", known.keys().map(String::as_str));
        known.get(name).cloned()
    }

    /// Checks that `name` is one of the `known` names of this kind of table.
    pub fn reference<'n>(&mut self, key: &str, name: &str, kind: &str, known: impl IntoIterator<Item = &'n str>) {
        let known: Vec<_> = known.into_iter().collect();
        if !known.contains(&name) {
            self.mistake(key, format!("there is no {kind} named {name:?}{}", advice(name, &known)));
        }
    }

    /// Makes a relative path start at the file's folder.
    pub fn resolve(&self, path: &mut PathBuf) {
        *path = self.mistakes.file.with_file_name("").join(&path);
    }

    /// Resolves a path, and checks that the file can be read.
    pub fn file(&mut self, key: &str, path: &mut Option<PathBuf>) {
        let Some(path) = path else { return };
        self.resolve(path);
        if let Err(error) = std::fs::read(&path) {
            self.mistake(key, format!("cannot read {}: {error}", path.display()));
        }
    }

    /// Picks among `KEY`, `KEY_env` and `KEY_file`, and checks that the secret can be read.
    pub fn secret(
        &mut self,
        key: &str,
        inline: &Option<Secret>,
        env: &Option<String>,
        file: &Option<PathBuf>,
    ) -> Option<SecretSource> {
        let mut file = file.clone();
        file.iter_mut().for_each(|path| self.resolve(path));
        let mut given = [
            inline.clone().map(|secret| ("", SecretSource::Inline(secret))),
            env.clone().map(|name| ("_env", SecretSource::Env(name))),
            file.map(|path| ("_file", SecretSource::File(path))),
        ]
        .into_iter()
        .flatten();
        let (suffix, source) = given.next()?;
        self.require(given.next().is_none(), key, format!("give only one of {key}, {key}_env and {key}_file"));
        if let Err(reason) = source.read() {
            self.mistake(&format!("{key}{suffix}"), reason);
        }
        Some(source)
    }

    /// Reads a table. Each key that is refused is recorded and taken out of `table`, so `T` needs a default for all.
    pub fn read<T: DeserializeOwned + Default>(&mut self, table: &mut Value) -> T {
        loop {
            let error = match serde_path_to_error::deserialize(&*table) {
                Ok(settings) => return settings,
                Err(error) => error,
            };
            let path = error.path().iter().map_while(|segment| match segment {
                Segment::Map { key } => Some(key.as_str()),
                _ => None,
            });
            let (path, message) = (path.collect::<Vec<_>>(), error.inner().to_string());
            let holder = path.split_last().and_then(|(key, parents)| {
                let parent = parents.iter().try_fold(&mut *table, |value, key| value.get_mut(key))?;
                parent.as_object_mut().filter(|parent| parent.contains_key(*key)).zip(Some(*key))
            });
            let Some((parent, key)) = holder else {
                self.mistake("", explain(&message));
                return T::default();
            };
            if let Some(mended) = mend(&parent[key], &message) {
                parent[key] = mended;
            } else {
                parent.shift_remove(key);
                self.mistake(&path.join("."), explain(&message));
            }
        }
    }
}

/// The value as it was meant, where there is no doubt: `"gd"` for `"GD"`, or `"443"` from the environment for `443`.
fn mend(value: &Value, message: &str) -> Option<Value> {
    let text = value.as_str()?;
    if message.starts_with("unknown variant") {
        let choice = quoted(message).skip(1).find(|choice| *choice != text && plain(choice) == plain(text))?;
        return Some(choice.into());
    }
    let scalar = serde_json::from_str::<Value>(text).ok().filter(|value| value.is_number() || value.is_boolean());
    scalar.filter(|_| message.starts_with("invalid type: string"))
}

/// Puts serde's message in a user's words, and leaves out the value, which could be a secret in the wrong place.
fn explain(message: &str) -> String {
    let (given, choices) = (quoted(message).next().unwrap_or_default(), quoted(message).skip(1).collect::<Vec<_>>());
    if message.starts_with("unknown field") {
        return format!("is not a known key{}", advice(given, &choices));
    }
    if message.starts_with("unknown variant") {
        return format!("{given:?} is not one of {}", choices.join(", "));
    }
    let wrong_type = message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    let Some((_, expected)) = wrong_type.and_then(|rest| rest.rsplit_once(", expected ")) else {
        return message.into();
    };
    let wanted = match expected {
        "a boolean" => "true or false",
        "a string" | "path string" => "text in quotes",
        "a sequence" => "a list in square brackets",
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" | "usize" => "a whole number that is not negative",
        "string or map" => "text in quotes",
        _ if expected.starts_with("a nonzero") => "a whole number above zero",
        _ if expected == "a map" || expected.starts_with("struct") => "a table",
        _ => expected,
    };
    format!("must be {wanted}")
}

fn quoted(message: &str) -> impl Iterator<Item = &str> {
    message.split('`').skip(1).step_by(2)
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

pub(super) fn advice(given: &str, choices: &[&str]) -> String {
    let likeness = |choice: &&str| strsim::jaro_winkler(&plain(given), &plain(choice));
    match choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.75 => format!("; did you mean `{nearest}`?"),
        Some(_) => format!("; there are {}", choices.join(", ")),
        None => String::new(),
    }
}
