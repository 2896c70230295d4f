//! The JSON protocol on `/ws`.

use serde_json::json;

use crate::support::relay::Relay;
use crate::support::*;

#[test]
fn one_socket_publishes_and_carries_several_subscriptions() {
    let gateway = Gateway::start("");
    let mut relay = Relay::admin(&gateway);
    relay.ask(json!({ "op": "subscribe", "id": "big", "topics": ["a.>"], "filter": "n > 1" }));
    relay.ask(json!({ "op": "subscribe", "id": 2, "topics": ["b"] }));
    assert_eq!(relay.ask(json!({ "op": "unsubscribe", "id": 2 })), json!({ "type": "unsubscribed", "id": 2 }));
    for (seq, (topic, n)) in (1..).zip([("a.x", 1), ("b", 5), ("a.y", 2)]) {
        let reply = relay.ask(json!({ "op": "publish", "id": "p", "topic": topic, "body": { "n": n } }));
        assert_eq!(reply, json!({ "type": "published", "id": "p", "seq": seq }));
    }
    let reply = relay.hear();
    assert_eq!((&reply["id"], &reply["messages"]), (&json!("big"), &json!(gateway.replay("a.y"))));
}

#[test]
fn a_replay_pauses_resumes_and_finishes() {
    let gateway = Gateway::start("");
    gateway.publish("a", 0..50_000);
    let mut relay = Relay::admin(&gateway);
    relay.say(json!({ "op": "subscribe", "topics": "a", "from": "start", "until": "now" }));
    relay.say(json!({ "op": "pause" }));
    let mut seen = Vec::new();
    let mut until_reply = |relay: &mut Relay, kind: &str| loop {
        let reply = relay.hear();
        seen.extend(reply["messages"].as_array().map(|messages| events::indexes(messages)).unwrap_or_default());
        if reply["type"] == kind {
            break;
        }
    };
    until_reply(&mut relay, "paused");
    pause(300);
    assert_eq!(relay.ask(json!({ "op": "resume" }))["type"], "resumed");
    until_reply(&mut relay, "finished");
    assert!(seen == crate::upto(50_000));
}

#[test]
fn a_bad_request_is_refused_by_name_and_the_socket_goes_on() {
    let gateway = Gateway::start("");
    let mut relay = Relay::admin(&gateway);
    for (request, words) in [
        (json!("hello"), "expected"),
        (json!({ "op": "jump" }), "subscribe"),
        (json!({ "op": "subscribe", "topic": "a" }), "topics"),
        (json!({ "op": "subscribe", "topics": "a..b" }), "empty token"),
        (json!({ "op": "subscribe", "topics": "a", "filter": "a ==" }), "^"),
        (json!({ "op": "ack", "id": 9, "seq": 1 }), "no subscription"),
        (json!({ "op": "subscribe", "topics": "a", "id": vec![0; 200] }), "256 bytes"),
        (json!({ "op": "subscribe", "topics": "a", "group": "channel.x" }), "channels' groups"),
        (json!({ "op": "publish", "topic": "a.*", "body": 1 }), "inside a token"),
    ] {
        let reply = relay.ask(request);
        assert!(reply["type"] == "error" && reply["error"].as_str().unwrap().contains(words), "{reply}");
    }
}
