//! Log levels and log files.

use std::process::Command;

use crate::support::gateway::json_lines;
use crate::support::{Cluster, Gateway, PASSWORD, assert_holds, wired};
use crate::until;

/// What the gateway logs over one reconnect. A refusal, which is always logged, marks the end.
fn log_of_a_reconnect(cluster: &Cluster, gateway: &Gateway) -> String {
    let mark = || {
        let marks = gateway.log().matches("audit: refused").count();
        gateway.get("/api/status");
        until("the mark", || gateway.log().matches("audit: refused").count() > marks);
        gateway.log().len()
    };
    let (start, attaches) = (mark(), cluster.state().attaches.len());
    cluster.cut();
    until("another attach", || cluster.state().attaches.len() > attaches);
    gateway.ready();
    let end = mark();
    gateway.log()[start..end].into()
}

#[test]
fn levels_change_module_by_module_until_the_next_reload() {
    let (cluster, gateway) = wired("", "");
    let logs = || {
        let log = log_of_a_reconnect(&cluster, &gateway);
        ["receiver: waiting", "receiver: attached", "connection: connected"].map(|words| log.contains(words))
    };
    assert_eq!(logs(), [false, true, true]);
    gateway.order("log warn,tapline::status::receiver=debug");
    assert_eq!(logs(), [true, true, false]);
    gateway.order("log tapline::status::receiver=off");
    gateway.cli(&["log", "verbose"]).assert_fails(2, "is not a level");
    assert_eq!(logs(), [false, false, true]);
    gateway.configure(&cluster.config("", "[log]\nlevel = \"debug\""));
    assert_eq!(gateway.order("reload"), "log: changed\n");
    assert_eq!(logs(), [true, true, true]);
}

#[test]
fn dated_files_take_the_same_lines_and_the_oldest_are_removed() {
    let mut gateway = Gateway::new("[log]\ndir = \"logs\"\nformat = \"json\"\nkeep = 2");
    let dir = gateway.path("logs");
    std::fs::create_dir(&dir).unwrap();
    for name in ["notes.txt", "tapline.2001-01-01.log", "tapline.2001-01-02.log", "tapline.2001-01-03.log"] {
        std::fs::write(dir.join(name), "").unwrap();
        // The oldest is told by when it was made, and the file system's clock is coarse.
        crate::support::pause(20);
    }
    gateway.run();
    let log = gateway.stop();
    let mut names: Vec<_> = dir.read_dir().unwrap().map(|file| file.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names[..2], ["notes.txt", "tapline.2001-01-03.log"]);
    let files: String = names[2..].iter().map(|name| std::fs::read_to_string(dir.join(name)).unwrap()).collect();
    let messages = |log| json_lines(log).into_iter().map(|mut line| line["message"].take()).collect::<Vec<_>>();
    assert_eq!(messages(&files), messages(&log));
    assert!(messages(&log).contains(&"stopped".into()));
}

#[test]
fn a_log_folder_that_cannot_be_made_stops_the_start() {
    let gateway = Gateway::new("[log]\ndir = \"tapline.toml/logs\"");
    gateway.cli(&["run", "--listen", "127.0.0.1:0"]).assert_fails(1, "cannot write logs in");
}

#[test]
fn a_log_that_nobody_reads_stops_neither_events_nor_a_stop() {
    let (cluster, mut gateway) = wired("", "");
    gateway.stop();
    let mut command = Command::new("sh");
    // The shell holds the pipe open for reading too, and never reads.
    let script = "mkfifo stuck && exec \"$0\" run --listen 127.0.0.1:0 1<>stuck 2>&1";
    command.args(["-c", script, env!("CARGO_BIN_EXE_tapline")]).current_dir(gateway.path(""));
    command.env("CLUSTER_PASSWORD", PASSWORD);
    gateway.run_as(command);
    // Each refusal is a line in the audit log.
    (0..2000).for_each(|_| assert_eq!(gateway.get("/api/status").0, 401));
    cluster.cut();
    cluster.emit(0..10);
    assert_holds(&cluster, &gateway, 0..10);
    gateway.stop();
}
