//! The routes that change what a running gateway does.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admin, Caller, Params, Refusal, Server};
use crate::fabric::group::GroupReport;
use crate::source;
use crate::status::{ConnectionAction, ReceiverAction, Request};

type Reply = Result<Json<Value>, Refusal>;

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/api/receivers/{name}/{action}", post(receiver))
        .route("/api/connections/{name}/{action}", post(connection))
        .route("/api/groups", get(groups))
        .route("/api/groups/{name}", delete(delete_group))
        .route("/api/reload", post(reload))
        .route("/api/log", post(log))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReceiverQuery {
    /// A name, or `*` for all that have the receiver. It may be left out if only one does.
    connection: Option<String>,
    amount: Option<u32>,
}

async fn receiver(
    State(server): State<Arc<Server>>,
    Admin(caller): Admin,
    Path((name, verb)): Path<(String, String)>,
    Params(query): Params<ReceiverQuery>,
) -> Reply {
    let action = query.amount.map_or(json!(verb), |amount| json!({ &verb: amount }));
    let action = ReceiverAction::deserialize(action).map_err(|_| {
        Refusal::invalid("the actions are pause, resume, drain, detach, attach, close, and credit?amount=N")
    })?;
    let mut connections = server.context.status.connections();
    let is_named =
        |connection: &str| query.connection.as_deref().is_none_or(|wanted| wanted == "*" || wanted == connection);
    connections.retain(|connection| is_named(&connection.name) && connection.has_receiver(&name));
    match connections.len() {
        0 => {
            let name = query.connection.map_or(name.clone(), |connection| format!("{connection}/{name}"));
            return Err(Refusal::missing(format!("there is no receiver {name:?}; `tapline status` lists them")));
        }
        2.. if query.connection.is_none() => {
            return Err(Refusal::invalid(format!(
                "several connections have {name}; say CONNECTION/{name}, or '*/{name}' for all"
            )));
        }
        _ => {}
    }
    // All at once, since each may wait seconds for a struggling fabric to record it.
    let orders = connections.iter().map(async |connection| {
        let link = format!("{}/{name}", connection.name);
        caller.audit(&format!("{verb} the receiver {link}"));
        (link, connection.ask(Request::Receiver(name.clone(), action)).await)
    });
    let (mut done, mut failures) = (Vec::new(), Vec::new());
    for (link, answer) in futures_util::future::join_all(orders).await {
        match answer {
            Ok(()) => done.push(format!("{link}: {verb}")),
            Err(reason) => failures.push(format!("{link}: {reason}")),
        }
    }
    if failures.is_empty() {
        Ok(Json(json!({ "done": done })))
    } else {
        Err(Refusal::conflict([done, failures].concat().join("\n")))
    }
}

async fn connection(
    State(server): State<Arc<Server>>,
    Admin(caller): Admin,
    Path((name, verb)): Path<(String, String)>,
) -> Reply {
    let action =
        ConnectionAction::deserialize(json!(verb)).map_err(|_| Refusal::invalid("the actions are close and retry"))?;
    let status = &server.context.status;
    let connection = status.connections().into_iter().find(|connection| connection.name == name);
    let connection = connection.ok_or_else(|| Refusal::missing(format!("there is no connection named {name:?}")))?;
    caller.audit(&format!("{verb} the connection {name}"));
    if action == ConnectionAction::Close && server.config().connections.iter().all(|known| known.name != name) {
        server.context.fabric.memory().delete(&source::key(&name)).await?;
        status.remove_connection(&name);
        return Ok(Json(json!({ "done": [format!("{name}: forgotten; its subscriptions stay on the cluster")] })));
    }
    connection.ask(Request::Connection(action)).await.map_err(Refusal::conflict)?;
    Ok(Json(json!({ "done": [format!("{name}: {verb}")] })))
}

async fn groups(State(server): State<Arc<Server>>, caller: Caller) -> Result<Json<Vec<GroupReport>>, Refusal> {
    let mut groups = server.context.groups.list().await?;
    groups.retain(|group| caller.account.user.admin || group.owner == caller.name());
    Ok(Json(groups))
}

async fn delete_group(State(server): State<Arc<Server>>, caller: Caller, Path(name): Path<String>) -> Reply {
    let owner = Some(caller.name()).filter(|_| !caller.account.user.admin);
    server.context.groups.delete(&name, owner).await.map_err(|error| caller.refuse(error.into()))?;
    caller.audit(&format!("delete the group {name}"));
    Ok(Json(json!({ "done": [format!("{name}: deleted")] })))
}

async fn reload(State(server): State<Arc<Server>>, Admin(caller): Admin) -> Reply {
    caller.audit("reload");
    let (reply, answer) = tokio::sync::oneshot::channel();
    _ = server.reloads.send(reply).await;
    let changes = answer.await.map_err(|_| Refusal::conflict("the gateway is stopping"))?.map_err(Refusal::invalid)?;
    Ok(Json(json!({ "done": changes })))
}

#[derive(Deserialize)]
struct LogQuery {
    level: String,
}

async fn log(Admin(caller): Admin, Params(LogQuery { level }): Params<LogQuery>) -> Reply {
    caller.audit(&format!("set the log level to {level}"));
    crate::logging::set_levels(&level).map_err(Refusal::invalid)?;
    Ok(Json(json!({ "done": [format!("log level: {level}")] })))
}
