//! What a subscriber does about the server's frames and the pipeline's verdicts.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Desired, Subscriber};
use crate::amqp::frame::Transfer;
use crate::amqp::inbound::{Tag, Verdict};
use crate::amqp::types::definitions::Error;
use crate::amqp::types::performatives::{Attach, Flow};
use crate::amqp::{Broken, Cause, selector};
use crate::source::link::{Link, Node, Phase, Wire};
use crate::source::sessions::Exit;
use crate::source::stage::Event;
use crate::source::subscription::Slot;
use crate::source::{Arrivals, Attachment, Overlap, Shared};

impl Subscriber {
    /// Notes that something happened on a link, so that its deadlines start again and the next step is due.
    pub fn touch(&mut self, slot: Slot, now: Instant) {
        self.wake_at = Some(now);
        if let Some(link) = self.link(slot) {
            link.active_at = now;
        }
    }

    #[inline]
    pub fn on_transfer(&mut self, slot: Slot, transfer: Transfer) -> Result<(), Broken> {
        let Some(link) = self.link(slot) else { return Ok(()) };
        link.is_presettled |= transfer.settled && !transfer.aborted;
        link.arrived.extend(link.inbound.on_transfer(transfer)?);
        Ok(())
    }

    pub fn on_attach(&mut self, slot: Slot, attach: &Attach, shared: &Shared) {
        let broker = self.broker;
        if let Some(link) = self.link(slot) {
            link.on_attach(attach, broker, &shared.notes);
        }
    }

    pub fn on_flow(&mut self, slot: Slot, flow: &Flow, wire: &mut Wire) {
        let Some(link) = self.link(slot).filter(|link| !link.has_left()) else { return };
        let Some(session) = wire.sessions.inbound(link.address) else { return };
        let has_given_up_credit = link.inbound.on_flow(flow, session, wire.out);
        link.is_drained |= has_given_up_credit && link.inbound.is_draining();
    }

    pub fn on_detach(&mut self, slot: Slot, error: Option<&Error>, shared: &Shared, wire: &mut Wire) {
        let Some(link) = self.link(slot) else { return };
        let address = link.address;
        match link.phase {
            Phase::Left(Exit::Close) if error.is_none() => self.note(slot, Event::Closed, shared),
            Phase::Left(Exit::Close) => {
                self.fail(slot, format!("the server did not close the subscription: {}", shared.explain(error)));
            }
            Phase::Left(_) => {}
            _ => {
                self.on_dropped(slot, "the server detached it", error, Event::Refused, shared);
                // The server has let go already, so this answer cannot cost the subscription.
                self.link(slot).into_iter().for_each(|link| link.exit(Exit::Detach, wire));
            }
        }
        if wire.sessions.on_detached(address, wire.out) {
            self.remove_link(slot, shared);
        }
    }

    pub fn on_end(&mut self, slot: Slot, error: Option<&Error>, shared: &Shared) {
        if self.link(slot).is_some_and(|link| !link.has_left()) {
            self.on_dropped(slot, "the server ended its session", error, Event::Failed, shared);
        }
        self.remove_link(slot, shared);
    }

    pub fn on_verdicts(&mut self, attachment: &Arc<Attachment>, verdicts: &[(Tag, Verdict)], wire: &mut Wire) {
        let slot = attachment.owner.slot;
        let is_current = |link: &&mut Link| {
            !link.has_left() && link.attachment.as_ref().is_some_and(|current| Arc::ptr_eq(current, attachment))
        };
        let Some(link) = self.link(slot).filter(is_current) else { return };
        let Some(session) = wire.sessions.inbound(link.address) else { return };
        link.inbound.settle(verdicts, session, wire.out);
        let accepted = verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Accept).count();
        self.status.count(|counts| counts.accepted += accepted as u64);
        self.touch(slot, Instant::now());
    }

    pub fn on_disconnect(&mut self, shared: &Shared) {
        for slot in Slot::BOTH {
            self.remove_link(slot, shared);
            self.attaches[slot as usize].failure = None;
            self.attaches[slot as usize].retry_at = Instant::now();
        }
        let stage = self.stage.after_disconnect();
        if stage != self.stage {
            self.enter(stage, shared);
        }
        self.wake();
        self.report();
    }

    /// Hosts need not share their subscriptions, so this one may have missed a change of filter.
    pub fn on_other_host(&mut self, shared: &Shared) {
        if let Some(stage) = self.stage.on_other_host() {
            self.enter(stage, shared);
        }
    }

    /// Gives the pipeline what has arrived on a link.
    pub(super) fn hand_over(&mut self, slot: Slot, shared: &Shared) {
        let Some(link) = &mut self.attaches[slot as usize].link else { return };
        if link.arrived.is_empty() {
            return;
        }
        let deliveries = link.take_arrived(self.broker);
        self.is_presettled = link.is_presettled;
        let node = link.node;
        let (Some(attachment), Some(pipeline)) = (link.attachment.clone(), &self.pipeline) else { return };
        let count = deliveries.len();
        self.allowance.spend(count as u64, deliveries.iter().map(|delivery| delivery.size).sum());
        self.status.update(|counters| counters.received(count));
        let hold = shared.budget.hold(&deliveries).owned_by(&shared.share, &shared.notes);
        let overlap = self.overlap(slot, node);
        _ = pipeline.send(Arrivals { attachment, deliveries, overlap, hold });
    }

    fn overlap(&self, slot: Slot, node: Node) -> Option<Overlap> {
        // A queue gives each event to one link only.
        let (handover, side) = self.stage.overlap(slot).filter(|_| node != Node::Queue)?;
        let successor = self.attaches[slot.other() as usize].link.as_ref().and_then(|link| link.attachment.clone());
        Some(Overlap { handover, side, successor })
    }

    fn remove_link(&mut self, slot: Slot, shared: &Shared) {
        self.hand_over(slot, shared);
        self.attaches[slot as usize].link = None;
    }

    /// For a link that the server has ended. `refusal` is what that means if it was still attaching.
    fn on_dropped(&mut self, slot: Slot, what: &str, error: Option<&Error>, refusal: Event, shared: &Shared) {
        let attaches = &mut self.attaches[slot as usize];
        let Some(link) = &attaches.link else { return };
        let is_attaching = matches!(link.phase, Phase::Attaching | Phase::Answered { .. });
        if let Phase::Up { since } = link.phase {
            attaches.backoff.reset_if_stable(since.elapsed());
        }
        let cause = Cause::of(error);
        let advice = if link.terminus.filter.is_some() { selector::advice(cause) } else { "" };
        match (is_attaching, error) {
            (true, Some(_)) if cause == Cause::NotFound && self.desired == Desired::Close => {
                self.note(slot, Event::Closed, shared);
            }
            (true, Some(_)) => {
                self.fail(slot, format!("the server refused the attach: {}{advice}", shared.explain(error)));
                self.note(slot, refusal, shared);
            }
            (true, None) => {
                self.fail(slot, what.into());
                self.note(slot, Event::Failed, shared);
            }
            (false, Some(_)) => self.fail(slot, format!("{what}: {}", shared.explain(error))),
            (false, None) => self.fail(slot, what.into()),
        }
    }

    pub(super) fn fail(&mut self, slot: Slot, reason: String) {
        let attaches = &mut self.attaches[slot as usize];
        attaches.failure = Some(reason);
        attaches.retry_at = Instant::now() + attaches.backoff.fail();
    }
}
