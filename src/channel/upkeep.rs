//! What every open channel needs done: announcing changes, applying its limits, and compacting its commits.
//! Any gateway may do each, since commits race safely and the fabric stores a change once.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::change::{Change, Commit, Extent, Head, Version};
use super::edit::{Edit, MOST_CHANGES};
use super::open::SHARED_ROOM;
use super::read::weight;
use super::table::Table;
use super::{Channel, Error};
use crate::fabric::{Batch, Outcome};
use crate::message::{Id, Message, Origin, compose};
use crate::store::Unavailable;

/// How soon an expiry, or another gateway's change, is noticed.
const ROUND: Duration = Duration::from_millis(200);

/// How long changes wait for the gateway that made them, before another announces them.
const GRACE: Duration = Duration::from_secs(1);

const MOST_BYTES_ANNOUNCED: usize = 512 << 10;

/// The bucket holds about twice the channel, and this much more.
const SLACK: u64 = 1 << 20;

impl Channel {
    /// Starts the upkeep, which ends when the channel closes.
    pub(super) fn keep(self: &Arc<Self>) {
        let (announcer, tidier) = (self.clone(), self.clone());
        let closed = || self.closed.clone();
        tokio::spawn(closed().run_until_cancelled_owned(async move { announcer.keep_announcing().await }));
        tokio::spawn(closed().run_until_cancelled_owned(async move { tidier.keep_tidy().await }));
    }

    async fn keep_tidy(&self) {
        loop {
            let result = async { Ok::<_, Error>(self.tidy().await? | self.compact().await?) }.await;
            self.report("storage", result.as_ref().err().map(Error::to_string));
            if !result.is_ok_and(|has_more| has_more) {
                sleep(ROUND).await;
            }
        }
    }

    /// Returns whether there is more to do.
    async fn tidy(&self) -> Result<bool, Error> {
        let forgotten = |edit: &Edit| edit.commit.head.forgotten - edit.table.head.forgotten;
        self.edit(|edit| Ok(edit.tidy().map(|()| edit.is_full() || forgotten(edit) >= MOST_CHANGES)?)).await
    }

    async fn keep_announcing(&self) {
        let mut heads = self.head.subscribe();
        loop {
            let Ok(announced) = heads.wait_for(|head| head.announced < head.version).await.map(|head| head.announced)
            else {
                return;
            };
            // On a shared fabric the writer goes first, so that the gateways do not all race for the same work.
            let is_mine = || self.written.load(std::sync::atomic::Ordering::Relaxed) > announced;
            let wait = timeout(GRACE, heads.wait_for(|head| head.announced != announced || is_mine()));
            if self.context.fabric.is_shared() && wait.await.is_ok() && !is_mine() {
                continue;
            }
            let result = self.announce().await;
            self.report("announcing changes", result.as_ref().err().map(Error::to_string));
            if result.is_err() {
                sleep(ROUND).await;
            }
        }
    }

    async fn announce(&self) -> Result<(), Error> {
        let enough = |count, bytes| count >= MOST_CHANGES || bytes >= MOST_BYTES_ANNOUNCED;
        let (id, (lines, last)) = self.read(|table, _| Ok((table.head.id, table.unannounced(enough)?))).await?;
        let (scope, count) = (Id::of(&id.to_le_bytes()), memchr::memchr_iter(b'\n', &lines).count());
        let pattern =
            Message::new(self.topic(), Origin::local("gateway", &format!("channel:{}", self.name)), "".into());
        let mut start = 0;
        let message = |(version, end): (Version, usize)| {
            let line = &lines[std::mem::replace(&mut start, end + 1)..end];
            Message { id: scope.child(&version.to_le_bytes()), amqp: compose::body(line), ..pattern.clone() }
        };
        let messages = (last + 1 - count as Version..).zip(memchr::memchr_iter(b'\n', &lines)).map(message).collect();
        let batch = Batch { messages, window: 2 * MOST_CHANGES as usize, ..Batch::default() };
        for outcome in self.context.fabric.publish(&batch.into()).await? {
            if let Outcome::Refused(reason) = outcome {
                tracing::warn!(channel = self.name, reason, "a change is made, but the fabric cannot carry it");
            }
        }
        self.edit(|edit| {
            edit.commit.head.announced = edit.commit.head.announced.max(last);
            Ok(())
        })
        .await
    }

    /// Moves what is still needed from the oldest commits into a new one. Returns whether there is more to do.
    async fn compact(&self) -> Result<bool, Error> {
        let Head { id, extent, announced, .. } = *self.head.borrow();
        let is_due = extent.spent < extent.goal || extent.written > extent.due + SLACK;
        if !self.context.fabric.is_shared() || !is_due {
            return Ok(false);
        }
        let goal = if extent.spent < extent.goal { extent.goal } else { extent.last };
        let (mut spent, mut found, mut bytes, deadline) = (extent.spent, Vec::new(), 0, Instant::now() + GRACE);
        while spent < goal && Instant::now() < deadline {
            // A commit whose changes are not yet announced is where a new gateway finds them.
            let commit = self.bucket.commit(id, spent + 1).await?.filter(|commit| commit.head.version <= announced);
            let Some(commit) = commit else { break };
            let rows = [commit.changes()?, commit.kept, commit.past].into_iter().flatten().collect();
            let needed = self.read(|table, limits| still_needed(table, rows, limits.history)).await?;
            let more: usize = needed.kept.iter().chain(&needed.past).map(weight).sum();
            if bytes > 0 && bytes + more > SHARED_ROOM {
                break;
            }
            found.extend(needed.kept.into_iter().chain(needed.past));
            (spent, bytes) = (spent + 1, bytes + more);
        }
        let carry = |edit: &mut Edit| {
            let was = edit.commit.head.extent;
            if spent == extent.spent || was.spent != extent.spent {
                return Ok(false);
            }
            let Commit { kept, past, .. } = still_needed(edit.table, found.clone(), edit.limits.history)?;
            let (begun, written) = (if was.goal == goal { was.begun } else { was.written }, was.written + bytes as u64);
            (edit.commit.kept, edit.commit.past) = (kept, past);
            edit.commit.head.extent = Extent { spent, goal, begun, written, due: 2 * written - begun, ..was };
            Ok(true)
        };
        let has_moved = self.edit(carry).await?;
        if has_moved {
            self.bucket.release(id, spent).await?;
        }
        Ok(has_moved)
    }
}

fn still_needed(table: &Table, rows: Vec<Change>, history: u16) -> Result<Commit, Unavailable> {
    let mut needed = Commit::default();
    for row in rows {
        if table.latest(&row.key)?.is_some_and(|latest| latest.version == row.version) {
            needed.kept.push(row);
        } else if history > 0 && table.first("SELECT * FROM history WHERE version = ?", [row.version])?.is_some() {
            needed.past.push(row);
        }
    }
    Ok(needed)
}
