//! The configuration file: its mistakes, its examples and its reference.

#[path = "../support/mod.rs"]
mod support;

mod reference;

use support::*;
use tapline::config::{Config, Credit, Qos};

const CLEAN: &str = r#"[credentials.monitor]
username = "tapline"
password = "canary"

[[connection]]
name = "East"
host = "cluster1.example.com"
port = 8443
credentials = "monitor"
link_timeout = "90s"
tls.fingerprint = "AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB"

[[receiver]]
name = "ems"
topic = "ontap.ems"
qos = "GC"
expiry_policy = "link-detach"
credit = 50
"#;

fn load(text: &str) -> Result<Config, String> {
    Config::load(&Gateway::new(text).path("tapline.toml")).map_err(|mistakes| mistakes.to_string())
}

#[test]
fn the_examples_are_valid() {
    for (example, counts) in [("minimal", "1 connection, 1 receiver"), ("fleet", "3 connections, 5 receivers, 1 user")]
    {
        let mut gateway = Gateway::new("");
        gateway.env.extend(["ONTAP_PASSWORD", "NEWARK_OPS_PASSWORD"].map(|name| (name.into(), "x".into())));
        let file = format!("{}/config/{example}.toml", env!("CARGO_MANIFEST_DIR"));
        assert!(gateway.cli(&["check", "--config", &file]).ok().contains(counts));
    }
}

#[test]
fn all_mistakes_are_reported_together_each_with_its_table_and_key() {
    let text = CLEAN
        .replace("link_timeout = \"90s\"", "link_timeout = 60000\nclientId = 'x'")
        .replace("credit = 50", "credit = 1.5")
        + "connection = 'Eats'\nfilter = 'a == 1'\npublish = '{severity}'\ndurable = 'yes'\n[fabirc]\n[[receiver]]\nqos = 'best'\n";
    let gateway = Gateway::new(&text);
    for output in [gateway.cli(&["check"]), gateway.cli(&["run"])] {
        for words in [
            "has 11 mistakes",
            "fabirc: is not a known key; did you mean `fabric`?",
            "[[connection]] \"East\" link_timeout: 60000 needs a unit",
            "clientId: is not a known key; did you mean `client_id`?",
            "[[receiver]] \"ems\" credit: 1.5 is neither",
            "no connection named \"Eats\"; did you mean `East`?",
            "must start with a literal token",
            "durable: must be a whole number",
            "^",
            "[[receiver]] (number 2) qos: \"best\" is not one of GD, GC, BE",
            "(number 2) topic: is missing",
        ] {
            output.assert_fails(2, words);
        }
    }
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let essence = |text: &str| {
        let Config { connections, receivers, .. } = load(text).unwrap();
        (connections[0].endpoints.clone(), connections[0].tls.clone(), connections[0].link_timeout, receivers)
    };
    for variant in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace("\"GC\"", "\"gc\"").replace("link-detach", "LINK_DETACH").replace("90s", "1M 30S"),
        CLEAN.replace("AB:", "ab"),
        CLEAN.replace("\"AB:", "\"sha256 Fingerprint=AB:"),
        CLEAN.replace("cluster1.example.com\"\nport = 8443", " Cluster1.Example.com:8443\""),
        CLEAN.replace("host = \"cluster1.example.com\"\nport = 8443", "url = 'wss://cluster1.example.com:8443'"),
        CLEAN.replace("8443", "\"8443\"").replace("= 50", "= '50'"),
    ] {
        assert_eq!(essence(&variant), essence(CLEAN), "{variant}");
    }
    for (host, port) in [("fd00::1", 8443), ("[fd00::1]", 8443), ("[fd00::1]:443", 443)] {
        let endpoint = essence(&CLEAN.replace("cluster1.example.com", host)).0.remove(0);
        assert_eq!((endpoint.host(), endpoint.port()), ("fd00::1", port));
    }
}

#[test]
fn what_is_ambiguous_is_named_and_no_secret_is_quoted() {
    for (from, to, words) in [
        ("\"canary\"", "canary", "line 3"),
        ("\"canary\"", "“canary”", "curly quotes"),
        ("\"canary\"", "[\"canary\"]", "password: must be text in quotes"),
        ("password = \"canary\"", "password_env = \"canary!\"", "name of an environment variable"),
        ("[credentials.monitor]", "[credentials]", "must be a table"),
        ("host = \"cluster1.example.com\"\nport = 8443", "url = 'wss://me:canary@cluster1'", "use `credentials`"),
        ("\"cluster1", "\"https://cluster1", "under `url`"),
        ("[[receiver]]", "[receiver]", "double square brackets"),
        ("[[receiver]]", "[[Receiver]]", "did you mean `receiver`?"),
        ("port = 8443", "secure = false", "has a pin, but TLS is off"),
        ("credit = 50", "autoaccept = false", "accept_after: is missing"),
    ] {
        let error = load(&CLEAN.replace(from, to)).unwrap_err();
        assert!(error.contains(words) && !error.contains("canary"), "{error}");
    }
    assert!(!format!("{:?}", load(CLEAN).unwrap()).contains("canary"));
}

#[test]
fn defaults_fill_in_and_paths_start_at_the_file() {
    let defaults = "[defaults.receiver]\nqos = 'BE'\ncredit = 9\ntopic = 't'\n[[receiver]]\nname = 'other'";
    let config = load(&format!("{CLEAN}{defaults}")).unwrap();
    let settings: Vec<_> = config.receivers.iter().map(|receiver| (receiver.qos, receiver.credit)).collect();
    assert_eq!(settings, [(Qos::Confirmed, Credit::Window(50)), (Qos::BestEffort, Credit::Window(9))]);
    assert_eq!(config.data_dir, config.file.with_file_name("tapline-data"));
}

#[test]
fn the_environment_beats_the_file_and_a_flag_beats_both() {
    let cluster = Cluster::start(Options::default());
    let mut gateway =
        Gateway::new(&cluster.config("", "credit = 5\n[[receiver]]\nname = 'on-call'\ntopic = 'ontap.test'"));
    let overrides = [
        ("TAPLINE_RECEIVER__0__CREDIT", "7"),
        ("TAPLINE_RECEIVER__ON_CALL__DURABLE", "0"),
        ("TAPLINE_LOG__FORMAT", "json"),
        ("TAPLINE_HTTP__LISTEN", "127.0.0.1:1"),
        ("TAPLINE_PORT", "set by Kubernetes, and no setting"),
    ];
    gateway.env.extend(overrides.map(|(name, value)| (name.into(), value.into())));
    gateway.run();
    until("credit", || gateway.receiver("ems")["credit"] == 7 && gateway.is_ready());
    assert_ne!(gateway.port, 1);
    assert!(gateway::json_lines(&gateway.stop()).iter().any(|line| line["message"] == "started"));
    assert_eq!(cluster.state().subscriptions.keys().collect::<Vec<_>>(), ["ems"]);
}
