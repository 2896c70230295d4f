//! Readers near the front share one read of the stream, so a crowd of them costs NATS no more than one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::{self, BoxFuture};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;

use super::Shared;
use super::read::Reader;
use crate::fabric::{Page, Pages, Unavailable};

/// How much of what was read last is kept for readers that are a little behind.
const MOST_KEPT_BYTES: usize = 2 << 20;

/// What a kept message costs beside its AMQP bytes.
const MESSAGE_OVERHEAD: usize = 200;

/// A reader that is further ahead than this moves the tail to its place, instead of reading up to it.
const LONGEST_CATCH_UP: u64 = 2000;

/// The tail's next page. Whoever waits for it drives it, so it stands still while no reader is polled.
type Fetch = future::Shared<BoxFuture<'static, Result<Page, Unavailable>>>;

pub struct Tail {
    /// Adjacent pages, from `start` up to `next`.
    kept: VecDeque<Page>,
    kept_bytes: usize,
    start: u64,
    next: u64,
    reader: Arc<tokio::sync::Mutex<Reader>>,
    fetch: Fetch,
}

enum Way {
    Kept(Page),
    Wait(Fetch),
    Alone,
}

fn fetch(reader: &Arc<tokio::sync::Mutex<Reader>>) -> Fetch {
    let reader = reader.clone();
    async move { reader.lock().await.page().await }.boxed().shared()
}

fn weight(page: &Page) -> usize {
    page.messages.iter().map(|message| message.amqp.len() + MESSAGE_OVERHEAD).sum::<usize>() + MESSAGE_OVERHEAD
}

impl Tail {
    fn at(shared: &Arc<Shared>, place: u64) -> Self {
        let reader = Arc::new(tokio::sync::Mutex::new(Reader::new(shared.clone(), place)));
        Self { kept: VecDeque::new(), kept_bytes: 0, start: place, next: place, fetch: fetch(&reader), reader }
    }

    fn way_to(&mut self, shared: &Arc<Shared>, place: u64) -> Way {
        let known = shared.seen_first.load(Ordering::Relaxed)..=shared.seen_next.load(Ordering::Relaxed);
        if place < self.start || !known.contains(&place) {
            return Way::Alone;
        }
        if place > self.next + LONGEST_CATCH_UP {
            *self = Self::at(shared, place);
        }
        let page = self.kept.get(self.kept.partition_point(|page| page.next <= place));
        page.map_or_else(|| Way::Wait(self.fetch.clone()), |page| Way::Kept(page.clone()))
    }

    /// Takes in what the current fetch gave.
    fn advance(&mut self, shared: &Arc<Shared>, fetched: &Result<Page, Unavailable>) {
        let Ok(page) = fetched else { return *self = Self::at(shared, self.next) };
        while self.kept_bytes + weight(page) > MOST_KEPT_BYTES
            && let Some(oldest) = self.kept.pop_front()
        {
            (self.start, self.kept_bytes) = (oldest.next, self.kept_bytes - weight(&oldest));
        }
        self.kept.push_back(page.clone());
        (self.next, self.kept_bytes, self.fetch) = (page.next, self.kept_bytes + weight(page), fetch(&self.reader));
    }
}

struct Rider {
    shared: Arc<Shared>,
    tail: Arc<Mutex<Tail>>,
    next: u64,
    /// Its own read, while it is not near the tail.
    own: Option<Reader>,
}

impl Rider {
    async fn page(&mut self) -> Result<Page, Unavailable> {
        loop {
            let way = self.tail.lock().way_to(&self.shared, self.next);
            self.own.take_if(|_| !matches!(way, Way::Alone));
            let page = match way {
                Way::Kept(page) => page,
                Way::Alone => {
                    self.own.get_or_insert_with(|| Reader::new(self.shared.clone(), self.next)).page().await?
                }
                Way::Wait(fetch) => {
                    let fetched = fetch.clone().await;
                    let mut tail = self.tail.lock();
                    if tail.fetch.ptr_eq(&fetch) {
                        tail.advance(&self.shared, &fetched);
                    }
                    fetched?
                }
            };
            if page.next > self.next {
                self.next = page.next;
                return Ok(page);
            }
        }
    }
}

pub fn pages(shared: Arc<Shared>, from: u64) -> Pages {
    let mut known = shared.tail.lock();
    let place = from.min(shared.seen_next.load(Ordering::Relaxed));
    let tail = known.upgrade().unwrap_or_else(|| Arc::new(Mutex::new(Tail::at(&shared, place))));
    *known = Arc::downgrade(&tail);
    drop(known);
    let step = |mut rider: Rider| async move { Ok(Some((rider.page().await?, rider))) };
    futures_util::stream::try_unfold(Rider { shared, tail, next: from, own: None }, step).boxed()
}
