//! `/metrics`, and the alert rules that read it.

use std::process::Command;

use serde_json::json;

use crate::nats::Nats;
use crate::support::{Certificate, Cluster, Gateway, Options, Process, events, wired, wired_to};
use crate::{needs, until};

const EMS: &str = "{connection=\"east\",receiver=\"ems\"}";

fn value(gateway: &Gateway, series: &str) -> Option<f64> {
    let (_, text) = gateway.get("/metrics");
    text.lines().find_map(|line| line.strip_prefix(&format!("tapline_{series} "))?.parse().ok())
}

#[track_caller]
fn until_value(gateway: &Gateway, series: &str, wanted: f64) {
    until(&format!("{series} to be {wanted}"), || value(gateway, series) == Some(wanted));
}

/// A gateway with one of everything, which has met each fate of an event but being dropped.
fn busy() -> (Cluster, Gateway) {
    let certificate = Certificate::factory();
    let pin = format!("tls = {{ fingerprint = \"{}\" }}", certificate.fingerprint());
    let tables = "where = \"severity <> 'error'\"\npublish = \"ontap.{message.name..}\"\n\
        [[output]]\nname = \"archive\"\nkind = \"file\"\ndir = \"archive\"\n\
        [[channel]]\nname = \"offline\"\ntopics = \"ontap.>\"\n\
        [[channel.rule]]\nkey = \"{parameters.object_uuid}\"\nset_when = \"name = 'LUN.offline'\"\n";
    let (cluster, gateway) = wired_to(Options { tls: Some(certificate), ..Options::default() }, &pin, tables);
    gateway.order("sub ontap.> --group tickets --count 0");
    cluster.emit((0..8).chain([0]));
    cluster.publish("ontap.ems", [events::custom(None, json!({}), "{}"), b"\x00\x53\x77\xff"[..].into()]);
    cluster.drained();
    (cluster, gateway)
}

#[test]
fn each_figure_follows_what_happened() {
    let start = jiff::Timestamp::now().as_second() as f64;
    let (cluster, gateway) = busy();
    let fates = [("received", 11), ("accepted", 10), ("filtered", 2), ("unknown", 1), ("duplicate", 1), ("dead", 1)];
    for (fate, count) in fates.into_iter().chain([("dropped", 0)]) {
        until_value(&gateway, &format!("events_{fate}_total{EMS}"), count.into());
    }
    until_value(&gateway, &format!("receiver_credit{EMS}"), 1000.0);
    until_value(&gateway, "output_delivered_total{output=\"archive\"}", 6.0);
    until_value(&gateway, "channel_size{channel=\"offline\"}", 2.0);
    until_value(&gateway, "connection_certificate_expiry_timestamp_seconds{connection=\"east\"}", 67_090_118_400.0);
    let at_least = |series: &str, least: f64| assert!(value(&gateway, series) >= Some(least), "{series}");
    at_least(&format!("receiver_last_event_timestamp_seconds{EMS}"), start);
    at_least("publish_duration_seconds_count", 1.0);
    at_least("group_lag_messages{group=\"tickets\"}", 6.0);
    at_least("fabric_size_bytes{kind=\"embedded\"}", 1000.0);
    until("the lag to age", || value(&gateway, "group_lag_seconds{group=\"tickets\"}") >= Some(1.0));
    assert!(!gateway.get("/metrics").1.contains("LUN"));

    cluster.cut();
    until_value(&gateway, "connection_reconnects_total{connection=\"east\"}", 1.0);
    drop(cluster);
    until_value(&gateway, "connection_up{connection=\"east\"}", 0.0);
    until_value(&gateway, &format!("receiver_healthy{EMS}"), 0.0);
    gateway.order("connection close east");
    until_value(&gateway, "connection_state{connection=\"east\",state=\"closed\"}", 1.0);
    until_value(&gateway, "connection_wanted{connection=\"east\"}", 0.0);
}

#[test]
fn promtool_passes_the_metrics_and_the_alert_rules() {
    let Some(promtool) = needs::program("promtool") else { return };
    let run = |args: &[&str]| Process::spawn(Command::new(&promtool).args(args));
    run(&["test", "rules", concat!(env!("CARGO_MANIFEST_DIR"), "/config/alerts_test.yml")]).finish().ok();
    for gateway in [busy().1, Gateway::start("")] {
        run(&["check", "metrics"]).feed(gateway.get("/metrics").1).ok();
    }
}

#[test]
fn the_alert_rules_use_only_metrics_that_exist_and_the_manual_lists_them_all() {
    let (_cluster, gateway) = busy();
    let (_, text) = gateway.get("/metrics");
    let served: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let words = include_str!("../../config/alerts.yml").split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("tapline_")) {
        assert!(served.contains(&name.trim_end_matches("_bucket")), "an alert reads {name}");
    }
    let manual = include_str!("../../docs/operations.md");
    for name in served {
        assert!(manual.contains(&format!("`{}`", &name["tapline_".len()..])), "the manual lacks {name}");
    }
}

#[test]
fn it_answers_while_the_fabric_is_frozen() {
    let Some(nats) = Nats::single() else { return };
    let (cluster, gateway) = wired("", &format!("[fabric]\n{}", nats.keys()));
    until_value(&gateway, "fabric_up{kind=\"nats\"}", 1.0);
    nats.nodes[0].freeze(true);
    cluster.emit(0..5);
    until_value(&gateway, "fabric_up{kind=\"nats\"}", 0.0);
    until_value(&gateway, &format!("receiver_unsettled{EMS}"), 5.0);
    assert_eq!(value(&gateway, "fabric_size_bytes{kind=\"nats\"}"), None);
    nats.nodes[0].freeze(false);
    until_value(&gateway, &format!("events_accepted_total{EMS}"), 5.0);
}
