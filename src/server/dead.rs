//! Listing dead letters, and giving them another try.

use std::sync::Arc;

use axum::extract::{Path, RawQuery, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::replay::json_lines;
use super::{Admin, Refusal, Server};
use crate::amqp::inbound::Delivery;
use crate::fabric::{Batch, Letter, Outcome};
use crate::pipeline::{self, Routed};

/// How many failures a retry explains.
const MOST_REASONS: usize = 20;

pub fn routes() -> Router<Arc<Server>> {
    Router::new().route("/api/dead", get(list)).route("/api/dead/{action}", post(act))
}

async fn list(State(server): State<Arc<Server>>, _: Admin) -> Response {
    json_lines(server.context.dead.list().err_into().map_ok(|letter| format!("{}\n", json!(letter)).into_bytes()))
}

#[derive(serde::Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Action {
    Retry,
    Dismiss,
}

/// Acts on the letters named by `id`, or on all.
async fn act(
    State(server): State<Arc<Server>>,
    Admin(caller): Admin,
    Path(action): Path<Action>,
    RawQuery(query): RawQuery,
) -> Result<Json<Value>, Refusal> {
    let query = query.unwrap_or_default();
    let mut ids: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).map(|(_, id)| id).collect();
    let (dead, takes_all) = (&server.context.dead, ids.is_empty());
    let (mut letters, mut count, mut failures) = (std::pin::pin!(dead.list()), 0, Vec::new());
    while let Some(letter) = letters.try_next().await? {
        if !takes_all && ids.extract_if(.., |id| *id == letter.id).count() == 0 {
            continue;
        }
        match if action == Action::Retry { try_again(&server, &letter).await } else { Ok(()) } {
            Ok(()) => count += dead.strike(&letter).await.map(|()| 1)?,
            Err(refusal) => failures.push(format!("{}: {refusal}", letter.id)),
        }
    }
    dead.tidy().await?;
    let done = format!("{count} {}", if action == Action::Retry { "retried" } else { "dismissed" });
    caller.audit(&format!("dead letters: {done}"));
    failures.extend(ids.iter().map(|id| format!("{id}: there is no such dead letter")));
    if failures.is_empty() {
        return Ok(Json(json!({ "done": [done] })));
    }
    let (count, shown) = (failures.len(), failures[..failures.len().min(MOST_REASONS)].join("\n"));
    Err(Refusal::conflict(format!("{done}, and {count} not:\n{shown}")))
}

/// A group's letter goes back to that group alone. A receiver's goes through that receiver's present settings.
async fn try_again(server: &Server, letter: &Letter) -> Result<(), Refusal> {
    if let Some((group, seq)) = letter.group.as_ref().zip(letter.seq) {
        return Ok(server.context.groups.requeue(group, seq).await?);
    }
    let (config, origin, fabric) = (server.config(), &letter.origin, &server.context.fabric);
    let connection = config.connections.iter().find(|connection| connection.name == origin.connection);
    let receiver = config.receivers_on(&origin.connection).find(|receiver| receiver.name == origin.receiver);
    let (connection, receiver) =
        connection.zip(receiver).ok_or_else(|| Refusal::conflict("its receiver is no longer in the file"))?;
    let payload = letter.whole().ok_or_else(|| Refusal::conflict("only its start was kept"))?.into();
    let mut router = pipeline::Router::new(connection, receiver, fabric.identity().await?);
    router.set_source(&origin.source_topic, None);
    match router.route(Delivery { tag: None, payload, size: letter.size }, crate::message::now()) {
        Routed::Dead(letter) => Err(Refusal::conflict(letter.reason)),
        Routed::Filtered(_) | Routed::Returned => Ok(()),
        Routed::Publish(message) => {
            let batch = Batch { messages: vec![message], skip_sync: false, ..pipeline::manner(receiver) };
            match fabric.publish(&batch.into()).await?.pop() {
                Some(Outcome::Refused(reason)) => Err(Refusal::conflict(reason)),
                _ => Ok(()),
            }
        }
    }
}
