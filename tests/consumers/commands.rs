//! `sub`, `replay` and `pub`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::gateway::json_lines;
use crate::support::*;
use crate::upto;

#[test]
fn a_subscriber_goes_from_the_past_into_the_present_and_across_a_restart() {
    let mut gateway = Gateway::start("");
    gateway.publish("a.x", 0..3000);
    let subscriber = gateway.spawn(&["sub", "a.*", "c", "--from", "start", "--count", "9000"]);
    gateway.publish("b", 0..10);
    gateway.publish("c", 3000..6000);
    until("the first messages", || !subscriber.stdout().is_empty());
    gateway.kill();
    gateway.run();
    gateway.publish("a.y", 6000..9500);
    assert_eq!(events::indexes(&subscriber.finish().json()), upto(9000));
}

#[test]
fn a_stuck_subscriber_delays_nobody_and_learns_what_retention_took() {
    let gateway = Gateway::start("[fabric]\nmax_size = '1MiB'");
    gateway.publish("a", [0]);
    let mut stuck = gateway.command(&["sub", "a", "--from", "start"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(stuck.stdout.take().unwrap()).lines();
    lines.next();
    gateway.publish("a", 1..60_000);
    let (mut next, mut lost) = (1, 0);
    while next < 60_000 {
        let message: serde_json::Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        let gap = message["loss_gap"].as_u64().unwrap();
        assert_eq!(message["body"]["index"], next + gap);
        (next, lost) = (next + gap + 1, lost + gap);
    }
    assert!(lost > 0);
    drop(lines);
    gateway.publish("a", [0]);
    assert!(stuck.wait().unwrap().success(), "a closed pipe ends it quietly");
}

#[test]
fn replay_takes_ranges_by_number_and_by_time() {
    let gateway = Gateway::start("");
    for part in 0..3 {
        gateway.publish("a", part * 10..part * 10 + 10);
        pause(5);
    }
    let replay = |args: &[&str]| events::indexes(&gateway.cli(&[&["replay", "a"], args].concat()).json());
    let middle = gateway.replay("a")[15]["received_at"].as_str().unwrap().to_owned();
    assert_eq!(replay(&["--from", "4", "--until", "6"]), [3, 4, 5]);
    assert_eq!(replay(&["--from", &middle, "--until", &middle]), (10..20).collect::<Vec<_>>());
    assert_eq!(replay(&["--from", "2h", "--filter", "severity = 'alert' AND index < 9"]), [3, 7]);
    assert!(replay(&["--until", "2h"]).is_empty() && replay(&["--from", "99"]).is_empty());
    gateway.cli(&["replay", "a", "--from", "yesterday"]).assert_fails(2, "a time with its zone");
    gateway.cli(&["replay", "a", "--filter", "a == 1"]).assert_fails(2, "^");
}

#[test]
fn replay_warns_when_its_range_starts_before_what_is_retained() {
    let gateway = Gateway::start("[fabric]\nmax_size = '1KiB'");
    (0..2).for_each(|_| gateway.publish("a", 0..10));
    for (from, warns) in [("start", false), ("1", true), ("1h", true)] {
        let output = gateway.cli(&["replay", "a", "--from", from]);
        assert_eq!(output.stderr.contains("before what is retained"), warns);
        assert_eq!(output.json()[0]["loss_gap"], if from == "1" { 10 } else { 0 });
    }
}

#[test]
fn a_table_has_no_control_characters() {
    let gateway = Gateway::start("");
    let hostile = "\u{1b}[2J\r\n\u{9b}31m\u{202e}\u{7f}";
    let lines = [json!(hostile), json!({ "log_message": hostile }), json!([hostile])].map(|body| format!("{body}\n"));
    gateway.spawn(&["pub", "a"]).feed(lines.concat()).ok();
    let table = gateway.cli(&["replay", "a", "--format", "table"]).ok();
    assert_eq!(table.chars().filter(|c| c.is_control() || *c == '\u{202e}').collect::<String>(), "\n\n\n");
}

#[test]
fn pub_takes_lines_as_people_save_them_and_names_the_bad_ones() {
    let gateway = Gateway::start("");
    let output = gateway
        .spawn(&["pub", "a"])
        .feed(b"\xef\xbb\xbf{\"n\": 1}\r\n\r\n{oops}\n\xff\n  {\"n\": 12345678901234567890123}");
    output.assert_fails(1, "line 3 is skipped: it is not one JSON value");
    output.assert_fails(1, "line 4 is skipped: it is not UTF-8");
    let stored = gateway.cli(&["replay", "a"]).ok();
    assert!(json_lines(&stored).len() == 2 && stored.contains("12345678901234567890123"));
    gateway.cli(&["pub", "tapline.event.x"]).assert_fails(2, "the gateway's own");
    gateway.spawn(&["pub"]).feed("{}").assert_fails(1, "needs a \"context\"");
}

#[test]
fn a_signal_lets_the_message_in_hand_finish() {
    let gateway = Gateway::start("");
    gateway.publish("a", 0..3);
    let script = "sh -c 'touch began; until test -e go; do sleep 0.05; done; cat'";
    let worker = gateway.spawn(&["sub", "a", "--group", "g", "--from", "start", "--exec", script]);
    until("the command", || gateway.path("began").exists());
    worker.signal(Signal::INT);
    pause(500);
    std::fs::write(gateway.path("go"), "").unwrap();
    assert_eq!(events::indexes(&worker.finish().json()), [0]);
    assert_eq!(events::indexes(&gateway.cli(&["sub", "a", "--group", "g", "--count", "2"]).json()), [1, 2]);
}

#[test]
fn rate_and_duration_limit_a_subscriber() {
    let gateway = Gateway::start("");
    gateway.publish("a", 0..1000);
    let seen = events::indexes(&gateway.cli(&["sub", "a", "--from", "start", "--rate", "10", "--for", "2s"]).json());
    assert!(seen.len() <= 22 && seen == upto(seen.len() as u64), "{seen:?}");
}

#[test]
fn commands_say_when_there_is_no_gateway() {
    let mut gateway = Gateway::new("");
    gateway.cli(&["status"]).assert_fails(1, "start the gateway");
    gateway.run();
    let (url, token) = (format!("http://127.0.0.1:{}", gateway.port), gateway.token());
    gateway.cli(&["status", "--url", &url]).assert_fails(2, "TAPLINE_TOKEN");
    gateway.env.push(("TAPLINE_TOKEN".into(), token));
    assert_eq!(gateway.cli(&["status", "--json", "--url", &url, "--config", "none"]).json()[0]["status"], "ok");
    gateway.stop();
    gateway.cli(&["sub", "a", "--url", &url]).assert_fails(1, "cannot reach the gateway");
}
