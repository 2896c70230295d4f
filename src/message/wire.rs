//! Reads AMQP 1.0 values in place: no copy, no allocation, and no trust in a declared size or count.

mod check;

/// The deepest nesting of lists, maps, arrays and described values.
pub const MAX_DEPTH: usize = 100;

const DESCRIBED: u8 = 0x00;

/// Why some bytes are not AMQP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a value runs past the end of its container")]
    Truncated,
    #[error("0x{0:02x} is not an AMQP type code")]
    UnknownType(u8),
    #[error("a string or character is not valid Unicode")]
    BadText,
    #[error("values are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("a count is too large for the bytes that follow it")]
    TooMany,
    #[error("{0}")]
    Layout(&'static str),
}

/// One value, delimited but not yet decoded.
#[derive(Clone, Copy, Debug)]
pub struct Encoded<'a> {
    pub(super) code: u8,
    /// Without its size.
    pub(super) data: &'a [u8],
}

/// One value, decoded a single level deep.
#[derive(Clone, Debug)]
pub enum Decoded<'a> {
    Null,
    Bool(bool),
    /// Every integer type, and timestamps as milliseconds since 1970.
    Int(i128),
    Float(f32),
    Double(f64),
    /// IEEE 754 decimal, in its binary integer encoding.
    Decimal(&'a [u8]),
    Char(char),
    Uuid(u128),
    Binary(&'a [u8]),
    /// A string or a symbol.
    Text(&'a str),
    /// A list or an array.
    List(Items<'a>),
    /// Keys and values in turn.
    Map(Items<'a>),
    Described(Encoded<'a>, Encoded<'a>),
}

/// The members of a list, map or array. Iteration stops early at a malformed one; see [`Encoded::check`].
#[derive(Clone, Debug, Default)]
pub struct Items<'a> {
    left: usize,
    rest: &'a [u8],
    /// An array gives its members' type once.
    shared_code: Option<u8>,
}

#[inline]
fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], Malformed> {
    input.split_off(..length).ok_or(Malformed::Truncated)
}

#[inline]
fn fixed<const N: usize>(input: &[u8]) -> Result<[u8; N], Malformed> {
    input.first_chunk().copied().ok_or(Malformed::Truncated)
}

#[inline]
fn byte(input: &mut &[u8]) -> Result<u8, Malformed> {
    input.split_off_first().copied().ok_or(Malformed::Truncated)
}

/// A size or a count: one byte for type codes with an even high nibble, else four.
#[inline]
fn length(input: &mut &[u8], code: u8) -> Result<usize, Malformed> {
    if code & 0x10 == 0 { Ok(byte(input)?.into()) } else { Ok(u32::from_be_bytes(fixed(take(input, 4)?)?) as usize) }
}

#[inline(always)]
fn payload<'a>(input: &mut &'a [u8], code: u8) -> Result<Encoded<'a>, Malformed> {
    let size = match code >> 4 {
        0x4 => 0,
        width @ 0x5..=0x9 => 1 << (width - 5),
        0xa..=0xf => length(input, code)?,
        _ => return Err(Malformed::UnknownType(code)),
    };
    Ok(Encoded { code, data: take(input, size)? })
}

/// Takes the next value off the front of `input`.
#[inline(always)]
pub fn read<'a>(input: &mut &'a [u8]) -> Result<Encoded<'a>, Malformed> {
    match byte(input)? {
        DESCRIBED => read_descriptor_and_value(input),
        code => payload(input, code),
    }
}

// Counts instead of recursing, since descriptors can be described without end.
fn read_descriptor_and_value<'a>(input: &mut &'a [u8]) -> Result<Encoded<'a>, Malformed> {
    let start = *input;
    let mut wanted = 2_usize;
    while wanted > 0 {
        match byte(input)? {
            DESCRIBED => wanted += 1,
            code => wanted -= payload(input, code).map(|_| 1)?,
        }
    }
    Ok(Encoded { code: DESCRIBED, data: &start[..start.len() - input.len()] })
}

/// Takes a section or a performative off the front of `input`, as its descriptor and its value.
#[inline]
pub fn read_described<'a>(input: &mut &'a [u8]) -> Result<(Encoded<'a>, Encoded<'a>), Malformed> {
    if byte(input)? != DESCRIBED {
        return Err(Malformed::Layout("a value has no descriptor where AMQP requires one"));
    }
    Ok((read(input)?, read(input)?))
}

impl<'a> Encoded<'a> {
    pub const NULL: Self = Self { code: 0x40, data: &[] };

    #[inline]
    pub fn decode(self) -> Result<Decoded<'a>, Malformed> {
        let Self { code, mut data } = self;
        Ok(match code {
            0xa1 | 0xb1 | 0xa3 | 0xb3 => Decoded::Text(str::from_utf8(data).map_err(|_| Malformed::BadText)?),
            0xa0 | 0xb0 => Decoded::Binary(data),
            0x40 => Decoded::Null,
            0x41 | 0x42 => Decoded::Bool(code == 0x41),
            0x56 => Decoded::Bool(data != [0]),
            0x43 | 0x44 => Decoded::Int(0),
            0x50 | 0x52 | 0x53 => Decoded::Int(u8::from_be_bytes(fixed(data)?).into()),
            0x51 | 0x54 | 0x55 => Decoded::Int(i8::from_be_bytes(fixed(data)?).into()),
            0x60 => Decoded::Int(u16::from_be_bytes(fixed(data)?).into()),
            0x61 => Decoded::Int(i16::from_be_bytes(fixed(data)?).into()),
            0x70 => Decoded::Int(u32::from_be_bytes(fixed(data)?).into()),
            0x71 => Decoded::Int(i32::from_be_bytes(fixed(data)?).into()),
            0x80 => Decoded::Int(u64::from_be_bytes(fixed(data)?).into()),
            0x81 | 0x83 => Decoded::Int(i64::from_be_bytes(fixed(data)?).into()),
            0x72 => Decoded::Float(f32::from_be_bytes(fixed(data)?)),
            0x82 => Decoded::Double(f64::from_be_bytes(fixed(data)?)),
            0x74 | 0x84 | 0x94 => Decoded::Decimal(data),
            0x73 => Decoded::Char(char::from_u32(u32::from_be_bytes(fixed(data)?)).ok_or(Malformed::BadText)?),
            0x98 => Decoded::Uuid(u128::from_be_bytes(fixed(data)?)),
            0x45 | 0xc0 | 0xd0 | 0xe0 | 0xf0 => Decoded::List(self.items()?),
            0xc1 | 0xd1 => Decoded::Map(self.items()?),
            DESCRIBED => Decoded::Described(read(&mut data)?, read(&mut data)?),
            _ => return Err(Malformed::UnknownType(code)),
        })
    }

    /// The members of a list, map or array; none for any other value.
    #[inline]
    pub fn items(self) -> Result<Items<'a>, Malformed> {
        let Self { code, data: mut rest } = self;
        if code < 0xc0 {
            return Ok(Items::default());
        }
        let left = length(&mut rest, code)?;
        let mut shared_code = None;
        while code >= 0xe0 && left > 0 && shared_code.is_none() {
            match byte(&mut rest)? {
                DESCRIBED => _ = read(&mut rest)?,
                member_code => shared_code = Some(member_code),
            }
        }
        Ok(Items { left, rest, shared_code })
    }

    /// The bytes of a binary, string or symbol.
    #[inline]
    pub fn bytes(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa0..0xc0).then_some(self.data)
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.code == Self::NULL.code
    }

    #[inline]
    pub fn is_map(self) -> bool {
        matches!(self.code, 0xc1 | 0xd1)
    }

    #[inline]
    pub fn is_array(self) -> bool {
        self.code >= 0xe0
    }

    /// The descriptors that an array gives once for all its members; none for any other value.
    pub fn array_descriptors(self) -> impl Iterator<Item = Encoded<'a>> {
        let mut rest = self.data;
        let has_members = self.is_array() && length(&mut rest, self.code).is_ok_and(|count| count > 0);
        std::iter::from_fn(move || {
            rest = rest.strip_prefix(&[DESCRIBED]).filter(|_| has_members)?;
            read(&mut rest).ok()
        })
    }

    /// The value of an unsigned integer.
    #[inline]
    pub fn unsigned(self) -> Option<u64> {
        matches!(self.code, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80)
            .then(|| self.data.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    #[inline]
    pub fn is_true(self) -> bool {
        self.code == 0x41 || (self.code == 0x56 && self.data != [0])
    }

    /// In a map, the value under a string or symbol key.
    #[inline]
    pub fn get(self, key: &str) -> Option<Encoded<'a>> {
        let mut items = self.items().ok()?;
        loop {
            let (name, value) = items.next_pair()?;
            if name.bytes() == Some(key.as_bytes()) {
                return Some(value);
            }
        }
    }

    /// In a list, the field at this position, unless it is null or left out.
    #[inline]
    pub fn field(self, position: usize) -> Option<Encoded<'a>> {
        self.items().ok()?.nth(position).filter(|field| !field.is_null())
    }
}

impl<'a> Items<'a> {
    #[inline(always)]
    fn read(&mut self) -> Result<Encoded<'a>, Malformed> {
        match self.shared_code {
            Some(code) => payload(&mut self.rest, code),
            None => read(&mut self.rest),
        }
    }

    /// The next key and value of a map.
    #[inline(always)]
    pub fn next_pair(&mut self) -> Option<(Encoded<'a>, Encoded<'a>)> {
        Some((self.next()?, self.next()?))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Encoded<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Encoded<'a>> {
        self.left = self.left.checked_sub(1)?;
        self.read().ok()
    }
}
