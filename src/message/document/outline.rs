//! Checks JSON text and finds where each value is, in one pass and without recursion.
//!
//! serde_json gives a value's own text only by skipping over it, so each level of a path would be read again.

use std::ops::Range;

/// A value or a key. The nodes of a text are in the order in which they start.
pub struct Node {
    start: u32,
    end: u32,
    /// How many nodes it spans, itself included.
    size: u32,
    pub has_escapes: bool,
}

impl Node {
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }
}

/// The nodes, if the text is one JSON value.
pub fn of(text: &str) -> Option<Vec<Node>> {
    u32::try_from(text.len()).ok()?;
    let mut scanner = Scanner { bytes: text.as_bytes(), at: 0, nodes: Vec::with_capacity(60) };
    scanner.document()?;
    Some(scanner.nodes)
}

struct Scanner<'t> {
    bytes: &'t [u8],
    at: usize,
    nodes: Vec<Node>,
}

impl Scanner<'_> {
    fn document(&mut self) -> Option<()> {
        // The innermost open object or array, counted from 1. Until it closes, its `size` holds its parent.
        let mut open = 0;
        // What closes it.
        let mut bracket = 0;
        loop {
            if bracket == b'}' {
                (self.next()? == b'"').then(|| self.string())??;
                (self.next()? == b':').then_some(())?;
            }
            match self.next()? {
                b'"' => self.string()?,
                opening @ (b'{' | b'[') => {
                    self.nodes.push(Node { start: self.at as u32 - 1, end: 0, size: open, has_escapes: false });
                    (open, bracket) = (self.nodes.len() as u32, closing(opening));
                    if self.peek()? != bracket {
                        continue;
                    }
                }
                _ => self.scalar()?,
            }
            loop {
                let Some(position) = open.checked_sub(1) else { return self.peek().is_none().then_some(()) };
                match self.next()? {
                    b',' => break,
                    byte if byte != bracket => return None,
                    _ => {}
                }
                let size = self.nodes.len() as u32 - position;
                let node = &mut self.nodes[position as usize];
                (open, node.size, node.end) = (node.size, size, self.at as u32);
                if let Some(parent) = open.checked_sub(1) {
                    bracket = closing(self.bytes[self.nodes[parent as usize].start as usize]);
                }
            }
        }
    }

    /// Skips white space, and gives the byte after it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn next(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    #[inline]
    fn push_leaf(&mut self, start: usize, has_escapes: bool) {
        self.nodes.push(Node { start: start as u32, end: self.at as u32, size: 1, has_escapes });
    }

    /// Reads the rest of a string whose quote was just taken.
    #[inline(always)]
    fn string(&mut self) -> Option<()> {
        let (start, mut has_escapes) = (self.at - 1, false);
        loop {
            self.at += plain_length(&self.bytes[self.at..]);
            self.at += match &self.bytes[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            };
            has_escapes = true;
        }
        self.at += 1;
        self.push_leaf(start, has_escapes);
        Some(())
    }

    /// Reads a number, `true`, `false` or `null` whose first byte was just taken.
    fn scalar(&mut self) -> Option<()> {
        let start = self.at - 1;
        let text = &self.bytes[start..];
        let word = [&b"true"[..], b"false", b"null"].into_iter().find_map(|word| text.strip_prefix(word));
        self.at = self.bytes.len() - word.or_else(|| after_number(text))?.len();
        self.push_leaf(start, false);
        Some(())
    }
}

fn closing(opening: u8) -> u8 {
    if opening == b'{' { b'}' } else { b']' }
}

/// How many bytes come before a quote, a backslash or a control character. Reads eight at a time.
#[inline]
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    // Sets the top bit of the first byte under `limit`, and of none before it.
    let under = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & ONES << 7;
    let mut length = 0;
    while let Some(&chunk) = bytes[length..].first_chunk() {
        let word = u64::from_le_bytes(chunk);
        let stops = under(word, 0x20) | under(word ^ (ONES * 0x22), 1) | under(word ^ (ONES * 0x5c), 1);
        if stops != 0 {
            return length + stops.trailing_zeros() as usize / 8;
        }
        length += 8;
    }
    length + bytes[length..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

fn after_number(text: &[u8]) -> Option<&[u8]> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let mut rest = unsigned.strip_prefix(b"0").or_else(|| after_digits(unsigned))?;
    if let [b'.', fraction @ ..] = rest {
        rest = after_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => after_digits(exponent),
        _ => Some(rest),
    }
}

fn after_digits(text: &[u8]) -> Option<&[u8]> {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| &text[count..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::RawValue;

    const RECORD: &str = r#" {"a": [0, -1.5e+3, true, null, {}, [[]]], "long ké\u00e9y\n": {"": false}, "b":"x"}"#;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn it_takes_what_serde_json_takes(
            edits in prop::collection::vec((0..80_usize, 0..3_usize, "[\\[\\]{}\",:\\\\0-9eEu.+ \n\u{1}-]?"), 0..3),
        ) {
            let mut text = RECORD.to_owned();
            for (at, length, replacement) in edits {
                text.replace_range(text.floor_char_boundary(at)..text.floor_char_boundary(at + length), &replacement);
            }
            let nodes = super::of(&text);
            prop_assert_eq!(nodes.is_some(), serde_json::from_str::<&RawValue>(&text).is_ok(), "{}", text);
            for node in nodes.unwrap_or_default() {
                prop_assert!(serde_json::from_str::<&RawValue>(&text[node.span()]).is_ok());
            }
        }
    }

    #[test]
    fn depth_costs_no_stack() {
        assert_eq!(super::of(&("[".repeat(100_000) + &"]".repeat(100_000))).unwrap()[0].size(), 100_000);
    }
}
