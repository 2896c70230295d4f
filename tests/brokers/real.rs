//! The receiving side against a real RabbitMQ.

use std::ops::Range;

use fe2o3_amqp::types::messaging::{Message, Properties};
use fe2o3_amqp::{Connection, Sender, Session};
use serde_json::json;

use crate::rabbitmq::{CREDENTIALS, RabbitMq};
use crate::support::*;
use crate::{reload, until_healthy};

fn config(broker: &RabbitMq, receivers: &[(&str, &str)], more: &str) -> String {
    let table = |(name, queue): &(&str, &str)| format!("[[receiver]]\nname = '{name}'\ntopic = '/queues/{queue}'\n");
    let receivers: String = receivers.iter().map(table).collect();
    let url = format!("amqp://127.0.0.1:{}", broker.port);
    format!("{CREDENTIALS}[[connection]]\nname = 'east'\nurl = '{url}'\ncredentials = 'rabbit'\n{receivers}{more}")
}

/// Returns once the broker has confirmed them all.
fn publish(broker: &RabbitMq, queue: &str, indexes: Range<u64>) {
    RUNTIME.block_on(async {
        let url = format!("amqp://guest:guest@127.0.0.1:{}", broker.port);
        let mut connection = Connection::open("publisher", url.as_str()).await.unwrap();
        let mut session = Session::begin(&mut connection).await.unwrap();
        let mut sender = Sender::attach(&mut session, "events", format!("/queues/{queue}")).await.unwrap();
        let mut outcomes = Vec::new();
        for index in indexes {
            let properties = Properties::builder().message_id(format!("ems-{index}")).build();
            let message = Message::builder().properties(properties).value(events::body(index)).build();
            outcomes.push(sender.send_batchable(message).await.unwrap());
        }
        for outcome in outcomes {
            assert!(outcome.await.unwrap().is_accepted());
        }
        sender.close().await.unwrap();
        session.end().await.unwrap();
        connection.close().await.unwrap();
    });
}

#[track_caller]
fn assert_stores(gateway: &Gateway, pattern: &str, indexes: impl Iterator<Item = u64>) {
    let expected = Vec::from_iter(indexes);
    until("every event", || gateway.replay(pattern).len() >= expected.len());
    let stored = events::indexes(&gateway.replay(pattern));
    assert!(stored == expected, "{stored:?}");
}

#[test]
fn a_queue_loses_nothing_through_a_stop_a_crash_a_reload_and_a_changed_filter() {
    let Some(broker) = RabbitMq::shared() else { return };
    for kind in ["classic", "quorum"] {
        let queue = broker.queue(json!({ "x-queue-type": kind }));
        let with = |more: &str| config(broker, &[("ems", &queue)], more);
        let mut gateway = Gateway::start(&with("credit = 100"));
        until_healthy(&gateway);
        for round in 0..4 {
            gateway.order("receiver pause ems");
            publish(broker, &queue, round * 2000..(round + 1) * 2000);
            let before = gateway.receiver("ems")["accepted"].as_u64();
            gateway.order("receiver resume ems");
            until("progress", || gateway.receiver("ems")["accepted"].as_u64() > before || round > 0);
            match round {
                0 => _ = gateway.stop(),
                1 => gateway.kill(),
                2 => reload(&gateway, &with("credit = 50")),
                _ => reload(&gateway, &with("credit = 50\nfilter = \"severity = 'alert'\"")),
            }
            if round < 2 {
                gateway.run();
            }
            assert_stores(&gateway, "ontap.>", 0..(round + 1) * 2000);
        }
        until("the change", || gateway.receiver("ems")["filter_runs_on"] == "gateway");
        gateway.until_state("ems", "attached");
        publish(broker, &queue, 8000..8008);
        assert_stores(&gateway, "ontap.>", (0..8000).chain([8003, 8007]));
        gateway.stop();
        assert!(broker.take(&queue).is_empty());
    }
}

#[test]
fn receivers_beyond_its_64_sessions_attach_too() {
    let Some(broker) = RabbitMq::shared() else { return };
    let queues = Vec::from_iter((0..80).map(|_| broker.queue(json!({}))));
    let receivers = Vec::from_iter(queues.iter().map(|queue| (queue.as_str(), queue.as_str())));
    let gateway = Gateway::start(&config(broker, &receivers, ""));
    gateway.ready();
    gateway.order(&format!("receiver detach {}", queues[79]));
    gateway.until_state(&queues[79], "detached");
    gateway.order(&format!("receiver attach {}", queues[79]));
    for queue in &queues {
        publish(broker, queue, 0..3);
    }
    until("every event", || gateway.replay("ontap.>").len() == 240);
    assert_stores(&gateway, &format!("ontap.east.{}", queues[79]), 0..3);
    assert_eq!(gateway.log().matches("receiver: attached").count(), 81);
}

#[test]
fn a_stream_that_keeps_no_place_shows_in_health() {
    let Some(broker) = RabbitMq::shared() else { return };
    let stream = broker.queue(json!({ "x-queue-type": "stream" }));
    let gateway = Gateway::start(&config(broker, &[("ems", &stream)], ""));
    gateway.until_health_says("the source is a stream");
    assert!(gateway.get("/healthz").1.contains("degraded"));
    publish(broker, &stream, 0..3);
    assert_stores(&gateway, "ontap.>", 0..3);
}
