//! A store that stalls, fails, is damaged or is taken.

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;

use crate::support::*;

/// Keeps the gateway from writing, until it is dropped.
pub struct Stall {
    _lock: rusqlite::Connection,
}

impl Stall {
    pub fn begin(gateway: &Gateway) -> Self {
        until("the subscription to be recorded", || gateway.cli(&["receiver", "resume", "ems"]).code == Some(0));
        let lock = store(gateway);
        lock.execute_batch("BEGIN IMMEDIATE").unwrap();
        Self { _lock: lock }
    }
}

fn store(gateway: &Gateway) -> rusqlite::Connection {
    rusqlite::Connection::open(gateway.path("tapline-data/fabric.db")).unwrap()
}

#[test]
fn a_write_error_stops_accepting_shows_in_health_and_is_recovered_from() {
    let (cluster, gateway) = wired("", "");
    let limit_files = |current| {
        let pid = Pid::from_child(&gateway.process().child);
        prlimit(Some(pid), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    };
    limit_files(Some(200_000));
    cluster.emit(0..20_000);
    until("loss of readiness", || gateway.get("/readyz").0 == 503);
    gateway.until_health_says("the disk that holds data_dir");
    let accepted = cluster.accepted();
    assert!(accepted < 20_000 && gateway.replay("ontap.>").len() as u64 >= accepted);
    limit_files(None);
    assert_holds(&cluster, &gateway, 0..20_000);
    gateway.ready();
    until("the events that say so", || gateway.replay("tapline.event.gateway.*").len() >= 2);
}

#[test]
fn best_effort_drops_rather_than_waits_and_the_gap_is_reported() {
    let (cluster, gateway) = wired("", "qos = 'BE'");
    let stall = Stall::begin(&gateway);
    cluster.publish("ontap.ems", vec![events::custom(None, json!({}), &"x".repeat(100_000)); 800]);
    cluster.drained();
    gateway.until_health_says("dropping events");
    drop(stall);
    gateway.until_health_says(r#""status":"ok""#);
    cluster.emit([1]);
    let last = || gateway.cli(&["replay", "ontap.>", "--filter", "properties.index = 1"]).json().pop();
    until("the fresh event", || last().is_some());
    let dropped = gateway.receiver("ems")["dropped"].as_u64().unwrap();
    assert!(dropped > 0 && last().unwrap()["loss_gap"] == dropped);
    assert_eq!(gateway.cli(&["replay", "ontap.>"]).ok().lines().count() as u64 + dropped, 801);
}

#[test]
fn a_second_gateway_a_newer_format_and_damage_are_refused() {
    let mut gateway = Gateway::start("");
    let run = |gateway: &Gateway| gateway.cli(&["run", "--listen", "127.0.0.1:0"]);
    gateway.publish("a", 0..1000);
    run(&gateway).assert_fails(1, "locked by another gateway");
    gateway.stop();

    store(&gateway).pragma_update(None, "user_version", 99).unwrap();
    run(&gateway).assert_fails(1, "format version 99, which is newer");
    store(&gateway).pragma_update(None, "user_version", 1).unwrap();
    let file = gateway.path("tapline-data/fabric.db");
    let whole = std::fs::read(&file).unwrap();
    std::fs::write(&file, &whole[..whole.len() / 2]).unwrap();
    run(&gateway).assert_fails(1, "Restore it from a backup");
    std::fs::write(&file, whole).unwrap();
    gateway.run();
    assert_eq!(gateway.replay("a").len(), 1000);
}

#[test]
fn damage_inside_a_row_is_an_error_that_names_the_way_round_it() {
    let gateway = Gateway::start("");
    (0..3).for_each(|part| gateway.publish("a", part * 5..part * 5 + 5));
    store(&gateway).execute("UPDATE log SET messages = zeroblob(99) WHERE seq = 6", []).unwrap();
    let output = gateway.cli(&["replay", "a"]);
    output.assert_fails(1, "damaged at messages 6 to 10");
    assert_eq!(output.stdout.lines().count(), 5);
    assert_eq!(events::indexes(&gateway.cli(&["replay", "a", "--from", "11"]).json()), [10, 11, 12, 13, 14]);
}
