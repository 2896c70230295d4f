//! The id by which the fabric stores an event once, however often it comes.

use foldhash::HashMap;

use crate::fabric::FormerIds;
use crate::message::sections::MESSAGE_ID;
use crate::message::{Id, Origin, Sections};
use crate::source::Overlap;

/// How many events two subscriptions may have in common, of which each is still stored once.
pub const LARGEST_OVERLAP: usize = 300_000;

/// How many of a receiver's first events, beyond its credit, could be ones that an earlier run has stored.
const RESTART_SPAN: usize = 7000;

pub struct Identities {
    /// What every id of this receiver is derived from.
    scope: Id,
    overlap: Option<Overlap>,
    /// In the present handover, how often each side has delivered each event that has no message id.
    sightings: HashMap<Id, [u32; 2]>,
    former_ids: FormerIds,
    former_ids_left: usize,
}

impl Identities {
    pub fn new(origin: &Origin, credit: usize) -> Self {
        Self {
            scope: Id::of(origin.key().as_bytes()),
            overlap: None,
            sightings: HashMap::default(),
            former_ids: FormerIds::default(),
            former_ids_left: credit + RESTART_SPAN,
        }
    }

    /// Says whether the next events may also come from a second subscription.
    pub fn set_overlap(&mut self, overlap: Option<Overlap>) {
        let handover = |overlap: Option<Overlap>| overlap.map(|overlap| overlap.handover);
        if handover(overlap) != handover(self.overlap) {
            self.sightings = HashMap::default();
        }
        self.overlap = overlap;
    }

    /// For an event that had this id in the tapline that sent it.
    pub fn of_relayed(&self, id: &[u8]) -> Id {
        self.scope.child(id)
    }

    pub fn of(&mut self, sections: &Sections, source_topic: &str) -> Id {
        if sections.properties.field(MESSAGE_ID).is_none() {
            return self.of_anonymous(sections, source_topic).unwrap_or_else(Id::unique);
        }
        let id = self.scope.join(sections.fingerprint());
        if self.former_ids_left > 0 {
            self.former_ids_left -= 1;
            self.former_ids.insert(id, self.scope.child(sections.bare));
        }
        id
    }

    /// Without a message id, a repeat cannot be told from a redelivery, and both are stored. But an overlap is our own
    /// doing. There the nth event with the same values is the same event on either side.
    fn of_anonymous(&mut self, sections: &Sections, source_topic: &str) -> Option<Id> {
        let Overlap { handover, side } = self.overlap.filter(|_| self.sightings.len() < LARGEST_OVERLAP)?;
        let event = self.scope.join(handover.into()).child(source_topic.as_bytes()).join(sections.fingerprint());
        let count = self.sightings.entry(event).or_default().get_mut(side)?;
        *count = count.wrapping_add(1);
        Some(event.join((*count).into()))
    }

    /// Those of the events since the last call.
    pub fn take_former_ids(&mut self) -> FormerIds {
        std::mem::take(&mut self.former_ids)
    }
}
