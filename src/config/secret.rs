//! Secrets, and the three places that one can come from.

use std::fmt;
use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};
use subtle::ConstantTimeEq;

/// Text that cannot be printed or serialized by accident.
#[derive(Clone, Default, schemars::JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

/// Takes the same time wherever the two differ, and whatever their lengths.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        let digest = |secret: &Self| aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, secret.expose().as_bytes());
        digest(self).as_ref().ct_eq(digest(other).as_ref()).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("[secret]")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum SecretSource {
    Inline(Secret),
    Env(String),
    File(PathBuf),
}

impl Default for SecretSource {
    fn default() -> Self {
        Self::Inline(Secret::default())
    }
}

impl SecretSource {
    /// The secret as it is now. A file's byte order mark and last line break are not part of it.
    pub fn read(&self) -> Result<Secret, String> {
        let (secret, place) = match self {
            Self::Inline(secret) => (secret.clone(), "the value".into()),
            Self::Env(name) if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                return Err("this must be the name of an environment variable, without `$`".into());
            }
            Self::Env(name) => {
                let place = format!("the environment variable {name}");
                (Secret::new(std::env::var(name).map_err(|_| format!("{place} is not set"))?), place)
            }
            Self::File(path) => {
                let place = path.display().to_string();
                let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {place}: {error}"))?;
                (Secret::new(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])), place)
            }
        };
        match secret.expose() {
            "" => Err(format!("{place} is empty")),
            text if text.contains(['\r', '\n', '\0']) => Err(format!("{place} must hold one line of UTF-8 text")),
            _ => Ok(secret),
        }
    }
}
