//! Stored deliveries whose acceptance waits for a group.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::amqp::inbound::{Tag, Verdict};
use crate::source::Attachment;

#[derive(Default)]
pub struct Awaited(Vec<(Arc<Attachment>, Waiting)>);

/// One link's deliveries with their sequence numbers, oldest first.
type Waiting = VecDeque<(u64, Tag)>;

impl Awaited {
    pub fn add(&mut self, attachment: &Arc<Attachment>, deliveries: impl Iterator<Item = (u64, Tag)>) {
        // What a link left unsettled comes again.
        self.0.retain(|(attachment, _)| !attachment.has_ended());
        match self.0.iter_mut().find(|(known, _)| Arc::ptr_eq(known, attachment)) {
            Some((_, waiting)) => waiting.extend(deliveries),
            None => self.0.push((attachment.clone(), deliveries.collect())),
        }
    }

    pub fn oldest(&self) -> Option<u64> {
        self.0.iter().filter_map(|(_, waiting)| waiting.front()).map(|&(seq, _)| seq).min()
    }

    pub fn accept_below(&mut self, position: u64) {
        for (attachment, waiting) in &mut self.0 {
            let passed = waiting.iter().take_while(|(seq, _)| *seq < position).count();
            attachment.settle(waiting.drain(..passed).map(|(_, tag)| (tag, Verdict::Accept)).collect());
        }
    }
}
