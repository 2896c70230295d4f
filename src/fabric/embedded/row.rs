//! The format of a row of the log: adjacent messages from one origin.
//!
//! A row is an XXH3-64 checksum, the size of its content, and that content as an LZ4 block; or, if the size is given
//! as 0, as it is. The content holds the origin as JSON, then for
//! each message its id, `dropped_before`, topic and AMQP bytes. Numbers are little-endian, and each text or byte string
//! follows its 32-bit length.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use jiff::Timestamp;
use lz4_flex::block;
use xxhash_rust::xxh3::xxh3_64;

use crate::message::{Id, Message, Origin};

const HEADER: usize = 12;

/// A row is closed once it holds this much, which is as far back as LZ4 looks.
pub const TARGET_SIZE: usize = 64 << 10;

/// LZ4 pays for itself, in writing saved, on rows that shrink to this share. After one that does not, the next few
/// are left as they are.
const WORTHWHILE_RATIO: usize = 4;
const ROWS_LEFT_PLAIN: u32 = 15;

/// Builds rows, reusing its buffers.
#[derive(Default)]
pub struct Builder {
    plain: Vec<u8>,
    packed: Vec<u8>,
    plain_rows_left: u32,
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
            self.plain.resize(HEADER, 0);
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
        self.count = 0;
        let row = if let Some(left) = self.plain_rows_left.checked_sub(1) {
            self.plain_rows_left = left;
            &mut self.plain[..]
        } else {
            let content = &self.plain[HEADER..];
            self.packed.resize(self.packed.len().max(HEADER + block::get_maximum_output_size(content.len())), 0);
            // It cannot fail, since the buffer has room for the worst case.
            let size = block::compress_into(content, &mut self.packed[HEADER..]).unwrap_or_default();
            self.plain_rows_left = if size * WORTHWHILE_RATIO > content.len() { ROWS_LEFT_PLAIN } else { 0 };
            self.packed[8..HEADER].copy_from_slice(&(content.len() as u32).to_le_bytes());
            &mut self.packed[..HEADER + size]
        };
        let checksum = xxh3_64(&row[8..]);
        row[..8].copy_from_slice(&checksum.to_le_bytes());
        row
    }
}

/// Appends a row's messages, the first of which is `seq`. `None` if the row is damaged.
pub fn decode(row: &[u8], seq: u64, received_at: Timestamp, messages: &mut Vec<Message>) -> Option<()> {
    let (checksum, packed) = row.split_first_chunk()?;
    (u64::from_le_bytes(*checksum) == xxh3_64(packed)).then_some(())?;
    let plain =
        packed.strip_prefix(&[0; 4]).map(<[u8]>::to_vec).or_else(|| block::decompress_size_prepended(packed).ok());
    let mut plain = Bytes::from(plain?);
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
