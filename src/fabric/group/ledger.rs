//! A group's whole state, as one small record: how far it has read, and what is not yet acknowledged.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::backoff::Backoff;
use crate::fabric::Selection;

/// The most messages that a group has unacknowledged, across its members.
const MOST_OUTSTANDING: usize = 10_000;

/// Keeps the record small when messages fail one by one: new ones wait until some of those are settled.
const MOST_CLAIMS: usize = 1000;

const REDELIVERY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// A member: the run of the gateway that serves it, and its number there.
pub type MemberId = (u64, u64);

/// One who needs only the position reads the selection as `IgnoredAny`, which spares compiling its filter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger<S = Selection> {
    pub owner: String,
    pub created: Timestamp,
    /// The identity of the fabric that holds it. A fabric that loses its groups loses that with them.
    pub fabric: Option<String>,
    pub selection: S,
    /// After this many failed deliveries a message becomes a dead letter.
    pub max_tries: Option<u32>,
    /// Where it began, which may be beyond the end of the log.
    #[serde(default)]
    pub start: u64,
    /// The first sequence number that no member has looked at.
    pub next: u64,
    /// Messages lost since the last delivery.
    pub lost: u64,
    pub claims: Vec<Claim>,
}

/// Unacknowledged messages that share a fate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// Rising, and never empty.
    pub seqs: Vec<u64>,
    /// Who has them; no one while they wait for redelivery.
    pub member: Option<MemberId>,
    /// When the member's time is up, or the wait is over.
    pub due: Timestamp,
    pub failures: u32,
    /// Deliveries that came to nothing through what may be another message's fault.
    #[serde(default)]
    pub mishaps: u32,
    /// Whether the numbers are those of dead letters, whose messages retention has removed.
    #[serde(default)]
    pub are_letters: bool,
    /// Why the last delivery failed.
    pub reason: Option<String>,
}

pub fn after(now: Timestamp, delay: Duration) -> Timestamp {
    now.checked_add(delay).unwrap_or(Timestamp::MAX)
}

impl Claim {
    pub fn new(seqs: Vec<u64>, member: Option<MemberId>, due: Timestamp) -> Self {
        Self { seqs, member, due, failures: 0, mishaps: 0, are_letters: false, reason: None }
    }

    /// Offers the messages again at once, through no fault of theirs.
    pub fn release(&mut self, now: Timestamp) {
        (self.member, self.due) = (None, now);
    }

    /// Counts a failed delivery. The messages wait before the next, unless it was their last.
    pub fn fail(&mut self, now: Timestamp, max_tries: Option<u32>, reason: &str) {
        self.failures = self.failures.saturating_add(1);
        let delay = if self.is_spent(max_tries) { Duration::ZERO } else { REDELIVERY.delay(self.failures) };
        self.release(after(now, delay));
        self.reason = Some(reason[..reason.floor_char_boundary(200)].into());
    }

    /// Why its messages become dead letters, once it is spent.
    pub fn epitaph(&self) -> String {
        let reason = self.reason.as_deref().unwrap_or_default();
        match self.failures {
            1 => format!("it failed: {reason}"),
            failures => format!("it failed {failures} times; the last: {reason}"),
        }
    }

    pub fn is_spent(&self, max_tries: Option<u32>) -> bool {
        max_tries.is_some_and(|max| self.failures >= max)
    }
}

impl<S> Ledger<S> {
    /// Everything below this sequence number is acknowledged, or was not wanted.
    pub fn position(&self) -> u64 {
        self.claims.iter().filter_map(|claim| claim.seqs.first().copied()).fold(self.next, u64::min)
    }

    pub fn outstanding(&self) -> usize {
        self.claims.iter().map(|claim| claim.seqs.len()).sum()
    }

    /// How many more messages the group may take on.
    pub fn room(&self) -> usize {
        if self.claims.len() < MOST_CLAIMS { MOST_OUTSTANDING.saturating_sub(self.outstanding()) } else { 0 }
    }

    pub fn held_by(&self, member: MemberId) -> impl Iterator<Item = u64> {
        self.claims
            .iter()
            .filter(move |claim| claim.member == Some(member))
            .flat_map(|claim| claim.seqs.iter().copied())
    }

    /// Adds a claim on new messages. One that is only `leased` joins the member's last, which keeps the record small.
    pub fn add(&mut self, claim: Claim, leased: bool) {
        let is_alike = |last: &&mut Claim| {
            (last.member, last.failures, last.mishaps, last.are_letters) == (claim.member, 0, 0, false)
                && last.seqs.last() < claim.seqs.first()
        };
        match self.claims.iter_mut().rev().find(is_alike).filter(|_| leased) {
            Some(last) => last.seqs.extend(claim.seqs),
            None => self.claims.push(claim),
        }
    }

    /// Takes these rising sequence numbers out of the claims that `among` picks, and returns them as claims.
    pub fn extract(&mut self, seqs: &[u64], among: impl Fn(&Claim) -> bool) -> Vec<Claim> {
        let mut extracted = Vec::new();
        for claim in self.claims.iter_mut().filter(|claim| among(claim)) {
            let taken: Vec<_> = claim.seqs.extract_if(.., |seq| seqs.binary_search(seq).is_ok()).collect();
            if !taken.is_empty() {
                extracted.push(Claim { seqs: taken, reason: claim.reason.clone(), ..*claim });
            }
        }
        self.claims.retain(|claim| !claim.seqs.is_empty());
        extracted
    }

    /// Gives a member until `due` for all that it was sent after these rising numbers, which it is about to settle.
    /// Those messages have only been waiting their turn. A member's claims stand in the order in which it got them.
    pub fn extend_behind(&mut self, member: MemberId, settled: &[u64], due: Timestamp) {
        for place in (0..self.claims.len()).rev() {
            let claim = &mut self.claims[place];
            if claim.member != Some(member) {
                continue;
            }
            let Some(last) = claim.seqs.iter().rposition(|seq| settled.binary_search(seq).is_ok()) else { continue };
            let behind = Claim { seqs: claim.seqs.split_off(last + 1), reason: claim.reason.clone(), ..*claim };
            if !behind.seqs.is_empty() {
                self.claims.insert(place + 1, behind);
            }
            let later = self.claims[place + 1..].iter_mut().filter(|claim| claim.member == Some(member));
            return later.for_each(|claim| claim.due = due);
        }
    }

    /// Fails what members have held for too long.
    pub fn expire(&mut self, now: Timestamp) {
        while let Some(member) = self.claims.iter().find_map(|claim| claim.member.filter(|_| claim.due <= now)) {
            self.take_back(
                |claim| claim.member == Some(member) && claim.due <= now,
                now,
                "it was not acknowledged in time",
            );
        }
    }

    /// Takes back claims that a member has not settled. Only the oldest message counts a failure, since one that
    /// stops a consumer also stops those behind it.
    pub fn take_back(&mut self, among: impl Fn(&Claim) -> bool, now: Timestamp, reason: &str) {
        let oldest = self.claims.iter().filter(|claim| among(claim)).map(|claim| claim.seqs[0]).min();
        let Some(mut suspect) = self.extract(oldest.as_slice(), &among).pop() else { return };
        suspect.fail(now, self.max_tries, reason);
        for claim in self.claims.iter_mut().filter(|claim| among(claim)) {
            claim.mishaps = claim.mishaps.saturating_add(1);
            claim.release(suspect.due);
        }
        self.claims.push(suspect);
    }

    /// Hands `member`, until `due`, up to `most` of the oldest waiting messages among the claims that `among` picks.
    pub fn claim_waiting(
        &mut self,
        member: MemberId,
        most: usize,
        due: Timestamp,
        among: impl Fn(&Claim) -> bool,
    ) -> Option<Claim> {
        let waiting = self.claims.iter().filter(|claim| claim.member.is_none() && among(claim));
        let seqs: Vec<_> = waiting.min_by_key(|claim| claim.seqs.first())?.seqs.iter().copied().take(most).collect();
        let claim = Claim { member: Some(member), due, ..self.extract(&seqs, |_| true).pop()? };
        self.claims.push(claim.clone());
        Some(claim)
    }
}
