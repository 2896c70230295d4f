//! The `webhook` kind.

use std::time::Duration;

use axum::http::StatusCode;
use serde_json::json;

use crate::peers::mock::Mock;
use crate::peers::proxy::Proxy;
use crate::rig::{Rig, numbered};
use crate::support::{Certificate, until};

fn rig(mock: &Mock, settings: &str) -> Rig {
    Rig::output(&format!("kind = 'webhook'\nurl = '{}/hook'\n{settings}", mock.url()))
}

#[test]
fn by_default_each_message_is_one_post_of_its_json_form() {
    let mock = Mock::willing();
    let rig = rig(&mock, "credentials = 'web'\n[credentials.web]\nusername = 'a'\npassword = 'b'");
    rig.publish("a.x", numbered(0..3));
    let (messages, requests) = (mock.receive(3), mock.requests());
    assert_eq!((requests.len(), &messages[2]["topic"], &messages[2]["body"]), (3, &json!("a.x"), &json!({"n": 2})));
    assert!(requests[2].body.starts_with('{'));
    assert_eq!(requests[2].header("idempotency-key"), messages[2]["id"]);
    assert_eq!(
        (requests[2].header("content-type"), requests[2].header("authorization")),
        ("application/json", "Basic YTpi")
    );
}

#[test]
fn some_statuses_hold_others_make_dead_letters_and_no_redirect_is_followed() {
    let elsewhere = Mock::willing();
    let holds = [401, 403, 404, 405, 408, 409, 410, 414, 415, 429, 431, 451, 500, 503, 301, 307];
    let mut script = holds.into_iter().chain([204, 400, 413, 422]);
    let location = elsewhere.url();
    let mock = Mock::start(move |_| {
        (StatusCode::from_u16(script.next().unwrap_or(200)).unwrap(), [("location", location.clone())])
    });
    let rig = rig(&mock, "");
    rig.publish("a.x", numbered(0..5));
    rig.settled();
    let tried: Vec<_> = mock.requests().iter().map(|request| request.values()[0]["body"]["n"].clone()).collect();
    assert_eq!(tried, Vec::from_iter(holds.map(|_| 0).into_iter().chain(0..5)));
    assert_eq!((rig.counter("delivered"), rig.dead_letters().len()), (2, 3));
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_message_that_makes_the_url_too_long_stops_no_other() {
    let mock =
        Mock::start(|request| if request.target.len() > 2500 { StatusCode::URI_TOO_LONG } else { StatusCode::OK });
    let rig = Rig::output(&format!("kind = 'webhook'\nurl = '{}/{{{{ name }}}}'", mock.url()));
    rig.publish("a.x", [json!({"name": "x".repeat(3000)}), json!({"name": "x"})]);
    rig.settled();
    assert_eq!((rig.counter("delivered"), rig.dead_letters().len()), (1, 1));
}

#[test]
fn retry_after_is_honoured_as_seconds_and_as_a_date() {
    let mut tries = 0;
    let mock = Mock::start(move |_| {
        tries += 1;
        let date = (jiff::Timestamp::now() + Duration::from_secs(2)).strftime("%a, %d %b %Y %H:%M:%S GMT");
        match tries {
            1 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1".into())]),
            2 => (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", date.to_string())]),
            _ => (StatusCode::OK, [("retry-after", "3600".into())]),
        }
    });
    let rig = rig(&mock, "");
    rig.publish("a.x", numbered(0..2));
    mock.receive(2);
    assert!(mock.requests()[..3].windows(2).all(|pair| pair[1].time - pair[0].time >= Duration::from_secs(1)));
}

#[test]
fn secrets_reach_the_server_and_nothing_else_and_a_new_one_is_picked_up() {
    let mock = Mock::start(|request| {
        let status = match request.header("x-key") {
            "key stale-t0kenvalue" => StatusCode::UNAUTHORIZED,
            _ if request.body.contains("\"n\": 0") => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        };
        (status, format!("{} {} {}", request.target, request.header("x-key"), request.body))
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "stale-t0kenvalue\n").unwrap();
    let rig = Rig::output(&format!(
        "kind = 'webhook'\nsecrets.key.file = {:?}\nurl = '{}/pathsecret/{{{{ secrets.key }}}}?v={{{{ v }}}}'\n\
         headers.X-Key = 'key {{{{ secrets.key }}}}'\nbody = '{{\"key\": {{{{ secrets.key }}}}, \"n\": {{{{ n }}}}}}'",
        file.path(),
        mock.url()
    ));
    rig.publish("a.x", [json!({"n": 0}), json!({"n": 1, "v": "a&b=#/ é"})]);
    let fault = rig.faulty("401");
    std::fs::write(&file, "fresh-t0kenvalue\n").unwrap();
    assert_eq!(mock.receive(1), [json!({"key": "fresh-t0kenvalue", "n": 1})]);
    assert_eq!(mock.requests().last().unwrap().target, "/pathsecret/fresh-t0kenvalue?v=a%26b%3D%23%2F%20%C3%A9");
    rig.settled();
    let shown = format!("{fault} {:?} {}", rig.dead_letters(), rig.log());
    assert!(shown.contains("400") && !shown.contains("t0kenvalue") && !shown.contains("pathsecret"), "{shown}");
}

#[test]
fn only_messages_with_the_same_headers_share_a_request() {
    let mock = Mock::willing();
    let rig = rig(&mock, "batch = 3\nheaders.X-Site = '{{ site }}'\nbody = '{{ site }}'");
    let sites = ["a", "a", "a", "a", "b", "b", "a"];
    rig.publish("a.x", sites.map(|site| json!({"site": site})));
    assert_eq!(mock.receive(sites.len()), sites);
    for request in mock.requests() {
        assert!(request.body.starts_with('[') && request.values().len() <= 3);
        assert!(request.values().iter().all(|site| site == request.header("x-site")));
    }
}

#[test]
fn a_storm_is_thinned_but_a_refused_message_suppresses_nothing() {
    for batch in [1, 10] {
        let mock =
            Mock::start(
                |request| {
                    if request.values().contains(&json!(0)) { StatusCode::BAD_REQUEST } else { StatusCode::OK }
                },
            );
        let rig = rig(
            &mock,
            &format!("batch = {batch}\nbody = '{{{{ n }}}}'\nsuppress = {{ key = '{{k}}', window = '1h' }}"),
        );
        rig.publish("a.x", (0..500).map(|n| json!({"n": n, "k": n % 2})));
        rig.settled();
        assert_eq!(mock.accepted(), [1, 2]);
        assert_eq!(rig.counter("suppressed"), 497);
    }
}

#[test]
fn an_unknown_certificate_holds_the_output_until_it_is_pinned() {
    let (mock, certificate) = (Mock::willing(), Certificate::factory());
    let proxy = Proxy::secure(mock.port, &certificate);
    let settings = format!("kind = 'webhook'\nurl = 'https://127.0.0.1:{}/'", proxy.port);
    let (rig, pin) = (Rig::output(&settings), certificate.fingerprint());
    rig.publish("a.x", numbered(0..1));
    rig.faulty(&format!("tls = {{ fingerprint = \"{pin}\" }}"));
    assert!(mock.requests().is_empty());
    rig.reload_with(&format!("[[output]]\nname = 'out'\n{settings}\ntls.fingerprint = '{pin}'"));
    assert_eq!(mock.receive(1)[0]["body"]["n"], 0);
}

#[test]
fn a_misspelt_name_in_where_draws_a_warning() {
    let mock = Mock::willing();
    let rig = rig(&mock, "where = \"severty = 'alert'\"");
    rig.publish("a.x", (0..30).map(|_| json!({"severity": "alert"})));
    crate::rig::until("the warning", || rig.log().contains("`severty`").then_some(()));
}

#[test]
fn more_outputs_than_a_pool_has_threads_all_deliver() {
    let mock = Mock::willing();
    let output = |n| format!("[[output]]\nname = 'o{n}'\nkind = 'webhook'\ntopics = ['a.>']\nurl = '{}'\n", mock.url());
    let rig = Rig::new(&(0..530).map(output).collect::<String>());
    until("the groups", || rig.status()["groups"].as_array().is_some_and(|groups| groups.len() == 530));
    rig.publish("a.x", numbered(0..1));
    assert_eq!(mock.receive(530).len(), 530);
}
