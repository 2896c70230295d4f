//! Says why a filter gave its verdict.

use std::fmt;

use super::error::{clip, printable};
use super::tree::{Condition, Term, Test};
use super::{Filter, Verdict};
use crate::message::{Fields, Value};

impl Filter {
    /// Indented lines: each name's value, then each condition's verdict.
    pub fn explain(&self, fields: &Fields) -> Vec<String> {
        let values: Vec<_> = self.0.names.iter().map(|name| fields.get(&name.field)).collect();
        let names = self.0.names.iter().zip(&values);
        let mut lines = names.map(|(name, value)| format!("  {} is {}", name.spelling, describe(value))).collect();
        explain(&self.0.root, &|name| values[name].clone(), 1, &mut lines);
        lines.iter().map(|line| printable(line)).collect()
    }
}

fn explain<'a>(condition: &'a Condition, lookup: &impl Fn(usize) -> Value<'a>, depth: usize, lines: &mut Vec<String>) {
    let verdict = condition.judge(lookup);
    let (text, parts) = match condition {
        Condition::All(parts) => ("AND".into(), &parts[..]),
        Condition::Any(parts) => ("OR".into(), &parts[..]),
        Condition::Not(inner) => ("NOT".into(), std::slice::from_ref(&**inner)),
        Condition::Test { subject, test, text } => {
            let mixes_types = mixes_text_and_numbers(subject, test, lookup);
            let note = if mixes_types { "  (a string is never a number; see CAST)" } else { "" };
            (format!("{text}{note}"), &[][..])
        }
    };
    lines.push(format!("{}{verdict}: {text}", "  ".repeat(depth)));
    parts.iter().for_each(|part| explain(part, lookup, depth + 1, lines));
}

fn mixes_text_and_numbers<'a>(subject: &'a Term, test: &'a Test, lookup: &impl Fn(usize) -> Value<'a>) -> bool {
    let (Test::Compare(_, other) | Test::Between { low: other, .. }) = test else { return false };
    matches!(
        (subject.value(lookup), other.value(lookup)),
        (Value::Text(_), Value::Int(_) | Value::Float(_)) | (Value::Int(_) | Value::Float(_), Value::Text(_))
    )
}

fn describe(value: &Value) -> String {
    match value {
        Value::Null => "missing or null".into(),
        Value::Bool(truth) => format!("the boolean {}", Verdict::from(*truth)),
        Value::Int(number) => format!("the number {number}"),
        Value::Float(number) => format!("the number {number:?}"),
        Value::Text(text) => format!("the string '{}'", clip(text).replace('\'', "''")),
        Value::Compound(json) => format!("the list or map {}", clip(json)),
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::True => "TRUE",
            Self::False => "FALSE",
            Self::Unknown => "UNKNOWN",
        })
    }
}
