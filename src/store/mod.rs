//! What the gateway keeps: its folder, SQLite files with a format version, and small remembered values.

mod data_dir;
mod memory;
pub mod sqlite;

pub use data_dir::{ADDRESS_FILE, DataDir, TOKEN_FILE, write_atomically};
pub use memory::{Entry, Memory};

/// Storage cannot do this now, for the reason given. Trying again later may work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

impl Unavailable {
    pub fn because(reason: impl ToString) -> Self {
        Self(reason.to_string())
    }
}
