//! Every way of leaving but `close` keeps the subscription, and what was sent and not accepted.

use rustix::process::Signal;
use serde_json::json;

use crate::nats::Nats;
use crate::support::*;
use crate::{BRISK, qpidd, reload};

#[test]
fn qpidd_keeps_the_subscription_however_the_gateway_leaves() {
    let (cluster, mut gateway) = wired_to(qpidd(), BRISK, "");
    cluster.state().detaches.clear();
    let is_away = || cluster.subscription("ems", |subscription| !subscription.is_attached());

    gateway.stop();
    cluster.emit(0..10);
    gateway.run();
    cluster.drained();
    for (round, (leave, come_back)) in
        (1..).zip([("receiver detach ems", "receiver attach ems"), ("connection close east", "connection retry east")])
    {
        gateway.order(leave);
        until("the link to go", is_away);
        cluster.emit(round * 10..round * 10 + 10);
        gateway.order(come_back);
        cluster.drained();
    }
    gateway.order("receiver pause ems");
    until("the credit to go", || cluster.subscription("ems", |subscription| subscription.credit == 0));
    cluster.emit(30..40);
    for (connection, receiver) in [(BRISK, "credit = 7"), ("link_timeout = '99s'", "credit = 7")] {
        let attaches = cluster.state().attaches.len();
        reload(&gateway, &cluster.config(connection, receiver));
        until("a new attach", || cluster.state().attaches.len() > attaches);
    }
    gateway.order("receiver resume ems");
    assert_holds(&cluster, &gateway, 0..40);
    assert_eq!(cluster.state().detaches, []);

    gateway.order("receiver close ems");
    gateway.until_state("ems", "closed");
    assert!(cluster.state().subscriptions.is_empty());
}

#[test]
fn qpidd_keeps_the_subscription_when_the_lease_moves() {
    let Some(nats) = Nats::single() else { return };
    let (cluster, mut first) = wired_to(qpidd(), BRISK, &format!("[fabric]\n{}", nats.keys()));
    first.order("receiver pause ems");
    until("the credit to go", || cluster.subscription("ems", |subscription| subscription.credit == 0));
    cluster.emit(0..100);
    cluster.state().detaches.clear();
    let second = Gateway::start(&std::fs::read_to_string(first.path("tapline.toml")).unwrap());
    first.stop();
    second.until_state("ems", "paused");
    second.order("receiver resume ems");
    assert_holds(&cluster, &second, 0..100);
    assert_eq!(cluster.state().detaches, []);
}

#[test]
fn what_qpidd_has_sent_to_a_gateway_that_dies_comes_again() {
    let (cluster, mut gateway) = wired_to(qpidd(), BRISK, "");
    until("credit", || cluster.subscription("ems", |subscription| subscription.credit > 0));
    gateway.process().signal(Signal::STOP);
    cluster.emit(0..3000);
    until("a full window", || cluster.subscription("ems", |subscription| subscription.credit == 0));
    gateway.kill();
    gateway.run();
    assert_holds(&cluster, &gateway, 0..3000);
}

#[test]
fn activemq_gets_the_detach_that_it_needs() {
    let (cluster, mut gateway) = wired_to(Options { broker: Broker::ActiveMq, ..Options::default() }, "", "");
    gateway.stop();
    assert_eq!(cluster.state().detaches, [("ems".to_owned(), false)]);
    assert_eq!(cluster.state().offer, "binary,AMQPWSB10,amqp");
}

#[test]
fn a_redelivery_that_is_encoded_anew_is_stored_once() {
    let (cluster, gateway) = wired("", "");
    let wide = events::custom(Some("a"), json!({ "k": 1, "l": "x" }), "1");
    let narrow = b"\x00\x53\x73\xc0\x04\x01\xa1\x01a\x00\x53\x74\xc1\x0c\x04\xa1\x01l\xa1\x01x\xa1\x01k\x55\x01\x00\x53\x77\xa1\x011";
    let other = events::custom(Some("a"), json!({ "k": 2, "l": "x" }), "1");
    cluster.publish("ontap.ems", [wide, narrow[..].into(), other]);
    cluster.drained();
    let stored = Vec::from_iter(gateway.replay("ontap.>").iter().map(|message| message["properties"]["k"].clone()));
    assert_eq!(stored, [1, 2]);
}

#[test]
fn a_server_that_settles_all_the_same_shows_in_status_and_health() {
    let more = "[[receiver]]\nname = 'quick'\ntopic = 'ontap.ems'\nqos = 'BE'";
    let (cluster, gateway) = wired_to(Options { presettles: true, ..Options::default() }, "", more);
    cluster.emit(0..3);
    gateway.until_health_says("guarantee does not hold");
    assert!(gateway.get("/healthz").1.contains("degraded") && gateway.is_ready());
    assert!(gateway.order("status").contains("already settled"));
    until("the other's events", || gateway.receiver("quick")["received"] == 3);
    assert!(gateway.receiver("quick")["trouble"].is_null());
    cluster.cut();
    until("a return", || cluster.state().attaches.len() == 4 && gateway.is_ready());
    assert!(gateway.order("status").contains("already settled"));
}

#[test]
fn a_server_that_will_not_settle_second_does_not_stall_the_link() {
    for never_settles in [false, true] {
        let (cluster, gateway) = wired_to(Options { never_settles, ..Options::default() }, "", "autosettle = false");
        cluster.emit(0..2500);
        assert_holds(&cluster, &gateway, 0..2500);
    }
}

#[test]
fn qpidd_is_stopped_by_a_drain_and_never_has_credit_taken_back() {
    let (cluster, mut gateway) = wired_to(qpidd(), "", "");
    gateway.order("receiver pause ems");
    until("no credit", || gateway.receiver("ems")["credit"] == 0);
    cluster.emit(0..10);
    pause(300);
    assert_eq!((cluster.backlog(), &gateway.receiver("ems")["state"]), (10, &"paused".into()));
    gateway.order("receiver resume ems");
    assert_holds(&cluster, &gateway, 0..10);
    gateway.stop();
    assert!(!cluster.state().has_lost_credit);
}
