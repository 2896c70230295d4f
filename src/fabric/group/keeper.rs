//! What groups need done even when no member is there to do it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::shared::Group;
use super::{GroupError, Groups, PREFIX, Selection};
use crate::fabric::follow::Cursor;

const ROUND: Duration = Duration::from_secs(1);

/// How long one idle group may spend skipping in a round, so that it does not hold up the others.
const LONGEST_SKIP: Duration = Duration::from_millis(500);

/// For each idle group, the wanted message that it stands before, and so need not look at again.
type Stops = HashMap<String, (u64, Timestamp, Selection)>;

impl Groups {
    /// Times out members, learns of other gateways' changes, and moves idle groups past what they do not want,
    /// so that those do not hold the fabric. Never returns.
    pub async fn keep(&self) {
        let (mut stops, mut fault) = (Stops::new(), self.fabric.fault());
        loop {
            if let Err(error) = self.round(&mut stops).await {
                tracing::debug!(%error, "the groups could not be tended");
            }
            _ = tokio::time::timeout(ROUND, fault.changed()).await;
        }
    }

    async fn round(&self, stops: &mut Stops) -> Result<(), GroupError> {
        let records = self.fabric.memory().list(PREFIX).await?;
        // Held, so that only groups which neither exist nor are waited for are forgotten.
        let _stored: Vec<_> = records.iter().map(|(key, _)| self.group(&key[PREFIX.len()..])).collect();
        self.known.lock().retain(|_, group| Arc::strong_count(group) > 1 || group.current().is_ok());
        stops.retain(|name, _| self.known.lock().contains_key(name));
        let groups: Vec<_> = self.known.lock().values().cloned().collect();
        if groups.is_empty() {
            return Ok(());
        }
        let end = self.fabric.span().await.map_or(0, |span| span.next);
        for group in groups {
            let listed = records.binary_search_by(|(key, _)| key[PREFIX.len()..].cmp(&group.name));
            group.refresh_unless_at(listed.map_or(0, |place| records[place].1.revision)).await.ok();
            match self.tend(&group, end, stops).await {
                Ok(()) | Err(GroupError::Missing(_)) => {}
                Err(error) => tracing::debug!(group = group.name, %error, "a group could not be tended"),
            }
        }
        Ok(())
    }

    async fn tend(&self, group: &Group, end: u64, stops: &mut Stops) -> Result<(), GroupError> {
        group.update(|_, _| ()).await?;

        let deadline = tokio::time::Instant::now() + LONGEST_SKIP;
        let mut cursor = Cursor::new(self.fabric.clone());
        while group.members.lock().is_empty() {
            let ledger = group.current()?;
            let stop = (ledger.next, ledger.created, ledger.selection.clone());
            if ledger.next >= end || stops.get(&group.name) == Some(&stop) {
                break;
            }
            let Ok(page) = tokio::time::timeout_at(deadline, cursor.page_at(ledger.next)).await else { break };
            if group.advance(&page?, &ledger, 0, None).await?.is_some_and(|skipped| skipped.next == ledger.next) {
                stops.insert(group.name.clone(), stop);
            }
        }
        Ok(())
    }
}
