//! What comparisons, arithmetic and casts do with values. `None` stands for UNKNOWN.

use std::cmp::Ordering;

use super::Verdict;
use crate::message::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Integer,
    Double,
    Varchar,
}

/// A number, promoted as Java promotes it.
fn double(value: &Value) -> Option<f64> {
    match *value {
        Value::Int(number) => Some(number as f64),
        Value::Float(number) => Some(number),
        _ => None,
    }
}

impl Comparison {
    #[inline]
    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::Unequal)
    }

    #[inline]
    pub fn judge(self, left: &Value, right: &Value) -> Verdict {
        let equality = |is_equal: bool| self.is_equality() && is_equal == (self == Self::Equal);
        Verdict::from(match (left, right) {
            (Value::Text(left), Value::Text(right)) => equality(left == right),
            (Value::Int(left), Value::Int(right)) => self.holds(Some(left.cmp(right))),
            (Value::Null, _) | (_, Value::Null) => return Verdict::Unknown,
            (Value::Bool(left), Value::Bool(right)) => equality(left == right),
            _ => double(left).zip(double(right)).is_some_and(|(left, right)| self.holds(left.partial_cmp(&right))),
        })
    }

    #[inline]
    fn holds(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::Unequal => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        }
    }
}

impl Arithmetic {
    pub fn apply(self, left: &Value, right: &Value) -> Option<Value<'static>> {
        if let (&Value::Int(left), &Value::Int(right)) = (left, right) {
            let result = match self {
                Self::Add => left.checked_add(right),
                Self::Subtract => left.checked_sub(right),
                Self::Multiply => left.checked_mul(right),
                Self::Divide => left.checked_div(right),
            };
            return result.filter(|&number| i64::try_from(number).is_ok()).map(Value::Int);
        }
        let (left, right) = (double(left)?, double(right)?);
        let result = match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
        };
        result.is_finite().then_some(Value::Float(result))
    }
}

pub fn cast(value: Value, target: Type) -> Option<Value> {
    let number = match (value, target) {
        (Value::Null, _) => return None,
        (Value::Text(text) | Value::Compound(text), Type::Varchar) => return Some(Value::Text(text)),
        (value, Type::Varchar) => return Some(Value::Text(value.to_string().into())),
        (Value::Text(text), _) => Value::number(text.trim())?,
        (value, _) => value,
    };
    let whole = match (&number, target) {
        (&Value::Int(whole), Type::Integer) => whole,
        _ => match double(&number).filter(|number| number.is_finite())? {
            number if target == Type::Double => return Some(Value::Float(number)),
            number => number as i128,
        },
    };
    (i64::MIN.into()..=u64::MAX.into()).contains(&whole).then_some(Value::Int(whole))
}

/// The members of an `IN` list, sorted so that a long one costs little more than a short one.
#[derive(Default)]
pub struct Set {
    texts: Vec<String>,
    integers: Vec<i128>,
    floats: Vec<f64>,
}

/// An order that settles most comparisons without reading the text.
#[inline]
fn by_length(left: &str, right: &str) -> Ordering {
    left.len().cmp(&right.len()).then_with(|| left.cmp(right))
}

impl Set {
    pub fn new(members: Vec<Value>) -> Self {
        let mut set = Self::default();
        for member in members {
            match member {
                Value::Int(number) => set.integers.push(number),
                Value::Float(number) => set.floats.push(number),
                text => set.texts.push(text.to_string()),
            }
        }
        set.texts.sort_by(|left, right| by_length(left, right));
        set.integers.sort_unstable();
        set.floats.sort_by(f64::total_cmp);
        set
    }

    /// Whether all its members are strings, or all are numbers, as this value is.
    pub fn has_type_of(&self, value: &Value) -> bool {
        match value {
            Value::Text(_) => self.integers.is_empty() && self.floats.is_empty(),
            Value::Int(_) | Value::Float(_) => self.texts.is_empty(),
            _ => false,
        }
    }

    #[inline]
    pub fn contains(&self, value: &Value) -> bool {
        let order = |member: f64, number: f64| member.partial_cmp(&number).unwrap_or(Ordering::Less);
        let has_float = |number| self.floats.binary_search_by(|&member| order(member, number)).is_ok();
        match *value {
            Value::Text(ref text) if self.texts.len() <= 8 => self.texts.iter().any(|member| member == text),
            Value::Text(ref text) => self.texts.binary_search_by(|member| by_length(member, text)).is_ok(),
            Value::Int(number) => self.integers.binary_search(&number).is_ok() || has_float(number as f64),
            Value::Float(number) => {
                has_float(number) || self.integers.binary_search_by(|&member| order(member as f64, number)).is_ok()
            }
            _ => false,
        }
    }
}
