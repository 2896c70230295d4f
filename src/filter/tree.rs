//! A compiled expression, and its evaluation in three-valued logic.

use std::borrow::Cow;

use super::Verdict;
use super::like::Like;
use super::operations::{self, Arithmetic, Comparison, Set, Type};
use crate::message::Value;

pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// `text` is for explanations.
    Test {
        subject: Term,
        test: Test,
        text: String,
    },
}

pub enum Test {
    Compare(Comparison, Term),
    Between { low: Term, high: Term, negated: bool },
    In { set: Set, negated: bool },
    Like { pattern: Like, negated: bool },
    IsNull { negated: bool },
}

pub enum Term {
    /// A position among the program's names.
    Name(usize),
    Literal(Value<'static>),
    Arithmetic(Box<Term>, Arithmetic, Box<Term>),
    Cast(Box<Term>, Type),
    Condition(Box<Condition>),
}

impl Condition {
    /// Reads from left to right, and asks `lookup` for no name once the answer is certain.
    pub fn judge<'a>(&'a self, lookup: &impl Fn(usize) -> Value<'a>) -> Verdict {
        match self {
            Self::Test { subject, test, .. } => test.judge(&subject.value(lookup), lookup),
            Self::All(parts) => join(parts.iter().map(|part| part.judge(lookup)), Verdict::False),
            Self::Any(parts) => join(parts.iter().map(|part| part.judge(lookup)), Verdict::True),
            Self::Not(inner) => inner.judge(lookup).negated(),
        }
    }
}

/// AND if `decisive` is false, OR if it is true.
#[inline]
pub fn join(verdicts: impl IntoIterator<Item = Verdict>, decisive: Verdict) -> Verdict {
    let mut joined = decisive.negated();
    for verdict in verdicts {
        if verdict == decisive {
            return decisive;
        } else if verdict == Verdict::Unknown {
            joined = verdict;
        }
    }
    joined
}

impl Test {
    #[inline]
    fn judge<'a>(&'a self, subject: &Value, lookup: &impl Fn(usize) -> Value<'a>) -> Verdict {
        let compare = |comparison: Comparison, other: &'a Term| match other {
            Term::Literal(value) => comparison.judge(subject, value),
            _ => comparison.judge(subject, &other.value(lookup)),
        };
        match (self, subject) {
            (Self::Compare(comparison, other), _) => compare(*comparison, other),
            (Self::Between { low, high, negated: false }, _) => {
                join([compare(Comparison::AtLeast, low), compare(Comparison::AtMost, high)], Verdict::False)
            }
            (Self::Between { low, high, negated: true }, _) => {
                join([compare(Comparison::Less, low), compare(Comparison::Greater, high)], Verdict::True)
            }
            (Self::IsNull { negated }, _) => (matches!(subject, Value::Null) != *negated).into(),
            (_, Value::Null) => Verdict::Unknown,
            (Self::In { set, negated }, _) => (set.contains(subject) != *negated).into(),
            (Self::Like { pattern, negated }, _) => {
                (matches!(subject, Value::Text(text) if pattern.matches(text)) != *negated).into()
            }
        }
    }
}

impl Term {
    #[inline]
    pub fn value<'a>(&'a self, lookup: &impl Fn(usize) -> Value<'a>) -> Value<'a> {
        match self {
            Self::Name(name) => lookup(*name),
            _ => self.compute(lookup),
        }
    }

    fn compute<'a>(&'a self, lookup: &impl Fn(usize) -> Value<'a>) -> Value<'a> {
        match self {
            Self::Name(name) => lookup(*name),
            Self::Literal(Value::Text(text)) => Value::Text(Cow::Borrowed(text)),
            Self::Literal(value) => value.clone(),
            Self::Arithmetic(left, operator, right) => {
                operator.apply(&left.compute(lookup), &right.compute(lookup)).unwrap_or(Value::Null)
            }
            Self::Cast(term, target) => operations::cast(term.compute(lookup), *target).unwrap_or(Value::Null),
            Self::Condition(condition) => match condition.judge(lookup) {
                Verdict::Unknown => Value::Null,
                verdict => Value::Bool(verdict == Verdict::True),
            },
        }
    }
}

impl Verdict {
    #[inline]
    pub(super) fn negated(self) -> Self {
        match self {
            Self::True => Self::False,
            Self::False => Self::True,
            Self::Unknown => Self::Unknown,
        }
    }
}

impl From<bool> for Verdict {
    #[inline]
    fn from(truth: bool) -> Self {
        if truth { Self::True } else { Self::False }
    }
}
