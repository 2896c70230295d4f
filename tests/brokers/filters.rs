//! What a receiver's `filter` takes, and that it applies whatever the server says.

use crate::support::*;
use crate::{BRISK, jms, qpidd};

fn echoing() -> Options {
    Options { selectors: Selectors::Echoed, ..Options::default() }
}

#[test]
fn a_filter_that_is_echoed_and_ignored_is_applied_here_and_reported() {
    let (cluster, gateway) = wired_to(echoing(), "", "filter = \"severity = 'alert'\"");
    assert_eq!(gateway.receiver("ems")["filter_runs_on"], "server");
    cluster.emit(0..8);
    assert_holds(&cluster, &gateway, [3, 7]);
    assert!(gateway.receiver("ems")["filter_runs_on"] == "gateway" && gateway.receiver("ems")["filtered"] == 6);
    cluster.cut();
    until("a return", || cluster.state().attaches.len() == 2 && gateway.receiver("ems")["state"] == "attached");
    assert_eq!(gateway.receiver("ems")["filter_runs_on"], "gateway");
    assert_eq!(gateway.log().matches("did not apply the filter").count(), 1);
}

#[test]
fn what_the_server_may_have_passed_rightly_is_kept() {
    let (cluster, gateway) = wired_to(echoing(), "", "filter = 'JMSXDeliveryCount > 0 OR index / 2 = 0.5'");
    cluster.emit(0..4);
    assert_holds(&cluster, &gateway, 0..4);
    assert_eq!(gateway.receiver("ems")["filter_runs_on"], "server");
}

#[test]
fn what_qpidd_takes_goes_to_it_and_an_empty_filter_is_none() {
    let selector = r#"index IN (1, 2, 5) AND "severity" <> 'error' AND amqp.priority = 4 AND a.b IS NULL"#;
    let more = format!("filter = '''{selector}'''\n[[receiver]]\nname = 'all'\ntopic = 'ontap.test'\nfilter = ' '");
    let (cluster, gateway) = wired_to(qpidd(), "", &more);
    assert_eq!(cluster.subscription("ems", |subscription| subscription.selector.clone()).unwrap(), selector);
    assert_eq!(cluster.subscription("all", |subscription| subscription.selector.clone()), None);
    cluster.emit(0..8);
    assert_holds(&cluster, &gateway, [1, 5]);
}

#[test]
fn a_refused_filter_shows_the_servers_reason_and_points_to_where() {
    let cluster = Cluster::start(jms());
    let gateway = Gateway::start(&cluster.config(BRISK, "filter = '\"x-site\" = 1'"));
    gateway.until_health_says("invalid JMS selector (if the `filter` is what it refuses, move that to `where`");
    assert!(gateway.cli(&["probe"]).stdout.contains("move that to `where`"));
}
