//! The receiving side of a session and of its links: their counters, credit, and the delivery being put together.
//! It does no I/O: frames come in as values, and go out as bytes.

use bytes::Bytes;

use super::frame::{self, Transfer};
use super::types::definitions::{AmqpError, ReceiverSettleMode, Role};
use super::types::messaging::{Accepted, DeliveryState, Rejected};
use super::types::performatives::{Attach, Begin, Disposition, Flow};
use super::{Broken, distance};

/// How much of an oversized message is kept, to recognise it by.
const EXCERPT: usize = 3 << 10;

/// What is needed to settle a delivery: its id, or none if the sender has settled it already.
pub type Tag = Option<u32>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub tag: Tag,
    /// The message; only its start if it was over the limit.
    pub payload: Bytes,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accept,
    Reject(Box<str>),
}

#[derive(Default)]
struct Partial {
    tag: Tag,
    bytes: Vec<u8>,
    size: u64,
}

pub struct Session {
    pub channel: u16,
    next_incoming_id: u32,
}

impl Session {
    pub fn new(channel: u16) -> Self {
        Self { channel, next_incoming_id: 0 }
    }

    pub fn on_begin(&mut self, begin: &Begin) {
        self.next_incoming_id = begin.next_outgoing_id;
    }

    /// Counts a transfer frame, whichever link it is for.
    pub fn on_transfer(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
    }
}

/// A receiving link.
pub struct Inbound {
    handle: u32,
    max_message_size: u64,
    /// Whether our dispositions settle, or leave that to the sender.
    settles_first: bool,
    delivery_count: u32,
    credit: u32,
    is_draining: bool,
    unsettled: u32,
    partial: Option<Partial>,
}

impl Inbound {
    pub fn new(handle: u32, max_message_size: u64, settles_first: bool) -> Self {
        Self {
            handle,
            max_message_size,
            settles_first,
            delivery_count: 0,
            credit: 0,
            is_draining: false,
            unsettled: 0,
            partial: None,
        }
    }

    /// Takes the sender's attach. One that answers mode `first` will never settle for us, whatever we asked.
    pub fn on_attach(&mut self, attach: &Attach) {
        self.delivery_count = attach.initial_delivery_count.unwrap_or(0);
        self.settles_first |= attach.rcv_settle_mode == ReceiverSettleMode::First;
    }

    /// What the sender may still send.
    pub fn credit(&self) -> u32 {
        self.credit
    }

    /// Deliveries that have begun and have no verdict yet, whether or not the sender settled them.
    pub fn unsettled(&self) -> u32 {
        self.unsettled
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Takes a transfer, and gives the delivery that it completes. One beyond the credit is taken too: the sender
    /// may not have heard yet that credit fell.
    pub fn on_transfer(&mut self, transfer: Transfer) -> Result<Option<Delivery>, Broken> {
        let Transfer { delivery_id, settled, more, aborted, payload, .. } = transfer;
        let mut partial = match (self.partial.take(), delivery_id) {
            (Some(Partial { tag: Some(open), .. }), Some(id)) if id != open => {
                return Err(Broken::protocol("a delivery began before the last had ended"));
            }
            (Some(partial), _) => partial,
            (None, None) => return Err(Broken::protocol("a delivery has no id")),
            (None, tag) => {
                self.delivery_count = self.delivery_count.wrapping_add(1);
                self.credit = self.credit.saturating_sub(1);
                self.unsettled = self.unsettled.saturating_add(1);
                Partial { tag, ..Partial::default() }
            }
        };
        if aborted {
            self.unsettled -= 1;
            return Ok(None);
        }
        partial.tag.take_if(|_| settled);
        partial.size += payload.len() as u64;
        let Partial { tag, bytes, size } = &mut partial;
        if *size > self.max_message_size {
            bytes.extend_from_slice(&payload[..payload.len().min(EXCERPT)]);
            bytes.truncate(EXCERPT.min(self.max_message_size as usize));
            bytes.shrink_to_fit();
        } else if more || !bytes.is_empty() {
            bytes.extend_from_slice(&payload);
        } else {
            return Ok(Some(Delivery { tag: *tag, payload, size: *size }));
        }
        if more {
            self.partial = Some(partial);
            return Ok(None);
        }
        Ok(Some(Delivery { tag: partial.tag, payload: partial.bytes.into_boxed_slice().into(), size: partial.size }))
    }

    /// Takes the sender's flow. Returns whether it gave up credit because it had nothing to send.
    pub fn on_flow(&mut self, flow: &Flow, session: &Session, out: &mut Vec<u8>) -> bool {
        let count = flow.handle.as_ref().and(flow.delivery_count);
        let given_up = count.map_or(0, |count| distance(self.delivery_count, count));
        self.delivery_count = self.delivery_count.wrapping_add(given_up);
        self.credit = self.credit.saturating_sub(given_up);
        if flow.echo {
            self.grant(self.credit, self.is_draining, session, out);
        }
        given_up > 0
    }

    /// Sets the credit.
    pub fn grant(&mut self, credit: u32, drain: bool, session: &Session, out: &mut Vec<u8>) {
        (self.credit, self.is_draining) = (credit, drain);
        let flow = super::flow(session.next_incoming_id, 0, self.handle, self.delivery_count, credit, drain);
        frame::put(out, session.channel, &flow);
    }

    /// Settles deliveries, with one disposition for each run of adjacent ids that share a verdict.
    pub fn settle(&mut self, verdicts: &[(Tag, Verdict)], session: &Session, out: &mut Vec<u8>) {
        self.unsettled = self.unsettled.saturating_sub(verdicts.len() as u32);
        // A run stops where the ids wrap, since peers differ on what such a range means.
        let is_next = |a: Tag, b: Tag| a.and_then(|id| id.checked_add(1)).is_some_and(|next| Some(next) == b);
        for run in verdicts.chunk_by(|a, b| is_next(a.0, b.0) && a.1 == b.1) {
            let ((Some(first), verdict), (last, _)) = (&run[0], &run[run.len() - 1]) else { continue };
            let state = Some(match verdict {
                Verdict::Accept => DeliveryState::Accepted(Accepted {}),
                Verdict::Reject(reason) => {
                    DeliveryState::Rejected(Rejected { error: Some(super::error(AmqpError::NotAllowed, reason)) })
                }
            });
            let (first, last, settled) = (*first, *last, self.settles_first);
            frame::put(
                out,
                session.channel,
                &Disposition { role: Role::Receiver, first, last, settled, state, batchable: false },
            );
        }
    }
}

#[cfg(test)]
#[path = "inbound_tests.rs"]
mod tests;
