//! One receiver on one connection, across attaches: what the file and the operator want of it, and its links.

mod react;
mod report;
mod steer;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::allowance::Allowance;
use super::link::Link;
use super::record::Version;
use super::stage::{Event, Stage, View};
use super::subscription::{Slot, Terminus};
use super::{Arrivals, Shared};
use crate::amqp::broker::Broker;
use crate::backoff::Backoff;
use crate::config::{Credit, Receiver};
use crate::status::{ReceiverAction, ReceiverStatus};
pub use steer::LONGEST_LEAVE;

/// How long a broker is given to show an event that it has routed. qpidd does both in one step.
const ROUTING_TIME: Duration = Duration::from_secs(3);
const QPIDD_ROUTING_TIME: Duration = Duration::from_secs(1);

/// What the operator last asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Desired {
    Run,
    Pause,
    Drain,
    Drained,
    Detach,
    Close,
}

/// The attaches under one of its two link names.
struct Attaches {
    link: Option<Link>,
    backoff: Backoff,
    retry_at: Instant,
    /// Why the last attach ended, until one works.
    failure: Option<String>,
}

pub struct Subscriber {
    /// Its place among the connection's subscribers.
    index: usize,
    /// An orphan has the defaults, under its name.
    pub settings: Receiver,
    /// `None` for an orphan.
    pipeline: Option<mpsc::UnboundedSender<Arrivals>>,
    status: Arc<ReceiverStatus>,
    desired: Desired,
    /// What the settings ask for.
    wanted: Terminus,
    stage: Stage,
    /// The version of the record that has this stage.
    stage_version: Version,
    /// Whether it has yet to have a subscription that is known to collect the right events.
    is_new: bool,
    /// By slot.
    attaches: [Attaches; 2],
    allowance: Allowance,
    broker: Broker,
    /// Whether the last events came settled. It outlasts their link, since the end of that is what loses events.
    is_presettled: bool,
    /// Whether it is to leave for good, because the gateway stops or its settings have changed.
    is_retiring: bool,
    /// When [`Subscriber::step`] has something to do.
    pub wake_at: Option<Instant>,
}

impl Subscriber {
    /// With no `settings` it is an orphan.
    pub fn new(index: usize, name: &str, settings: Option<&Receiver>, shared: &Shared) -> Self {
        let connection = &shared.settings;
        let status = shared.status.receiver(name);
        let pipeline = settings.map(|settings| (shared.start_pipeline)(settings, status.clone()));

        let stage_version = shared.recorder.version();
        let record = shared.recorder.get();
        let stage = record.stage(&connection.client_id, name).map(Stage::after_disconnect).unwrap_or_default();
        let desired = if record.closed.contains(name) {
            Desired::Close
        } else if record.paused.contains(name) {
            Desired::Pause
        } else {
            Desired::Run
        };

        let settings = settings.cloned().unwrap_or_else(|| Receiver {
            name: name.into(),
            topic: stage.current().map(|current| current.terminus.topic.clone()).unwrap_or_default(),
            ..Receiver::default()
        });
        status.describe(&settings);
        let attaches = Slot::BOTH.map(|_| Attaches {
            link: None,
            backoff: Backoff::new(connection.initial_reconnect_delay.0, connection.max_reconnect_delay.0),
            retry_at: Instant::now(),
            failure: None,
        });
        let subscriber = Self {
            index,
            allowance: Allowance::new(&settings),
            wanted: Terminus::of(&settings),
            settings,
            pipeline,
            status,
            desired,
            is_new: stage == Stage::Absent,
            stage,
            stage_version,
            attaches,
            broker: Broker::default(),
            is_presettled: false,
            is_retiring: false,
            wake_at: Some(Instant::now()),
        };
        subscriber.report();
        subscriber
    }

    pub fn is_orphan(&self) -> bool {
        self.pipeline.is_none()
    }

    /// Whether it has no more to do, and can be dropped.
    pub fn is_finished(&self) -> bool {
        self.links().next().is_none() && (self.is_retiring || (self.is_orphan() && self.stage == Stage::Absent))
    }

    pub fn retire(&mut self) {
        self.is_retiring = true;
        self.wake();
    }

    pub fn wake(&mut self) {
        self.wake_at = Some(Instant::now());
    }

    pub fn restart_deadlines(&mut self, now: Instant) {
        for link in self.attaches.iter_mut().filter_map(|attaches| attaches.link.as_mut()) {
            link.active_at = now;
        }
    }

    pub fn obey(&mut self, action: ReceiverAction, shared: &Shared) -> Result<(), String> {
        if self.is_orphan() && !matches!(action, ReceiverAction::Close | ReceiverAction::Abandon) {
            return Err(format!("{} is no longer in the file, so it can only be closed", self.settings.name));
        }
        self.desired = match (action, self.desired) {
            (ReceiverAction::Pause | ReceiverAction::Drain | ReceiverAction::Detach, Desired::Close) => {
                return Err(format!("{} is closed; attach it first", self.settings.name));
            }
            (ReceiverAction::Credit(more), desired) => {
                if !(self.allowance.is_manual() || matches!(desired, Desired::Pause | Desired::Drained)) {
                    return Err("its credit is automatic; pause it first, or set `credit = \"manual\"`".into());
                }
                self.allowance.added = self.allowance.added.saturating_add(more).min(Credit::MAX);
                desired
            }
            (ReceiverAction::Abandon, desired) => {
                self.stage = self.abandoned(shared).ok_or("it has no old subscription that the server refuses")?;
                desired
            }
            (ReceiverAction::Pause, _) => {
                self.allowance.added = 0;
                Desired::Pause
            }
            (ReceiverAction::Resume | ReceiverAction::Attach, _) => Desired::Run,
            (ReceiverAction::Drain, _) => Desired::Drain,
            (ReceiverAction::Detach, _) => Desired::Detach,
            (ReceiverAction::Close, _) => Desired::Close,
        };
        for attaches in &mut self.attaches {
            attaches.retry_at = Instant::now();
            if let Some(link) = &mut attaches.link {
                link.is_drained = false;
            }
        }
        self.wake();
        self.save(shared);
        self.report();
        Ok(())
    }

    /// The stage without a subscription whose attach keeps failing, if one can be given up.
    fn abandoned(&self, shared: &Shared) -> Option<Stage> {
        let mut failing = Slot::BOTH.into_iter().filter(|&slot| self.attaches[slot as usize].failure.is_some());
        failing.find_map(|slot| self.stage.abandoned(slot, self.view(shared)))
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        self.attaches.iter().filter_map(|attaches| attaches.link.as_ref())
    }

    fn link(&mut self, slot: Slot) -> Option<&mut Link> {
        self.attaches[slot as usize].link.as_mut()
    }

    /// Whether it would take an event now.
    fn is_reading(&self) -> bool {
        match self.desired {
            _ if self.is_retiring || self.is_orphan() => false,
            Desired::Drain => true,
            Desired::Run if !self.allowance.is_manual() => true,
            // A few events cannot end a handover, and a mere doubt is no reason to have the server keep all twice.
            _ if self.stage.is_only_in_doubt(&self.wanted) => false,
            Desired::Run | Desired::Pause | Desired::Drained => self.allowance.added > 0,
            Desired::Detach | Desired::Close => false,
        }
    }

    fn view(&self, shared: &Shared) -> View<'_> {
        View {
            wanted: (self.desired != Desired::Close).then_some(&self.wanted),
            is_reading: self.is_reading(),
            is_saved: shared.recorder.has_saved(self.stage_version),
            is_attached: self.attaches.each_ref().map(|attaches| attaches.link.as_ref().is_some_and(Link::is_up)),
            routing_time: if self.broker == Broker::Qpidd { QPIDD_ROUTING_TIME } else { ROUTING_TIME },
            now: Instant::now().into_std(),
        }
    }

    /// Moves the stage on by what has happened on a link.
    fn note(&mut self, slot: Slot, event: Event, shared: &Shared) {
        if let Some(next) = self.stage.after(slot, event, self.view(shared)) {
            self.enter(next, shared);
        }
    }

    fn enter(&mut self, stage: Stage, shared: &Shared) {
        self.stage = stage;
        self.is_new &= self.stage == Stage::Absent || self.stage.is_replacing(&self.wanted);
        self.wake();
        self.save(shared);
    }

    fn save(&mut self, shared: &Shared) {
        let name = &self.settings.name;
        self.stage_version = shared.recorder.change(|record| {
            record.hosts = shared.settings.endpoints.iter().map(ToString::to_string).collect();
            record.set_stage(&shared.settings.client_id, name, &self.stage);
            // A drain or a detach ends with a restart, and leaves a pause as it was.
            if matches!(self.desired, Desired::Run | Desired::Pause | Desired::Close) {
                for (names, state) in [(&mut record.paused, Desired::Pause), (&mut record.closed, Desired::Close)] {
                    _ = if self.desired == state { names.insert(name.clone()) } else { names.remove(name) };
                }
            }
        });
    }
}
