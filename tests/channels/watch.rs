//! Watching.

use serde_json::{Map, json};

use crate::rig::{Fabric, PLAIN, RULED, ends, outline, versions};
use crate::rules::toggles;
use crate::support::gateway::json_lines;
use crate::support::until;

conformance!(a_watch_begun_amid_changes_has_no_gap, a_watch_resumes_after_a_restart_and_ends_with_its_channel);

fn a_watch_begun_amid_changes_has_no_gap(fabric: Fabric) {
    const COUNT: u64 = 7000;
    let gateways = fabric.gateways(RULED);
    let (a, b) = ends(&gateways);
    let begin = |step: u64| {
        a.emit("t.a", toggles(step * 1750..(step + 1) * 1750));
        b.spawn(&["channel", "watch", "c"])
    };
    for watch in [0, 1, 2, 3].map(begin) {
        until("the last change", || watch.stdout().ends_with('\n') && watch.stdout().contains("\"version\":7000,"));
        until("the note", || watch.stderr().contains("up to date"));
        let current: u64 = watch.stderr().split_whitespace().last().unwrap().parse().unwrap();
        let (lines, mut state) = (json_lines(&watch.stdout()), Map::new());
        let seen = versions(&lines);
        assert!(seen.is_sorted_by(|a, b| a < b) && seen.ends_with(&(current + 1..=COUNT).collect::<Vec<_>>()));
        for line in lines {
            match line["key"].as_str().unwrap() {
                key if line["op"] == "set" => state.insert(key.into(), line["value"].clone()),
                key => state.remove(key),
            };
        }
        assert!(json!(state) == a.entries());
    }
}

fn a_watch_resumes_after_a_restart_and_ends_with_its_channel(fabric: Fabric) {
    let mut gateway = fabric.gateway(PLAIN);
    gateway.put("old", 1);
    let watch = gateway.spawn(&["channel", "watch", "c", "--changes-only"]);
    until("the watch to begin", || watch.stderr().contains("up to date at version 1"));
    gateway.kill();
    gateway.configure(&fabric.config(""));
    gateway.run();
    gateway.must("DELETE", "/keys/old", "");
    gateway.put("new", 2);
    until("both changes", || json_lines(&watch.stdout()).len() >= 2);
    assert_eq!(outline(&json_lines(&watch.stdout())), ["unset old", "set new"]);
    gateway.must("DELETE", "", "");
    watch.finish().assert_fails(1, "no channel named");
}
