//! Removes old messages, and makes room for new ones, sparing what a group has not passed.

use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;

use super::session::Session;
use super::stream::Stream;
use super::{Shared, View};
use crate::config::WhenFull;
use crate::fabric::{Unavailable, group};
use crate::store::Memory;

/// Messages may outlive `max_age` by a hundredth of it, up to this, so that they go in few steps.
const LONGEST_GRACE: Duration = Duration::from_secs(60);

/// Trimming starts above this, so that a write seldom has to wait for it.
pub fn high_water(capacity: u64) -> u64 {
    capacity - capacity / 20
}

impl Shared {
    /// Trims by age and by size. Fails if the stream is full all the same.
    pub(super) async fn retain(&self, view: &View) -> Result<(), Unavailable> {
        let (settings, state) = (self.settings(), view.stream.state);
        let max_age = settings.fabric.max_age.0;
        let ago = |time| Timestamp::now().checked_sub(time).unwrap_or(Timestamp::MIN);
        let is_old = state.messages > 0 && state.first_ts < ago(max_age + LONGEST_GRACE.min(max_age / 100));
        if is_old && view.stream.is_managed() {
            let hold = self.hold().await?.map_or(u64::MAX, |(position, _)| position);
            if hold > view.stream.span().first {
                let young = self.first_since(&view.session, &view.stream, ago(max_age)).await?;
                self.purge(&view.session, &view.stream, young.min(hold)).await?;
            }
        }
        self.make_room(&view.session, None).await
    }

    /// The group that is furthest behind, if groups hold messages back.
    async fn hold(&self) -> Result<Option<(u64, String)>, Unavailable> {
        if self.settings().fabric.when_full == WhenFull::DropOldest {
            return Ok(None);
        }
        let records = self.bucket.list(group::PREFIX).await?;
        Ok(group::hindmost(records.iter().map(|(key, entry)| (key, entry))))
    }

    async fn purge(&self, session: &Session, stream: &Stream, keep_from: u64) -> Result<(), Unavailable> {
        // Below 2 the server would take it as an order to remove everything.
        if keep_from > stream.span().first {
            let purge = json!({ "seq": keep_from - stream.offset() });
            session.api::<IgnoredAny>("STREAM.PURGE", &self.name, &purge).await??;
        }
        Ok(())
    }

    /// Sets `room` to what the stream has free, trimming if that is little.
    /// Fails if there is none for a message of the `wanted` size, or else of the usual size.
    pub(super) async fn make_room(&self, session: &Session, wanted: Option<u64>) -> Result<(), Unavailable> {
        let _turn = self.trimming.lock().await;
        let (settings, mut hold) = (self.settings(), None);
        loop {
            let stream = self.stream(session).await?;
            let (span, capacity, count) = (stream.span(), stream.capacity(&settings.fabric), stream.state.messages);
            let is_servers_job = stream.config["discard"] == "old" && stream.limit("max_bytes") == Some(capacity);
            if is_servers_job && settings.fabric.when_full == WhenFull::DropOldest {
                self.room.store(u64::MAX, Ordering::Relaxed);
                return Ok(());
            }
            let (usual, needed) = ((span.bytes / count.max(1)).max(1), span.bytes + wanted.unwrap_or(0));
            let most_messages = stream.limit("max_msgs").unwrap_or(u64::MAX);
            let room =
                capacity.saturating_sub(span.bytes).min(most_messages.saturating_sub(count).saturating_mul(usual));
            // Sizes vary, so each step goes half of the way by the usual size, to as far again below the high water.
            let excess =
                |used: u64, most: u64| if used > high_water(most) { used - high_water(high_water(most)) } else { 0 };
            let step = excess(needed, capacity).div_ceil(2 * usual).max(excess(count + 1, most_messages));
            if step > 0 && hold.is_none() {
                hold = Some(self.hold().await?);
            }
            // The newest message stays for its readers unless another needs its place.
            let end = if wanted.is_some_and(|wanted| wanted > room) { span.next } else { span.next - 1 };
            let held = hold.as_ref().and_then(Option::as_ref).filter(|(position, _)| *position < span.next);
            let keep_from = (span.first + step).min(end).min(held.map_or(u64::MAX, |(position, _)| *position));
            if keep_from > span.first {
                self.purge(session, &stream, keep_from).await?;
                continue;
            }
            self.room.store(room, Ordering::Relaxed);
            return held
                .filter(|_| room < wanted.unwrap_or(usual))
                .map_or(Ok(()), |(_, name)| Err(group::held_by(name)));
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
