//! `tapline health` and `tapline status`.

use crate::support::{Certificate, Cluster, Gateway, Options, Silence, wired};
use crate::until;

#[test]
fn health_needs_no_token_and_tells_alive_from_ready_from_attached() {
    let cluster = Cluster::start(Options::default());
    let mut gateway = Gateway::start(&cluster.config("", "[fabric]\nmax_size = \"64KiB\""));
    gateway.ready();
    gateway.order("sub ontap.> --group slow --count 0");
    std::fs::remove_file(gateway.path("tapline-data/admin.token")).unwrap();
    gateway.env.clear();
    assert_eq!(gateway.order("health --all"), "ok\n");
    assert_eq!(gateway.order(&format!("health --url http://127.0.0.1:{}", gateway.port)), "ok\n");

    cluster.state().silence = Some(Silence::Attach);
    cluster.cut();
    until("a receiver to be missed", || gateway.cli(&["health", "--all"]).code == Some(1));
    assert!(gateway.order("health").contains("receiver east/ems: "));

    cluster.state().silence = None;
    cluster.cut();
    cluster.emit(0..2000);
    until("the fabric to fill", || gateway.cli(&["health"]).code == Some(1));
    assert!(gateway.order("health --alive").starts_with("degraded\nfabric embedded: failing: "));
}

#[test]
fn health_fails_when_nothing_answers() {
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let gateway = Gateway::new(&format!("[http]\nlisten = \"{}\"", deaf.local_addr().unwrap()));
    gateway.cli(&["health", "--alive"]).assert_fails(1, "does not answer");
}

#[test]
fn health_reaches_a_listener_whose_certificate_has_another_name() {
    let certificate = Certificate::factory().issue("gateway.example.com");
    let (cert, key) = (&certificate.cert_file, &certificate.key_file);
    let gateway = Gateway::start(&format!("[http]\ntls = {{ cert_file = {cert:?}, key_file = {key:?} }}"));
    assert_eq!(gateway.order("health"), "ok\n");
}

#[test]
fn status_has_a_row_for_each_connection_and_receiver() {
    let (cluster, gateway) = wired("", "where = \"severity = 'alert'\"");
    cluster.emit(0..8);
    cluster.drained();
    let status = gateway.order("status");
    let row = |start: &str| status.lines().find(|line| line.starts_with(start)).unwrap().split_whitespace();
    assert_eq!(row("east ").nth(1), Some("connected"));
    assert_eq!(row("east/ems").skip(5).take(2).collect::<Vec<_>>(), ["8", "8"]);
    assert!(status.contains("where on the gateway; 6 filtered"), "{status}");
}
