//! The id by which the fabric stores an event once, however often it comes.

use crate::fabric::FormerIds;
use crate::message::sections::MESSAGE_ID;
use crate::message::{Id, Origin, Sections};

/// How many of a receiver's first events, beyond its credit, could be ones that an earlier run has stored.
const RESTART_SPAN: usize = 7000;

pub struct Identities {
    /// What every id of this receiver is derived from.
    scope: Id,
    former_ids: FormerIds,
    former_ids_left: usize,
}

impl Identities {
    pub fn new(origin: &Origin, credit: usize) -> Self {
        Self {
            scope: Id::of(origin.key().as_bytes()),
            former_ids: FormerIds::default(),
            former_ids_left: credit + RESTART_SPAN,
        }
    }

    /// For an event that had this id in the tapline that sent it.
    pub fn of_relayed(&self, id: &[u8]) -> Id {
        self.scope.child(id)
    }

    /// `None` without a message id, since a repeat cannot then be told from a redelivery.
    pub fn of(&mut self, sections: &Sections) -> Option<Id> {
        sections.properties.field(MESSAGE_ID)?;
        let id = self.scope.join(sections.fingerprint());
        if self.former_ids_left > 0 {
            self.former_ids_left -= 1;
            self.former_ids.insert(id, self.scope.child(sections.bare));
        }
        Some(id)
    }

    /// Those of the events since the last call.
    pub fn take_former_ids(&mut self) -> FormerIds {
        std::mem::take(&mut self.former_ids)
    }
}
