//! The NATS fabric against real servers: faults, other clients, logins, clusters and several gateways.

#[path = "../support/nats.rs"]
mod nats;
#[path = "../fabric/rig.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod faults;
mod gateways;
mod leases;
mod logins;
mod native;
mod relay;
mod streams;

use async_nats::Client;
use serde_json::Value;
use support::needs;

/// A plain NATS client.
async fn client(node: &nats::Node) -> Client {
    async_nats::connect(node.url()).await.unwrap()
}

/// A JetStream call such as `STREAM.INFO.TAPLINE`, made again until it works.
async fn api(client: &Client, call: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let mut answer = Value::Null;
    let ask = async || {
        let reply = client.request(format!("$JS.API.{call}"), body.clone().into()).await;
        answer = reply.map_or(Value::Null, |reply| serde_json::from_slice(&reply.payload).unwrap());
        answer.is_object() && answer.get("error").is_none()
    };
    rig::until(call, ask).await;
    answer
}

async fn info(client: &Client, stream: &str) -> Value {
    api(client, &format!("STREAM.INFO.{stream}"), Value::Null).await
}
