//! The sending side of a session and of its links. It does no I/O: frames come in as values, and go out as bytes.

use bytes::{BufMut, Bytes};

use super::distance;
use super::frame::{self, LEAST_MAX_FRAME_SIZE, MAX_FRAME_SIZE};
use super::types::performatives::{Begin, Flow};
use crate::message::compose::{self, BINARY, LIST};

/// The most that a frame's header and transfer performative take.
const TRANSFER_OVERHEAD: usize = 48;

/// A larger window or credit counts as this, which keeps clear of where numbers that wrap cannot be compared.
const LARGEST_GRANT: u32 = 1 << 30;

pub struct Session {
    pub channel: u16,
    /// The payload that fits in one of the peer's frames.
    frame_room: usize,
    next_incoming_id: u32,
    next_outgoing_id: u32,
    /// The transfer id at which the peer's window ends.
    window_end: u32,
    next_delivery_id: u32,
    /// A delivery that the window cut short: its handle and id, whether it is settled, and the rest of it.
    unfinished: Option<(u32, u32, bool, Bytes)>,
}

/// A sending link's credit.
pub struct Outbound {
    pub handle: u32,
    delivery_count: u32,
    /// The delivery count at which credit ends.
    limit: u32,
    drain: bool,
}

impl Session {
    pub fn new(channel: u16, peer: &Begin, max_frame_size: u32) -> Self {
        Self {
            channel,
            frame_room: (max_frame_size as usize).clamp(LEAST_MAX_FRAME_SIZE, MAX_FRAME_SIZE) - TRANSFER_OVERHEAD,
            next_incoming_id: peer.next_outgoing_id,
            next_outgoing_id: 0,
            window_end: peer.incoming_window.min(LARGEST_GRANT),
            next_delivery_id: 0,
            unfinished: None,
        }
    }

    /// Takes the peer's flow, for the session and for the link that it names.
    pub fn on_flow(&mut self, flow: &Flow, link: Option<&mut Outbound>, out: &mut Vec<u8>) {
        self.window_end = flow.next_incoming_id.unwrap_or(0).wrapping_add(flow.incoming_window.min(LARGEST_GRANT));
        if let Some((handle, id, settled, rest)) = self.unfinished.take() {
            self.transfer(handle, id, settled, rest, out);
        }
        let Some(link) = link else { return };
        if let Some(credit) = flow.link_credit {
            link.limit = flow.delivery_count.unwrap_or(0).wrapping_add(credit.min(LARGEST_GRANT));
        }
        link.drain = flow.drain;
        if flow.echo {
            self.put_flow(link, out);
        }
    }

    fn has_room(&self) -> bool {
        distance(self.next_outgoing_id, self.window_end) > 0
    }

    pub fn can_send(&self, link: &Outbound) -> bool {
        link.credit() > 0 && self.has_room() && self.unfinished.is_none()
    }

    /// Sends a message, given [`Session::can_send`]. Returns the delivery's id.
    pub fn send(&mut self, link: &mut Outbound, message: Bytes, settled: bool, out: &mut Vec<u8>) -> u32 {
        let id = self.next_delivery_id;
        (self.next_delivery_id, link.delivery_count) = (id.wrapping_add(1), link.delivery_count.wrapping_add(1));
        self.transfer(link.handle, id, settled, message, out);
        id
    }

    fn transfer(&mut self, handle: u32, id: u32, settled: bool, mut rest: Bytes, out: &mut Vec<u8>) {
        while self.has_room() {
            let payload = rest.split_to(rest.len().min(self.frame_room));
            frame::put_with(out, 0, self.channel, |out| {
                compose::put_descriptor(out, 0x14);
                compose::put_compound(out, LIST, 6, |out| {
                    for number in [handle, id] {
                        out.push(0x70);
                        out.put_u32(number);
                    }
                    compose::put_bytes(out, BINARY, &id.to_be_bytes());
                    out.push(0x43);
                    out.extend([settled, !rest.is_empty()].map(|truth| if truth { 0x41 } else { 0x42 }));
                });
                out.extend_from_slice(&payload);
            });
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
            if rest.is_empty() {
                return;
            }
        }
        self.unfinished = Some((handle, id, settled, rest));
    }

    /// Answers a drain, for a link that has nothing more to send.
    pub fn give_up_credit(&self, link: &mut Outbound, out: &mut Vec<u8>) {
        if link.is_draining() && self.unfinished.is_none() {
            link.delivery_count = link.limit;
            self.put_flow(link, out);
        }
    }

    /// Drops what is left to send on a link that has gone.
    pub fn forget(&mut self, link: &Outbound) {
        self.unfinished.take_if(|(handle, ..)| *handle == link.handle);
    }

    fn put_flow(&self, link: &Outbound, out: &mut Vec<u8>) {
        let Outbound { handle, delivery_count, drain, .. } = *link;
        let flow =
            super::flow(self.next_incoming_id, self.next_outgoing_id, handle, delivery_count, link.credit(), drain);
        frame::put(out, self.channel, &flow);
    }
}

impl Outbound {
    pub fn new(handle: u32) -> Self {
        Self { handle, delivery_count: 0, limit: 0, drain: false }
    }

    pub fn credit(&self) -> u32 {
        distance(self.delivery_count, self.limit)
    }

    /// Whether the peer waits for its credit to be used or given up.
    pub fn is_draining(&self) -> bool {
        self.drain && self.credit() > 0
    }
}
