//! `/api/channels`. Each request leaves one audit line.

mod keys;
mod list;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Caller, Params, Refusal, Server};
use crate::channel::{Channel, Error, Query};
use crate::config::Access;

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/api/channels", get(list))
        .route("/api/channels/{name}", get(list::entries).put(create).delete(destroy))
        .route("/api/channels/{name}/keys", get(list::keys).post(keys::set_all).delete(keys::clear))
        .route("/api/channels/{name}/keys/{*key}", get(keys::get).put(keys::set).delete(keys::unset))
        .route("/api/channels/{name}/history/{*key}", get(keys::history))
        .route("/api/channels/{name}/push", post(keys::push))
        .route("/api/channels/{name}/pop", post(|asked| keys::take(asked, true)))
        .route("/api/channels/{name}/shift", post(|asked| keys::take(asked, false)))
        .route("/api/channels/{name}/watch", get(list::watch))
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Missing(_) => StatusCode::NOT_FOUND,
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Unmet(_) => StatusCode::PRECONDITION_FAILED,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

/// A request about one channel that its caller may make: `r` allows GET, and `rw` all.
struct Asked {
    server: Arc<Server>,
    caller: Caller,
    name: String,
    /// Empty on a route that has none.
    key: String,
    uri: axum::http::Uri,
}

impl FromRequestParts<Arc<Server>> for Asked {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
            #[serde(default)]
            key: String,
        }
        let caller = Caller::from_request_parts(parts, server).await?;
        let path = Path::from_request_parts(parts, server).await;
        let Path(Named { name, key }) = path.map_err(|error| caller.refuse(Refusal::invalid(error.body_text())))?;
        let reads = matches!(parts.method, Method::GET | Method::HEAD);
        let (access, verb) = if reads { (Access::Read, "read") } else { (Access::ReadWrite, "change") };
        caller.require(caller.has(access, &name), format_args!("{verb} the channel {name:?}"))?;
        caller.audit(&format!("{} {}", parts.method, parts.uri.path()));
        Ok(Self { server: server.clone(), caller, name, key, uri: parts.uri.clone() })
    }
}

impl Asked {
    async fn channel(&self) -> Result<Arc<Channel>, Refusal> {
        Ok(self.server.channels.get(&self.name).await?)
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        Params::of(&self.uri).map(|params| params.0)
    }

    async fn body(&self, request: Request) -> Result<bytes::Bytes, Refusal> {
        self.server.body(&self.caller, request).await
    }
}

async fn list(State(server): State<Arc<Server>>, caller: Caller) -> Result<Json<Vec<Value>>, Refusal> {
    caller.audit("GET /api/channels");
    let (mut list, nothing) = (Vec::new(), Query { limit: Some(0), ..Query::default() });
    for name in server.channels.names().await?.into_iter().filter(|name| caller.has(Access::Read, name)) {
        match async { server.channels.get(&name).await?.page(&nothing).await }.await {
            Ok(page) => list.push(json!({ "name": name, "size": page.size, "version": page.version })),
            Err(Error::Missing(_)) => {}
            Err(error) => list.push(json!({ "name": name, "error": error.to_string() })),
        }
    }
    Ok(Json(list))
}

async fn create(asked: Asked, request: Request) -> Result<(StatusCode, Json<Value>), Refusal> {
    let body = asked.body(request).await?;
    let limits = serde_json::from_slice(if body.trim_ascii().is_empty() { b"{}" } else { &body });
    let limits = limits.map_err(|error| Refusal::invalid(format!("the channel's limits cannot be read: {error}")))?;
    asked.server.channels.create(&asked.name, limits).await?;
    Ok((StatusCode::CREATED, Json(json!({ "done": [format!("channel {}: created", asked.name)] }))))
}

async fn destroy(Asked { server, name, .. }: Asked) -> Result<Json<Value>, Refusal> {
    let done = json!({ "done": [format!("channel {name}: destroyed")] });
    // On a task of its own, so that a client who hangs up does not leave it half done.
    let destroyed = tokio::spawn(async move { server.channels.destroy(&name).await });
    destroyed.await.map_err(crate::store::Unavailable::because)??;
    Ok(Json(done))
}
