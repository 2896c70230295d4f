//! Watching: a channel's entries from its table, and then its changes from its topic, joined by version.

use std::sync::Arc;

use serde::Deserialize;

use super::change::{Op, Version, damaged};
use super::{Channel, Error};
use crate::fabric::{Follower, Selection};

#[derive(Clone, Copy)]
pub enum Start {
    /// The present entries, and then the changes.
    Entries,
    Changes,
    /// Each key's latest change since this version, and then the changes.
    After(Version),
}

pub struct Watch {
    channel: Arc<Channel>,
    follower: Follower,
    /// The watcher has everything up to `seen`, and gets all up to `goal` from the table.
    seen: Version,
    goal: Version,
    /// Unset keys up to this version are none of the watcher's.
    blank: Version,
    is_current: bool,
}

impl Channel {
    pub async fn watch(self: &Arc<Self>, start: Start) -> Result<Watch, Error> {
        // In this order, so that every change after `goal` lies after `from`.
        let from = self.context.fabric.span().await?.next;
        let (forgotten, goal) = self.read(|table, _| Ok((table.head.forgotten, table.head.version))).await?;
        let (seen, blank) = match start {
            Start::Entries => (0, goal),
            Start::Changes => (goal, 0),
            Start::After(version) if (forgotten..=goal).contains(&version) => (version, 0),
            Start::After(_) => {
                return Err(Error::Conflict(format!("only versions {forgotten} to {goal} can be resumed; watch anew")));
            }
        };
        let selection = Selection { patterns: self.topic().parse().into_iter().collect(), filter: None };
        let follower = Follower::new(self.context.fabric.clone(), selection, from..u64::MAX);
        Ok(Watch { channel: self.clone(), follower, seen, goal, blank, is_current: false })
    }
}

impl Watch {
    /// The next JSON lines, which may be none.
    pub async fn next(&mut self) -> Result<Vec<u8>, Error> {
        if self.seen < self.goal {
            return self.read_table().await;
        }
        if !std::mem::replace(&mut self.is_current, true) {
            return Ok(format!("{{\"op\":\"current\",\"version\":{}}}\n", self.seen).into());
        }
        let deliveries = self.channel.closed.run_until_cancelled(self.follower.next()).await;
        let deliveries = deliveries.ok_or_else(|| self.channel.has_closed())??.unwrap_or_default();
        let mut lines = Vec::new();
        for delivery in deliveries.list {
            #[derive(Deserialize)]
            struct Numbered {
                version: Version,
            }
            let fields = delivery.message.fields();
            let body = fields.sections.body();
            let Numbered { version } = serde_json::from_slice(body.bytes()).map_err(damaged)?;
            if version == self.seen + 1 && self.goal <= self.seen {
                lines.extend_from_slice(body.bytes());
                lines.push(b'\n');
                self.seen = version;
            }
            // What the topic has lost, the table makes up for.
            self.goal = self.goal.max(version);
        }
        Ok(lines)
    }

    async fn read_table(&mut self) -> Result<Vec<u8>, Error> {
        let ((changes, reached), forgotten) =
            self.channel.read(|table, _| Ok((table.since(self.seen)?, table.head.forgotten))).await?;
        if forgotten > self.seen.max(self.blank) {
            return Err(Error::Conflict("keys were unset too long ago to be told of; watch anew".into()));
        }
        let mut lines = Vec::new();
        let wanted = changes.iter().filter(|change| change.op == Op::Set || change.version > self.blank);
        wanted.take_while(|change| change.version <= self.goal).for_each(|change| change.write_line(&mut lines));
        self.seen = reached.min(self.goal);
        Ok(lines)
    }
}
