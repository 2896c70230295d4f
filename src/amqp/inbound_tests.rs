//! The link against a model sender, with frames delayed both ways and counters near their wrap.

use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::amqp::frame::Frame;
use crate::amqp::frame::tests::frames;
use crate::amqp::types::performatives::Performative;

const LIMIT: u64 = 12;

#[derive(Clone, Debug)]
enum Move {
    Send { frames: u8, settled: bool, aborted: bool },
    Echo,
    GiveUpCredit,
    LinkReads,
    SenderReads,
    Judge { which: usize, accept: bool },
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let send = (1..5_u8, prop::bool::weighted(0.2), prop::bool::weighted(0.1));
    let one = prop_oneof![
        6 => send.prop_map(|(frames, settled, aborted)| Move::Send { frames, settled, aborted }),
        1 => Just(Move::Echo),
        1 => Just(Move::GiveUpCredit),
        9 => Just(Move::LinkReads),
        4 => Just(Move::SenderReads),
        4 => (any::<usize>(), any::<bool>()).prop_map(|(which, accept)| Move::Judge { which, accept }),
    ];
    prop::collection::vec(one, 0..300)
}

enum Sent {
    Transfer(Transfer),
    Flow(Flow),
}

struct World {
    window: u32,
    link: Inbound,
    to_link: VecDeque<Sent>,
    to_sender: Vec<u8>,
    count: u32,
    limit: u32,
    next_id: u32,
    /// The sender's unsettled deliveries, with the verdict that the link was given for each.
    open: BTreeMap<u32, Option<bool>>,
    expected: VecDeque<(Tag, Vec<u8>)>,
    undecided: Vec<Tag>,
}

impl World {
    fn play(&mut self, step: &Move) {
        match *step {
            Move::Send { frames, settled, aborted } if distance(self.count, self.limit) > 0 => {
                let id = self.next_id;
                (self.count, self.next_id) = (self.count.wrapping_add(1), id.wrapping_add(1));
                for frame in 1..=frames {
                    let (delivery_id, more, payload) =
                        ((frame == 1).then_some(id), frame < frames, vec![frame; 4].into());
                    let transfer =
                        Transfer { handle: 0, delivery_id, settled, more, aborted: aborted && !more, payload };
                    self.to_link.push_back(Sent::Transfer(transfer));
                }
                if !aborted {
                    self.expected.push_back(((!settled).then_some(id), (1..=frames).flat_map(|n| [n; 4]).collect()));
                    self.open.extend((!settled).then_some((id, None)));
                }
            }
            Move::Send { .. } => {}
            Move::Echo | Move::GiveUpCredit => {
                let echo = matches!(step, Move::Echo);
                self.count = self.count.wrapping_add(if echo { 0 } else { distance(self.count, self.limit) });
                self.to_link.push_back(Sent::Flow(Flow { echo, ..crate::amqp::flow(0, 0, 0, self.count, 0, false) }));
            }
            Move::LinkReads => self.link_reads(),
            Move::SenderReads => self.sender_reads(),
            Move::Judge { which, accept } => {
                let verdict = if accept { Verdict::Accept } else { Verdict::Reject("no".into()) };
                let judged = self.undecided.split_off(which % (self.undecided.len() + 1));
                self.open.extend(judged.iter().flatten().map(|&id| (id, Some(accept))));
                self.link.settle(
                    &judged.into_iter().map(|tag| (tag, verdict.clone())).collect::<Vec<_>>(),
                    &Session::new(0),
                    &mut self.to_sender,
                );
            }
        }
        let room = self.window - self.link.unsettled();
        if room != self.link.credit() {
            self.link.grant(room, false, &Session::new(0), &mut self.to_sender);
        }
        assert!(self.open.len() as u32 <= self.window, "the sender has more unsettled than the window");
    }

    fn link_reads(&mut self) {
        match self.to_link.pop_front() {
            Some(Sent::Transfer(transfer)) => {
                let Some(Delivery { tag, payload, size }) = self.link.on_transfer(transfer).unwrap() else { return };
                let (expected_tag, bytes) = self.expected.pop_front().unwrap();
                assert_eq!((tag, size), (expected_tag, bytes.len() as u64));
                assert_eq!(payload, bytes[..bytes.len().min(LIMIT as usize)]);
                self.undecided.push(tag);
            }
            Some(Sent::Flow(flow)) => _ = self.link.on_flow(&flow, &Session::new(0), &mut self.to_sender),
            None => {}
        }
    }

    fn sender_reads(&mut self) {
        for frame in frames([&std::mem::take(&mut self.to_sender)[..]]).unwrap() {
            let Frame::Control(_, performative) = frame else { panic!("{frame:?}") };
            match *performative {
                Performative::Flow(flow) => {
                    self.limit = flow.delivery_count.unwrap().wrapping_add(flow.link_credit.unwrap())
                }
                Performative::Disposition(Disposition { first, last, state, .. }) => {
                    let accepted = matches!(state, Some(DeliveryState::Accepted(_)));
                    (first..=last.unwrap()).for_each(|id| assert_eq!(self.open.remove(&id), Some(Some(accepted))));
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn each_delivery_is_settled_once_and_all_credit_returns(window in 1..20_u32, before_wrap in 0..40_u32, moves in moves()) {
        let start = u32::MAX - before_wrap;
        let mut link = Inbound::new(0, LIMIT, true);
        link.on_attach(&Attach { initial_delivery_count: Some(start), ..crate::amqp::attach("", 0, Role::Sender) });
        let (to_link, to_sender, open, expected, undecided) = Default::default();
        let mut world =
            World { window, link, to_link, to_sender, count: start, limit: start, next_id: start, open, expected, undecided };
        moves.iter().for_each(|step| world.play(step));
        while !world.to_link.is_empty() {
            world.play(&Move::LinkReads);
        }
        world.play(&Move::Judge { which: 0, accept: true });
        world.play(&Move::SenderReads);
        prop_assert!(world.open.is_empty() && world.expected.is_empty());
        prop_assert_eq!(distance(world.count, world.limit), window);
    }
}
