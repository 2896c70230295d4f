//! One receiver, across attaches: it steers its session towards what the file and the operator want.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Shared;
use super::allowance::{Allowance, Tap};
use super::arrivals::{Arrivals, Attachment};
use super::record::Subscription;
use super::session::{Phase, Session};
use crate::amqp::Broken;
use crate::amqp::frame::{self, Transfer};
use crate::amqp::inbound::{Tag, Verdict};
use crate::amqp::types::definitions::Error;
use crate::amqp::types::performatives::{End, Performative};
use crate::backoff::Backoff;
use crate::config::{Credit, Receiver};
use crate::status::{FilterPlace, ReceiverAction, ReceiverState, ReceiverStatus};

/// The quiet before a detach: for deliveries that are on their way, and for the server to act on our last verdicts.
const LINGER: Duration = Duration::from_millis(100);

/// How long a link that is leaving waits for verdicts. What has none by then is delivered again.
pub const LONGEST_LEAVE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wish {
    Run,
    Pause,
    Drain,
    Drained,
    Detach,
    Close,
}

pub struct Link {
    channel: u16,
    /// An orphan has the defaults, under its name.
    pub settings: Receiver,
    /// `None` for an orphan.
    pipeline: Option<mpsc::UnboundedSender<Arrivals>>,
    status: Arc<ReceiverStatus>,
    wish: Wish,
    /// The durable subscription that the server has under this name.
    remembered: Option<Subscription>,
    /// Whether `remembered`, which the settings replace, has been emptied.
    may_replace: bool,
    allowance: Allowance,
    backoff: Backoff,
    retry_at: Instant,
    /// Why the last attach ended, until one works.
    failure: Option<String>,
    session: Option<Session>,
    /// Whether it is to detach for good, because the gateway stops or its settings have changed.
    pub is_retiring: bool,
    /// When [`Link::step`] has something to do.
    pub wake_at: Option<Instant>,
}

impl Link {
    /// With no `settings` it is an orphan.
    pub fn new(channel: u16, name: &str, settings: Option<&Receiver>, shared: &Shared) -> Self {
        let (record, status, connection) = (shared.recorder.get(), shared.status.receiver(name), &shared.settings);
        let remembered = record.subscriptions.get(&connection.client_id).and_then(|known| known.get(name)).cloned();
        let pipeline = settings.map(|settings| (shared.start_pipeline)(settings, status.clone()));
        let topic = remembered.as_ref().map(|subscription| subscription.topic.clone()).unwrap_or_default();
        let settings =
            settings.cloned().unwrap_or_else(|| Receiver { name: name.into(), topic, ..Receiver::default() });
        status.describe(&settings);
        let wish = match (record.closed.contains(name), record.paused.contains(name)) {
            (true, _) => Wish::Close,
            (_, true) => Wish::Pause,
            _ => Wish::Run,
        };
        let link = Self {
            channel,
            allowance: Allowance::new(&settings),
            settings,
            pipeline,
            status,
            wish,
            remembered,
            may_replace: false,
            backoff: Backoff::new(connection.initial_reconnect_delay.0, connection.max_reconnect_delay.0),
            retry_at: Instant::now(),
            failure: None,
            session: None,
            is_retiring: false,
            wake_at: Some(Instant::now()),
        };
        link.report();
        link
    }

    pub fn is_orphan(&self) -> bool {
        self.pipeline.is_none()
    }

    /// Whether it has no more to do, and can be dropped.
    pub fn is_finished(&self) -> bool {
        self.session.is_none() && (self.is_retiring || (self.is_orphan() && self.remembered.is_none()))
    }

    /// Notes that something happened, so that deadlines start again and the next step is due.
    pub fn touch(&mut self, now: Instant) {
        self.wake_at = Some(now);
        self.session.iter_mut().for_each(|session| session.active_at = now);
    }

    pub fn obey(&mut self, action: ReceiverAction, shared: &Shared) -> Result<(), String> {
        if self.is_orphan() && action != ReceiverAction::Close {
            return Err(format!("{} is no longer in the file, so it can only be closed", self.settings.name));
        }
        self.wish = match (action, self.wish) {
            (ReceiverAction::Pause | ReceiverAction::Drain | ReceiverAction::Detach, Wish::Close) => {
                return Err(format!("{} is closed; attach it first", self.settings.name));
            }
            (ReceiverAction::Credit(more), wish) => {
                if !(self.allowance.is_manual() || matches!(wish, Wish::Pause | Wish::Drained)) {
                    return Err("its credit is automatic; pause it first, or set `credit = \"manual\"`".into());
                }
                self.allowance.added = self.allowance.added.saturating_add(more).min(Credit::MAX);
                wish
            }
            (ReceiverAction::Pause, _) => {
                self.allowance.added = 0;
                Wish::Pause
            }
            (ReceiverAction::Resume | ReceiverAction::Attach, _) => Wish::Run,
            (ReceiverAction::Drain, _) => Wish::Drain,
            (ReceiverAction::Detach, _) => Wish::Detach,
            (ReceiverAction::Close, _) => Wish::Close,
        };
        self.session.iter_mut().for_each(|session| session.is_drained = false);
        (self.retry_at, self.wake_at) = (Instant::now(), Some(Instant::now()));
        self.remember(shared);
        self.report();
        Ok(())
    }

    pub fn on_transfer(&mut self, transfer: Transfer) -> Result<(), Broken> {
        let Some(session) = &mut self.session else { return Ok(()) };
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
        (self.session, self.failure, self.may_replace) = (None, None, false);
        (self.retry_at, self.wake_at) = (Instant::now(), Some(Instant::now()));
        self.report();
    }

    /// Does what is due, and sets `wake_at`.
    pub fn step(&mut self, shared: &Shared, channel_max: u16, out: &mut Vec<u8>) -> Result<(), Broken> {
        self.hand_over(shared);
        let (now, timeout) = (Instant::now(), self.settings.timeout);
        let must_leave = self.is_retiring || self.wish == Wish::Detach;
        let Some(session) = &mut self.session else {
            self.wake_at = self.attach(channel_max, out);
            self.report();
            return Ok(());
        };
        let deadline = session.active_at + timeout.0;
        self.wake_at = Some(now);
        match session.phase {
            Phase::Attaching(Some(usable_at)) if usable_at <= now => {
                session.phase = Phase::Up(now);
                self.attached(shared);
            }
            Phase::Attaching(Some(usable_at)) => self.wake_at = Some(usable_at),
            Phase::Attaching(None) if must_leave => session.end(false, out),
            Phase::Attaching(None) if deadline <= now => {
                session.end(false, out);
                self.fail(&format!("the server did not answer the attach within {timeout}"), None, shared);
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

    fn attach(&mut self, channel_max: u16, out: &mut Vec<u8>) -> Option<Instant> {
        if self.channel > channel_max {
            self.failure =
                Some(format!("the server allows only {} receivers a connection", u32::from(channel_max) + 1));
            return None;
        }
        if self.wants_session() && self.retry_at <= Instant::now() {
            let wanted = Subscription::of(&self.settings);
            let has_business =
                |old: &Subscription| self.wish == Wish::Close || (old.is_replaced_by(&wanted) && !self.may_replace);
            let subscription = self.remembered.clone().filter(has_business).unwrap_or(wanted);
            self.session = Some(Session::begin(self.channel, &self.settings, subscription, out));
        }
        self.wants_session().then_some(self.retry_at)
    }

    /// Whether the session is on a subscription that the settings replace.
    fn is_on_old(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.subscription != Subscription::of(&self.settings))
    }

    fn attached(&mut self, shared: &Shared) {
        let Some(Session { subscription, attachment: Some(attachment), .. }) = &self.session else { return };
        let place = if attachment.filter.is_some() { FilterPlace::Gateway } else { FilterPlace::Server };
        self.status.set_filter_place(subscription.filter.as_ref().map(|_| place));
        self.remembered = Some(subscription.clone()).filter(|subscription| subscription.durable > 0);
        self.may_replace = false;
        if !self.is_on_old() {
            self.failure = None;
        }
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
        let drains = tap == Tap::Draining || (is_on_old && tap == Tap::Open);
        // A server that ignores the drain flag shows that it is empty by its silence.
        session.is_drained |= inbound.is_draining() && inbound.credit() > 0 && deadline <= now;
        let is_done = drains && session.is_drained;
        let (credit, throttled_until) =
            if is_done { (0, None) } else { self.allowance.credit(tap, inbound.unsettled()) };
        let drains = drains && !is_done;
        // A drain keeps its credit until the server has used it or given it up.
        let is_mid_drain = drains && inbound.is_draining() && inbound.credit() > 0;
        if !is_mid_drain && (credit != inbound.credit() || (credit > 0 && drains != inbound.is_draining())) {
            inbound.grant(credit, drains, out);
            session.active_at = now;
        }
        if is_done && inbound.unsettled() == 0 {
            if is_on_old {
                (session.phase, self.may_replace) = (Phase::Leaving(now), true);
            } else {
                (self.wish, self.allowance.added) = (Wish::Drained, 0);
            }
            return Some(now);
        }
        (drains && inbound.credit() > 0).then_some(session.active_at + self.settings.timeout.0).or(throttled_until)
    }

    fn hand_over(&mut self, shared: &Shared) {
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

    fn fail(&mut self, what: &str, error: Option<&Error>, shared: &Shared) {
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
        let is_barred = is_refusal && cause.as_ref().is_some_and(|cause| cause.starts_with("amqp:unauthorized"));
        // The old subscription goes on collecting while the new one is refused, so it is drained again.
        self.may_replace = (is_gone || is_barred) && self.is_on_old();
        let what = if is_refusal && cause.is_some() { "the server refused the attach" } else { what };
        self.failure = Some(cause.map_or(what.into(), |cause| format!("{what}: {cause}")));
        self.retry_at = Instant::now() + self.backoff.fail();
    }

    fn forget(&mut self, shared: &Shared) {
        self.remembered = None;
        self.remember(shared);
    }

    fn remember(&self, shared: &Shared) {
        let name = &self.settings.name;
        shared.recorder.change(|record| {
            let subscriptions = record.subscriptions.entry(shared.settings.client_id.clone()).or_default();
            match &self.remembered {
                Some(subscription) => subscriptions.insert(name.clone(), subscription.clone()),
                None => subscriptions.remove(name),
            };
            let has_left = self.is_orphan() && self.remembered.is_none();
            for (names, wish) in [(&mut record.paused, Wish::Pause), (&mut record.closed, Wish::Close)] {
                _ = if self.wish == wish && !has_left { names.insert(name.clone()) } else { names.remove(name) };
            }
        });
    }

    fn report(&self) {
        use ReceiverState::*;
        let session = self.session.as_ref().filter(|session| matches!(session.phase, Phase::Up(_) | Phase::Leaving(_)));
        let (state, reason) = match (self.wish, session, self.failure.as_deref()) {
            (Wish::Close, None, _) if self.remembered.is_none() => (Closed, None),
            (Wish::Close, _, failure) => (Closing, failure),
            _ if self.is_orphan() => (Orphan, Some("it is no longer in the file; `tapline receiver close` ends it")),
            (wish, None, _) if wish == Wish::Detach || self.is_retiring => (Detached, None),
            (_, _, Some(failure)) => (Retrying, Some(failure)),
            (_, None, None) => (Waiting, None),
            (Wish::Pause, ..) => (Paused, None),
            _ if self.is_on_old() => {
                (Draining, Some("its topic or filter has changed, so the old subscription is emptied"))
            }
            (Wish::Drain, ..) => (Draining, None),
            (Wish::Drained, ..) => (Drained, None),
            _ => (Attached, None),
        };
        self.status.set(state, reason);
        let (credit, unsettled) =
            session.map_or((0, 0), |session| (session.inbound.credit(), session.inbound.unsettled()));
        self.status.update(|counters| (counters.report.credit, counters.report.unsettled) = (credit, unsettled));
    }
}
