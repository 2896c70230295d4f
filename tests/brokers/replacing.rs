//! A changed topic or filter loses nothing, doubles nothing, and then applies.

use std::time::Duration;

use serde_json::json;

use crate::support::*;
use crate::{BRISK, in_parallel, jms, qpidd, reload, until_healthy};

/// Both pass the notices, which are events 0 and 1 of every four.
const ERRORS: &str = "filter = \"severity IN ('notice', 'error')\"";
const ALERTS: &str = "filter = \"severity IN ('notice', 'alert')\"";

fn busy_broker_j() -> Options {
    Options { routing_delay: Duration::from_millis(500), ..jms() }
}

fn has_only(cluster: &Cluster, words: &str) -> bool {
    let state = cluster.state();
    let is_it =
        |subscription: &cluster::Subscription| subscription.selector.as_ref().is_some_and(|text| text.contains(words));
    state.subscriptions.len() == 1 && state.subscriptions.get("ems").is_some_and(is_it)
}

/// Waits for the change to `ALERTS` to end. Then checks the notices below `count`, and that the new filter applies.
#[track_caller]
fn assert_changed(cluster: &Cluster, gateway: &Gateway, count: u64) {
    until("the new subscription", || has_only(cluster, "alert") && gateway.receiver("ems")["state"] == "attached");
    cluster.emit(100_000..100_004);
    cluster.drained();
    let mut stored = events::indexes(&gateway.replay("ontap.>"));
    stored.retain(|index| index % 4 < 2 || *index >= 100_000);
    let expected = (0..count).filter(|index| index % 4 < 2).chain([100_000, 100_001, 100_003]);
    assert!(stored.iter().copied().eq(expected), "{stored:?}");
}

/// Publishes until the change has ended, and returns how many.
fn publish_through_change(cluster: &Cluster, message: impl Fn(u64) -> bytes::Bytes) -> u64 {
    let mut count = 0;
    until("the change to end", || {
        for _ in 0..10 {
            cluster.publish("ontap.ems", (count..count + 4).map(&message));
            count += 4;
            pause(5);
        }
        has_only(cluster, "alert")
    });
    count
}

fn without_id(index: u64) -> bytes::Bytes {
    let severity = events::KINDS[index as usize % 4].1;
    events::custom(None, json!({ "severity": severity }), &events::body(index))
}

#[test]
fn under_load_on_each_broker_with_and_without_message_ids() {
    let messages = [events::message, without_id];
    let cases =
        [qpidd(), jms(), busy_broker_j()].into_iter().flat_map(|options| messages.map(|make| (options.clone(), make)));
    in_parallel(cases, |(options, message)| {
        let (cluster, gateway) = wired_to(options, BRISK, ERRORS);
        reload(&gateway, &cluster.config(BRISK, ALERTS));
        let count = publish_through_change(&cluster, message);
        assert_changed(&cluster, &gateway, count);
    });
}

#[test]
fn of_events_that_are_all_alike_none_is_taken_for_another() {
    in_parallel([qpidd(), busy_broker_j()], |options| {
        let (cluster, mut gateway) = wired_to(options, BRISK, ERRORS);
        gateway.stop();
        cluster.publish("ontap.ems", vec![without_id(0); 2000]);
        gateway.configure(&cluster.config(BRISK, ALERTS));
        gateway.run();
        let count = 2000 + publish_through_change(&cluster, |_| without_id(0));
        gateway.until_state("ems", "attached");
        pause(600);
        cluster.drained();
        let stored = gateway.replay("ontap.>").len() as u64;
        assert_eq!(stored, gateway.receiver("ems")["received"]);
        assert!(stored >= count);
    });
}

#[test]
fn a_repeat_of_an_event_in_the_backlog_is_stored_too() {
    let (cluster, mut gateway) = wired_to(jms(), BRISK, ERRORS);
    gateway.stop();
    cluster.publish("ontap.ems", [without_id(0)]);
    cluster.state().at_detach = vec![without_id(0)];
    gateway.configure(&cluster.config(BRISK, ALERTS));
    gateway.run();
    until("the change to end", || has_only(&cluster, "alert"));
    assert_eq!(events::indexes(&gateway.replay("ontap.>")), [0, 0]);
}

#[test]
fn a_host_that_missed_a_change_gets_the_new_filter_when_it_is_next_used() {
    let hosts = [Cluster::start(qpidd()), Cluster::start(qpidd())];
    let urls = format!(
        "host = ['127.0.0.1:{}', '127.0.0.1:{}']\nsecure = false\nconnect_timeout = '1s'\n{BRISK}",
        hosts[0].port, hosts[1].port
    );
    let gateway = Gateway::start(&cluster::config(&urls, ERRORS));
    let move_to = |host: usize, filter: &str| {
        hosts[host].state().silence = None;
        hosts[1 - host].state().silence = Some(Silence::Upgrade);
        let attaches = hosts[host].state().attaches.len();
        hosts[1 - host].cut();
        until("the move", || hosts[host].state().attaches.len() > attaches + 2 && has_only(&hosts[host], filter));
        gateway.until_state("ems", "attached");
    };
    gateway.ready();
    move_to(1, "error");
    reload(&gateway, &cluster::config(&urls, ALERTS));
    assert_changed(&hosts[1], &gateway, 0);
    move_to(0, "alert");
}

#[test]
fn a_subscription_that_cannot_be_made_anew_to_be_sure_of_it_serves_as_it_is() {
    in_parallel([("", Some(1)), ("credit = 'manual'", None)], |(receiver, most_subscriptions)| {
        let cluster = Cluster::start(qpidd());
        cluster.state().most_subscriptions = most_subscriptions;
        let gateway = Gateway::start(&cluster.config(BRISK, receiver));
        gateway.until_state("ems", "attached");
        assert!(gateway.is_ready() && gateway.order("status").contains("may hold an older filter"));
        cluster.emit(0..3);
        gateway.cli(&["receiver", "credit", "ems", "5"]);
        assert_holds(&cluster, &gateway, 0..3);
        assert_eq!(cluster.state().subscriptions.len(), 1);
    });
}

#[test]
fn a_crash_at_each_attach_and_close_loses_nothing_of_the_outage_that_follows() {
    for options in [qpidd(), jms()] {
        // The attach after the reload, and then an attach and a close for each of the two handovers.
        in_parallel(0..5, |step| {
            let (cluster, mut gateway) = wired_to(options.clone(), BRISK, ERRORS);
            cluster.emit(0..8);
            cluster.drained();
            cluster.state().hangs_up_after = Some(step);
            reload(&gateway, &cluster.config(BRISK, ALERTS));
            until("the hang-up", || cluster.state().hangs_up_after.is_none());
            gateway.kill();
            cluster.emit(8..400);
            cluster.state().silence = None;
            gateway.run();
            assert_changed(&cluster, &gateway, 400);
        });
    }
}

#[test]
fn an_overlap_far_longer_than_the_usual_memory_of_ids_is_stored_once() {
    let (cluster, mut gateway) = wired_to(qpidd(), BRISK, ERRORS);
    cluster.state().hangs_up_after = Some(1);
    reload(&gateway, &cluster.config(BRISK, ALERTS));
    until("the hang-up", || cluster.state().hangs_up_after.is_none());
    gateway.kill();
    cluster.emit(0..40_000);
    cluster.state().silence = None;
    gateway.run();
    until("progress", || gateway.receiver("ems")["accepted"].as_u64() > Some(15_000));
    gateway.kill();
    gateway.run();
    assert_changed(&cluster, &gateway, 40_000);
}

#[test]
fn with_no_record_an_older_filter_on_qpidd_is_replaced_and_its_backlog_kept() {
    let (cluster, mut gateway) = wired_to(qpidd(), BRISK, ERRORS);
    gateway.stop();
    cluster.emit(0..40);
    let gateway = Gateway::start(&cluster.config(BRISK, ALERTS));
    gateway.ready();
    assert!(has_only(&cluster, "alert"));
    assert_changed(&cluster, &gateway, 40);
}

#[test]
fn a_refused_attach_is_no_leave_to_drop_the_backlog() {
    let (cluster, mut gateway) = wired_to(jms(), BRISK, "");
    gateway.stop();
    cluster.emit(0..10);
    cluster.state().missing_topic = Some("ontap.ems".into());
    gateway.configure(&cluster.config(BRISK, "").replace("ontap.ems", "ontap.test"));
    gateway.run();
    gateway.until_health_says("out of reach");
    cluster.publish("ontap.test", [events::message(10)]);
    until("the new topic's event", || gateway.replay("ontap.>").len() == 1);
    assert!(gateway.is_ready() && gateway.order("status").contains("tapline receiver abandon ems"));

    cluster.state().missing_topic = None;
    gateway.until_state("ems", "attached");
    assert_holds(&cluster, &gateway, [10].into_iter().chain(0..10));
    until_healthy(&gateway);
}

#[test]
fn an_operator_can_give_up_a_subscription_whose_topic_has_gone() {
    in_parallel([qpidd(), jms()], |options| {
        let (cluster, gateway) = wired_to(options, BRISK, "");
        gateway.cli(&["receiver", "abandon", "ems"]).assert_fails(1, "no old subscription");
        cluster.state().missing_topic = Some("ontap.ems".into());
        reload(&gateway, &cluster.config(BRISK, "").replace("ontap.ems", "ontap.test"));
        until("both attaches", || {
            gateway.receiver("ems")["state"] == "retrying" && cluster.state().subscriptions.len() == 2
        });
        cluster.publish("ontap.test", (0..5).map(events::message));
        until("the order to be taken", || gateway.cli(&["receiver", "abandon", "ems"]).code == Some(0));
        gateway.until_state("ems", "attached");
        assert_holds(&cluster, &gateway, 0..5);
        assert_eq!(cluster.state().subscriptions.values().map(|left| &*left.topic).collect::<Vec<_>>(), ["ontap.test"]);
    });
}

#[test]
fn a_server_that_refuses_a_second_subscription_keeps_the_first_in_use() {
    let (cluster, gateway) = wired_to(jms(), BRISK, ERRORS);
    cluster.state().most_subscriptions = Some(1);
    reload(&gateway, &cluster.config(BRISK, ALERTS));
    gateway.until_health_says("The old subscription stays in use");
    cluster.emit(0..8);
    cluster.drained();
    cluster.state().most_subscriptions = None;
    assert_changed(&cluster, &gateway, 8);
}

#[test]
fn a_close_in_the_middle_ends_both_subscriptions() {
    let (cluster, gateway) = wired_to(jms(), BRISK, ERRORS);
    reload(&gateway, &cluster.config(BRISK, ALERTS));
    until("the second subscription", || cluster.state().subscriptions.len() == 2);
    gateway.order("receiver close ems");
    gateway.until_state("ems", "closed");
    assert!(cluster.state().subscriptions.is_empty());
    gateway.order("receiver attach ems");
    assert_changed(&cluster, &gateway, 0);
}

#[test]
fn with_manual_credit_a_drain_sees_the_change_through() {
    let (cluster, gateway) = wired_to(jms(), BRISK, &format!("{ERRORS}\ncredit = 'manual'"));
    cluster.emit(0..4);
    reload(&gateway, &cluster.config(BRISK, &format!("{ALERTS}\ncredit = 'manual'")));
    gateway.until_health_says("`tapline receiver drain` empties the old one");
    assert!(has_only(&cluster, "error"));
    gateway.order("receiver drain ems");
    gateway.until_state("ems", "drained");
    assert!(has_only(&cluster, "alert"));
    assert_holds(&cluster, &gateway, 0..3);
}
