//! What a link does about the server's frames and the pipeline's verdicts.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Cover, Link, Wish};
use crate::amqp::Broken;
use crate::amqp::frame::{self, Transfer};
use crate::amqp::inbound::{Tag, Verdict};
use crate::amqp::types::definitions::Error;
use crate::amqp::types::performatives::{End, Performative};
use crate::source::session::{Phase, Session};
use crate::source::{Arrivals, Attachment, Shared};

impl Link {
    pub fn on_transfer(&mut self, transfer: Transfer) -> Result<(), Broken> {
        let Some(session) = &mut self.session else { return Ok(()) };
        session.has_delivered = true;
        session.arrived.extend(session.inbound.on_transfer(transfer)?);
        Ok(())
    }

    pub fn on_control(&mut self, performative: &Performative, shared: &Shared, out: &mut Vec<u8>) {
        let Some(session) = &mut self.session else { return };
        match performative {
            Performative::Begin(begin) => session.inbound.on_begin(begin.next_outgoing_id),
            Performative::Attach(attach) => session.on_attach(attach, &shared.notes),
            Performative::Flow(flow) if !session.is_ending() => {
                session.is_drained |= session.inbound.on_flow(flow, out) && session.inbound.is_draining();
            }
            Performative::Detach(detach) if !session.is_ending() => {
                self.fail("the server detached it", detach.error.as_ref(), shared);
                self.session.iter_mut().for_each(|session| session.end(false, out));
            }
            Performative::End(end) => {
                match session.phase {
                    Phase::Ending { closes: true } => self.forget(shared),
                    Phase::Ending { closes: false } => {}
                    _ => {
                        frame::put(out, self.channel, &End { error: None });
                        self.fail("the server ended its session", end.error.as_ref(), shared);
                    }
                }
                self.hand_over(shared);
                self.session = None;
            }
            _ => {}
        }
    }

    pub fn on_verdicts(&mut self, attachment: &Arc<Attachment>, verdicts: &[(Tag, Verdict)], out: &mut Vec<u8>) {
        let is_current = |session: &&mut Session| {
            !session.is_ending() && session.attachment.as_ref().is_some_and(|current| Arc::ptr_eq(current, attachment))
        };
        if let Some(session) = self.session.as_mut().filter(is_current) {
            session.inbound.settle(verdicts, out);
            let accepted = verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Accept).count();
            self.status.count(|counts| counts.accepted += accepted as u64);
            self.touch(Instant::now());
        }
    }

    pub fn on_disconnect(&mut self, shared: &Shared) {
        self.hand_over(shared);
        self.stop_short(shared);
        self.may_ask = true;
        (self.session, self.failure, self.may_replace, self.cover) = (None, None, false, Cover::None);
        self.is_retiring |= self.is_understudy;
        (self.retry_at, self.wake_at) = (Instant::now(), Some(Instant::now()));
        self.report();
    }

    pub(super) fn hand_over(&mut self, shared: &Shared) {
        let Some(Session { arrived, attachment, .. }) = &mut self.session else { return };
        let (Some(attachment), Some(pipeline), false) = (attachment, &self.pipeline, arrived.is_empty()) else {
            return arrived.clear();
        };
        let deliveries = std::mem::replace(arrived, Vec::with_capacity(arrived.len()));
        self.allowance.spend(deliveries.len() as u64, deliveries.iter().map(|delivery| delivery.size).sum());
        self.status.update(|counters| counters.received(deliveries.len()));
        let hold = shared.budget.hold(&deliveries).owned_by(&shared.share, &shared.notes);
        _ = pipeline.send(Arrivals { attachment: attachment.clone(), deliveries, hold });
    }

    pub(super) fn fail(&mut self, what: &str, error: Option<&Error>, shared: &Shared) {
        if self.take_answer(shared) {
            return;
        }
        let phase = self.session.as_ref().map(|session| session.phase);
        let cause = error.map(|error| shared.explain(Some(error)));
        if let Some(Phase::Up(since)) = phase {
            self.backoff.reset_if_stable(since.elapsed());
        }
        let is_refusal = matches!(phase, Some(Phase::Attaching(_)));
        let is_gone = is_refusal && cause.as_ref().is_some_and(|cause| cause.starts_with("amqp:not-found"));
        if is_gone && self.wish == Wish::Close {
            return self.forget(shared);
        }
        if is_refusal && cause.is_some() {
            self.withdraw_replacement(shared);
        }
        self.end_cover();
        let is_barred = is_refusal && cause.as_ref().is_some_and(|cause| cause.starts_with(crate::amqp::UNAUTHORIZED));
        // The old subscription goes on collecting while the new one is refused, so it is drained again.
        self.may_replace = (is_gone || is_barred) && self.is_on_old();
        let what = if is_refusal && cause.is_some() { "the server refused the attach" } else { what };
        self.failure = Some(cause.map_or(what.into(), |cause| format!("{what}: {cause}")));
        self.retry_at = Instant::now() + self.backoff.fail();
    }
}
