//! Dead letters: what could not be decoded, published or consumed, kept with the reason.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Batch, Fabric, Follower, Outcome, Selection, Unavailable};
use crate::message::{Id, Message, Origin, Sections, now};
use crate::store::write_atomically;
use crate::topic;

const MOST_SPILLED_BYTES: u64 = 256 << 20;
const MOST_SPILLED_FILES: usize = 1000;
/// The prefix of the marks of letters that were retried or dismissed.
const STRUCK: &str = "struck.";

/// The body of a message on `tapline.dead.CONNECTION.RECEIVER`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    pub id: String,
    pub time: Timestamp,
    pub reason: String,
    #[serde(flatten)]
    pub origin: Origin,
    /// The group or output that gave up on it, if it had reached the fabric.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Its place, topic and id in the fabric, if it had them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
    /// The letter's own place in the fabric, if it was read from there.
    #[serde(skip)]
    pub own_seq: Option<u64>,
    /// The size of the AMQP message.
    pub size: u64,
    /// Whether `original` is only its start.
    pub truncated: bool,
    /// The AMQP message, in base64.
    pub original: String,
}

impl Letter {
    /// How much is kept of a message that cannot be kept whole. A multiple of 3, so that base64 cuts cleanly.
    pub const EXCERPT: usize = 3 << 10;

    /// `bytes` are the first of the message's `size`.
    pub fn new(origin: &Origin, reason: String, bytes: &[u8], size: u64) -> Self {
        Self {
            id: Id::unique().to_string(),
            time: now(),
            reason,
            origin: origin.clone(),
            group: None,
            seq: None,
            topic: None,
            message_id: None,
            own_seq: None,
            size,
            truncated: (bytes.len() as u64) < size,
            original: BASE64_STANDARD.encode(bytes),
        }
    }

    /// The message's bytes, if all were kept.
    pub fn whole(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.original).ok().filter(|_| !self.truncated)
    }

    /// The letter that a message on `tapline.dead.>` is.
    pub fn of(message: &Message) -> Option<Self> {
        let letter = serde_json::from_str(message.fields().document().body.text()).ok()?;
        Some(Self { own_seq: Some(message.seq), ..letter })
    }

    /// The message that a group gave up on, in the letter's place and at its time.
    pub fn open(self) -> Option<Message> {
        let amqp = self.whole().filter(|amqp| Sections::checked(amqp).is_ok())?.into();
        let (seq, id) = (self.own_seq?, self.message_id?.parse().ok()?);
        Some(Message { seq, id, received_at: self.time, ..Message::new(self.topic?, self.origin.into(), amqp) })
    }

    fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    fn message(&self) -> Message {
        let topic = topic::join([topic::RESERVED, "dead", &self.origin.connection, &self.origin.receiver]);
        let message = Message::from_json(topic, Arc::new(self.origin.clone()), &self.json());
        Message { id: self.id.parse().unwrap_or(message.id), ..message }
    }
}

pub struct DeadLetters {
    fabric: Arc<dyn Fabric>,
    spill: Arc<parking_lot::Mutex<PathBuf>>,
}

impl DeadLetters {
    pub fn new(fabric: Arc<dyn Fabric>, data_dir: &Path) -> Arc<Self> {
        Arc::new(Self { fabric, spill: Arc::new(data_dir.join("dead").into()) })
    }

    /// Keeps each letter on the fabric, else in the spill folder. Those kept are taken out of `letters`.
    pub async fn keep(&self, letters: &mut Vec<Letter>) -> Result<(), Unavailable> {
        let outcomes = self.fabric.publish(&Batch::of(letters.iter().map(Letter::message).collect())).await;
        if let Ok(outcomes) = &outcomes {
            let mut outcomes = outcomes.iter();
            letters.retain(|_| matches!(outcomes.next(), Some(Outcome::Refused(_))));
        }
        while let Some(letter) = letters.last_mut() {
            let (name, json) = (format!("{}.json", letter.id), letter.json());
            if let Err(error) = self.in_spill(move |dir| spill(dir, &name, json.as_bytes())).await {
                outcomes.as_ref().map_err(Clone::clone)?;
                // Waiting would stop the link for good, since the fabric will never take it whole.
                tracing::error!(%error, id = letter.id, "only the start of a dead letter can be kept");
                letter.original.truncate(Letter::EXCERPT / 3 * 4);
                letter.truncated = true;
                self.fabric.publish(&Batch::of(vec![letter.message()])).await?;
            }
            letters.pop();
        }
        Ok(())
    }

    /// Keeps all the letters, however long that takes.
    pub async fn keep_patiently(&self, mut letters: Vec<Letter>) {
        let mut backoff = crate::backoff::Backoff::brisk();
        while !letters.is_empty() && self.keep(&mut letters).await.is_err() {
            tokio::time::sleep(backoff.fail()).await;
        }
    }

    /// The letters that are not struck: the spilled ones, then the fabric's from the oldest.
    pub fn list(&self) -> impl futures_util::Stream<Item = Result<Letter, Unavailable>> + Send + use<> {
        use futures_util::stream::{StreamExt, TryStreamExt, iter, once, try_unfold};
        let (fabric, dir) = (self.fabric.clone(), self.spill.lock().clone());
        let spilled = iter(files(&dir).unwrap_or_default())
            .filter_map(|file| async move { serde_json::from_slice(&tokio::fs::read(file.path()).await.ok()?).ok() });
        let stored = once(async move {
            let (span, struck) = (fabric.span().await?, fabric.memory().list(STRUCK).await?);
            let patterns = "tapline.dead.>".parse().into_iter().collect();
            let follower = Follower::new(fabric, Selection { patterns, filter: None }, span.first..span.next);
            let pages = try_unfold(follower, |mut follower| async {
                Ok::<_, Unavailable>(follower.next().await?.map(|deliveries| (iter(deliveries.list).map(Ok), follower)))
            });
            Ok::<_, Unavailable>(pages.try_flatten().try_filter_map(move |delivery| {
                let key = format!("{STRUCK}{}", delivery.message.id);
                let letter = Letter::of(&delivery.message);
                std::future::ready(
                    Ok(letter.filter(|_| struck.binary_search_by(|(known, _)| known.cmp(&key)).is_err())),
                )
            }))
        });
        spilled.map(Ok).chain(stored.try_flatten())
    }

    /// Takes a letter off the list.
    pub async fn strike(&self, letter: &Letter) -> Result<(), Unavailable> {
        let name = format!("{}.json", letter.id);
        if self.in_spill(move |dir| std::fs::remove_file(dir.join(name))).await.is_err() {
            let next = self.fabric.span().await?.next.to_string();
            self.fabric.memory().put(&format!("{STRUCK}{}", letter.id), next.into(), None).await?;
        }
        Ok(())
    }

    /// Forgets the marks of letters that retention has removed, and makes the others durable.
    pub async fn tidy(&self) -> Result<(), Unavailable> {
        let (memory, first) = (self.fabric.memory(), self.fabric.span().await?.first);
        for (key, entry) in memory.list(STRUCK).await? {
            if entry.parse::<u64>()? <= first {
                memory.delete(&key).await?;
            }
        }
        memory.sync().await
    }

    async fn in_spill(&self, work: impl FnOnce(&Path) -> io::Result<()> + Send + 'static) -> io::Result<()> {
        let dir = self.spill.clone();
        tokio::task::spawn_blocking(move || work(&dir.lock())).await?
    }
}

fn files(dir: &Path) -> io::Result<Vec<std::fs::DirEntry>> {
    std::fs::read_dir(dir)?.collect()
}

fn spill(dir: &Path, name: &str, json: &[u8]) -> io::Result<()> {
    std::fs::create_dir_all(dir)?;
    let files = files(dir)?;
    let used: u64 = files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
    if files.len() >= MOST_SPILLED_FILES || used + json.len() as u64 > MOST_SPILLED_BYTES {
        return Err(io::Error::other(format!("{} is full; retry or delete its letters", dir.display())));
    }
    write_atomically(&dir.join(name), json)
}
