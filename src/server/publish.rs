//! Publishing by a user, through the API or the relay.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use serde::Serialize;

use super::{Caller, Refusal, Server};
use crate::fabric::{Batch, Outcome};
use crate::message::{Id, Message, Origin, compose};
use crate::topic;

/// The most messages in one request, which bounds what tiny ones can cost.
const MOST_MESSAGES: usize = 10_000;

#[derive(Serialize)]
pub struct Receipt {
    published: usize,
    /// The last message's.
    pub seq: Option<u64>,
}

pub async fn on_topic(
    State(server): State<Arc<Server>>,
    caller: Caller,
    Path(topic): Path<String>,
    request: Request,
) -> Result<Json<Receipt>, Refusal> {
    from_request(&server, &caller, Some(&topic), request).await
}

pub async fn by_context(
    State(server): State<Arc<Server>>,
    caller: Caller,
    request: Request,
) -> Result<Json<Receipt>, Refusal> {
    from_request(&server, &caller, None, request).await
}

/// The body is one message, or one a line if it is `application/x-ndjson`.
async fn from_request(
    server: &Server,
    caller: &Caller,
    topic: Option<&str>,
    request: Request,
) -> Result<Json<Receipt>, Refusal> {
    let kind = request.headers().get(header::CONTENT_TYPE);
    let is_lines = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-ndjson"));
    let body = server.body(caller, request).await?;
    if !is_lines {
        return publish(server, caller, topic, &[&body]).await.map(Json);
    }
    let text = str::from_utf8(&body).map_err(|error| Refusal::invalid(format!("the lines are not UTF-8: {error}")))?;
    let mut lines = Vec::new();
    for (number, line) in
        (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty())
    {
        serde_json::from_str::<serde::de::IgnoredAny>(line)
            .map_err(|error| Refusal::invalid(format!("line {number} is not JSON: {error}")))?;
        if lines.len() == MOST_MESSAGES {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a request holds {MOST_MESSAGES} lines at most"),
            ));
        }
        lines.push(line.trim().as_bytes());
    }
    publish(server, caller, topic, &lines).await.map(Json)
}

/// Checks all the bodies, then publishes them. With no `topic`, each must be an envelope, whose context gives one.
pub async fn publish(
    server: &Server,
    caller: &Caller,
    topic: Option<&str>,
    bodies: &[&[u8]],
) -> Result<Receipt, Refusal> {
    let permitted = |topic: Arc<str>| {
        topic::check(&topic).map_err(|reason| caller.refuse(Refusal::invalid(reason)))?;
        caller.require_write(&topic).map(|()| topic)
    };
    let (topic, origin) =
        (topic.map(|topic| permitted(topic.into())).transpose()?, Origin::local("gateway", caller.name()));
    let template = Message::new("", origin, bytes::Bytes::new());
    let message = |body: &&[u8]| {
        let derived = || permitted(topic::of_envelope(body).map_err(Refusal::invalid)?.into());
        let topic = topic.clone().map_or_else(derived, Ok)?;
        Ok(Message { id: Id::unique(), topic, amqp: compose::body(body), ..template.clone() })
    };
    let messages = bodies.iter().map(message).collect::<Result<Vec<_>, Refusal>>()?;
    if !caller.account.user.admin {
        let mut throttle = caller.account.publishing.lock();
        if throttle.available() == 0 {
            return Err(
                caller.refuse(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "this user is over http.max_publish_rate"))
            );
        }
        throttle.spend(messages.len() as u64);
    }
    let mut receipt = Receipt { published: 0, seq: None };
    let mut refused = None;
    for (number, outcome) in (1..).zip(server.context.fabric.publish(&Batch::of(messages)).await?) {
        match outcome {
            Outcome::Stored(seq) | Outcome::Duplicate(seq) => {
                receipt = Receipt { published: receipt.published + 1, seq: Some(seq) }
            }
            Outcome::Refused(reason) => _ = refused.get_or_insert((number, reason)),
        }
    }
    let Some((number, reason)) = refused else { return Ok(receipt) };
    let reason =
        format!("{} of {} were published, but not message {number}: {reason}", receipt.published, bodies.len());
    Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, reason))
}
