//! Rules.

use serde_json::{Value, json};

use crate::rig::{Fabric, RULED, ends, outline, versions};
use crate::support::{Cluster, Gateway, Options, events, pause, until};

conformance!(
    open_alerts_has_what_was_raised_and_not_cleared,
    a_new_channel_is_built_from_what_is_retained,
    kill_9_neither_misses_nor_repeats_a_change,
    a_small_fabric_keeps_what_the_rules_have_yet_to_see,
);

const OPEN_ALERTS: &str = include_str!("../../config/open-alerts.toml");

fn open_alerts_has_what_was_raised_and_not_cleared(fabric: Fabric) {
    let cluster = Cluster::start(Options::default());
    let gateways = fabric.gateways(&(cluster.config("", "") + &OPEN_ALERTS.replace("\"open_alerts\"", "'c'")));
    let (a, b) = ends(&gateways);
    cluster.emit([0, 1, 2, 3, 4, 9]);
    b.until_keys(&["lun:east:object-1"]);
    assert_eq!(a.must("GET", "/keys/lun:east:object-1", ""), a.replay("ontap.>")[4]);
    assert_eq!(
        a.must("GET", "/keys?filter=severity%3D'notice'%20AND%20connection%3D'east'", "")["keys"][0],
        "lun:east:object-1"
    );

    let pairs = [
        ("wafl.vvol.offline", "wafl.vvol.online", "volident"),
        ("hm.alert.raised", "hm.alert.cleared", "alert_id alerting_resource"),
        ("vserver.stop.succeeded", "vserver.start.succeeded", "vserver_name"),
        ("sms.status.out.of.sync", "sms.status.in.sync", "relationship_id"),
        ("object.store.unavailable", "object.store.available", "node_uuid configname"),
        ("sm.mediator.unreachable", "sm.mediator.in.quorum", "ipAddress"),
        ("ses.status.fanError", "ses.status.fanInfo", "prodChannel fanNumber"),
        ("callhome.battery.low", "nvram.battery.charging.normal", "node"),
    ];
    let event = |name: &str, parameters: &str, subject: &str| {
        let parameters: Value = parameters.split(' ').map(|name| json!({ "name": name, "value": subject })).collect();
        let body = json!({ "node": { "name": subject }, "message": { "name": name }, "parameters": parameters });
        events::custom(None, json!({ "node": "n" }), &body.to_string())
    };
    for (raise, clear, same) in pairs {
        cluster.publish("ontap.ems", [event(raise, same, "p"), event(raise, same, "q"), event(clear, same, "p")]);
    }
    cluster.emit([5]);
    until("all to be applied", || b.version() == 28);
    let open = ["battery", "fan", "health", "mediator", "object_store", "snapmirror", "volume", "vserver"];
    let keys = b.entries().as_object().unwrap().keys().map(|key| key.replace(":q", "")).collect::<Vec<_>>();
    assert_eq!(keys, open.map(|kind| format!("{kind}:east")));
}

fn a_new_channel_is_built_from_what_is_retained(fabric: Fabric) {
    let gateway = fabric.gateway("");
    let huge = json!({ "k": "huge", "text": "x".repeat(600 << 10) });
    gateway.emit("t.a", [json!({ "k": 1 }), json!({ "k": 2 }), json!({}), json!({ "k": 1, "off": true }), huge]);
    gateway.emit("other", [json!({ "k": 3 })]);
    gateway.configure(&fabric.config(&(RULED.to_owned() + &RULED.replace("'c'", "'late'\nfrom = 'now'"))));
    gateway.cli(&["reload"]).ok();
    gateway.until_keys(&["2", "huge"]);
    assert_eq!(outline(&gateway.changes(4)), ["set 1", "set 2", "unset 1", "set huge"]);
    assert_eq!(gateway.entries()["huge"]["too_large"], true);
    assert_eq!(gateway.part("c")["counters"]["keyless"], 1);
    until("the other to start", || gateway.part("late")["gauges"]["active"] == 1);
    gateway.emit("t.a", [json!({ "k": 4 })]);
    until("its one key", || gateway.api("GET", "/api/channels/late/keys", "").1.contains(r#""keys":["4"]"#));
}

/// Each key is set twice and unset, in turn.
pub fn toggles(range: std::ops::Range<u64>) -> impl Iterator<Item = Value> {
    range.map(|n| json!({ "k": n % 500, "n": n, "off": n / 500 % 3 == 2 }))
}

/// Checks that the topic has one change for each of so many toggles, and that the entries are the last 500.
pub fn assert_each_applied_once(gateway: &Gateway, count: u64) {
    let changes = gateway.changes(count as usize);
    assert!(versions(&changes) == (1..=count).collect::<Vec<_>>());
    for (change, body) in changes.iter().zip(toggles(0..count)) {
        assert_eq!(change["key"], body["k"].to_string());
        assert_eq!(change["value"]["body"], if body["off"] == true { Value::Null } else { body });
    }
    let entries = gateway.entries();
    toggles(count - 500..count).for_each(|body| assert_eq!(entries[body["k"].to_string()]["body"], body));
    assert_eq!(gateway.version(), count);
}

fn kill_9_neither_misses_nor_repeats_a_change(fabric: Fabric) {
    const COUNT: u64 = 19_000;
    let mut gateway = fabric.gateway("");
    gateway.emit("t.a", toggles(0..COUNT));
    gateway.configure(&fabric.config(RULED));
    let mut seen = Vec::new();
    for _ in 0..6 {
        gateway.kill();
        gateway.run();
        let before = gateway.version();
        assert!(seen.last().is_none_or(|last| before >= *last), "{before} after {seen:?}");
        until("progress", || gateway.version() > before.min(COUNT - 1));
        pause(fastrand::u64(..30));
        seen.push(gateway.version());
    }
    assert_each_applied_once(&gateway, COUNT);
}

fn a_small_fabric_keeps_what_the_rules_have_yet_to_see(fabric: Fabric) {
    let cluster = Cluster::start(Options::default());
    let rule = "[[channel]]\nname = 'c'\ntopics = 'ontap.>'\n[[channel.rule]]\nkey = '{index}'\n";
    let gateway = fabric.gateway(&format!("max_size = '1MiB'\n{}{rule}", cluster.config("", "credit = 200")));
    let padding = || std::iter::repeat_with(fastrand::alphanumeric).take(1000).collect::<String>();
    cluster.publish("ontap.ems", (0..5000).map(|n| events::custom(None, json!({ "index": n }), &padding())));
    until("every key", || gateway.ask("GET", "?limit=0", "").1["size"] == 5000);
    assert_eq!(gateway.part("c")["counters"]["lost"], 0);
    assert!(gateway.replay("ontap.>").len() < 5000);
}

#[test]
fn a_channel_that_leaves_the_file_keeps_its_keys_and_lets_go_of_the_fabric() {
    let gateway = Fabric::Embedded.gateway(RULED);
    gateway.emit("t.a", [json!({ "k": "kept" })]);
    gateway.until_keys(&["kept"]);
    assert!(gateway.cli(&["group", "list"]).ok().contains("channel.c"));
    gateway.configure("");
    gateway.cli(&["reload"]).ok();
    assert!(!gateway.cli(&["group", "list"]).ok().contains("channel.c"));
    gateway.emit("t.a", [json!({ "k": "meanwhile" })]);
    gateway.until_keys(&["kept"]);
    gateway.configure(RULED);
    gateway.cli(&["reload"]).ok();
    gateway.until_keys(&["kept", "meanwhile"]);
}

#[test]
fn a_damaged_channel_shows_in_health_stops_nothing_else_and_is_rebuilt() {
    let mut gateway = Fabric::Embedded.gateway(RULED);
    gateway.emit("t.a", [json!({ "k": "before" })]);
    gateway.until_keys(&["before"]);
    gateway.kill();
    let files = ["db-wal", "db-shm", "db"].map(|end| gateway.path(&format!("tapline-data/channels/c.{end}")));
    std::fs::write(&files[2], "").unwrap();
    gateway.run();
    gateway.until_health_says("is damaged");
    gateway.emit("t.a", [json!({ "k": "after" })]);
    files.iter().for_each(|file| _ = std::fs::remove_file(file));
    gateway.until_keys(&["after", "before"]);
    until("health", || !gateway.get("/healthz").1.contains("degraded"));
}

#[test]
fn mistakes_are_all_reported_with_their_place() {
    let gateway = Gateway::new(
        "[[channel]]\nname = 'a.b'\nttl = 5\n[[channel.rule]]\nkey = '{a}{b}'\n[[channel.rule]]\nsetwhen = 'x'\n\
         [[channel]]\nname = 'c'\ntopics = 'tapline.channel.>'\n[[channel.mirror]]\n[[channel.mirror]]\nconnection = 'x'\n",
    );
    let output = gateway.cli(&["check"]);
    let places = ["name:", "ttl:", "rule.1.key: needs", "rule.2.key: is missing", "rule.2.setwhen", "`set_when`"];
    (places.iter().chain(&["topics:", "mirror.1:", "mirror.2.connection"]))
        .for_each(|place| output.assert_fails(2, place));
}
