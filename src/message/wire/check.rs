//! Checks a value from outside, within bounds on its depth and on what decoding it could cost.

use super::{DESCRIBED, Encoded, Items, MAX_DEPTH, Malformed, byte, length, read};

/// How many values an input may hold beyond one a byte. Only arrays of zero-width values need any.
const SPARE_VALUES: usize = 1 << 16;

impl Encoded<'_> {
    /// Walks the whole value. Once it passes, any reader can recurse into it and allocate by its counts.
    pub fn check(self) -> Result<(), Malformed> {
        self.check_within(MAX_DEPTH, &mut (self.data.len() + SPARE_VALUES))
    }

    #[inline(always)]
    fn check_within(self, depth: usize, allowance: &mut usize) -> Result<(), Malformed> {
        match self.code {
            0xa1 | 0xb1 | 0xa3 | 0xb3 if self.data.is_ascii() => Ok(()),
            // The usual nulls, booleans and integers, for which any bytes are right.
            0x40..=0x44 | 0x50..=0x56 | 0x70 | 0x71 | 0x80..=0x83 => Ok(()),
            DESCRIBED | 0xc0.. => self.check_members(depth.checked_sub(1).ok_or(Malformed::TooDeep)?, allowance),
            _ => self.check_scalar(),
        }
    }

    #[inline(never)]
    fn check_scalar(self) -> Result<(), Malformed> {
        self.decode().map(drop)
    }

    fn check_members(self, depth: usize, allowance: &mut usize) -> Result<(), Malformed> {
        let mut items = match self.code {
            0xc0 | 0xd0 | 0xc1 | 0xd1 | 0xe0 | 0xf0 => self.items()?,
            DESCRIBED => Items { left: 2, rest: self.data, shared_code: None },
            code => return Err(Malformed::UnknownType(code)),
        };
        if self.is_map() && items.left % 2 == 1 {
            return Err(Malformed::Layout("a map's last key has no value"));
        }
        *allowance = allowance.checked_sub(items.left).ok_or(Malformed::TooMany)?;
        if items.shared_code.is_some() {
            self.check_array_descriptors(items.left, depth, allowance)?;
        }
        for _ in 0..items.left {
            items.read()?.check_within(depth, allowance)?;
        }
        Ok(())
    }

    // A decoder that builds values gives each member its own copy of the array's descriptor.
    fn check_array_descriptors(self, members: usize, mut depth: usize, allowance: &mut usize) -> Result<(), Malformed> {
        let mut rest = self.data;
        length(&mut rest, self.code)?;
        while byte(&mut rest)? == DESCRIBED {
            depth = depth.checked_sub(1).ok_or(Malformed::TooDeep)?;
            let before = *allowance;
            let descriptor = read(&mut rest)?;
            descriptor.check_within(depth, allowance)?;
            let weight = before - *allowance + descriptor.data.len() / 64;
            *allowance = allowance.checked_sub(weight.saturating_mul(members)).ok_or(Malformed::TooMany)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(mut bytes: &[u8]) -> Result<(), Malformed> {
        read(&mut bytes)?.check()
    }

    fn nested_lists(depth: usize) -> Vec<u8> {
        (0..depth).fold(vec![0x40], |inner, _| {
            [&[0xd0][..], &(inner.len() as u32 + 4).to_be_bytes(), &1_u32.to_be_bytes(), &inner].concat()
        })
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        assert_eq!(check(&nested_lists(MAX_DEPTH)), Ok(()));
        assert_eq!(check(&nested_lists(MAX_DEPTH + 1)), Err(Malformed::TooDeep));
        assert_eq!(check(&[vec![DESCRIBED; 5000], vec![0x40; 5001]].concat()), Err(Malformed::TooDeep));
    }

    #[test]
    fn declared_sizes_and_counts_are_not_trusted() {
        assert_eq!(check(&[0xb1, 0xff, 0xff, 0xff, 0xff, b'a']), Err(Malformed::Truncated));
        assert_eq!(check(&[0xd0, 0, 0, 0, 4, 0xff, 0xff, 0xff, 0xff]), Err(Malformed::TooMany));
        assert_eq!(check(&[0xf0, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff, 0x40]), Err(Malformed::TooMany));
        assert_eq!(check(&[0xe0, 2, 200, 0x41]), Ok(()));
    }

    #[test]
    fn text_must_be_unicode() {
        assert_eq!(check(&[0xa1, 1, 0xff]), Err(Malformed::BadText));
        assert_eq!(check(&[0x73, 0, 0, 0xd8, 0]), Err(Malformed::BadText));
    }
}
