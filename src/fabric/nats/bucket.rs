//! The fabric's memory: a key-value bucket with no limits, so that a full stream never stops an acknowledgement.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_nats::{HeaderMap, header};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::link::Link;
use super::session::{Session, code};
use crate::store::{Entry, Memory, Unavailable};

const PARALLEL_READS: usize = 8;

pub struct Bucket {
    link: Arc<Link>,
    /// The stream behind it.
    pub stream: String,
    prefix: String,
}

impl Bucket {
    pub fn new(link: Arc<Link>, name: &str) -> Self {
        Self { link, stream: format!("KV_{name}"), prefix: format!("$KV.{name}.") }
    }

    /// The stream's settings. Without direct gets, which a replica that is behind may answer.
    pub fn blueprint(&self) -> Value {
        json!({
            "name": self.stream, "description": "What tapline's gateways share: groups, subscriptions and leases",
            "subjects": [format!("{}>", self.prefix)], "storage": "file", "max_msgs_per_subject": 1,
            "discard": "new", "allow_rollup_hdrs": true,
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

    async fn entry(&self, session: &Session, subject: &str) -> Result<Option<Entry>, Unavailable> {
        let Some(stored) = session.stored(&self.stream, json!({ "last_by_subj": subject })).await? else {
            return Ok(None);
        };
        // Other clients delete by leaving a marker, which would stand in the way of making the key again.
        if memchr::memmem::find(&stored.headers, b"KV-Operation:").is_some() {
            return self.remove(session, stored.seq).await.map(|_| None);
        }
        Ok(Some(Entry { value: stored.data, revision: stored.seq }))
    }

    async fn remove(&self, session: &Session, seq: u64) -> Result<Option<Unavailable>, Unavailable> {
        let removal = json!({ "seq": seq, "no_erase": true });
        Ok(session.api::<IgnoredAny>("STREAM.MSG.DELETE", &self.stream, &removal).await?.err().map(Into::into))
    }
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

    async fn put(&self, key: &str, value: Bytes, expected: Option<u64>) -> Result<Option<u64>, Unavailable> {
        #[derive(Deserialize)]
        struct Written {
            seq: u64,
        }
        let condition = expected.map(|revision| (header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, revision.into()));
        let session = self.link.session().await?;
        match session.ask::<Written>(self.subject(key), HeaderMap::from_iter(condition), value).await? {
            Ok(written) => Ok(Some(written.seq)),
            Err(refusal) if matches!(refusal.code, code::WRONG_SEQUENCE | code::WRONG_SEQUENCE_IN_FLIGHT) => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }

    async fn delete(&self, key: &str) -> Result<(), Unavailable> {
        let (session, subject) = (self.link.session().await?, self.subject(key));
        let mut refused: Option<(u64, Unavailable)> = None;
        // A removal is refused when the key has just been written again.
        while let Some(entry) = self.entry(&session, &subject).await? {
            if let Some((_, reason)) = refused.filter(|(revision, _)| *revision == entry.revision) {
                return Err(reason);
            }
            let Some(reason) = self.remove(&session, entry.revision).await? else { break };
            refused = Some((entry.revision, reason));
        }
        Ok(())
    }

    /// A write that JetStream has confirmed is as durable as it makes any.
    async fn sync(&self) -> Result<(), Unavailable> {
        Ok(())
    }
}
