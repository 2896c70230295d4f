//! Three nodes.

use futures_util::future::join_all;
use tapline::fabric::group::Settlement;
use tapline::fabric::patiently;

use crate::nats::Nats;
use crate::rig::*;
use crate::{client, info};

/// The place of the node that leads a stream, once all three have a current copy.
pub async fn leader(nats: &Nats, stream: &str) -> usize {
    let (client, mut place) = (client(&nats.nodes[0]).await, None);
    let is_whole = async || {
        let cluster = &info(&client, stream).await["cluster"];
        place = nats.nodes.iter().position(|node| cluster["leader"] == node.name());
        let replicas = cluster["replicas"].as_array().into_iter().flatten();
        place.is_some() && replicas.filter(|replica| replica["current"] == true).count() == 2
    };
    until("three current copies", is_whole).await;
    place.unwrap()
}

#[tokio::test]
async fn of_gateways_that_race_to_write_one_wins() {
    let Some(nats) = Nats::start(3, "") else { return };
    let keys = nats.keys();
    let rigs = join_all((0..3).map(|_| Rig::working(&keys))).await;
    leader(&nats, "KV_TAPLINE").await;
    let mut revision = 0;
    for round in 0..60 {
        let writes =
            join_all(rigs.iter().map(|rig| rig.fabric.memory().put("test.a", "x".into(), Some(revision)))).await;
        let winners: Vec<_> = writes.into_iter().filter_map(Result::unwrap).collect();
        assert_eq!(winners.len(), 1, "in round {round}");
        revision = winners[0];
        if round % 10 == 9 {
            rigs[0].fabric.memory().delete("test.a").await.unwrap();
            assert_eq!(rigs[1].fabric.memory().list("test.").await.unwrap(), []);
            revision = 0;
        }
    }
}

#[tokio::test]
async fn members_on_different_gateways_share_a_group() {
    let Some(nats) = Nats::start(3, "") else { return };
    let keys = nats.keys();
    let rigs = join_all((0..3).map(|_| Rig::working(&keys))).await;
    let (sender, mut delivered) = tokio::sync::mpsc::unbounded_channel();
    for rig in &rigs {
        let (mut member, sender) = (rig.join(&group("work", ">"), 50).await, sender.clone());
        tokio::spawn(async move { while sender.send(work(&mut member, 1, Some(Settlement::Ack)).await).is_ok() {} });
    }
    rigs[0].publish(events(0..5000)).await;
    soon("the end", rigs[1].groups.passed("work", 5000)).await;
    let mut all = indexes(&Vec::from_iter(std::iter::from_fn(|| delivered.try_recv().ok()).flatten()));
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..5000));
}

#[tokio::test]
async fn with_no_majority_it_is_a_fault_until_a_node_returns() {
    let Some(mut nats) = Nats::start(3, "") else { return };
    let rig = Rig::working(&nats.keys()).await;
    rig.publish(events(0..100)).await;
    leader(&nats, "TAPLINE").await;
    nats.nodes[..2].iter_mut().for_each(|node| node.kill());
    rig.faulty("leader").await;
    assert!(rig.fabric.publish(&batch(events(100..200))).await.is_err());
    nats.nodes[0].start();
    rig.publish(events(100..200)).await;
    rig.well().await;
    let mut stored = indexes(&rig.replay(">", 1).await);
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(0..200));
}

#[tokio::test]
async fn nodes_that_restart_after_trimming_keep_what_a_group_needs() {
    let Some(mut nats) = Nats::start(3, "") else { return };
    let rig = Rig::working(&(nats.keys() + "max_size = \"512KiB\"")).await;
    rig.publish(events(0..1000)).await;
    let from = tapline::fabric::Position::Seq(801);
    rig.groups.define(&tapline::fabric::group::Definition { from, ..group("late", ">") }).await.unwrap();
    assert!(soon("the span", patiently(|| rig.fabric.span())).await.first > 1);
    leader(&nats, "TAPLINE").await;
    nats.nodes.iter_mut().for_each(|node| node.kill());
    rig.faulty("cannot connect").await;
    nats.nodes.iter_mut().for_each(|node| node.start());
    leader(&nats, "TAPLINE").await;
    rig.well().await;
    assert_eq!(indexes(&rig.replay(">", 801).await), Vec::from_iter(800..1000));
}

#[tokio::test]
async fn an_event_that_a_full_stream_refused_is_stored_once_there_is_room() {
    let Some(nats) = Nats::start(3, "") else { return };
    let rig = Rig::working(&format!("{}max_size = '256KiB'", nats.keys())).await;
    rig.groups.define(&group("slow", ">")).await.unwrap();
    rig.publish(events(9..10)).await;
    // Another gateway takes the last bytes, and this one's write comes just after.
    let client = client(&nats.nodes[0]).await;
    let is_refused = async |id: String| {
        let headers = async_nats::HeaderMap::from_iter([(async_nats::header::NATS_MESSAGE_ID, id.parse().unwrap())]);
        let reply = client.request_with_headers("ontap.other", headers, vec![0; 20_000].into()).await;
        reply.is_ok_and(|reply| str::from_utf8(&reply.payload).unwrap().contains("maximum bytes"))
    };
    until("a full stream", async || is_refused(fastrand::u64(..).to_string()).await).await;
    assert!(is_refused(events(1..2)[0].id.to_string()).await);

    rig.groups.delete("slow", None).await.unwrap();
    rig.publish(events(0..3)).await;
    rig.publish(events(0..3)).await;
    let mut stored = indexes(&rig.replay(">", 1).await);
    stored.retain(|&index| index < 3);
    stored.sort_unstable();
    assert_eq!(stored, [0, 1, 2]);
}
