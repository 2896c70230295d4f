//! Giving a group its dead letters back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::ledger::{Claim, Ledger};
use super::{GroupError, Groups};
use crate::fabric::Letter;

/// How long dead letters wait for a busy group to make room for them.
const REQUEUE_PATIENCE: Duration = Duration::from_secs(5);

impl Groups {
    /// Offers a group again what it gave up on, and says for each letter why not, if not.
    pub async fn requeue(&self, name: &str, letters: &[Letter]) -> Result<Vec<Result<(), &'static str>>, GroupError> {
        let group = self.refreshed(name).await?;
        let has_room = |ledger: &Option<Arc<Ledger>>| ledger.as_ref().is_none_or(|ledger| ledger.room() > 0);
        if tokio::time::timeout(REQUEUE_PATIENCE, group.ledger.subscribe().wait_for(has_room)).await.is_err() {
            return Err(GroupError::Conflict(format!("the group {name:?} has all that it can take; run its consumer")));
        }
        let first = self.fabric.span().await?.first;
        // Where retention has removed the message, the letter stands in for it.
        let place = |letter: &Letter| match letter.seq.filter(|&seq| seq >= first) {
            Some(seq) => Ok((false, seq)),
            None => letter.clone().open().map(|message| (true, message.seq)).ok_or("its message is no longer retained"),
        };
        let places: Vec<_> = letters.iter().map(place).collect();
        let offer = |ledger: &mut Ledger, now| {
            for are_letters in [false, true] {
                let of_kind = places.iter().flatten().filter(|place| place.0 == are_letters);
                let seqs = Vec::from_iter(BTreeSet::from_iter(of_kind.map(|place| place.1)));
                ledger.extract(&seqs, |claim| claim.are_letters == are_letters);
                ledger.claims.extend((!seqs.is_empty()).then(|| Claim { are_letters, ..Claim::new(seqs, None, now) }));
            }
        };
        group.update(offer).await?;
        let first = self.fabric.span().await?.first;
        let is_kept = |(_, seq)| if seq >= first { Ok(()) } else { Err("retention has just removed it; try again") };
        Ok(places.into_iter().map(|place| place.and_then(is_kept)).collect())
    }
}
