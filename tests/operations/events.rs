//! Lifecycle events on `tapline.event.…`.

use crate::nats::Nats;
use crate::support::cluster::Act;
use crate::support::{Gateway, wired};
use crate::until;

/// Waits until these kinds have come in this order, whatever lies between.
#[track_caller]
fn until_events(gateway: &Gateway, connection: &str, kinds: &[&str]) {
    until(&format!("the events {kinds:?}"), || {
        let output = gateway.cli(&["replay", &format!("tapline.event.{connection}.*")]);
        let mut events = crate::support::gateway::json_lines(&output.stdout).into_iter();
        kinds.iter().all(|kind| events.any(|event| event["topic"] == format!("tapline.event.{connection}.{kind}")))
    });
}

#[test]
fn a_receivers_life_is_published() {
    let (cluster, gateway) = wired("", "");
    cluster.act("ems", Act::Detach);
    until_events(&gateway, "east", &["open", "receiver_open", "receiver_error", "receiver_open"]);
    gateway.order("receiver drain ems");
    gateway.until_state("ems", "drained");
    gateway.order("receiver detach ems");
    until_events(&gateway, "east", &["receiver_drained", "receiver_close"]);
    let error = &gateway.replay("tapline.event.east.receiver_error")[0]["body"];
    assert!(error["receiver"] == "ems" && error["reason"].as_str().unwrap().contains("node takeover"), "{error}");
    assert!(gateway.replay(">").is_empty());
}

#[test]
fn a_connections_life_is_published_up_to_the_gateways_stop() {
    let (cluster, mut gateway) = wired("", "");
    cluster.cut();
    until_events(&gateway, "east", &["open", "disconnected", "open", "receiver_open"]);
    cluster.act("ems", Act::Raw(vec![0, 0, 0, 1, 2, 0, 0, 0]));
    until_events(&gateway, "east", &["protocol_error", "open", "receiver_open"]);
    gateway.stop();
    cluster.state().password = "another".into();
    gateway.run();
    until_events(&gateway, "east", &["protocol_error", "receiver_close", "close", "error"]);
}

#[test]
fn the_loss_of_the_fabric_is_published_once_it_is_back() {
    let Some(mut nats) = Nats::single() else { return };
    let (_cluster, gateway) = wired("", &format!("[fabric]\n{}", nats.keys()));
    nats.nodes[0].kill();
    until("the fabric's loss", || gateway.get("/readyz").0 == 503);
    nats.nodes[0].start();
    until_events(&gateway, "gateway", &["fabric_lost", "fabric_restored"]);
}
