//! What a subscriber does of its own accord: attach, grant credit, drain, leave, and give up on a silent server.

use std::time::Duration;

use tokio::time::Instant;

use super::{Desired, Subscriber};
use crate::amqp::Broken;
use crate::source::Shared;
use crate::source::allowance::Tap;
use crate::source::link::{Link, Phase, Wire};
use crate::source::sessions::{Exit, NoRoom, Owner};
use crate::source::stage::{Event, Plan, Task};
use crate::source::subscription::Slot;
use crate::status::FilterPlace;

/// The quiet before a link leaves: for deliveries that are on their way, and for the server to act on our last verdicts.
const LINGER: Duration = Duration::from_millis(100);

/// How long a link that is leaving waits for verdicts. What has none by then is delivered again.
pub const LONGEST_LEAVE: Duration = Duration::from_secs(3);

/// How often it looks whether its stage is saved, or a session has room.
const POLL: Duration = Duration::from_millis(20);

impl Subscriber {
    /// Does what is due, and sets `wake_at`.
    pub fn step(&mut self, shared: &Shared, wire: &mut Wire) -> Result<(), Broken> {
        self.broker = wire.sessions.broker;
        self.wake_at = None;
        for slot in Slot::BOTH {
            self.take_answer(slot, shared);
        }
        while !self.is_orphan()
            && let Some(next) = self.stage.advanced(self.view(shared))
        {
            self.enter(next, shared);
        }
        for slot in Slot::BOTH {
            self.hand_over(slot, shared);
            let due_at = self.steer(slot, shared, wire)?;
            self.wake_by(due_at);
        }
        self.wake_by(self.stage.next_change(Instant::now().into_std()).map(Instant::from_std));
        self.report();
        Ok(())
    }

    fn wake_by(&mut self, time: Option<Instant>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }

    /// `None` if there is to be no link in this slot.
    fn plan(&self, slot: Slot, shared: &Shared) -> Option<Plan<'_>> {
        let is_away = match self.desired {
            _ if self.is_retiring => true,
            Desired::Detach => true,
            Desired::Close => false,
            _ => self.is_orphan(),
        };
        if is_away { None } else { self.stage.plan(slot, self.view(shared)) }
    }

    /// Puts a link to use, once the server's answer to its attach counts.
    fn take_answer(&mut self, slot: Slot, shared: &Shared) {
        let now = Instant::now();
        let attaches = &mut self.attaches[slot as usize];
        let Some(link) = &mut attaches.link else { return };
        if !matches!(link.phase, Phase::Answered { usable_at } if usable_at <= now) {
            return;
        }
        link.phase = Phase::Up { since: now };
        attaches.failure = None;
        let filter = link.attachment.as_ref().and_then(|attachment| attachment.filter.as_ref());
        // A server that has let the wrong events through echoes the same filter again.
        let is_as_before = self.stage.is_sure() && self.status.report().filter_runs_on == Some(FilterPlace::Gateway);
        if !is_as_before {
            self.status.set_filter_place(filter.map(|(_, place)| *place));
        }
        let terminus = link.terminus.clone();
        let keeps_old_filter = link.may_have_old_filter(self.broker);
        self.note(slot, Event::Attached { terminus: &terminus, keeps_old_filter }, shared);
    }

    /// Takes a link's next step. Returns when to look again.
    fn steer(&mut self, slot: Slot, shared: &Shared, wire: &mut Wire) -> Result<Option<Instant>, Broken> {
        let now = Instant::now();
        let timeout = self.settings.timeout;
        let planned = self.plan(slot, shared).map(|plan| plan.task);
        let Some(link) = self.link(slot) else { return Ok(self.attach(slot, shared, wire)) };
        let task = planned.filter(|_| !wire.sessions.is_evicted(link.address));
        let deadline = link.active_at + timeout.0;
        match (link.phase, task) {
            (Phase::Attaching, None) => {
                link.leave(wire);
                self.note(slot, Event::Failed, shared);
            }
            (Phase::Attaching, Some(_)) if deadline <= now => {
                link.leave(wire);
                self.fail(slot, format!("the server did not answer the attach within {timeout}"));
                self.note(slot, Event::Failed, shared);
            }
            (Phase::Attaching, Some(_)) => return Ok(Some(deadline)),
            (Phase::Answered { usable_at }, _) => return Ok(Some(usable_at)),
            (Phase::Up { .. }, None | Some(Task::Close)) => {
                link.grant(0, false, wire);
                link.phase = Phase::Leaving { since: now };
            }
            (Phase::Up { .. }, Some(task)) => return Ok(self.flow(slot, task, shared, wire)),
            (Phase::Leaving { since }, _) => {
                let quiet_at = (link.inbound.unsettled() == 0).then_some(link.active_at + LINGER);
                let leave_at = quiet_at.into_iter().fold(since + LONGEST_LEAVE, Instant::min);
                if leave_at > now {
                    return Ok(Some(leave_at));
                }
                if planned == Some(Task::Close) { link.exit(Exit::Close, wire) } else { link.leave(wire) }
            }
            // It may have to wait for the other links of its session to leave.
            (Phase::Left(_), _) if now < deadline + LONGEST_LEAVE => return Ok(Some(deadline + LONGEST_LEAVE)),
            (Phase::Left(_), _) => {
                let name = &self.settings.name;
                return Err(Broken::Lost(format!("the server did not end the link of {name} within {timeout}")));
            }
        }
        Ok(Some(now))
    }

    fn attach(&mut self, slot: Slot, shared: &Shared, wire: &mut Wire) -> Option<Instant> {
        let now = Instant::now();
        let retry_at = self.attaches[slot as usize].retry_at;
        let Some(plan) = self.plan(slot, shared) else {
            self.attaches[slot as usize].failure = None;
            return None;
        };
        if plan.task == Task::AwaitSave || retry_at > now {
            return Some(retry_at.max(now + POLL));
        }
        let name = slot.link_name(&self.settings.name, plan.named_for);
        let owner = Owner { subscriber: self.index, slot };
        match Link::attach(&name, plan.attach_to, &self.settings, owner, wire) {
            Ok(link) => {
                self.attaches[slot as usize].link = Some(link);
                self.note(slot, Event::AttachSent, shared);
            }
            Err(NoRoom::ForNow) => return Some(now + POLL),
            Err(NoRoom::ServerLimit) => {
                let reason = "the server allows no more links on one connection; move receivers to a second one";
                self.fail(slot, reason.into());
            }
        }
        Some(now)
    }

    /// Keeps the credit right, and sees a drain to its end. Returns when to look again.
    fn flow(&mut self, slot: Slot, task: Task, shared: &Shared, wire: &mut Wire) -> Option<Instant> {
        let now = Instant::now();
        let timeout = self.settings.timeout.0;
        // An operator's drain sees a replacement through first.
        let is_ordered = self.desired == Desired::Drain && !self.stage.is_replacing(&self.wanted);
        let wants_drain = task == Task::Drain || is_ordered;
        let tap = match self.desired {
            Desired::Run => Tap::Open,
            Desired::Drain => Tap::Draining,
            _ => Tap::Shut,
        };
        let link = self.attaches[slot as usize].link.as_mut()?;
        let is_mid_drain = link.inbound.is_draining() && link.inbound.credit() > 0;
        // A server that ignores the drain flag shows that it is empty by its silence.
        let is_silent = is_mid_drain && link.active_at + timeout <= now;
        link.is_drained = wants_drain && (link.is_drained || is_silent);

        let takes_events = matches!(task, Task::Read | Task::Drain) && !link.is_drained;
        let (credit, throttled_until) =
            if takes_events { self.allowance.credit(tap, link.inbound.unsettled()) } else { (0, None) };
        let drains = wants_drain && takes_events;
        // A drain keeps its credit until the server has used it or given it up, unless the operator stops it.
        let keeps_credit = drains && is_mid_drain && (tap != Tap::Shut || credit > 0);
        let differs = credit != link.inbound.credit() || (credit > 0 && drains != link.inbound.is_draining());
        if differs && !keeps_credit {
            link.grant(credit, drains, wire);
        }

        if link.is_drained && link.inbound.unsettled() == 0 {
            link.is_drained = false;
            if is_ordered {
                self.desired = Desired::Drained;
                self.allowance.added = 0;
            }
            self.note(slot, Event::Emptied, shared);
            return Some(now);
        }
        if task == Task::AwaitSave {
            return Some(now + POLL);
        }
        (drains && link.inbound.credit() > 0).then_some(link.active_at + timeout).or(throttled_until)
    }
}
