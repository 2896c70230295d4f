//! The real binary on NATS: one gateway through an outage, and three gateways on three nodes.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::leader;
use crate::nats::Nats;
use crate::support::gateway::json_lines;
use crate::support::{Cluster, Gateway, Options, RUNTIME, assert_holds, events, pause, until};

const NAMES: [&str; 3] = ["one", "two", "three"];

/// Three gateways with one file, in which each cluster is a connection.
fn fleet(nats: &Nats, clusters: &[Cluster]) -> [Gateway; 3] {
    let mut config = clusters[0].config("", &format!("connection = \"*\"\n[fabric]\n{}", nats.keys()));
    for (number, cluster) in clusters.iter().enumerate().skip(1) {
        config +=
            &format!("[[connection]]\nname = \"c{number}\"\ncredentials = \"monitor\"\nurl = {:?}\n", cluster.url());
    }
    let gateways = NAMES.map(|name| {
        let mut gateway = Gateway::new(&config);
        gateway.env.push(("TAPLINE_FABRIC__GATEWAY_NAME".into(), name.into()));
        gateway.run();
        gateway
    });
    gateways.iter().for_each(Gateway::ready);
    gateways
}

/// The holder of each connection, as this gateway shows them.
fn holders(gateway: &Gateway) -> Vec<Value> {
    gateway.status()["connections"].as_array().unwrap().iter().map(|connection| connection["holder"].clone()).collect()
}

fn until_each_holds_one(gateway: &Gateway) {
    until("even shares", || NAMES.iter().all(|name| holders(gateway).contains(&json!(name))));
}

/// Waits until every cluster has had more accepted.
fn until_all_flow(clusters: &[Cluster]) {
    for cluster in clusters {
        let before = cluster.accepted();
        until("events to be accepted", || cluster.accepted() > before + 100);
    }
}

/// Ends the load when the test is over, even by a failure.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn three_gateways_on_three_nodes_lose_and_double_nothing_as_each_kind_is_killed() {
    let Some(mut nats) = Nats::start(3, "") else { return };
    let clusters = [(); 3].map(|()| Cluster::start(Options::default()));
    let mut gateways = fleet(&nats, &clusters);
    until_each_holds_one(&gateways[0]);
    until("the subscriptions", || clusters.iter().all(|cluster| cluster.state().subscriptions.contains_key("ems")));
    let member = gateways[2].spawn(&["sub", "ontap.>", "--group", "work", "--from", "start"]);

    let is_over = AtomicBool::new(false);
    let count = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut count = 0;
            while !is_over.load(Ordering::Relaxed) {
                if clusters.iter().any(|cluster| cluster.backlog() < 2000) {
                    clusters.iter().for_each(|cluster| cluster.emit(count..count + 5));
                    count += 5;
                }
                pause(20);
            }
            count
        });
        let end = Raise(&is_over);
        until_all_flow(&clusters);
        for (victim, stream) in [(0, "TAPLINE"), (1, "KV_TAPLINE")] {
            gateways[victim].kill();
            until_all_flow(&clusters);
            gateways[victim].run();
            until_each_holds_one(&gateways[2]);

            let node = RUNTIME.block_on(leader(&nats, stream));
            nats.nodes[node].kill();
            until_all_flow(&clusters);
            nats.nodes[node].start();
            until_each_holds_one(&gateways[2]);
        }
        gateways[0].stop();
        until_all_flow(&clusters);
        drop(end);
        load.join().unwrap()
    });

    clusters.iter().for_each(Cluster::drained);
    gateways[1].ready();
    for (cluster, name) in clusters.iter().zip(["east", "c1", "c2"]) {
        let mut stored = events::indexes(&gateways[1].replay(&format!("ontap.{name}.>")));
        stored.sort_unstable();
        assert!(stored == Vec::from_iter(0..count), "{name} had {count} events, and {} are stored", stored.len());
        cluster.assert_never_closed();
        assert!(
            cluster.state().attaches.iter().all(|(_, container, link)| container == "tapline" && link.name == "ems")
        );
    }
    until("the group to have every event", || {
        let ids = BTreeSet::from_iter(json_lines(&member.stdout()).iter().map(|message| message["id"].to_string()));
        ids.len() as u64 == 3 * count
    });
}

#[test]
fn a_pause_goes_with_the_lease() {
    let Some(nats) = Nats::single() else { return };
    let clusters = [Cluster::start(Options::default())];
    let mut gateways = fleet(&nats, &clusters);
    let holder = |gateway: &Gateway| NAMES.iter().position(|name| holders(gateway)[0] == *name);
    until("a holder", || holder(&gateways[0]).is_some() && !clusters[0].state().attaches.is_empty());
    let first = holder(&gateways[0]).unwrap();
    gateways[first].ready();
    gateways[first].cli(&["receiver", "pause", "ems"]).ok();
    gateways[first].stop();

    let witness = &gateways[(first + 1) % 3];
    until("another holder", || holder(witness).is_some_and(|second| second != first));
    let second = &gateways[holder(witness).unwrap()];
    until("the pause", || second.receiver("ems")["state"] == "paused");
    clusters[0].emit(0..10);
    pause(500);
    assert_eq!(clusters[0].accepted(), 0);
    second.cli(&["receiver", "resume", "ems"]).ok();
    assert_holds(&clusters[0], witness, 0..10);
}

#[test]
fn through_a_long_outage_the_link_stays_up_and_nothing_is_accepted() {
    let Some(mut nats) = Nats::single() else { return };
    let cluster = Cluster::start(Options { idle_timeout: Some(Duration::from_secs(8)), ..Options::default() });
    let gateway = Gateway::start(&cluster.config("", &format!("[fabric]\n{}", nats.keys())));
    gateway.ready();
    until("the subscription", || cluster.state().subscriptions.contains_key("ems"));
    nats.nodes[0].kill();
    cluster.emit(0..500);
    gateway.until_health_says("cannot connect to NATS");
    pause(12_000);
    assert_eq!((cluster.accepted(), gateway.get("/readyz").0), (0, 503));
    nats.nodes[0].start();
    assert_holds(&cluster, &gateway, 0..500);
    assert_eq!(cluster.state().connections, 1);
}

#[test]
fn a_message_above_the_servers_limit_is_a_dead_letter_and_stops_nothing() {
    let Some(nats) = Nats::single() else { return };
    let cluster = Cluster::start(Options::default());
    let gateway = Gateway::start(&cluster.config("", &format!("[fabric]\n{}", nats.keys())));
    until("the subscription", || cluster.state().subscriptions.contains_key("ems"));
    let large = events::custom(Some("large"), json!({}), &"x".repeat(2 << 20));
    cluster.publish("ontap.ems", [events::message(0), large, events::message(1)]);
    assert_holds(&cluster, &gateway, 0..2);
    assert_eq!(cluster.subscription("ems", |subscription| subscription.rejected), 1);
    assert!(gateway.cli(&["dead", "list"]).ok().contains("max_payload"));
}
