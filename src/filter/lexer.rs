//! Cuts an expression into JMS's tokens. sqlparser's own tokenizer reads comments, numbers and names as SQL does.

use std::ops::Range;

use sqlparser::tokenizer::Token as Sql;

use super::error::{Fault, clip};
use super::{MAX_LENGTH, MAX_OPERATORS, number};
use crate::message::Value;

const RESERVED: [&str; 9] = ["AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL"];

/// Longer symbols come before their prefixes.
const SYMBOLS: [(&str, Sql); 14] = [
    ("<>", Sql::Neq),
    ("!=", Sql::Neq),
    ("<=", Sql::LtEq),
    (">=", Sql::GtEq),
    ("=", Sql::Eq),
    ("<", Sql::Lt),
    (">", Sql::Gt),
    ("+", Sql::Plus),
    ("-", Sql::Minus),
    ("*", Sql::Mul),
    ("/", Sql::Div),
    ("(", Sql::LParen),
    (")", Sql::RParen),
    (",", Sql::Comma),
];

/// Symbols from other languages, and what to write here.
const FOREIGN: [(&[&str], &str); 8] = [
    (&["===", "=="], "compare with a single `=`"),
    (&["=~", "~"], "match text with LIKE, as in name LIKE 'LUN.%'"),
    (&["&&", "&"], "write AND"),
    (&["||", "|"], "write OR"),
    (&["!"], "write NOT"),
    (&["%"], "a pattern takes single quotes, as in name LIKE 'LUN.%'; there is no remainder operator"),
    (&["[", "]"], "a list takes parentheses, as in IN ('a', 'b'); an EMS parameter reads as parameters.NAME"),
    (&["‘", "’", "“", "”", "`"], "a string takes plain single quotes, as in 'alert'"),
];

#[derive(Debug, PartialEq)]
pub enum Kind {
    /// The parts of a dotted name.
    Name(Vec<String>),
    Literal(Value<'static>),
    Keyword(&'static str),
    Symbol(Sql),
    End,
}

#[derive(Debug)]
pub struct Token<'s> {
    pub kind: Kind,
    pub text: &'s str,
    pub span: Range<usize>,
}

impl Token<'_> {
    pub fn fault(&self, problem: impl Into<String>, hint: impl Into<String>) -> Fault {
        Fault::new(&self.span, problem, hint)
    }

    pub fn ends_operand(&self) -> bool {
        matches!(self.kind, Kind::Name(_) | Kind::Literal(_) | Kind::Symbol(Sql::RParen))
    }

    /// The hint for a name that was probably meant as a string.
    pub fn as_string_hint(&self) -> String {
        format!("a string takes single quotes: '{}'", clip(self.text.trim_matches('"')))
    }
}

/// The tokens, of which the last is [`Kind::End`].
pub fn tokens(source: &str) -> Result<Vec<Token<'_>>, Fault> {
    if source.len() > MAX_LENGTH {
        let at = source.floor_char_boundary(MAX_LENGTH);
        let problem = format!("the expression has {} bytes, and the limit is {MAX_LENGTH}", source.len());
        return Err(Fault::new(&(at..at), problem, "shorten it, for instance with LIKE in place of a long list"));
    }
    let mut lexer = Lexer { source, at: 0 };
    let (mut tokens, mut operators) = (Vec::new(), 0);
    loop {
        lexer.take_while(char::is_whitespace);
        let start = lexer.at;
        let Some(first) = lexer.rest().chars().next() else { break };
        let kind = lexer.token(first, tokens.last())?;
        let token = Token { kind, text: &source[start..lexer.at], span: start..lexer.at };
        operators += usize::from(!token.ends_operand() && !matches!(token.text, "(" | ","));
        if operators > MAX_OPERATORS {
            let problem = format!("the expression has more than {MAX_OPERATORS} operators");
            return Err(token.fault(problem, "use IN (…) in place of a long chain of ORs"));
        }
        tokens.push(token);
    }
    let end = source.trim_end().len();
    tokens.push(Token { kind: Kind::End, text: "", span: end..end });
    Ok(tokens)
}

fn starts_name(character: char) -> bool {
    character.is_alphabetic() || matches!(character, '_' | '$' | '¢'..='¥' | '₠'..='₿')
}

fn continues_name(character: char) -> bool {
    starts_name(character) || character.is_numeric() || matches!(character, '\u{300}'..='\u{36f}')
}

struct Lexer<'s> {
    source: &'s str,
    at: usize,
}

impl<'s> Lexer<'s> {
    fn rest(&self) -> &'s str {
        &self.source[self.at..]
    }

    fn take(&mut self, length: usize) -> &'s str {
        self.at += length;
        &self.source[self.at - length..self.at]
    }

    fn take_while(&mut self, wanted: fn(char) -> bool) -> &'s str {
        self.take(self.rest().find(|character| !wanted(character)).unwrap_or(self.rest().len()))
    }

    fn skip(&mut self, wanted: char) -> bool {
        let found = self.rest().starts_with(wanted);
        self.at += usize::from(found);
        found
    }

    fn token(&mut self, first: char, previous: Option<&Token>) -> Result<Kind, Fault> {
        let (start, rest) = (self.at, self.rest());
        if first == '\'' {
            Ok(Kind::Literal(Value::Text(self.quoted('\'')?.into())))
        } else if rest.strip_prefix('.').unwrap_or(rest).starts_with(|digit: char| digit.is_ascii_digit()) {
            let literal = self.take(number::length(rest));
            number::parse(literal).map(Kind::Literal).ok_or_else(|| {
                let hint =
                    "numbers are Java's and fit in 64 bits: 57, 0x1F, 017 (octal), 1.5e3; a string takes single quotes";
                Fault::new(&(start..self.at), format!("`{}` is not a valid number", clip(literal)), hint)
            })
        } else if first == '"' || starts_name(first) {
            let parts = self.name()?;
            Ok(self.keyword(&self.source[start..self.at], previous).unwrap_or(Kind::Name(parts)))
        } else {
            self.symbol(first)
        }
    }

    /// Reads text between quotes, in which a doubled quote stands for one.
    fn quoted(&mut self, quote: char) -> Result<String, Fault> {
        let opening = self.at..self.at + 1;
        let mut text = String::new();
        self.skip(quote);
        loop {
            let Some(length) = self.rest().find(quote) else {
                let hint = format!("close it; inside quotes, write {quote}{quote} for one {quote}");
                return Err(Fault::new(&opening, "this quote is never closed", hint));
            };
            text.push_str(self.take(length));
            self.skip(quote);
            if !self.skip(quote) {
                return Ok(text);
            }
            text.push(quote);
        }
    }

    fn name(&mut self) -> Result<Vec<String>, Fault> {
        let (start, mut parts) = (self.at, Vec::new());
        loop {
            if self.rest().starts_with('"') {
                parts.push(self.quoted('"')?);
            } else if self.rest().starts_with(continues_name) {
                parts.push(self.take_while(continues_name).into());
            } else {
                let hint = "add the rest of the name; a string or a pattern takes single quotes, as in 'LUN.%'";
                return Err(Fault::new(&(start..self.at), "this name ends with a dot", hint));
            }
            if !self.skip('.') {
                return Ok(parts);
            }
        }
    }

    /// `CAST`, `AS` and the types are keywords only where a name could not stand.
    fn keyword(&self, word: &str, previous: Option<&Token>) -> Option<Kind> {
        let follows_as = previous.is_some_and(|token| token.kind == Kind::Keyword("AS"));
        Some(Kind::Keyword(match word.to_ascii_uppercase().as_str() {
            "TRUE" => return Some(Kind::Literal(Value::Bool(true))),
            "FALSE" => return Some(Kind::Literal(Value::Bool(false))),
            "CAST" if self.rest().trim_start().starts_with('(') => "CAST",
            "AS" if previous.is_some_and(Token::ends_operand) => "AS",
            "INTEGER" | "INT" | "BIGINT" | "LONG" if follows_as => "INTEGER",
            "DOUBLE" | "FLOAT" | "REAL" if follows_as => "DOUBLE",
            "VARCHAR" | "STRING" | "TEXT" if follows_as => "VARCHAR",
            word => RESERVED.into_iter().find(|reserved| *reserved == word)?,
        }))
    }

    fn symbol(&mut self, first: char) -> Result<Kind, Fault> {
        let rest = self.rest();
        let known = SYMBOLS.into_iter().find(|(symbol, _)| rest.starts_with(symbol));
        let foreign = FOREIGN.iter().flat_map(|&(symbols, hint)| symbols.iter().map(move |&symbol| (symbol, hint)));
        let (symbol, hint) = match (known, foreign.clone().find(|(symbol, _)| rest.starts_with(symbol))) {
            (Some((symbol, token)), foreign) if foreign.is_none_or(|(other, _)| other.len() < symbol.len()) => {
                self.take(symbol.len());
                return Ok(Kind::Symbol(token));
            }
            (_, Some(foreign)) => foreign,
            _ => (&rest[..first.len_utf8()], "a string takes single quotes, and an unusual name double quotes"),
        };
        let problem = format!("`{}` is not an operator", symbol.escape_debug());
        Err(Fault::new(&(self.at..self.at + symbol.len()), problem, hint))
    }
}
