//! One connection to one server, and JetStream's requests over it.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, HeaderMap, Message, StatusCode, Subject, Subscriber};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::fabric::Unavailable;

/// How long NATS has to answer.
pub const PATIENCE: Duration = Duration::from_secs(3);

const MOST_IDLE_INBOXES: usize = 128;

/// JetStream's error codes.
pub mod code {
    pub const NO_PEERS: u32 = 10005;
    pub const NO_CLUSTER_LEADER: u32 = 10008;
    pub const NO_RESOURCES: u32 = 10023;
    pub const ACCOUNT_FULL: u32 = 10002;
    pub const NO_MESSAGE: u32 = 10037;
    pub const REMOVED_ALREADY: [u32; 2] = [10043, 10057];
    pub const NO_STORAGE: u32 = 10047;
    pub const MESSAGE_TOO_LARGE: u32 = 10054;
    pub const INVALID_STREAM: u32 = 10052;
    pub const NO_STREAM: u32 = 10059;
    pub const SUBJECTS_OVERLAP: u32 = 10065;
    pub const NOT_CLUSTERED: u32 = 10074;
    pub const HEADERS_TOO_LARGE: u32 = 10097;
    pub const STILL_STORING: u32 = 10158;
    /// The revision is wrong, or a write with the same id or to the same subject is in flight.
    pub const CONFLICTS: [u32; 3] = [10071, STILL_STORING, 10164];
}

/// JetStream's answer when it will not do something.
#[derive(Clone, Debug, Deserialize)]
pub struct Refusal {
    #[serde(default, rename = "err_code")]
    pub code: u32,
    #[serde(default)]
    pub description: String,
}

impl From<Refusal> for Unavailable {
    fn from(refusal: Refusal) -> Self {
        let remedy = match refusal.code {
            code::NO_STORAGE | code::NO_RESOURCES | code::ACCOUNT_FULL => {
                "; give JetStream more storage, or lower fabric.max_size"
            }
            code::NO_PEERS => "; start the missing nodes, or lower fabric.replicas or fabric.max_size",
            code::NOT_CLUSTERED => "; leave out fabric.replicas, or set it to 1",
            code::NO_CLUSTER_LEADER => "; it has no leader until most of its nodes are running",
            code::NO_STREAM => "; tapline makes a missing stream again",
            code::SUBJECTS_OVERLAP => "; publish under another first token, or free it in the other stream",
            _ => "",
        };
        Self(format!("NATS says: {}{remedy}", refusal.description))
    }
}

/// What JetStream said, if it said anything.
pub type Answer<T> = Result<Result<T, Refusal>, Unavailable>;

/// A message as a request for it returns it.
#[derive(Deserialize)]
pub struct Stored {
    pub subject: String,
    pub seq: u64,
    pub time: Timestamp,
    #[serde(default, rename = "hdrs", deserialize_with = "base64")]
    pub headers: Bytes,
    #[serde(default, deserialize_with = "base64")]
    pub data: Bytes,
}

fn base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Bytes::from).map_err(serde::de::Error::custom)
}

/// A subscription to numbered reply subjects.
pub struct Inbox {
    prefix: String,
    subjects: Vec<Subject>,
    pub replies: Subscriber,
}

impl Inbox {
    pub fn subject(&mut self, number: usize) -> Subject {
        while self.subjects.len() <= number {
            self.subjects.push(format!("{}{}", self.prefix, self.subjects.len()).into());
        }
        self.subjects[number].clone()
    }

    pub fn number(&self, reply: &Message) -> Option<usize> {
        reply.subject.strip_prefix(&self.prefix)?.parse().ok()
    }
}

pub struct Session {
    pub client: Client,
    pub lost: CancellationToken,
    /// The server's last protocol error, such as a missing permission. The request that caused it gets no answer.
    complaint: Arc<Mutex<Option<String>>>,
    idle_inboxes: Mutex<Vec<Inbox>>,
}

impl Session {
    pub fn new(client: Client, lost: CancellationToken, complaint: Arc<Mutex<Option<String>>>) -> Self {
        Self { client, lost, complaint, idle_inboxes: Mutex::default() }
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    /// Whether a node that restarts may replay its log wrongly: it takes any purge for a purge of everything, and
    /// may number a bucket's entries differently from the other nodes.
    pub fn has_unsafe_replay(&self) -> bool {
        self.client.server_info().cluster.is_some() && !self.client.is_server_compatible(2, 9, 18)
    }

    /// Removes one message, or says why not.
    pub async fn remove(&self, stream: &str, seq: u64) -> Answer<IgnoredAny> {
        self.api("STREAM.MSG.DELETE", stream, &serde_json::json!({ "seq": seq, "no_erase": true })).await
    }

    /// Runs `work` for as long as the connection lasts, and at most for `limit`.
    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, Unavailable>>,
    ) -> Result<T, Unavailable> {
        tokio::select! {
            biased;
            result = work => result,
            // In blocks, so that work which is ready at once does not pay for making them.
            () = async { self.lost.cancelled().await } => Err(broken("")),
            () = async { tokio::time::sleep(limit).await } => Err(self.silence()),
        }
    }

    /// Why no answer came.
    fn silence(&self) -> Unavailable {
        Unavailable(match self.complaint.lock().take() {
            Some(complaint) => format!("NATS says: {complaint}; check the permissions of the fabric's login"),
            None => {
                "JetStream does not answer, as when it has no leader; check that most of its nodes are running".into()
            }
        })
    }

    pub async fn inbox(&self) -> Result<Inbox, Unavailable> {
        if let Some(inbox) = self.idle_inboxes.lock().pop() {
            return Ok(inbox);
        }
        let prefix = self.client.new_inbox() + ".";
        let replies = self.client.subscribe(format!("{prefix}*")).await.map_err(broken)?;
        Ok(Inbox { prefix, subjects: Vec::new(), replies })
    }

    /// Keeps an inbox for later. No reply to it may be outstanding.
    pub fn recycle(&self, inbox: Inbox) {
        let mut idle = self.idle_inboxes.lock();
        if idle.len() < MOST_IDLE_INBOXES {
            idle.push(inbox);
        }
    }

    /// A request that JetStream answers in JSON. The client's own requests leak an entry for each that times out.
    pub async fn ask<T: DeserializeOwned>(&self, subject: String, headers: HeaderMap, payload: Bytes) -> Answer<T> {
        #[derive(Deserialize)]
        struct Verdict {
            error: Option<Refusal>,
        }
        let exchange = async {
            let mut inbox = self.inbox().await?;
            let sent = self.client.publish_with_reply_and_headers(subject, inbox.subject(0), headers, payload).await;
            sent.map_err(|error| Unavailable(format!("cannot write to NATS: {error}")))?;
            let reply = inbox.replies.next().await.ok_or_else(|| broken(""))?;
            Ok((reply, inbox))
        };
        let (reply, inbox) = self.within(PATIENCE, exchange).await?;
        if reply.status == Some(StatusCode::NO_RESPONDERS) {
            return Err(unheard());
        }
        let garbled = |error| Unavailable(format!("NATS gave an answer that cannot be read: {error}"));
        match serde_json::from_slice::<Verdict>(&reply.payload).map_err(garbled)?.error {
            Some(refusal) => Ok(Err(refusal)),
            None => serde_json::from_slice(&reply.payload).map(Ok).map_err(garbled).inspect(|_| self.recycle(inbox)),
        }
    }

    /// A call such as `STREAM.INFO`, about `stream`.
    pub async fn api<T: DeserializeOwned>(&self, call: &str, stream: &str, body: &Value) -> Answer<T> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        self.ask(format!("$JS.API.{call}.{stream}"), HeaderMap::new(), body).await
    }

    /// The first message at or after `seq`.
    pub async fn stored_from(&self, stream: &str, seq: u64) -> Result<Option<Stored>, Unavailable> {
        self.stored(stream, serde_json::json!({ "seq": seq, "next_by_subj": ">" })).await
    }

    /// The message that `which` describes, from the stream's leader.
    pub async fn stored(&self, stream: &str, which: Value) -> Result<Option<Stored>, Unavailable> {
        #[derive(Deserialize)]
        struct Found {
            message: Stored,
        }
        match self.api::<Found>("STREAM.MSG.GET", stream, &which).await? {
            Ok(found) => Ok(Some(found.message)),
            Err(refusal) if refusal.code == code::NO_MESSAGE => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }
}

pub fn broken<E>(_: E) -> Unavailable {
    Unavailable::because("the connection to NATS was lost")
}

/// The fault when nothing listens to a request.
pub fn unheard() -> Unavailable {
    Unavailable::because(
        "JetStream is not listening: it is off (start NATS with -js), has no leader, or lost the stream",
    )
}
