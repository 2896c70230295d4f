//! Work groups, and what they mean for retention and for the cluster.

use std::process::Stdio;

use serde_json::json;

use crate::support::gateway::json_lines;
use crate::support::relay::Relay;
use crate::support::*;
use crate::upto;

fn take(gateway: &Gateway, pattern: &str, count: u64) -> Vec<u64> {
    events::indexes(
        &gateway.cli(&["sub", pattern, "--group", "g", "--from", "start", "--count", &count.to_string()]).json(),
    )
}

#[test]
fn members_share_the_messages_and_the_position_outlasts_a_crash() {
    let mut gateway = Gateway::start("");
    gateway.publish("a", 0..300);
    let members = [(); 2].map(|()| gateway.spawn(&["sub", "a", "--group", "g", "--from", "start", "--count", "100"]));
    let mut seen = members.map(|member| events::indexes(&member.finish().json())).concat();
    gateway.kill();
    gateway.run();
    let groups = gateway.cli(&["group", "list", "--json"]).json().remove(0);
    assert!(groups[0]["lag"] == 100 && groups[0]["patterns"] == json!(["a"]) && groups[0]["oldest"].is_string());
    seen.extend(take(&gateway, "a", 100));
    seen.sort_unstable();
    assert_eq!(seen, upto(300));

    gateway.cli(&["sub", "b", "--group", "g"]).assert_fails(1, "follows a;");
    gateway.cli(&["group", "delete", "g"]).ok();
    assert_eq!(take(&gateway, "a", 1), [0]);
}

#[test]
fn a_failing_command_leads_to_redelivery_then_to_a_dead_letter_that_can_be_retried() {
    let gateway = Gateway::start("");
    gateway.spawn(&["pub", "a"]).feed("\"$(touch owned)\"\n\"good\"").ok();
    let join = ["sub", "a", "--group", "g", "--from", "start", "--max-tries", "2", "--exec"];
    let worker = gateway.spawn(&[&join[..], &["grep good"]].concat());
    until("a dead letter", || gateway.cli(&["dead", "list"]).ok().contains("failed 2 times"));
    assert_eq!((worker.stdout().lines().count(), worker.stderr().matches("message 1: grep ended").count()), (1, 2));
    drop(worker);
    gateway.cli(&["dead", "retry"]).ok();
    assert_eq!(gateway.cli(&[&join[..], &["cat", "--count", "1"]].concat()).json()[0]["body"], "$(touch owned)");
    assert!(!gateway.path("owned").exists());
    gateway.cli(&[&join[..], &["cat > file"]].concat()).assert_fails(2, "sh -c");
}

#[test]
fn a_timeout_and_a_lost_member_lead_to_redelivery_within_the_prefetch() {
    let gateway = Gateway::start("");
    gateway.publish("a", 0..10);
    let join = |timeout: &str| {
        let mut relay = Relay::admin(&gateway);
        let keys = json!({ "op": "subscribe", "topics": "a", "group": "g", "from": "start", "ack": "manual", "prefetch": 10, "ack_timeout": timeout });
        assert_eq!(relay.ask(keys)["type"], "subscribed");
        relay
    };
    let mut slow = join("300ms");
    assert_eq!((slow.hear()["attempt"].take(), slow.hear()["attempt"].take()), (json!(1), json!(2)));
    drop(slow);
    let mut next = join("never");
    assert_eq!(events::indexes(&next.messages(10)), upto(10));
    gateway.publish("a", 10..20);
    next.say(json!({ "op": "ack", "seq": [1, 2] }));
    assert_eq!(events::indexes(&next.messages(2)), [10, 11]);
}

#[test]
fn a_command_that_hangs_is_killed_and_the_next_message_is_handled() {
    let gateway = Gateway::start("");
    gateway.spawn(&["pub", "a"]).feed("\"hang\"\n\"good\"").ok();
    let exec = ["--ack-timeout", "2s", "--exec", "sh -c 'grep good || sleep 600'", "--count", "2"];
    let output = gateway.cli(&[&["sub", "a", "--group", "g", "--from", "start"][..], &exec].concat());
    assert!(output.stderr.contains("killed after --ack-timeout"));
    assert_eq!(output.json()[0]["body"], "good");
}

#[test]
fn a_member_that_says_goodbye_is_not_counted_as_a_failure() {
    let gateway = Gateway::start("");
    gateway.publish("a", [0]);
    for _ in 0..3 {
        let mut relay = Relay::admin(&gateway);
        relay.ask(json!({ "op": "subscribe", "topics": "a", "group": "g", "from": "start", "ack": "manual" }));
        assert_eq!(relay.hear()["attempt"], 1);
        relay.close();
    }
}

#[test]
fn nothing_is_acknowledged_into_a_closed_pipe() {
    let gateway = Gateway::start("");
    gateway.publish("a", 0..5);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = gateway.command(&["sub", "a", "--group", "g", "--from", "start"]);
    let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_eq!(take(&gateway, "a", 5), upto(5));
}

#[test]
fn a_group_that_is_behind_holds_the_fabric_and_health_names_it() {
    let (cluster, gateway) = wired("", "credit = 100\n[fabric]\nmax_size = '100KiB'");
    take(&gateway, "ontap.>", 0);
    gateway.cli(&["sub", "elsewhere", "--group", "bystander", "--count", "0"]).ok();
    cluster.emit(0..1000);
    gateway.until_health_says(r#"the group \"g\" has not acknowledged"#);
    assert!(cluster.backlog() > 0 && gateway.get("/readyz").0 == 503);
    assert_eq!(take(&gateway, "ontap.>", 1000), upto(1000));
    gateway.ready();
}

#[test]
fn drop_oldest_gives_up_a_groups_messages_and_tells_it() {
    let gateway = Gateway::start("[fabric]\nmax_size = '1KiB'\nwhen_full = 'drop_oldest'");
    take(&gateway, "a", 0);
    (0..2).for_each(|part| gateway.publish("a", part * 10..part * 10 + 10));
    let first = json_lines(&gateway.cli(&["sub", "a", "--group", "g", "--count", "1"]).ok()).remove(0);
    assert_eq!((&first["body"]["index"], &first["loss_gap"]), (&json!(10), &json!(10)));
}

#[test]
fn accept_after_accepts_only_what_the_group_has_passed() {
    let (cluster, mut gateway) = wired("", "autoaccept = false\naccept_after = 'g'");
    cluster.emit(0..10);
    gateway.until_health_says("which does not exist");
    assert_eq!(cluster.accepted(), 0);
    assert_eq!(events::indexes(&gateway.cli(&["sub", "ontap.>", "--group", "g", "--count", "4"]).json()), upto(4));
    until("four acceptances", || cluster.accepted() == 4);
    gateway.kill();
    gateway.run();
    until("the redeliveries", || gateway.receiver("ems")["duplicate"] == 6);
    assert_eq!(cluster.accepted(), 4);
    assert_eq!(take(&gateway, "ontap.>", 6), [4, 5, 6, 7, 8, 9]);
    assert_holds(&cluster, &gateway, 0..10);
}

#[test]
fn a_member_that_is_frozen_loses_its_messages_and_one_whose_reader_is_slow_does_not() {
    let gateway = Gateway::start("");
    gateway.spawn(&["pub", "a"]).feed(format!("\"{}\"\n", "x".repeat(20_000)).repeat(1500)).ok();
    let (_reader, writer) = std::io::pipe().unwrap();
    let mut slow = gateway.command(&["sub", "a", "--group", "slow", "--from", "start", "--for", "5m"]);
    let mut slow = slow.stdout(writer).spawn().unwrap();
    let members =
        || Vec::from_iter(gateway.status()["groups"].as_array().unwrap().iter().map(|it| it["members"].clone()));
    until("the slow member", || members() == [1]);
    let mut frozen = Relay::admin(&gateway);
    frozen.ask(json!({ "op": "subscribe", "topics": "a", "group": "frozen", "from": "start", "ack_timeout": "never" }));
    until("the frozen member to be lost", || members()[0] == 0);
    assert_eq!(members(), [0, 1]);
    slow.kill().unwrap();
    slow.wait().unwrap();
}

#[test]
fn health_warns_of_a_backlog_before_it_fills_the_fabric() {
    let gateway = Gateway::start("[fabric]\nmax_size = '100KiB'");
    take(&gateway, "a", 0);
    gateway.spawn(&["pub", "a"]).feed(format!("{{\"index\": 0, \"x\": \"{}\"}}", "x".repeat(90_000))).ok();
    gateway.until_health_says(r#"the backlog of the group \"g\" is over 80%"#);
    assert!(gateway.is_ready());
    take(&gateway, "a", 1);
    until("health", || !gateway.get("/healthz").1.contains("degraded"));
}

#[test]
fn a_last_failure_makes_a_dead_letter_although_no_member_is_left() {
    let gateway = Gateway::start("");
    gateway.publish("a", [0]);
    gateway
        .cli(&["sub", "a", "--group", "g", "--from", "start", "--exec", "false", "--max-tries", "1", "--count", "1"])
        .ok();
    assert!(gateway.cli(&["dead", "list"]).ok().contains("it failed: false ended"));
}
