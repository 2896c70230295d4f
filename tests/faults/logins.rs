//! Refused logins, and that secrets show nowhere.

use base64::prelude::{BASE64_STANDARD, Engine};
use tapline::amqp;
use tapline::amqp::types::definitions::AmqpError;
use tapline::amqp::types::performatives::Close;

use crate::BRISK;
use crate::support::cluster::Act;
use crate::support::*;

#[test]
fn a_refused_password_gets_one_more_try_restarts_included() {
    for login in [Login::Basic, Login::Sasl] {
        let cluster = Cluster::start(Options { login, ..Options::default() });
        cluster.state().password = "changed".into();
        let hosts = format!("{BRISK}\nurl = ['{0}', '{0}']", cluster.url());
        let mut gateway = Gateway::start(&cluster::config(&hosts, ""));
        gateway.until_health_says("one more try");
        gateway.kill();
        gateway.run();
        gateway.until_health_says("one more try");
        assert_eq!(cluster.state().logins, [false]);

        gateway.configure(&cluster::config(&format!("{hosts}\nauth_retry_delay = '100ms'"), ""));
        for _ in 0..2 {
            gateway.stop();
            gateway.run();
            gateway.until_health_says("no more tries");
        }
        pause(500);
        assert_eq!(cluster.state().logins, [false, false]);

        cluster.state().password = PASSWORD.into();
        gateway.cli(&["connection", "retry", "east"]).ok();
        gateway.ready();
    }
}

#[test]
fn a_password_file_is_read_at_each_login_and_a_change_is_noticed() {
    let cluster = Cluster::start(Options::default());
    let config = cluster.config(BRISK, "").replace("password_env = \"CLUSTER_PASSWORD\"", "password_file = 'secret'");
    let mut gateway = Gateway::new(&config);
    let file = gateway.path("secret");
    std::fs::write(&file, "wrong\n").unwrap();
    gateway.run();
    gateway.until_health_says("login_refused");
    std::fs::write(&file, format!("\u{feff}{PASSWORD}\r\n")).unwrap();
    gateway.ready();

    cluster.state().password = "rotated".into();
    std::fs::write(&file, "rotated").unwrap();
    cluster.cut();
    until("a third login", || cluster.state().logins.len() == 3);
    assert_eq!(cluster.state().logins, [false, true, true]);
}

#[test]
fn secrets_show_nowhere() {
    let user = "[[user]]\nname = 'reader'\npassword_env = 'CLUSTER_PASSWORD'";
    for login in [Login::Basic, Login::Sasl] {
        let cluster = Cluster::start(Options { login, ..Options::default() });
        let mut gateway = Gateway::new(&cluster.config(BRISK, user));
        gateway.env.push(("RUST_LOG".into(), "trace".into()));
        gateway.run();
        gateway.ready();
        for (name, password) in [("reader", PASSWORD), (PASSWORD, "in the wrong field")] {
            gateway::send(gateway.request("GET", "/api/groups").basic_auth(name, Some(password)));
        }
        // The server quotes the password back, and then refuses it.
        cluster.state().password = "changed".into();
        cluster.act("ems", close_with(AmqpError::NotAllowed, &format!("{PASSWORD} is old")));
        gateway.until_health_says("login_refused");

        let mut shown = ["/healthz", "/metrics", "/api/status", "/api/replay?topic=tapline.>"]
            .map(|path| gateway.api("GET", path, "").1)
            .concat();
        let token = gateway.token();
        shown += &gateway.stop();
        shown += &String::from_utf8_lossy(&std::fs::read(gateway.path("tapline-data/fabric.db")).unwrap());
        assert!(shown.contains("[secret] is old"));
        let encoded =
            [format!("{USERNAME}:{PASSWORD}"), format!("\0{USERNAME}\0{PASSWORD}"), format!("reader:{PASSWORD}")];
        let bytes = format!("{:?}", &PASSWORD.as_bytes()[..6]).replace(['[', ']'], "");
        for form in encoded.map(|text| BASE64_STANDARD.encode(text)).into_iter().chain([
            "canary".into(),
            hex::encode("canary"),
            bytes,
            token,
        ]) {
            assert!(!shown.contains(&form), "{form} shows");
        }
    }
}

#[test]
fn a_close_for_unauthorized_access_counts_as_a_refusal() {
    let (cluster, gateway) = wired(&format!("{BRISK}\nconnect_timeout = '5m'"), "");
    cluster.act("ems", close_with(AmqpError::UnauthorizedAccess, "no"));
    gateway.until_health_says("login_refused");
    assert_eq!(cluster.state().logins.len(), 1);
}

fn close_with(condition: AmqpError, description: &str) -> Act {
    let mut frame = Vec::new();
    amqp::frame::put(&mut frame, 0, &Close { error: Some(amqp::error(condition, description)) });
    Act::Raw(frame)
}
