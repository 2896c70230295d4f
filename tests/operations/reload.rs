//! SIGHUP and `tapline reload`.

use rustix::process::Signal;

use crate::nats::Nats;
use crate::support::gateway::send;
use crate::support::{Cluster, Gateway, Options, assert_holds, events, wired};
use crate::{SECOND_RECEIVER, fleet, until};

#[track_caller]
fn reload(gateway: &Gateway, config: &str) -> String {
    gateway.configure(config);
    gateway.order("reload")
}

fn attached_names(cluster: &Cluster) -> Vec<String> {
    cluster.state().attaches.iter().map(|(_, _, attach)| attach.name.clone()).collect()
}

#[test]
fn only_the_receivers_that_changed_are_touched() {
    let (cluster, gateway) = wired("", "");
    assert_eq!(gateway.order("reload"), "nothing changed\n");
    gateway.configure(&cluster.config("", SECOND_RECEIVER));
    gateway.process().signal(Signal::HUP);
    gateway.until_state("test", "attached");
    let changes = reload(&gateway, &cluster.config("", &format!("{SECOND_RECEIVER}credit = 7")));
    assert_eq!(changes, "connection east: receivers changed\n");
    until("the new credit", || gateway.receiver("test")["credit"] == 7);
    assert_eq!(attached_names(&cluster), ["ems", "test", "test"]);
    assert_eq!(cluster.state().connections, 1);
    cluster.assert_never_closed();
}

#[test]
fn connections_come_and_go_without_touching_the_others() {
    let [east, west] = [(); 2].map(|()| Cluster::start(Options::default()));
    let (one, both) = (fleet(&[("east", east.url())]), fleet(&[("east", east.url()), ("west", west.url())]));
    let gateway = Gateway::start(&one);
    assert_eq!(reload(&gateway, &both), "connection west: started\n");
    gateway.ready();
    assert_eq!(reload(&gateway, &one), "connection west: stopped\n");
    until("the subscription to be listed", || gateway.status()["connections"][1]["receivers"][0]["state"] == "orphan");
    west.emit(0..10);
    reload(&gateway, &both);
    assert_holds(&west, &gateway, 0..10);
    assert_eq!(attached_names(&east), ["ems"]);
}

#[test]
fn a_bad_file_changes_nothing_at_all() {
    let (cluster, gateway) = wired("", "");
    for (flaw, words) in [
        ("[[receiver]]\nname = \"third\"\ntopik = \"x\"", "topik"),
        ("[[receiver", "TOML"),
        ("[http]\nmax_connections = 5", "needs a restart"),
        ("[fabric]\nkind = \"nats\"\nservers = \"127.0.0.1:1\"", "needs a restart"),
    ] {
        let user = "[[user]]\nname = \"new\"\npassword = \"let-me-in\"";
        gateway.configure(&cluster.config("", &format!("{SECOND_RECEIVER}{user}\n{flaw}")));
        gateway.cli(&["reload"]).assert_fails(2, words);
    }
    std::fs::remove_file(gateway.path("tapline.toml")).unwrap();
    gateway.process().signal(Signal::HUP);
    until("the log to say why", || gateway.log().contains("there is no such file"));
    assert_eq!(send(gateway.request("GET", "/api/groups").basic_auth("new", Some("let-me-in"))).0, 401);
    gateway.configure("");
    cluster.emit(0..5);
    assert_holds(&cluster, &gateway, 0..5);
    assert_eq!(attached_names(&cluster), ["ems"]);
}

#[test]
fn reloads_in_a_storm_lose_nothing() {
    let (cluster, gateway) = wired("", "credit = 20");
    for round in 0..6 {
        cluster.emit(round * 1000..(round + 1) * 1000);
        let connection = format!("link_timeout = \"{}s\"", 100 + round / 2);
        reload(&gateway, &cluster.config(&connection, &format!("credit = {}", 21 + round)));
    }
    assert_holds(&cluster, &gateway, 0..6000);
    cluster.assert_never_closed();
}

#[test]
fn a_new_topic_waits_for_the_old_ones_backlog_and_for_the_end_of_a_pause() {
    let (cluster, gateway) = wired("", "credit = 5");
    gateway.order("receiver pause ems");
    until("the credit to go", || cluster.subscription("ems", |subscription| subscription.credit == 0));
    cluster.emit(0..50);
    reload(&gateway, &cluster.config("", "credit = 5").replace("ontap.ems", "ontap.test"));
    until("a second attach", || attached_names(&cluster).len() == 2);
    gateway.until_state("ems", "paused");
    gateway.order("receiver resume ems");
    cluster.until_replaced(|subscription| subscription.topic == "ontap.test");
    cluster.publish("ontap.test", [events::message(50)]);
    assert_holds(&cluster, &gateway, 0..51);
}

#[test]
fn a_receiver_that_leaves_the_file_is_listed_until_it_is_closed() {
    let (cluster, gateway) = wired("", SECOND_RECEIVER);
    reload(&gateway, &cluster.config("", ""));
    gateway.until_state("test", "orphan");
    assert!(cluster.state().subscriptions.contains_key("test") && gateway.is_ready());
    gateway.cli(&["receiver", "resume", "test"]).assert_fails(1, "can only be closed");
    gateway.order("receiver close test");
    until("it to go", || gateway.receiver("test").is_null());
    assert!(!cluster.state().subscriptions.contains_key("test"));
}

#[test]
fn a_disabled_connection_can_be_enabled_again() {
    let (cluster, gateway) = wired("", "");
    reload(&gateway, &cluster.config("enabled = false", ""));
    cluster.emit(0..5);
    assert_eq!(gateway.order("health --all"), "ok\n");
    gateway.cli(&["connection", "retry", "east"]).assert_fails(1, "enabled");
    reload(&gateway, &cluster.config("", ""));
    assert_holds(&cluster, &gateway, 0..5);
}

#[test]
fn users_and_retention_follow_the_file() {
    let gateway = Gateway::start("");
    let log_in = || send(gateway.request("GET", "/api/groups").basic_auth("new", Some("let-me-in"))).0;
    let changes = reload(&gateway, "[[user]]\nname = \"new\"\npassword = \"let-me-in\"\n[fabric]\nmax_size = \"1MiB\"");
    assert_eq!(changes, "users: changed\nfabric: changed\n");
    assert_eq!((log_in(), &gateway.status()["fabric"]["max_bytes"]), (200, &(1 << 20).into()));
    reload(&gateway, "");
    assert_eq!(log_in(), 401);
}

#[test]
fn a_reload_works_while_the_fabric_is_down() {
    let Some(mut nats) = Nats::single() else { return };
    let fabric = format!("[fabric]\n{}", nats.keys());
    let (cluster, gateway) = wired("", &fabric);
    nats.nodes[0].kill();
    until("the fabric's loss", || gateway.get("/readyz").0 == 503);
    cluster.emit(0..10);
    reload(&gateway, &cluster.config("link_timeout = \"99s\"", &format!("{fabric}max_age = \"1d\"")));
    nats.nodes[0].start();
    assert_holds(&cluster, &gateway, 0..10);
}
