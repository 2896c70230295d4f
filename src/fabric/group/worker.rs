//! The task behind a member: it claims messages while the consumer has room, and settles them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::GroupError;
use super::ledger::{Claim, Ledger, MemberId, after};
use super::member::{Order, Settlement, Terms};
use super::shared::{Group, LEASE};
use crate::backoff::Backoff;
use crate::fabric::follow::Cursor;
use crate::fabric::{DeadLetters, Deliveries, Delivery, Letter, Page, Unavailable};
use crate::message::{Message, now};

/// Redeliveries are read this many at a time, which bounds their memory.
const REDELIVERY_STEP: usize = 32;

enum Next {
    Redeliver,
    Claim(Page),
    /// Other members have moved the group on.
    Report,
}

pub struct Worker {
    group: Arc<Group>,
    /// Tells the group from a later one of the same name.
    created: jiff::Timestamp,
    id: MemberId,
    terms: Terms,
    dead: Arc<DeadLetters>,
    cursor: Cursor,
    /// The position that the consumer was last told of.
    reported: u64,
    /// The ledger from before a claim that failed, and so may hold messages that were never handed out.
    before_claim: Option<Arc<Ledger>>,
}

impl Worker {
    pub fn new(
        group: Arc<Group>,
        created: jiff::Timestamp,
        id: MemberId,
        terms: Terms,
        dead: Arc<DeadLetters>,
    ) -> Self {
        group.members.lock().insert(id, terms.ack_timeout);
        let cursor = Cursor::new(group.fabric.clone());
        Self { group, created, id, terms, dead, cursor, reported: 0, before_claim: None }
    }

    pub async fn run(mut self, out: mpsc::Sender<Deliveries>, mut inbox: mpsc::UnboundedReceiver<Order>) {
        let (mut orders, mut backoff) = (Vec::new(), Backoff::brisk());
        let is_lost = loop {
            orders.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
            let is_leaving = orders.iter().any(|order| matches!(order, Order::Leave));
            if is_leaving || (inbox.is_closed() && inbox.is_empty()) {
                break !is_leaving;
            }
            match self.step(&mut orders, &out, &mut inbox).await {
                Ok(()) => backoff.reset(),
                Err(GroupError::Unavailable(reason)) => {
                    tracing::debug!(group = self.group.name, %reason, "a member waits for the fabric");
                    tokio::time::sleep(backoff.fail()).await;
                }
                Err(_) => break false,
            }
        };
        if let Err(error @ GroupError::Unavailable(_)) = self.finish(orders, is_lost).await {
            tracing::warn!(group = self.group.name, %error, "a member left uncleanly, so some messages will come again");
        }
        self.group.members.lock().remove(&self.id);
    }

    /// Carries out the orders, then delivers something or waits for a reason to look again.
    async fn step(
        &mut self,
        orders: &mut Vec<Order>,
        out: &mpsc::Sender<Deliveries>,
        inbox: &mut mpsc::UnboundedReceiver<Order>,
    ) -> Result<(), GroupError> {
        self.undo_failed_claim().await?;
        self.settle(orders).await?;
        let mut changes = self.group.ledger.subscribe();
        let ledger = self.group.current()?;
        if ledger.created != self.created {
            return Err(GroupError::Missing(self.group.name.clone()));
        }
        let room = self.terms.prefetch.saturating_sub(ledger.held_by(self.id).count());
        let fresh_room = room.min(ledger.room());
        let waiting = ledger.claims.iter().filter(|claim| claim.member.is_none());
        let due = waiting.map(|claim| claim.due).min().filter(|_| room > 0);
        let wait = due.map(|due| now().duration_until(due).try_into().unwrap_or(Duration::ZERO));
        let (cursor, is_behind) = (&mut self.cursor, self.reported != ledger.next);
        let work = async {
            let permit = out.reserve().await.ok();
            let next = tokio::select! {
                biased;
                () = async { if wait != Some(Duration::ZERO) { tokio::time::sleep(wait.unwrap_or_default()).await } },
                    if wait.is_some() => Next::Redeliver,
                page = cursor.page_at(ledger.next), if fresh_room > 0 => Next::Claim(page?),
                () = std::future::ready(()), if is_behind => Next::Report,
                else => std::future::pending().await,
            };
            Ok::<_, Unavailable>((permit, next))
        };
        let (permit, next) = tokio::select! {
            work = work => work?,
            _ = inbox.recv_many(orders, usize::MAX) => return Ok(()),
            _ = changes.changed() => return Ok(()),
        };
        let Some(permit) = permit else { return Ok(()) };
        self.before_claim = Some(ledger.clone());
        let deliveries = match next {
            // More may be waiting, so this says nothing of how far the member has come.
            Next::Redeliver => Some(Deliveries { list: self.redeliver(room).await?, next: 0 }),
            Next::Claim(page) => {
                self.group.advance(&page, &ledger, fresh_room, Some((self.id, self.terms.ack_timeout))).await?
            }
            Next::Report => Some(Deliveries { list: Vec::new(), next: ledger.next }),
        };
        self.before_claim = None;
        if let Some(deliveries) = deliveries {
            self.reported = deliveries.next;
            permit.send(deliveries);
        }
        Ok(())
    }

    async fn undo_failed_claim(&mut self) -> Result<(), GroupError> {
        let Some(before) = &self.before_claim else { return Ok(()) };
        let handed_out: std::collections::HashSet<_> = before.held_by(self.id).collect();
        let undo = |ledger: &mut Ledger, now| {
            let mut new: Vec<_> = ledger.held_by(self.id).filter(|seq| !handed_out.contains(seq)).collect();
            new.sort_unstable();
            for mut claim in ledger.extract(&new, |_| true) {
                claim.release(now);
                ledger.claims.push(claim);
            }
        };
        self.group.refresh().await?;
        self.group.update(undo).await?;
        self.before_claim = None;
        Ok(())
    }

    async fn redeliver(&self, room: usize) -> Result<Vec<Delivery>, GroupError> {
        let (id, most, hold) = (self.id, room.min(REDELIVERY_STEP), self.terms.ack_timeout.unwrap_or(LEASE));
        let claim = self
            .group
            .update(|ledger, now| ledger.claim_waiting(id, most, after(now, hold), |claim| claim.due <= now))
            .await?;
        let Some(claim) = claim else { return Ok(Vec::new()) };
        if claim.is_spent(self.group.current()?.max_tries) {
            return self.bury(&claim, &claim.epitaph()).await.map(|()| Vec::new());
        }
        let messages = self.fetch(&claim, &claim.seqs).await?;
        let gone: Vec<_> =
            claim.seqs.iter().copied().filter(|&seq| messages.iter().all(|kept| kept.seq != seq)).collect();
        let forget = |ledger: &mut Ledger, _| {
            ledger.extract(&gone, |_| true);
            ledger.lost += gone.len() as u64;
        };
        self.group.update(forget).await?;
        let attempt = claim.failures.saturating_add(claim.mishaps).saturating_add(1);
        Ok(messages.into_iter().map(|message| Delivery { message, loss_gap: 0, attempt }).collect())
    }

    /// Those of a claim's messages that are still to be had.
    async fn fetch(&self, claim: &Claim, seqs: &[u64]) -> Result<Vec<Message>, Unavailable> {
        let messages = self.group.fabric.fetch(seqs).await?;
        Ok(if claim.are_letters {
            messages.iter().filter_map(|letter| Letter::of(letter)?.open()).collect()
        } else {
            messages
        })
    }

    /// Makes dead letters of messages, and only then lets the group pass them.
    async fn bury(&self, claim: &Claim, reason: &str) -> Result<(), GroupError> {
        let letter = |message: &Message| Letter {
            group: Some(self.group.name.clone()),
            seq: Some(message.seq).filter(|_| !claim.are_letters),
            topic: Some(message.topic.clone()),
            message_id: Some(message.id.to_string()),
            ..Letter::new(&message.origin, reason.into(), &message.amqp, message.amqp.len() as u64)
        };
        for seqs in claim.seqs.chunks(REDELIVERY_STEP) {
            let messages = self.fetch(claim, seqs).await?;
            // A letter is a record already, and a letter about it would come straight back to this group.
            let fresh = messages.iter().filter(|message| !message.topic.starts_with("tapline.dead."));
            self.dead.keep(&mut fresh.map(letter).collect()).await?;
            self.group.update(|ledger, _| ledger.extract(seqs, |_| true)).await?;
        }
        tracing::warn!(group = self.group.name, count = claim.seqs.len(), reason, "messages became dead letters");
        Ok(())
    }

    /// A message's timeout runs only once the consumer has come to it, and not while it waits in the prefetch.
    fn note_progress(&self, ledger: &mut Ledger, settled: &[u64], now: jiff::Timestamp) {
        if let Some(timeout) = self.terms.ack_timeout {
            ledger.extend_behind(self.id, settled, after(now, timeout));
        }
    }

    /// Carries out and removes the orders. After an error, those that are left can be tried again.
    async fn settle(&self, orders: &mut Vec<Order>) -> Result<(), GroupError> {
        let is_mine = |claim: &Claim| claim.member == Some(self.id);
        let mut settled = Vec::new();
        let mut acked = Vec::new();
        for order in orders.iter_mut() {
            let Order::Settle(seqs, settlement) = order else { continue };
            seqs.sort_unstable();
            settled.extend_from_slice(seqs);
            match settlement {
                Settlement::Ack => acked.extend_from_slice(seqs),
                Settlement::Reject(reason) => {
                    self.group.update(|ledger, now| self.note_progress(ledger, seqs, now)).await?;
                    let held = Ledger::clone(&*self.group.current()?).extract(seqs, is_mine);
                    for claim in held {
                        self.bury(&claim, reason).await?;
                    }
                }
                Settlement::Nack(_) | Settlement::Release => {}
            }
        }
        acked.sort_unstable();
        settled.sort_unstable();
        let apply = |ledger: &mut Ledger, now| {
            self.note_progress(ledger, &settled, now);
            // A late acknowledgement still counts, unless another member has the message by now.
            ledger.extract(&acked, |claim| is_mine(claim) || claim.member.is_none());
            for order in orders.iter() {
                let Order::Settle(seqs, settlement @ (Settlement::Nack(_) | Settlement::Release)) = order else {
                    continue;
                };
                for mut claim in ledger.extract(seqs, is_mine) {
                    match settlement {
                        Settlement::Nack(reason) => claim.fail(now, ledger.max_tries, reason),
                        _ => claim.release(now),
                    }
                    ledger.claims.push(claim);
                }
            }
        };
        if !orders.is_empty() {
            self.group.update(apply).await?;
        }
        orders.clear();
        Ok(())
    }

    async fn finish(&self, mut orders: Vec<Order>, is_lost: bool) -> Result<(), GroupError> {
        self.settle(&mut orders).await?;
        let give_back = |ledger: &mut Ledger, now| {
            let is_mine = |claim: &Claim| claim.member == Some(self.id);
            if is_lost {
                return ledger.take_back(is_mine, now, "its consumer was lost");
            }
            ledger.claims.iter_mut().filter(|claim| is_mine(claim)).for_each(|claim| claim.release(now));
        };
        self.group.update(give_back).await?;
        // There may be no next member to give up on these.
        let claim_spent = |ledger: &mut Ledger, now| {
            let max_tries = ledger.max_tries;
            ledger.claim_waiting(self.id, usize::MAX, after(now, LEASE), |claim| claim.is_spent(max_tries))
        };
        while let Some(claim) = self.group.update(claim_spent).await? {
            self.bury(&claim, &claim.epitaph()).await?;
        }
        Ok(self.group.fabric.memory().sync().await?)
    }
}
