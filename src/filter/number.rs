//! Java's numeric literals.

use crate::message::Value;

/// How many bytes at the front of `text` belong to one number, well formed or not.
pub fn length(text: &str) -> usize {
    let exponent: &[u8] = if radix_prefix(text) == Some(16) { b"pP" } else { b"eE" };
    let bytes = text.as_bytes();
    let continues = |at: usize| match bytes[at] {
        b'+' | b'-' => exponent.contains(&bytes[at - 1]),
        byte => byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_'),
    };
    (1..bytes.len()).find(|&at| !continues(at)).unwrap_or(bytes.len())
}

fn radix_prefix(text: &str) -> Option<u32> {
    match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => Some(16),
        [b'0', b'b' | b'B', ..] => Some(2),
        _ => None,
    }
}

/// The value of a literal with no sign, unless it is malformed or out of range.
pub fn parse(literal: &str) -> Option<Value<'static>> {
    let prefixed = radix_prefix(literal);
    let is_digit = |character: char| character.is_digit(prefixed.unwrap_or(10));
    let groups = literal.split('_').filter(|group| !group.is_empty());
    let is_joined = |(left, right): (&str, &str)| left.ends_with(is_digit) && right.starts_with(is_digit);
    if literal.ends_with('_') || !groups.clone().zip(groups.skip(1)).all(is_joined) {
        return None;
    }
    let literal = literal.replace('_', "").to_ascii_lowercase();
    match prefixed {
        Some(radix) => integer(&literal[2..], radix),
        None if literal.contains(['.', 'e', 'f', 'd']) => float(&literal),
        None => integer(&literal, if literal.starts_with('0') { 8 } else { 10 }),
    }
}

fn integer(literal: &str, radix: u32) -> Option<Value<'static>> {
    let long = literal.strip_suffix('l');
    let bits = u64::from_str_radix(long.unwrap_or(literal), radix).ok()?;
    // In Java, 0xFFFFFFFFFFFFFFFFL is -1.
    Some(Value::Int(if long.is_some() && radix != 10 { bits.cast_signed().into() } else { bits.into() }))
}

fn float(literal: &str) -> Option<Value<'static>> {
    let number: f64 = match literal.strip_suffix('f') {
        Some(digits) => digits.parse::<f32>().ok()?.into(),
        None => literal.strip_suffix('d').unwrap_or(literal).parse().ok()?,
    };
    number.is_finite().then_some(Value::Float(number))
}
