//! Secrets, and the three places that one can come from.

use std::fmt;
use std::path::PathBuf;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};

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
        verify_slices_are_equal(digest(self).as_ref(), digest(other).as_ref()).is_ok()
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

/// A user name, with the password as it was when it was read.
#[derive(Clone, PartialEq)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

impl Login {
    /// The value of an `Authorization` header.
    pub fn authorization(&self) -> String {
        format!("Basic {}", self.basic())
    }

    fn basic(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.username, self.password.expose()))
    }

    /// A peer's words, without the password if it has quoted it back.
    pub fn scrub(&self, text: &str) -> String {
        let (password, plain) = (self.password.expose(), format!("\0{}\0{}", self.username, self.password.expose()));
        let forms = [self.basic(), BASE64_STANDARD.encode(plain), BASE64_STANDARD.encode(password), password.into()];
        // A password that is very short, or part of the name, would also match other words and so give itself away.
        forms
            .iter()
            .filter(|form| form.len() > 3 && !self.username.contains(*form))
            .fold(text.into(), |text, form| text.replace(form, "[secret]"))
    }
}
