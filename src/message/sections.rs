//! Finds the sections of an encoded AMQP message.

use std::borrow::Cow;

use super::wire::{self, Decoded, Encoded, Malformed};
use super::wire_json;

/// The fields of the properties section, in their order on the wire.
pub const PROPERTY_NAMES: [&str; 13] = [
    "message_id",
    "user_id",
    "to",
    "subject",
    "reply_to",
    "correlation_id",
    "content_type",
    "content_encoding",
    "absolute_expiry_time",
    "creation_time",
    "group_id",
    "group_sequence",
    "reply_to_group_id",
];
pub const MESSAGE_ID: usize = 0;
pub const CREATION_TIME: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Header,
    DeliveryAnnotations,
    MessageAnnotations,
    Properties,
    ApplicationProperties,
    Data,
    Sequence,
    Value,
    Footer,
}

/// In the order of their descriptor codes, which start at 0x70.
const KINDS: [(Kind, &str); 9] = [
    (Kind::Header, "amqp:header:list"),
    (Kind::DeliveryAnnotations, "amqp:delivery-annotations:map"),
    (Kind::MessageAnnotations, "amqp:message-annotations:map"),
    (Kind::Properties, "amqp:properties:list"),
    (Kind::ApplicationProperties, "amqp:application-properties:map"),
    (Kind::Data, "amqp:data:binary"),
    (Kind::Sequence, "amqp:amqp-sequence:list"),
    (Kind::Value, "amqp:amqp-value:*"),
    (Kind::Footer, "amqp:footer:map"),
];

#[inline]
fn read_section<'a>(input: &mut &'a [u8]) -> Result<(Kind, Encoded<'a>), Malformed> {
    let (descriptor, value) = wire::read_described(input)?;
    let known = match descriptor.unsigned() {
        Some(code) => KINDS.get(code.wrapping_sub(0x70) as usize),
        None => KINDS.iter().find(|(_, name)| descriptor.bytes() == Some(name.as_bytes())),
    };
    Ok((known.ok_or(Malformed::Layout("a section is of no kind that AMQP defines"))?.0, value))
}

/// A message's sections. One that is absent reads as null.
#[derive(Clone, Copy, Debug)]
pub struct Sections<'a> {
    pub header: Encoded<'a>,
    pub delivery_annotations: Encoded<'a>,
    pub message_annotations: Encoded<'a>,
    pub properties: Encoded<'a>,
    pub application_properties: Encoded<'a>,
    /// The encoded header section.
    pub header_bytes: &'a [u8],
    /// The encoded delivery annotations section.
    pub delivery_annotations_bytes: &'a [u8],
    /// The encoded bare message: the part that no intermediary may change.
    pub bare: &'a [u8],
    /// The encoded body sections.
    pub body_bytes: &'a [u8],
}

/// A body as consumers see it.
#[derive(Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// A string, or bytes that are UTF-8. It may hold JSON.
    Text(Cow<'a, str>),
    /// Any other AMQP value, as JSON. No body at all is `null`.
    Structured(String),
    Binary(Cow<'a, [u8]>),
}

impl<'a> Sections<'a> {
    pub const EMPTY: Self = Self {
        header: Encoded::NULL,
        delivery_annotations: Encoded::NULL,
        message_annotations: Encoded::NULL,
        properties: Encoded::NULL,
        application_properties: Encoded::NULL,
        header_bytes: &[],
        delivery_annotations_bytes: &[],
        bare: &[],
        body_bytes: &[],
    };

    /// Splits a message that came from outside, checking every value in it.
    pub fn checked(amqp: &'a [u8]) -> Result<Self, Malformed> {
        Self::split(amqp, Encoded::check)
    }

    /// Splits a message that was checked on its way in.
    #[inline]
    pub fn of(amqp: &'a [u8]) -> Self {
        Self::split(amqp, |_| Ok(())).unwrap_or(Self::EMPTY)
    }

    #[inline]
    fn split(amqp: &'a [u8], check: impl Fn(Encoded<'a>) -> Result<(), Malformed>) -> Result<Self, Malformed> {
        let mut sections = Self::EMPTY;
        let (mut rest, mut seen) = (amqp, 0_u16);
        let (mut bare_start, mut body_start, mut body_kind) = (None, None, None);
        while !rest.is_empty() {
            let start = amqp.len() - rest.len();
            let (kind, value) = read_section(&mut rest)?;
            let end = amqp.len() - rest.len();
            check(value)?;
            if seen & 1 << kind as u16 != 0 && !matches!(kind, Kind::Data | Kind::Sequence) {
                return Err(Malformed::Layout("a section appears twice"));
            }
            seen |= 1 << kind as u16;
            match kind {
                Kind::Header => (sections.header, sections.header_bytes) = (value, &amqp[start..end]),
                Kind::DeliveryAnnotations => {
                    (sections.delivery_annotations, sections.delivery_annotations_bytes) = (value, &amqp[start..end]);
                }
                Kind::MessageAnnotations => sections.message_annotations = value,
                Kind::Footer => {}
                Kind::Properties => sections.properties = value,
                Kind::ApplicationProperties if value.is_map() || value.is_null() => {
                    sections.application_properties = value;
                }
                Kind::ApplicationProperties => return Err(Malformed::Layout("the application properties are no map")),
                Kind::Data if value.bytes().is_none() && !value.is_null() => {
                    return Err(Malformed::Layout("a data section holds no bytes"));
                }
                Kind::Data | Kind::Sequence | Kind::Value => {
                    if *body_kind.get_or_insert(kind) != kind {
                        return Err(Malformed::Layout("the body mixes sections of different kinds"));
                    }
                    sections.body_bytes = &amqp[*body_start.get_or_insert(start)..end];
                }
            }
            if (Kind::Properties..Kind::Footer).contains(&kind) {
                sections.bare = &amqp[*bare_start.get_or_insert(start)..end];
            }
        }
        Ok(sections)
    }

    #[inline]
    pub(super) fn body_sections(&self) -> impl Iterator<Item = (Kind, Encoded<'a>)> + use<'a> {
        let mut rest = self.body_bytes;
        let sections = std::iter::from_fn(move || read_section(&mut rest).ok());
        sections.filter(|(kind, _)| matches!(kind, Kind::Data | Kind::Sequence | Kind::Value))
    }

    pub fn body(&self) -> Body<'a> {
        let mut sections = self.body_sections();
        let Some((kind, first)) = sections.next() else { return Body::Structured("null".into()) };
        let more = sections.map(|section| section.1);
        let mut json = Vec::new();
        match (kind, first.decode()) {
            (Kind::Value, Ok(Decoded::Text(text))) => return Body::Text(text.into()),
            (Kind::Data, _) | (Kind::Value, Ok(Decoded::Binary(_))) => {
                let mut bytes = Cow::Borrowed(first.bytes().unwrap_or_default());
                more.filter_map(Encoded::bytes).for_each(|data| bytes.to_mut().extend_from_slice(data));
                return Body::from_bytes(bytes);
            }
            (Kind::Sequence, _) => {
                let members = std::iter::once(first).chain(more).flat_map(|list| list.items().unwrap_or_default());
                wire_json::write_list(&mut json, members);
            }
            _ => wire_json::write(&mut json, first),
        }
        Body::Structured(String::from_utf8(json).unwrap_or_default())
    }
}

impl<'a> Body<'a> {
    fn from_bytes(bytes: Cow<'a, [u8]>) -> Self {
        match bytes {
            Cow::Borrowed(slice) => str::from_utf8(slice).map_or(Self::Binary(bytes), |text| Self::Text(text.into())),
            Cow::Owned(bytes) => String::from_utf8(bytes)
                .map_or_else(|error| Self::Binary(error.into_bytes().into()), |text| Self::Text(text.into())),
        }
    }

    /// The body as text; empty if it is binary.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Structured(json) => json,
            Self::Binary(_) => "",
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Binary(bytes) => bytes,
            _ => self.text().as_bytes(),
        }
    }
}
