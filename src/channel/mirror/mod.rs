//! Mirrors. A source gives its keys' latest changes after a cursor, which serves for the first copy and for all that
//! follows. The mirror takes those that have a later stamp than its own, and then commits the cursor.

mod feed;
mod remote;

use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::change::{Change, Op, Version};
use super::edit::Edit;
use super::{Channel, Channels, Error};
use crate::backoff::Backoff;
use crate::config::ChannelMirror;
use crate::message::Id;
use feed::Update;
pub use feed::{Cursor, Feed};

pub struct Mirror {
    channel: Arc<Channel>,
    settings: ChannelMirror,
    /// `mirror:CHANNEL`, or `mirror:CONNECTION/CHANNEL`.
    label: String,
    /// Names its cursor. With another filter it starts again.
    cursor_name: String,
}

impl Mirror {
    pub fn new(channel: Arc<Channel>, settings: ChannelMirror) -> Self {
        let place = settings.connection.as_ref().map(|name| format!("{name}/")).unwrap_or_default();
        let label = format!("mirror:{place}{}", settings.channel);
        let filter = settings.condition.as_ref().map(ToString::to_string).unwrap_or_default();
        Self { cursor_name: format!("{label} {}", Id::of(filter.as_bytes())), channel, settings, label }
    }

    /// Returns only if its connection is disabled.
    pub async fn run(self, channels: Arc<Channels>) {
        let delays = self.settings.remote.as_ref().map(|to| (to.initial_reconnect_delay.0, to.max_reconnect_delay.0));
        let mut backoff = delays.map_or(Backoff::brisk(), |(first, longest)| Backoff::new(first, longest));
        while self.settings.remote.as_ref().is_none_or(|connection| connection.enabled) {
            let since = Instant::now();
            let Err(error) = self.follow(&channels).await;
            self.channel.report(&self.label, Some(error.to_string()));
            backoff.reset_if_stable(since.elapsed());
            sleep(backoff.fail()).await;
        }
    }

    async fn follow(&self, channels: &Channels) -> Result<std::convert::Infallible, Error> {
        let cursor = self.channel.read(|table, _| Ok(table.head.cursors.get(&self.cursor_name).copied())).await?;
        let cursor = cursor.unwrap_or_default();
        if let Some(connection) = &self.settings.remote {
            let mut link = remote::Link::open(connection, &cursor.address(&self.settings.channel), self).await?;
            loop {
                self.take(link.next().await?).await?;
            }
        }
        let mut feed = Feed::new(channels.get(&self.settings.channel).await?, cursor);
        loop {
            self.take(feed.next().await?).await?;
        }
    }

    async fn take(&self, Update { restarts, changes, cursor }: Update) -> Result<(), Error> {
        if restarts {
            let (channel, mirror) = (&self.channel.name, &self.label);
            tracing::warn!(channel, mirror, "a mirror was away beyond keep_deletions, and starts again");
            self.withdraw_all().await?;
        }
        let merge = |edit: &mut Edit, change: &Change| {
            let filter = self.settings.condition.as_ref().filter(|_| change.op == Op::Set);
            edit.merge(change, filter.is_none_or(|filter| change.passes(filter)), &self.label)
        };
        // After a crash between the two, the changes come again and are no news.
        self.channel.edit_each(&changes, merge).await?;
        let advance = |edit: &mut Edit| {
            let cursors = &mut edit.commit.head.cursors;
            cursors.retain(|name, _| name.split(' ').next() != Some(&self.label));
            cursors.insert(self.cursor_name.clone(), cursor);
            Ok(())
        };
        self.channel.edit(advance).await.inspect(|()| self.channel.report(&self.label, None))
    }

    async fn withdraw_all(&self) -> Result<(), Error> {
        let sql = "SELECT * FROM entries WHERE version > ? AND by = ? ORDER BY version";
        let step = |edit: &mut Edit, mut after: Version| {
            while let Some(entry) = edit.table.first(sql, (after, &self.label))? {
                if edit.is_full() {
                    return Ok(Some(after));
                }
                edit.withdraw(&entry)?;
                after = entry.version;
            }
            Ok(None)
        };
        let mut place = Some(0);
        while let Some(after) = place {
            place = self.channel.edit(|edit| step(edit, after)).await?;
        }
        Ok(())
    }
}
