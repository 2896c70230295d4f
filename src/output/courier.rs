//! Carries a group's messages to a destination, in order, and acknowledges what it confirms.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::destination::{Destination, Fate, Setback};
use crate::backoff::Backoff;
use crate::config::{Output, Period};
use crate::fabric::group::{Member, Settlement};
use crate::fabric::{Deliveries, Delivery};
use crate::status::Part;
use crate::throttle::Throttle;

pub const COUNTERS: [&str; 3] = [DELIVERED, DEAD_LETTERS, RETRIES];
const DELIVERED: &str = "delivered";
const DEAD_LETTERS: &str = "dead_letters";
const RETRIES: &str = "retries";

/// A batch ends at this size, and so does the queue behind it.
const BATCH_BYTES: usize = 4 << 20;

const IDLE_CHECK: Duration = Duration::from_secs(1);

/// At a stop, how long a batch that is under way may take, so that it need not be sent again.
const GRACE: Duration = Duration::from_secs(2);

/// This many dead letters in a row point to the settings, not to the messages.
const SUSPECT_REFUSALS: u64 = 3;

pub struct Courier {
    inbox: Inbox,
    part: Arc<Part>,
    timeout: Period,
    backoff: Backoff,
    throttle: Option<Throttle>,
    largest_batch: usize,
    /// Halved when a batch is refused or late. It grows again with each message that is settled.
    batch: usize,
    /// The dead letters since the last delivery, and the latest one's reason.
    refusals: (u64, String),
}

/// The messages that wait their turn.
struct Inbox {
    member: Member,
    queue: VecDeque<Delivery>,
    bytes: usize,
}

impl Courier {
    pub fn new(settings: &Output, part: Arc<Part>, member: Member) -> Self {
        Self {
            inbox: Inbox { member, queue: VecDeque::new(), bytes: 0 },
            part,
            timeout: settings.timeout,
            backoff: Backoff::new(settings.initial_retry_delay.0, settings.max_retry_delay.0),
            throttle: settings.max_rate.map(|rate| Throttle::smooth(rate.0)),
            largest_batch: settings.batch(),
            batch: settings.batch(),
            refusals: (0, String::new()),
        }
    }

    /// Returns at `end`, or when the group is gone.
    pub async fn run(mut self, destination: &mut dyn Destination, end: &CancellationToken) {
        let mut wait = Duration::ZERO;
        while let Some(Some(batch)) = end.run_until_cancelled(self.next_batch(wait)).await {
            wait = self.deliver(destination, batch, end).await;
        }
        _ = tokio::join!(timeout(GRACE, self.inbox.member.leave()), timeout(GRACE, destination.close()));
    }

    /// It is empty if nothing came for a while, and `None` if the group is gone.
    async fn next_batch(&mut self, wait: Duration) -> Option<Vec<Delivery>> {
        if !wait.is_zero() {
            self.inbox.filling(sleep(wait)).await?;
        } else if self.inbox.queue.is_empty() && timeout(IDLE_CHECK, self.inbox.arrival()).await == Ok(None) {
            return None;
        }
        self.inbox.filling(std::future::ready(())).await?;
        let mut most = self.batch;
        if let Some(throttle) = &mut self.throttle {
            while throttle.available() == 0 {
                self.inbox.filling(sleep_until(throttle.ready_at())).await?;
            }
            most = most.min(throttle.available() as usize);
        }
        Some(self.inbox.take(most))
    }

    /// Makes one try, and says how long to wait before the next.
    async fn deliver(
        &mut self,
        destination: &mut dyn Destination,
        batch: Vec<Delivery>,
        end: &CancellationToken,
    ) -> Duration {
        let mut fates = vec![None; batch.len()];
        let attempt = timeout(self.timeout.0, async {
            destination.open().await?;
            if batch.is_empty() { Ok(()) } else { destination.send(&batch, &mut fates).await }
        });
        let grace = if batch.is_empty() { Duration::ZERO } else { GRACE };
        let result = tokio::select! {
            result = self.inbox.filling(attempt) => result,
            () = end.cancelled().then(|()| sleep(grace)) => None,
        };
        let (size, settled) = (batch.len(), self.settle(batch, fates));
        if matches!(result, Some(Err(_))) && size > 0 {
            // A slow destination may still confirm a smaller batch in time.
            self.batch = size.div_ceil(2);
        }
        let late = || format!("the destination did not answer in {}; check it, or raise `timeout`", self.timeout);
        match result.map(|result| result.unwrap_or_else(|_| Err(late().into()))) {
            None => {}
            Some(Ok(())) => {
                self.backoff.reset();
                self.batch = (self.batch + settled).min(self.largest_batch);
                let (count, reason) = &self.refusals;
                let refusals =
                    (*count >= SUSPECT_REFUSALS).then(|| format!("messages are becoming dead letters: {reason}"));
                self.part.set_fault(refusals.or_else(|| destination.concern()));
            }
            Some(Err(Setback::Split)) => {
                self.batch = size.div_ceil(2);
                self.spend(1);
            }
            Some(Err(Setback::Hold(reason, least))) => {
                self.part.set_fault(Some(reason));
                self.part.count(RETRIES, 1);
                self.spend((size > 0).into());
                // A destination that gets through part of each batch is slow, not down.
                if settled > 0 {
                    self.backoff.reset();
                }
                return self.backoff.fail().max(least);
            }
        }
        Duration::ZERO
    }

    /// Settles the messages that have a fate, and counts them. The others go back to the head of the queue.
    fn settle(&mut self, batch: Vec<Delivery>, fates: Vec<Option<Fate>>) -> usize {
        let (size, mut acked, mut left) = (batch.len(), Vec::new(), Vec::new());
        let (mut refused, mut delivered) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for (delivery, fate) in batch.into_iter().zip(fates) {
            match fate {
                None => left.push(delivery),
                Some(Fate::Delivered) => {
                    acked.push(delivery.message.seq);
                    (delivered, self.refusals.0) = (delivered + 1, 0);
                }
                Some(Fate::Withheld(counter)) => {
                    acked.push(delivery.message.seq);
                    self.part.count(counter, 1);
                }
                Some(Fate::Refused(reason)) => {
                    self.refusals = (self.refusals.0 + 1, reason.clone());
                    refused.entry(reason).or_default().push(delivery.message.seq);
                }
            }
        }
        let (settled, dead) = (size - left.len(), (size - left.len() - acked.len()) as u64);
        self.part.count(DELIVERED, delivered);
        self.part.count(DEAD_LETTERS, dead);
        self.spend(delivered + dead);
        if !acked.is_empty() {
            self.inbox.member.settle(acked, Settlement::Ack);
        }
        refused.into_iter().for_each(|(reason, seqs)| self.inbox.member.settle(seqs, Settlement::Reject(reason)));
        self.inbox.put_back(left);
        settled
    }

    fn spend(&mut self, tokens: u64) {
        self.throttle.iter_mut().for_each(|throttle| throttle.spend(tokens));
    }
}

impl Inbox {
    /// Waits for a message. `None` if the group is gone.
    async fn arrival(&mut self) -> Option<()> {
        while self.queue.is_empty() {
            let deliveries = self.member.next().await.ok()?;
            self.push(deliveries);
        }
        Some(())
    }

    /// Takes in messages while `work` runs. `None` if the group is gone.
    async fn filling<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                deliveries = self.member.next(), if self.bytes < BATCH_BYTES => self.push(deliveries.ok()?),
                result = &mut work => return Some(result),
            }
        }
    }

    fn push(&mut self, deliveries: Deliveries) {
        for mut delivery in deliveries.list {
            // A copy, so that one message does not keep its whole page in memory through an outage.
            delivery.message.amqp = delivery.message.amqp.to_vec().into();
            self.bytes += delivery.message.amqp.len();
            self.queue.push_back(delivery);
        }
    }

    fn take(&mut self, most: usize) -> Vec<Delivery> {
        let (mut count, mut bytes) = (0, 0);
        while count < most.min(self.queue.len()) && bytes < BATCH_BYTES {
            (count, bytes) = (count + 1, bytes + self.queue[count].message.amqp.len());
        }
        self.bytes -= bytes;
        self.queue.drain(..count).collect()
    }

    fn put_back(&mut self, left: Vec<Delivery>) {
        for delivery in left.into_iter().rev() {
            self.bytes += delivery.message.amqp.len();
            self.queue.push_front(delivery);
        }
    }
}
