//! Covering the moment in which a broker replaces a subscription whose topic or filter has changed.
//!
//! What is published between the old subscription's last drain and the new attach goes with the old one. So a second,
//! transient link on the old source collects from before that drain, and is drained before the new one gets credit.
//! What both links bring is stored once, as any redelivery is.

use tokio::time::Instant;

use super::{Link, Wish};
use crate::config::{ExpiryPolicy, Receiver};
use crate::source::Shared;
use crate::source::session::Phase;

/// How far a link is in replacing its subscription.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cover {
    #[default]
    None,
    /// The old subscription is empty, and it waits for an understudy.
    Wanted,
    /// The understudy is collecting, so one more drain is enough.
    Given,
    /// The server would not have one.
    Refused,
    /// The new attach has been answered, and it waits for the understudy to hand in what it has.
    Ending,
}

impl Link {
    /// The name of its understudy, which no receiver in a file can have.
    pub fn understudy_name(&self) -> String {
        format!("{}~swap", self.settings.name)
    }

    pub fn understudy(&self, channel: u16, shared: &Shared) -> Option<Self> {
        let old = self.remembered.clone()?;
        let settings = Receiver {
            name: self.understudy_name(),
            topic: old.topic,
            filter: old.filter,
            durable: 0,
            expiry_policy: ExpiryPolicy::LinkDetach,
            max_rate: None,
            max_bandwidth: None,
            ..self.settings.clone()
        };
        Some(Self {
            wish: Wish::Pause,
            is_understudy: true,
            ..Self::with(channel, settings, self.pipeline.clone(), shared)
        })
    }

    fn is_collecting(&self) -> bool {
        !self.is_retiring
            && self.wish == Wish::Pause
            && self.session.as_ref().is_some_and(|session| matches!(session.phase, Phase::Up(_)))
    }

    /// Retires an understudy whose link has gone, unless it is handing in what it has.
    pub fn dismiss(&mut self) {
        if self.wish != Wish::Drain || self.failure.is_some() {
            self.retire();
        }
    }

    /// For when an attach has worked or failed.
    pub(super) fn end_cover(&mut self) {
        self.cover = if matches!(self.cover, Cover::Given | Cover::Ending) { Cover::Ending } else { Cover::None };
    }

    /// Moves the two on, each by what the other has done.
    pub fn direct(&mut self, understudy: Option<&mut Self>) {
        self.cover = match (self.cover, understudy) {
            (Cover::Ending, None) => Cover::None,
            (Cover::Wanted, None) => Cover::Refused,
            (_, None) => return,
            (cover, Some(understudy)) if understudy.failure.is_some() => {
                understudy.retire();
                if !matches!(cover, Cover::Wanted | Cover::Given) {
                    return;
                }
                let (receiver, reason) = (&self.settings.name, &understudy.failure);
                tracing::warn!(receiver, reason, "no second link covers the change, so an event may be missed");
                Cover::Refused
            }
            // The old subscription has all that the understudy has, and may now go on collecting for long.
            (Cover::Wanted | Cover::Given, Some(understudy))
                if !self.may_replace && matches!(self.wish, Wish::Pause | Wish::Detach | Wish::Close) =>
            {
                understudy.retire();
                Cover::None
            }
            (Cover::Wanted, Some(understudy)) if understudy.is_collecting() => Cover::Given,
            (Cover::Ending, Some(understudy)) if understudy.wish == Wish::Pause => {
                return (understudy.wish, understudy.wake_at) = (Wish::Drain, Some(Instant::now()));
            }
            _ => return,
        };
        self.session.iter_mut().for_each(|session| session.is_drained = false);
        self.touch(Instant::now());
    }
}
