//! `tapline receiver` and `tapline connection`, and the routes behind them.

use crate::support::gateway::send;
use crate::support::{Cluster, Gateway, Options, assert_holds, events, pause, wired};
use crate::{SECOND_RECEIVER, fleet, until};

/// Gives the order, and waits until the cluster has seen its effect.
#[track_caller]
fn stop_flow(cluster: &Cluster, gateway: &Gateway, verb: &str, state: &str) {
    gateway.order(&format!("receiver {verb} ems"));
    gateway.until_state("ems", state);
    until("the credit to go", || cluster.subscription("ems", |subscription| subscription.credit == 0));
}

#[track_caller]
fn assert_waiting(cluster: &Cluster, count: usize) {
    until(&format!("{count} events to be left"), || cluster.backlog() <= count);
    pause(300);
    assert_eq!(cluster.backlog(), count);
}

#[test]
fn a_pause_holds_one_receiver_and_outlasts_a_crash() {
    let (cluster, mut gateway) = wired("", &format!("{SECOND_RECEIVER}publish = \"other.test\""));
    stop_flow(&cluster, &gateway, "pause", "paused");
    cluster.emit(0..20);
    cluster.publish("ontap.test", [events::message(0)]);
    assert_waiting(&cluster, 20);
    gateway.kill();
    gateway.run();
    gateway.until_state("ems", "paused");
    gateway.ready();
    assert_waiting(&cluster, 20);
    gateway.order("receiver credit east/ems 3");
    assert_waiting(&cluster, 17);
    gateway.order("receiver resume ems");
    assert_holds(&cluster, &gateway, 0..20);
}

#[test]
fn orders_in_a_storm_lose_nothing() {
    let (cluster, gateway) = wired("", "credit = 20");
    for (round, verb) in (0..).zip(["pause", "detach", "drain", "pause", "detach"]) {
        cluster.emit(round * 1000..(round + 1) * 1000);
        for verb in [verb, "resume"] {
            assert_eq!(gateway.api("POST", &format!("/api/receivers/ems/{verb}"), "").0, 200);
        }
    }
    assert_holds(&cluster, &gateway, 0..5000);
    cluster.assert_never_closed();
}

#[test]
fn a_drain_takes_a_backlog_of_many_windows_and_then_no_more() {
    for credit in ["10", "\"manual\""] {
        let (cluster, gateway) = wired("", &format!("credit = {credit}"));
        stop_flow(&cluster, &gateway, "pause", "paused");
        cluster.emit(0..1205);
        stop_flow(&cluster, &gateway, "drain", "drained");
        assert_holds(&cluster, &gateway, 0..1205);
        cluster.emit(1205..1210);
        assert_waiting(&cluster, 5);
        stop_flow(&cluster, &gateway, "drain", "drained");
        assert_holds(&cluster, &gateway, 0..1210);
    }
}

#[test]
fn a_detach_keeps_the_subscription_across_a_reconnect() {
    let (cluster, gateway) = wired("", "");
    stop_flow(&cluster, &gateway, "detach", "detached");
    cluster.emit(0..10);
    cluster.cut();
    until("a reconnect", || gateway.status()["connections"][0]["reconnects"] == 1);
    assert_waiting(&cluster, 10);
    gateway.order("receiver attach ems");
    assert_holds(&cluster, &gateway, 0..10);
    cluster.assert_never_closed();
}

#[test]
fn a_close_ends_the_subscription_and_outlasts_a_restart() {
    for is_detached in [false, true] {
        let (cluster, mut gateway) = wired("", "");
        if is_detached {
            stop_flow(&cluster, &gateway, "detach", "detached");
        }
        gateway.order("receiver close ems");
        gateway.until_state("ems", "closed");
        assert!(cluster.state().subscriptions.is_empty());
        gateway.stop();
        gateway.run();
        until("a connection", || gateway.status()["connections"][0]["state"] == "connected");
        gateway.cli(&["receiver", "pause", "ems"]).assert_fails(1, "attach it first");
        assert!(cluster.state().subscriptions.is_empty() && gateway.is_ready());
        gateway.order("receiver attach ems");
        gateway.until_state("ems", "attached");
        cluster.emit(0..3);
        assert_holds(&cluster, &gateway, 0..3);
    }
}

#[test]
fn a_close_that_is_ordered_while_disconnected_happens_on_the_next_connection() {
    let (cluster, gateway) = wired("", "");
    gateway.order("connection close east");
    gateway.until_health_says("closed by an operator");
    gateway.order("receiver close ems");
    gateway.until_state("ems", "closing");
    gateway.order("connection retry east");
    gateway.until_state("ems", "closed");
    assert!(cluster.state().subscriptions.is_empty());
}

#[test]
fn a_closed_connection_stays_down_and_healthy_until_a_retry() {
    let (cluster, gateway) = wired("", "");
    assert_eq!(gateway.api("POST", "/api/connections/east/close", "").0, 200);
    gateway.until_health_says("closed by an operator");
    cluster.emit(0..10);
    assert_waiting(&cluster, 10);
    assert_eq!((cluster.state().connections, &*gateway.order("health --all")), (1, "ok\n"));
    gateway.order("connection retry east");
    assert_holds(&cluster, &gateway, 0..10);
    cluster.assert_never_closed();
}

#[test]
fn a_retry_right_after_a_close_connects_again() {
    let (cluster, gateway) = wired("", "");
    for verb in ["close", "retry"] {
        assert_eq!(gateway.api("POST", &format!("/api/connections/east/{verb}"), "").0, 200);
    }
    until("a second connection", || cluster.state().attaches.len() == 2);
}

#[test]
fn a_retry_overrides_a_refused_login_and_the_reconnect_limit() {
    let cluster = Cluster::start(Options::default());
    let right = std::mem::replace(&mut cluster.state().password, "another".into());
    let gateway = Gateway::start(&cluster.config("reconnect = false", ""));
    gateway.until_health_says("login_refused");
    cluster.state().password = right;
    gateway.order("connection retry east");
    gateway.ready();
    cluster.cut();
    gateway.until_health_says("gave_up");
    gateway.order("connection retry east");
    gateway.ready();
    assert_eq!(cluster.state().logins, [false, true, true]);
}

#[test]
fn a_name_on_several_connections_needs_one_of_them_or_a_star() {
    let clusters = [(); 2].map(|()| Cluster::start(Options::default()));
    let gateway = Gateway::start(&fleet(&[("east", clusters[0].url()), ("west", clusters[1].url())]));
    gateway.ready();
    gateway.cli(&["receiver", "pause", "ems"]).assert_fails(2, "say CONNECTION/ems");
    assert_eq!(gateway.order("receiver pause west/ems"), "west/ems: pause\n");
    assert_eq!(gateway.receiver("ems")["state"], "attached");
    assert_eq!(gateway.order("receiver pause */ems"), "east/ems: pause\nwest/ems: pause\n");
}

#[test]
fn a_wrong_order_is_refused_in_json_with_its_remedy() {
    let (_cluster, gateway) = wired("", "[[user]]\nname = \"reader\"\npassword = \"let-me-read\"\nread = \">\"");
    for (path, status, words) in [
        ("receivers/nobody/pause", 404, "`tapline status` lists them"),
        ("receivers/ems/pause?connection=west", 404, "west"),
        ("receivers/ems/explode", 400, "the actions are"),
        ("receivers/ems/credit", 400, "amount=N"),
        ("receivers/ems/credit?amount=-1", 400, "amount"),
        ("receivers/ems/credit?amount=5", 409, "pause it first"),
        ("connections/west/close", 404, "no connection named"),
        ("connections/east/explode", 400, "retry"),
        ("log", 400, "level"),
    ] {
        let (got, body) = gateway.api("POST", &format!("/api/{path}"), "");
        assert!(got == status && body.starts_with("{\"error\":") && body.contains(words), "{path}: {got} {body}");
    }
    for path in ["receivers/ems/close", "connections/east/close", "reload", "log?level=off"] {
        let request = || gateway.request("POST", &format!("/api/{path}"));
        assert_eq!(send(request().basic_auth("reader", Some("let-me-read"))).0, 403, "{path}");
        assert_eq!(send(request()).0, 401, "{path}");
    }
    assert_eq!(gateway.receiver("ems")["state"], "attached");
}

#[test]
fn manual_credit_takes_exactly_what_is_granted_even_across_a_reconnect() {
    let (cluster, gateway) = wired("", "credit = \"manual\"");
    cluster.emit(0..4);
    assert_waiting(&cluster, 4);
    gateway.order("receiver credit ems 3");
    assert_waiting(&cluster, 1);
    assert_eq!(gateway.api("POST", "/api/receivers/ems/credit?amount=6", "").0, 200);
    assert_holds(&cluster, &gateway, 0..4);
    assert_eq!(gateway.receiver("ems")["credit"], 5);
    cluster.cut();
    until("a second attach", || cluster.state().attaches.len() == 2);
    cluster.emit(4..20);
    assert_waiting(&cluster, 11);
}
