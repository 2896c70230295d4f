//! Knowing which subscription the server has while one replaces another, since an attach to any other empties it.
//!
//! The new one is recorded before its attach is sent. If no answer comes, the server is asked which it has, by an
//! attach with no source. One that will not say is taken to have the new one.

use super::Link;
use crate::source::Shared;

impl Link {
    /// Records that the emptied subscription is about to be replaced.
    pub(super) fn announce_replacement(&mut self, shared: &Shared) {
        if self.may_replace && self.replaced.is_none() {
            (self.replaced, self.may_ask) = (self.remembered.replace(self.wanted.clone()), false);
            self.remember(shared);
        }
    }

    /// For when the server is known to have kept the old one.
    pub(super) fn withdraw_replacement(&mut self, shared: &Shared) {
        if let Some(old) = self.replaced.take() {
            self.remembered = Some(old);
            self.remember(shared);
        }
    }

    /// For when it stops short of the new attach. The old subscription goes on collecting, and must be emptied again.
    pub fn stop_short(&mut self, shared: &Shared) {
        if self.session.is_none() && std::mem::take(&mut self.may_replace) {
            self.withdraw_replacement(shared);
        }
    }

    /// Takes the answer, if the session was only the question. Returns whether it was.
    pub(super) fn take_answer(&mut self, shared: &Shared) -> bool {
        let Some(session) = self.session.as_ref().filter(|session| session.is_question) else { return false };
        self.may_ask = false;
        if self.replaced.as_ref().is_some_and(|old| session.is_on(old)) {
            self.withdraw_replacement(shared);
        }
        true
    }
}
