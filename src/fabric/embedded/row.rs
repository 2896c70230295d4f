//! The format of a row of the log: adjacent messages from one origin, compressed together.
//!
//! A row is an XXH3-64 checksum and an LZ4 block with its size in front. The block holds the origin as JSON, then for
//! each message its id, `dropped_before`, topic and AMQP bytes. Numbers are little-endian, and each text or byte string
//! follows its 32-bit length.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use jiff::Timestamp;
use lz4::block;
use xxhash_rust::xxh3::xxh3_64;

use crate::message::{Id, Message, Origin};

/// A row is closed once it holds this much, which is as far back as LZ4 looks.
pub const TARGET_SIZE: usize = 64 << 10;

/// Builds rows, reusing its buffers.
#[derive(Default)]
pub struct Builder {
    plain: Vec<u8>,
    packed: Vec<u8>,
    pub count: u64,
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(bytes.len() as u32);
    out.extend_from_slice(bytes);
}

fn take_sized(input: &mut Bytes) -> Option<Bytes> {
    let length = input.try_get_u32_le().ok()? as usize;
    (length <= input.len()).then(|| input.split_to(length))
}

impl Builder {
    pub fn push(&mut self, message: &Message) {
        if self.count == 0 {
            self.plain.clear();
            put_sized(&mut self.plain, &serde_json::to_vec(&message.origin).unwrap_or_default());
        }
        self.count += 1;
        self.plain.put_u128_le(message.id.0);
        self.plain.put_u32_le(message.dropped_before);
        put_sized(&mut self.plain, message.topic.as_bytes());
        put_sized(&mut self.plain, &message.amqp);
    }

    /// The size so far, before compression.
    pub fn size(&self) -> usize {
        self.plain.len()
    }

    /// The finished row. The next push starts another.
    pub fn finish(&mut self) -> &[u8] {
        const CHECKSUM: usize = 8;
        // Neither call can fail, since a row is far below LZ4's limit, and the buffer has room for the worst case.
        let room = CHECKSUM + size_of::<u32>() + block::compress_bound(self.plain.len()).unwrap_or_default();
        self.packed.resize(room.max(self.packed.len()), 0);
        let size = block::compress_to_buffer(&self.plain, None, true, &mut self.packed[CHECKSUM..]);
        let end = CHECKSUM + size.unwrap_or_default();
        let checksum = xxh3_64(&self.packed[CHECKSUM..end]);
        self.packed[..CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        self.count = 0;
        &self.packed[..end]
    }
}

/// Appends a row's messages, the first of which is `seq`. `None` if the row is damaged.
pub fn decode(row: &[u8], seq: u64, received_at: Timestamp, messages: &mut Vec<Message>) -> Option<()> {
    let (checksum, packed) = row.split_first_chunk()?;
    (u64::from_le_bytes(*checksum) == xxh3_64(packed)).then_some(())?;
    let mut plain = Bytes::from(block::decompress(packed, None).ok()?);
    let origin: Arc<Origin> = serde_json::from_slice(&take_sized(&mut plain)?).ok()?;
    for seq in seq.. {
        if plain.is_empty() {
            break;
        }
        let (id, dropped_before) = (Id(plain.try_get_u128_le().ok()?), plain.try_get_u32_le().ok()?);
        let topic = str::from_utf8(&take_sized(&mut plain)?).ok()?.into();
        let amqp = take_sized(&mut plain)?;
        messages.push(Message { seq, id, topic, origin: origin.clone(), received_at, dropped_before, amqp });
    }
    Some(())
}
