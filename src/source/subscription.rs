//! A subscription on the server: what it collects, and the link name that it is known by.

use serde::{Deserialize, Serialize};

use crate::amqp::selector;
use crate::amqp::types::messaging::{Source, TerminusDurability, TerminusExpiryPolicy};
use crate::config::{ExpiryPolicy, Receiver};
use crate::filter::Selector;
use crate::message::Id;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub slot: Slot,
    pub terminus: Terminus,
    pub trust: Trust,
}

/// Which of a receiver's two link names a subscription has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    /// The receiver's own name.
    Main,
    /// A second name, which collects while the main subscription is made anew.
    Spare,
}

/// Whether the server's subscription has the topic and the filter that we attach with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// The next attach will tell.
    Unchecked,
    /// It may be older than our record, on a server that keeps an old filter. So it is to be made anew.
    Doubtful,
    Sure,
}

/// What an attach asks the server for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terminus {
    pub topic: String,
    pub filter: Option<Selector>,
    pub durable: u8,
    pub expiry_policy: ExpiryPolicy,
    pub dynamic: bool,
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self::Main, Self::Spare];

    pub fn other(self) -> Self {
        match self {
            Self::Main => Self::Spare,
            Self::Spare => Self::Main,
        }
    }

    /// No receiver in a file can have a spare's name. It follows from the topic and the filter, so that a spare which
    /// was left on the server can never stand in with the wrong ones.
    pub fn link_name(self, receiver: &str, terminus: &Terminus) -> String {
        if self == Self::Main {
            return receiver.into();
        }
        let filter = terminus.filter.as_ref().map(ToString::to_string).unwrap_or_default();
        let digest = Id::of(terminus.topic.as_bytes()).child(filter.as_bytes());
        format!("{receiver}~swap-{:08x}", digest.0 as u32)
    }
}

impl Subscription {
    /// The subscription to `wanted` that is to take over from this one, in the other slot.
    pub fn successor(&self, wanted: &Terminus) -> Self {
        let (slot, terminus) = match self.slot {
            Slot::Main => (Slot::Spare, Terminus { durable: 2, expiry_policy: ExpiryPolicy::Never, ..wanted.clone() }),
            Slot::Spare => (Slot::Main, wanted.clone()),
        };
        Self { slot, terminus, trust: Trust::Sure }
    }
}

impl Terminus {
    pub fn of(settings: &Receiver) -> Self {
        let Receiver { durable, expiry_policy, dynamic, .. } = *settings;
        Self { topic: settings.topic.clone(), filter: settings.filter.clone(), durable, expiry_policy, dynamic }
    }

    pub fn is_durable(&self) -> bool {
        self.durable > 0
    }

    /// Whether an attach to `other` could drop this subscription's backlog, or leave it collecting the wrong events.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.topic != other.topic || self.filter != other.filter || (self.is_durable() && !other.is_durable())
    }

    pub fn source(&self) -> Source {
        Source {
            address: Some(self.topic.clone()).filter(|topic| !topic.is_empty()),
            durable: match self.durable {
                0 => TerminusDurability::None,
                1 => TerminusDurability::Configuration,
                _ => TerminusDurability::UnsettledState,
            },
            expiry_policy: match self.expiry_policy {
                ExpiryPolicy::Never => TerminusExpiryPolicy::Never,
                ExpiryPolicy::LinkDetach => TerminusExpiryPolicy::LinkDetach,
                ExpiryPolicy::SessionEnd => TerminusExpiryPolicy::SessionEnd,
                ExpiryPolicy::ConnectionClose => TerminusExpiryPolicy::ConnectionClose,
            },
            dynamic: self.dynamic,
            filter: self.filter.as_ref().map(|selector| selector::filter_set(None, &selector.to_string())),
            ..Source::default()
        }
    }
}
