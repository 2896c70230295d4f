//! Turns sqlparser's tree into ours, refusing whatever the language lacks.

mod term;

use std::collections::HashMap;

use sqlparser::ast::{BinaryOperator as Binary, Expr, InTarget, UnaryOperator as Unary};

use super::error::{Fault, clip};
use super::lexer::{self, Kind, Token};
use super::like::Like;
use super::operations::{Comparison, Set};
use super::tree::{Condition, Term, Test};
use super::{Language, Name, Program, syntax};
use crate::message::Value;

const SEVERITIES: [&str; 6] = ["emergency", "alert", "error", "notice", "informational", "debug"];

pub fn program(source: &str, language: Language) -> Result<Program, Fault> {
    let tokens = lexer::tokens(source)?;
    let expr = syntax::parse(&tokens)?;
    let mut compiler = Compiler { tokens: &tokens, language, names: Vec::new(), positions: HashMap::new(), depth: 0 };
    let root = compiler.condition(&expr)?;
    for token in &tokens {
        match token.kind {
            Kind::Name(ref parts) if parts.len() > 1 && token.text.contains('"') => {
                compiler.extension(token, "a name that is quoted in parts")?
            }
            Kind::Keyword("CAST") => compiler.extension(token, "CAST")?,
            _ if token.text == "!=" => compiler.extension(token, "`!=` (for `<>`)")?,
            _ => {}
        }
    }
    Ok(Program { source: source.into(), names: compiler.names, root })
}

struct Compiler<'t> {
    tokens: &'t [Token<'t>],
    language: Language,
    names: Vec<Name>,
    positions: HashMap<&'t str, usize>,
    /// How many terms enclose the one at hand. sqlparser's limit misses the depth of `1 + 1 + 1 …`.
    depth: usize,
}

impl<'t> Compiler<'t> {
    /// The first name or literal of an expression.
    fn first(&self, mut expr: &Expr) -> &'t Token<'t> {
        loop {
            expr = match expr {
                Expr::Value(value) => return &self.tokens[value.span.start.column as usize],
                Expr::BinaryOp { left: expr, .. }
                | Expr::UnaryOp { expr, .. }
                | Expr::Between { expr, .. }
                | Expr::In { expr, .. }
                | Expr::Like { expr, .. }
                | Expr::Cast { expr, .. }
                | Expr::IsNull(expr)
                | Expr::IsNotNull(expr)
                | Expr::Nested(expr) => expr,
                Expr::Tuple(members) if !members.is_empty() => &members[0],
                _ => return &self.tokens[0],
            }
        }
    }

    /// The token that is the whole of an expression.
    fn only(&self, expr: &Expr) -> Option<&'t Token<'t>> {
        matches!(expr, Expr::Value(_)).then(|| self.first(expr))
    }

    fn extension(&self, token: &Token, what: &str) -> Result<(), Fault> {
        if self.language == Language::Extended {
            return Ok(());
        }
        let problem = format!("a receiver's `filter` goes to the server, and servers do not take {what}");
        Err(token.fault(problem, "move this condition to `where`, which tapline applies itself"))
    }

    fn condition(&mut self, expr: &Expr) -> Result<Condition, Fault> {
        match expr {
            Expr::Nested(inner) => self.condition(inner),
            Expr::UnaryOp { op: Unary::Not, expr } => Ok(Condition::Not(self.condition(expr)?.into())),
            Expr::BinaryOp { op: Binary::And, .. } => self.chain(expr, &Binary::And).map(Condition::All),
            Expr::BinaryOp { op: Binary::Or, .. } => self.chain(expr, &Binary::Or).map(Condition::Any),
            _ => self.test(expr).map(|(subject, test)| Condition::Test { subject, test, text: expr.to_string() }),
        }
    }

    /// Flattens `a OR b OR c` with a loop, since it may be long.
    fn chain(&mut self, mut expr: &Expr, joint: &Binary) -> Result<Vec<Condition>, Fault> {
        let mut later = Vec::new();
        while let Expr::BinaryOp { left, op, right } = expr
            && op == joint
        {
            later.push(&**right);
            expr = left;
        }
        [expr].into_iter().chain(later.into_iter().rev()).map(|part| self.condition(part)).collect()
    }

    fn test(&mut self, expr: &Expr) -> Result<(Term, Test), Fault> {
        Ok(match expr {
            Expr::BinaryOp { left, op, right } if let Some(comparison) = comparison(op) => {
                if comparison.is_equality() {
                    self.refuse_misquoted_string(left, right)?;
                    (self.term(left)?, Test::Compare(comparison, self.term(right)?))
                } else {
                    (self.number(left)?, Test::Compare(comparison, self.number(right)?))
                }
            }
            &Expr::Between { ref expr, negated, ref low, ref high } => {
                (self.number(expr)?, Test::Between { low: self.number(low)?, high: self.number(high)?, negated })
            }
            &Expr::In { ref expr, target: InTarget::List(ref members), negated, .. } => {
                let subject = self.term(expr)?;
                let members = members.iter().map(|member| self.member(member)).collect::<Result<_, _>>()?;
                (subject, Test::In { set: Set::new(members), negated })
            }
            &Expr::Like { ref expr, ref pattern, ref escape_char, negated, .. } => {
                (self.term(expr)?, Test::Like { pattern: self.like(pattern, escape_char.as_deref())?, negated })
            }
            Expr::IsNull(expr) => (self.term(expr)?, Test::IsNull { negated: false }),
            Expr::IsNotNull(expr) => (self.term(expr)?, Test::IsNull { negated: true }),
            _ => match self.term(expr)? {
                subject @ (Term::Name(_) | Term::Literal(Value::Bool(_))) => {
                    (subject, Test::Compare(Comparison::Equal, Term::Literal(Value::Bool(true))))
                }
                _ => {
                    let hint = "compare it, as in severity = 'alert' or severity IN ('alert', 'error')";
                    return Err(self.first(expr).fault("this is a value, not a condition", hint));
                }
            },
        })
    }

    /// `a = "b"` and `severity = alert` would compare two names, which is hardly ever what is meant.
    fn refuse_misquoted_string(&self, left: &Expr, right: &Expr) -> Result<(), Fault> {
        let Some(token @ Token { kind: Kind::Name(parts), .. }) = self.only(right) else { return Ok(()) };
        let is_severity = |token: &Token| token.text.rsplit('.').next() == Some("severity");
        match self.only(left) {
            Some(Token { kind: Kind::Literal(_), .. }) => Ok(()),
            _ if parts.len() == 1 && token.text.starts_with('"') => {
                Err(token.fault("double quotes make a name, not a string", token.as_string_hint()))
            }
            Some(left) if is_severity(left) && SEVERITIES.contains(&token.text) => Err(not_a_string(token)),
            _ => Ok(()),
        }
    }

    fn member(&mut self, expr: &Expr) -> Result<Value<'static>, Fault> {
        let token = self.first(expr);
        match self.term(expr)? {
            Term::Literal(member @ (Value::Text(_) | Value::Int(_) | Value::Float(_))) => Ok(member),
            _ if matches!(token.kind, Kind::Name(_)) => Err(not_a_string(token)),
            _ => Err(token
                .fault("a string or a number belongs here", "write each one out, as in IN ('a', 'b') or IN (1, 2)")),
        }
    }

    fn like(&self, pattern: &Expr, escape: Option<&Expr>) -> Result<Like, Fault> {
        let string = |expr| match self.only(expr) {
            Some(Token { kind: Kind::Literal(Value::Text(text)), .. }) => Ok(text),
            _ => Err(not_a_string(self.first(expr))),
        };
        let character = |expr| {
            let too_long = |_| self.first(expr).fault("ESCAPE takes exactly one character", "write ESCAPE '\\'");
            string(expr)?.parse().map_err(too_long)
        };
        Like::new(string(pattern)?, escape.map(character).transpose()?)
            .map_err(|(problem, hint)| self.first(pattern).fault(problem, hint))
    }
}

fn not_a_string(token: &Token) -> Fault {
    match token.kind {
        Kind::Name(_) => token.fault(format!("`{}` is a name, not a string", clip(token.text)), token.as_string_hint()),
        _ => token.fault("a string belongs here", "write one string, in single quotes"),
    }
}

fn comparison(operator: &Binary) -> Option<Comparison> {
    match operator {
        Binary::Eq => Some(Comparison::Equal),
        Binary::NotEq => Some(Comparison::Unequal),
        Binary::Lt => Some(Comparison::Less),
        Binary::LtEq => Some(Comparison::AtMost),
        Binary::Gt => Some(Comparison::Greater),
        Binary::GtEq => Some(Comparison::AtLeast),
        _ => None,
    }
}
