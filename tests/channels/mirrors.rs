//! Mirrors and peers.

use serde_json::{Value, json};

use crate::nats::spare_port;
use crate::rig::{Fabric, PLAIN, outline};
use crate::support::{Gateway, pause, until};

conformance!(a_local_mirror_follows_its_filter, two_peers_converge_and_do_not_echo);

fn a_local_mirror_follows_its_filter(fabric: Fabric) {
    let source = "[[channel]]\nname = 'source'\n";
    let mirror =
        |filter| fabric.config(&format!("{source}{PLAIN}[[channel.mirror]]\nchannel = 'source'\nwhere = '{filter}'\n"));
    let gateway = fabric.gateway(source);
    let set = |key: &str, n: u8| gateway.cli(&["channel", "set", "source", key, &json!({ "n": n }).to_string()]).ok();
    until("the source", || gateway.api("GET", "/api/channels/source", "").0 == 200);
    _ = [set("a", 1), set("b", 7), set("c", 8), set("d", 9)];
    gateway.configure(&mirror("n > 5"));
    gateway.cli(&["reload"]).ok();
    gateway.until_keys(&["b", "c", "d"]);
    _ = [set("b", 2), set("e", 6), gateway.cli(&["channel", "unset", "source", "c"]).ok()];
    gateway.until_keys(&["d", "e"]);
    gateway.configure(&mirror("n < 7"));
    gateway.cli(&["reload"]).ok();
    gateway.until_keys(&["a", "b", "e"]);
}

const USER: &str = "[[user]]\nname = 'peer'\npassword = 'open sesame'\nchannels = { c = 'r' }\n";

/// The channel `c`, as a mirror of the gateway on this port.
fn mirror_of(port: u16) -> String {
    format!(
        "{USER}[credentials.peer]\nusername = 'peer'\npassword = 'open sesame'\n[[connection]]\nname = 'other'\n\
         url = 'ws://127.0.0.1:{port}/ontapmsg'\ncredentials = 'peer'\nmax_reconnect_delay = '500ms'\n\
         {PLAIN}[[channel.mirror]]\nconnection = 'other'\n"
    )
}

fn start_on(port: u16, config: &str) -> Gateway {
    let mut gateway = Gateway::new(config);
    gateway.port = port;
    gateway.run();
    until("the channel", || gateway.api("GET", "/api/channels/c", "").0 == 200);
    gateway
}

fn two_peers_converge_and_do_not_echo(fabric: Fabric) {
    let ports = [spare_port(), spare_port()];
    let mut a = start_on(ports[0], &fabric.config(&mirror_of(ports[1])));
    ["early", "both", "doomed"].iter().for_each(|key| _ = a.put(key, "a"));
    let mut b = start_on(ports[1], &mirror_of(ports[0]));
    b.until_keys(&["both", "doomed", "early"]);
    b.put("late", "b");
    a.until_keys(&["both", "doomed", "early", "late"]);
    a.must("DELETE", "/keys/late", "");
    b.until_keys(&["both", "doomed", "early"]);
    pause(1500);
    for peer in [&a, &b] {
        assert_eq!(outline(&peer.changes(5)), ["set early", "set both", "set doomed", "set late", "unset late"]);
    }

    // Apart, each changes the same keys. The later change wins on both.
    b.kill();
    a.until_health_says("mirror:other/c");
    _ = [a.put("both", "a again"), a.put("doomed", "a again"), a.must("DELETE", "/keys/early", "")];
    a.kill();
    b.run();
    _ = [b.put("both", "b"), b.must("DELETE", "/keys/doomed", "")];
    a.run();
    until("agreement", || [a.entries(), b.entries()] == [json!({ "both": "b" }), json!({ "both": "b" })]);

    std::thread::scope(|scope| {
        _ = [&a, &b].map(|peer| {
            scope.spawn(move || {
                for _ in 0..40 {
                    let path = format!("/keys/k{}", fastrand::u8(..4));
                    peer.must(["PUT", "PUT", "DELETE"][fastrand::usize(..3)], &path, &fastrand::u32(..).to_string());
                }
                peer.put(&format!("last{}", peer.port), 0);
            })
        });
    });
    until("agreement", || a.entries() == b.entries());
    let versions = [a.version(), b.version()];
    pause(1500);
    assert_eq!(([a.version(), b.version()], a.entries()), (versions, b.entries()));
    until("health", || [&a, &b].iter().all(|peer| !peer.get("/healthz").1.contains("degraded")));
}

#[test]
fn a_mirror_that_missed_forgotten_deletions_starts_again() {
    let source = Fabric::Embedded.gateway(&format!("{USER}{PLAIN}keep_deletions = '200ms'\n"));
    let values: Value = (0..3000).map(|n| json!({ "n": n })).collect();
    source.must("POST", "/keys?by=n", &values.to_string());
    let mut mirror = Fabric::Embedded.gateway(&mirror_of(source.port));
    until("the first copy", || mirror.version() == 3000);
    mirror.put("own", 1);
    mirror.stop();
    source.must("DELETE", "/keys/7", "");
    until("the deletion to be forgotten", || {
        source.cli(&["channel", "watch", "c", "--after", "3000", "--count", "1"]).code == Some(1)
    });
    mirror.run();
    let mut expected = source.entries();
    expected["own"] = 1.into();
    until("the second copy", || mirror.entries() == expected);
}

#[test]
fn a_mirror_needs_the_right_to_read_its_channel() {
    let source =
        Fabric::Embedded.gateway(&format!("{}{PLAIN}", USER.replace("channels = { c = 'r' }", "read = 'tapline.>'")));
    source.put("secret", 1);
    let mirror = Fabric::Embedded.gateway(&mirror_of(source.port));
    mirror.until_health_says("may not read the channel");
    assert_eq!(mirror.entries(), json!({}));
}
