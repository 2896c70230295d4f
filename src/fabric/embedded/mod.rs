//! The embedded fabric: a log in one SQLite file.

mod log;
mod memory;
mod row;
mod seen;
mod writer;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use anyhow::Context;
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::{Batch, Fabric, Lane, Page, Pages, Published, Span, Unavailable};
use crate::config::{self, Config};
use crate::store::{Memory, sqlite};

const PAGE_SIZE: u64 = 256 << 10;
const READERS: usize = 2;

/// Readers at about the same place share this many of the pages read last.
const SHARED_PAGES: usize = 8;

pub struct Embedded {
    shared: Arc<Shared>,
    jobs: mpsc::Sender<Job>,
}

/// The writer's queue keeps the order.
struct Queue {
    jobs: mpsc::Sender<Job>,
    broken: CancellationToken,
}

struct Publish {
    batch: Arc<Batch>,
    /// Its lane's.
    broken: CancellationToken,
    reply: oneshot::Sender<Published>,
}

enum Job {
    Publish(Publish),
    /// The memory or the settings have changed.
    Wake,
    Close(oneshot::Sender<()>),
}

struct Shared {
    path: PathBuf,
    settings: Mutex<config::Fabric>,
    values: Mutex<memory::Values>,
    span: watch::Sender<Span>,
    fault: watch::Sender<Option<Unavailable>>,
    idle_readers: Mutex<Vec<Connection>>,
    reader_turns: Semaphore,
    recent_pages: Mutex<VecDeque<Page>>,
}

impl Embedded {
    /// The caller holds the lock on `data_dir`.
    pub fn open(data_dir: &Path, settings: &config::Fabric) -> anyhow::Result<Self> {
        let path = data_dir.join(super::kind::EMBEDDED_FILE);
        let db = sqlite::open(&path, log::MIGRATIONS)?;
        let loaded = log::Log::load(&db).and_then(|log| Ok((log, memory::Values::load(&db)?)));
        let (log, values) =
            loaded.map_err(Unavailable::from).with_context(|| format!("cannot read {}", path.display()))?;
        let shared = Arc::new(Shared {
            path,
            settings: settings.clone().into(),
            values: values.into(),
            span: watch::Sender::new(log.span()),
            fault: watch::Sender::new(None),
            idle_readers: Mutex::default(),
            reader_turns: Semaphore::new(READERS),
            recent_pages: Mutex::default(),
        });
        let ((jobs, inbox), writer) = (mpsc::channel(), writer::Writer::new(db, log, shared.clone()));
        std::thread::Builder::new().name("fabric".into()).spawn(move || writer.run(inbox))?;
        Ok(Self { shared, jobs })
    }
}

impl Lane for Queue {
    fn publish(&mut self, batch: Arc<Batch>) -> BoxFuture<'static, Published> {
        let (reply, result) = oneshot::channel();
        _ = self.jobs.send(Job::Publish(Publish { batch, broken: self.broken.clone(), reply }));
        result.map(|result| result.unwrap_or_else(|_| Err(Unavailable::because("the fabric has closed")))).boxed()
    }

    fn is_broken(&self) -> bool {
        self.broken.is_cancelled()
    }
}

impl Shared {
    /// Runs a query on a thread that may block. The caller holds one of the `reader_turns`.
    async fn query<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Connection) -> Result<T, Unavailable> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let shared = self.clone();
        let run = move || {
            let idle = shared.idle_readers.lock().pop();
            let db = idle.map_or_else(|| sqlite::open_reader(&shared.path), Ok)?;
            let result = query(&db);
            shared.idle_readers.lock().push(db);
            result
        };
        tokio::task::spawn_blocking(run).await.map_err(Unavailable::because)?
    }

    fn recent_page(&self, from: u64) -> Option<Page> {
        let holds = |page: &&Page| page.messages.first().is_some_and(|first| (first.seq..page.next).contains(&from));
        let is_retained = |page: &Page| page.messages[0].seq >= self.span.borrow().first;
        self.recent_pages.lock().iter().find(holds).cloned().filter(is_retained)
    }

    async fn page(self: &Arc<Self>, from: u64) -> Result<Page, Unavailable> {
        _ = self.span.subscribe().wait_for(|span| span.next > from).await;
        if let Some(page) = self.recent_page(from) {
            return Ok(page);
        }
        // On a task of its own, so that a reader who is not polled cannot sit on a turn.
        let shared = self.clone();
        let load = async move {
            let _turn = shared.reader_turns.acquire().await;
            if let Some(page) = shared.recent_page(from) {
                return Ok(page);
            }
            let page = shared.query(move |db| log::read(db, from, PAGE_SIZE)).await?;
            if page.messages.iter().map(|message| message.amqp.len() as u64).sum::<u64>() <= 8 * PAGE_SIZE {
                let mut recent = shared.recent_pages.lock();
                recent.truncate(SHARED_PAGES - 1);
                recent.push_front(page.clone());
            }
            Ok(page)
        };
        tokio::spawn(load).await.map_err(Unavailable::because)?
    }
}

#[async_trait]
impl Fabric for Embedded {
    fn lane(&self) -> Box<dyn Lane> {
        Box::new(Queue { jobs: self.jobs.clone(), broken: CancellationToken::new() })
    }

    fn read(&self, from: u64) -> Pages {
        let step = |(shared, from): (Arc<Shared>, u64)| async move {
            let page = shared.page(from).await?;
            let next = page.next;
            Ok(Some((page, (shared, next))))
        };
        futures_util::stream::try_unfold((self.shared.clone(), from), step).boxed()
    }

    async fn span(&self) -> Result<Span, Unavailable> {
        Ok(*self.shared.span.borrow())
    }

    async fn seek(&self, time: Timestamp) -> Result<u64, Unavailable> {
        let (_turn, span) = (self.shared.reader_turns.acquire().await, self.span().await?);
        self.shared.query(move |db| log::seek(db, span, time)).await
    }

    fn memory(&self) -> &dyn Memory {
        self
    }

    fn fault(&self) -> watch::Receiver<Option<Unavailable>> {
        self.shared.fault.subscribe()
    }

    async fn reconfigure(&self, config: &Config) {
        *self.shared.settings.lock() = config.fabric.clone();
        _ = self.jobs.send(Job::Wake);
    }

    async fn close(&self) {
        self.shared.idle_readers.lock().clear();
        let (reply, closed) = oneshot::channel();
        _ = self.jobs.send(Job::Close(reply));
        _ = closed.await;
    }
}
