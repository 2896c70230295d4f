//! Servers that nobody here wrote: rhea, and fe2o3-amqp's acceptor.

use fe2o3_amqp::acceptor::{ConnectionAcceptor, LinkAcceptor, LinkEndpoint, SaslPlainMechanism, SessionAcceptor};
use serde_json::json;

use crate::support::gateway::json_lines;
use crate::support::*;

#[test]
fn rhea_in_each_login_style_and_subprotocol() {
    for style in
        [["basic", "amqp"], ["basic-only", "AMQPWSB10"], ["sasl", "binary"], ["basic", "none"], ["basic-only", "none"]]
    {
        let Some(mut command) = node::script("tests/peers/rhea-server.mjs") else { return };
        let server = Process::spawn(command.args(style).env("CLUSTER_PASSWORD", PASSWORD));
        let said = || json_lines(&server.stdout());
        until("the server's port", || !said().is_empty());
        let gateway =
            Gateway::start(&cluster::config(&format!("url = 'ws://127.0.0.1:{}'", said()[0]), "filter = 'x IS NULL'"));
        until("three acceptances", || said().len() == 5);
        assert_eq!(
            said()[1],
            json!({ "address": "ontap.ems", "durable": 2, "expiry_policy": "never", "selector": "x IS NULL" })
        );
        assert_eq!(
            gateway.receiver("ems")["filter_runs_on"],
            if style[0] == "basic-only" { "gateway" } else { "server" }
        );

        let stored = gateway.replay("ontap.>");
        assert_eq!(
            (&stored[0]["generated_at"], &stored[0]["amqp"]["subject"]),
            (&json!("2027-01-02T11:59:59Z"), &json!("s"))
        );
        assert_eq!(stored[1]["body"], json!({ "list": [1, "é", null], "nested": { "yes": true } }));
        let properties = json!({
            "ulong": u64::MAX, "byte": -128, "float": 0.1, "double": f64::MAX, "char": "💾", "time": 1234,
            "uuid": "abababab-abab-abab-abab-abababababab", "binary": "/w==", "symbol": "name",
        });
        assert_eq!((&stored[2]["properties"], stored[2]["body"].as_str().unwrap().len()), (&properties, 3_000_000));
    }
}

#[test]
fn fe2o3s_acceptor_over_plain_amqp() {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let gateway =
        Gateway::start(&cluster::config(&format!("url = 'amqp://{}'", listener.local_addr().unwrap()), "credit = 5"));
    let serve = async {
        let acceptor = ConnectionAcceptor::builder()
            .container_id("peer")
            .sasl_acceptor(SaslPlainMechanism::new(USERNAME, PASSWORD));
        let mut connection = acceptor.build().accept(listener.accept().await.unwrap().0).await.unwrap();
        let mut session = SessionAcceptor::new().accept(&mut connection).await.unwrap();
        let LinkEndpoint::Sender(mut sender) = LinkAcceptor::new().accept(&mut session).await.unwrap() else {
            panic!()
        };
        for index in 0..50 {
            assert!(sender.send(events::body(index)).await.unwrap().is_accepted());
        }
    };
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, serve).await }).unwrap();
    assert_eq!(events::indexes(&gateway.replay("ontap.>")), (0..50).collect::<Vec<_>>());
}
