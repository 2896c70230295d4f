//! The one thread that writes. It commits all that is waiting in one transaction, with one sync.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::log::Log;
use super::memory::{self, Changes};
use super::{Job, Publish, Shared};
use crate::config::WhenFull;
use crate::fabric::publisher::held_up;
use crate::fabric::{Published, Unavailable, group};

/// How often old messages are looked for, and a failing disk is tried again.
const TICK: Duration = Duration::from_secs(1);

/// What a failing disk must take before it counts as working.
const PROBE_SIZE: i64 = 256 << 10;

pub struct Writer {
    db: Connection,
    /// `None` after a failed transaction, which may or may not have reached the disk.
    log: Option<Log>,
    shared: Arc<Shared>,
    is_syncing: bool,
    /// Whether something was committed and not synced.
    is_unsynced: bool,
    /// When a transaction last failed, until one with real content works.
    failed_at: Option<Instant>,
}

impl Writer {
    pub fn new(db: Connection, log: Log, shared: Arc<Shared>) -> Self {
        // A killed process may have left commits that it never synced, and that will now count as duplicates.
        Self { db, log: Some(log), shared, is_syncing: true, is_unsynced: true, failed_at: None }
    }

    pub fn run(mut self, jobs: Receiver<Job>) {
        let mut tick_at = Instant::now();
        let done: Option<oneshot::Sender<()>> = loop {
            let first = match jobs.recv_timeout(tick_at.saturating_duration_since(Instant::now())) {
                Ok(job) => Some(job),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => break None,
            };
            let (mut publishes, mut done) = (Vec::new(), None);
            for job in first.into_iter().chain(jobs.try_iter()) {
                match job {
                    Job::Publish(publish) if publish.broken.is_cancelled() => _ = publish.reply.send(Err(held_up())),
                    Job::Publish(publish) => publishes.push(publish),
                    Job::Wake => {}
                    Job::Close(reply) => done = Some(reply),
                }
            }
            let is_tick = tick_at <= Instant::now();
            if is_tick {
                tick_at = Instant::now() + TICK;
                self.log.iter_mut().for_each(|log| log.seen.evict_idle());
                // A failing disk shows in the next commit.
                _ = crate::store::sqlite::bound_wal(&self.db, &self.shared.path);
            }
            self.commit(publishes, is_tick);
            if done.is_some() {
                break done;
            }
        };
        drop(self);
        done.map(|reply| reply.send(()));
    }

    fn commit(&mut self, publishes: Vec<Publish>, is_tick: bool) {
        // The hold is read with the changes, so that nothing is trimmed on the strength of an unsaved position.
        let (changes, groups) = {
            let mut values = self.shared.values.lock();
            let groups = values.under(group::PREFIX).map(|(key, entry)| (key.clone(), entry.clone())).collect();
            (values.take_changes(), groups)
        };
        let is_probe = is_tick && self.failed_at.is_some_and(|at| at.elapsed() > 2 * TICK);
        let is_proof = is_probe || publishes.iter().any(|publish| !publish.batch.messages.is_empty());
        let work = Work { publishes: &publishes, changes: &changes, groups, is_tick, is_probe };
        let (results, fault) = match self.transact(work) {
            Ok((results, fault)) => {
                self.failed_at.take_if(|_| is_proof);
                (results, fault)
            }
            Err(error) => {
                _ = self.db.execute_batch("ROLLBACK");
                // Lets the log's file be used again from its start, which may be all the room that there is.
                _ = self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
                self.shared.values.lock().restore(changes);
                self.failed_at = Some(Instant::now());
                let fault = Unavailable::from(error);
                (vec![Err(fault.clone()); publishes.len()], Some(fault))
            }
        };
        if fault.is_some() || self.failed_at.is_none() {
            self.shared.fault.send_if_modified(|known| std::mem::replace(known, fault.clone()) != fault);
        }
        if let Some(span) = self.log.as_ref().map(Log::span) {
            self.shared.span.send_if_modified(|known| std::mem::replace(known, span) != span);
        }
        for (Publish { batch, broken, reply }, result) in publishes.into_iter().zip(results) {
            drop(batch);
            if result.is_err() {
                broken.cancel();
            }
            _ = reply.send(result);
        }
    }

    /// Each publish's result, and whether the fabric is now full.
    fn transact(&mut self, work: Work) -> rusqlite::Result<(Vec<Published>, Option<Unavailable>)> {
        let mut log = self.log.take().map_or_else(|| Log::load(&self.db), Ok)?;
        let must_sync =
            work.publishes.iter().any(|publish| !publish.batch.skip_sync) || (work.is_tick && self.is_unsynced);
        if std::mem::replace(&mut self.is_syncing, must_sync) != must_sync {
            self.db.pragma_update(None, "synchronous", if must_sync { "FULL" } else { "NORMAL" })?;
        }
        let changes_before = self.db.total_changes();
        self.db.prepare_cached("BEGIN")?.execute([])?;
        memory::save(&self.db, work.changes)?;
        let mut full = self.retain(&mut log, &work, work.is_tick)?;
        let mut results = Vec::with_capacity(work.publishes.len());
        for Publish { batch, .. } in work.publishes {
            results.push(match &full {
                Some(fault) if !batch.messages.is_empty() => Err(fault.clone()),
                _ => Ok(log.append(&self.db, batch)?),
            });
        }
        if full.is_none() {
            full = self.retain(&mut log, &work, false)?;
        }
        // SQLite syncs only a transaction that changes something.
        if work.is_probe || (must_sync && self.is_unsynced && self.db.total_changes() == changes_before) {
            let size = if work.is_probe { PROBE_SIZE } else { 8 };
            self.db.execute("INSERT OR REPLACE INTO seen VALUES ('', 0, randomblob(?))", [size])?;
        }
        self.db.prepare_cached("COMMIT")?.execute([])?;
        self.is_unsynced = !must_sync && (self.is_unsynced || self.db.total_changes() != changes_before);
        self.log = Some(log);
        Ok((results, full))
    }

    /// Trims the log. Returns the fault of a full fabric, if a group keeps it above its size.
    fn retain(&self, log: &mut Log, work: &Work, by_age_too: bool) -> rusqlite::Result<Option<Unavailable>> {
        let settings = self.shared.settings.lock().clone();
        let cutoff = Timestamp::now().checked_sub(settings.max_age.0).unwrap_or(Timestamp::MIN);
        if log.span().bytes <= settings.max_size.0 && !(by_age_too && log.is_older_than(&self.db, cutoff)?) {
            return Ok(None);
        }
        let records = work.groups.iter().map(|(key, entry)| (key, entry));
        let hold = group::hindmost(records).filter(|_| settings.when_full == WhenFull::Block);
        let is_held = log.trim(&self.db, cutoff, settings.max_size.0, hold.as_ref().map_or(u64::MAX, |hold| hold.0))?;
        Ok(hold.filter(|_| is_held).map(|(_, name)| group::held_by(&name)))
    }
}

struct Work<'a> {
    publishes: &'a [Publish],
    changes: &'a Changes,
    groups: Vec<(String, crate::store::Entry)>,
    is_tick: bool,
    is_probe: bool,
}
