//! Transports, TLS and logins.

use crate::support::*;

fn secure(certificate: &Certificate) -> Options {
    Options { tls: Some(certificate.clone()), ..Options::default() }
}

#[track_caller]
fn assert_bridges(options: Options, connection: &str) {
    let (cluster, gateway) = wired_to(options, connection, "");
    cluster.emit(0..3);
    assert_holds(&cluster, &gateway, 0..3);
    assert_eq!(cluster.state().logins, [true]);
}

#[track_caller]
fn assert_refuses(options: Options, connection: &str, words: &str) {
    let cluster = Cluster::start(options);
    let gateway = Gateway::start(&cluster.config(connection, ""));
    gateway.until_health_says(words);
    assert!(cluster.state().logins.is_empty(), "a password went to a server that was not verified");
    assert_eq!((gateway.get("/readyz").0, gateway.get("/readyz?scope=all").0), (200, 503));
}

#[test]
fn plain_amqp_works_with_and_without_tls() {
    let factory = Certificate::factory();
    assert_bridges(Options { is_raw: true, login: Login::Sasl, ..Options::default() }, "");
    let pin = format!("tls.fingerprint = '{}'", factory.fingerprint());
    assert_bridges(Options { is_raw: true, login: Login::Sasl, ..secure(&factory) }, &pin);
}

#[test]
fn a_factory_certificate_works_only_pinned() {
    let (factory, other) = (Certificate::factory(), Certificate::factory());
    let bare = factory.fingerprint().replace(':', "").to_lowercase();
    assert_bridges(secure(&factory), &format!("tls.fingerprint = ['{}', '{bare}']", other.fingerprint()));
    assert_bridges(secure(&factory), &format!("tls.ca_file = {:?}", factory.cert_file));
    assert_refuses(secure(&factory), "", &factory.fingerprint());
    assert_refuses(secure(&factory), &format!("tls.fingerprint = '{}'", other.fingerprint()), "not the pinned one");
}

#[test]
fn a_pin_does_not_trust_a_server_that_lacks_the_key() {
    let (mut impostor, own) = (Certificate::factory(), Certificate::factory());
    impostor.key_file = own.key_file.clone();
    assert_refuses(secure(&impostor), &format!("tls.fingerprint = '{}'", impostor.fingerprint()), "BadSignature");
}

#[test]
fn an_authority_vouches_only_for_the_right_name() {
    let authority = Certificate::factory();
    let trust = format!("tls.ca_file = {:?}", authority.cert_file);
    assert_bridges(secure(&authority.issue("127.0.0.1")), &trust);
    let named = authority.issue("cluster.test");
    assert_refuses(secure(&named), &trust, "not valid for name");
    assert_bridges(secure(&named), &format!("{trust}\ntls.server_name = 'cluster.test'"));
}

#[test]
fn the_systems_roots_are_the_default() {
    let authority = Certificate::factory();
    let cluster = Cluster::start(secure(&authority.issue("127.0.0.1")));
    let mut gateway = Gateway::new(&cluster.config("", ""));
    gateway.env.push(("SSL_CERT_FILE".into(), authority.cert_file.display().to_string()));
    gateway.run();
    gateway.ready();
    assert!(gateway.status()["connections"][0]["certificate_expires"].is_string());
}

#[test]
fn a_client_certificate_is_shown_when_asked_for() {
    let (factory, authority) = (Certificate::factory(), Certificate::factory());
    let (client, options) = (authority.issue("gateway"), Options { clients: Some(authority), ..secure(&factory) });
    let pin = format!("tls.fingerprint = '{}'", factory.fingerprint());
    assert_refuses(options.clone(), &pin, "client certificate");
    assert_bridges(
        options,
        &format!("{pin}\ntls.cert_file = {:?}\ntls.key_file = {:?}", client.cert_file, client.key_file),
    );
}

#[test]
fn a_wrong_address_names_its_remedy() {
    let cluster = Cluster::start(Options::default());
    let gateway = Gateway::start(&cluster::config(&format!("url = '{}/elsewhere'", cluster.url()), ""));
    gateway.until_health_says("check `path`");
}
