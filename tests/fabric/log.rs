//! Publishing, deduplication, notifications and replay.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde_json::json;
use tapline::fabric::{Letter, Outcome, Position, Span};
use tapline::message::{Id, Message, Origin, Sections, compose, now};

use crate::rig::*;

on_both_fabrics!(
    batches_on_their_way_together_keep_their_order_through_a_full_fabric,
    messages_are_numbered_in_order_from_one,
    a_message_reads_back_as_it_was_given,
    an_id_is_stored_once_even_across_a_restart,
    followers_get_what_they_select_as_it_comes,
    a_follower_that_stalls_misses_nothing,
    concurrent_publishers_each_keep_their_order,
    replay_goes_by_number_or_by_time,
    a_drop_upstream_shows_as_a_gap_before_the_next_wanted_message,
    dead_letters_are_listed_until_retried,
);

async fn messages_are_numbered_in_order_from_one(keys: &str) {
    let rig = Rig::working(keys).await;
    assert_eq!(rig.fabric.span().await.unwrap(), Span { first: 1, next: 1, bytes: 0 });
    assert_eq!(rig.publish(Vec::new()).await, []);
    assert_eq!(rig.publish(events(0..5000)).await, Vec::from_iter((1..=5000).map(Outcome::Stored)));
    let span = rig.fabric.span().await.unwrap();
    assert!((span.first, span.next) == (1, 5001) && span.bytes > 5000 * 550, "{span:?}");
    let stored = rig.replay(">", 1).await;
    assert_eq!((indexes(&stored), seqs(&stored)), (Vec::from_iter(0..5000), Vec::from_iter(1..=5000)));
    assert!(stored.iter().all(|delivery| delivery.loss_gap == 0));
}

fn shapes() -> Vec<Bytes> {
    let section = |code: u8, put: &dyn Fn(&mut Vec<u8>)| {
        let mut out = Vec::new();
        compose::put_descriptor(&mut out, code);
        put(&mut out);
        out
    };
    let data = |bytes: &[u8]| section(compose::DATA, &|out| compose::put_bytes(out, compose::BINARY, bytes));
    let value = |value: serde_json::Value| section(compose::VALUE, &|out| compose::put_json(out, &value));
    let text = |properties: serde_json::Value, body: &str| {
        compose::text(Some("m-1"), properties.as_object().unwrap(), body).to_vec()
    };
    let footer = section(0x78, &|out| compose::put_json(out, &json!({ "sum": 1 })));
    let awkward =
        json!({ "a b\r\nc:": "x\r\n\r\ny\0", "Nats-Rollup": "all", "é": " Nats-Expected-Stream: other ", "n": null });
    let shapes = [
        text(json!({ "severity": "alert" }), r#"{"n": 18446744073709551615}"#),
        text(awkward, "\r\nPUB x 0\r\n"),
        text(json!({}), ""),
        text(json!({ "large": "x".repeat(100_000) }), "small"),
        text(json!({}), &"y".repeat(900_000)),
        [data(b"\xff\0\xfe"), footer].concat(),
        [data(b"one "), data(b"two")].concat(),
        value(json!({ "map": [1, 2.5, null] })),
        value(json!({ "large": "z".repeat(100_000) })),
        Vec::new(),
    ];
    shapes.into_iter().inspect(|amqp| _ = Sections::checked(amqp).unwrap()).map(Bytes::from).collect()
}

async fn a_message_reads_back_as_it_was_given(keys: &str) {
    let rig = Rig::working(keys).await;
    let labels = [("site".into(), "Nats-Msg-Id: 1\n\"é\"".into())].into();
    let origin =
        Arc::new(Origin { connection: "é".into(), receiver: "r".into(), source_topic: " a\r\nb".into(), labels });
    let topics = ["ontap.east", "plain", "other.é.$x", "tapline.event.east.open"].into_iter().cycle();
    let message = |(amqp, topic)| Message { dropped_before: 3, ..Message::new(topic, origin.clone(), amqp) };
    let (given, began): (Vec<_>, _) = (shapes().into_iter().zip(topics).map(message).collect(), now());
    rig.publish(given.clone()).await;
    let page = soon("a page", rig.fabric.fetch(&Vec::from_iter(1..=given.len() as u64))).await.unwrap();
    assert_eq!(page.len(), given.len());
    for ((seq, given), read) in (1..).zip(given).zip(page) {
        assert!((began..=now()).contains(&read.received_at) && read.received_at.subsec_nanosecond() % 1_000_000 == 0);
        assert!(read == Message { seq, received_at: read.received_at, ..given }, "message {seq} differs");
        assert!(rig.fabric.fetch(&[seq]).await.unwrap() == [read], "message {seq} differs when read alone");
    }
}

async fn an_id_is_stored_once_even_across_a_restart(keys: &str) {
    let rig = Rig::working(keys).await;
    let outcomes = rig.publish([events(0..2), events(1..3)].concat()).await;
    assert_eq!(outcomes, [Outcome::Stored(1), Outcome::Stored(2), Outcome::Duplicate(2), Outcome::Stored(3)]);
    let rig = rig.reopen(keys).await;
    let same_bytes = Message { id: Id(7), ..events(0..1).remove(0) };
    let outcomes = rig.publish([events(2..3), vec![same_bytes]].concat()).await;
    assert_eq!(outcomes, [Outcome::Duplicate(3), Outcome::Stored(4)]);
    assert_eq!(indexes(&rig.replay(">", 1).await), [0, 1, 2, 7]);
}

async fn followers_get_what_they_select_as_it_comes(keys: &str) {
    let rig = Rig::working(keys).await;
    rig.publish(events(0..10)).await;
    let start = Position::Now.as_start(&*rig.fabric).await.unwrap();
    let follow = |pattern, from, count| {
        let mut follower = rig.follow(pattern, from..u64::MAX);
        tokio::spawn(async move { indexes(&take(&mut follower, count).await) })
    };
    let (all, odd, later) = (follow(">", start, 20), follow("*.odd", start, 10), follow(">", 29, 2));
    for index in 10..30 {
        rig.publish(events(index..index + 1)).await;
        // Long enough, once, for a reader's wait at the end of the log to run out.
        tokio::time::sleep(Duration::from_millis(if index == 20 { 3000 } else { 5 })).await;
    }
    assert_eq!(all.await.unwrap(), Vec::from_iter(10..30));
    assert_eq!(odd.await.unwrap(), Vec::from_iter((11..30).step_by(2)));
    assert_eq!(later.await.unwrap(), [28, 29]);
}

async fn a_follower_that_stalls_misses_nothing(keys: &str) {
    let rig = Rig::working(keys).await;
    let mut follower = rig.follow(">", 1..u64::MAX);
    rig.publish(events(0..100)).await;
    let mut taken = take(&mut follower, 100).await;
    rig.publish(events(100..10_000)).await;
    taken.extend(take(&mut follower, 9900).await);
    assert_eq!(indexes(&taken), Vec::from_iter(0..10_000));
}

async fn concurrent_publishers_each_keep_their_order(keys: &str) {
    let rig = &Rig::working(keys).await;
    let publisher = |base: u64| async move {
        for step in 0..10 {
            rig.publish(events(base + step * 20..base + step * 20 + 20)).await;
        }
    };
    futures_util::future::join_all((0..20).map(|number| publisher(number * 200))).await;
    let mut stored = indexes(&rig.replay(">", 1).await);
    stored.sort_by_key(|index| index / 200);
    assert_eq!(stored, Vec::from_iter(0..4000));
}

async fn replay_goes_by_number_or_by_time(keys: &str) {
    let rig = Rig::working(keys).await;
    assert_eq!(rig.fabric.seek(now()).await.unwrap(), 1);
    for round in 0..3 {
        rig.publish(events(round * 100..round * 100 + 100)).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let stored = rig.replay(">", 1).await;
    let (first, last) = (stored[100].message.received_at, stored[199].message.received_at);
    assert_eq!(Position::Time(first).as_start(&*rig.fabric).await.unwrap(), 101);
    assert_eq!(Position::Time(last).as_end(&*rig.fabric).await.unwrap(), 201);
    assert_eq!(rig.fabric.seek(Timestamp::MIN).await.unwrap(), 1);
    assert_eq!(rig.fabric.seek(Timestamp::MAX).await.unwrap(), 301);
    assert_eq!(seqs(&take(&mut rig.follow(">", 150..153), usize::MAX).await), [150, 151, 152]);
}

async fn a_drop_upstream_shows_as_a_gap_before_the_next_wanted_message(keys: &str) {
    let rig = Rig::working(keys).await;
    let mut messages = events(0..6);
    messages[2].dropped_before = 5;
    rig.publish(messages).await;
    assert_eq!(Vec::from_iter(rig.replay("*.odd", 1).await.iter().map(|delivery| delivery.loss_gap)), [0, 5, 0]);
}

async fn dead_letters_are_listed_until_retried(keys: &str) {
    let rig = Rig::working(keys).await;
    let letter = |size| Letter::new(&Origin::local("east", "ems"), "it is odd".into(), &vec![7; size], size as u64);
    let letters = vec![letter(2 << 20), letter(10)];
    soon("the letters", rig.dead.keep_patiently(letters.clone())).await;
    let listed = rig.dead.list().map_ok(|letter| Letter { own_seq: None, ..letter });
    assert!(listed.try_collect::<Vec<_>>().await.unwrap() == letters);
    for letter in &letters {
        rig.dead.strike(letter).await.unwrap();
    }
    rig.dead.tidy().await.unwrap();
    assert_eq!(rig.dead.list().try_collect::<Vec<_>>().await.unwrap().len(), 0);
}

async fn batches_on_their_way_together_keep_their_order_through_a_full_fabric(keys: &str) {
    let (rig, definition) = (Rig::working(&format!("{keys}max_size = '256KiB'")).await, group("slow", ">"));
    rig.groups.define(&definition).await.unwrap();
    let mut publisher = tapline::fabric::Publisher::new(rig.fabric.clone());
    let starts = futures_util::stream::iter((0..3000).step_by(30));
    let publish = starts.map(|start| publisher.publish(batch(events(start..start + 30)))).buffered(6).concat();
    let consume = async {
        rig.faulty("is full").await;
        work(&mut rig.join(&definition, 40).await, 3000, Some(tapline::fabric::group::Settlement::Ack)).await
    };
    let (outcomes, deliveries) = tokio::join!(soon("the batches", publish), consume);
    assert_eq!(outcomes, Vec::from_iter((1..=3000).map(Outcome::Stored)));
    assert_eq!(indexes(&deliveries), Vec::from_iter(0..3000));
}
