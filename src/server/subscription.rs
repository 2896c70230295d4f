//! The one subscription logic behind the commands, the JSON relay and the AMQP endpoint.

use std::num::{NonZeroU32, NonZeroUsize};
use std::ops::Range;

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, FuturesUnordered};
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;

use super::{Caller, Refusal, Server};
use crate::channel::{self, mirror};
use crate::config::{List, Period};
use crate::fabric::group::{Definition, Member, Settlement, Terms};
use crate::fabric::{Deliveries, Follower, Position, Selection, Span};
use crate::filter::Filter;
use crate::topic::Pattern;

const MOST_PATTERNS: usize = 100;
const DEFAULT_PREFETCH: usize = 1000;
const DEFAULT_TRIES: u32 = 5;

/// What a consumer asks for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wanted {
    pub topics: List<Pattern>,
    pub filter: Option<Filter>,
    /// The present, unless given.
    pub from: Option<Position>,
    /// Makes it a replay, which finishes.
    pub until: Option<Position>,
    pub group: Option<String>,
    pub prefetch: Option<NonZeroUsize>,
    pub ack_timeout: Option<Period>,
    pub max_tries: Option<NonZeroU32>,
    /// Whether other topics or another filter replace the group's.
    #[serde(skip)]
    pub redefines: bool,
}

enum Feed {
    Follower(Box<Follower>),
    Member(Member),
    /// A channel's updates. The mutex is never locked; it lets a subscription be shared by reference.
    Mirror(parking_lot::Mutex<BoxStream<'static, Result<Deliveries, channel::Error>>>),
}

pub struct Subscription {
    feed: Feed,
    /// The sequence numbers that it covers. One that carries on into the present ends at `u64::MAX`.
    pub range: Range<u64>,
    pub warning: Option<String>,
    _counted: OwnedSemaphorePermit,
}

impl Subscription {
    pub async fn open(server: &Server, caller: &Caller, wanted: Wanted) -> Result<Self, Refusal> {
        if !(1..=MOST_PATTERNS).contains(&wanted.topics.len()) {
            return Err(Refusal::invalid(format!("give 1 to {MOST_PATTERNS} topic patterns")));
        }
        wanted.topics.iter().try_for_each(|pattern| caller.require_read(pattern))?;
        let counted = caller.count_subscription()?;
        if let [address] = &wanted.topics[..]
            && let Some((name, cursor)) = mirror::Cursor::of(address)
        {
            let feed = mirror::Feed::new(server.channels.get(&name).await?, cursor);
            caller.audit(&format!("mirror the channel {name}"));
            let feed = Feed::Mirror(feed.into_deliveries().into());
            return Ok(Self { feed, range: 0..u64::MAX, warning: None, _counted: counted });
        }
        let (mut patterns, from) = (wanted.topics.0, wanted.from.unwrap_or(Position::Now));
        patterns.sort();
        patterns.dedup();
        let (selection, context) = (Selection { patterns, filter: wanted.filter }, &server.context);

        let Some(name) = wanted.group else {
            let (fabric, Span { first, next, .. }) = (&context.fabric, context.fabric.span().await?);
            let start = from.as_start(&**fabric).await?;
            let end = if let Some(until) = wanted.until { until.as_end(&**fabric).await? } else { u64::MAX };
            let is_by_time = matches!(from, Position::Time(_) | Position::Ago(_));
            let warning = if start < first || (is_by_time && start == first && first > 1) {
                Some(format!("the range starts before what is retained; the oldest message kept is {first}"))
            } else if from == Position::Seq(start) && start > next {
                Some(format!("the range starts beyond the log, whose next message will be {next}"))
            } else {
                (start > end).then(|| "the range ends before it starts".into())
            };
            let feed = Feed::Follower(Follower::new(fabric.clone(), selection, start..end).into());
            return Ok(Self { feed, range: start..end, warning, _counted: counted });
        };
        if wanted.until.is_some() {
            return Err(Refusal::invalid("a group has no `until`"));
        }
        if name.starts_with(channel::GROUPS) {
            return Err(Refusal::invalid(format!(
                "names that start with {:?} are for channels' groups",
                channel::GROUPS
            )));
        }
        // Events wait for such a group from before it exists, and starting after them would accept them unseen.
        let is_awaited = server.config().receivers.iter().any(|receiver| receiver.accept_after.as_ref() == Some(&name));
        let from = if is_awaited { wanted.from.unwrap_or(Position::Start) } else { from };
        let max_tries = Some(wanted.max_tries.map_or(DEFAULT_TRIES, NonZeroU32::get));
        let definition =
            Definition { name, owner: caller.name().into(), selection, from, max_tries, redefines: wanted.redefines };
        let prefetch = wanted.prefetch.map_or(DEFAULT_PREFETCH, NonZeroUsize::get);
        let terms = Terms { prefetch, ack_timeout: wanted.ack_timeout.map(|timeout| timeout.0) };
        let member = context.groups.join(&definition, terms).await.map_err(|error| caller.refuse(error.into()))?;
        caller.audit(&format!("join the group {}", definition.name));
        let start = context.groups.position(&definition.name).unwrap_or_default();
        Ok(Self { feed: Feed::Member(member), range: start..u64::MAX, warning: None, _counted: counted })
    }

    /// The next deliveries, or `None` when a replay has finished. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Deliveries>, Refusal> {
        match &mut self.feed {
            Feed::Follower(follower) => Ok(follower.next().await?),
            Feed::Member(member) => Ok(Some(member.next().await?)),
            Feed::Mirror(updates) => Ok(updates.get_mut().next().await.transpose()?),
        }
    }

    pub fn is_member(&self) -> bool {
        matches!(self.feed, Feed::Member(_))
    }

    /// Does nothing outside a group.
    pub fn settle(&self, seqs: Vec<u64>, settlement: Settlement) {
        if let Feed::Member(member) = &self.feed {
            member.settle(seqs, settlement);
        }
    }

    /// Ends it in good order. A group counts one that is just dropped as a lost member.
    pub async fn close(self) {
        if let Feed::Member(member) = self.feed {
            member.leave().await;
        }
    }
}

/// Waits for whichever of `list` has something first, among those for which `open` gives a subscription.
/// That one moves to the end of the list, so that a busy one cannot starve the others. Safe to cancel.
pub async fn next_among<T>(
    list: &mut [T],
    open: impl Fn(&mut T) -> Option<&mut Subscription>,
) -> Result<Option<Deliveries>, Refusal> {
    let mut waits = FuturesUnordered::new();
    for (position, item) in list.iter_mut().enumerate() {
        waits.extend(open(item).map(|subscription| async move { (position, subscription.next().await) }));
    }
    let Some((position, result)) = waits.next().await else { return std::future::pending().await };
    drop(waits);
    list[position..].rotate_left(1);
    result
}
