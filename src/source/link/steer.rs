//! What a link does of its own accord: attach, grant credit, drain, leave, and give up on a silent server.

use std::time::Duration;

use tokio::time::Instant;

use super::{Cover, Link, Wish};
use crate::amqp::Broken;
use crate::source::Shared;
use crate::source::allowance::Tap;
use crate::source::record::Subscription;
use crate::source::session::{Phase, Session};
use crate::status::FilterPlace;

/// The quiet before a detach: for deliveries that are on their way, and for the server to act on our last verdicts.
const LINGER: Duration = Duration::from_millis(100);

/// How long a link that is leaving waits for verdicts. What has none by then is delivered again.
pub const LONGEST_LEAVE: Duration = Duration::from_secs(3);

const SAVE_POLL: Duration = Duration::from_millis(10);

/// With no understudy, an old subscription is drained until a drain brings nothing, or this many times.
const MOST_DRAINS: u32 = 100;

impl Link {
    /// Does what is due, and sets `wake_at`.
    pub fn step(&mut self, shared: &Shared, channel_max: u16, out: &mut Vec<u8>) -> Result<(), Broken> {
        self.hand_over(shared);
        let (now, timeout) = (Instant::now(), self.settings.timeout);
        let must_leave = self.is_retiring || self.wish == Wish::Detach;
        let Some(session) = &mut self.session else {
            self.wake_at = self.attach(shared, channel_max, out);
            self.report();
            return Ok(());
        };
        let deadline = session.active_at + timeout.0;
        self.wake_at = Some(now);
        match session.phase {
            Phase::Attaching(Some(usable_at)) if usable_at <= now && session.is_question => {
                session.end(false, out);
                self.take_answer(shared);
            }
            Phase::Attaching(Some(usable_at)) if usable_at <= now => {
                session.phase = Phase::Up(now);
                self.attached(shared);
            }
            Phase::Attaching(Some(usable_at)) => self.wake_at = Some(usable_at),
            Phase::Attaching(None) if must_leave && self.replaced.is_none() => session.end(false, out),
            Phase::Attaching(None) if deadline <= now => {
                session.end(false, out);
                let was_question = session.is_question;
                self.fail(&format!("the server did not answer the attach within {timeout}"), None, shared);
                self.may_ask = !was_question;
            }
            Phase::Up(_) if must_leave || self.wish == Wish::Close => {
                session.inbound.grant(0, false, out);
                (session.phase, session.active_at) = (Phase::Leaving(now), now);
            }
            Phase::Up(_) => self.wake_at = self.flow(deadline, out),
            Phase::Leaving(since) => {
                let quiet_at = (session.inbound.unsettled() == 0).then_some(session.active_at + LINGER);
                let leave_at = quiet_at.into_iter().fold(since + LONGEST_LEAVE, Instant::min);
                if leave_at <= now { session.end(self.wish == Wish::Close, out) } else { self.wake_at = Some(leave_at) }
            }
            Phase::Ending { .. } if deadline <= now => {
                let name = &self.settings.name;
                return Err(Broken::Lost(format!("the server did not end the session of {name} within {timeout}")));
            }
            Phase::Attaching(None) | Phase::Ending { .. } => self.wake_at = Some(deadline),
        }
        self.report();
        Ok(())
    }

    fn wants_session(&self) -> bool {
        match self.wish {
            _ if self.is_retiring => false,
            Wish::Close => self.remembered.is_some(),
            Wish::Detach => false,
            _ => !self.is_orphan(),
        }
    }

    fn attach(&mut self, shared: &Shared, channel_max: u16, out: &mut Vec<u8>) -> Option<Instant> {
        if self.channel > channel_max {
            self.failure =
                Some(format!("the server allows only {} receivers a connection", u32::from(channel_max) + 1));
            return None;
        }
        if !self.wants_session() {
            self.stop_short(shared);
            return None;
        }
        if self.retry_at <= Instant::now() {
            self.announce_replacement(shared);
            if self.may_replace && !shared.recorder.is_saved() {
                return Some(Instant::now() + SAVE_POLL);
            }
            let has_business = |old: &Subscription| {
                self.wish == Wish::Close || (old.is_replaced_by(&self.wanted) && !self.may_replace)
            };
            let subscription = self.remembered.clone().filter(has_business).unwrap_or_else(|| self.wanted.clone());
            let is_question = self.replaced.is_some() && self.may_ask;
            self.session = Some(Session::begin(self.channel, &self.settings, subscription, is_question, out));
        }
        Some(self.retry_at)
    }

    fn attached(&mut self, shared: &Shared) {
        let Some(Session { subscription, attachment: Some(attachment), .. }) = &self.session else { return };
        let place = if attachment.filter.is_some() { FilterPlace::Gateway } else { FilterPlace::Server };
        self.status.set_filter_place(subscription.filter.as_ref().map(|_| place));
        self.remembered = Some(subscription.clone()).filter(|subscription| subscription.durable > 0);
        (self.may_replace, self.replaced) = (false, None);
        if !self.is_on_old() {
            self.failure = None;
        }
        self.end_cover();
        self.remember(shared);
    }

    /// Keeps the credit right, and sees a drain to its end. Returns when to look again.
    fn flow(&mut self, deadline: Instant, out: &mut Vec<u8>) -> Option<Instant> {
        let (now, is_on_old) = (Instant::now(), self.is_on_old());
        let session = self.session.as_mut()?;
        let (inbound, tap) = (
            &mut session.inbound,
            match self.wish {
                Wish::Run => Tap::Open,
                Wish::Drain => Tap::Draining,
                _ => Tap::Shut,
            },
        );
        // What the understudy has comes first.
        let is_waiting = self.cover == Cover::Ending;
        let drains = !is_waiting && (tap == Tap::Draining || (is_on_old && tap == Tap::Open));
        // A server that ignores the drain flag shows that it is empty by its silence.
        session.is_drained |= inbound.is_draining() && inbound.credit() > 0 && deadline <= now;
        let is_done = drains && session.is_drained;
        let (credit, throttled_until) =
            if is_done || is_waiting { (0, None) } else { self.allowance.credit(tap, inbound.unsettled()) };
        let drains = drains && !is_done;
        // A drain keeps its credit until the server has used it or given it up.
        let is_mid_drain = drains && inbound.is_draining() && inbound.credit() > 0;
        if !is_mid_drain && (credit != inbound.credit() || (credit > 0 && drains != inbound.is_draining())) {
            inbound.grant(credit, drains, out);
            session.active_at = now;
        }
        if is_done && inbound.unsettled() == 0 {
            if !is_on_old {
                (self.wish, self.allowance.added) = (Wish::Drained, 0);
                self.is_retiring |= self.is_understudy;
            } else if matches!(self.cover, Cover::None | Cover::Wanted) {
                self.cover = Cover::Wanted;
                return None;
            } else if self.cover == Cover::Refused
                && std::mem::take(&mut session.has_delivered)
                && session.fruitful_drains < MOST_DRAINS
            {
                // More may have come while those were stored, and would be lost with the subscription.
                (session.is_drained, session.fruitful_drains) = (false, session.fruitful_drains + 1);
            } else {
                self.may_replace = true;
                session.end(false, out);
            }
            return Some(now);
        }
        (drains && inbound.credit() > 0).then_some(session.active_at + self.settings.timeout.0).or(throttled_until)
    }
}
