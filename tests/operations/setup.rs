//! `tapline init`, `completions` and `schema`.

use std::process::Command;

use serde_json::Value;

use crate::support::{Cluster, Gateway, Options, PASSWORD, Process, USERNAME};
use crate::{needs, until};

fn initialised() -> (Gateway, String) {
    let mut gateway = Gateway::new("");
    gateway.env.push(("ONTAP_PASSWORD".into(), PASSWORD.into()));
    std::fs::remove_file(gateway.path("tapline.toml")).unwrap();
    assert!(gateway.order("init").contains("tapline probe"));
    let starter = std::fs::read_to_string(gateway.path("tapline.toml")).unwrap();
    (gateway, starter)
}

#[test]
fn the_starter_runs_once_it_names_a_cluster() {
    let (cluster, (mut gateway, starter)) = (Cluster::start(Options::default()), initialised());
    let host = format!("secure = false\nhost = \"127.0.0.1:{}\"", cluster.port);
    let edited = starter.replace("host = \"cluster1.example.com\"", &host);
    assert_ne!(edited, starter);
    gateway.configure(&edited.replace("\"tapline\"", &format!("{USERNAME:?}")));
    gateway.order("probe");
    gateway.run();
    gateway.ready();
    cluster.emit([3]);
    until("the event", || gateway.replay("ontap.cluster1.alert.monitor.volume.full").len() == 1);
}

#[test]
fn each_setting_that_the_starter_comments_out_is_valid() {
    let (gateway, starter) = initialised();
    let lines =
        starter.lines().map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
    gateway.configure(&lines.collect::<Vec<_>>().join("\n"));
    assert!(gateway.order("check").contains("1 connection, 1 receiver, 0 users, 1 output"));
}

#[test]
fn init_never_overwrites() {
    let gateway = Gateway::new("# mine");
    gateway.cli(&["init"]).assert_fails(1, "tapline.toml exists");
    assert_eq!(std::fs::read_to_string(gateway.path("tapline.toml")).unwrap(), "# mine");
    assert!(gateway.order("init --config other.toml").contains("tapline run --config other.toml"));
    gateway.cli(&["init", "--config", "no/such.toml"]).assert_fails(1, "cannot write no/such.toml");
}

#[test]
fn bash_completes_a_command() {
    let gateway = Gateway::new("");
    for shell in ["zsh", "fish"] {
        assert!(gateway.order(&format!("completions {shell}")).contains("probe"));
    }
    let Some(bash) = needs::program("bash") else { return };
    let press_tab = "COMP_WORDS=(tapline receiver dr); COMP_CWORD=2; _tapline tapline dr receiver; echo $COMPREPLY";
    let script = gateway.order("completions bash") + press_tab;
    assert_eq!(Process::spawn(&mut Command::new(bash)).feed(script).ok(), "drain\n");
}

#[test]
fn the_schema_describes_the_keys_of_the_file() {
    let schema: Value = serde_json::from_str(&Gateway::new("").order("schema")).unwrap();
    assert_eq!(schema["properties"]["receiver"]["items"]["$ref"], "#/$defs/Receiver");
    let receiver = &schema["$defs"]["Receiver"];
    assert_eq!(receiver["additionalProperties"], false);
    assert_eq!(receiver["properties"]["timeout"]["default"], "30s");
    assert!(receiver["properties"]["where"]["description"].is_string());
    assert!(schema["$defs"]["Connection"]["properties"].get("endpoints").is_none());
}
