//! Channels: keyed state, as a view on the fabric. `docs/channels.md` is the reference.
//!
//! Rules, mirrors and users all change a channel through an `edit`, which `open` commits to its `table`, and on a
//! shared fabric to the `bucket` first. `upkeep` then puts the changes on the channel's topic.

mod bucket;
mod change;
mod configured;
mod edit;
mod error;
mod key;
pub mod mirror;
mod open;
mod read;
mod rules;
mod table;
mod upkeep;
mod watch;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::config::{self, ChannelLimits, Config};
use crate::fabric::Context;
use crate::store::Unavailable;
use bucket::{Bucket, Record};
pub use change::{Change, Version};
pub use error::Error;
pub use open::Channel;
pub use read::{Order, Page, Query};
pub use watch::Start;
pub use write::{Condition, Value};

/// What each channel's topic starts with.
pub const TOPICS: &str = "tapline.channel.";

/// What the name of each channel's group starts with.
pub const GROUPS: &str = "channel.";

/// Each costs open files and a cache.
const MOST_CHANNELS: usize = 100;

const SURVEY_EVERY: Duration = Duration::from_secs(1);

/// All the channels of one fabric.
pub struct Channels {
    context: Context,
    dir: PathBuf,
    open: Mutex<BTreeMap<String, Arc<Channel>>>,
    /// Held while a channel is opened, closed, made or destroyed.
    turn: tokio::sync::Mutex<()>,
    configured: Mutex<BTreeMap<String, (config::Channel, AbortOnDropHandle<()>)>>,
    preparing: TaskTracker,
    stop: CancellationToken,
}

impl Channels {
    pub fn open(config: &Config, context: Context) -> Arc<Self> {
        // Apart, so that trying a shared fabric never overwrites what the embedded one kept.
        let dir = config.data_dir.join(if context.fabric.is_shared() { "channel-indexes" } else { "channels" });
        let (open, turn, configured, preparing, stop) = Default::default();
        TaskTracker::close(&preparing);
        let channels = Arc::new(Self { context, dir, open, turn, configured, preparing, stop });
        tokio::spawn(channels.stop.clone().run_until_cancelled_owned(channels.clone().keep()));
        channels
    }

    /// Takes on the file's channels, touching only those that differ. Returns what changed.
    pub async fn apply(self: &Arc<Self>, config: &Config) -> Vec<String> {
        let is_outdated = |_: &String, (settings, _): &mut (config::Channel, _)| !config.channels.contains(settings);
        let outdated: Vec<_> = self.configured.lock().extract_if(.., is_outdated).collect();
        let mut changes = Vec::new();
        for (name, (_, task)) in outdated {
            task.abort();
            _ = task.await;
            match self.open.lock().get(&name) {
                Some(channel) => channel.forget_faults(),
                None => self.context.status.remove_part("channel", &name),
            }
            changes.push(format!("channel {name}: stopped"));
        }
        for settings in &config.channels {
            self.configured.lock().entry(settings.name.clone()).or_insert_with(|| {
                changes.push(format!("channel {}: started", settings.name));
                self.context.status.part("channel", &settings.name);
                let task = tokio::spawn(configured::run(self.clone(), settings.clone(), self.preparing.token()));
                (settings.clone(), AbortOnDropHandle::new(task))
            });
        }
        // On a shared fabric another gateway may still have the rules.
        if !self.context.fabric.is_shared() {
            for name in self.names().await.unwrap_or_default() {
                if !config.channels.iter().any(|settings| settings.name == name && !settings.rules.is_empty()) {
                    _ = rules::let_go(&self.context, &name).await;
                }
            }
        }
        changes
    }

    /// Waits until the file's channels will see whatever is published from now on.
    pub async fn prepared(&self) {
        self.preparing.wait().await;
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.configured.lock().clear();
        std::mem::take(&mut *self.open.lock()).values().for_each(|channel| channel.closed.cancel());
    }

    fn bucket(&self, name: &str) -> Bucket {
        Bucket { fabric: self.context.fabric.clone(), name: name.into() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.db"))
    }

    pub async fn names(&self) -> Result<Vec<String>, Unavailable> {
        let records = self.context.fabric.memory().list(bucket::PREFIX).await?;
        Ok(records.into_iter().map(|(key, _)| key[bucket::PREFIX.len()..].to_owned()).collect())
    }

    pub async fn get(&self, name: &str) -> Result<Arc<Channel>, Error> {
        config::Channel::check_name(name).map_err(|_| Error::no_channel(name))?;
        let known = |record: Record| self.open.lock().get(name).filter(|channel| channel.id == record.id).cloned();
        let record = self.bucket(name).record().await.map_err(|error| match error {
            Error::Missing(_) if self.configured.lock().contains_key(name) => {
                Unavailable(format!("the channel {name:?} is still being made")).into()
            }
            error => error,
        })?;
        if let Some(channel) = known(record) {
            return Ok(channel);
        }
        let (_turn, record) = (self.turn.lock().await, self.bucket(name).record().await?);
        if let Some(channel) = known(record) {
            return Ok(channel);
        }
        if self.stop.is_cancelled() {
            return Err(Unavailable::because("the gateway is stopping").into());
        }
        if self.open.lock().contains_key(name) {
            self.remove(name).await?;
        }
        let open = || {
            std::fs::create_dir_all(&self.dir).with_context(|| format!("cannot make {}", self.dir.display()))?;
            Channel::open(name, &self.path(name), record, &self.context)
        };
        let channel = block_in_place(open).map_err(|error| Unavailable(format!("{error:#}")))?;
        channel.keep();
        self.open.lock().insert(name.into(), channel.clone());
        Ok(channel)
    }

    pub async fn create(&self, name: &str, limits: ChannelLimits) -> Result<(), Error> {
        config::Channel::check_name(name).map_err(|reason| Error::Invalid(format!("a channel's name {reason}")))?;
        limits.check().map_err(|reason| Error::Invalid(format!("history {reason}")))?;
        let (turn, count) = (self.turn.lock().await, self.names().await?.len());
        let make = |known: Option<Record>| match known {
            Some(_) => Err(Error::Conflict(format!("there is a channel named {name:?} already"))),
            None if count >= MOST_CHANNELS => {
                Err(Error::Conflict(format!("there are {MOST_CHANNELS} channels, which is the limit; destroy some")))
            }
            None => Ok(Record { limits, ..Record::new() }),
        };
        self.bucket(name).amend(make).await?;
        drop(turn);
        self.get(name).await.map(drop)
    }

    pub async fn destroy(&self, name: &str) -> Result<(), Error> {
        if self.configured.lock().contains_key(name) {
            return Err(Error::Conflict(format!("the channel {name:?} is in the configuration; take it out first")));
        }
        config::Channel::check_name(name).map_err(|_| Error::no_channel(name))?;
        let (_turn, record) = (self.turn.lock().await, self.bucket(name).record().await?);
        rules::let_go(&self.context, name).await?;
        self.remove(name).await?;
        Ok(self.bucket(name).destroy(record).await?)
    }

    /// Closes a channel, and deletes its files. The caller has the turn.
    async fn remove(&self, name: &str) -> Result<(), Unavailable> {
        let channel = self.open.lock().remove(name);
        if let Some(channel) = channel {
            channel.close().await;
        }
        self.context.status.remove_part("channel", name);
        for file in ["db-wal", "db-shm", "db"].map(|ending| self.path(name).with_extension(ending)) {
            match std::fs::remove_file(&file) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(Unavailable(format!("cannot delete {}: {error}", file.display())));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Opens the channels that exist, and removes those that another gateway has destroyed.
    async fn keep(self: Arc<Self>) {
        loop {
            let turn = self.turn.lock().await;
            let names = self.names().await;
            let gone = |name: &&String| names.as_ref().is_ok_and(|names| !names.contains(name));
            let gone: Vec<_> = self.open.lock().keys().filter(gone).cloned().collect();
            for name in gone {
                _ = self.remove(&name).await;
            }
            drop(turn);
            for name in names.unwrap_or_default() {
                if let Err(Error::Unavailable(reason)) = self.get(&name).await {
                    self.context.status.part("channel", &name).set_fault(Some(reason.0));
                }
            }
            tokio::time::sleep(SURVEY_EVERY).await;
        }
    }
}
