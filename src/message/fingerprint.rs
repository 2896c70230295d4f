//! A hash of a message's values, whatever their encoding.
//!
//! A broker may encode a redelivery anew, with other widths or its maps in another order. So each value is hashed
//! with its type and with the path that leads to it, and the hashes are added up. Stored ids depend on every detail.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_128;

use super::Sections;
use super::compose::{ARRAY, BINARY, LIST, MAP};
use super::sections::Kind;
use super::wire::{Decoded, Encoded};

/// The widest type code of each type that has several.
const BOOLEAN: u8 = 0x56;
const UINT: u8 = 0x70;
const INT: u8 = 0x71;
const ULONG: u8 = 0x80;
const LONG: u8 = 0x81;

/// The bit that tells a four-byte size from a one-byte size.
const WIDE: u8 = 0x10;

/// Arbitrary, with about half their bits set: from the fractions of the square roots of 2, 3, 5, 7, 11 and 13.
const KEYS: [u64; 6] = [
    0x6a09_e667_f3bc_c909,
    0xbb67_ae85_84ca_a73b,
    0x3c6e_f372_fe94_f82b,
    0xa54f_f53a_5f1d_36f1,
    0x510e_527f_ade6_82d1,
    0x9b05_688c_2b3e_6c1f,
];

/// A hash of the way from the message to one of its values.
///
/// It mixes by multiplying, since a call of XXH3 for each short key and value costs more than twice as much.
#[derive(Clone, Copy)]
struct Path(u64);

#[inline(always)]
fn multiply(left: u64, right: u64) -> [u64; 2] {
    let product = u128::from(left) * u128::from(right);
    [product as u64, (product >> 64) as u64]
}

#[inline(always)]
fn fold(left: u64, right: u64) -> u64 {
    let [low, high] = multiply(left, right);
    low ^ high
}

/// Two words that stand for these bytes, among all of their length. Up to 16 bytes, nothing is lost.
#[inline(always)]
fn words(bytes: &[u8]) -> [u64; 2] {
    if bytes.len() > 16 {
        let hash = xxh3_128(bytes);
        return [hash as u64, (hash >> 64) as u64];
    }
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        return [u64::from_le_bytes(*first), u64::from_le_bytes(*last)];
    }
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        return [u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into()];
    }
    [bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0]
}

impl Path {
    #[inline(always)]
    fn step(self, number: u64) -> Self {
        Self(fold(self.0 ^ KEYS[0], number.wrapping_mul(KEYS[2]) ^ KEYS[1]))
    }

    #[inline(always)]
    fn mix(self, type_code: u8, length: usize, [first, last]: [u64; 2]) -> [u64; 2] {
        let shape = ((length as u64) << 8 | u64::from(type_code)).wrapping_mul(KEYS[2]);
        multiply(first ^ self.0 ^ KEYS[0], last ^ self.0.rotate_left(32) ^ shape)
    }

    #[inline(always)]
    fn hash_words(self, type_code: u8, length: usize, words: [u64; 2]) -> u128 {
        let [low, high] = self.mix(type_code, length, words);
        u128::from(fold(low ^ KEYS[1], high ^ KEYS[3])) << 64 | u128::from(fold(low ^ KEYS[4], high ^ KEYS[5]))
    }

    #[inline(always)]
    fn hash(self, type_code: u8, bytes: &[u8]) -> u128 {
        self.hash_words(type_code, bytes.len(), words(bytes))
    }

    #[inline(always)]
    fn hash_number(self, type_code: u8, number: u64) -> u128 {
        self.hash_words(type_code, 0, [number, 0])
    }

    #[inline(always)]
    fn under(self, key: Encoded) -> Self {
        let Some(name) = key.bytes() else { return Self(other_value(key, self) as u64) };
        let [low, high] = self.mix(key.code & !WIDE, name.len(), words(name));
        Self(low ^ high)
    }
}

fn sum(hashes: impl Iterator<Item = u128>) -> u128 {
    hashes.fold(0, u128::wrapping_add)
}

impl Sections<'_> {
    /// Of the bare message: the properties, the application properties and the body. They must have been checked.
    pub fn fingerprint(&self) -> u128 {
        let section = |kind: Kind| Path(0).step(kind as u64);
        // A property that is null is the same as one that is left out, and an empty section the same as none.
        let properties = self.properties.items().unwrap_or_default().zip(0..).filter(|(field, _)| !field.is_null());
        let properties = sum(properties.map(|(field, at)| value(field, section(Kind::Properties).step(at))));
        let application_properties = entries(self.application_properties, section(Kind::ApplicationProperties));

        let mut parts = self.body_sections().peekable();
        let body = match parts.peek() {
            Some((Kind::Data, _)) => {
                let data = parts.map(|(_, part)| Cow::Borrowed(part.bytes().unwrap_or_default()));
                let joined = data.reduce(|mut joined, more| {
                    joined.to_mut().extend_from_slice(&more);
                    joined
                });
                section(Kind::Data).hash(BINARY, &joined.unwrap_or_default())
            }
            _ => sum(parts.zip(0..).map(|((kind, part), at)| value(part, section(kind).step(at)))),
        };
        properties.wrapping_add(application_properties).wrapping_add(body)
    }
}

#[inline(always)]
fn value(encoded: Encoded, path: Path) -> u128 {
    match encoded.bytes() {
        Some(bytes) => path.hash(encoded.code & !WIDE, bytes),
        None if encoded.is_map() => entries(encoded, path).wrapping_add(path.hash_number(MAP, 0)),
        None => other_value(encoded, path),
    }
}

fn other_value(encoded: Encoded, path: Path) -> u128 {
    match encoded.decode() {
        Ok(Decoded::Bool(truth)) => path.hash_number(BOOLEAN, truth.into()),
        Ok(Decoded::Int(number)) => {
            let type_code = match encoded.code {
                0x43 | 0x52 => UINT,
                0x44 | 0x53 => ULONG,
                0x54 => INT,
                0x55 => LONG,
                code => code,
            };
            path.hash_number(type_code, number as u64)
        }
        Ok(Decoded::Map(_)) => value(encoded, path),
        Ok(Decoded::List(items)) if encoded.is_array() => {
            members(ARRAY, encoded.array_descriptors().chain(items), path)
        }
        Ok(Decoded::List(items)) => members(LIST, items, path),
        Ok(Decoded::Described(descriptor, inner)) => value(inner, path.step(u64::MAX).under(descriptor)),
        _ => path.hash(encoded.code, encoded.data),
    }
}

fn members<'a>(type_code: u8, members: impl Iterator<Item = Encoded<'a>>, path: Path) -> u128 {
    let mut sum = path.hash_number(type_code, 0);
    let inside = Path(sum as u64);
    for (member, at) in members.zip(0..) {
        sum = sum.wrapping_add(value(member, inside.step(at)));
    }
    sum
}

fn entries(map: Encoded, path: Path) -> u128 {
    let mut items = map.items().unwrap_or_default();
    let mut sum = 0_u128;
    while let Some((key, entry)) = items.next_pair() {
        sum = sum.wrapping_add(value(entry, path.under(key)));
    }
    sum
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn fingerprint(hex: &str) -> u128 {
        Sections::checked(&hex::decode(hex.replace(' ', "")).unwrap()).unwrap().fingerprint()
    }

    /// Each row is one message in several encodings, and no two rows are the same message.
    const MESSAGES: &[&[&str]] = &[
        &["005373 c00401 a10161", "005373 d00000000c00000003 b10000000161 40 40", "00800000000000000073 c00401 a10161"],
        &["005373 c00502 40 a10161"],
        &["005373 c00401 a30161"],
        &["005374 c10602 a1016b 5401", "005374 d10000000c00000002 a1016b 7100000001"],
        &["005374 c10b04 a10161 5401 a10162 5402", "005374 c10b04 a10162 5402 a10161 5401"],
        &["005374 c10b04 a10161 5402 a10162 5401"],
        &["005374 c10502 a1016b 40"],
        &["005377 41", "005377 5601", "005374 c10100 005377 41", "005370 45 005377 41 005378 c10100"],
        &["005377 42", "005377 5600"],
        &["005377 43", "005377 5200", "005377 7000000000"],
        &["005377 44", "005377 5300", "005377 800000000000000000"],
        &["005377 5400"],
        &["005377 55ff", "005377 81ffffffffffffffff"],
        &["005377 80ffffffffffffffff"],
        &["005377 83ffffffffffffffff"],
        &["005377 40"],
        &["005377 45", "005377 c00100"],
        &["005377 c00201 40"],
        &["005377 c10100"],
        &["005377 c00502 5401 5402"],
        &["005377 c00502 5402 5401"],
        &["005377 c00802 c00301 5401 5402"],
        &["005377 e00402 54 01 02", "005377 f00000000d00000002 71 00000001 00000002"],
        &["005377 e00702 005301 54 01 02"],
        &["005377 e00702 005302 54 01 02"],
        &["005377 005301 5401"],
        &["005377 005302 5401"],
        &["005377 c10502 5401 5402"],
        &["005377 c10502 5402 5401"],
        &["005377 a1026162", "005377 b1000000026162"],
        &["005377 a0026162"],
        &["005375 a0026162", "005375 a00161 005375 a00162"],
        &["005376 c00502 5401 5402"],
    ];

    #[test]
    fn it_follows_the_values_and_not_their_encoding() {
        let mut seen = HashSet::new();
        for encodings in MESSAGES {
            let first = fingerprint(encodings[0]);
            encodings.iter().for_each(|encoding| assert_eq!(fingerprint(encoding), first, "{encoding}"));
            assert!(seen.insert(first), "{} is taken for an earlier message", encodings[0]);
        }
    }

    #[test]
    fn it_never_changes_since_stored_ids_follow_from_it() {
        let all = sum(MESSAGES.iter().map(|encodings| fingerprint(encodings[0])));
        assert_eq!(format!("{all:032x}"), "86cb7f21f4ddeafea9193bf8321f66a8");
    }
}
