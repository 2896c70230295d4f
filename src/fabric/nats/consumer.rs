//! A short-lived JetStream consumer, pulled from a page at a time. It keeps no state that matters.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use async_nats::StatusCode;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::Shared;
use super::record::{Decoder, Found};
use super::session::{Inbox, PATIENCE, Session, broken};
use crate::fabric::Unavailable;
use crate::message::Message;

/// A reader's first pull is small, since many want only a few messages. Each next one is twice as large.
const FIRST_PULL: usize = 64;
const LARGEST_PULL: usize = 2048;
const PULL_BYTES: usize = 256 << 10;

/// How NATS says that a pull has had its fill. A pull that it refuses has the same status, 409.
const PULL_ENDINGS: [&str; 2] = ["Message Size Exceeds MaxBytes", "Batch Completed"];

/// How long a pull waits at the end of the stream.
const PULL_LIFE: Duration = Duration::from_secs(2);

/// The server removes a consumer that has not been pulled from for this long.
const CONSUMER_LIFE: Duration = Duration::from_secs(30);

pub struct Consumer {
    session: Arc<Session>,
    /// `STREAM.CONSUMER`.
    path: String,
    pub offset: u64,
    inbox: Inbox,
    delivered: u64,
    largest_pull: usize,
    /// The size of the latest pull, when it was made, and how many messages and bytes it may still bring.
    pull: usize,
    pulled_at: Instant,
    awaited: (usize, usize),
    /// Tells the end of this pull from a late word about the one before.
    turn: usize,
    /// Whether the last pull ended at a message that was too large for it, and brought nothing.
    is_stuck: bool,
}

impl Consumer {
    pub async fn open(shared: &Shared, from: u64, offset: u64) -> Result<Self, Unavailable> {
        #[derive(Deserialize)]
        struct Made {
            name: String,
            config: Limits,
        }
        #[derive(Deserialize)]
        struct Limits {
            /// The server's `max_request_batch`, if it has one.
            max_batch: Option<NonZeroUsize>,
        }
        let session = shared.reading.insist().await?;
        let request = json!({ "stream_name": shared.name, "config": {
            "description": "A reader of tapline's", "ack_policy": "none", "mem_storage": true, "num_replicas": 1,
            "deliver_policy": "by_start_sequence", "opt_start_seq": from.saturating_sub(offset).max(1),
            "inactive_threshold": CONSUMER_LIFE.as_nanos() as u64,
        }});
        let made: Made = session.api("CONSUMER.CREATE", &shared.name, &request).await??;
        let (path, inbox) =
            (format!("{}.{}", shared.name, made.name), session.within(PATIENCE, session.inbox()).await?);
        let (pull, pulled_at) = (FIRST_PULL / 2, Instant::now());
        Ok(Self {
            session,
            path,
            offset,
            inbox,
            delivered: 0,
            largest_pull: made.config.max_batch.map_or(LARGEST_PULL, |limit| limit.get().min(LARGEST_PULL)),
            pull,
            pulled_at,
            awaited: (0, 0),
            turn: 0,
            is_stuck: false,
        })
    }

    pub fn is_stale(&self) -> bool {
        self.pulled_at.elapsed() > CONSUMER_LIFE / 2
    }

    async fn pull(&mut self) -> Result<(), Unavailable> {
        // A message that did not fit must now, with its subject and its reply subject.
        let bytes = if std::mem::take(&mut self.is_stuck) {
            self.session.client.max_payload() + PULL_BYTES
        } else {
            PULL_BYTES
        };
        (self.pull, self.pulled_at, self.turn) =
            ((self.pull * 2).min(self.largest_pull), Instant::now(), (self.turn + 1) % 8);
        self.awaited = (self.pull, bytes);
        let request = json!({ "batch": self.pull, "max_bytes": bytes, "expires": PULL_LIFE.as_nanos() as u64 });
        let (subject, reply) = (format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.path), self.inbox.subject(self.turn));
        let sent = self.session.client.publish_with_reply(subject, reply, request.to_string().into());
        self.session.within(PATIENCE, async { sent.await.map_err(broken) }).await
    }

    fn is_pulling(&self) -> bool {
        self.awaited.0 > 0 && self.awaited.1 > 0
    }

    /// Waits for messages, and takes all that have come. There are none if a pull runs out of time first.
    pub async fn receive(&mut self, decoder: &mut Decoder) -> Result<Vec<Message>, Unavailable> {
        let mut messages = Vec::new();
        loop {
            if !self.is_pulling() {
                self.pull().await?;
            }
            let first = self.session.within(PULL_LIFE + PATIENCE, self.inbox.replies.next().map(Ok)).await?;
            let mut next = Some(first.ok_or_else(|| broken(""))?);
            let mut is_idle = false;
            while let Some(reply) = next {
                is_idle |= reply.status == Some(StatusCode::TIMEOUT);
                messages.extend(self.take(&reply, decoder)?);
                next = tokio::task::unconstrained(self.inbox.replies.next()).now_or_never().flatten();
            }
            if is_idle || !messages.is_empty() {
                break;
            }
        }
        // Asked for now, the next page travels while this one is used.
        if !self.is_pulling() {
            _ = self.pull().await;
        }
        Ok(messages)
    }

    fn take(&mut self, reply: &async_nats::Message, decoder: &mut Decoder) -> Result<Option<Message>, Unavailable> {
        let interrupted = || Unavailable::because("NATS interrupted a read");
        let Some(place) = &reply.reply else {
            let is_spent = reply.description.as_deref().is_some_and(|why| PULL_ENDINGS.contains(&why));
            if reply.status != Some(StatusCode::TIMEOUT) && !is_spent {
                return Err(interrupted());
            }
            if self.inbox.number(reply) == Some(self.turn) {
                (self.is_stuck, self.awaited) = (is_spent && self.awaited.0 == self.pull, (0, 0));
            }
            return Ok(None);
        };
        // A delivery that went astray must not pass for a message lost to retention.
        self.delivered += 1;
        let [seq, _, time] = place_of(place).filter(|place| place[1] == self.delivered).ok_or_else(interrupted)?;
        self.awaited = (self.awaited.0.saturating_sub(1), self.awaited.1.saturating_sub(reply.length));
        let headers = reply.headers.iter().flat_map(|headers| headers.iter());
        Ok(Some(decoder.decode(Found {
            seq: seq + self.offset,
            time: Timestamp::from_nanosecond(time.into()).unwrap_or_default(),
            subject: &reply.subject,
            headers: headers.filter_map(|(name, values)| Some((name.as_ref(), values.first()?.as_str()))),
            payload: &reply.payload,
        })))
    }
}

/// A delivery's number in the stream, its number in the consumer and its time, from its reply subject.
/// The long form of that has a domain and an account in front.
fn place_of(reply: &str) -> Option<[u64; 3]> {
    let is_short = reply.bytes().filter(|&byte| byte == b'.').count() == 8;
    let mut numbers = reply.split('.').skip(if is_short { 5 } else { 7 }).map(|token| token.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let (session, path) = (self.session.clone(), std::mem::take(&mut self.path));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                session.api::<serde::de::IgnoredAny>("CONSUMER.DELETE", &path, &serde_json::Value::Null).await
            });
        }
    }
}
