//! `max_rate`, `max_bandwidth` and `stale_after`. A busy machine can only slow things, so these bound time from below.

use std::time::Instant;

use crate::support::{Cluster, assert_holds, events, pause, wired};
use crate::until;

/// The seconds that these events take.
fn pace(cluster: &Cluster, messages: impl IntoIterator<Item = bytes::Bytes>) -> f64 {
    let start = Instant::now();
    cluster.publish("ontap.ems", messages);
    cluster.drained();
    start.elapsed().as_secs_f64()
}

fn sized(index: u64, size: usize) -> bytes::Bytes {
    events::custom(Some(&index.to_string()), serde_json::json!({}), &"x".repeat(size))
}

#[test]
fn max_rate_leaves_the_backlog_on_the_cluster() {
    let (cluster, gateway) = wired("", "max_rate = 100");
    pause(1000);
    let seconds = pace(&cluster, (0..200).map(events::message));
    assert!(seconds > 1.7, "{seconds}");
    assert_holds(&cluster, &gateway, 0..200);
}

#[test]
fn a_rate_below_one_a_second_holds() {
    let (cluster, _gateway) = wired("", "max_rate = \"40/m\"");
    let seconds = pace(&cluster, (0..3).map(events::message));
    assert!(seconds > 2.9, "{seconds}");
}

#[test]
fn max_bandwidth_holds_from_the_first_message() {
    let (cluster, _gateway) = wired("", "max_bandwidth = \"1MB/s\"");
    let seconds = pace(&cluster, (0..40).map(|index| sized(index, 50_000)));
    assert!(seconds > 1.7, "{seconds}");
}

#[test]
fn max_bandwidth_makes_up_for_messages_that_suddenly_grow() {
    let (cluster, _gateway) = wired("", "max_bandwidth = \"1MB/s\"");
    pace(&cluster, (0..3).map(|index| sized(index, 10)));
    let seconds = pace(&cluster, (3..43).map(|index| sized(index, 50_000))) + pace(&cluster, [sized(43, 10)]);
    assert!(seconds > 1.7, "{seconds}");
}

#[test]
fn a_drain_keeps_to_the_rate() {
    let (cluster, gateway) = wired("", "credit = \"manual\"\nmax_rate = 100");
    cluster.emit(0..150);
    let start = Instant::now();
    gateway.order("receiver drain ems");
    gateway.until_state("ems", "drained");
    assert!(start.elapsed().as_secs_f64() > 1.2);
    assert_holds(&cluster, &gateway, 0..150);
}

#[test]
fn silence_shows_in_health_until_an_event_comes_but_not_in_a_pause() {
    let (cluster, gateway) = wired("", "stale_after = \"2s\"");
    gateway.until_health_says("stale: no event for over 2s");
    assert!(gateway.is_ready() && gateway.status()["status"] == "degraded");
    until("health to recover", || {
        cluster.emit([0]);
        gateway.status()["status"] == "ok"
    });
    gateway.until_health_says("stale");
    gateway.order("receiver pause ems");
    assert_eq!(gateway.status()["status"], "ok");
}
