//! The files in `config/recipes`, each against a mock that refuses what its service's published format does.

use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::peers::mock::{Mock, Request};
use crate::rig::{Rig, numbered};
use crate::support::until;

const KEY: &str = "0123456789abcdef0123456789abcdef";

/// Runs a recipe as it is shipped, but for its cluster being off and its service being the mock.
fn run(recipe: &str, service: &str, mock: &Mock) -> Rig {
    let text = std::fs::read_to_string(format!("{}/config/recipes/{recipe}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    assert!(text.contains(service));
    let text = text.replace("[[connection]]", "[[connection]]\nenabled = false");
    let text = if service.starts_with("https") { text.replace(service, &mock.url()) } else { text };
    let url = format!("{}/services/T0/B0/{KEY}", mock.url());
    let secrets = [
        ("ONTAP_PASSWORD", KEY),
        ("SPLUNK_HEC_TOKEN", KEY),
        ("PAGERDUTY_ROUTING_KEY", KEY),
        ("SLACK_WEBHOOK_URL", &url),
    ];
    Rig::with_environment(&text, &secrets)
}

fn judging(is_valid: fn(&Request) -> bool) -> Mock {
    Mock::start(move |request| if is_valid(request) { StatusCode::ACCEPTED } else { StatusCode::BAD_REQUEST })
}

fn record(name: &str, severity: &str, parameters: &[(&str, &str)], words: &str) -> Value {
    json!({
        "node": {"name": "east-01"}, "time": "2027-01-02T07:00:00.25-05:00", "log_message": words,
        "message": {"name": name, "severity": severity},
        "parameters": Value::from_iter(parameters.iter().map(|(name, value)| json!({"name": name, "value": value}))),
    })
}

fn has_only(object: &Value, keys: &str) -> bool {
    object.as_object().is_some_and(|object| object.keys().all(|key| keys.split(' ').any(|known| known == key)))
}

fn is_text(value: &Value, longest: usize) -> bool {
    value.as_str().is_some_and(|text| (1..=longest).contains(&text.chars().count()))
}

#[test]
fn splunk_gets_stacked_events_with_their_own_time() {
    let mock = judging(|request| {
        request.target == "/services/collector/event"
            && request.header("authorization") == format!("Splunk {KEY}")
            && request.values().iter().all(|event| {
                has_only(event, "time host source sourcetype index fields event")
                    && event["time"].is_number()
                    && is_text(&event["host"], 255)
                    && event["event"].is_object()
            })
    });
    let rig = run("splunk", "https://splunk.example.com:8088", &mock);
    let event = record("LUN.offline", "notice", &[], "\"}\n{\"event\": \"forged");
    rig.publish("ontap.east.notice.LUN.offline", [event.clone(), json!({"other": "shape"})]);
    let events = mock.receive(2);
    assert_eq!((&events[0]["time"], &events[0]["host"]), (&json!(1_798_891_200.25), &json!("east-01")));
    assert_eq!((events.len(), &events[0]["event"]["body"]), (2, &event));
}

#[test]
fn splunk_indexes_each_good_event_once_and_its_own_settings_make_no_letters() {
    let indexed = Arc::new(Mutex::new(Vec::new()));
    let index = indexed.clone();
    let mut settings_faults = [7, 10].into_iter();
    let mock = Mock::start(move |request| {
        let refusal = |code, number| json!({"text": "No", "code": code, "invalid-event-number": number}).to_string();
        if let Some(code) = settings_faults.next() {
            return (StatusCode::BAD_REQUEST, refusal(code, 1));
        }
        for (number, event) in request.values().iter().enumerate() {
            let n = event["event"]["body"]["n"].as_u64().unwrap();
            if n % 70 == 69 {
                return (StatusCode::BAD_REQUEST, refusal(6, number));
            }
            index.lock().push(n);
        }
        (StatusCode::OK, String::new())
    });
    let rig = run("splunk", "https://splunk.example.com:8088", &mock);
    rig.publish("ontap.x", numbered(0..200));
    until("the last event", || indexed.lock().last() == Some(&199) && rig.dead_letters().len() == 2);
    assert_eq!(*indexed.lock(), Vec::from_iter((0..200).filter(|n| n % 70 != 69)));
}

#[test]
fn pagerduty_resolves_the_very_alert_that_was_triggered() {
    let mock = judging(|request| {
        let (event, payload) = (&request.values()[0], &request.values()[0]["payload"]);
        let is_trigger = event["event_action"] == "trigger"
            && has_only(payload, "summary timestamp severity source component group class custom_details")
            && is_text(&payload["summary"], 1024)
            && is_text(&payload["source"], 255)
            && ["critical", "error", "warning", "info"].iter().any(|severity| payload["severity"] == *severity)
            && payload["timestamp"].as_str().is_some_and(|time| time.parse::<jiff::Timestamp>().is_ok())
            && payload["custom_details"].is_object();
        request.target == "/v2/enqueue"
            && has_only(event, "routing_key event_action dedup_key payload client client_url links images")
            && event["routing_key"] == KEY
            && is_text(&event["dedup_key"], 255)
            && (is_trigger || event["event_action"] == "resolve")
    });
    let rig = run("pagerduty", "https://events.pagerduty.com", &mock);
    let events = [
        record("LUN.offline", "notice", &[("object_uuid", "a\"")], &"é\"".repeat(2000)),
        record("LUN.offline", "alert", &[("object_uuid", "b")], ""),
        record("monitor.volume.full", "alert", &[], "no pair"),
        json!({"other": "shape"}),
        record("LUN.online", "notice", &[("volume_name", "v"), ("object_uuid", "a\"")], "back"),
        record("callhome.battery.low", "error", &[], "low"),
        record("nvram.battery.charging.normal", "notice", &[], "fine"),
    ];
    rig.publish("ontap.east.x", events);
    let sent = mock.receive(5);
    let column = |pointer: &str| Value::from_iter(sent.iter().map(|event| event.pointer(pointer).cloned()));
    assert_eq!(column("/event_action"), json!(["trigger", "trigger", "resolve", "trigger", "resolve"]));
    assert_eq!(column("/payload/severity"), json!(["warning", "critical", null, "error", null]));
    let keys = column("/dedup_key");
    assert!(keys[0] == keys[2] && keys[3] == keys[4] && keys[0] != keys[1] && keys[0] != keys[3], "{keys}");
    assert_eq!(mock.requests().len(), 5);
}

#[test]
fn slack_gets_plain_text_and_one_post_for_a_storm() {
    let mock = judging(|request| {
        let post = &request.values()[0];
        let is_plain = |text: &Value, longest| text["type"] == "plain_text" && is_text(&text["text"], longest);
        request.target.ends_with(KEY)
            && post["text"].as_str().is_some_and(|text| !text.contains(['<', '>']))
            && post["blocks"].as_array().unwrap().iter().all(|block| match block["type"].as_str() {
                Some("header") => is_plain(&block["text"], 150),
                Some("section") => is_plain(&block["text"], 3000),
                Some("context") => block["elements"].as_array().unwrap().iter().all(|text| is_plain(text, 3000)),
                _ => false,
            })
    });
    let rig = run("slack", "SLACK_WEBHOOK_URL", &mock);
    let storm = std::iter::repeat_n(record("monitor.volume.full", "alert", &[], "<!channel> \"full\""), 200);
    let long = record(&"<!here>".repeat(100), "alert", &[], &"é".repeat(5000));
    rig.publish("ontap.east.alert.x", storm.chain([long, json!({"other": "shape"})]));
    let posts = mock.receive(3);
    assert_eq!(posts[0]["blocks"][1]["text"]["text"], "<!channel> \"full\"");
    assert!(posts[0]["text"].as_str().unwrap().starts_with("alert: monitor.volume.full on "));
    assert_eq!(mock.requests().len(), 3);
}
