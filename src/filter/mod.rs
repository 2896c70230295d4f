//! Filters: JMS selectors with a few extensions, compiled once. `docs/filters.md` is the reference.
//!
//! `lexer` cuts the text into tokens, `syntax` has sqlparser arrange them, `compile` checks the result
//! and turns it into a `tree`, which judges messages.

mod compile;
mod error;
mod explain;
mod lexer;
mod like;
mod number;
mod operations;
mod plain;
mod syntax;
mod tree;
mod watch;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::thread;

use serde_with::{DeserializeFromStr, SerializeDisplay};

pub use error::Error;
pub use watch::NameWatch;

use self::error::Fault;
use crate::message::{Field, Fields};

/// The longest expression, in bytes.
pub const MAX_LENGTH: usize = 64 * 1024;

/// The most operators and keywords. sqlparser nests a flat chain of them, and drops it by recursion.
pub const MAX_OPERATORS: usize = 4096;

/// The deepest nesting.
pub const MAX_DEPTH: usize = 64;

/// Unoptimized, sqlparser takes some 80 KiB of stack for each level, which is more than a caller may have.
const COMPILER_STACK: usize = MAX_DEPTH * 256 * 1024;

/// A filter's answer. Only `True` lets a message pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    True,
    False,
    /// The answer depends on a value that is missing.
    Unknown,
}

/// An expression in the whole language.
#[derive(Clone, SerializeDisplay, DeserializeFromStr, schemars::JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Filter(Arc<Program>);

/// An expression that a server can apply too: JMS, with what qpidd adds to it.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, schemars::JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Selector(Filter);

struct Program {
    source: String,
    /// Each distinct name. The tree refers to them by position.
    names: Vec<Name>,
    root: tree::Condition,
}

struct Name {
    /// As it was written.
    spelling: String,
    field: Field,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    Selector,
    Extended,
}

impl Filter {
    fn compile(source: &str, language: Language) -> Result<Self, Error> {
        let program = thread::scope(|scope| {
            let compiler = thread::Builder::new().stack_size(COMPILER_STACK);
            let compiling = compiler.spawn_scoped(scope, || compile::program(source, language)).map_err(|error| {
                Fault::new(&(0..0), format!("no thread could be started to read the expression: {error}"), "try again")
            })?;
            compiling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        Ok(Self(Arc::new(program.map_err(|fault| fault.locate(source))?)))
    }

    pub fn judge(&self, fields: &Fields) -> Verdict {
        self.0.root.judge(&|name| fields.get(&self.0.names[name].field))
    }

    #[inline]
    pub fn passes(&self, fields: &Fields) -> bool {
        self.judge(fields) == Verdict::True
    }
}

impl Selector {
    pub fn filter(&self) -> &Filter {
        &self.0
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(source: &str) -> Result<Self, Error> {
        Self::compile(source, Language::Extended)
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(source: &str) -> Result<Self, Error> {
        Filter::compile(source, Language::Selector).map(Self)
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.0.source == other.0.source
    }
}

impl Eq for Filter {}

impl fmt::Debug for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Filter").field(&self.0.source).finish()
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.source)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
