//! Silence, cuts, detaches, failover and credit.

use crate::BRISK;
use crate::storage::Stall;
use crate::support::cluster::Act;
use crate::support::*;

#[test]
fn silence_at_any_step_hits_a_deadline_and_is_recovered_from() {
    for (silence, words) in [
        (Silence::Accept, "tls failed: no answer"),
        (Silence::Upgrade, "upgrade failed: no answer"),
        (Silence::Sasl, "login failed: no answer"),
        (Silence::Open, "open failed: no answer"),
        (Silence::Attach, "did not answer the attach"),
    ] {
        let cluster = Cluster::start(Options { tls: Some(Certificate::factory()), ..Options::default() });
        cluster.state().silence = Some(silence);
        let connection = format!("{BRISK}\nconnect_timeout = '1s'\ntls.verify = false");
        let gateway = Gateway::start(&cluster.config(&connection, "timeout = '1s'"));
        gateway.until_health_says(words);
        cluster.state().silence = None;
        gateway.ready();
        cluster.emit(0..10);
        assert_holds(&cluster, &gateway, 0..10);
    }
}

#[test]
fn a_server_that_never_says_goodbye_does_not_hold_up_a_stop() {
    let (cluster, mut gateway) = wired("", "");
    cluster.state().silence = Some(Silence::Goodbye);
    assert!(!gateway.stop().contains("did not stop in time"));
    cluster.assert_never_closed();
}

#[test]
fn a_frozen_connection_is_replaced() {
    let (cluster, gateway) = wired(&format!("{BRISK}\nlink_timeout = '1s'"), "");
    cluster.freeze();
    cluster.emit(0..100);
    assert_holds(&cluster, &gateway, 0..100);
    assert!(gateway.log().contains("silent for 1s"));
}

#[test]
fn a_quiet_link_with_late_heartbeats_stays_up_and_so_does_one_that_waits_for_the_fabric() {
    let options =
        Options { idle_timeout: Some(std::time::Duration::from_secs(4)), is_tardy: true, ..Options::default() };
    let (cluster, gateway) = wired_to(options, "link_timeout = '4s'", "");
    pause(6000);
    let stall = Stall::begin(&gateway);
    cluster.publish("ontap.ems", vec![events::custom(None, serde_json::json!({}), &"x".repeat(1 << 20)); 80]);
    pause(6000);
    assert_eq!(cluster.accepted(), 0);
    drop(stall);
    cluster.drained();
    assert_eq!((cluster.accepted(), cluster.state().connections), (80, 1));
}

#[test]
fn trouble_on_one_link_leaves_its_siblings_alone() {
    let more = "[[receiver]]\nname = 'sibling'\ntopic = 'ontap.test'\n[[receiver]]\nname = 'typo'\ntopic = 'ontpa.ems'";
    let cluster = Cluster::start(Options::default());
    let gateway = Gateway::start(&cluster.config(BRISK, more));
    gateway.until_health_says("refused the attach: amqp:not-found");
    let attaches = |name: &str| cluster.state().attaches.iter().filter(|(_, _, attach)| attach.name == name).count();
    for (round, act) in (0..).zip([Act::Detach, Act::EndSession]) {
        cluster.emit(round * 3000..(round + 1) * 3000);
        cluster.act("ems", act);
        until("a new attach", || attaches("ems") == round as usize + 2);
    }
    assert_holds(&cluster, &gateway, 0..6000);
    assert_eq!((attaches("sibling"), cluster.state().connections), (1, 1));
    assert!(!gateway.is_ready() && gateway.log().matches("no such topic").count() == 1);
    cluster.assert_never_closed();
}

#[test]
fn a_link_that_is_dropped_as_soon_as_it_attaches_backs_off() {
    let (cluster, _gateway) = wired("initial_reconnect_delay = '50ms'\nmax_reconnect_delay = '1h'", "");
    for count in 2..8 {
        cluster.act("ems", Act::Detach);
        until("a new attach", || cluster.state().attaches.len() == count);
    }
    let attaches = &cluster.state().attaches;
    assert!((attaches[6].0 - attaches[5].0).as_millis() >= 800, "the sixth wait is at least half of 50 ms × 32");
}

#[test]
fn a_stolen_link_says_so() {
    let (cluster, first) = wired("", "");
    let _second = Gateway::start(&cluster.config("", ""));
    until("word of the theft", || first.log().contains("another gateway is using the client_id"));
}

#[test]
fn credit_comes_back_whatever_becomes_of_the_events() {
    let cases = [(false, "credit = 1", 300), (false, "credit = 7\nwhere = 'index < 0'", 0), (true, "credit = 7", 300)];
    for (presettles, receiver, stored) in cases {
        let (cluster, gateway) = wired_to(Options { presettles, ..Options::default() }, "", receiver);
        cluster.emit(0..300);
        let window = if receiver == "credit = 1" { 1 } else { 7 };
        until("all credit to return", || {
            cluster.backlog() == 0 && cluster.subscription("ems", |found| found.credit) == window
        });
        assert_holds(&cluster, &gateway, 0..stored);
    }
}

#[test]
fn credit_is_right_after_an_echo_an_abort_and_a_cut_in_mid_window() {
    let (cluster, gateway) = wired(BRISK, "credit = 10");
    let has_full_credit = || cluster.subscription("ems", |subscription| subscription.credit) == 10;
    until("credit", has_full_credit);
    for act in [Act::Echo, Act::Abort] {
        let flows = cluster.state().flows;
        cluster.act("ems", act);
        until("an answer", || cluster.state().flows > flows && has_full_credit());
    }
    let stall = Stall::begin(&gateway);
    cluster.emit(0..50);
    until("a full window", || gateway.receiver("ems")["unsettled"] == 10);
    cluster.cut();
    until("a new attach", || cluster.state().attaches.len() == 2);
    drop(stall);
    assert_holds(&cluster, &gateway, 0..50);
    until("credit", has_full_credit);
    assert_eq!(cluster.subscription("ems", |subscription| subscription.most_unsettled), 10);
}

#[test]
fn hosts_fail_over_and_status_shows_which_is_active() {
    let [first, second] = [(); 2].map(|()| Cluster::start(Options::default()));
    let hosts = format!("{BRISK}\nsecure = false\nhost = ['127.0.0.1:{}', '127.0.0.1:{}']", first.port, second.port);
    let gateway = Gateway::start(&cluster::config(&hosts, ""));
    let is_on = |cluster: &Cluster| gateway.status()["connections"][0]["host"] == format!("{}/ontapmsg", cluster.url());
    until("the first host", || is_on(&first));
    drop(first);
    until("the second host", || is_on(&second) && gateway.is_ready());
    second.emit(0..10);
    assert_holds(&second, &gateway, 0..10);
}

#[test]
fn giving_up_shows_in_health_until_an_operator_retries() {
    for (setting, connections) in [("reconnect = false", 1), ("reconnect_limit = 2", 3)] {
        let (cluster, gateway) = wired(&format!("{BRISK}\nconnect_timeout = '1s'\n{setting}"), "");
        cluster.state().silence = Some(Silence::Accept);
        cluster.cut();
        gateway.until_health_says("gave_up");
        pause(500);
        assert!(cluster.state().connections == connections && !gateway.is_ready());
        cluster.state().silence = None;
        gateway.cli(&["connection", "retry", "east"]).ok();
        gateway.ready();
    }
}

#[test]
fn the_gateway_starts_with_the_cluster_down() {
    let gone = Cluster::start(Options::default());
    let (port, config) = (gone.port, gone.config(BRISK, ""));
    drop(gone);
    let gateway = Gateway::start(&config);
    gateway.until_health_says("tcp failed");
    assert_eq!((gateway.get("/healthz").0, gateway.get("/readyz").0, gateway.is_ready()), (200, 200, false));
    let cluster = Cluster::start(Options { port, ..Options::default() });
    gateway.ready();
    gateway.until_health_says(r#""status":"ok""#);
    cluster.emit([1]);
    assert_holds(&cluster, &gateway, [1]);
}
