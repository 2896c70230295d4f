//! What one tapline tells another about a message, in its delivery annotations. The rest goes on unchanged.

use bytes::Bytes;

use super::compose::{self, LIST, MAP, STRING, SYMBOL};
use super::wire::Encoded;
use super::{Message, Sections};

const ID: &str = "x-opt-tapline-id";
const TOPIC: &str = "x-opt-tapline-topic";
const SEQ: &str = "x-opt-tapline-seq";
const LOSS_GAP: &str = "x-opt-tapline-loss-gap";
/// The identities of the fabrics that the message has been in.
const VIA: &str = "x-opt-tapline-via";

/// The message as the fabric with this identity sends it on.
pub fn annotate(message: &Message, loss_gap: u64, identity: &str) -> Bytes {
    let sections = Sections::of(&message.amqp);
    let via: Vec<_> = sections.via().chain([identity.as_bytes()]).collect();
    let mut out = Vec::with_capacity(message.amqp.len() + 512);
    out.extend_from_slice(sections.header_bytes);
    compose::put_descriptor(&mut out, compose::DELIVERY_ANNOTATIONS);
    compose::put_compound(&mut out, MAP, 10, |out| {
        for (key, text) in [(ID, &message.id.hex()[..]), (TOPIC, message.topic.as_bytes())] {
            compose::put_bytes(out, SYMBOL, key.as_bytes());
            compose::put_bytes(out, STRING, text);
        }
        for (key, number) in [(SEQ, message.seq), (LOSS_GAP, loss_gap)] {
            compose::put_bytes(out, SYMBOL, key.as_bytes());
            compose::put_json(out, &number.into());
        }
        compose::put_bytes(out, SYMBOL, VIA.as_bytes());
        compose::put_compound(out, LIST, via.len(), |out| {
            via.iter().for_each(|fabric| compose::put_bytes(out, STRING, fabric))
        });
    });
    let mut skipped = [sections.header_bytes, sections.delivery_annotations_bytes].map(|part| message.range_of(part));
    skipped.sort_by_key(|range| range.start);
    for kept in [0..skipped[0].start, skipped[0].end..skipped[1].start, skipped[1].end..message.amqp.len()] {
        out.extend_from_slice(&message.amqp[kept]);
    }
    out.into()
}

impl<'a> Sections<'a> {
    fn via(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let via = self.delivery_annotations.get(VIA).and_then(|list| list.items().ok());
        via.unwrap_or_default().filter_map(Encoded::bytes)
    }

    /// Whether the message has been in the fabric with this identity before.
    pub fn has_visited(&self, identity: &str) -> bool {
        self.via().any(|fabric| fabric == identity.as_bytes())
    }

    /// Its id and its topic in the tapline that sent it, if one did.
    #[inline]
    pub fn relayed(&self) -> Option<(&'a [u8], &'a str)> {
        let text = |key| self.delivery_annotations.get(key)?.bytes();
        Some((text(ID)?, str::from_utf8(text(TOPIC)?).ok()?))
    }

    /// How many messages that tapline lost just before it.
    pub fn relayed_loss(&self) -> u32 {
        match self.delivery_annotations.get(LOSS_GAP).map(Encoded::decode) {
            Some(Ok(super::wire::Decoded::Int(count))) => count.clamp(0, u32::MAX.into()) as u32,
            _ => 0,
        }
    }
}
