//! Why a request is not carried out, in words that each face passes on.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::fabric::Unavailable;
use crate::fabric::group::GroupError;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub status: StatusCode,
    pub reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub fn invalid(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn missing(reason: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, reason)
    }

    /// For what a user had open.
    pub fn ended() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the gateway is stopping, or this user has changed")
    }

    pub fn conflict(reason: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, reason)
    }
}

impl From<Unavailable> for Refusal {
    fn from(reason: Unavailable) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }
}

impl From<GroupError> for Refusal {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::Missing(_) => Self::missing(error),
            GroupError::NotYours(_) => Self::new(StatusCode::FORBIDDEN, error),
            GroupError::Conflict(_) => Self::conflict(error),
            GroupError::Unavailable(reason) => reason.into(),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer realm=\"tapline\"")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, advice, Json(serde_json::json!({ "error": self.reason }))).into_response()
    }
}
