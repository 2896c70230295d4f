//! Why a channel does not do what was asked.

use crate::fabric::group::GroupError;
use crate::store::Unavailable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Conflict(String),
    /// The condition of a compare-and-set does not hold.
    #[error("{0}")]
    Unmet(String),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Error {
    pub(super) fn no_channel(name: &str) -> Self {
        Self::Missing(format!("there is no channel named {name:?}; make it with `tapline channel create`"))
    }
}

impl From<GroupError> for Error {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::Unavailable(reason) => reason.into(),
            other => Self::Conflict(other.to_string()),
        }
    }
}
