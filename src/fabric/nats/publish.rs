//! Publishing: many messages in flight, each confirmed by JetStream.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_nats::{StatusCode, Subject};
use futures_util::{FutureExt, StreamExt};
use serde::Deserialize;

use super::lane::Turn;
use super::progress::Progress;
use super::record::{Encoder, Record};
use super::session::{Inbox, PATIENCE, Refusal, broken, code, unheard};
use super::stream::{check_subject, subject_for};
use super::{Shared, Source, View};
use crate::fabric::publisher::held_up;
use crate::fabric::{Batch, Outcome, Published, Unavailable};

/// For the whole gateway. From 2.11 a stream may drop what is beyond a queue of 10,000, and take what comes later.
pub const MOST_IN_FLIGHT: usize = 4096;

/// A larger batch goes in several flights.
const LARGEST_FLIGHT: usize = 1024;
const LARGEST_FLIGHT_BYTES: u64 = 4 << 20;

/// What a stream counts for a message, beside its subject, headers and payload.
const STORAGE_OVERHEAD: u64 = 34;

/// A batch that failed part of the way.
pub struct Unfinished {
    batch: Weak<Batch>,
    progress: Progress,
    reason: Unavailable,
}

#[derive(Deserialize)]
struct Confirmation<'a> {
    #[serde(default)]
    stream: &'a str,
    #[serde(default)]
    seq: u64,
    #[serde(default)]
    duplicate: bool,
    error: Option<Box<Refusal>>,
}

impl Shared {
    pub(super) async fn publish(&self, batch: &Arc<Batch>, turn: Turn) -> Published {
        let is_this = |unfinished: &Unfinished| std::ptr::eq(unfinished.batch.as_ptr(), Arc::as_ptr(batch));
        let earlier = self.unfinished.lock().iter().find(|known| is_this(known)).map(|known| known.progress.clone());
        let is_retry = earlier.is_some();
        let mut progress = earlier.unwrap_or_else(|| Progress::new(batch.messages.len()));
        let result = self.attempt(batch, &mut progress, turn).await;
        if is_retry || result.is_err() {
            let mut unfinished = self.unfinished.lock();
            unfinished.retain(|known| !is_this(known));
            if let Err(reason) = result.clone() {
                progress.note_failed_try();
                unfinished.push(Unfinished { batch: Arc::downgrade(batch), progress: progress.clone(), reason });
            }
            drop(unfinished);
            self.review_unfinished();
        }
        result.map(|()| progress.outcomes.into_iter().flatten().collect())
    }

    /// A failed write is a fault for as long as someone still has it to make.
    pub(super) fn review_unfinished(&self) {
        let mut unfinished = self.unfinished.lock();
        unfinished.retain(|known| known.batch.strong_count() > 0);
        self.report(Source::Publish, unfinished.last().map(|known| known.reason.clone()));
    }

    async fn attempt(&self, batch: &Batch, progress: &mut Progress, turn: Turn) -> Result<(), Unavailable> {
        if batch.messages.is_empty() {
            return Ok(());
        }
        let _permits = self.in_flight.acquire_many(batch.messages.len().min(LARGEST_FLIGHT) as u32).await;
        let view = self.view().await?;
        if turn.after.is_some_and(|session| session.is_lost()) {
            return Err(broken(""));
        }
        let capacity = view.stream.capacity(&self.settings().fabric);
        let largest =
            view.stream.limit("max_msg_size").unwrap_or(u64::MAX).min(view.session.client.max_payload() as u64);
        let mut inbox = view.session.within(PATIENCE, view.session.inbox()).await?;
        let mut flight = Flight { shared: self, view: &view, inbox: &mut inbox, sent: Vec::new(), bytes: 0 };
        let (mut encoder, mut subjects) = (Encoder::default(), Subjects::default());
        for (index, message) in batch.messages.iter().enumerate() {
            if progress.outcomes[index].is_some() {
                continue;
            }
            let overhead = STORAGE_OVERHEAD + message.topic.len() as u64;
            let most = largest.min(capacity.saturating_sub(overhead)) as usize;
            let subject = subjects.of(self, &view, &message.topic).await?;
            let (subject, record) = match subject
                .and_then(|subject| Ok((subject, encoder.encode(message, progress.spelling(index), most)?)))
            {
                Ok(ready) => ready,
                Err(reason) => {
                    progress.outcomes[index] = Some(Outcome::Refused(reason));
                    continue;
                }
            };
            let size = record.size() as u64 + overhead;
            // Left to the server, a full stream would refuse a message and still take a smaller one that came after.
            while !self.room.lock().take(size) {
                flight.land(progress).await?;
                self.make_room(&view.session, Some(size)).await?;
            }
            flight.bytes += size;
            if turn.broken.is_cancelled() {
                return flight.land(progress).await.and(Err(held_up()));
            }
            flight.send(index, subject, record).await?;
            if flight.sent.len() == LARGEST_FLIGHT || flight.bytes >= LARGEST_FLIGHT_BYTES {
                flight.land(progress).await?;
            }
        }
        _ = turn.sent.send(view.session.clone());
        flight.land(progress).await?;
        drop(flight);
        view.session.recycle(inbox);
        Ok(())
    }
}

/// The subjects of one batch, so that each is checked once.
#[derive(Default)]
struct Subjects<'a> {
    topics: foldhash::HashMap<&'a str, Result<Subject, String>>,
    /// Those that the stream lacked, and whether it has them now.
    added: HashMap<String, Result<(), String>>,
}

impl<'a> Subjects<'a> {
    async fn of(
        &mut self,
        shared: &Shared,
        view: &View,
        topic: &'a str,
    ) -> Result<Result<Subject, String>, Unavailable> {
        if let Some(known) = self.topics.get(topic) {
            return Ok(known.clone());
        }
        let mut verdict = check_subject(topic);
        if verdict.is_ok() && !view.stream.covers(topic) {
            let subject = subject_for(topic);
            verdict = match self.added.get(&subject) {
                Some(known) => known.clone(),
                None => shared.add_subject(&view.session, &subject).await?.map(drop),
            };
            self.added.insert(subject, verdict.clone());
        }
        Ok(self.topics.entry(topic).or_insert(verdict.map(|()| topic.into())).clone())
    }
}

/// Messages that are sent and not yet confirmed.
struct Flight<'a> {
    shared: &'a Shared,
    view: &'a View,
    inbox: &'a mut Inbox,
    /// Their places in the batch, by the number of their reply subject.
    sent: Vec<Option<usize>>,
    bytes: u64,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.shared.room.lock().settle(self.bytes);
    }
}

impl Flight<'_> {
    async fn send(&mut self, index: usize, subject: Subject, mut record: Record) -> Result<(), Unavailable> {
        let (session, reply) = (&self.view.session, self.inbox.subject(self.sent.len()));
        self.sent.push(Some(index));
        let headers = record.take_headers().map_err(Unavailable::because)?;
        let sent = session.client.publish_with_reply_and_headers(subject, reply, headers, record.payload);
        session.within(PATIENCE, async { sent.await.map_err(broken) }).await
    }

    /// Waits for all the answers, and fails if any says to try again.
    async fn land(&mut self, progress: &mut Progress) -> Result<(), Unavailable> {
        let (mut waiting, mut result, mut highest) = (self.sent.len(), Ok(()), 0);
        while waiting > 0 {
            let reply = self.view.session.within(PATIENCE, self.inbox.replies.next().map(Ok)).await?;
            let reply = reply.ok_or_else(|| broken(""))?;
            let Some(outcome) = self.outcome(&reply) else { continue };
            let Some(index) = self.inbox.number(&reply).and_then(|number| self.sent.get_mut(number)?.take()) else {
                continue;
            };
            waiting -= 1;
            if let Ok(Some(Outcome::Stored(seq))) = outcome {
                highest = highest.max(seq);
            }
            match outcome {
                Ok(Some(outcome)) => progress.outcomes[index] = Some(outcome),
                Ok(None) => {
                    progress.staged.push(index);
                    result = Err(Unavailable::because("NATS is still storing an earlier copy of a message"));
                }
                Err(reason) => result = Err(reason),
            }
        }
        self.sent.clear();
        self.shared.room.lock().settle(std::mem::take(&mut self.bytes));
        self.shared.note_next(highest + 1);
        if result.is_err() {
            // Other writers may have filled the stream, so the next try looks first.
            self.shared.room.lock().forget();
        }
        result
    }

    /// `None` for a reply that is not the stream's: any subscriber to the topic may send one. No outcome means that
    /// the server is still storing a copy.
    fn outcome(&self, reply: &async_nats::Message) -> Option<Result<Option<Outcome>, Unavailable>> {
        if reply.status == Some(StatusCode::NO_RESPONDERS) {
            return Some(Err(unheard()));
        }
        let Confirmation { stream, seq, duplicate, error } = serde_json::from_slice(&reply.payload).ok()?;
        (stream == self.shared.name).then(|| match error {
            Some(refusal) if matches!(refusal.code, code::MESSAGE_TOO_LARGE | code::HEADERS_TOO_LARGE) => {
                Ok(Some(Outcome::Refused(Unavailable::from(*refusal).0)))
            }
            Some(refusal) if refusal.code == code::STILL_STORING => Ok(None),
            Some(refusal) => Err((*refusal).into()),
            None if seq == 0 => Ok(None),
            None if duplicate => Ok(Some(Outcome::Duplicate(seq + self.view.offset))),
            None => Ok(Some(Outcome::Stored(seq + self.view.offset))),
        })
    }
}
