//! The fabric's memory: a key-value bucket with no limits, so that a full stream never stops an acknowledgement.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::{HeaderMap, header};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::link::Link;
use super::session::{Session, Stored, code};
use super::stream::Stream;
use crate::message::Id;
use crate::store::{Entry, Memory, Unavailable};

const PARALLEL_READS: usize = 8;

/// Longer than two writes can be in flight together.
const RACE_WINDOW: Duration = Duration::from_secs(10);

/// A server keeps a note of each overwritten entry since the oldest live one, so that one is rewritten in time.
const MOST_OVERWRITTEN: u64 = 20_000;
const REWRITES_AT_ONCE: usize = 32;

const REFILL_TIME: Duration = Duration::from_secs(5);

/// The header of the marker that a deleted key leaves.
const OPERATION: &str = "KV-Operation";

pub struct Bucket {
    link: Arc<Link>,
    /// The stream behind it.
    pub stream: String,
    prefix: String,
    /// When it was made, by the server's clock, and when this gateway saw that it had been made again.
    birth: Mutex<Option<(Timestamp, Option<Instant>)>>,
}

impl Bucket {
    pub fn new(link: Arc<Link>, name: &str) -> Self {
        Self { link, stream: format!("KV_{name}"), prefix: format!("$KV.{name}."), birth: Mutex::default() }
    }

    /// Whether it was lost so lately that the gateways may still be putting their groups back.
    pub fn is_being_refilled(&self, state: &Stream) -> bool {
        let mut birth = self.birth.lock();
        let (created, noticed) = birth.get_or_insert((state.created, None));
        if std::mem::replace(created, state.created) != state.created {
            *noticed = Some(Instant::now());
        }
        noticed.is_some_and(|at| at.elapsed() < REFILL_TIME)
    }

    /// The stream's settings. Without direct gets, which a replica that is behind may answer.
    pub fn blueprint(&self) -> Value {
        json!({
            "name": self.stream, "description": "What tapline's gateways share: groups, subscriptions and leases",
            "subjects": [format!("{}>", self.prefix)], "storage": "file", "max_msgs_per_subject": 1,
            "discard": "new", "allow_rollup_hdrs": true, "duplicate_window": RACE_WINDOW.as_nanos() as u64,
        })
    }

    /// `KIND.NAME`, with all but letters, digits, `-`, `_` and `/` in the name as `=XX`, and `=` for no name.
    fn subject(&self, key: &str) -> String {
        let (kind, name) = key.split_once('.').unwrap_or((key, ""));
        let escape = |byte: u8| match byte {
            b'-' | b'_' | b'/' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
            _ => format!("={byte:02X}"),
        };
        let token =
            |text: &str| if text.is_empty() { "=".into() } else { text.bytes().map(escape).collect::<String>() };
        format!("{}{}.{}", self.prefix, token(kind), token(name))
    }

    fn key(&self, subject: &str) -> Option<String> {
        let escaped = subject.strip_prefix(&self.prefix)?.trim_end_matches('=').replace('=', "%");
        percent_encoding::percent_decode_str(&escaped).decode_utf8().ok().map(Into::into)
    }

    async fn last(&self, session: &Session, subject: &str) -> Result<Option<Stored>, Unavailable> {
        session.stored(&self.stream, json!({ "last_by_subj": subject })).await
    }

    async fn entry(&self, session: &Session, subject: &str) -> Result<Option<Entry>, Unavailable> {
        let Some(stored) = self.last(session, subject).await? else { return Ok(None) };
        let revision = stored.seq;
        let value = value(stored);
        if value.is_none() && !session.has_unsafe_replay() {
            _ = session.remove(&self.stream, revision).await?;
        }
        Ok(value.map(|value| Entry { value, revision }))
    }

    /// Writes a value, or else the marker of deletion, if the subject's last message is still number `last`.
    async fn swap(
        &self,
        session: &Session,
        subject: &str,
        value: Option<Bytes>,
        last: u64,
    ) -> Result<Option<u64>, Unavailable> {
        #[derive(Deserialize)]
        struct Written {
            seq: u64,
            #[serde(default)]
            duplicate: bool,
        }
        let mut headers = HeaderMap::from_iter([(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, last.into())]);
        // Older clusters check a revision above 0 before they order the writes, so two in flight would both pass.
        // Ids are checked after.
        if last > 0 {
            headers.insert(header::NATS_MESSAGE_ID, Id::of(subject.as_bytes()).child(&last.to_le_bytes()).to_string());
        }
        if value.is_none() {
            headers.insert(OPERATION, "DEL");
        }
        match session.ask::<Written>(subject.into(), headers, value.unwrap_or_default()).await? {
            Ok(written) => Ok((!written.duplicate).then_some(written.seq)),
            Err(refusal) if code::CONFLICTS.contains(&refusal.code) => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Writes the oldest entries again as they are, if many have been overwritten since.
    pub async fn compact(&self, session: &Session, state: &Stream) -> Result<(), Unavailable> {
        let limit = state.state.last_seq.saturating_sub(MOST_OVERWRITTEN + 2 * state.state.messages);
        for _ in (0..REWRITES_AT_ONCE).take_while(|_| state.state.first_seq < limit) {
            let oldest = session.stored_from(&self.stream, state.state.first_seq).await?;
            let Some(oldest) = oldest.filter(|oldest| oldest.seq < limit) else { break };
            let (subject, seq) = (oldest.subject.clone(), oldest.seq);
            self.swap(session, &subject, value(oldest), seq).await?;
        }
        Ok(())
    }
}

fn value(stored: Stored) -> Option<Bytes> {
    memchr::memmem::find(&stored.headers, OPERATION.as_bytes()).is_none().then_some(stored.data)
}

#[async_trait]
impl Memory for Bucket {
    async fn get(&self, key: &str) -> Result<Option<Entry>, Unavailable> {
        self.entry(&*self.link.session().await?, &self.subject(key)).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Entry)>, Unavailable> {
        #[derive(Deserialize)]
        struct Listing {
            state: Subjects,
            #[serde(default)]
            total: usize,
        }
        #[derive(Deserialize)]
        struct Subjects {
            #[serde(default)]
            subjects: BTreeMap<String, IgnoredAny>,
        }
        let (session, filter) =
            (self.link.session().await?, self.subject(prefix).trim_end_matches('=').to_owned() + "*");
        let mut subjects = Vec::new();
        loop {
            let page = json!({ "subjects_filter": filter, "offset": subjects.len() });
            let Listing { state, total } = session.api("STREAM.INFO", &self.stream, &page).await??;
            let is_last = state.subjects.is_empty() || subjects.len() + state.subjects.len() >= total;
            subjects.extend(state.subjects.into_keys());
            if is_last {
                break;
            }
        }
        let session = &session;
        let read = |subject: String| async move { Ok(self.key(&subject).zip(self.entry(session, &subject).await?)) };
        let entries: Result<Vec<_>, Unavailable> =
            stream::iter(subjects).map(read).buffered(PARALLEL_READS).try_collect().await;
        Ok(entries?.into_iter().flatten().collect::<BTreeMap<_, _>>().into_iter().collect())
    }

    async fn put(&self, key: &str, new: Bytes, expected: Option<u64>) -> Result<Option<u64>, Unavailable> {
        let (session, subject) = (self.link.session().await?, self.subject(key));
        if let Some(revision @ 1..) = expected {
            return self.swap(&session, &subject, Some(new), revision).await;
        }
        loop {
            let last = self.last(&session, &subject).await?;
            let seq = last.as_ref().map_or(0, |last| last.seq);
            if expected.is_some() && last.and_then(value).is_some() {
                return Ok(None);
            }
            if let Some(revision) = self.swap(&session, &subject, Some(new.clone()), seq).await? {
                return Ok(Some(revision));
            }
        }
    }

    async fn delete(&self, key: &str) -> Result<(), Unavailable> {
        let (session, subject) = (self.link.session().await?, self.subject(key));
        while let Some(entry) = self.entry(&session, &subject).await? {
            self.swap(&session, &subject, None, entry.revision).await?;
        }
        Ok(())
    }

    /// A write that JetStream has confirmed is as durable as it makes any.
    async fn sync(&self) -> Result<(), Unavailable> {
        Ok(())
    }
}
