//! Removes old messages, and makes room for new ones, sparing what a group has not passed.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;

use super::session::{Session, code};
use super::stream::Stream;
use super::upkeep::describe;
use super::{Shared, Source, View};
use crate::config::WhenFull;
use crate::fabric::{Unavailable, group};
use crate::store::Memory;

/// Messages may outlive `max_age` by a hundredth of it, up to this, so that they go in few steps.
const LONGEST_GRACE: Duration = Duration::from_secs(60);

/// Where messages must be removed one by one: how many at a time, and in one step.
const PARALLEL_REMOVALS: usize = 128;
const MOST_REMOVALS: u64 = 4096;

/// Trimming starts above this, so that a write seldom has to wait for it.
pub fn high_water(capacity: u64) -> u64 {
    capacity - capacity / 20
}

/// Running totals of bytes, which say whether a message fits without asking the server each time.
#[derive(Default)]
pub struct Room {
    sent: u64,
    /// Of those sent, the bytes that are no longer in flight.
    settled: u64,
    /// How far `sent` may go.
    allowed: u64,
}

impl Room {
    pub fn take(&mut self, size: u64) -> bool {
        let fits = self.sent + size <= self.allowed;
        self.sent += if fits { size } else { 0 };
        fits
    }

    pub fn settle(&mut self, size: u64) {
        self.settled += size;
    }

    /// Makes the next write look at the stream first.
    pub fn forget(&mut self) {
        self.allowed = 0;
    }
}

impl Shared {
    /// Trims after each survey, and reports a stream that is full all the same.
    pub(super) async fn keep_trimmed(&self) {
        let mut views = self.view.subscribe();
        views.mark_changed();
        while views.changed().await.is_ok() {
            let Some(Ok(view)) = views.borrow_and_update().clone() else { continue };
            self.report(Source::Room, self.make_room(&view.session, None).await.err());
            match self.expire(&view).await {
                Ok(true) => {}
                Ok(false) => views.mark_changed(),
                Err(reason) => tracing::debug!(%reason, "old messages could not be removed"),
            }
        }
    }

    /// Removes what is older than `max_age`. Returns `false` if there may be more.
    async fn expire(&self, View { session, stream, .. }: &View) -> Result<bool, Unavailable> {
        let (max_age, state) = (self.settings().fabric.max_age.0, stream.state);
        let ago = |time| Timestamp::now().checked_sub(time).unwrap_or(Timestamp::MIN);
        let is_old = state.messages > 0 && state.first_ts < ago(max_age + LONGEST_GRACE.min(max_age / 100));
        if !is_old || !stream.is_managed() {
            return Ok(true);
        }
        let (_turn, stream) = (self.trimming.lock().await, self.stream(session).await?);
        let hold = self.hold(session).await?.map_or(u64::MAX, |(position, _)| position);
        if hold <= stream.span().first {
            return Ok(true);
        }
        let keep_from = self.first_since(session, &stream, ago(max_age)).await?.min(hold);
        Ok(self.purge(session, &stream, keep_from).await? >= keep_from)
    }

    /// The group that is furthest behind, if groups hold messages back.
    async fn hold(&self, session: &Session) -> Result<Option<(u64, String)>, Unavailable> {
        if self.settings().fabric.when_full == WhenFull::DropOldest {
            return Ok(None);
        }
        let records = self.bucket.list(group::PREFIX).await?;
        if describe(session, &self.bucket.stream).await?.is_none_or(|state| self.bucket.is_being_refilled(&state)) {
            return Err(Unavailable::because("NATS has lost the groups, and nothing is trimmed until they are back"));
        }
        Ok(group::hindmost(records.iter().map(|(key, entry)| (key, entry))))
    }

    /// Removes messages below `keep_from`, and returns how far it got.
    async fn purge(&self, session: &Session, stream: &Stream, keep_from: u64) -> Result<u64, Unavailable> {
        let (first, offset) = (stream.span().first, stream.offset());
        // A purge up to number 1 would be taken as an order to remove everything.
        if keep_from <= first {
            return Ok(first);
        }
        if stream.limit("num_replicas") == Some(1) || !session.has_unsafe_replay() {
            session.api::<IgnoredAny>("STREAM.PURGE", &self.name, &json!({ "seq": keep_from - offset })).await??;
            return Ok(keep_from);
        }
        let end = keep_from.min(first + MOST_REMOVALS);
        let remove = |seq| async move {
            match session.remove(&self.name, seq - offset).await? {
                Err(refusal) if !code::REMOVED_ALREADY.contains(&refusal.code) => Err(Unavailable::from(refusal)),
                _ => Ok(end),
            }
        };
        let removals = futures_util::stream::iter(first..end).map(remove).buffered(PARALLEL_REMOVALS);
        removals.try_fold(end, async |_, end| Ok(end)).await
    }

    /// Learns what the stream has free, and trims: until a message of the `wanted` size fits, or with none wanted
    /// to below the high water. Fails if there is no room for that message, or else for one of the usual size.
    pub(super) async fn make_room(&self, session: &Session, wanted: Option<u64>) -> Result<(), Unavailable> {
        let mut trimmed_at = None;
        loop {
            let (_turn, settings) = (self.trimming.lock().await, self.settings());
            let settled = self.room.lock().settled;
            let stream = self.stream(session).await?;
            let (span, capacity, count) = (stream.span(), stream.capacity(&settings.fabric), stream.state.messages);
            let is_servers_job = stream.config["discard"] == "old" && stream.limit("max_bytes") == Some(capacity);
            if is_servers_job && settings.fabric.when_full == WhenFull::DropOldest {
                self.room.lock().allowed = u64::MAX;
                return Ok(());
            }
            let usual = (span.bytes / count.max(1)).max(1);
            let (size, most_messages) = (wanted.unwrap_or(usual), stream.limit("max_msgs").unwrap_or(u64::MAX));
            let free =
                capacity.saturating_sub(span.bytes).min(most_messages.saturating_sub(count).saturating_mul(size));
            // Only a part, since other gateways count on the same free bytes.
            self.room.lock().allowed = settled.saturating_add(free.min(size + free / 4));
            // Sizes vary, so a step goes half of the way by the usual size, towards as far again below the high water.
            let excess = |used, most| if used > high_water(most) { used - high_water(high_water(most)) } else { 0 };
            let bytes = span.bytes + wanted.unwrap_or(0);
            let step = excess(bytes, capacity).div_ceil(2 * usual).max(excess(count + 1, most_messages));
            if step == 0 || (wanted.is_some() && size <= free) {
                return Ok(());
            }
            // The newest message stays for its readers unless another needs its place.
            let end = (span.first + step).min(span.next - u64::from(wanted.is_none()));
            let (keep_from, reason) = match self.hold(session).await? {
                Some((position, name)) if position < end => (position, Some(group::held_by(&name))),
                _ => (end, None),
            };
            let reason = if keep_from <= span.first {
                reason
            } else if trimmed_at.replace(span.first) == Some(span.first) {
                Some(Unavailable(format!("the NATS stream {} is full, and trimming it has no effect", self.name)))
            } else {
                let Err(reason) = self.purge(session, &stream, keep_from).await else { continue };
                Some(Unavailable(format!("the NATS stream {} is full, and cannot be trimmed. {reason}", self.name)))
            };
            return reason.filter(|_| free < size).map_or(Ok(()), Err);
        }
    }

    /// The first message that was received at or after `time`, by bisection.
    pub(super) async fn first_since(
        &self,
        session: &Session,
        stream: &Stream,
        time: Timestamp,
    ) -> Result<u64, Unavailable> {
        let (mut low, mut high) = (stream.span().first, stream.span().next);
        while low < high {
            let middle = low.midpoint(high);
            let found = session.stored_from(&self.name, middle - stream.offset()).await?;
            if found.is_none_or(|found| super::record::received_at(found.time) >= time) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        Ok(low)
    }
}
