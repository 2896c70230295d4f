//! What a consumer asks for, and what it gets.

use std::fmt;
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Fabric, Page, Unavailable};
pub use crate::config::Position;
use crate::filter::Filter;
use crate::message::Message;
use crate::topic::Pattern;

/// The messages that match any of the patterns, and pass the filter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub patterns: Vec<Pattern>,
    pub filter: Option<Filter>,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Message,
    /// How many messages this consumer may have missed just before this one.
    pub loss_gap: u64,
    /// 1, and more for a group's redelivery.
    pub attempt: u32,
}

/// What a consumer gets in one step. It may be empty, to report progress.
#[derive(Clone, Debug, Default)]
pub struct Deliveries {
    pub list: Vec<Delivery>,
    /// Every sequence number below this one has been looked at.
    pub next: u64,
}

impl Selection {
    pub fn matches(&self, message: &Message) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(&message.topic))
            && self.filter.as_ref().is_none_or(|filter| filter.passes(&message.fields()))
    }

    /// Picks up to `most` of a page's messages within `range`. `lost` carries a gap over to the next pick.
    pub(super) fn pick(&self, page: &Page, range: Range<u64>, most: usize, lost: &mut u64) -> Deliveries {
        let end = page.next.min(range.end).max(range.start);
        let mut picked = Deliveries { list: Vec::new(), next: range.start };
        let skipped = page.messages.partition_point(|message| message.seq < range.start);
        for message in page.messages[skipped..].iter().take_while(|message| message.seq < end) {
            let is_wanted = self.matches(message);
            if is_wanted && picked.list.len() == most {
                return picked;
            }
            *lost += message.seq - picked.next + u64::from(message.dropped_before);
            picked.next = message.seq + 1;
            if is_wanted {
                picked.list.push(Delivery { message: message.clone(), loss_gap: std::mem::take(lost), attempt: 1 });
            }
        }
        *lost += end - picked.next;
        Deliveries { next: end, ..picked }
    }
}

impl Position {
    /// The first sequence number at or after this place. It is below the first retained one only if asked by number.
    pub async fn as_start(self, fabric: &dyn Fabric) -> Result<u64, Unavailable> {
        match (self, self.time()) {
            (_, Some(time)) => fabric.seek(time).await,
            (Self::Seq(seq), _) => Ok(seq.max(1)),
            (Self::Start, _) => Ok(fabric.span().await?.first),
            _ => Ok(fabric.span().await?.next),
        }
    }

    /// The first sequence number after this place, among those given out so far.
    pub async fn as_end(self, fabric: &dyn Fabric) -> Result<u64, Unavailable> {
        match (self, self.time()) {
            (_, Some(time)) => {
                fabric.seek(time.checked_add(jiff::SignedDuration::from_millis(1)).unwrap_or(time)).await
            }
            (Self::Seq(seq), _) => Ok(seq.saturating_add(1).min(fabric.span().await?.next)),
            _ => self.as_start(fabric).await,
        }
    }

    fn time(self) -> Option<Timestamp> {
        match self {
            Self::Time(time) => Some(time),
            Self::Ago(period) => Some(Timestamp::now().checked_sub(period.0).unwrap_or_default()),
            _ => None,
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.patterns.iter().map(Pattern::to_string).collect::<Vec<_>>().join(" "))?;
        self.filter.iter().try_for_each(|filter| write!(formatter, " where {filter}"))
    }
}
