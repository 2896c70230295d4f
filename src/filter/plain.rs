//! Judges an event that a server has sent although it claims to apply the filter.
//!
//! Brokers differ on unlike types, on arithmetic and on the names of headers. Where they could, the server is given
//! the benefit of the doubt, so that no event which it rightly passed is dropped here.

use super::tree::{Condition, Term, Test, join};
use super::{Filter, Name, Verdict};
use crate::message::{Fields, Value};

/// How the names start that a broker reads from a message's headers, each in its own way.
const HEADER_PREFIXES: [&str; 3] = ["JMS", "AMQ", "amqp."];

impl Filter {
    /// Whether the answer is FALSE however a broker reads the filter.
    pub fn is_plainly_false(&self, fields: &Fields) -> bool {
        self.judge(fields) == Verdict::False && self.judge_plainly(&self.0.root, fields) == Verdict::False
    }

    fn judge_plainly(&self, condition: &Condition, fields: &Fields) -> Verdict {
        let each = |part| self.judge_plainly(part, fields);
        match condition {
            Condition::All(parts) => join(parts.iter().map(each), Verdict::False),
            Condition::Any(parts) => join(parts.iter().map(each), Verdict::True),
            Condition::Not(inner) => each(inner).negated(),
            Condition::Test { subject, test, .. } if self.is_plain(subject, test, fields) => {
                condition.judge(&|name| fields.get(&self.0.names[name].field))
            }
            Condition::Test { .. } => Verdict::Unknown,
        }
    }

    fn is_plain(&self, subject: &Term, test: &Test, fields: &Fields) -> bool {
        let Some(value) = self.plain_value(subject, fields) else { return false };
        let is_alike = |other: &Term| self.plain_value(other, fields).is_some_and(|other| are_alike(&value, &other));
        match test {
            Test::Compare(comparison, other) => is_alike(other) && (comparison.is_equality() || is_number(&value)),
            Test::Between { low, high, .. } => is_number(&value) && is_alike(low) && is_alike(high),
            Test::In { set, .. } => set.has_type_of(&value),
            Test::Like { .. } => matches!(value, Value::Text(_)),
            // A value that only the body has is missing to a server.
            Test::IsNull { .. } => match subject {
                Term::Name(name) => value == property(&self.0.names[*name], fields),
                _ => false,
            },
        }
    }

    fn plain_value<'a>(&'a self, term: &'a Term, fields: &'a Fields) -> Option<Value<'a>> {
        match term {
            Term::Literal(value) => Some(value.clone()),
            Term::Name(name) => {
                let name = &self.0.names[*name];
                let spelling = name.field.name();
                let is_header = HEADER_PREFIXES.iter().any(|prefix| spelling.starts_with(prefix));
                let value = fields.get(&name.field);
                let property = property(name, fields);
                let is_read_alike = property == Value::Null || property == value;
                (is_read_alike && (!is_header || spelling == "amqp.subject")).then_some(value)
            }
            Term::Arithmetic(..) | Term::Cast(..) | Term::Condition(_) => None,
        }
    }
}

/// What a name means to a server.
fn property<'a>(name: &Name, fields: &'a Fields) -> Value<'a> {
    fields.property(name.field.name())
}

fn is_number(value: &Value) -> bool {
    matches!(value, Value::Int(_) | Value::Float(_))
}

fn are_alike(left: &Value, right: &Value) -> bool {
    matches!((left, right), (Value::Text(_), Value::Text(_)) | (Value::Bool(_), Value::Bool(_)))
        || (is_number(left) && is_number(right))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::message::sample;

    #[test]
    fn only_what_every_broker_would_refuse_is_plainly_false() {
        let message = sample("a", json!({"s": "5", "n": 5, "body.x": 1}), r#"{"b": "text", "x": 2}"#);
        let is_plainly_false = |source: &str| source.parse::<Filter>().unwrap().is_plainly_false(&message.fields());
        let plain = "s = 'x'|n > 5.5|n BETWEEN 1 AND 2|s IN ('a')|n IN (1, 2)|s LIKE 'a%'|NOT n = 5|s IS NULL|\
            m IS NOT NULL|b = 'other'|n = 4 AND m = 1|n = 4 OR s = 'x'|n = 4 AND JMSPriority = 4";
        for source in plain.split('|') {
            assert!(is_plainly_false(source), "{source}");
        }
        let doubtful = "n = 5|m = 1|s <> 5|s <= s|n IN ('5')|n LIKE '5'|n / 2 = 2.5|b IS NULL|body.x = 1|JMSPriority = 0|\
            JMSRedelivered IS NOT NULL|amqp.creation_time IS NOT NULL|n = 4 OR s = 5";
        for source in doubtful.split('|') {
            assert!(!is_plainly_false(source), "{source}");
        }
    }
}
