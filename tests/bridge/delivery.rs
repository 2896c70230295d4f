//! What is stored, when it is accepted, and for how long it is kept.

use serde_json::json;
use tapline::amqp::types::definitions::ReceiverSettleMode;
use tapline::amqp::types::messaging::{TargetArchetype, TerminusDurability, TerminusExpiryPolicy};

use crate::support::*;

#[test]
fn each_qos_stores_every_event_in_order_within_its_credit() {
    for qos in ["GD", "gc", "BE"] {
        let (cluster, gateway) = wired("", &format!("qos = '{qos}'\ncredit = 50"));
        cluster.emit(0..2000);
        until("the last event", || gateway.cli(&["replay", "ontap.>", "--filter", "index = 1999"]).json().len() == 1);
        assert_holds(&cluster, &gateway, 0..2000);
        assert!(cluster.subscription("ems", |subscription| subscription.most_unsettled) <= 50);
    }
}

#[test]
fn a_message_has_the_documented_form() {
    let (cluster, gateway) =
        wired("labels = { site = 'lab' }", "publish = 'ontap.{labels.site}.{severity}.{message.name..}'");
    cluster.emit([3]);
    cluster.drained();
    let mut message = gateway.replay("ontap.>").remove(0);
    let [seq, id, received_at] =
        ["seq", "id", "received_at"].map(|key| message.as_object_mut().unwrap().remove(key).unwrap());
    assert!(
        seq.is_u64()
            && id.as_str().unwrap().len() == 32
            && received_at.as_str().unwrap().parse::<jiff::Timestamp>().is_ok()
    );
    let expected = json!({
        "topic": "ontap.lab.alert.monitor.volume.full", "connection": "east", "receiver": "ems", "source_topic": "ontap.ems",
        "labels": { "site": "lab" }, "generated_at": "2027-01-02T12:00:00Z", "loss_gap": 0, "amqp": { "message_id": "ems-3" },
        "properties": { "severity": "alert", "name": "monitor.volume.full", "index": 3 }, "encoding": "json", "body": events::record(3),
    });
    assert_eq!(message, expected);
}

#[test]
fn the_attach_carries_the_receivers_settings() {
    let more = "filter = \"severity = 'alert'\"\ndurable = 1\nexpiry_policy = 'session-end'\ntarget = 'inbox'\nautosettle = false\n\
                [[receiver]]\nname = 'made'\ndynamic = true";
    let (cluster, gateway) = wired("client_id = 'site-7'", more);
    let (_, container, attach) = cluster.state().attaches[0].clone();
    let source = attach.source.unwrap();
    let TargetArchetype::Target(target) = *attach.target.unwrap() else { panic!() };
    assert_eq!((container.as_str(), target.address.as_deref()), ("site-7", Some("inbox")));
    assert_eq!(
        (&source.durable, &source.expiry_policy),
        (&TerminusDurability::Configuration, &TerminusExpiryPolicy::SessionEnd)
    );
    assert_eq!(attach.rcv_settle_mode, ReceiverSettleMode::Second);
    assert_eq!(tapline::amqp::selector::find(&source).unwrap().1, "severity = 'alert'");

    cluster.emit(0..8);
    cluster.publish("ontap.made-up", [events::message(9)]);
    cluster.drained();
    assert_eq!(events::indexes(&gateway.replay("ontap.east.ems")), [3, 7]);
    assert_eq!(gateway.replay("ontap.east.made")[0]["source_topic"], "ontap.made-up");
}

#[test]
fn filters_that_run_here_say_so_once_and_count_unknown_apart() {
    let (cluster, gateway) =
        wired("", "filter = \"severity <> 'notice'\"\nwhere = \"index < 20 OR sevrity = 'alert'\"");
    cluster.emit(0..100);
    cluster.drained();
    cluster.cut();
    until("a new attach", || cluster.state().attaches.len() == 2 && gateway.is_ready());
    assert_holds(&cluster, &gateway, (0..20).filter(|index| index % 4 >= 2));
    let status = gateway.receiver("ems");
    assert_eq!(
        [&status["filter_runs_on"], &status["filtered"], &status["unknown"]],
        [&json!("gateway"), &json!(50), &json!(40)]
    );
    let log = gateway.log();
    assert_eq!([log.matches("did not apply the filter").count(), log.matches("sevrity").count()], [1, 1], "{log}");
}

#[test]
fn only_the_same_message_under_the_same_id_is_a_duplicate() {
    let (cluster, mut gateway) = wired("", "[[receiver]]\nname = 'twin'\ntopic = 'ontap.ems'");
    let message = |id, body| events::custom(id, json!({}), body);
    let redelivered =
        [&b"\x00\x53\x70\xc0\x07\x05\x40\x40\x40\x40\x52\x01"[..], &message(Some("a"), "1")].concat().into();
    cluster.publish(
        "ontap.ems",
        [message(Some("a"), "1"), message(Some("a"), "2"), message(None, "3"), message(None, "3")],
    );
    cluster.drained();
    gateway.kill();
    gateway.run();
    cluster.publish("ontap.ems", [redelivered, message(Some("b"), "1")]);
    cluster.drained();
    for topic in ["ontap.east.ems", "ontap.east.twin"] {
        let bodies: Vec<_> = gateway.replay(topic).iter().map(|message| message["body"].as_u64().unwrap()).collect();
        assert_eq!(bodies, [1, 2, 3, 3, 1]);
    }
}

#[test]
fn sigterm_finishes_what_is_in_flight_and_keeps_the_subscription() {
    let (cluster, mut gateway) = wired("", "");
    // With no ids, anything that was stored and not accepted would show twice.
    let anonymous = |index| events::custom(None, json!({}), &events::body(index));
    cluster.publish("ontap.ems", (0..20_000).map(anonymous));
    until("progress", || cluster.accepted() > 0);
    let log = gateway.stop();
    assert_eq!(cluster.state().detaches, []);
    assert!(log.lines().count() < 15, "{log}");
    gateway.run();
    assert_holds(&cluster, &gateway, 0..20_000);
}

#[test]
fn size_removes_the_oldest_and_does_not_forget_their_ids() {
    let (cluster, gateway) = wired("", "[fabric]\nmax_size = '200KiB'");
    cluster.emit(0..3000);
    cluster.emit([0]);
    cluster.drained();
    let kept = events::indexes(&gateway.replay("ontap.>"));
    assert!((200..600).contains(&kept.len()), "{}", kept.len());
    assert_eq!(kept, (3000 - kept.len() as u64..3000).collect::<Vec<_>>());
}

#[test]
fn age_empties_the_log_and_numbers_go_on_after_a_restart() {
    let mut gateway = Gateway::start("[fabric]\nmax_age = '1s'");
    gateway.publish("a", 0..5);
    until("an empty log", || gateway.replay("a").is_empty());
    gateway.stop();
    gateway.configure("");
    gateway.run();
    gateway.publish("a", [5]);
    assert_eq!(gateway.replay("a")[0]["seq"], 6);
}

#[test]
fn an_envelope_wraps_the_body_and_gives_the_topic() {
    let envelope = "envelope = { system_id = 'ontap', environment = 'prod', model = '{name}', object_id = '{parameters.object_uuid}', action = '{act}' }";
    let (cluster, gateway) = wired("", envelope);
    cluster.publish("ontap.ems", [events::message(0), events::custom(None, json!({ "act": "Remove" }), "plain")]);
    cluster.drained();
    let stored = gateway.replay("ontap.>");
    let context = json!({ "systemId": "ontap", "environment": "prod", "model": "LUN.offline", "objectId": "object-0", "action": "event" });
    assert_eq!(stored[0]["body"], json!({ "context": context, "event": events::record(0) }));
    assert_eq!(
        (&stored[0]["topic"], &stored[0]["properties"]["index"]),
        (&json!("ontap.prod.LUN_offline.object-0.event"), &json!(0))
    );
    assert_eq!(
        (&stored[1]["topic"], &stored[1]["body"]["event"]),
        (&json!("ontap.prod.unknown.unknown.delete"), &json!("plain"))
    );

    gateway.spawn(&["pub"]).feed(stored[0]["body"].to_string()).ok();
    assert_eq!(gateway.replay("ontap.prod.LUN_offline.object-0.event").len(), 2);
}

#[test]
fn the_demo_needs_no_set_up() {
    let mut place = Gateway::new("");
    place.env.push(("TAPLINE_RECEIVER__URGENT__CREDIT".into(), "10".into()));
    let demo = place.spawn(&["demo", "--rate", "200"]);
    until("a raise and its clear", || {
        ["ontap.demo.notice.LUN.offline", "LUN.online"].iter().all(|text| demo.stdout().contains(text))
    });
    demo.signal(rustix::process::Signal::INT);
    demo.finish().ok();
}
