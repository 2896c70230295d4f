//! An open fabric with its groups, as a gateway has it, and short ways to feed and read it.
#![allow(dead_code, reason = "each test program uses its own part")]

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tapline::config::Config;
use tapline::fabric::group::{Definition, Groups, Member, Settlement, Terms};
use tapline::fabric::{self, Batch, DeadLetters, Delivery, Fabric, Follower, Outcome, Position, Selection};
use tapline::message::{Id, Message, Origin, compose};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

const DEADLINE: Duration = Duration::from_secs(120);

pub struct Rig {
    pub fabric: Arc<dyn Fabric>,
    pub groups: Arc<Groups>,
    pub dead: Arc<DeadLetters>,
    keeper: AbortOnDropHandle<()>,
    pub dir: TempDir,
}

fn config(dir: &TempDir, keys: &str) -> Config {
    let file = dir.path().join("tapline.toml");
    std::fs::write(&file, format!("data_dir = \".\"\n[fabric]\n{keys}")).unwrap();
    Config::load(&file).unwrap_or_else(|mistakes| panic!("{mistakes}"))
}

impl Rig {
    /// Opens the fabric that these keys of `[fabric]` describe, whether or not it works.
    pub async fn open(keys: &str) -> Self {
        Self::open_in(TempDir::new().unwrap(), keys).await
    }

    pub async fn open_in(dir: TempDir, keys: &str) -> Self {
        let fabric = fabric::open(&config(&dir, keys)).await.unwrap();
        let dead = DeadLetters::new(fabric.clone(), dir.path());
        let groups = Groups::new(fabric.clone(), dead.clone());
        let kept = groups.clone();
        Self {
            fabric,
            groups,
            dead,
            keeper: AbortOnDropHandle::new(tokio::spawn(async move { kept.keep().await })),
            dir,
        }
    }

    pub async fn working(keys: &str) -> Self {
        let rig = Self::open(keys).await;
        rig.well().await;
        rig
    }

    pub async fn close(self) -> TempDir {
        self.keeper.abort();
        _ = self.keeper.await;
        self.fabric.close().await;
        self.dir
    }

    pub async fn reopen(self, keys: &str) -> Self {
        let rig = Self::open_in(self.close().await, keys).await;
        rig.well().await;
        rig
    }

    pub async fn reconfigure(&self, keys: &str) {
        self.fabric.reconfigure(&config(&self.dir, keys)).await;
    }

    pub async fn well(&self) {
        self.await_fault("no fault", |fault| fault.is_none()).await;
    }

    /// Waits for a fault that has these words in it, and returns it.
    pub async fn faulty(&self, words: &str) -> String {
        self.await_fault(words, |fault| fault.is_some_and(|fault| fault.contains(words))).await.unwrap()
    }

    async fn await_fault(&self, what: &str, is_it: impl Fn(Option<&str>) -> bool) -> Option<String> {
        let mut fault = self.fabric.fault();
        let wait = fault.wait_for(|fault| is_it(fault.as_ref().map(|fault| fault.0.as_str())));
        let Ok(found) = tokio::time::timeout(DEADLINE, wait).await else {
            panic!("waited for {what}, and the fault is {:?}", *self.fabric.fault().borrow())
        };
        found.unwrap().clone().map(|fault| fault.0)
    }

    pub async fn publish(&self, messages: Vec<Message>) -> Vec<Outcome> {
        soon("a publish", self.fabric.publish_patiently(&batch(messages))).await
    }

    pub fn follow(&self, pattern: &str, range: Range<u64>) -> Follower {
        Follower::new(self.fabric.clone(), selection(pattern), range)
    }

    /// What is stored from a sequence number on.
    pub async fn replay(&self, pattern: &str, from: u64) -> Vec<Delivery> {
        let span = soon("the span", fabric::patiently(|| self.fabric.span())).await;
        take(&mut self.follow(pattern, from..span.next), usize::MAX).await
    }

    pub async fn join(&self, definition: &Definition, prefetch: usize) -> Member {
        self.groups.join(definition, Terms { prefetch, ack_timeout: None }).await.unwrap()
    }
}

pub async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(|_| panic!("waited too long for {what}"))
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    soon(what, poll).await;
}

/// Events of about 600 bytes on `ontap.even` and `ontap.odd`, each with an id that follows from its index.
pub fn events(indexes: Range<u64>) -> Vec<Message> {
    let origin = Origin::local("east", "ems");
    let event = |index: u64| {
        let (topic, properties) = (["ontap.even", "ontap.odd"][index as usize % 2], json!({ "index": index }));
        let amqp = compose::text(None, properties.as_object().unwrap(), &format!("{index:<550}"));
        Message { id: Id(index.into()), ..Message::new(topic, origin.clone(), amqp) }
    };
    indexes.map(event).collect()
}

pub fn batch(messages: Vec<Message>) -> Arc<Batch> {
    Arc::new(Batch { messages, window: 1000, ..Batch::default() })
}

pub fn selection(pattern: &str) -> Selection {
    Selection { patterns: vec![pattern.parse().unwrap()], filter: None }
}

pub fn group(name: &str, pattern: &str) -> Definition {
    let (name, owner, selection) = (name.into(), "ann".into(), selection(pattern));
    Definition { name, owner, selection, from: Position::Start, max_tries: None, redefines: false }
}

pub fn indexes(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.message.id.0 as u64).collect()
}

pub fn seqs(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.message.seq).collect()
}

/// At least `count` deliveries, or all up to the follower's end. Faults are waited out.
pub async fn take(follower: &mut Follower, count: usize) -> Vec<Delivery> {
    let mut taken = Vec::new();
    let read = async {
        while taken.len() < count {
            match follower.next().await {
                Ok(Some(deliveries)) => taken.extend(deliveries.list),
                Ok(None) => break,
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    };
    soon("a follower's messages", read).await;
    taken
}

/// At least `count` deliveries, settled like this if at all.
pub async fn work(member: &mut Member, count: usize, settlement: Option<Settlement>) -> Vec<Delivery> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let list = soon("a member's messages", member.next()).await.unwrap().list;
        settlement.iter().for_each(|settlement| member.settle(seqs(&list), settlement.clone()));
        taken.extend(list);
    }
    taken
}
