//! Has sqlparser arrange the tokens.
//!
//! It sees every name and literal as a number, so it can take none of them for SQL. A token's column is
//! its position in the list, which leads from sqlparser's results and errors back to the token.

use sqlparser::ast::Expr;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token as Sql, TokenWithSpan};

use super::MAX_DEPTH;
use super::error::{Fault, clip};
use super::lexer::{Kind, Token};

#[derive(Debug)]
struct Jms;

impl Dialect for Jms {
    fn is_identifier_start(&self, _: char) -> bool {
        false
    }

    fn is_identifier_part(&self, _: char) -> bool {
        false
    }

    // Else a failed `NOT (` or `CAST(` is tried again as a call, which doubles the work at each level.
    fn is_reserved_for_identifier(&self, _: Keyword) -> bool {
        true
    }
}

pub fn parse(tokens: &[Token]) -> Result<Expr, Fault> {
    if let Some(position) = (0..tokens.len()).find(|&position| is_misplaced(tokens, position)) {
        return Err(unexpected(tokens, position));
    }
    let sql = tokens.iter().zip(0..).map(|(token, column)| {
        let token = match &token.kind {
            Kind::Name(_) | Kind::Literal(_) => Sql::Number(token.text.into(), false),
            Kind::Keyword(word) => Sql::make_keyword(word),
            Kind::Symbol(symbol) => symbol.clone(),
            Kind::End => Sql::EOF,
        };
        TokenWithSpan::new(token, Span::new(Location::new(1, column), Location::new(1, column)))
    });
    // sqlparser counts the whole expression as a level, and the innermost value as another.
    let mut parser = Parser::new(&Jms).with_recursion_limit(MAX_DEPTH + 2).with_tokens_with_locations(sql.collect());
    match parser.parse_expr().and_then(|expr| parser.expect_token(&Sql::EOF).map(|_| expr)) {
        Ok(expr) => Ok(expr),
        Err(ParserError::RecursionLimitExceeded) => Err(too_deep(&tokens[parser.index().min(tokens.len() - 1)])),
        Err(error) => {
            let column = error.to_string().rsplit(' ').next().and_then(|column| column.parse().ok());
            Err(unexpected(tokens, column.unwrap_or(usize::MAX).min(tokens.len() - 1)))
        }
    }
}

pub fn too_deep(token: &Token) -> Fault {
    let problem = format!("the expression is nested more than {MAX_DEPTH} deep");
    token.fault(problem, "remove parentheses; a chain of ANDs or of ORs needs none")
}

/// Whether a token stands where SQL would find a meaning for it and JMS has none.
fn is_misplaced(tokens: &[Token], position: usize) -> bool {
    let before = &tokens[..position];
    let follows_operand = before.last().is_some_and(Token::ends_operand);
    match tokens[position].kind {
        Kind::Keyword("NULL") => !follows_is(before),
        Kind::Keyword("NOT") if follows(before, "IS") => false,
        _ if follows_is(before) => true,
        Kind::Keyword("INTEGER" | "DOUBLE" | "VARCHAR") => false,
        _ if follows(before, "AS") => true,
        Kind::Symbol(Sql::RParen) if ["INTEGER", "DOUBLE", "VARCHAR"].iter().any(|word| follows(before, word)) => false,
        _ if ["INTEGER", "DOUBLE", "VARCHAR"].iter().any(|word| follows(before, word)) => true,
        Kind::Keyword("BETWEEN" | "IN" | "LIKE") if follows(before, "NOT") => {
            !before.iter().nth_back(1).is_some_and(Token::ends_operand)
        }
        Kind::Keyword("NOT" | "CAST") => false,
        Kind::Keyword(_) => !follows_operand && !follows(before, "NULL"),
        _ => false,
    }
}

fn follows(before: &[Token], word: &'static str) -> bool {
    before.last().is_some_and(|token| token.kind == Kind::Keyword(word))
}

fn follows_is(before: &[Token]) -> bool {
    follows(before, "IS") || (follows(before, "NOT") && follows(&before[..before.len() - 1], "IS"))
}

fn unexpected(tokens: &[Token], position: usize) -> Fault {
    let (before, token) = (&tokens[..position], &tokens[position]);
    let count = |text| before.iter().filter(|token| token.text == text).count();
    let follows_name = before.last().is_some_and(|token| matches!(token.kind, Kind::Name(_)));
    let is_complete = before.last().is_some_and(Token::ends_operand) || follows(before, "NULL");
    let hint = match token.kind {
        Kind::End if before.is_empty() => {
            return token.fault("the expression is empty", "to let every event pass, leave the filter out");
        }
        _ if follows_is(before) => "IS takes NULL or NOT NULL; compare other values with `=`",
        Kind::Keyword("NULL") => "test for a missing value with IS NULL or IS NOT NULL",
        _ if follows(before, "AS") => "the types are INTEGER, DOUBLE and VARCHAR",
        _ if follows(before, "IN") => "a list takes parentheses, as in severity IN ('alert', 'error')",
        _ if lacks_upper_bound(before) => "write BETWEEN low AND high",
        _ if is_in_cast(before) => "write CAST(name AS INTEGER), with INTEGER, DOUBLE or VARCHAR",
        Kind::Symbol(Sql::LParen) if follows_name => "there are no functions; match text with LIKE",
        Kind::Keyword("NOT") if is_complete => "after a value, NOT goes with IN, LIKE or BETWEEN",
        Kind::Symbol(Sql::RParen) if count("(") <= count(")") => "no `(` opens it",
        Kind::End if is_complete && count("(") > count(")") => "add the missing `)`",
        Kind::Name(_) if follows_name => "an operator is missing; a string takes single quotes, as in 'disk failed'",
        _ if is_complete => "an operator or a comma is missing; join conditions with AND or OR",
        _ => "a name, a number or a 'string' belongs here",
    };
    match token.kind {
        Kind::End => token.fault("the expression ends too early", hint),
        _ => token.fault(format!("`{}` is not expected here", clip(token.text)), hint),
    }
}

fn lacks_upper_bound(before: &[Token]) -> bool {
    before.iter().rfind(|token| matches!(token.kind, Kind::Keyword(_))).map(|token| &token.kind)
        == Some(&Kind::Keyword("BETWEEN"))
}

fn is_in_cast(before: &[Token]) -> bool {
    let nearest = before.iter().rfind(|token| matches!(token.kind, Kind::Keyword("CAST") | Kind::Symbol(Sql::RParen)));
    nearest.is_some_and(|token| token.text != ")")
}
