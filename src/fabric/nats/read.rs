//! Reading the stream in order from one place, through whatever befalls its consumer.

use std::sync::Arc;

use super::Shared;
use super::consumer::Consumer;
use super::record::{Decoder, Found};
use super::session::Session;
use crate::fabric::{Page, Unavailable};

/// A consumer or a connection can fail while the fabric is well, so a reader starts afresh before it gives up.
const TRIES: usize = 3;

pub struct Reader {
    shared: Arc<Shared>,
    next: u64,
    consumer: Option<Consumer>,
    /// Whether the leader has been asked for the message at `next` since the last consumer ended.
    is_placed: bool,
    decoder: Decoder,
}

impl Reader {
    pub fn new(shared: Arc<Shared>, from: u64) -> Self {
        Self { shared, next: from, consumer: None, is_placed: false, decoder: Decoder::default() }
    }

    pub async fn page(&mut self) -> Result<Page, Unavailable> {
        let mut failures = 0;
        loop {
            match self.step().await {
                Ok(Some(page)) => {
                    self.next = page.next;
                    self.shared.note_next(page.next);
                    return Ok(page);
                }
                Ok(None) => failures = 0,
                Err(reason) if failures + 1 == TRIES => return Err(reason),
                Err(_) => (self.consumer, self.is_placed, failures) = (None, false, failures + 1),
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Page>, Unavailable> {
        let view = self.shared.view().await?;
        self.consumer.take_if(|consumer| consumer.offset != view.offset || consumer.is_stale());
        if !std::mem::replace(&mut self.is_placed, true)
            && let Some(page) = self.single(&view.session, view.offset).await?
        {
            // It was there to be had, so a consumer that has not delivered it is of no use.
            self.consumer = None;
            return Ok(Some(page));
        }
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            none => none.insert(Consumer::open(&self.shared, self.next, view.offset).await?),
        };
        let mut messages = consumer.receive(&mut self.decoder).await?;
        if messages.is_empty() {
            self.is_placed = view.stream.span().next <= self.next;
        }
        messages.retain(|message| message.seq >= self.next);
        let Some(next) = messages.last().map(|last| last.seq + 1) else { return Ok(None) };
        Ok(Some(Page { messages: messages.into(), next }))
    }

    /// The next message by a plain request, or the gap up to the end of the stream. It needs no consumer, and gets
    /// past a message whose headers the client cannot parse, which ends the connection that it is delivered on.
    async fn single(&mut self, session: &Session, offset: u64) -> Result<Option<Page>, Unavailable> {
        let (name, seq) = (&self.shared.name, self.next.saturating_sub(offset).max(1));
        let mut stored = session.stored_from(name, seq).await?;
        if stored.is_none() {
            // The end is read before the second look, so that nothing below it can arrive after.
            let end = self.shared.stream(session).await?.span().next;
            if end <= self.next {
                return Ok(None);
            }
            stored = session.stored_from(name, seq).await?;
            if stored.is_none() {
                return Ok(Some(Page { messages: Arc::default(), next: end }));
            }
        }
        Ok(stored.filter(|stored| stored.seq >= seq).map(|stored| {
            let (seq, headers) = (stored.seq + offset, String::from_utf8_lossy(&stored.headers));
            let headers =
                headers.lines().filter_map(|line| line.split_once(':')).map(|(name, value)| (name, value.trim()));
            let found = Found { seq, time: stored.time, subject: &stored.subject, headers, payload: &stored.data };
            Page { messages: [self.decoder.decode(found)].into(), next: seq + 1 }
        }))
    }
}
