//! The fabric: a durable, ordered log of messages, and the ways to consume it.
//!
//! An implementation supplies a log and a little shared memory. Following, work groups and dead letters are
//! written once on top of that.

mod context;
mod dead;
pub mod embedded;
mod follow;
pub mod group;
mod kind;
mod nats;
mod publisher;
mod selection;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::config::{Config, FabricKind};
use crate::message::{Id, Message};
use crate::store::Memory;
pub use crate::store::Unavailable;
pub use context::Context;
pub use dead::{DeadLetters, Letter};
pub use follow::Follower;
pub use publisher::{Lane, Published, Publisher};
pub use selection::{Deliveries, Delivery, Position, Selection};

/// Messages to store, in order.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub messages: Vec<Message>,
    /// Confirm without waiting for the disk.
    pub skip_sync: bool,
    /// How many of each origin's latest messages could come again; 0 if none can.
    pub window: usize,
    pub former_ids: FormerIds,
}

/// By a message's id, the one that version 0.2 gave it, which went by its bytes. The embedded fabric takes a message
/// that it has stored under either for a duplicate.
pub type FormerIds = foldhash::HashMap<Id, Id>;

/// What became of one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With its sequence number.
    Stored(u64),
    /// Its id was stored before, at or below this sequence number.
    Duplicate(u64),
    /// This fabric can never take it, for this reason.
    Refused(String),
}

/// What the log holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The oldest retained sequence number; `next` if the log is empty.
    pub first: u64,
    /// The number that the next message will get.
    pub next: u64,
    pub bytes: u64,
}

/// A stretch of the log.
#[derive(Clone, Debug)]
pub struct Page {
    /// In order. It may be empty, and may start before what was asked for. A missing number was lost to retention.
    pub messages: Arc<[Message]>,
    /// Where the next page starts.
    pub next: u64,
}

pub type Pages = BoxStream<'static, Result<Page, Unavailable>>;

/// The right to run something that only one of a fabric's gateways may run. Dropping it gives it up.
#[derive(Default)]
pub struct Lease {
    /// Fires when the holder must stop, promptly, and drop the lease.
    pub revoked: CancellationToken,
    pub guard: Option<tokio_util::sync::DropGuard>,
}

impl Lease {
    /// Runs `work` to its end, and then gives the lease up. Its token fires at `stop`, or when the lease is revoked.
    pub async fn run<F: Future<Output = ()>>(
        self,
        stop: &CancellationToken,
        work: impl FnOnce(CancellationToken) -> F,
    ) {
        let end = stop.child_token();
        let watch = async {
            self.revoked.cancelled().await;
            end.cancel();
            std::future::pending().await
        };
        tokio::select! { biased; () = watch => {}, () = work(end.clone()) => {} }
    }
}

#[async_trait]
pub trait Fabric: Send + Sync {
    /// A new way into the log. It is cheap.
    fn lane(&self) -> Box<dyn Lane>;

    /// The log from this sequence number on, waiting at its end for more. It costs no memory while it is not
    /// polled, beyond a bounded read-ahead. After an error, call this again.
    fn read(&self, from: u64) -> Pages;

    async fn span(&self) -> Result<Span, Unavailable>;

    /// The sequence number of the first message received at or after `time`, else the next to be given out.
    async fn seek(&self, time: Timestamp) -> Result<u64, Unavailable>;

    /// Retention reads the groups' positions from here, with [`group::hindmost`].
    fn memory(&self) -> &dyn Memory;

    /// Why writes fail now, if they do.
    fn fault(&self) -> watch::Receiver<Option<Unavailable>>;

    /// Takes on the settings that can change while it runs.
    async fn reconfigure(&self, config: &Config);

    /// Finishes pending writes. Nothing is called after it.
    async fn close(&self);

    /// Whether other gateways may be using it too.
    fn is_shared(&self) -> bool {
        false
    }

    /// Waits until this gateway is the one to run `name`, such as `connection.east`. Safe to cancel.
    async fn lease(&self, _name: &str) -> Lease {
        Lease::default()
    }

    /// For each leased name, the gateway that holds it.
    async fn holders(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }
}

/// Opens the configured fabric. One that is only unreachable opens with a fault, and recovers by itself.
pub async fn open(config: &Config) -> anyhow::Result<Arc<dyn Fabric>> {
    kind::refuse_change(&config.data_dir, config.fabric.kind)?;
    Ok(match config.fabric.kind {
        FabricKind::Embedded => Arc::new(embedded::Embedded::open(&config.data_dir, &config.fabric)?),
        FabricKind::Nats => Arc::new(nats::Nats::open(config).await?),
    })
}

impl Batch {
    /// Messages that cannot come again, to be synced.
    pub fn of(messages: Vec<Message>) -> Arc<Self> {
        Arc::new(Self { messages, ..Self::default() })
    }
}

impl dyn Fabric {
    /// What tells this fabric from every other, so that a message which comes back round is known.
    pub async fn identity(&self) -> Result<String, Unavailable> {
        const KEY: &str = "fabric.identity";
        if self.memory().put(KEY, format!("\"{}\"", Id::unique()).into(), Some(0)).await?.is_some() {
            self.memory().sync().await?;
        }
        self.memory().recall(KEY).await?.ok_or_else(|| Unavailable::because("the fabric has lost its identity"))
    }

    /// The messages with these sequence numbers, in rising order, less those that are no longer retained.
    pub async fn fetch(self: &Arc<Self>, seqs: &[u64]) -> Result<Vec<Message>, Unavailable> {
        let (mut cursor, mut found) = (follow::Cursor::new(self.clone()), Vec::new());
        for &seq in seqs {
            let page = cursor.page_at(seq).await?;
            let position = page.messages.binary_search_by_key(&seq, |message| message.seq).ok();
            // A copy, so that one message does not keep its whole page in memory.
            let message = position.map(|position| &page.messages[position]);
            found.extend(message.map(|message| Message { amqp: message.amqp.to_vec().into(), ..message.clone() }));
        }
        Ok(found)
    }
}

/// Calls `attempt` until it works.
pub async fn patiently<T, F: Future<Output = Result<T, Unavailable>>>(mut attempt: impl FnMut() -> F) -> T {
    let mut backoff = Backoff::brisk();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(_) => tokio::time::sleep(backoff.fail()).await,
        }
    }
}
