//! A hash of a message's values, whatever their encoding.
//!
//! A broker may encode a redelivery anew, with other widths or its maps in another order. So each value is hashed
//! with its type and with the path that leads to it, and the hashes are added up. Stored ids depend on every detail.

use std::borrow::Cow;

use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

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

/// A hash of the way from the message to one of its values.
#[derive(Clone, Copy)]
struct Path(u64);

impl Path {
    /// The finalizer of SplitMix64.
    #[inline]
    fn step(self, number: u64) -> Self {
        let mut mixed = self.0.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(mixed ^ (mixed >> 31))
    }

    #[inline]
    fn seed(self, type_code: u8) -> u64 {
        self.0 ^ u64::from(type_code).wrapping_mul(0xd6e8_feb8_6659_fd93)
    }

    #[inline]
    fn hash(self, type_code: u8, bytes: &[u8]) -> u128 {
        xxh3_128_with_seed(bytes, self.seed(type_code))
    }

    #[inline]
    fn under(self, key: Encoded) -> Self {
        match key.bytes() {
            Some(name) => Self(xxh3_64_with_seed(name, self.seed(key.code & !WIDE))),
            None => Self(value(key, self) as u64),
        }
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

#[inline]
fn value(encoded: Encoded, path: Path) -> u128 {
    match encoded.bytes() {
        Some(bytes) => path.hash(encoded.code & !WIDE, bytes),
        None => other_value(encoded, path),
    }
}

fn other_value(encoded: Encoded, path: Path) -> u128 {
    match encoded.decode() {
        Ok(Decoded::Bool(truth)) => path.hash(BOOLEAN, &[truth.into()]),
        Ok(Decoded::Int(number)) => {
            let type_code = match encoded.code {
                0x43 | 0x52 => UINT,
                0x44 | 0x53 => ULONG,
                0x54 => INT,
                0x55 => LONG,
                code => code,
            };
            path.hash(type_code, &(number as u64).to_le_bytes())
        }
        Ok(Decoded::Map(_)) => path.hash(MAP, &[]).wrapping_add(entries(encoded, path)),
        Ok(Decoded::List(items)) => {
            let type_code = if encoded.is_array() { ARRAY } else { LIST };
            let members = encoded.array_descriptors().chain(items);
            path.hash(type_code, &[]).wrapping_add(sum(members
                .zip(0..)
                .map(|(member, at)| value(member, Path(path.seed(type_code)).step(at)))))
        }
        Ok(Decoded::Described(descriptor, inner)) => value(inner, path.step(u64::MAX - 1).under(descriptor)),
        _ => path.hash(encoded.code, encoded.data),
    }
}

#[inline]
fn entries(map: Encoded, path: Path) -> u128 {
    let mut items = map.items().unwrap_or_default();
    sum(std::iter::from_fn(|| items.next_pair()).map(|(key, entry)| value(entry, path.under(key))))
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
        assert_eq!(format!("{all:032x}"), "40e3f9b677e03ac0a692d08f1ae45c19");
    }
}
