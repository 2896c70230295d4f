//! The routes that change what a running gateway does.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admin, Caller, Params, Refusal, Reload, Server};
use crate::fabric::group::GroupReport;
use crate::login::RefusedPasswords;
use crate::source;
use crate::status::{ConnectionAction, ConnectionState, ConnectionStatus, ReceiverAction, Request};

/// How long a retry waits for a struggling fabric to record it.
const RETRY_PATIENCE: Duration = Duration::from_secs(5);

type Reply = Result<Json<Value>, Refusal>;

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/api/receivers/{name}/{action}", post(receiver))
        .route("/api/connections/{name}/{action}", post(connection))
        .route("/api/refusals/{username}", get(refusals))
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
        Refusal::invalid("the actions are pause, resume, drain, detach, attach, close, abandon, and credit?amount=N")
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
    report(&verb, futures_util::future::join_all(orders).await)
}

/// The reply to an order that went to several, each with its name and its answer.
fn report(verb: &str, answers: Vec<(String, Result<(), String>)>) -> Reply {
    let mut done = Vec::new();
    let mut failures = Vec::new();
    for (name, answer) in answers {
        match answer {
            Ok(()) => done.push(format!("{name}: {verb}")),
            Err(reason) => failures.push(format!("{name}: {reason}")),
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
    if action == ConnectionAction::Retry && name == "*" {
        caller.audit("retry every connection");
        let mut connections = status.connections();
        connections.retain(|connection| connection.state() != ConnectionState::Disabled);
        return retry(&server, &connections).await;
    }
    let connection = status.connections().into_iter().find(|connection| connection.name == name);
    let connection = connection.ok_or_else(|| Refusal::missing(format!("there is no connection named {name:?}")))?;
    caller.audit(&format!("{verb} the connection {name}"));
    if action == ConnectionAction::Close && server.config().connections.iter().all(|known| known.name != name) {
        server.context.fabric.memory().delete(&source::key(&name)).await?;
        status.remove_connection(&name);
        return Ok(Json(json!({ "done": [format!("{name}: forgotten; its subscriptions stay on the cluster")] })));
    }
    if action == ConnectionAction::Retry
        && !matches!(connection.state(), ConnectionState::Disabled | ConnectionState::Standby)
    {
        return retry(&server, &[connection]).await;
    }
    connection.ask(Request::Connection(action)).await.map_err(Refusal::conflict)?;
    Ok(Json(json!({ "done": [format!("{name}: {verb}")] })))
}

/// Has connections try again, with the passwords that the file holds now.
async fn retry(server: &Server, connections: &[Arc<ConnectionStatus>]) -> Reply {
    let states: Vec<_> = connections.iter().map(|connection| (connection, connection.state())).collect();
    let names_where = |is_wanted: &dyn Fn(&str, ConnectionState) -> bool| -> Vec<String> {
        let chosen = states.iter().filter(|(connection, state)| is_wanted(&connection.name, *state));
        chosen.map(|(connection, _)| connection.name.clone()).collect()
    };
    let down = names_where(&|_, state| !matches!(state, ConnectionState::Connected | ConnectionState::Standby));
    let restarted = if down.is_empty() { down } else { ask_to_reload(server, Reload::Logins(down)).await? };
    let is_restarted = |name: &str| restarted.iter().any(|restarted| restarted == name);

    // The gateway that holds a connection on standby here reads this from the fabric.
    let waiting = names_where(&|name, state| state != ConnectionState::Connected && !is_restarted(name));
    let forgiven = tokio::time::timeout(RETRY_PATIENCE, server.logins.forgive(&waiting)).await;
    forgiven.map_err(|_| Refusal::conflict("the fabric cannot count logins now, so none is tried"))?;

    let orders = states.iter().map(async |(connection, state)| {
        let goes_by_itself =
            is_restarted(&connection.name) || matches!(state, ConnectionState::LoginRefused | ConnectionState::Standby);
        let answer =
            if goes_by_itself { Ok(()) } else { connection.ask(Request::Connection(ConnectionAction::Retry)).await };
        (connection.name.clone(), answer)
    });
    report("retry", futures_util::future::join_all(orders).await)
}

async fn ask_to_reload(server: &Server, scope: Reload) -> Result<Vec<String>, Refusal> {
    let (reply, answer) = tokio::sync::oneshot::channel();
    _ = server.reloads.send((scope, reply)).await;
    answer.await.map_err(|_| Refusal::conflict("the gateway is stopping"))?.map_err(Refusal::invalid)
}

async fn refusals(State(server): State<Arc<Server>>, _: Admin, Path(username): Path<String>) -> Json<RefusedPasswords> {
    Json(server.logins.refused_passwords(&username).await)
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
    let changes = ask_to_reload(&server, Reload::All).await?;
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
