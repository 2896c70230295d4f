//! One output, on two gateways that share a fabric.

use std::collections::BTreeSet;

use crate::nats::Nats;
use crate::peers::mock::Mock;
use crate::rig::{Rig, numbered, until};

#[test]
fn one_gateway_delivers_and_the_other_takes_over_in_order() {
    let Some(nats) = Nats::single() else { return };
    let mock = Mock::willing();
    let settings = format!("kind = 'webhook'\nurl = '{}'\nmax_rate = 50\n[fabric]\n{}", mock.url(), nats.keys());
    let mut first = Rig::output(&settings);
    first.settled();
    first.publish("a.x", numbered(0..1));
    mock.receive(1);
    let second = Rig::output(&settings);
    second.ready();
    second.publish("a.x", numbered(1..200));
    mock.receive(20);
    assert_eq!(second.counter("delivered"), 0);

    first.kill();
    let firsts = until("the rest to arrive", || {
        let (mut seen, messages) = (BTreeSet::new(), mock.accepted());
        let numbers = messages.iter().map(|message| message["body"]["n"].as_u64().unwrap());
        Some(Vec::from_iter(numbers.filter(|&n| seen.insert(n)))).filter(|firsts| firsts.len() == 200)
    });
    assert_eq!(firsts, Vec::from_iter(0..200));
}

#[test]
fn an_output_whose_group_the_fabric_loses_goes_on_from_where_it_was() {
    let Some(nats) = Nats::single() else { return };
    let mock = Mock::willing();
    let rig =
        Rig::output(&format!("kind = 'webhook'\nurl = '{}'\nmax_rate = 50\n[fabric]\n{}", mock.url(), nats.keys()));
    rig.settled();
    rig.publish("a.x", numbered(0..400));
    mock.receive(5);
    crate::support::RUNTIME.block_on(async {
        let client = async_nats::connect(format!("127.0.0.1:{}", nats.nodes[0].port)).await.unwrap();
        async_nats::jetstream::new(client).delete_stream("KV_TAPLINE").await.unwrap();
    });
    until("every message", || {
        let numbers: BTreeSet<_> = mock.accepted().iter().map(|message| message["body"]["n"].as_u64()).collect();
        (numbers.len() == 400).then_some(())
    });
}
