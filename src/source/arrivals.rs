//! What a link hands to its pipeline, and how verdicts come back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::sync::mpsc;

use super::sessions::Owner;
use super::stage::Side;
use crate::amqp::inbound::{Delivery, Tag, Verdict};
use crate::filter::Filter;
use crate::status::FilterPlace;

/// What a delivery costs beyond its bytes, on its way to the fabric.
const OVERHEAD: usize = 256;

/// Deliveries that came together on one link.
pub struct Arrivals {
    pub attachment: Arc<Attachment>,
    pub deliveries: Vec<Delivery>,
    pub overlap: Option<Overlap>,
    /// Keep it for as long as the deliveries' bytes.
    pub hold: Hold,
}

/// Marks deliveries that may also come from a second subscription, while one replaces the other.
pub struct Overlap {
    /// The same for both subscriptions.
    pub handover: u64,
    pub side: Side,
    /// For the old subscription, the link to the new one.
    pub successor: Option<Arc<Attachment>>,
}

/// One attach of a link.
pub struct Attachment {
    pub topic: String,
    /// The subscription's filter, and where the server's answer says that it runs.
    pub filter: Option<(Filter, FilterPlace)>,
    pub(super) owner: Owner,
    notes: mpsc::UnboundedSender<Note>,
    has_ended: AtomicBool,
}

pub(super) enum Note {
    Verdicts(Arc<Attachment>, Vec<(Tag, Verdict)>),
    /// Some of the budget is free again.
    Freed,
}

impl Attachment {
    pub(super) fn new(
        topic: String,
        filter: Option<(Filter, FilterPlace)>,
        owner: Owner,
        notes: mpsc::UnboundedSender<Note>,
    ) -> Self {
        Self { topic, filter, owner, notes, has_ended: AtomicBool::new(false) }
    }

    pub(super) fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }

    /// Whether its link has gone, so that what it left unsettled comes again.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Give each delivery exactly one verdict. If the link has gone since, it settles nothing.
    pub fn settle(self: &Arc<Self>, verdicts: Vec<(Tag, Verdict)>) {
        _ = self.notes.send(Note::Verdicts(self.clone(), verdicts));
    }
}

/// Bounds memory in bytes, where credit bounds it only in messages. Clones share it.
#[derive(Clone)]
pub struct Budget {
    spent: Arc<AtomicUsize>,
    bytes: usize,
}

/// Bytes taken from a budget, until it is dropped.
pub struct Hold {
    bytes: usize,
    budget: Budget,
    /// The share of the connection that read them, and how to wake it.
    owner: Option<(Budget, mpsc::UnboundedSender<Note>)>,
}

impl Budget {
    pub fn of(bytes: usize) -> Self {
        Self { spent: Arc::default(), bytes }
    }

    pub fn is_spent(&self) -> bool {
        self.spent.load(Relaxed) > self.bytes
    }

    /// Takes what these deliveries cost, even if that overspends it.
    pub fn hold(&self, deliveries: &[Delivery]) -> Hold {
        let bytes = deliveries.iter().map(|delivery| delivery.payload.len() + OVERHEAD).sum();
        self.spent.fetch_add(bytes, Relaxed);
        Hold { bytes, budget: self.clone(), owner: None }
    }
}

impl Hold {
    pub(super) fn owned_by(mut self, share: &Budget, notes: &mpsc::UnboundedSender<Note>) -> Self {
        share.spent.fetch_add(self.bytes, Relaxed);
        self.owner = Some((share.clone(), notes.clone()));
        self
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.budget.spent.fetch_sub(self.bytes, Relaxed);
        if let Some((share, notes)) = &self.owner {
            share.spent.fetch_sub(self.bytes, Relaxed);
            _ = notes.send(Note::Freed);
        }
    }
}
