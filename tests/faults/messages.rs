//! Every shape of message and frame, good and bad.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::BRISK;
use crate::storage::Stall;
use crate::support::cluster::Act;
use crate::support::*;

fn amqp(digits: &str) -> Bytes {
    hex::decode(digits.replace(' ', "")).unwrap().into()
}

#[test]
fn every_kind_of_body_arrives_whole() {
    let cases = [
        ("005375 a007 7b2261223a317d", "json", json!({ "a": 1 })),
        ("005375 a001 c3  005375 a001 a9", "text", json!("é")),
        ("005375 a002 fffe", "base64", json!("//4=")),
        ("005375 a000", "text", json!("")),
        ("005376 c003 01 5401  005376 c003 01 5402", "json", json!([1, 2])),
        ("005377 c105 02 a10161 41", "json", json!({ "a": true })),
        ("005377 a102 6869", "text", json!("hi")),
        ("005377 40", "json", Value::Null),
        ("005370 45", "json", Value::Null),
        ("", "json", Value::Null),
        ("00a310 616d71703a646174613a62696e617279 a001 78  005378 c10100", "text", json!("x")),
    ];
    let (cluster, gateway) = wired("", "");
    cluster.publish("ontap.ems", cases.iter().map(|(bytes, ..)| amqp(bytes)));
    cluster.drained();
    let stored: Vec<_> =
        gateway.replay("ontap.>").iter().map(|message| json!([message["encoding"], message["body"]])).collect();
    assert_eq!(stored, cases.map(|(_, encoding, body)| json!([encoding, body])));
}

#[test]
fn frames_may_be_cut_anywhere_and_a_delivery_may_have_many() {
    for (chunk, size) in [(1, 300), (7, 70_000), (1000, 1 << 20), (usize::MAX, 7 << 20)] {
        let (cluster, gateway) = wired_to(Options { chunk: Some(chunk), ..Options::default() }, "", "");
        let body: String = (0..size).map(|position| char::from(b'a' + (position % 23) as u8)).collect();
        cluster.publish("ontap.ems", [events::message(0), events::custom(None, json!({}), &body), events::message(1)]);
        cluster.drained();
        let bodies: Vec<_> = gateway.replay("ontap.>").into_iter().map(|mut message| message["body"].take()).collect();
        assert!(bodies == [events::record(0), json!(body), events::record(1)], "in chunks of {chunk}");
    }
}

#[test]
fn what_cannot_be_decoded_is_kept_then_rejected_and_the_link_lives_on() {
    let cases = [
        (amqp("005377 a1f0 01"), "past the end"),
        (amqp("005377 a101 ff"), "Unicode"),
        (amqp("005377 d0 00000004 ffffffff"), "count"),
        (amqp(&format!("005377 {}{}", "00".repeat(5000), "40".repeat(5001))), "nested"),
        (amqp("005375 a000 005377 40"), "mixes"),
        (Bytes::from("not AMQP"), "descriptor"),
        (events::custom(None, json!({}), &"x".repeat(200_000)), "max_message_size (100KiB)"),
    ];
    let (cluster, gateway) = wired("", "credit = 2\nmax_message_size = '100KiB'");
    cluster.publish("ontap.ems", cases.iter().map(|(bytes, _)| bytes.clone()));
    cluster.emit([7]);
    assert_holds(&cluster, &gateway, [7]);
    assert_eq!(
        (cluster.subscription("ems", |subscription| subscription.rejected), cluster.state().attaches.len()),
        (7, 1)
    );

    let letters = gateway.cli(&["dead", "list", "--json"]).json();
    assert_eq!((letters.len(), gateway.replay("tapline.dead.east.ems").len()), (7, 7));
    for (letter, (bytes, words)) in letters.iter().zip(cases) {
        let kept = BASE64_STANDARD.decode(letter["original"].as_str().unwrap()).unwrap();
        assert!(letter["reason"].as_str().unwrap().contains(words), "{}", letter["reason"]);
        assert!(letter["size"] == bytes.len() && bytes.starts_with(&kept) && letter["truncated"] == (kept != bytes));
    }
    gateway.cli(&["dead", "dismiss", letters[0]["id"].as_str().unwrap()]).ok();
    gateway.cli(&["dead", "retry"]).assert_fails(1, "0 retried, and 6 not");
}

#[test]
fn a_dead_letter_is_retried_under_the_present_settings_once() {
    let envelope = "envelope = { system_id = '{to}', environment = 'a', model = 'b', object_id = 'c', action = 'new' }";
    let (cluster, gateway) = wired("", envelope);
    cluster.publish("ontap.ems", [events::custom(None, json!({ "to": "tapline" }), &events::body(5))]);
    cluster.drained();
    assert!(gateway.cli(&["dead", "list"]).ok().contains("the gateway's own"));
    gateway.configure(&cluster.config("", ""));
    gateway.cli(&["reload"]).ok();
    assert_eq!([(); 2].map(|()| gateway.cli(&["dead", "retry"]).ok()), ["1 retried\n", "0 retried\n"]);
    assert_eq!(gateway.cli(&["dead", "list"]).ok(), "");
    assert_holds(&cluster, &gateway, [5]);
}

#[test]
fn letters_spill_to_a_bounded_folder_while_the_fabric_is_full() {
    let (cluster, gateway) = wired("", "[fabric]\nmax_size = '1KiB'");
    gateway.cli(&["sub", "a", "--group", "idle", "--count", "0"]).ok();
    gateway.publish("a", 0..10);
    gateway.until_health_says("the fabric is full");
    cluster.publish("ontap.ems", vec![Bytes::from("bad"); 1100]);
    let spilled = || std::fs::read_dir(gateway.path("tapline-data/dead")).map_or(0, Iterator::count);
    until("a full folder", || spilled() == 1000);
    pause(500);
    assert!(spilled() == 1000 && cluster.backlog() >= 100);

    gateway.configure(&cluster.config("", ""));
    gateway.cli(&["reload"]).ok();
    cluster.drained();
    assert_eq!(gateway.cli(&["dead", "list"]).ok().lines().count(), 1100);
}

#[test]
fn a_frame_past_the_limits_ends_only_that_connection() {
    let (cluster, gateway) = wired(BRISK, "");
    let deep = format!("0000271c 02000000 005313 {}{}", "00".repeat(5000), "40".repeat(5001));
    let cases = [("00000005 02000000", "5 bytes"), ("7fffffff 02000000", "2147483647 bytes"), (&deep, "nested")];
    for (round, (frame, words)) in (0..).zip(cases) {
        cluster.act("ems", Act::Raw(amqp(frame).into()));
        until(words, || gateway.log().contains(words));
        cluster.emit([round]);
        assert_holds(&cluster, &gateway, 0..=round);
    }
}

#[test]
fn memory_stays_bounded_with_the_fabric_stalled_and_large_messages_offered() {
    let (cluster, gateway) = wired("", "[[receiver]]\nname = 'twin'\ntopic = 'ontap.ems'");
    let stall = Stall::begin(&gateway);
    cluster.publish("ontap.ems", vec![events::custom(None, json!({}), &"x".repeat(1 << 20)); 200]);
    gateway.until_health_says("locked the store");
    drop(stall);
    cluster.drained();
    assert!(gateway.process().megabytes("VmHWM") < 256, "{} MB", gateway.process().megabytes("VmHWM"));
}
