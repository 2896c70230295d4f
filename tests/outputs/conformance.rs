//! What every kind of output must do, tried through the real binary.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::peers::mock::Mock;
use crate::peers::proxy::Network;
use crate::rig::{Rig, numbered, until};
use crate::sinks::Sink;

macro_rules! suite {
    ($kinds:tt: $($case:ident),*) => { $(suite!($case, $kinds);)* };
    ($case:ident, [$($kind:ident),*]) => {
        mod $case {
            $(#[test]
            fn $kind() {
                if let Some(mut sink) = crate::sinks::$kind() {
                    super::$case(&mut sink);
                }
            })*
        }
    };
}

suite!([amqp, webhook, file, elasticsearch]:
    delivers_its_selection_in_order_and_once_across_a_restart,
    starts_at_the_present_unless_told_otherwise,
    acknowledges_nothing_in_an_outage_and_holds_up_no_other,
    loses_nothing_across_outages_and_crashes,
    makes_a_dead_letter_of_only_the_message_at_fault,
    keeps_to_its_rate
);

/// The `n` of each body that has arrived, once `last` is among them.
fn arrived(sink: &mut dyn Sink, last: u64) -> Vec<u64> {
    until("the last message to arrive", || {
        let numbers: Vec<_> = sink.bodies().iter().map(|body| body["n"].as_u64().unwrap()).collect();
        numbers.contains(&last).then_some(numbers)
    })
}

fn delivers_its_selection_in_order_and_once_across_a_restart(sink: &mut dyn Sink) {
    let mut rig = Rig::output(&format!("topics = ['a.>']\nwhere = 'n < 100 OR n >= 200'\n{}", sink.settings()));
    rig.publish("a.x", numbered(0..300));
    rig.publish("b.x", numbered(300..310));
    rig.settled();
    assert_eq!(rig.counter("delivered"), 200);
    rig.stop();
    rig.run();
    let awkward = json!({"n": 310, "text": "é\u{1F4BE}\"\\\n\u{0}", "list": [1.5, null, {"a": u64::MAX}]});
    rig.publish("a.y", [awkward.clone()]);
    assert_eq!(arrived(sink, 310), Vec::from_iter((0..100).chain(200..300).chain([310])));
    assert_eq!(sink.bodies().last(), Some(&awkward));
    assert_eq!(rig.fault(), None);
}

fn starts_at_the_present_unless_told_otherwise(sink: &mut dyn Sink) {
    let rig = Rig::new("");
    rig.publish("a.x", numbered(0..3));
    rig.reload_with(&format!("[[output]]\nname = 'out'\n{}", sink.settings()));
    rig.publish("b.x", numbered(3..4));
    assert_eq!(arrived(sink, 3), [3]);
    rig.reload_with(&format!("[[output]]\nname = 'new'\nfrom = 'start'\ntopics = 'a.x'\n{}", sink.settings()));
    assert_eq!(BTreeSet::from_iter(arrived(sink, 2)), [0, 1, 2, 3].into());
}

fn acknowledges_nothing_in_an_outage_and_holds_up_no_other(sink: &mut dyn Sink) {
    let other = Mock::willing();
    let mut rig = Rig::output(&format!(
        "timeout = '2s'\n{}\n[[output]]\nname = 'other'\nkind = 'webhook'\nurl = '{}'",
        sink.settings(),
        other.url()
    ));
    rig.publish("a.x", numbered(0..1));
    for (round, outage) in [(0, Network::Down), (1, Network::Mute)] {
        rig.settled();
        until("health to be good", || rig.fault().is_none().then_some(()));
        let before = rig.counter("delivered");
        sink.set(outage);
        rig.publish("a.x", numbered(1 + round * 10..11 + round * 10));
        other.receive(11 + round as usize * 10);
        rig.faulty(if outage == Network::Mute { "`timeout`" } else { "" });
        assert_eq!(rig.counter("delivered"), before);
        assert!(rig.lag() >= 10);
        sink.set(Network::Up);
    }
    rig.settled();
    assert_eq!(BTreeSet::from_iter(arrived(sink, 20)), (0..21).collect());
    sink.set(Network::Mute);
    rig.publish("a.x", numbered(21..22));
    rig.stop();
}

/// The ledger: all that `pub` confirmed arrives, and first arrivals are in order.
fn loses_nothing_across_outages_and_crashes(sink: &mut dyn Sink) {
    const ROUND: u64 = 500;
    let mut rig = Rig::output(&format!("max_rate = 1500\n{}", sink.settings()));
    let outages = [Network::Up, Network::Down, Network::Up, Network::Mute, Network::Up, Network::Down];
    for (round, network) in (0..).zip(outages) {
        rig.publish("a.x", numbered(round * ROUND..(round + 1) * ROUND));
        until("delivery to be under way", || (rig.counter("delivered") > 0).then_some(()));
        sink.set(network);
        std::thread::sleep(Duration::from_millis(round * 20));
        rig.kill();
        sink.set(Network::Up);
        rig.run();
    }
    let total = outages.len() as u64 * ROUND;
    rig.settled();
    let (all, mut seen) = (arrived(sink, total - 1), BTreeSet::new());
    let firsts: Vec<_> = all.iter().copied().filter(|&n| seen.insert(n)).collect();
    assert_eq!(firsts, Vec::from_iter(0..total));
    assert!(!sink.is_idempotent() || all.len() == firsts.len());
    assert!(rig.dead_letters().is_empty());
}

fn makes_a_dead_letter_of_only_the_message_at_fault(sink: &mut dyn Sink) {
    let rig = Rig::output(&sink.settings());
    let poison = || json!({"n": 99, "poison": "yes"});
    rig.publish("a.x", numbered(0..7).chain([poison()]).chain(numbered(7..30)));
    rig.settled();
    assert_eq!(arrived(sink, 29), Vec::from_iter(0..30));
    let letters = rig.dead_letters();
    assert_eq!((letters.len(), &letters[0]["group"]), (1, &json!("out")), "{letters:?}");
    assert_eq!((rig.counter("dead_letters"), rig.fault()), (1, None));

    rig.publish("a.x", [poison(), poison(), poison()]);
    rig.faulty("dead letters");
    rig.publish("a.x", numbered(30..31));
    until("health to be good", || rig.fault().is_none().then_some(()));
}

fn keeps_to_its_rate(sink: &mut dyn Sink) {
    let (rig, start) = (Rig::output(&format!("max_rate = 20\n{}", sink.settings())), Instant::now());
    rig.publish("a.x", numbered(0..22));
    assert_eq!(arrived(sink, 21).len(), 22);
    assert!(start.elapsed() >= Duration::from_secs(1));
}
