//! One receiver, across attaches: what the file and the operator want of it, and what it remembers.

mod react;
mod replace;
mod steer;
mod understudy;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::allowance::Allowance;
use super::record::Subscription;
use super::session::{Phase, Session};
use super::{Arrivals, Shared};
use crate::backoff::Backoff;
use crate::config::{Credit, Receiver};
use crate::status::{ReceiverAction, ReceiverState, ReceiverStatus};
pub use steer::LONGEST_LEAVE;
pub use understudy::Cover;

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
    pub channel: u16,
    /// An orphan has the defaults, under its name.
    pub settings: Receiver,
    /// `None` for an orphan.
    pipeline: Option<mpsc::UnboundedSender<Arrivals>>,
    status: Arc<ReceiverStatus>,
    wish: Wish,
    /// The subscription that the settings ask for.
    wanted: Subscription,
    /// The durable subscription that the server has under this name.
    remembered: Option<Subscription>,
    /// Whether `remembered`, which the settings replace, has been emptied.
    may_replace: bool,
    /// What the server may have instead, until it has answered the attach that replaces that.
    replaced: Option<Subscription>,
    /// Whether an attach may have gone unanswered since the server was last asked.
    may_ask: bool,
    pub cover: Cover,
    pub is_understudy: bool,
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
        let pipeline = settings.map(|settings| (shared.start_pipeline)(settings, shared.status.receiver(name)));
        let settings = settings.cloned().unwrap_or_else(|| Receiver { name: name.into(), ..Receiver::default() });
        Self::with(channel, settings, pipeline, shared)
    }

    fn with(
        channel: u16,
        mut settings: Receiver,
        pipeline: Option<mpsc::UnboundedSender<Arrivals>>,
        shared: &Shared,
    ) -> Self {
        let (name, connection) = (&settings.name.clone(), &shared.settings);
        let (record, status) = (shared.recorder.get(), shared.status.receiver(name));
        let remembered = record.subscriptions.get(&connection.client_id).and_then(|known| known.get(name)).cloned();
        if let (None, Some(subscription)) = (&pipeline, &remembered) {
            settings.topic.clone_from(&subscription.topic);
        }
        status.describe(&settings);
        let wish = match (record.closed.contains(name), record.paused.contains(name)) {
            (true, _) => Wish::Close,
            (_, true) => Wish::Pause,
            _ => Wish::Run,
        };
        let link = Self {
            channel,
            allowance: Allowance::new(&settings),
            wanted: Subscription::of(&settings),
            settings,
            pipeline,
            status,
            wish,
            remembered,
            may_replace: false,
            replaced: record.replaced.get(name).cloned(),
            may_ask: true,
            cover: Cover::None,
            is_understudy: false,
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

    pub fn retire(&mut self) {
        if !std::mem::replace(&mut self.is_retiring, true) {
            self.wake_at = Some(Instant::now());
        }
    }

    /// Notes that something happened, so that deadlines start again and the next step is due.
    pub fn touch(&mut self, now: Instant) {
        self.wake_at = Some(now);
        self.restart_deadlines(now);
    }

    pub fn restart_deadlines(&mut self, now: Instant) {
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

    /// Whether the session is on a subscription that the settings replace.
    fn is_on_old(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.subscription != self.wanted)
    }

    fn forget(&mut self, shared: &Shared) {
        (self.remembered, self.replaced) = (None, None);
        self.remember(shared);
    }

    fn remember(&self, shared: &Shared) {
        let name = &self.settings.name;
        shared.recorder.change(|record| {
            record.hosts = shared.settings.endpoints.iter().map(ToString::to_string).collect();
            let subscriptions = record.subscriptions.entry(shared.settings.client_id.clone()).or_default();
            for (known, subscription) in [(subscriptions, &self.remembered), (&mut record.replaced, &self.replaced)] {
                match subscription {
                    Some(subscription) => known.insert(name.clone(), subscription.clone()),
                    None => known.remove(name),
                };
            }
            // A drain or a detach ends with a restart, and leaves a pause as it was.
            if matches!(self.wish, Wish::Run | Wish::Pause | Wish::Close) {
                for (names, wish) in [(&mut record.paused, Wish::Pause), (&mut record.closed, Wish::Close)] {
                    _ = if self.wish == wish { names.insert(name.clone()) } else { names.remove(name) };
                }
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
            _ if self.is_on_old() && self.allowance.is_manual() => (
                Draining,
                Some("its topic or filter has changed; `tapline receiver drain` empties the old subscription"),
            ),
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
