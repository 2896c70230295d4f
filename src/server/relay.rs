//! `/ws`: subscriptions and publishing as JSON over a WebSocket. `docs/consuming.md` has the protocol.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::{Message as Frame, Utf8Bytes, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, MissedTickBehavior};

use super::publish::publish;
use super::subscription::{Subscription, Wanted, next_among};
use super::{Caller, Refusal, Server};
use crate::config::{List, Period};
use crate::fabric::Deliveries;
use crate::fabric::group::Settlement;
use crate::message::wire_json::{close, serialize};

const PING_EVERY: Duration = Duration::from_secs(15);

/// A client that has answered no ping for this long is lost.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);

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
    #[serde(default)]
    id: Value,
    #[serde(default)]
    seq: List<u64>,
    reason: Option<String>,
    topic: Option<String>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Ack {
    #[default]
    Auto,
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
    socket: WebSocket,
    open: Vec<Open>,
}

pub async fn upgrade(State(server): State<Arc<Server>>, caller: Caller, upgrade: WebSocketUpgrade) -> Response {
    limited(&server, upgrade).protocols(["tapline"]).on_upgrade(async move |socket| {
        let (sessions, ended) = (server.sessions.clone(), caller.account.ended.clone());
        let mut relay = Relay { server, caller, socket, open: Vec::new() };
        let session = async {
            if ended.run_until_cancelled(relay.run()).await.is_none_or(|ending| ending.is_ok()) {
                futures_util::future::join_all(relay.open.drain(..).map(|open| open.subscription.close())).await;
            }
        };
        sessions.track_future(session).await;
    })
}

pub fn limited(server: &Server, upgrade: WebSocketUpgrade) -> WebSocketUpgrade {
    let limit = server.config().http.max_request_size.0 as usize;
    upgrade.read_buffer_size(16 << 10).max_message_size(limit).max_frame_size(limit)
}

fn failure(id: &Value, refusal: &Refusal) -> Value {
    json!({ "type": "error", "id": id, "status": refusal.status.as_u16(), "error": refusal.reason })
}

impl Relay {
    /// Returns when the client has gone: `Ok` if it said goodbye.
    async fn run(&mut self) -> Result<(), axum::Error> {
        let (mut pings, mut pinged_at) = (tokio::time::interval_at(Instant::now() + PING_EVERY, PING_EVERY), None);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                frame = self.socket.recv() => {
                    pinged_at = None;
                    match frame {
                        Some(Ok(Frame::Text(text))) => self.answer(text.as_bytes()).await?,
                        Some(Ok(Frame::Binary(bytes))) => self.answer(&bytes).await?,
                        Some(Ok(Frame::Close(_))) => {
                            // This sends the answer to it.
                            self.socket.recv().await;
                            return Ok(());
                        }
                        Some(Ok(_)) => {}
                        Some(Err(error)) => return self.say(failure(&Value::Null, &Refusal::invalid(&error))).await.and(Err(error)),
                        None => return Err(axum::Error::new("hung up")),
                    }
                }
                now = pings.tick() => {
                    if now - *pinged_at.get_or_insert(now) >= LONGEST_SILENCE {
                        return Err(axum::Error::new("silent"));
                    }
                    self.socket.send(Frame::Ping(Default::default())).await?;
                }
                next = next_among(&mut self.open, |open| (!open.is_paused).then_some(&mut open.subscription)) => {
                    self.pass_on(next).await?;
                    // Its pings are behind these messages, and TCP will tell if it is gone.
                    pinged_at = None;
                }
            }
        }
    }

    async fn say(&mut self, reply: Value) -> Result<(), axum::Error> {
        self.socket.send(Frame::Text(reply.to_string().into())).await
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
                self.socket.send(Frame::Text(Utf8Bytes::try_from(json).map_err(axum::Error::new)?)).await?;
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
        let reply = match serde_json::from_slice::<Request>(json) {
            Ok(request) => {
                self.carry_out(&request, json).await.unwrap_or_else(|refusal| Some(failure(&request.id, &refusal)))
            }
            Err(error) => Some(failure(&Value::Null, &Refusal::invalid(error))),
        };
        if let Some(reply) = reply { self.say(reply).await } else { Ok(()) }
    }

    async fn carry_out(&mut self, request: &Request<'_>, json: &[u8]) -> Result<Option<Value>, Refusal> {
        let Request { op, id, .. } = request;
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
            Op::Ack | Op::Nack if request.seq.is_empty() => return Err(Refusal::invalid("`seq` is missing")),
            Op::Ack | Op::Nack => {
                let nack =
                    || Settlement::Nack(request.reason.clone().unwrap_or_else(|| "its consumer refused it".into()));
                let settlement = if matches!(op, Op::Ack) { Settlement::Ack } else { nack() };
                self.open[position?].subscription.settle(request.seq.to_vec(), settlement);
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
