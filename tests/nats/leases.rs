//! Several gateways' fabrics, sharing out leases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::nats::Nats;
use crate::relay::Relay;
use crate::rig::*;

/// Who is running what, as `(lease, gateway)`, and every time that two ran the same.
#[derive(Default)]
struct Floor {
    running: Vec<(usize, &'static str)>,
    clashes: usize,
}

struct Gateway {
    rig: Rig,
    connections: JoinSet<()>,
}

/// Runs `count` leases as a gateway runs its connections.
async fn gateway(name: &'static str, keys: &str, count: usize, floor: &Arc<Mutex<Floor>>) -> Gateway {
    let (rig, mut connections) = (Rig::working(&format!("{keys}gateway_name = {name:?}")).await, JoinSet::new());
    for number in 0..count {
        let (fabric, floor) = (rig.fabric.clone(), floor.clone());
        connections.spawn(async move {
            loop {
                let lease = fabric.lease(&format!("connection.{number}")).await;
                let is_clash = floor.lock().running.iter().any(|(other, _)| *other == number);
                floor.lock().clashes += usize::from(is_clash);
                floor.lock().running.push((number, name));
                lease.revoked.cancelled().await;
                floor.lock().running.retain(|entry| *entry != (number, name));
            }
        });
    }
    Gateway { rig, connections }
}

async fn shares(floor: &Mutex<Floor>, expected: &[(&str, usize)]) {
    let is_so = async || {
        let mut shares = BTreeMap::new();
        floor.lock().running.iter().for_each(|(_, name)| *shares.entry(*name).or_default() += 1);
        Vec::from_iter(shares) == expected
    };
    until(&format!("the shares {expected:?}"), is_so).await;
    assert_eq!(floor.lock().clashes, 0);
}

#[tokio::test]
async fn leases_are_shared_evenly_and_a_stop_hands_them_over() {
    let Some(nats) = Nats::single() else { return };
    let floor = Arc::default();
    let mut first = gateway("a", &nats.keys(), 6, &floor).await;
    shares(&floor, &[("a", 6)]).await;
    let others = (gateway("b", &nats.keys(), 6, &floor).await, gateway("c", &nats.keys(), 6, &floor).await);
    shares(&floor, &[("a", 2), ("b", 2), ("c", 2)]).await;
    let running = || {
        floor.lock().running.iter().map(|(number, name)| (format!("connection.{number}"), name.to_string())).collect()
    };
    until("the holders", async || others.0.rig.fabric.holders().await == running()).await;

    first.connections.shutdown().await;
    floor.lock().running.retain(|(_, name)| *name != "a");
    first.rig.close().await;
    let roster = others.1.rig.fabric.memory().get("fabric.leases").await.unwrap().unwrap().value;
    assert!(
        !String::from_utf8_lossy(&roster).contains("\"name\":\"a\""),
        "no one need wait for a gateway that has closed"
    );
    shares(&floor, &[("b", 3), ("c", 3)]).await;
}

#[tokio::test]
async fn a_gateway_that_is_cut_off_lets_go_before_another_takes_over() {
    let Some(nats) = Nats::single() else { return };
    let (floor, relay) = (Arc::default(), Relay::to(&nats.nodes[0]).await);
    let _gateways = (gateway("a", &relay.keys(), 2, &floor).await, gateway("b", &nats.keys(), 2, &floor).await);
    shares(&floor, &[("a", 1), ("b", 1)]).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    relay.cut(true);
    shares(&floor, &[("b", 2)]).await;
    relay.cut(false);
    shares(&floor, &[("a", 1), ("b", 1)]).await;
}

#[tokio::test]
async fn a_lone_gateway_keeps_its_lease_through_an_outage_but_not_from_a_newcomer() {
    let Some(nats) = Nats::single() else { return };
    let relay = Relay::to(&nats.nodes[0]).await;
    let lone = Rig::working(&relay.keys()).await;
    let lease = soon("the lease", lone.fabric.lease("x")).await;
    relay.cut(true);
    let newcomer = Rig::working(&nats.keys()).await;
    let _taken = soon("the takeover", newcomer.fabric.lease("x")).await;
    assert!(!lease.revoked.is_cancelled());
    relay.cut(false);
    soon("the first to let go", lease.revoked.cancelled()).await;
}

#[tokio::test]
async fn a_gateway_that_restarts_does_not_wait_for_its_own_lease() {
    let Some(nats) = Nats::single() else { return };
    let relay = Relay::to(&nats.nodes[0]).await;
    let crashed = Rig::working(&relay.keys()).await;
    let _lease = soon("the lease", crashed.fabric.lease("x")).await;
    relay.cut(true);
    let again = Rig::open_in(crashed.close().await, &(nats.keys() + "gateway_name = \"again\"")).await;
    // The first roster that it writes has only itself.
    let mut roster = String::new();
    let is_listed = async || {
        let entry = again.fabric.memory().get("fabric.leases").await.unwrap().unwrap();
        roster = String::from_utf8_lossy(&entry.value).into();
        roster.contains("again")
    };
    until("the new run", is_listed).await;
    assert_eq!(roster.matches("\"name\"").count(), 1, "{roster}");
}
