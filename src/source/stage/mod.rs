//! Which subscriptions a receiver has on the server, and how one replaces another with no loss. It does no I/O.
//!
//! Brokers disagree on what an attach with another filter does: qpidd keeps the old filter, and others drop the
//! backlog. So tapline never sends one. It hands over to a second durable subscription instead: it opens the new one,
//! empties the old one, and only then closes that. A replacement is two handovers, from the receiver's own name to
//! a spare name and back.
//!
//! ```text
//! Absent ─▶ Steady ─▶ Opening ─▶ Overlapping ─▶ Closing ─▶ CatchingUp ─▶ Steady
//! ```
//!
//! A stage is saved before any step that cannot be undone, and every step can be taken twice. So after a cut or a
//! crash the work goes on from the saved stage, while one of the two subscriptions has been collecting.

#[cfg(test)]
mod model;
mod plan;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::subscription::{Slot, Subscription, Terminus, Trust};
pub use plan::{Plan, Task};

/// How long new events wait for an old subscription that cannot be attached, so as to keep their order.
const ORDER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
pub enum Stage {
    /// We know of no subscription.
    #[default]
    Absent,
    Steady {
        current: Subscription,
    },
    /// The server has yet to confirm the new subscription.
    Opening {
        handover: Handover,
        #[serde(skip)]
        attempt: Attempt,
    },
    /// Both collect, and the old one is being emptied.
    Overlapping {
        handover: Handover,
        #[serde(skip)]
        emptying: Emptying,
    },
    /// The old one has nothing that the new one lacks.
    Closing {
        handover: Handover,
    },
    /// Only the new one is left, and it starts with events that the old one has delivered.
    CatchingUp {
        current: Subscription,
        handover_id: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    id: u64,
    old: Subscription,
    new: Subscription,
}

/// What is known of the attaches to a new subscription. A restart knows nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Attempt {
    /// None was sent, or each was refused. So it does not exist.
    Nothing,
    /// The only one that could have made it awaits its answer.
    Sent,
    /// One went unanswered, so it may have been collecting for long.
    #[default]
    Unknown,
    /// As `Unknown`, and a later one has failed.
    Failing,
}

/// A busy broker can call a subscription empty while events that it has routed there are not yet visible. So it must
/// say so twice, with time between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Emptying {
    #[default]
    FirstDrain,
    Waiting {
        until: Instant,
    },
    LastDrain,
    /// The old subscription cannot be attached. It is kept, and tried again.
    Barred {
        since: Instant,
    },
}

/// Where an event in a handover comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The old subscription, which may have had it before the new one was made.
    Backlog,
    /// The old subscription, since it was first emptied. So the new one was collecting too.
    Old,
    New,
}

/// What the file and the operator want, and how things stand.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// `None` if all is to be closed.
    pub wanted: Option<&'a Terminus>,
    /// Whether the receiver takes events now. A handover does not begin otherwise, since it could not end.
    pub is_reading: bool,
    /// Whether a restart would find this stage.
    pub is_saved: bool,
    /// By slot.
    pub is_attached: [bool; 2],
    /// How long the server may take to show an event that it has routed.
    pub routing_time: Duration,
    pub now: Instant,
}

/// What happened on the link in one slot.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    AttachSent,
    Attached {
        terminus: &'a Terminus,
        /// Whether this server keeps the filter of a subscription that exists, whatever it answers.
        keeps_old_filter: bool,
    },
    /// The server said no to the attach, which tells nothing of a subscription that it has already.
    Refused,
    /// The attach got no clear answer.
    Failed,
    /// A drain found nothing, and all before it is stored.
    Emptied,
    /// The server has ended the subscription.
    Closed,
}

impl Stage {
    /// A subscription that is known only by what it was attached with.
    pub fn unchecked(terminus: Terminus) -> Self {
        Self::Steady { current: Subscription { slot: Slot::Main, terminus, trust: Trust::Unchecked } }
    }

    /// The subscription whose events come next.
    pub fn current(&self) -> Option<&Subscription> {
        match self {
            Self::Absent => None,
            Self::Steady { current } | Self::CatchingUp { current, .. } => Some(current),
            Self::Opening { handover, .. } | Self::Overlapping { handover, .. } => Some(&handover.old),
            Self::Closing { handover } => Some(&handover.new),
        }
    }

    /// Whether the server keeps anything while we are away, so that it is worth saving.
    pub fn is_durable(&self) -> bool {
        match self {
            Self::Absent => false,
            Self::Steady { current } => current.terminus.is_durable(),
            _ => true,
        }
    }

    /// Whether a replacement is under way, or is due.
    pub fn is_replacing(&self, wanted: &Terminus) -> bool {
        match self {
            Self::Absent => false,
            Self::Steady { current } => {
                current.slot == Slot::Spare
                    || current.trust == Trust::Doubtful
                    || current.terminus.conflicts_with(wanted)
            }
            _ => true,
        }
    }

    /// Whether there is one subscription, which is known to be as we attach it.
    pub fn is_sure(&self) -> bool {
        matches!(self, Self::Steady { current } if current.trust == Trust::Sure)
    }

    /// Whether the subscription in use is what the file asks for as far as is known, and is made anew only to be sure.
    pub fn is_only_in_doubt(&self, wanted: &Terminus) -> bool {
        let (Self::Steady { current } | Self::Opening { handover: Handover { old: current, .. }, .. }) = self else {
            return false;
        };
        current.slot == Slot::Main && current.trust == Trust::Doubtful && !current.terminus.conflicts_with(wanted)
    }

    /// The handover in which an event that arrives now in `slot` may come from both subscriptions.
    pub fn overlap(&self, slot: Slot) -> Option<(u64, Side)> {
        match self {
            Self::Overlapping { handover, emptying } if slot == handover.old.slot => {
                let was_emptied = matches!(emptying, Emptying::Waiting { .. } | Emptying::LastDrain);
                Some((handover.id, if was_emptied { Side::Old } else { Side::Backlog }))
            }
            Self::Overlapping { handover, .. } | Self::Closing { handover } => {
                Some((handover.id, if slot == handover.old.slot { Side::Backlog } else { Side::New }))
            }
            Self::CatchingUp { handover_id, .. } => Some((*handover_id, Side::New)),
            Self::Opening { handover, attempt: Attempt::Sent } => Some((handover.id, Side::Backlog)),
            Self::Absent | Self::Steady { .. } | Self::Opening { .. } => None,
        }
    }

    /// Whether events flow from the new subscription, while the old one's are out of reach.
    pub fn has_bypassed_old(&self, now: Instant) -> bool {
        matches!(self, Self::Overlapping { emptying: Emptying::Barred { since }, .. } if *since + ORDER_PATIENCE <= now)
    }

    /// When time alone changes the stage or its plan.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        match self {
            Self::Overlapping { emptying: Emptying::Waiting { until }, .. } => Some(*until),
            Self::Overlapping { emptying: Emptying::Barred { since }, .. } => {
                Some(*since + ORDER_PATIENCE).filter(|time| *time > now)
            }
            _ => None,
        }
    }

    /// The stage that follows from how things stand, if that is another.
    pub fn advanced(&self, view: View) -> Option<Self> {
        let wanted = view.wanted?;
        match self {
            Self::Steady { current } if self.is_replacing(wanted) => view.is_reading.then(|| {
                let handover = Handover { id: fastrand::u64(..), old: current.clone(), new: current.successor(wanted) };
                Self::Opening { handover, attempt: Attempt::Nothing }
            }),
            Self::Steady { current } if current.terminus != *wanted => {
                Some(Self::Steady { current: Subscription { terminus: wanted.clone(), ..current.clone() } })
            }
            Self::Opening { handover, attempt: attempt @ (Attempt::Nothing | Attempt::Failing) }
                if handover.new != handover.old.successor(wanted) =>
            {
                Some(handover.cancelled(*attempt))
            }
            Self::Overlapping { handover, emptying } => {
                let next = emptying.advanced(handover, view);
                (next != *emptying).then(|| Self::Overlapping { handover: handover.clone(), emptying: next })
            }
            _ => None,
        }
    }

    /// The stage that follows an event on the link in `slot`, if that is another.
    pub fn after(&self, slot: Slot, event: Event, view: View) -> Option<Self> {
        match (self, event) {
            (_, Event::Closed) => Some(self.without(slot)),
            (Self::Absent, Event::Attached { terminus, keeps_old_filter }) => {
                Some(Self::checked(terminus, keeps_old_filter))
            }
            (Self::Steady { current }, Event::Attached { keeps_old_filter, .. })
                if current.trust == Trust::Unchecked =>
            {
                Some(Self::checked(&current.terminus, keeps_old_filter))
            }
            (Self::Opening { handover, .. }, Event::Attached { .. }) if slot == handover.new.slot => {
                Some(Self::Overlapping { handover: handover.clone(), emptying: Emptying::FirstDrain })
            }
            (Self::Opening { handover, attempt }, _) if slot == handover.new.slot => {
                Some(Self::Opening { handover: handover.clone(), attempt: attempt.after(event) })
            }
            (Self::Overlapping { handover, emptying }, Event::Emptied) if slot == handover.old.slot => {
                let handover = handover.clone();
                match emptying {
                    Emptying::FirstDrain => {
                        let emptying = Emptying::Waiting { until: view.now + view.routing_time };
                        Some(Self::Overlapping { handover, emptying })
                    }
                    Emptying::LastDrain if view.wanted.is_some_and(|wanted| handover.is_regretted(wanted)) => {
                        Some(Self::Overlapping { handover: handover.reversed(), emptying: Emptying::FirstDrain })
                    }
                    Emptying::LastDrain => Some(Self::Closing { handover }),
                    Emptying::Waiting { .. } | Emptying::Barred { .. } => None,
                }
            }
            (Self::CatchingUp { current, .. }, Event::Emptied) => Some(Self::Steady { current: current.clone() }),
            _ => None,
        }
    }

    /// The stage once no link is left, whatever they were doing.
    pub fn after_disconnect(&self) -> Self {
        match self.clone() {
            Self::Opening { handover, attempt: Attempt::Sent | Attempt::Failing } => {
                Self::Opening { handover, attempt: Attempt::Unknown }
            }
            Self::Overlapping { handover, .. } => Self::Overlapping { handover, emptying: Emptying::FirstDrain },
            other => other,
        }
    }

    /// The stage once the connection is on another host, if that is another.
    pub fn on_other_host(&self) -> Option<Self> {
        let Self::Steady { current } = self else { return None };
        (current.slot == Slot::Main).then(|| Self::unchecked(current.terminus.clone()))
    }

    /// The stage once an operator has given up the subscription in `slot`, if there is a way on without it.
    pub fn abandoned(&self, slot: Slot, view: View) -> Option<Self> {
        match self {
            _ if view.wanted.is_none() => Some(self.without(slot)),
            Self::Overlapping { handover, .. } if slot == handover.old.slot => {
                Some(Self::Closing { handover: handover.clone() })
            }
            Self::Closing { handover } if slot == handover.old.slot && slot == Slot::Spare => Some(self.without(slot)),
            _ => None,
        }
    }

    fn checked(terminus: &Terminus, keeps_old_filter: bool) -> Self {
        let trust = if keeps_old_filter { Trust::Doubtful } else { Trust::Sure };
        Self::Steady { current: Subscription { slot: Slot::Main, terminus: terminus.clone(), trust } }
    }

    fn without(&self, slot: Slot) -> Self {
        match self {
            Self::Closing { handover } if slot == handover.old.slot => {
                Self::CatchingUp { current: handover.new.clone(), handover_id: handover.id }
            }
            Self::Opening { handover, attempt: Attempt::Nothing } if slot == handover.old.slot => Self::Absent,
            Self::Opening { handover, .. } | Self::Overlapping { handover, .. } | Self::Closing { handover } => {
                let other = if slot == handover.old.slot { &handover.new } else { &handover.old };
                Self::Steady { current: Subscription { trust: Trust::Doubtful, ..other.clone() } }
            }
            Self::Steady { current } | Self::CatchingUp { current, .. } if slot != current.slot => self.clone(),
            Self::Absent | Self::Steady { .. } | Self::CatchingUp { .. } => Self::Absent,
        }
    }
}

impl Handover {
    /// For when the file wants something else, before the new subscription was confirmed.
    fn cancelled(&self, attempt: Attempt) -> Stage {
        if attempt == Attempt::Nothing {
            return Stage::Steady { current: self.old.clone() };
        }
        Stage::Closing { handover: self.reversed() }
    }

    /// Whether the file has gone back to what the old subscription collects, which must then not be closed.
    fn is_regretted(&self, wanted: &Terminus) -> bool {
        self.old.trust == Trust::Sure
            && !self.old.terminus.conflicts_with(wanted)
            && self.new.terminus.conflicts_with(wanted)
    }

    fn reversed(&self) -> Self {
        Self { id: fastrand::u64(..), old: self.new.clone(), new: self.old.clone() }
    }
}

impl Attempt {
    fn after(self, event: Event) -> Self {
        match (self, event) {
            (Self::Nothing, Event::AttachSent) => Self::Sent,
            (Self::Sent, Event::Refused) => Self::Nothing,
            (_, Event::Refused | Event::Failed) => Self::Failing,
            _ => self,
        }
    }
}

impl Emptying {
    fn advanced(self, handover: &Handover, view: View) -> Self {
        let has_old = view.is_attached[handover.old.slot as usize];
        let has_new = view.is_attached[handover.new.slot as usize];
        match self {
            _ if !has_new => Self::FirstDrain,
            Self::Barred { .. } if has_old => Self::FirstDrain,
            Self::Barred { .. } => self,
            _ if !has_old => Self::Barred { since: view.now },
            Self::Waiting { until } if until <= view.now => Self::LastDrain,
            _ => self,
        }
    }
}
