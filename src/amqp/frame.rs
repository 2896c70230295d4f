//! The frame guard: cuts a byte stream into frames, and checks each before the library's decoder sees it.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Broken;
use super::types::performatives::Performative;
use super::types::sasl::{SaslInit, SaslOutcome};
use crate::message::compose;
use crate::message::wire::{self, Encoded};

/// The largest frame that we announce and take.
pub const MAX_FRAME_SIZE: usize = 1 << 20;

/// Every peer must take a frame of this size.
pub const LEAST_MAX_FRAME_SIZE: usize = 512;

/// The largest performative, which decoding can multiply in size.
const MAX_PERFORMATIVE_SIZE: usize = 64 << 10;

pub const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
pub const HEARTBEAT: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];

const TRANSFER: u64 = 0x14;

#[derive(Debug)]
pub enum Frame {
    Header([u8; 8]),
    Heartbeat,
    Sasl(Box<Sasl>),
    /// With its channel.
    Transfer(u16, Transfer),
    /// Any other performative, with its channel.
    Control(u16, Box<Performative>),
}

/// The frames of the mechanisms that need no challenge.
pub enum Sasl {
    Mechanisms(Vec<String>),
    Init(SaslInit),
    Outcome(SaslOutcome),
}

/// An init holds a password.
impl std::fmt::Debug for Sasl {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Sasl")
    }
}

/// What a receiver needs of a transfer. It is read in place, since there is one for every message.
#[derive(Clone, Debug, Default)]
pub struct Transfer {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub settled: bool,
    pub more: bool,
    pub aborted: bool,
    pub payload: Bytes,
}

/// Takes chunks of any size, and gives frames. A frame that lies within one chunk is not copied.
#[derive(Default)]
pub struct Splitter {
    chunk: Bytes,
    /// The start of a frame whose end has not come.
    partial: BytesMut,
}

impl Splitter {
    /// Call this only after [`Splitter::next_frame`] has given `None`.
    pub fn push(&mut self, chunk: Bytes) {
        self.chunk = chunk;
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame>, Broken> {
        if self.partial.is_empty() && self.chunk.len() >= 8 {
            let size = frame_size(&self.chunk)?;
            if size <= self.chunk.len() {
                return decode(self.chunk.split_to(size)).map(Some);
            }
        }
        while !self.chunk.is_empty() {
            let size = if self.partial.len() < 8 { 8 } else { frame_size(&self.partial)? };
            self.partial.put(self.chunk.split_to((size - self.partial.len()).min(self.chunk.len())));
            if self.partial.len() >= 8 && self.partial.len() == frame_size(&self.partial)? {
                return decode(std::mem::take(&mut self.partial).freeze()).map(Some);
            }
        }
        Ok(None)
    }
}

fn frame_size(mut start: &[u8]) -> Result<usize, Broken> {
    match start.get_u32() {
        size if size.to_be_bytes() == *b"AMQP" => Ok(8),
        size if (8..=MAX_FRAME_SIZE).contains(&(size as usize)) => Ok(size as usize),
        size if size.to_be_bytes() == *b"HTTP" => {
            Err(Broken::protocol("it speaks HTTP; use a ws:// or wss:// address"))
        }
        size => {
            Err(Broken::Protocol(format!("a frame of {size} bytes is outside the limits of 8 and {MAX_FRAME_SIZE}")))
        }
    }
}

fn decode(mut frame: Bytes) -> Result<Frame, Broken> {
    let header @ [.., offset, kind, high, low] = *frame.first_chunk::<8>().unwrap_or(&HEARTBEAT);
    if header.starts_with(b"AMQP") {
        return Ok(Frame::Header(header));
    }
    let body = frame.get(usize::from(offset) * 4..).filter(|_| offset >= 2);
    let body = body.ok_or_else(|| Broken::protocol("a frame's data offset lies outside it"))?;
    if body.is_empty() {
        return Ok(Frame::Heartbeat);
    }
    let (channel, mut rest) = (u16::from_be_bytes([high, low]), body);
    let (descriptor, fields) = wire::read_described(&mut rest).map_err(Broken::protocol)?;
    let is = |code, name: &str| descriptor.unsigned() == Some(code) || descriptor.bytes() == Some(name.as_bytes());
    if kind == 0 && is(TRANSFER, "amqp:transfer:list") {
        let (transfer, payload_at) = (read_transfer(fields)?, frame.len() - rest.len());
        frame.advance(payload_at);
        return Ok(Frame::Transfer(channel, Transfer { payload: frame, ..transfer }));
    }
    if body.len() - rest.len() > MAX_PERFORMATIVE_SIZE {
        return Err(Broken::Protocol(format!("a performative is over the limit of {MAX_PERFORMATIVE_SIZE} bytes")));
    }
    descriptor.check().and(fields.check()).map_err(Broken::protocol)?;
    let mut performative = vec![0x00];
    [descriptor, fields].into_iter().for_each(|part| compose::put_plainly(&mut performative, part));
    let sasl = match kind {
        0 => return Ok(Frame::Control(channel, parse(&performative)?)),
        1 if is(0x40, "amqp:sasl-mechanisms:list") => Sasl::Mechanisms(read_mechanisms(fields)),
        1 if is(0x41, "amqp:sasl-init:list") => Sasl::Init(parse(&performative)?),
        1 if is(0x44, "amqp:sasl-outcome:list") => Sasl::Outcome(parse(&performative)?),
        _ => return Err(Broken::protocol("a frame is of an unknown kind")),
    };
    Ok(Frame::Sasl(sasl.into()))
}

fn parse<T: DeserializeOwned>(checked: &[u8]) -> Result<T, Broken> {
    serde_amqp::from_slice(checked).map_err(|_| Broken::protocol("a performative has a field of the wrong type"))
}

/// The field holds one symbol or several. The library's type cannot hold none, which some servers offer.
fn read_mechanisms(fields: Encoded) -> Vec<String> {
    let offer = fields.field(0).unwrap_or(Encoded::NULL);
    let symbols = std::iter::once(offer).chain(offer.items().unwrap_or_default());
    symbols.filter_map(Encoded::bytes).map(|name| String::from_utf8_lossy(name).into()).collect()
}

fn read_transfer(fields: Encoded) -> Result<Transfer, Broken> {
    let mut transfer = Transfer::default();
    for (position, field) in fields.items().map_err(Broken::protocol)?.take(10).enumerate() {
        match position {
            0 => transfer.handle = field.unsigned().unwrap_or(0) as u32,
            1 => transfer.delivery_id = field.unsigned().map(|id| id as u32),
            4 => transfer.settled = field.is_true(),
            5 => transfer.more = field.is_true(),
            9 => transfer.aborted = field.is_true(),
            _ => {}
        }
    }
    Ok(transfer)
}

/// Appends a frame of this kind whose body `body` appends.
pub(super) fn put_with(out: &mut Vec<u8>, kind: u8, channel: u16, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0, 0, 0, 0, 2, kind]);
    out.put_u16(channel);
    body(out);
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

fn encode(out: &mut Vec<u8>, performative: &impl Serialize) {
    // Encoding the library's own types into memory cannot fail.
    _ = performative.serialize(&mut serde_amqp::ser::Serializer::new(out));
}

pub fn put(out: &mut Vec<u8>, channel: u16, performative: &impl Serialize) {
    put_with(out, 0, channel, |out| encode(out, performative));
}

pub fn put_sasl(out: &mut Vec<u8>, frame: &impl Serialize) {
    put_with(out, 1, 0, |out| encode(out, frame));
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub fn frames<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Frame>, Broken> {
        let (mut splitter, mut frames) = (Splitter::default(), Vec::new());
        for chunk in chunks {
            splitter.push(Bytes::copy_from_slice(chunk));
            while let Some(frame) = splitter.next_frame()? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    fn framed(body: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        put_with(&mut out, 0, 0, |out| out.extend_from_slice(body));
        out
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_cut_of_a_stream_gives_the_same_frames(size in 1..200_usize) {
            let mut stream = [AMQP_HEADER, HEARTBEAT].concat();
            put(&mut stream, 3, &crate::amqp::begin(None));
            stream.extend(framed(b"\x00\x53\x14\xc0\x04\x02\x43\x52\x07payload"));
            let (whole, cut) = (frames([&stream[..]]).unwrap(), frames(stream.chunks(size)).unwrap());
            prop_assert_eq!(whole.len(), 4);
            prop_assert_eq!(format!("{whole:?}"), format!("{cut:?}"));
        }
    }

    #[test]
    fn spare_bytes_and_empty_arrays_do_not_put_the_decoder_out_of_step() {
        // An open whose locales are an empty array, and an array with spare bytes; then one offered capability.
        let open = b"\x00\x53\x10\xc0\x1b\x08\xa1\x01a\x40\x40\x40\x40\xe0\x02\x00\xa3\xe0\x07\x01\xa3\x01x\xd1\0\0\xe0\x04\x01\xa3\x01y";
        let read = format!("{:?}", frames([&framed(open)[..]]).unwrap());
        assert!(read.contains(r#"offered_capabilities: Some(Array([Symbol("y")]))"#), "{read}");
    }

    #[test]
    fn what_would_hurt_the_decoder_is_refused_first() {
        let deep = [&b"\x00\x53\x10"[..], &[0; 5000], &[0x40; 5001]].concat();
        for (stream, cause) in [
            (vec![0, 0, 0, 5, 2, 0, 0, 0], "outside the limits"),
            (vec![0xff; 8], "outside the limits"),
            (vec![0, 0, 0, 8, 9, 0, 0, 0], "offset"),
            (framed(&deep), "nested"),
            (framed(b"\x00\x53\x10\xd0\0\0\0\x04\xff\xff\xff\xff"), "count"),
        ] {
            let error = frames([&stream[..]]).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
