//! What each of a receiver's two links is to do in a stage.

use super::{Attempt, Emptying, Handover, Stage, View};
use crate::source::subscription::{Slot, Subscription, Terminus};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Take no step until the stage is saved.
    AwaitSave,
    /// Be attached, with no credit.
    Hold,
    Read,
    /// Read until the server says that it has no more.
    Drain,
    /// End the subscription.
    Close,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    pub task: Task,
    /// What the link's name follows from.
    pub named_for: &'a Terminus,
    pub attach_to: &'a Terminus,
}

impl Stage {
    /// `None` if there is to be no link in this slot.
    pub fn plan<'a>(&'a self, slot: Slot, view: View<'a>) -> Option<Plan<'a>> {
        let (subscription, task) = match self {
            Self::Absent => {
                let wanted = view.wanted.filter(|_| slot == Slot::Main)?;
                return Some(Plan { task: Task::Read, named_for: wanted, attach_to: wanted });
            }
            Self::Closing { handover } if slot == handover.old.slot => return Some(handover.plan_close(view)),
            Self::Steady { current } => (current, Task::Read),
            Self::CatchingUp { current, .. } => (current, Task::Drain),
            Self::Closing { handover } => (&handover.new, Task::Read),
            Self::Opening { handover, attempt } => handover.plan_opening(slot, *attempt, view)?,
            Self::Overlapping { handover, emptying } if slot == handover.old.slot => {
                let has_new = view.is_attached[handover.new.slot as usize];
                let is_due = matches!(emptying, Emptying::FirstDrain | Emptying::LastDrain);
                (&handover.old, if has_new && is_due { Task::Drain } else { Task::Read })
            }
            Self::Overlapping { handover, .. } => {
                (&handover.new, if self.has_bypassed_old(view.now) { Task::Read } else { Task::Hold })
            }
        };
        let task = if view.wanted.is_some() { task } else { Task::Close };
        let terminus = &subscription.terminus;
        (subscription.slot == slot).then_some(Plan { task, named_for: terminus, attach_to: terminus })
    }
}

impl Handover {
    fn plan_opening(&self, slot: Slot, attempt: Attempt, view: View) -> Option<(&Subscription, Task)> {
        if slot == self.old.slot {
            // If the new one exists, what the old one delivers belongs to the overlap. So that is found out first.
            return Some((&self.old, if attempt == Attempt::Unknown { Task::Hold } else { Task::Read }));
        }
        if view.wanted.is_none() && attempt == Attempt::Nothing {
            return None;
        }
        Some((&self.new, if view.is_saved { Task::Hold } else { Task::AwaitSave }))
    }

    /// Closing takes an attach. The server may refuse the old topic or filter, and it is known to take the new ones.
    fn plan_close(&self, view: View) -> Plan<'_> {
        let task = if view.is_saved { Task::Close } else { Task::AwaitSave };
        Plan { task, named_for: &self.old.terminus, attach_to: &self.new.terminus }
    }
}
