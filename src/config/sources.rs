//! Gathers the file and the environment into one tree of untyped values.

use std::path::Path;

use config::{Environment, FileFormat, Format, Source};
use serde_json::{Map, Value, json};

use super::check::Mistakes;

/// The tree, or the reason why there is none.
pub fn read_file(path: &Path) -> Result<Value, String> {
    let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => "there is no such file; name one with --config, or run `tapline init`".into(),
        std::io::ErrorKind::InvalidData => "the file is not UTF-8 text; save it as UTF-8".into(),
        _ => format!("cannot read the file: {error}"),
    })?;
    let table = FileFormat::Toml.parse(None, &text).map_err(|error| without_excerpt(&error.to_string()))?;
    config::Value::from(table).try_deserialize().map_err(|error| error.to_string())
}

/// The parser quotes the offending line, which may hold a password.
fn without_excerpt(error: &str) -> String {
    let is_excerpt = |line: &&str| line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|');
    let hint = if error.contains(['“', '”', '‘', '’']) {
        " (the line has curly quotes; use straight ones)"
    } else {
        ""
    };
    error.lines().filter(|line| !is_excerpt(line)).collect::<Vec<_>>().join(": ") + hint
}

/// Applies `TAPLINE_TABLE__KEY`. An entry of a list of tables goes by its name or its position from 0.
pub fn apply_environment(tree: &mut Value, mistakes: &mut Mistakes) {
    let unicode = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let variables = Environment::with_prefix("TAPLINE").source(Some(unicode.collect()));
    for (name, value) in variables.collect().unwrap_or_default() {
        // Other names are not settings: TAPLINE_CONFIG, a password's variable, what Kubernetes adds for a service.
        if !name.contains("__") && name != "data_dir" {
            continue;
        }
        let text = value.into_string().unwrap_or_default();
        match name.split("__").try_fold(&mut *tree, member) {
            Some(place) => *place = serde_json::from_str(&text).map_or(text.into(), Value::Array),
            None => mistakes
                .table("the environment's")
                .mistake(&format!("TAPLINE_{}", name.to_uppercase()), "names no table in the file"),
        }
    }
}

fn member<'a>(parent: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    let is_named = |text: &str| text.to_lowercase().replace(['-', '.'], "_") == name;
    match parent {
        Value::Object(table) => {
            let key = table.keys().find(|key| is_named(key)).cloned().unwrap_or_else(|| name.into());
            Some(table.entry(key).or_insert(json!({})))
        }
        Value::Array(entries) => {
            let by_name = entries.iter().position(|entry| entry["name"].as_str().is_some_and(is_named));
            entries.get_mut(by_name.or(name.parse().ok())?)
        }
        _ => None,
    }
}

/// Gives `table` each key of `defaults` that it lacks, in inner tables too.
pub fn fill(table: &mut Map<String, Value>, defaults: &Map<String, Value>) {
    for (key, default) in defaults {
        if let (Value::Object(inner), Value::Object(defaults)) = (table.entry(key).or_insert(default.clone()), default)
        {
            fill(inner, defaults);
        }
    }
}
