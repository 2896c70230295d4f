//! A request's query string.

use axum::extract::{FromRequestParts, Query};
use axum::http::Uri;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::Refusal;

/// As axum's `Query`, but a mistake is refused in the API's own form.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned> Params<T> {
    pub fn of(uri: &Uri) -> Result<Self, Refusal> {
        Query::try_from_uri(uri).map(|query| Self(query.0)).map_err(|error| Refusal::invalid(error.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Self::of(&parts.uri)
    }
}
