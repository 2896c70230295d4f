//! Values that carry a unit, and the "one or a list" shorthand.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// Gives a type that has `FromStr` and `Display` a place in the file. A number is read as its digits.
macro_rules! written_as_text {
    ($name:ident, $schema:tt) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = match Value::deserialize(deserializer)? {
                    Value::Number(number) => number.to_string(),
                    other => String::deserialize(other).map_err(D::Error::custom)?,
                };
                text.trim().parse().map_err(D::Error::custom)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

written_as_text!(Period, { "type": "string" });
written_as_text!(Size, { "type": "string" });
written_as_text!(Bandwidth, { "type": "string" });
written_as_text!(Rate, { "type": ["number", "string"] });
written_as_text!(Credit, { "type": ["integer", "string"] });
written_as_text!(Fingerprint, { "type": "string" });

/// A length of time above zero, such as `250ms` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok() {
            return Err(format!("{text} needs a unit, as in \"{text}s\" or \"{text}ms\""));
        }
        // Lower case, because humantime would read `5M` as five months.
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(duration) if duration.is_zero() || duration > Self::LONGEST => {
                Err(format!("{text:?} must be above zero and at most 100 years"))
            }
            Ok(duration) => Ok(Self(duration)),
            Err(_) => Err(format!("{text:?} is not a duration such as \"250ms\", \"30s\", \"15m\", \"2h\" or \"7d\"")),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}

/// A number of bytes above zero, such as `8MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok() {
            return Err(format!("{text} needs a unit, as in \"{text}B\" or \"{text}MiB\""));
        }
        match text.parse() {
            Ok(ByteSize(bytes @ 1..0x7fff_ffff_ffff_ffff)) => Ok(Self(bytes)),
            _ => Err(format!("{text:?} is not a size such as \"64KiB\", \"8MiB\" or \"10GiB\"")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&ByteSize(self.0).to_string().replace(".0 ", "").replace(' ', ""))
    }
}

/// Bytes a second, such as `1MiB/s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bandwidth(pub Size);

impl FromStr for Bandwidth {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.strip_suffix("/s").unwrap_or(text).parse().map(Self)
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/s", self.0)
    }
}

/// Events a second, written `100`, `100/s` or `30/m`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub f64);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, unit) = text.split_once('/').unwrap_or((text, "s"));
        let period = unit.parse::<Period>().or_else(|_| format!("1{unit}").parse()).ok();
        let rate = count.trim().parse::<f64>().ok().zip(period).map(|(count, period)| count / period.0.as_secs_f64());
        rate.filter(|rate| (1e-6..1e12).contains(rate))
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a rate above zero, such as 100, \"100/s\" or \"30/m\""))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/s", self.0)
    }
}

/// How many deliveries a receiver may have unsettled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credit {
    Window(u32),
    Manual,
}

impl Credit {
    pub const MAX: u32 = 1_000_000;
}

impl FromStr for Credit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(window @ 1..=Self::MAX) => Ok(Self::Window(window)),
            _ if text.eq_ignore_ascii_case("manual") => Ok(Self::Manual),
            _ => Err(format!("{text} is neither a whole number from 1 to {} nor \"manual\"", Self::MAX)),
        }
    }
}

impl fmt::Display for Credit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Window(window) => window.fmt(formatter),
            Self::Manual => formatter.write_str("manual"),
        }
    }
}

/// A certificate's SHA-256 digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub fn of(certificate: &[u8]) -> Self {
        let mut digest = [0; 32];
        digest.copy_from_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, certificate).as_ref());
        Self(digest)
    }
}

impl FromStr for Fingerprint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // As `openssl x509 -fingerprint` prints it, or with a `sha256:` prefix.
        let digits = text.rsplit('=').next().unwrap_or(text).to_lowercase().replace([':', ' ', '-'], "");
        let digits = digits.trim_start_matches("sha256");
        hex::FromHex::from_hex(digits).map(Self).map_err(|_| match digits.len() {
            40 => "this is a SHA-1 fingerprint; `tapline probe` shows the SHA-256 one".into(),
            count => format!("a SHA-256 fingerprint is 64 hexadecimal digits, and this is {count} characters"),
        })
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

/// A list, which may be written without brackets when it has one member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            list @ Value::Array(_) => Vec::deserialize(list),
            one => T::deserialize(one).map(|member| vec![member]),
        }
        .map(Self)
        .map_err(D::Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("List_of_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let member = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [member, { "type": "array", "items": member }] })
    }
}
