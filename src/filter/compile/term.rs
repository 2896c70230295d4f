//! The parts of an expression that have a value: names, literals, arithmetic and casts.

use sqlparser::ast::{BinaryOperator as Binary, DataType, Expr, UnaryOperator as Unary};

use super::Compiler;
use crate::filter::error::Fault;
use crate::filter::lexer::{Kind, Token};
use crate::filter::operations::{Arithmetic, Type};
use crate::filter::tree::Term;
use crate::filter::{MAX_DEPTH, Name, syntax};
use crate::message::{Field, Value};

impl<'t> Compiler<'t> {
    /// A term that may turn out to be a number.
    pub(super) fn number(&mut self, expr: &Expr) -> Result<Term, Fault> {
        let hint = match self.term(expr)? {
            Term::Literal(Value::Text(_)) | Term::Cast(_, Type::Varchar) => {
                "strings take =, <>, IN and LIKE; to compare one as a number, write CAST(name AS INTEGER) > 90"
            }
            Term::Literal(Value::Bool(_)) | Term::Condition(_) => "TRUE, FALSE and conditions take only = and <>",
            term => return Ok(term),
        };
        Err(self.first(expr).fault("a number belongs here", hint))
    }

    pub(super) fn term(&mut self, expr: &Expr) -> Result<Term, Fault> {
        if self.depth > MAX_DEPTH {
            return Err(syntax::too_deep(self.first(expr)));
        }
        self.depth += 1;
        let term = self.term_within_limit(expr);
        self.depth -= 1;
        term
    }

    fn term_within_limit(&mut self, expr: &Expr) -> Result<Term, Fault> {
        Ok(match expr {
            Expr::Value(_) => self.atom(self.first(expr), 1)?,
            Expr::UnaryOp { op: sign @ (Unary::Plus | Unary::Minus), expr } => {
                let sign = if *sign == Unary::Minus { -1 } else { 1 };
                match self.only(expr) {
                    Some(token @ Token { kind: Kind::Literal(Value::Int(_) | Value::Float(_)), .. }) => {
                        self.atom(token, sign)?
                    }
                    _ => {
                        let factor = Term::Literal(Value::Int(sign.into()));
                        Term::Arithmetic(factor.into(), Arithmetic::Multiply, self.number(expr)?.into())
                    }
                }
            }
            Expr::BinaryOp { left, op, right } if let Some(operator) = arithmetic(op) => {
                Term::Arithmetic(self.number(left)?.into(), operator, self.number(right)?.into())
            }
            Expr::Cast { expr, data_type, .. } => {
                let target = match data_type {
                    DataType::Integer(_) => Type::Integer,
                    DataType::Double(_) => Type::Double,
                    _ => Type::Varchar,
                };
                Term::Cast(self.term(expr)?.into(), target)
            }
            Expr::Nested(inner) if is_condition(inner) => Term::Condition(self.condition(inner)?.into()),
            Expr::Nested(inner) => self.term(inner)?,
            _ if is_condition(expr) => {
                let hint = "join conditions with AND, as in 1 < a AND a < 5, or put this one in parentheses";
                return Err(self.first(expr).fault("a condition stands where a value belongs", hint));
            }
            _ => return Err(self.first(expr).fault("a single value belongs here", "only IN takes a list")),
        })
    }

    fn atom(&mut self, token: &'t Token, sign: i8) -> Result<Term, Fault> {
        Ok(Term::Literal(match &token.kind {
            Kind::Name(parts) => return self.name(token, parts).map(Term::Name),
            Kind::Literal(Value::Int(magnitude)) => {
                let number = magnitude * i128::from(sign);
                if number < i64::MIN.into() {
                    return Err(token.fault("this number does not fit in 64 bits", "add `.0` to make it approximate"));
                } else if number > i64::MAX.into() {
                    self.extension(token, "a number above 9223372036854775807")?;
                }
                Value::Int(number)
            }
            Kind::Literal(Value::Float(magnitude)) => Value::Float(magnitude * f64::from(sign)),
            Kind::Literal(value) => value.clone(),
            _ => return Err(token.fault("a value belongs here", "write a name, a number or a 'string'")),
        }))
    }

    fn name(&mut self, token: &'t Token, parts: &[String]) -> Result<usize, Fault> {
        let position = *self.positions.entry(token.text).or_insert(self.names.len());
        if position == self.names.len() {
            let field = Field::new(&parts.iter().map(String::as_str).collect::<Vec<_>>())
                .map_err(|problem| token.fault(problem, "for the body's own `amqp`, write body.amqp"))?;
            self.names.push(Name { spelling: token.text.into(), field });
        }
        Ok(position)
    }
}

fn is_condition(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryOp { op, .. } => arithmetic(op).is_none(),
        Expr::UnaryOp { op, .. } => *op == Unary::Not,
        Expr::Between { .. } | Expr::In { .. } | Expr::Like { .. } | Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        _ => false,
    }
}

fn arithmetic(operator: &Binary) -> Option<Arithmetic> {
    match operator {
        Binary::Plus => Some(Arithmetic::Add),
        Binary::Minus => Some(Arithmetic::Subtract),
        Binary::Multiply => Some(Arithmetic::Multiply),
        Binary::Divide => Some(Arithmetic::Divide),
        _ => None,
    }
}
