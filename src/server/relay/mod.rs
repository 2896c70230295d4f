//! `/ws`: subscriptions and publishing as JSON over a WebSocket. `docs/consuming.md` has the protocol.

mod socket;

use std::sync::Arc;

use axum::extract::State;
use axum::extract::ws::WebSocketUpgrade;
use axum::response::Response;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::publish::publish;
use super::stream::limited;
use super::subscription::{Subscription, Wanted, next_among};
use super::{Caller, Refusal, Server};
use crate::config::{List, Period};
use crate::fabric::Deliveries;
use crate::fabric::group::Settlement;
use crate::message::wire_json::{close, serialize};
use socket::{Heard, Socket};

/// In bytes. Parsed, such JSON takes many times its size. Only a body can be larger.
const LONGEST_ID: usize = 256;
const LARGEST_REQUEST: usize = 256 << 10;

const DEFAULT_ACK_TIMEOUT: Period = Period::seconds(30);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Op {
    Subscribe,
    Unsubscribe,
    Ack,
    Nack,
    Pause,
    Resume,
    Publish,
}

#[derive(Deserialize)]
struct Request<'a> {
    op: Op,
    id: Option<&'a RawValue>,
    seq: Option<&'a RawValue>,
    reason: Option<String>,
    topic: Option<String>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Ack {
    Auto,
    #[default]
    Manual,
}

struct Open {
    id: Value,
    subscription: Subscription,
    ack: Ack,
    is_paused: bool,
}

struct Relay {
    server: Arc<Server>,
    caller: Caller,
    socket: Socket,
    open: Vec<Open>,
}

pub async fn upgrade(State(server): State<Arc<Server>>, caller: Caller, upgrade: WebSocketUpgrade) -> Response {
    limited(&server, upgrade).protocols(["tapline"]).on_upgrade(async move |socket| {
        let (sessions, ended) = (server.sessions.clone(), caller.account.ended.clone());
        let mut relay = Relay { server, caller, socket: Socket::new(socket), open: Vec::new() };
        let session = async {
            if ended.run_until_cancelled(relay.run()).await.is_none_or(|ending| ending.is_ok()) {
                futures_util::future::join_all(relay.open.drain(..).map(|open| open.subscription.close())).await;
            }
        };
        sessions.track_future(session).await;
    })
}

impl<'a> Request<'a> {
    /// The request, and its id.
    fn parse(json: &'a [u8]) -> Result<(Self, Value), Refusal> {
        let request: Self = serde_json::from_slice(json).map_err(Refusal::invalid)?;
        let id = request.id.unwrap_or(RawValue::NULL).get();
        if id.len() > LONGEST_ID {
            return Err(Refusal::invalid(format!("an id has {LONGEST_ID} bytes at most, as JSON")));
        }
        if json.len() > LARGEST_REQUEST && !matches!(request.op, Op::Publish) {
            return Err(Refusal::invalid(format!("a request other than publish has {LARGEST_REQUEST} bytes at most")));
        }
        Ok((request, serde_json::from_str(id).map_err(Refusal::invalid)?))
    }
}

fn failure(id: &Value, refusal: &Refusal) -> Value {
    json!({ "type": "error", "id": id, "status": refusal.status.as_u16(), "error": refusal.reason })
}

impl Relay {
    /// Returns when the client has gone: `Ok` if it said goodbye.
    async fn run(&mut self) -> Result<(), axum::Error> {
        loop {
            self.socket.is_member =
                self.open.iter().any(|open| open.ack == Ack::Manual && open.subscription.is_member());
            tokio::select! {
                biased;
                heard = self.socket.hear() => match heard {
                    Ok(Heard::Request(json)) => self.answer(&json).await?,
                    Ok(Heard::Nothing) => self.socket.ping().await?,
                    Ok(Heard::Goodbye) => {
                        self.socket.answer_goodbye().await;
                        return Ok(());
                    }
                    Err(error) => return self.say(failure(&Value::Null, &Refusal::invalid(&error))).await.and(Err(error)),
                },
                next = next_among(&mut self.open, |open| (!open.is_paused).then_some(&mut open.subscription)) => {
                    self.pass_on(next).await?;
                }
            }
        }
    }

    async fn say(&mut self, reply: Value) -> Result<(), axum::Error> {
        self.socket.send(reply.to_string().into()).await
    }

    /// Sends what the last of the open subscriptions has just given.
    async fn pass_on(&mut self, next: Result<Option<Deliveries>, Refusal>) -> Result<(), axum::Error> {
        let Some(open) = self.open.last() else { return Ok(()) };
        let last_word = match next {
            Ok(Some(Deliveries { list, .. })) if list.is_empty() => return Ok(()),
            Ok(Some(Deliveries { list, .. })) => {
                let mut json = Vec::with_capacity(list.iter().map(|delivery| delivery.message.amqp.len() + 400).sum());
                json.extend_from_slice(b"{\"type\":\"messages\",\"id\":");
                serialize(&mut json, &open.id);
                json.extend_from_slice(format!(",\"attempt\":{},\"messages\":[", list[0].attempt).as_bytes());
                for delivery in &list {
                    delivery.message.write_json(delivery.loss_gap, &mut json);
                    json.push(b',');
                }
                close(&mut json, b']');
                json.push(b'}');
                let seqs = list.into_iter().map(|delivery| delivery.message.seq).collect();
                self.socket.send(json).await?;
                if open.ack == Ack::Auto {
                    open.subscription.settle(seqs, Settlement::Ack);
                }
                return Ok(());
            }
            Ok(None) => json!({ "type": "finished", "id": open.id }),
            Err(refusal) => failure(&open.id, &refusal),
        };
        self.open.pop();
        self.say(last_word).await
    }

    async fn answer(&mut self, json: &[u8]) -> Result<(), axum::Error> {
        let reply = match Request::parse(json) {
            Ok((request, id)) => {
                self.carry_out(&request, &id, json).await.unwrap_or_else(|refusal| Some(failure(&id, &refusal)))
            }
            Err(refusal) => Some(failure(&Value::Null, &refusal)),
        };
        if let Some(reply) = reply { self.say(reply).await } else { Ok(()) }
    }

    async fn carry_out(&mut self, request: &Request<'_>, id: &Value, json: &[u8]) -> Result<Option<Value>, Refusal> {
        let op = &request.op;
        let position = self.open.iter().position(|open| open.id == *id);
        let position = position.ok_or_else(|| Refusal::missing(format!("no subscription has the id {id}")));
        let kind = match op {
            Op::Subscribe if position.is_ok() => return Err(Refusal::conflict(format!("the id {id} is in use"))),
            Op::Subscribe => return self.subscribe(id, json).await.map(Some),
            Op::Publish => {
                let body = request.body.ok_or_else(|| Refusal::invalid("`body` is missing"))?.get().as_bytes();
                let receipt = publish(&self.server, &self.caller, request.topic.as_deref(), &[body]).await?;
                return Ok(Some(json!({ "type": "published", "id": id, "seq": receipt.seq })));
            }
            Op::Ack | Op::Nack => {
                let seqs = request.seq.ok_or_else(|| Refusal::invalid("`seq` is missing"))?;
                let List(seqs) = serde_json::from_str(seqs.get()).map_err(Refusal::invalid)?;
                let nack =
                    || Settlement::Nack(request.reason.clone().unwrap_or_else(|| "its consumer refused it".into()));
                let settlement = if matches!(op, Op::Ack) { Settlement::Ack } else { nack() };
                self.open[position?].subscription.settle(seqs, settlement);
                return Ok(None);
            }
            Op::Pause | Op::Resume => {
                self.open[position?].is_paused = matches!(op, Op::Pause);
                if matches!(op, Op::Pause) { "paused" } else { "resumed" }
            }
            Op::Unsubscribe => {
                self.open.remove(position?).subscription.close().await;
                "unsubscribed"
            }
        };
        Ok(Some(json!({ "type": kind, "id": id })))
    }

    async fn subscribe(&mut self, id: &Value, json: &[u8]) -> Result<Value, Refusal> {
        let mut keys: Map<String, Value> = serde_json::from_slice(json).map_err(Refusal::invalid)?;
        keys.retain(|key, value| key != "op" && key != "id" && !value.is_null());
        let ack = keys.remove("ack").map(Ack::deserialize).transpose().map_err(Refusal::invalid)?.unwrap_or_default();
        let never_times_out = keys.get("ack_timeout").is_some_and(|timeout| timeout == "never");
        keys.retain(|key, _| key != "ack_timeout" || !never_times_out);
        let mut wanted = Wanted::deserialize(Value::from(keys)).map_err(Refusal::invalid)?;
        if ack == Ack::Manual && !never_times_out {
            wanted.ack_timeout.get_or_insert(DEFAULT_ACK_TIMEOUT);
        }
        let subscription = Subscription::open(&self.server, &self.caller, wanted).await?;
        let reply = json!({ "type": "subscribed", "id": id, "from": subscription.range.start, "warning": subscription.warning });
        self.open.push(Open { id: id.clone(), subscription, ack, is_paused: false });
        Ok(reply)
    }
}
