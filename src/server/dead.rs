//! Listing dead letters, and giving them another try.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Path, RawQuery, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::stream::json_lines;
use super::{Admin, Refusal, Server};
use crate::amqp::inbound::Delivery;
use crate::fabric::{Batch, Letter, Outcome};
use crate::pipeline::{self, Routed};

/// How many failures a retry explains.
const MOST_REASONS: usize = 20;

/// How many letters go back to their groups in one step.
const AT_ONCE: usize = 64;

pub fn routes() -> Router<Arc<Server>> {
    Router::new().route("/api/dead", get(list)).route("/api/dead/{action}", post(act))
}

async fn list(State(server): State<Arc<Server>>, _: Admin) -> Response {
    json_lines(server.context.dead.list().err_into().map_ok(|letter| format!("{}\n", json!(letter)).into_bytes()))
}

/// Acts on the letters named by `id`, or on all.
async fn act(
    State(server): State<Arc<Server>>,
    Admin(caller): Admin,
    Path(action): Path<String>,
    RawQuery(query): RawQuery,
) -> Result<Json<Value>, Refusal> {
    let (is_retry, verb) = match &*action {
        "retry" => (true, "retried"),
        "dismiss" => (false, "dismissed"),
        _ => return Err(Refusal::invalid("the actions are retry and dismiss")),
    };
    let query = query.unwrap_or_default();
    let mut ids: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).map(|(_, id)| id).collect();
    let (dead, takes_all) = (&server.context.dead, ids.is_empty());
    let (mut chunks, mut count, mut failures) = (std::pin::pin!(dead.list().try_ready_chunks(AT_ONCE)), 0, Vec::new());
    let mut refusals = HashMap::new();
    while let Some(mut letters) = chunks.try_next().await.map_err(|error| error.1)? {
        letters.retain(|letter| takes_all || ids.extract_if(.., |id| *id == letter.id).count() > 0);
        letters.sort_by(|a, b| a.group.cmp(&b.group));
        for letters in letters.chunk_by(|a, b| a.group.is_some() && a.group == b.group) {
            let results = match &letters[0].group {
                _ if !is_retry => vec![Ok(()); letters.len()],
                Some(group) => requeue(&server, group, letters, &mut refusals).await,
                None => vec![route_again(&server, &letters[0]).await],
            };
            for (letter, result) in letters.iter().zip(results) {
                match result {
                    Ok(()) => count += dead.strike(letter).await.map(|()| 1)?,
                    Err(refusal) => failures.push(format!("{}: {refusal}", letter.id)),
                }
            }
        }
    }
    dead.tidy().await?;
    let done = format!("{count} {verb}");
    caller.audit(&format!("dead letters: {done}"));
    failures.extend(ids.iter().map(|id| format!("{id}: there is no such dead letter")));
    if failures.is_empty() {
        return Ok(Json(json!({ "done": [done] })));
    }
    let (count, shown) = (failures.len(), failures[..failures.len().min(MOST_REASONS)].join("\n"));
    Err(Refusal::conflict(format!("{done}, and {count} not:\n{shown}")))
}

/// A group's letters go back to that group alone. One that has refused some is not asked again.
async fn requeue(
    server: &Server,
    group: &str,
    letters: &[Letter],
    refusals: &mut HashMap<String, Refusal>,
) -> Vec<Result<(), Refusal>> {
    if !refusals.contains_key(group) {
        match server.context.groups.requeue(group, letters).await {
            Ok(results) => return results.into_iter().map(|result| result.map_err(Refusal::conflict)).collect(),
            Err(error) => _ = refusals.insert(group.into(), error.into()),
        }
    }
    vec![Err(refusals[group].clone()); letters.len()]
}

/// A receiver's letter goes through that receiver's present settings.
async fn route_again(server: &Server, letter: &Letter) -> Result<(), Refusal> {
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
        Routed::Filtered(_) | Routed::LetThrough | Routed::Returned => Ok(()),
        Routed::Publish(message) => {
            let batch = Batch { messages: vec![message], skip_sync: false, ..pipeline::manner(receiver) };
            match fabric.publish(&batch.into()).await?.pop() {
                Some(Outcome::Refused(reason)) => Err(Refusal::conflict(reason)),
                _ => Ok(()),
            }
        }
    }
}
