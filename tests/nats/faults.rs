//! One node that is down, frozen, full or without the stream.

use futures_util::StreamExt;
use serde_json::{Value, json};
use tapline::fabric::Outcome;
use tapline::fabric::group::Settlement;
use tapline::message::{Message, Origin};

use crate::nats::Nats;
use crate::rig::*;
use crate::{api, client, info};

const ACK: Option<Settlement> = Some(Settlement::Ack);

#[tokio::test]
async fn it_opens_while_nats_is_down_and_all_resumes_after_each_restart() {
    let Some(mut nats) = Nats::single() else { return };
    nats.nodes[0].kill();
    let rig = Rig::open(&nats.keys()).await;
    assert!(rig.faulty("cannot connect").await.contains(&nats.nodes[0].url()));
    assert!(rig.fabric.publish(&batch(events(0..1))).await.is_err());
    nats.nodes[0].start();
    rig.well().await;

    let (mut follower, mut member) = (rig.follow(">", 1..u64::MAX), rig.join(&group("work", ">"), 100).await);
    for range in [0..500, 500..1000] {
        nats.nodes[0].kill();
        let restart = async {
            rig.faulty("cannot connect").await;
            nats.nodes[0].start();
        };
        tokio::join!(restart, rig.publish(events(range.clone())));
        assert_eq!(indexes(&take(&mut follower, 500).await), Vec::from_iter(range.clone()));
        assert_eq!(indexes(&work(&mut member, 500, ACK).await), Vec::from_iter(range.clone()));
        soon("the acknowledgements", rig.groups.passed("work", range.end)).await;
    }
}

#[tokio::test]
async fn a_frozen_server_is_a_fault_and_what_was_sent_to_it_is_stored_once() {
    let Some(nats) = Nats::single() else { return };
    let rig = Rig::working(&nats.keys()).await;
    nats.nodes[0].freeze(true);
    assert!(rig.fabric.publish(&batch(events(0..100))).await.is_err());
    rig.faulty("cannot connect").await;
    nats.nodes[0].freeze(false);
    rig.publish(events(0..100)).await;
    rig.well().await;
    assert_eq!(indexes(&rig.replay(">", 1).await), Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_deleted_stream_is_made_again_and_no_consumer_skips_what_follows() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    // With a plain subscriber, a publish to no stream gets neither an error nor a confirmation.
    let _listener = client.subscribe("ontap.>").await.unwrap();
    let (mut follower, mut member) = (rig.follow(">", 1..u64::MAX), rig.join(&group("work", ">"), 100).await);
    rig.publish(events(0..50)).await;
    take(&mut follower, 50).await;
    work(&mut member, 50, ACK).await;
    api(&client, "STREAM.DELETE.TAPLINE", Value::Null).await;
    let (outcomes, _) = tokio::join!(rig.publish(events(50..60)), rig.faulty("is missing"));
    assert_eq!(outcomes, Vec::from_iter((51..=60).map(Outcome::Stored)));
    assert_eq!(indexes(&take(&mut follower, 10).await), Vec::from_iter(50..60));
    assert_eq!(indexes(&work(&mut member, 10, ACK).await), Vec::from_iter(50..60));
    assert_eq!(rig.replay(">", 1).await[0].loss_gap, 50);
}

#[tokio::test]
async fn a_server_that_has_lost_everything_is_set_up_again() {
    let Some(mut nats) = Nats::single() else { return };
    let rig = Rig::working(&nats.keys()).await;
    let mut follower = rig.follow(">", 6..u64::MAX);
    rig.publish(events(0..5)).await;
    nats.nodes[0].kill();
    std::fs::remove_dir_all(nats.nodes[0].dir.path().join("store")).unwrap();
    nats.nodes[0].start();
    rig.publish(events(5..7)).await;
    assert_eq!(indexes(&take(&mut follower, 2).await), [5, 6]);
    rig.well().await;
}

#[tokio::test]
async fn a_stream_that_someone_else_has_replaced_does_not_take_the_numbers_back() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    rig.publish(events(0..50)).await;
    work(&mut rig.join(&group("work", ">"), 100).await, 50, ACK).await;
    soon("the acknowledgements", rig.groups.passed("work", 50)).await;
    let dir = rig.close().await;
    api(&client, "STREAM.DELETE.TAPLINE", Value::Null).await;
    api(&client, "STREAM.CREATE.TAPLINE", json!({ "name": "TAPLINE", "subjects": ["ontap.>"] })).await;
    let rig = Rig::open_in(dir, &nats.keys()).await;
    rig.publish(events(50..53)).await;
    assert_eq!(indexes(&work(&mut rig.join(&group("work", ">"), 100).await, 3, ACK).await), [50, 51, 52]);
}

#[tokio::test]
async fn a_server_with_too_little_storage_is_named_with_the_remedy() {
    let Some(nats) = Nats::start(1, "jetstream { max_file_store: 10MB }") else { return };
    let rig = Rig::open(&nats.keys()).await;
    rig.faulty("lower fabric.max_size").await;
    rig.reconfigure(&(nats.keys() + "max_size = \"5MiB\"")).await;
    rig.well().await;
}

#[tokio::test]
async fn a_batch_larger_than_the_stream_goes_in_as_a_group_makes_room() {
    let Some(nats) = Nats::single() else { return };
    let rig = Rig::working(&(nats.keys() + "max_size = \"64KiB\"\ndedup_window = \"1s\"")).await;
    rig.groups.define(&group("slow", ">")).await.unwrap();
    let mut messages = events(0..300);
    for message in messages.iter_mut().step_by(7) {
        message.amqp = tapline::message::compose::text(None, &Default::default(), &"x".repeat(5000));
    }
    let consume = async {
        rig.faulty("is full").await;
        // Past the window, when a second copy of what is stored would count as new.
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        work(&mut rig.join(&group("slow", ">"), 100).await, 300, ACK).await
    };
    let (outcomes, deliveries) = tokio::join!(rig.publish(messages), consume);
    assert_eq!(outcomes, Vec::from_iter((1..=300).map(Outcome::Stored)));
    assert_eq!(indexes(&deliveries), Vec::from_iter(0..300));
}

#[tokio::test]
async fn what_nats_can_never_take_is_refused_and_stops_nothing_else() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    api(&client, "STREAM.CREATE.OTHER", json!({ "name": "OTHER", "subjects": ["taken.one"] })).await;
    let mut orders = client.subscribe("$JS.API.STREAM.PURGE.*").await.unwrap();
    let on = |topic: &str, size| Message::from_json(topic, Origin::local("east", "ems"), &"1".repeat(size));
    let long = format!("ontap.{}", "x".repeat(5000));
    let refusals = [
        (on("ontap.large", 1 << 20), "max_payload"),
        (on("$JS.API.STREAM.PURGE.TAPLINE", 0), "keeps for itself"),
        (on("_INBOX.x", 1), "keeps for itself"),
        (on("taken.two", 1), "overlap"),
        (on("ontap.a b\r\nPING", 1), "inside a token"),
        (on("ontap..x", 1), "empty token"),
        (on("tapline.>", 1), "inside a token"),
        (on(&long, 1), "the limit is 255"),
    ];
    for (round, (message, reason)) in (0..).zip(refusals) {
        let outcomes = rig.fabric.publish(&batch([vec![message], events(round..round + 1)].concat())).await.unwrap();
        assert!(matches!(&outcomes[0], Outcome::Refused(text) if text.contains(reason)), "{outcomes:?}");
        assert_eq!(outcomes[1], Outcome::Stored(round + 1));
    }
    assert_eq!(info(&client, "TAPLINE").await["state"]["messages"], 8);
    assert!(futures_util::poll!(orders.next()).is_pending());
}

#[tokio::test]
async fn trimming_outlasts_a_restart() {
    let Some(mut nats) = Nats::single() else { return };
    let rig = Rig::working(&(nats.keys() + "max_size = \"1MiB\"")).await;
    for round in 0..3 {
        rig.publish(events(round * 2000..round * 2000 + 2000)).await;
        nats.nodes[0].kill();
        nats.nodes[0].start();
        let kept = indexes(&rig.replay(">", 1).await);
        assert!(kept.len() < 2000 && kept.ends_with(&Vec::from_iter(round * 2000 + 1000..round * 2000 + 2000)));
    }
}

#[tokio::test]
async fn groups_outlast_a_server_that_comes_back_empty_but_a_deleted_one_stays_deleted() {
    let Some(mut nats) = Nats::single() else { return };
    let (maker, other) = (Rig::working(&nats.keys()).await, Rig::working(&nats.keys()).await);
    for name in ["work", "old"] {
        maker.groups.define(&group(name, ">")).await.unwrap();
    }
    until("the other gateway to know both", async || other.groups.list().await.unwrap().len() == 2).await;
    maker.groups.delete("old", None).await.unwrap();
    until("it to forget one", async || other.groups.position("old").is_none()).await;
    maker.close().await;

    nats.nodes[0].kill();
    std::fs::remove_dir_all(nats.nodes[0].dir.path().join("store")).unwrap();
    other.faulty("cannot connect").await;
    nats.nodes[0].start();
    other.publish(events(0..10)).await;
    let names = async || Vec::from_iter(other.groups.list().await.unwrap().into_iter().map(|report| report.name));
    until("the group", async || names().await == ["work"]).await;
    let rejoin = tapline::fabric::group::Definition { from: tapline::fabric::Position::Now, ..group("work", ">") };
    assert_eq!(indexes(&work(&mut other.join(&rejoin, 10).await, 10, ACK).await), Vec::from_iter(0..10));
}

#[tokio::test]
async fn a_lone_leaf_node_is_no_cluster() {
    let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let remote = format!("leafnodes {{ remotes: [{{ url: \"nats://{}\" }}] }}", hub.local_addr().unwrap());
    let Some(nats) = Nats::start(1, &remote) else { return };
    assert_eq!(Rig::working(&nats.keys()).await.publish(events(0..1)).await, [Outcome::Stored(1)]);
}

#[tokio::test]
async fn nothing_that_a_group_needs_is_trimmed_while_its_record_is_lost() {
    let Some(nats) = Nats::single() else { return };
    let rig = Rig::working(&format!("{}max_age = '1s'", nats.keys())).await;
    rig.groups.define(&group("slow", ">")).await.unwrap();
    rig.publish(events(0..10)).await;
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    api(&client(&nats.nodes[0]).await, "STREAM.DELETE.KV_TAPLINE", Value::Null).await;
    until("the group", async || rig.groups.list().await.is_ok_and(|groups| groups.len() == 1)).await;
    assert_eq!(indexes(&rig.replay(">", 1).await), Vec::from_iter(0..10));
}
