//! The NATS fabric: a JetStream stream for the log, and a key-value bucket for the memory and the leases.

mod bucket;
mod consumer;
mod lane;
mod leases;
mod link;
mod progress;
mod publish;
mod read;
mod record;
mod retention;
mod roster;
mod session;
mod settings;
mod stream;
mod tail;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{Fabric, Lane, Lease, Pages, Span, Unavailable};
use crate::config::Config;
use crate::store::Memory;
use bucket::Bucket;
use link::Link;
use session::Session;
use settings::{Settings, home};
use stream::Stream;

/// How long opening waits to learn whether NATS works, and closing waits to hand the leases over.
const BRIEFLY: Duration = Duration::from_secs(3);

pub struct Nats {
    shared: Arc<Shared>,
    wants: mpsc::UnboundedSender<leases::Want>,
    closing: CancellationToken,
    leases: TaskTracker,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

/// The stream as it was last found to work, and the connection that it was seen over.
struct View {
    session: Arc<Session>,
    stream: Stream,
    offset: u64,
}

/// What can find a fault. Where several do, the first is reported.
#[derive(Clone, Copy)]
enum Source {
    Stream,
    Room,
    Publish,
    Bucket,
}

struct Shared {
    /// The stream's name.
    name: String,
    settings: watch::Sender<Arc<Settings>>,
    link: Arc<Link>,
    /// Deliveries have their own connection, so that they neither delay nor break the one that writes.
    reading: Link,
    bucket: Bucket,
    /// `None` until the first survey ends.
    view: watch::Sender<Option<Result<Arc<View>, Unavailable>>>,
    faults: Mutex<[Option<Unavailable>; 4]>,
    fault: watch::Sender<Option<Unavailable>>,
    unfinished: Mutex<Vec<publish::Unfinished>>,
    /// A permit for each message that may be sent and not yet confirmed.
    in_flight: Semaphore,
    room: Mutex<retention::Room>,
    /// Above every sequence number that this gateway has seen.
    seen_next: AtomicU64,
    /// Nothing below this is retained.
    seen_first: AtomicU64,
    /// It lasts as long as any reader does.
    tail: Mutex<Weak<Mutex<tail::Tail>>>,
    holders: Mutex<BTreeMap<String, String>>,
    /// Held while the stream's settings are changed.
    changing: tokio::sync::Mutex<()>,
    trimming: tokio::sync::Mutex<()>,
}

impl Nats {
    /// The caller holds the lock on `data_dir`.
    pub async fn open(config: &Config) -> anyhow::Result<Self> {
        let home = home(&config.data_dir).with_context(|| format!("cannot write in {}", config.data_dir.display()))?;
        let (link, unknown) = (Arc::<Link>::default(), Some(Unavailable::because("still connecting to NATS")));
        let shared = Arc::new(Shared {
            name: config.fabric.stream.clone(),
            settings: watch::Sender::new(Settings::of(config)),
            bucket: Bucket::new(link.clone(), &config.fabric.stream),
            link,
            reading: Link::default(),
            view: watch::Sender::default(),
            faults: Mutex::new([unknown.clone(), unknown.clone(), None, None]),
            fault: watch::Sender::new(unknown.clone()),
            unfinished: Mutex::default(),
            in_flight: Semaphore::new(publish::MOST_IN_FLIGHT),
            room: Mutex::default(),
            seen_next: AtomicU64::new(0),
            seen_first: AtomicU64::new(0),
            tail: Mutex::default(),
            holders: Mutex::default(),
            changing: Default::default(),
            trimming: Default::default(),
        });
        let ((wants, inbox), closing, leases) =
            (mpsc::unbounded_channel(), CancellationToken::new(), TaskTracker::new());
        let tasks = [
            leases.spawn(leases::Leases::new(shared.clone(), home).keep(inbox, closing.clone())),
            tokio::spawn(shared.clone().run()),
        ];
        leases.close();
        _ = tokio::time::timeout(BRIEFLY, shared.fault.subscribe().wait_for(|fault| *fault != unknown)).await;
        Ok(Self { shared, wants, closing, leases, tasks: Mutex::new(tasks.map(AbortOnDropHandle::new).into()) })
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        tokio::join!(
            self.link.keep(&self.settings, "writes"),
            self.reading.keep(&self.settings, "reads"),
            self.keep_up(),
            self.keep_trimmed()
        );
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    /// After a reconnection it waits for a new survey, since the stream may be another by then.
    async fn view(&self) -> Result<Arc<View>, Unavailable> {
        let mut views = self.view.subscribe();
        loop {
            let session = self.link.session().await?;
            let view = views.borrow_and_update().clone();
            match view {
                Some(Ok(view)) if Arc::ptr_eq(&view.session, &session) => return Ok(view),
                Some(Err(fault)) => return Err(fault),
                _ => _ = session.lost.run_until_cancelled(views.changed()).await,
            }
        }
    }

    /// The stream as it is now.
    async fn stream(&self, session: &Session) -> Result<Stream, Unavailable> {
        let missing = || Unavailable(format!("the NATS stream {} is missing; it is being made again", self.name));
        let stream = upkeep::describe(session, &self.name).await?.ok_or_else(missing)?;
        self.seen_first.fetch_max(stream.span().first, Ordering::Relaxed);
        self.note_next(stream.span().next);
        Ok(stream)
    }

    fn note_next(&self, next: u64) {
        self.seen_next.fetch_max(next, Ordering::Relaxed);
    }

    fn report(&self, source: Source, fault: Option<Unavailable>) {
        let mut faults = self.faults.lock();
        faults[source as usize] = fault;
        let first = faults.iter().flatten().next().cloned();
        self.fault.send_if_modified(|known| std::mem::replace(known, first.clone()) != first);
    }
}

#[async_trait]
impl Fabric for Nats {
    fn lane(&self) -> Box<dyn Lane> {
        Box::new(lane::Lane::new(self.shared.clone()))
    }

    fn read(&self, from: u64) -> Pages {
        tail::pages(self.shared.clone(), from)
    }

    async fn span(&self) -> Result<Span, Unavailable> {
        Ok(self.shared.stream(&self.shared.view().await?.session).await?.span())
    }

    async fn seek(&self, time: Timestamp) -> Result<u64, Unavailable> {
        let session = &self.shared.view().await?.session;
        self.shared.first_since(session, &self.shared.stream(session).await?, time).await
    }

    fn memory(&self) -> &dyn Memory {
        &self.shared.bucket
    }

    fn fault(&self) -> watch::Receiver<Option<Unavailable>> {
        self.shared.fault.subscribe()
    }

    async fn reconfigure(&self, config: &Config) {
        self.shared.settings.send_replace(Settings::of(config));
        self.shared.room.lock().forget();
    }

    async fn close(&self) {
        self.closing.cancel();
        _ = tokio::time::timeout(BRIEFLY, self.leases.wait()).await;
        let tasks = std::mem::take(&mut *self.tasks.lock());
        for task in tasks {
            task.abort();
            _ = task.await;
        }
        self.shared.link.close();
        self.shared.reading.close();
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn lease(&self, name: &str) -> Lease {
        let (reply, granted) = oneshot::channel();
        _ = self.wants.send((name.into(), reply));
        match granted.await {
            Ok(lease) => lease,
            Err(_closed) => std::future::pending().await,
        }
    }

    async fn holders(&self) -> BTreeMap<String, String> {
        self.shared.holders.lock().clone()
    }
}
