//! Other NATS clients, reading what tapline writes and writing what it reads.

use std::sync::Arc;

use async_nats::HeaderMap;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tapline::message::{Message, Origin, compose};
use tokio::io::AsyncWriteExt;

use crate::nats::Nats;
use crate::rig::*;
use crate::{api, client, info};

fn line(message: &Message) -> Value {
    let mut json = Vec::new();
    message.write_json(0, &mut json);
    serde_json::from_slice(&json).unwrap()
}

#[tokio::test]
async fn a_subscriber_gets_the_body_as_the_payload_and_the_rest_as_headers() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    let mut subscriber = client.subscribe("ontap.*.alert").await.unwrap();
    info(&client, "TAPLINE").await;
    let origin =
        json!({ "connection": "east", "receiver": "ems", "source_topic": "ontap.ems", "labels": { "a": "b" } });
    let properties = json!({ "severity": "alert", "index": 7, "Nats-Rollup": "all\r\n" });
    let origin_of = Arc::new(serde_json::from_value::<Origin>(origin.clone()).unwrap());
    let text = compose::text(Some("m"), properties.as_object().unwrap(), "{\"n\": 1}");
    let mut map = Vec::new();
    compose::put_descriptor(&mut map, compose::VALUE);
    compose::put_json(&mut map, &json!({ "n": 2 }));
    let messages = [text, map.into()].map(|amqp| Message::new("ontap.east.alert", origin_of.clone(), amqp));
    rig.publish(messages.to_vec()).await;

    let first = soon("the first", subscriber.next()).await.unwrap();
    let header = |name| first.headers.as_ref().unwrap().get(name).unwrap().as_str();
    assert_eq!((first.subject.as_str(), &first.payload[..]), ("ontap.east.alert", &b"{\"n\": 1}"[..]));
    assert_eq!(header("Nats-Msg-Id"), messages[0].id.to_string());
    assert_eq!(header("Tapline-Origin").parse::<Value>().unwrap(), origin);
    assert_eq!(header("Tapline-Properties").parse::<Value>().unwrap(), properties);
    assert_eq!(soon("the second", subscriber.next()).await.unwrap().payload, "{\"n\":2}");
}

#[tokio::test]
async fn what_another_client_publishes_reads_as_a_message() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    rig.publish(events(0..1)).await;
    let headers = |pairs: &[(&str, &str)]| {
        HeaderMap::from_iter(pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())))
    };
    let forged = [("Nats-Msg-Id", "1f"), ("Tapline-Origin", "{}"), ("Tapline-Amqp", "/w==.")];
    client.request_with_headers("ontap.a", headers(&[("severity", "alert")]), "{\"n\":1}".into()).await.unwrap();
    client.request("ontap.b#", vec![0xff, 0].into()).await.unwrap();
    client.request_with_headers("ontap.c", headers(&forged), "text".into()).await.unwrap();

    let stored = rig.replay(">", 1).await;
    let [json, binary, text] = [1, 2, 3].map(|place| line(&stored[place].message));
    assert_eq!((&json["properties"], &json["body"]), (&json!({ "severity": "alert" }), &json!({ "n": 1 })));
    assert_eq!([&json["connection"], &json["receiver"]], ["nats", "pub"]);
    assert_eq!([&binary["topic"], &binary["encoding"], &binary["body"]], ["ontap.b_", "base64", "/wA="]);
    assert_eq!(text["body"], "text");
    for delivery in stored {
        assert_eq!(rig.fabric.fetch(&[delivery.message.seq]).await.unwrap(), [delivery.message]);
    }
}

#[tokio::test]
async fn headers_that_the_client_cannot_parse_stop_no_reader() {
    let Some(nats) = Nats::single() else { return };
    let rig = Rig::working(&nats.keys()).await;
    rig.publish(events(0..5)).await;
    let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", nats.nodes[0].port)).await.unwrap();
    let publish = b"CONNECT {\"headers\":true}\r\nHPUB ontap.odd 18 19\r\nNATS/1.0\r\na: \xff\r\n\r\nx\r\n";
    socket.write_all(publish).await.unwrap();
    until("the odd message", async || rig.fabric.span().await.unwrap().next == 7).await;
    rig.publish(events(5..10)).await;
    let stored = rig.replay(">", 1).await;
    assert_eq!(seqs(&stored), Vec::from_iter(1..=11));
    assert_eq!(line(&stored[5].message)["body"], "x");
}

#[tokio::test]
async fn a_subscriber_that_answers_confirms_nothing() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    let mut subscriber = client.subscribe("ontap.>").await.unwrap();
    rig.publish(events(0..1)).await;
    api(&client, "STREAM.DELETE.TAPLINE", Value::Null).await;
    tokio::spawn(async move {
        while let Some(message) = subscriber.next().await {
            client.publish(message.reply.unwrap(), "{\"seq\":9}".into()).await.unwrap();
        }
    });
    rig.publish(events(1..3)).await;
    assert_eq!(indexes(&rig.replay(">", 1).await), [1, 2]);
}

#[tokio::test]
async fn messages_that_someone_deletes_are_a_gap_even_at_the_end() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    rig.publish(events(0..6)).await;
    for seq in [3, 6] {
        api(&client, "STREAM.MSG.DELETE.TAPLINE", json!({ "seq": seq })).await;
    }
    let stored = rig.replay(">", 1).await;
    assert_eq!((seqs(&stored), stored[2].loss_gap), (vec![1, 2, 4, 5], 1));
    until("the readers' consumers to go", async || info(&client, "TAPLINE").await["state"]["consumer_count"] == 0)
        .await;
}

#[tokio::test]
async fn the_bucket_works_with_a_key_value_client() {
    let Some(nats) = Nats::single() else { return };
    let rig = Rig::working(&nats.keys()).await;
    let bucket = async_nats::jetstream::new(client(&nats.nodes[0]).await).get_key_value("TAPLINE").await.unwrap();
    rig.fabric.memory().remember("test.east/a.b", &1).await.unwrap();
    assert_eq!(bucket.get("test.east/a=2Eb").await.unwrap().unwrap(), "1");
    bucket.delete("test.east/a=2Eb").await.unwrap();
    assert!(rig.fabric.memory().put("test.east/a.b", "2".into(), Some(0)).await.unwrap().is_some());
}
