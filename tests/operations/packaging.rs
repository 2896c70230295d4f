//! The Compose file. `scripts/check-image` and `scripts/check-install` do the slow checks.

use std::process::Command;

use serde_json::Value;

use crate::nats::{Nats, spare_port};
use crate::support::{Gateway, Process};
use crate::{needs, until};

fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap())
}

/// Runs each service's own command and configuration, with loopback ports in place of the containers.
#[test]
fn the_compose_file_is_valid_and_its_services_work_together() {
    let (Some(compose), Some(nats)) = (needs::program("docker-compose"), Nats::single()) else { return };
    let mut command = Command::new(compose);
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(["config", "--format", "json"]);
    let file: Value = serde_json::from_str(&Process::spawn(&mut command).finish().ok()).unwrap();
    let mounted = |service: &str| {
        std::fs::read_to_string(file["services"][service]["volumes"][0]["source"].as_str().unwrap()).unwrap()
    };
    assert!(mounted("nats").contains("sync_interval: always"));

    let (address, cluster) = (format!("127.0.0.1:{}", spare_port()), &file["services"]["cluster"]);
    let moved = |text: &str| {
        ["0.0.0.0:9470", "127.0.0.1:9470", "cluster:9470"]
            .iter()
            .fold(text.to_owned(), |it, old| it.replace(old, &address))
    };
    let mut gateway = Gateway::new(&moved(&mounted("gateway")).replace("nats://nats:4222", &nats.nodes[0].url()));
    let mut simulate = gateway.command(&[]);
    let _cluster = Process::spawn(simulate.args(words(&cluster["command"]).map(moved)).env("TMPDIR", gateway.path("")));
    let check: Vec<_> = words(&cluster["healthcheck"]["test"]).skip(2).map(moved).collect();
    until("the cluster's health check", || Process::spawn(gateway.command(&[]).args(&check)).finish().code == Some(0));
    gateway.run();
    gateway.ready();
    assert!(gateway.order("sub ontap.demo.> --count 1").contains("\"source_topic\":\"ontap.ems\""));
}
