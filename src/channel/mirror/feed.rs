//! The source's side of a mirror.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use serde::{Deserialize, Serialize};

use crate::channel::change::{Change, Version};
use crate::channel::{Channel, Error};
use crate::fabric::{Deliveries, Delivery};
use crate::message::{Message, Origin};
use crate::topic::Pattern;

/// On the AMQP endpoint, `tapline.mirror.NAME.ID.VERSION.FLOOR` is a channel from that cursor on.
const ADDRESSES: &str = "tapline.mirror.";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The source's id.
    id: i64,
    version: Version,
    /// The source's version when the copy began. Keys that were unset by then were never copied.
    floor: Version,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Update {
    /// The source has forgotten deletions that the mirror missed, so the copy begins again.
    pub restarts: bool,
    pub changes: Vec<Change>,
    pub cursor: Cursor,
}

pub struct Feed {
    channel: Arc<Channel>,
    cursor: Cursor,
    has_begun: bool,
}

impl Cursor {
    pub(super) fn address(self, channel: &str) -> String {
        format!("{ADDRESSES}{channel}.{}.{}.{}", self.id, self.version, self.floor)
    }

    /// The channel and the cursor that a mirror's address names.
    pub fn of(address: &Pattern) -> Option<(String, Self)> {
        let address = address.to_string();
        let mut tokens = address.strip_prefix(ADDRESSES)?.split('.');
        let name = tokens.next()?.into();
        let mut number = || tokens.next()?.parse().ok();
        let cursor = Self { id: number()?, version: number()?, floor: number()? };
        tokens.next().is_none().then_some((name, cursor))
    }
}

impl Feed {
    pub fn new(channel: Arc<Channel>, cursor: Cursor) -> Self {
        Self { channel, cursor, has_begun: false }
    }

    /// The first comes at once, and each other when there is something new.
    pub(super) async fn next(&mut self) -> Result<Update, Error> {
        let (channel, known) = (&self.channel, self.cursor);
        if std::mem::replace(&mut self.has_begun, true) {
            let mut heads = channel.head.subscribe();
            channel.closed.run_until_cancelled(heads.wait_for(|head| head.version != known.version)).await;
        }
        let update = channel.read(|table, _| {
            let (head, reached) = (&table.head, known.version.max(known.floor));
            let restarts = head.id == known.id && head.forgotten > reached;
            let is_new = restarts || head.id != known.id || head.version < reached;
            let cursor = if is_new { Cursor { id: head.id, version: 0, floor: head.version } } else { known };
            let (changes, version) = table.since(cursor.version)?;
            Ok(Update { restarts, changes, cursor: Cursor { version, ..cursor } })
        });
        update.await.inspect(|update| self.cursor = update.cursor)
    }

    /// Each update as a message, for another gateway.
    pub fn into_deliveries(self) -> BoxStream<'static, Result<Deliveries, Error>> {
        let step = |mut feed: Self| async move {
            let (json, name) = (serde_json::to_string(&feed.next().await?).unwrap_or_default(), &feed.channel.name);
            let message = Message::from_json(feed.cursor.address(name), Origin::local("gateway", name), &json);
            let list = vec![Delivery { message, loss_gap: 0, attempt: 1 }];
            Ok(Some((Deliveries { list, next: u64::MAX }, feed)))
        };
        // On tasks of their own, so that a link which is not polled cannot sit on the channel's lock.
        let apart = move |feed| {
            let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(step(feed)));
            async { task.await.map_err(crate::store::Unavailable::because)? }
        };
        stream::try_unfold(self, apart).boxed()
    }
}
