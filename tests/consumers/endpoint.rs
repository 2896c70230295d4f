//! `/ontapmsg`: for clients written on rhea, and for other gateways.

use serde_json::json;

use crate::READER;
use crate::support::*;

/// A connection to a gateway's endpoint, with a receiver that mirrors `ontap.east.>`.
fn mirror_of(upstream: &Gateway) -> String {
    format!(
        "[credentials.peer]\nusername = 'reader'\npassword = 'reader-secret'\n\
         [[connection]]\nname = 'peer'\nurl = 'ws://127.0.0.1:{}'\ncredentials = 'peer'\nmax_reconnect_delay = '200ms'\n\
         [[receiver]]\nname = 'mirror'\ntopic = 'ontap.east.>'\npublish = 'ontap.east.{{kind}}'\n",
        upstream.port
    )
}

#[test]
fn a_client_written_on_rhea_works() {
    let Some(mut client) = node::script("tests/peers/rhea-client.mjs") else { return };
    let gateway = Gateway::start(READER);
    client.args([gateway.port.to_string(), gateway.token()]);
    assert!(Process::spawn(&mut client).finish().ok().contains("all steps hold"));
}

#[test]
fn a_chain_of_two_gateways_loses_and_doubles_nothing() {
    let (cluster, mut first) = wired("", READER);
    let mut second = Gateway::start(&mirror_of(&first).replace("ontap.east.{kind}", "hub.{topic..}"));
    second.ready();
    for (round, gateway) in (0..).zip([&mut second, &mut first]) {
        cluster.emit(round * 3000..(round + 1) * 3000);
        until("progress", || cluster.accepted() > round * 3000);
        gateway.kill();
        gateway.run();
    }
    until("the last event", || second.replay("hub.>").len() >= 6000);
    let essence = |message: &serde_json::Value| json!([message["amqp"], message["properties"], message["body"]]);
    let (original, mirrored) = (first.replay("ontap.>"), second.replay("hub.ontap.east.ems"));
    assert!(original.iter().map(essence).eq(mirrored.iter().map(essence)));
    assert_eq!(events::indexes(&mirrored), crate::upto(6000));
}

#[test]
fn a_message_that_comes_back_round_is_not_stored_again() {
    let sites = [(); 2].map(|()| Gateway::start(READER));
    for (site, other) in sites.iter().zip(sites.iter().rev()) {
        site.configure(&format!("{READER}{}", mirror_of(other)));
        site.cli(&["reload"]).ok();
        site.ready();
    }
    sites[0].publish("ontap.east.a", [0]);
    sites[1].publish("ontap.east.b", [1]);
    for site in &sites {
        until("its own message to return", || {
            site.receiver("mirror")["duplicate"] == 1 && site.receiver("mirror")["accepted"] == 2
        });
        assert_eq!(site.replay("ontap.>").len(), 2);
    }
}

#[test]
fn two_receivers_on_one_subscription_are_told() {
    let upstream = Gateway::start(READER);
    let rivals = [(); 2].map(|()| Gateway::start(&mirror_of(&upstream)));
    until("word of the theft", || rivals.iter().all(|rival| rival.log().contains("amqp:link:stolen")));
}
