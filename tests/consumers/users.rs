//! Who is let in, who is kept out on each face, and the limits.

use serde_json::json;

use crate::READER;
use crate::support::gateway::send;
use crate::support::relay::Relay;
use crate::support::*;

fn as_reader(gateway: &Gateway, method: &str, path: &str) -> u16 {
    send(gateway.request(method, path).basic_auth("reader", Some("reader-secret")).body("1")).0
}

#[test]
fn only_health_and_metrics_answer_without_a_login() {
    let gateway = Gateway::start("");
    for path in ["/api/status", "/api/replay?topic=a", "/api/groups", "/api/dead", "/api/nothing", "/ws", "/ontapmsg"] {
        assert_eq!(gateway.get(path).0, 401, "{path}");
    }
    let mode = std::os::unix::fs::MetadataExt::mode(&gateway.path("tapline-data/admin.token").metadata().unwrap());
    assert_eq!((gateway.get("/healthz").0, mode & 0o777), (200, 0o600));
}

#[test]
fn a_user_is_kept_to_its_patterns_on_each_face() {
    let mut gateway = Gateway::start(READER);
    gateway.cli(&["sub", "ontap.east.a", "--group", "theirs", "--count", "0"]).ok();
    for (method, path, status) in [
        ("GET", "/api/replay?topic=ontap.east.*", 200),
        ("GET", "/api/replay?topic=ontap.east.a&topic=ontap.*.a", 403),
        ("GET", "/api/replay?topic=tapline.>", 403),
        ("POST", "/api/publish/ontap.east.a", 200),
        ("POST", "/api/publish/ontap.east.a.b", 403),
        ("DELETE", "/api/groups/theirs", 403),
        ("GET", "/api/status", 403),
        ("GET", "/api/dead", 403),
        ("POST", "/api/reload", 403),
    ] {
        assert_eq!(as_reader(&gateway, method, path), status, "{method} {path}");
    }
    let mut relay = Relay::user(&gateway, "reader:reader-secret");
    let context = json!({ "systemId": "ontap", "environment": "west", "model": "m", "objectId": 1, "action": "new" });
    for request in [
        json!({ "op": "subscribe", "topics": ">" }),
        json!({ "op": "subscribe", "topics": "ontap.east.a", "group": "theirs" }),
        json!({ "op": "publish", "body": { "context": context } }),
    ] {
        assert_eq!(relay.ask(request)["status"], 403);
    }
    let peer = format!("url = 'ws://127.0.0.1:{}'", gateway.port);
    let mut outsider = Gateway::new(&cluster::config(&peer, "").replace(USERNAME, "reader"));
    outsider.env.push(("CLUSTER_PASSWORD".into(), "reader-secret".into()));
    outsider.run();
    outsider.until_health_says("amqp:unauthorized-access");
    gateway.env.push(("TAPLINE_TOKEN".into(), "reader:reader-secret".into()));
    gateway.cli(&["sub", "ontap.>"]).assert_fails(1, "may not read all of ontap.>");

    let log = gateway.log();
    assert!(log.contains("action=\"login\"") && log.contains("audit: refused user=\"reader\""), "{log}");
}

#[test]
fn a_reload_that_takes_a_grant_away_ends_what_was_open() {
    let gateway = Gateway::start(READER);
    let mut relay = Relay::user(&gateway, "reader:reader-secret");
    relay.ask(json!({ "op": "subscribe", "topics": "ontap.east.a" }));
    gateway.configure(&READER.replace("ontap.east.>", "other"));
    gateway.cli(&["reload"]).ok();
    gateway.publish("ontap.east.a", [0]);
    assert!(relay.hear().is_null());
}

#[test]
fn guessing_is_limited_and_locks_no_one_else_out() {
    let gateway = Gateway::start(READER);
    let guess = || send(gateway.request("GET", "/api/groups").basic_auth("reader", Some("guess"))).0;
    assert_eq!(guess(), 401);
    until("the limit", || guess() == 429 && as_reader(&gateway, "GET", "/api/groups") == 429);
    assert_eq!(gateway.api("GET", "/api/groups", "").0, 200);
}

#[test]
fn another_origin_is_refused() {
    let gateway = Gateway::start("");
    let from = |origin: &str| {
        send(gateway.request("GET", "/api/status").bearer_auth(gateway.token()).header("origin", origin)).0
    };
    let own = format!("http://127.0.0.1:{}", gateway.port);
    assert_eq!([from(&own), from("http://127.0.0.1:1"), from("null")], [200, 403, 403]);
}

#[test]
fn the_listener_can_serve_tls() {
    let certificate = Certificate::factory();
    let (cert_file, key_file) = (&certificate.cert_file, &certificate.key_file);
    let gateway = Gateway::start(&format!("[http.tls]\ncert_file = {cert_file:?}\nkey_file = {key_file:?}"));
    gateway.publish("a", [7]);
    assert_eq!(events::indexes(&gateway.cli(&["sub", "a", "--from", "start", "--count", "1"]).json()), [7]);
    assert_eq!(gateway.get("/healthz").0, 0, "plain HTTP is not served");
}

#[test]
fn each_limit_has_a_clear_refusal() {
    let limits =
        "[http]\nmax_connections = 4\nmax_subscriptions = 1\nmax_request_size = '1KiB'\nmax_publish_rate = '1/h'\n";
    let gateway = Gateway::start(&format!("{limits}{READER}"));
    let (status, text) = gateway.api("POST", "/api/publish/a", &"x".repeat(2000));
    assert!(status == 413 && text.contains("max_request_size"));
    let mut relay = Relay::user(&gateway, "reader:reader-secret");
    for (op, key, limit) in [("subscribe", "topics", "max_subscriptions"), ("publish", "topic", "max_publish_rate")] {
        let mut ask = |id: u8| {
            let mut request = json!({ "op": op, "id": id, key: format!("ontap.east.{op}") });
            request["body"] = (op == "publish").then_some(1).into();
            relay.ask(request)["error"].to_string()
        };
        assert!(ask(1) == "null" && ask(2).contains(limit));
    }
    let crowd: Vec<_> = (0..4).map(|_| std::net::TcpStream::connect(("127.0.0.1", gateway.port)).unwrap()).collect();
    assert!(gateway.api("GET", "/api/status", "").1.contains("max_connections") && gateway.get("/healthz").0 == 200);
    drop(crowd);
    until("room", || gateway.api("GET", "/api/status", "").0 == 200);
}
