//! Finds the events with no message id that both subscriptions of a handover deliver.
//!
//! Such an event cannot be told from a repeat of itself. So two deliveries get one id only where their order shows that
//! they are one event, and in doubt both are stored.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::message::{Fields, Id};
use crate::source::{Overlap, Side};

/// How many events two subscriptions may have in common, of which each is still stored once.
pub const LARGEST_OVERLAP: usize = 300_000;

/// What the old subscription has delivered with certain values.
#[derive(Clone, Copy)]
enum Sighting {
    /// One event, which the new subscription may be too young for.
    Perhaps(Id),
    /// One event, which the new subscription has too.
    Shared(Id),
    Several,
}

#[derive(Default)]
pub struct Twins {
    overlap: Option<Overlap>,
    sightings: HashMap<Id, Sighting>,
    /// How many shared events the new subscription has yet to deliver. Until then, all that it delivers was published
    /// while the old one was collecting.
    shared_to_come: usize,
}

impl Twins {
    /// Says whether the next events may also come from a second subscription.
    pub fn set_overlap(&mut self, overlap: Option<Overlap>) {
        let handover = |overlap: &Option<Overlap>| overlap.as_ref().map(|overlap| overlap.handover);
        if handover(&overlap) != handover(&self.overlap) {
            *self = Self::default();
        }
        self.overlap = overlap;
    }

    pub fn is_watching(&self) -> bool {
        self.overlap.is_some()
    }

    /// Returns the id that the event's twin was given, or else its own.
    pub fn pair(&mut self, id: Id, values: Id, topic: &str, fields: &Fields) -> Id {
        let Some(overlap) = &self.overlap else { return id };
        let values = values.child(topic.as_bytes());
        let is_wanted_by_successor = overlap.successor.as_ref().is_some_and(|successor| {
            successor.topic == topic && successor.filter.as_ref().is_none_or(|(filter, _)| filter.passes(fields))
        });
        match overlap.side {
            Side::New => return self.take(values).unwrap_or(id),
            Side::Old if is_wanted_by_successor => self.note(values, Sighting::Shared(id)),
            Side::Old | Side::Backlog => self.note(values, Sighting::Perhaps(id)),
        }
        id
    }

    fn note(&mut self, values: Id, sighting: Sighting) {
        let has_room = self.sightings.len() < LARGEST_OVERLAP;
        match self.sightings.entry(values) {
            Entry::Occupied(mut earlier) => {
                let earlier = earlier.insert(Sighting::Several);
                self.shared_to_come -= usize::from(matches!(earlier, Sighting::Shared(_)));
            }
            Entry::Vacant(place) if has_room => {
                place.insert(sighting);
                self.shared_to_come += usize::from(matches!(sighting, Sighting::Shared(_)));
            }
            Entry::Vacant(_) => {}
        }
    }

    fn take(&mut self, values: Id) -> Option<Id> {
        match self.sightings.remove(&values)? {
            Sighting::Shared(id) => {
                self.shared_to_come -= 1;
                Some(id)
            }
            Sighting::Perhaps(id) => (self.shared_to_come > 0).then_some(id),
            Sighting::Several => None,
        }
    }
}
