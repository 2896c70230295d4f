//! A durable subscription survives everything but an operator's `close`.

use crate::support::*;

#[test]
fn a_changed_topic_or_filter_drains_the_old_subscription_first() {
    let (cluster, mut gateway) = wired("", "credit = 100");
    gateway.stop();
    cluster.emit(0..1000);
    let filtered = cluster.config("", "credit = 100\nfilter = \"severity = 'alert'\"");
    gateway.configure(&filtered);
    gateway.run();
    cluster.until_replaced(|subscription| subscription.selector.is_some());
    assert_holds(&cluster, &gateway, 0..1000);

    gateway.stop();
    cluster.emit(1000..1008);
    gateway.configure(&cluster.config("", "").replace("ontap.ems", "ontap.test"));
    gateway.run();
    cluster.until_replaced(|subscription| subscription.topic == "ontap.test");
    cluster.publish("ontap.test", [events::message(2000)]);
    assert_holds(&cluster, &gateway, (0..1000).chain([1003, 1007, 2000]));
}

#[test]
fn a_change_that_the_server_refuses_loses_nothing_from_the_old_subscription() {
    let (cluster, gateway) = wired(crate::BRISK, "");
    gateway.configure(&cluster.config(crate::BRISK, "").replace("ontap.ems", "ontpa.ems"));
    gateway.cli(&["reload"]).ok();
    gateway.until_health_says("no such topic");
    cluster.emit(0..10);
    assert_holds(&cluster, &gateway, 0..10);
}

#[test]
fn a_receiver_that_left_the_file_is_an_orphan_until_it_is_closed() {
    let (cluster, mut gateway) = wired("", "[[receiver]]\nname = 'old'\ntopic = 'ontap.test'");
    gateway.stop();
    gateway.configure(&cluster.config("", ""));
    gateway.run();
    gateway.ready();
    assert_eq!(gateway.receiver("old")["state"], "orphan");
    cluster.assert_never_closed();
    gateway.cli(&["receiver", "close", "old"]).ok();
    until("the orphan to go", || gateway.receiver("old").is_null());
    assert_eq!(cluster.state().subscriptions.keys().collect::<Vec<_>>(), ["ems"]);
}

#[test]
fn subscriptions_under_an_old_client_id_or_connection_stay_in_view() {
    let (cluster, mut gateway) = wired("", "");
    for (config, orphan) in [(cluster.config("client_id = 'new'", ""), "ems@tapline"), (String::new(), "ems")] {
        gateway.stop();
        gateway.configure(&config);
        gateway.run();
        until("an orphan", || {
            gateway.cli(&["status"]).ok().contains("orphan") && gateway.receiver(orphan)["state"] == "orphan"
        });
    }
    gateway.cli(&["connection", "close", "east"]).ok();
    assert!(!gateway.cli(&["status"]).ok().contains("orphan"));
}

#[test]
fn a_renamed_connection_keeps_its_subscriptions() {
    let (cluster, mut gateway) = wired("", "");
    gateway.stop();
    cluster.emit(0..100);
    gateway.configure(&cluster.config("", "filter = 'index < 0'").replace("\"east\"", "\"newark\""));
    gateway.run();
    assert_holds(&cluster, &gateway, 0..100);
    assert!(!gateway.cli(&["status"]).ok().contains("orphan"));
}

#[test]
fn what_comes_while_a_drain_waits_for_the_fabric_is_drained_too() {
    let (cluster, gateway) = wired("", "");
    let stall = crate::storage::Stall::begin(&gateway);
    cluster.emit(0..5);
    gateway.configure(&cluster.config("", "filter = 'index < 0'"));
    gateway.cli(&["reload"]).ok();
    gateway.until_state("ems", "draining");
    cluster.emit(5..10);
    drop(stall);
    assert_holds(&cluster, &gateway, 0..10);
}

#[test]
fn what_is_published_just_as_a_subscription_is_replaced_is_kept_and_in_order() {
    let (cluster, mut gateway) = wired("", "");
    gateway.stop();
    cluster.emit(0..5);
    cluster.state().at_detach = (5..10).map(events::message).collect();
    gateway.configure(&cluster.config("", "filter = 'index >= 0'"));
    gateway.run();
    cluster.until_replaced(|subscription| subscription.selector.is_some());
    cluster.emit(10..20);
    assert_holds(&cluster, &gateway, 0..20);
}
