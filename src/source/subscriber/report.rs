//! A subscriber's state, in an operator's words.

use std::borrow::Cow;

use tokio::time::Instant;

use super::{Desired, Subscriber};
use crate::config::Qos;
use crate::source::link::{Link, Node, Phase};
use crate::source::stage::Stage;
use crate::source::subscription::Slot;
use crate::status::ReceiverState;

const ORPHAN: &str = "it is no longer in the file; `tapline receiver close` ends it";
const IN_DOUBT: &str = "the server may hold an older filter under its name";
const REPLACING: &str = "its subscription is being replaced, and the old one is emptied first";
const AWAITING_DRAIN: &str = "its subscription is to be replaced; `tapline receiver drain` empties the old one";

const PRESETTLED: &str = "the server sends events already settled, so the delivery guarantee does not hold: \
    a crash or a lost connection loses those that are on their way. Have the server send them unsettled";
const STREAM: &str = "the source is a stream, which keeps no place for this receiver, so the delivery guarantee \
    does not hold: what is published while it is away is missed. Receive from a queue";

impl Subscriber {
    pub(super) fn report(&self) {
        let (state, reason) = self.state();
        self.status.set(state, reason.as_deref());
        self.status.set_shortfall(self.shortfall().as_deref());
        let credit = self.links_in_use().map(|link| link.inbound.credit()).sum();
        let unsettled = self.links_in_use().map(|link| link.inbound.unsettled()).sum();
        self.status.update(|counters| {
            counters.report.credit = credit;
            counters.report.unsettled = unsettled;
        });
    }

    fn links_in_use(&self) -> impl Iterator<Item = &Link> {
        self.links().filter(|link| matches!(link.phase, Phase::Up { .. } | Phase::Leaving { .. }))
    }

    fn failure(&self) -> Option<&str> {
        self.attaches.iter().find_map(|attaches| attaches.failure.as_deref())
    }

    fn is_main_up(&self) -> bool {
        self.attaches[Slot::Main as usize].link.as_ref().is_some_and(Link::is_up)
    }

    fn has_bypassed_old(&self) -> bool {
        self.stage.has_bypassed_old(Instant::now().into_std())
    }

    fn state(&self) -> (ReceiverState, Option<Cow<'_, str>>) {
        use ReceiverState::*;
        let is_linked = self.links_in_use().next().is_some();
        let is_replacing = self.stage.is_replacing(&self.wanted);
        let is_only_in_doubt = self.stage.is_only_in_doubt(&self.wanted);
        match (self.desired, self.failure()) {
            (Desired::Close, _) if !is_linked && self.stage == Stage::Absent => (Closed, None),
            (Desired::Close, failure) => (Closing, failure.map(|failure| self.with_way_out(failure).into())),
            _ if self.is_orphan() => (Orphan, Some(ORPHAN.into())),
            (desired, _) if !is_linked && (desired == Desired::Detach || self.is_retiring) => (Detached, None),
            _ if self.has_bypassed_old() => (Draining, None),
            (Desired::Run, Some(failure)) if is_only_in_doubt && self.is_main_up() => {
                (Attached, Some(format!("{IN_DOUBT}, and the subscription cannot be made anew: {failure}").into()))
            }
            (_, Some(failure)) => (Retrying, Some(self.with_context(failure))),
            _ if !is_linked => (Waiting, None),
            (Desired::Pause, _) => (Paused, None),
            (Desired::Run, _) if is_only_in_doubt && self.allowance.is_manual() => {
                (Attached, Some(format!("{IN_DOUBT}; `tapline receiver drain` makes the subscription anew").into()))
            }
            (Desired::Run, _) if is_replacing && self.allowance.is_manual() => (Draining, Some(AWAITING_DRAIN.into())),
            (Desired::Run, _) if is_replacing && self.is_new => {
                (Waiting, Some(format!("{IN_DOUBT}, so the subscription is made anew").into()))
            }
            (Desired::Run | Desired::Drain, _) if is_replacing => (Draining, Some(REPLACING.into())),
            (Desired::Drain, _) => (Draining, None),
            (Desired::Drained, _) => (Drained, None),
            _ => (Attached, None),
        }
    }

    fn with_context<'a>(&self, failure: &'a str) -> Cow<'a, str> {
        let is_spare_failing = self.attaches[Slot::Spare as usize].failure.as_deref() == Some(failure);
        match self.stage {
            Stage::Opening { .. } if is_spare_failing => {
                format!("{failure}. The old subscription stays in use until the server takes the new one").into()
            }
            Stage::Closing { .. } if is_spare_failing => self.with_way_out(failure).into(),
            _ => failure.into(),
        }
    }

    fn with_way_out(&self, failure: &str) -> String {
        format!("{failure}. It is tried again, until `tapline receiver abandon {}` gives it up", self.settings.name)
    }

    /// How the server keeps this receiver from getting every event.
    fn shortfall(&self) -> Option<Cow<'_, str>> {
        if self.has_bypassed_old() {
            let failure = self.with_way_out(self.failure().unwrap_or("the server has not answered"));
            return Some(
                format!("new events flow, but those in the old subscription are out of reach: {failure}").into(),
            );
        }
        if self.settings.qos == Qos::BestEffort {
            return None;
        }
        if self.is_presettled || self.links_in_use().any(|link| link.is_presettled) {
            return Some(PRESETTLED.into());
        }
        let is_on_stream = self.links_in_use().any(|link| link.node == Node::Stream && link.terminus.is_durable());
        is_on_stream.then_some(STREAM.into())
    }
}
