//! The stream's settings, when tapline makes it and when it is there already.

use serde_json::json;
use tapline::fabric::Outcome;
use tapline::fabric::group::Settlement;
use tapline::message::{Message, Origin};

use crate::nats::Nats;
use crate::rig::*;
use crate::support::Gateway;
use crate::{api, client, info};

const HOUR: u64 = 3_600_000_000_000;

#[tokio::test]
async fn a_new_stream_has_the_files_subjects_and_limits() {
    let Some(nats) = Nats::single() else { return };
    let receivers = "stream = \"EVENTS\"\n[[connection]]\nname = \"east\"\nhost = \"127.0.0.1\"\nauth = \"none\"\n\
        [[receiver]]\nname = \"a\"\ntopic = \"t\"\n[[receiver]]\nname = \"b\"\ntopic = \"t\"\npublish = \"ems.{severity}\"";
    let _rig = Rig::working(&(nats.keys() + receivers)).await;
    let config = &info(&client(&nats.nodes[0]).await, "EVENTS").await["config"];
    assert_eq!(config["subjects"], json!(["ems.>", "ontap.>", "tapline.>"]));
    let limits = ["max_bytes", "discard", "max_age", "duplicate_window", "num_replicas"].map(|key| &config[key]);
    assert_eq!(json!(limits), json!([10_u64 << 30, "new", 0, HOUR, 1]));
}

#[tokio::test]
async fn a_stream_that_was_there_gains_subjects_and_loses_nothing() {
    let Some(nats) = Nats::single() else { return };
    let client = client(&nats.nodes[0]).await;
    let theirs = json!({ "name": "TAPLINE", "subjects": ["ontap.old", "theirs.*"], "max_age": 2 * HOUR });
    api(&client, "STREAM.CREATE.TAPLINE", theirs).await;
    for _ in 0..20 {
        client.request("ontap.old", vec![b'x'; 1000].into()).await.unwrap();
    }
    let rig = Rig::working(&(nats.keys() + "max_size = \"4KiB\"\nmax_age = \"1ms\"")).await;
    rig.publish(events(0..20)).await;
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    let stream = info(&client, "TAPLINE").await;
    assert_eq!(stream["state"]["messages"], 40);
    let settings = ["subjects", "max_bytes", "max_age", "duplicate_window"].map(|key| &stream["config"][key]);
    assert_eq!(json!(settings), json!([["theirs.*", "tapline.>", "ontap.>"], -1, 2 * HOUR, HOUR]));
}

#[tokio::test]
async fn another_streams_own_limit_blocks_for_a_group_too() {
    let Some(nats) = Nats::single() else { return };
    let client = client(&nats.nodes[0]).await;
    api(&client, "STREAM.CREATE.TAPLINE", json!({ "name": "TAPLINE", "subjects": ["ontap.>"], "max_msgs": 100 })).await;
    let rig = Rig::working(&nats.keys()).await;
    rig.groups.define(&group("slow", ">")).await.unwrap();
    let consume = async {
        rig.faulty("is full").await;
        work(&mut rig.join(&group("slow", ">"), 100).await, 500, Some(Settlement::Ack)).await
    };
    assert_eq!(indexes(&tokio::join!(consume, rig.publish(events(0..500))).0), Vec::from_iter(0..500));
}

#[tokio::test]
async fn a_stream_that_cannot_be_a_log_is_a_fault_and_is_left_alone() {
    let Some(nats) = Nats::single() else { return };
    let client = client(&nats.nodes[0]).await;
    let queue = json!({ "name": "TAPLINE", "subjects": ["jobs"], "retention": "workqueue" });
    let before = api(&client, "STREAM.CREATE.TAPLINE", queue).await;
    Rig::open(&nats.keys()).await.faulty("name another in fabric.stream").await;
    assert_eq!(info(&client, "TAPLINE").await["config"], before["config"]);
}

#[tokio::test]
async fn a_lower_size_waits_for_the_groups() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    rig.groups.define(&group("slow", ">")).await.unwrap();
    rig.publish(events(0..500)).await;
    let rig = Rig::open_in(rig.close().await, &(nats.keys() + "max_size = \"64KiB\"")).await;
    rig.faulty("is full").await;
    let deliveries = work(&mut rig.join(&group("slow", ">"), 100).await, 500, Some(Settlement::Ack)).await;
    assert_eq!(indexes(&deliveries), Vec::from_iter(0..500));
    until("the new limit", async || info(&client, "TAPLINE").await["config"]["max_bytes"] == 64 << 10).await;
}

#[tokio::test]
async fn topics_add_subjects_up_to_a_limit() {
    let Some(nats) = Nats::single() else { return };
    let rig = Rig::working(&nats.keys()).await;
    let message = |number| Message::from_json(format!("root{number}.x"), Origin::local("gateway", "pub"), "1");
    let outcomes = rig.publish((0..260).map(message).collect()).await;
    assert_eq!(outcomes[254], Outcome::Stored(255));
    assert!(matches!(&outcomes[255], Outcome::Refused(reason) if reason.contains("256 subjects")));
}

#[tokio::test]
async fn followers_at_the_front_share_one_consumer() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    let mut followers = Vec::from_iter((0..100).map(|_| rig.follow(">", 1..u64::MAX)));
    let reads = futures_util::future::join_all(followers.iter_mut().map(|follower| take(follower, 500)));
    let (taken, _) = tokio::join!(reads, rig.publish(events(0..500)));
    assert!(taken.iter().all(|deliveries| indexes(deliveries) == Vec::from_iter(0..500)));
    assert!(info(&client, "TAPLINE").await["state"]["consumer_count"].as_u64() < Some(5));
}

#[tokio::test]
async fn an_old_entry_does_not_pin_the_buckets_history() {
    let Some(nats) = Nats::single() else { return };
    let (rig, client) = (Rig::working(&nats.keys()).await, client(&nats.nodes[0]).await);
    rig.fabric.memory().remember("test.old", &1).await.unwrap();
    for _ in 0..21_000 {
        client.publish("$KV.TAPLINE.test.busy", "2".into()).await.unwrap();
    }
    until("the rewrite", async || info(&client, "KV_TAPLINE").await["state"]["first_seq"].as_u64() > Some(500)).await;
    assert_eq!(rig.fabric.memory().recall("test.old").await.unwrap(), Some(1));
}

#[test]
fn a_server_that_allows_only_small_pulls_is_read_in_those() {
    let Some(nats) = Nats::start(1, "jetstream { limits { max_request_batch: 16 } }") else { return };
    let mut gateway = Gateway::start(&format!("[fabric]\n{}", nats.keys()));
    gateway.ready();
    gateway.publish("a.x", 0..500);
    gateway.stop();
    gateway.run();
    gateway.ready();
    assert_eq!(gateway.replay("a.>").len(), 500);
}

#[test]
fn a_change_of_the_fabrics_kind_is_refused_until_the_old_ones_file_is_moved() {
    let Some(nats) = Nats::single() else { return };
    let mut gateway = Gateway::start("");
    for (config, file) in [(format!("[fabric]\n{}", nats.keys()), "fabric.db"), (String::new(), "gateway.id")] {
        gateway.ready();
        gateway.stop();
        gateway.configure(&config);
        gateway.cli(&["run", "--listen", "127.0.0.1:0"]).assert_fails(1, &format!("{file}* out of the folder"));
        std::fs::rename(gateway.path("tapline-data").join(file), gateway.path(file)).unwrap();
        gateway.run();
    }
    gateway.ready();
}
