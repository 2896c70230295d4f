//! `tapline probe`.

use serde_json::Value;
use tapline::amqp::types::messaging::TerminusDurability;

use crate::support::cluster::config;
use crate::support::{Certificate, Cluster, Gateway, Login, Options, PASSWORD, Silence, assert_holds, wired};
use crate::{SECOND_RECEIVER, fleet};

/// Each host's report, after a check that the exit code agrees with them.
fn probe(gateway: &Gateway) -> Vec<Value> {
    let output = gateway.cli(&["probe", "--json"]);
    assert!(!format!("{output:?}").contains(PASSWORD));
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let probes = report["probes"].as_array().unwrap().clone();
    let is_ok = probes.iter().all(|probe| probe["failed_step"].is_null());
    assert_eq!((output.code, &report["ok"]), (Some(i32::from(!is_ok)), &Value::from(is_ok)));
    probes
}

fn steps(probe: &Value) -> Vec<&str> {
    probe["steps"].as_array().unwrap().iter().map(|step| step["step"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_fails_at(config: &str, step: &str, words: &str) {
    let probe = &probe(&Gateway::new(config))[0];
    let last = probe["steps"].as_array().unwrap().last().unwrap();
    assert!(probe["failed_step"] == step && last["step"] == step && last["remedy"].is_string(), "{probe}");
    assert!(last["detail"].as_str().unwrap().contains(words), "{probe}");
}

#[test]
fn the_pin_that_it_prints_can_be_pasted_and_no_password_goes_out_before() {
    let certificate = Certificate::factory();
    let cluster = Cluster::start(Options { tls: Some(certificate.clone()), ..Options::default() });
    let gateway = Gateway::new(&cluster.config("", ""));
    let output = gateway.cli(&["probe"]);
    output.assert_fails(1, "1 of 1 did not pass: east (tls)");
    assert!(cluster.state().logins.is_empty());

    gateway.configure(&cluster.config(output.stdout.lines().find(|line| line.starts_with("  tls = ")).unwrap(), ""));
    let probe = &probe(&gateway)[0];
    assert_eq!(steps(probe), ["dns", "tcp", "tls", "upgrade", "login", "open", "attach"]);
    assert!(probe["failed_step"].is_null(), "{probe}");
    assert_eq!(probe["certificate"]["fingerprint"], certificate.fingerprint());
    assert_eq!(probe["certificate"]["expires"], "4096-01-01T00:00:00Z");
    assert!(!gateway.path("tapline-data").exists());
}

#[test]
fn only_the_steps_that_apply_are_listed() {
    let cluster = Cluster::start(Options { is_raw: true, login: Login::Sasl, ..Options::default() });
    let probe = &probe(&Gateway::new(&cluster.config("", "filter = \"severity = 'alert'\"")))[0];
    assert_eq!(steps(probe), ["dns", "tcp", "login", "open", "attach"]);
    assert!(probe["steps"][4]["detail"].as_str().unwrap().contains("the gateway will apply it"), "{probe}");
}

#[test]
fn a_wrong_address_is_named_by_its_step() {
    // No name can have a label this long, so the resolver refuses it without asking anyone.
    assert_fails_at(&config(&format!("host = \"{}.invalid\"", "x".repeat(70)), ""), "dns", "lookup");
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    assert_fails_at(&config(&format!("host = \"{}\"", deaf.local_addr().unwrap()), ""), "tcp", "refused");
    let cluster = Cluster::start(Options::default());
    assert_fails_at(&config(&format!("host = \"127.0.0.1:{}\"", cluster.port), ""), "tls", "");
    assert_fails_at(&config(&format!("url = \"{}/other\"", cluster.url()), ""), "upgrade", "404");
}

#[test]
fn a_silent_server_is_named_by_its_step() {
    let cases = [(Silence::Upgrade, "upgrade"), (Silence::Sasl, "login"), (Silence::Open, "open")];
    std::thread::scope(|scope| {
        for (silence, step) in cases.into_iter().chain([(Silence::Attach, "attach")]) {
            scope.spawn(move || {
                let cluster = Cluster::start(Options::default());
                cluster.state().silence = Some(silence);
                assert_fails_at(&cluster.config("connect_timeout = \"8s\"", "timeout = \"1s\""), step, "within");
            });
        }
    });
}

#[test]
fn a_server_with_a_broken_sasl_layer_fails_at_the_login() {
    for (login, words) in [(Login::HangUp, "hung up during SASL"), (Login::NoMechanism, "offers no SASL mechanism")] {
        for is_raw in [false, true] {
            let cluster = Cluster::start(Options { login, is_raw, ..Options::default() });
            assert_fails_at(&cluster.config("", ""), "login", words);
        }
    }
}

#[test]
fn a_refused_topic_does_not_hide_the_others() {
    let cluster = Cluster::start(Options::default());
    let probe = &probe(&Gateway::new(&cluster.config("", SECOND_RECEIVER).replace("ontap.ems", "nowhere")))[0];
    let [.., refused, granted] = &probe["steps"].as_array().unwrap()[..] else { panic!() };
    assert!(refused["detail"].as_str().unwrap().contains("amqp:not-found: no such topic"), "{refused}");
    assert_eq!((&probe["failed_step"], &granted["ok"]), (&"attach".into(), &true.into()));
}

#[test]
fn a_wrong_password_costs_one_login_however_many_hosts_share_it() {
    for login in [Login::Basic, Login::Sasl] {
        let clusters = [(); 3].map(|()| Cluster::start(Options { login, ..Options::default() }));
        let config = fleet(&[("east", clusters[0].url()), ("west", clusters[1].url())]);
        let both = format!("{:?}", [clusters[0].url(), clusters[2].url()]);
        let mut gateway = Gateway::new(&config.replace(&format!("{:?}", clusters[0].url()), &both));
        gateway.env = vec![("CLUSTER_PASSWORD".into(), "mistyped".into())];
        let probes = probe(&gateway);
        assert!(probes.len() == 3 && probes.iter().all(|probe| probe["failed_step"] == "login"), "{probes:?}");
        assert_eq!(clusters.iter().flat_map(|cluster| cluster.state().logins.clone()).collect::<Vec<_>>(), [false]);
    }
}

#[test]
fn a_password_that_got_no_clear_answer_is_not_sent_again() {
    let cluster = Cluster::start(Options::default());
    cluster.state().silence = Some(Silence::Open);
    let twice = format!("url = {:?}\nconnect_timeout = \"8s\"", [cluster.url(), cluster.url()]);
    let probes = probe(&Gateway::new(&config(&twice, "")));
    assert!(probes.iter().any(|probe| probe.to_string().contains("not tried")), "{probes:?}");
    assert_eq!(cluster.state().logins.len(), 1);
}

#[test]
fn it_leaves_a_running_gateway_and_its_backlog_alone() {
    let (cluster, gateway) = wired("", "");
    gateway.order("receiver pause ems");
    gateway.until_state("ems", "paused");
    crate::until("the credit to go", || cluster.subscription("ems", |subscription| subscription.credit == 0));
    cluster.emit(0..10);
    gateway.order("probe east");
    {
        let state = cluster.state();
        let [(_, running, _), (_, probing, attach)] = &state.attaches[..] else { panic!("{:?}", state.attaches) };
        assert!(running != probing && attach.name != "ems");
        assert_eq!(attach.source.as_ref().unwrap().durable, TerminusDurability::None);
        assert_eq!(state.subscriptions.keys().collect::<Vec<_>>(), ["ems"]);
    }
    gateway.order("receiver resume ems");
    assert_holds(&cluster, &gateway, 0..10);
    assert_eq!(gateway.status()["connections"][0]["reconnects"], 0);
}

#[test]
fn a_disabled_connection_is_probed_only_by_name() {
    let cluster = Cluster::start(Options::default());
    let gateway = Gateway::new(&cluster.config("enabled = false", ""));
    gateway.cli(&["probe"]).assert_fails(2, "no enabled [[connection]]");
    gateway.cli(&["probe", "eest"]).assert_fails(2, "the file has [\"east\"]");
    assert_eq!(cluster.state().connections, 0);
    assert!(gateway.order("probe east").contains("ok      attach"));
}
