//! The `amqp` kind, against a real RabbitMQ.

use std::collections::BTreeSet;

use fe2o3_amqp::types::messaging::{ApplicationProperties, Header, Message, Properties};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use serde_json::{Value, json};

use crate::peers::mock::Mock;
use crate::peers::proxy::{Network, Proxy};
use crate::rabbitmq::{CREDENTIALS, RabbitMq};
use crate::rig::{Rig, numbered, until};
use crate::sinks::parse;
use crate::support::{Certificate, RUNTIME};

fn rig(server: &RabbitMq, settings: &str) -> Rig {
    let url = format!("amqp://127.0.0.1:{}", server.port);
    Rig::output(&format!("kind = 'amqp'\nurl = '{url}'\ncredentials = 'rabbit'\n{settings}\n{CREDENTIALS}"))
}

fn numbers(messages: &[Value]) -> Vec<u64> {
    messages.iter().map(|message| parse(&message["payload"])["n"].as_u64().unwrap()).collect()
}

#[test]
fn the_topic_is_the_routing_key_and_an_unroutable_message_is_not_delivered() {
    let Some(server) = RabbitMq::shared() else { return };
    for relay in [true, false] {
        let queue = server.queue(json!({}));
        server.bind(&queue, "ontap.*.alert.#");
        let rig = rig(server, &format!("address = '/exchanges/{queue}/{{topic..}}'\nanonymous_relay = {relay}"));
        rig.publish("ontap.east.notice.x", numbered(0..1));
        rig.publish("ontap.é/%41.alert.x", numbered(1..2));
        rig.settled();
        let messages = server.take(&queue);
        assert_eq!((numbers(&messages), &messages[0]["routing_key"]), (vec![1], &json!("ontap.é/%41.alert.x")));
        assert_eq!(rig.counter("delivered"), 1);
        assert!(rig.dead_letters()[0]["reason"].as_str().unwrap().contains("no queue"));

        server.bind(&queue, "ontap.*.notice.#");
        rig.cli(&["dead", "retry"]).ok();
        assert_eq!(numbers(&server.receive(&queue, 1)), [0]);
    }
}

#[test]
fn an_unroutable_message_can_be_held_until_there_is_a_queue() {
    let Some(server) = RabbitMq::shared() else { return };
    let queue = server.queue(json!({}));
    let rig = rig(server, &format!("address = '/exchanges/{queue}/{{topic..}}'\nunroutable = 'hold'"));
    rig.publish("a.x", numbered(0..3));
    rig.faulty(&queue);
    server.bind(&queue, "#");
    assert_eq!(BTreeSet::from_iter(numbers(&server.receive(&queue, 3))), [0, 1, 2].into());
    assert_eq!(rig.counter("dead_letters"), 0);
}

#[test]
fn a_missing_queue_or_an_oversized_message_stops_no_other_message() {
    let Some(server) = RabbitMq::shared() else { return };
    for relay in [true, false] {
        let queue = server.queue(json!({}));
        let rig = rig(server, &format!("address = '/queues/{{queue}}'\nanonymous_relay = {relay}"));
        let event = |n, queue: &str, size| json!({"n": n, "queue": queue, "text": "x".repeat(size)});
        let events = [event(0, &queue, 150_000), event(1, "none", 0), event(2, &queue, 250_000), event(3, &queue, 0)];
        rig.publish("a.x", events);
        rig.settled();
        assert_eq!(numbers(&server.take(&queue)), [0, 3]);
        assert_eq!(rig.dead_letters().len(), 2);
    }
}

#[test]
fn more_addresses_than_a_session_has_links_all_get_their_messages() {
    let Some(server) = RabbitMq::shared() else { return };
    let queue = server.queue(json!({}));
    server.bind(&queue, "#");
    let rig = rig(server, &format!("address = '/exchanges/{queue}/{{n}}'\nanonymous_relay = false"));
    rig.publish("a.x", numbered(0..600));
    assert_eq!(numbers(&server.receive(&queue, 600)), Vec::from_iter(0..600));
}

#[test]
fn a_full_queue_holds_the_output() {
    let Some(server) = RabbitMq::shared() else { return };
    let queue = server.queue(json!({"x-max-length": 10, "x-overflow": "reject-publish"}));
    let rig = rig(server, &format!("address = '/queues/{queue}'"));
    rig.publish("a.x", numbered(0..30));
    rig.faulty("full");
    assert_eq!(BTreeSet::from_iter(numbers(&server.receive(&queue, 30))), (0..30).collect());
    assert_eq!(rig.counter("dead_letters"), 0);
}

#[test]
fn a_wrong_setting_shows_in_health_before_any_event() {
    let Some(server) = RabbitMq::shared() else { return };
    rig(server, "address = '/queues/no-such-queue'").faulty("no-such-queue");
    rig(server, "address = '/queues/x'\nvirtual_host = 'no-such-host'").faulty("virtual_host");
    let web = Mock::willing();
    for (port, cause) in [(server.port, "refused the login"), (web.port, "does not speak")] {
        let rig = Rig::output(&format!(
            "kind = 'amqp'\nurl = 'amqp://127.0.0.1:{port}'\naddress = '/queues/x'\ncredentials = 'wrong'\n\
             [credentials.wrong]\nusername = 'guest'\npassword = 'not-the-password'"
        ));
        assert!(!(rig.faulty(cause) + &rig.log()).contains("not-the-password"));
    }
}

#[test]
fn a_dead_broker_is_passed_over_for_one_with_a_pinned_certificate() {
    let Some(server) = RabbitMq::shared() else { return };
    let (queue, certificate) = (server.queue(json!({})), Certificate::factory());
    let proxies = [(); 2].map(|()| Proxy::secure(server.port, &certificate));
    proxies[0].set(Network::Down);
    let urls = proxies.each_ref().map(|proxy| format!("amqps://127.0.0.1:{}", proxy.port));
    let rig = Rig::output(&format!(
        "kind = 'amqp'\nurl = {urls:?}\ntls.fingerprint = '{}'\naddress = '/queues/{queue}'\n\
         credentials = 'rabbit'\n{CREDENTIALS}",
        certificate.fingerprint()
    ));
    rig.publish("a.x", numbered(0..2000));
    assert_eq!(numbers(&server.receive(&queue, 2000)), Vec::from_iter(0..2000));
}

#[test]
fn a_queue_serves_as_a_connection_and_properties_survive_the_way_back() {
    let Some(server) = RabbitMq::shared() else { return };
    let mut queues = Vec::new();
    for _ in 0..4 {
        queues.push(server.queue(json!({})));
    }
    let url = format!("amqp://127.0.0.1:{}", server.port);
    let output = |format, queue: &String| {
        format!(
            "[[output]]\nname = '{format}'\nkind = 'amqp'\nurl = '{url}'\ncredentials = 'rabbit'\n\
             address = '/queues/{queue}'\nformat = '{format}'\n"
        )
    };
    let mut rig = Rig::new(&format!(
        "{CREDENTIALS}[[connection]]\nname = 'broker'\nurl = '{url}'\ncredentials = 'rabbit'\n\
         [[receiver]]\nname = 'in'\ntopic = '/queues/{}'\nfilter = \"severity = 'alert'\"\n{}",
        queues[0],
        [output("bytes", &queues[1]), output("text", &queues[2]), output("json", &queues[3])].concat()
    ));

    let mut connection = RUNTIME.block_on(Connection::open("test", &*url.replace("//", "//guest:guest@"))).unwrap();
    let mut session = RUNTIME.block_on(Session::begin(&mut connection)).unwrap();
    let mut sender = RUNTIME.block_on(Sender::attach(&mut session, "in", format!("/queues/{}", queues[0]))).unwrap();
    let properties = Properties::builder().message_id(7_u64).subject("é").correlation_id("c".to_owned()).build();
    let application =
        |severity| ApplicationProperties::builder().insert("severity", severity).insert("small", 5_u8).build();
    for severity in ["notice", "alert"] {
        let message = Message::builder().header(Header { priority: 9.into(), ..Header::default() });
        let message = message.properties(properties.clone()).application_properties(application(severity));
        RUNTIME.block_on(sender.send(message.value(r#"{"text":"é"}"#).build())).unwrap();
    }

    let bytes = &server.receive(&queues[1], 1)[0];
    assert_eq!(bytes["payload"], r#"{"text":"é"}"#);
    let (seen, headers) = (&bytes["properties"], &bytes["properties"]["headers"]);
    assert_eq!((&seen["delivery_mode"], &seen["priority"]), (&json!(2), &json!(9)));
    assert_eq!((&seen["content_type"], &seen["correlation_id"]), (&json!("application/json"), &json!("c")));
    assert_eq!((&headers["severity"], &headers["x-opt-tapline-topic"]), (&json!("alert"), &json!("ontap.broker.in")));

    let mut receiver =
        RUNTIME.block_on(Receiver::attach(&mut session, "out", format!("/queues/{}", queues[2]))).unwrap();
    let text = RUNTIME.block_on(receiver.recv::<String>()).unwrap().into_message();
    assert_eq!((&*text.body, text.properties), (r#"{"text":"é"}"#, Some(properties)));
    assert_eq!(text.application_properties, Some(application("alert")));

    let form = parse(&server.receive(&queues[3], 1)[0]["payload"]);
    assert_eq!((&form["id"], &form["body"]), (&headers["x-opt-tapline-id"], &json!({"text": "é"})));
    // What was not accepted would go back to the queue.
    rig.stop();
    assert!(server.take(&queues[0]).is_empty());
}

#[test]
fn nothing_is_lost_when_the_broker_is_killed_under_load() {
    const TOTAL: u64 = 4000;
    let Some(mut server) = RabbitMq::own() else { return };
    let queue = server.queue(json!({}));
    server.bind(&queue, "#");
    let rig = rig(&server, &format!("address = '/exchanges/{queue}/{{topic..}}'\nmax_rate = 1000"));
    rig.publish("a.x", numbered(0..TOTAL / 2));
    until("delivery to be under way", || (rig.counter("delivered") > 200).then_some(()));
    server.crash_and_restart();
    rig.publish("a.x", numbered(TOTAL / 2..TOTAL));
    rig.settled();
    let mut seen = BTreeSet::new();
    while let messages = server.take(&queue)
        && !messages.is_empty()
    {
        seen.extend(numbers(&messages));
    }
    assert_eq!(seen, (0..TOTAL).collect());
    assert!(rig.counter("retries") > 0);
}
