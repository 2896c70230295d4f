//! One open channel: reading it, and committing to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::Error;
use super::bucket::{Bucket, Record};
use super::change::{Head, new_id};
use super::edit::Edit;
use super::table::Table;
use crate::config::ChannelLimits;
use crate::fabric::Context;
use crate::status::Part;
use crate::store::Unavailable;

/// The bytes of changes that fill a transaction. With one largest value more, a shared one fits a NATS message.
const ROOM: usize = 1 << 20;
pub(super) const SHARED_ROOM: usize = 256 << 10;

/// What a commit costs the bucket, beside its changes.
const COMMIT_WEIGHT: usize = 8 << 10;

/// How long a write goes on losing to other gateways before it gives up.
const LONGEST_RACE: Duration = Duration::from_secs(20);

pub struct Channel {
    pub name: String,
    pub(super) context: Context,
    pub(super) bucket: Bucket,
    pub(super) part: Arc<Part>,
    /// The id in its record.
    pub(super) id: i64,
    /// As this gateway last saw it.
    pub(super) head: watch::Sender<Head>,
    /// The latest version that this gateway made.
    pub(super) written: AtomicI64,
    /// Fires when it is destroyed, or the gateway stops.
    pub(super) closed: CancellationToken,
    state: Mutex<State>,
    faults: parking_lot::Mutex<BTreeMap<String, String>>,
}

struct State {
    table: Table,
    record: Record,
    /// Whether NATS may have restarted, and lost its latest writes, since the table was last compared with it.
    doubts: bool,
}

impl Channel {
    pub(super) fn open(name: &str, path: &Path, record: Record, context: &Context) -> anyhow::Result<Arc<Self>> {
        let mut table = Table::open(path, context.fabric.is_shared())?;
        if table.head.id == 0 {
            table.reset(Head { id: new_id(), ..Head::default() })?;
        }
        let part = context.status.part("channel", name);
        ["changes", "expired", "evicted", "lost", "keyless"].iter().for_each(|counter| part.count(counter, 0));
        part.gauge("size", table.head.size as u64);
        Ok(Arc::new(Self {
            name: name.into(),
            context: context.clone(),
            bucket: Bucket { fabric: context.fabric.clone(), name: name.into() },
            part,
            id: record.id,
            head: watch::Sender::new(table.head.clone()),
            written: AtomicI64::new(0),
            closed: CancellationToken::new(),
            state: Mutex::new(State { table, record, doubts: true }),
            faults: Default::default(),
        }))
    }

    pub(super) fn topic(&self) -> String {
        format!("{}{}", super::TOPICS, self.name)
    }

    /// Says what is wrong with one of its jobs, or that nothing is.
    pub(super) fn report(&self, job: &str, fault: Option<String>) {
        let mut faults = self.faults.lock();
        match fault {
            Some(fault) => faults.insert(job.into(), fault),
            None => faults.remove(job),
        };
        self.part.set_fault(faults.first_key_value().map(|(job, fault)| format!("{job}: {fault}")));
    }

    /// For when jobs have ended. Those that go on report again.
    pub(super) fn forget_faults(&self) {
        self.faults.lock().clear();
    }

    pub(super) fn has_closed(&self) -> Error {
        Unavailable(format!("the channel {:?} was destroyed, or the gateway is stopping", self.name)).into()
    }

    /// The table, with all that any gateway has committed.
    async fn current(&self) -> Result<MutexGuard<'_, State>, Error> {
        let mut state = self.state.lock().await;
        if self.closed.is_cancelled() {
            return Err(self.has_closed());
        }
        state.table.abandon()?;
        let (record, doubts) = (state.record, std::mem::replace(&mut state.doubts, true));
        state.record = if self.context.fabric.is_shared() {
            self.bucket.catch_up(&mut state.table, record, doubts).await?
        } else {
            self.bucket.record().await?
        };
        state.doubts = false;
        self.publish_head(&state.table.head);
        Ok(state)
    }

    fn publish_head(&self, head: &Head) {
        self.head.send_if_modified(|known| known != head && std::mem::replace(known, head.clone()) != *head);
        self.part.gauge("size", head.size as u64);
    }

    pub(super) async fn read<T>(
        &self,
        read: impl FnOnce(&Table, ChannelLimits) -> Result<T, Unavailable>,
    ) -> Result<T, Error> {
        let state = self.current().await?;
        Ok(block_in_place(|| read(&state.table, state.record.limits))?)
    }

    /// Commits what `change` does, unless it fails. It runs again if another gateway commits first.
    pub(super) async fn edit<T>(&self, mut change: impl FnMut(&mut Edit) -> Result<T, Error>) -> Result<T, Error> {
        let (is_shared, start) = (self.context.fabric.is_shared(), Instant::now());
        loop {
            let mut state = self.current().await?;
            let (result, mut commit, expired, evicted) = block_in_place(|| {
                state.table.begin()?;
                let mut edit = Edit::new(&state.table, state.record.limits, if is_shared { SHARED_ROOM } else { ROOM });
                change(&mut edit).map(|result| (result, edit.commit, edit.expired, edit.evicted))
            })?;
            if commit.head == state.table.head {
                return Ok(state.table.abandon().map(|()| result)?);
            }
            if is_shared {
                commit.head.extent.last += 1;
                commit.head.extent.written += (COMMIT_WEIGHT + commit.lines.len()) as u64;
                match self.bucket.append(&commit).await.inspect_err(|_| state.doubts = true)? {
                    true => {}
                    false if start.elapsed() < LONGEST_RACE => continue,
                    false => return Err(Unavailable::because("other gateways keep the channel busy; try again").into()),
                }
            }
            let changes = (commit.head.version - state.table.head.version) as u64;
            block_in_place(|| state.table.commit(commit))?;
            if changes > 0 {
                self.written.store(state.table.head.version, Ordering::Relaxed);
            }
            self.publish_head(&state.table.head);
            [("changes", changes), ("expired", expired), ("evicted", evicted)]
                .into_iter()
                .for_each(|(counter, more)| self.part.count(counter, more));
            return Ok(result);
        }
    }

    /// Applies `change` to each item in order, in as few transactions as will hold them.
    pub(super) async fn edit_each<I>(
        &self,
        mut items: &[I],
        change: impl Fn(&mut Edit, &I) -> Result<(), Unavailable>,
    ) -> Result<(), Error> {
        while !items.is_empty() {
            let step = |edit: &mut Edit| {
                let mut done = 0;
                while done < items.len() && !edit.is_full() {
                    change(edit, &items[done])?;
                    done += 1;
                }
                Ok(done)
            };
            items = &items[self.edit(step).await?..];
        }
        Ok(())
    }

    /// Refuses further use, and waits for the use that is under way.
    pub(super) async fn close(&self) {
        self.closed.cancel();
        drop(self.state.lock().await);
    }
}
