//! What is remembered of connections that are no longer in the file.

use crate::config::Connection;
use crate::fabric::{Context, Unavailable};
use crate::source::{self, Record};
use crate::status::{ConnectionState, ReceiverState};

/// Gives a renamed connection its record back, and lists the subscriptions of the others.
pub async fn review(context: &Context, in_file: &[Connection]) -> Result<(), Unavailable> {
    let memory = context.fabric.memory();
    for (key, entry) in memory.list(source::RECORD_PREFIX).await? {
        let (name, record) = (&key[source::RECORD_PREFIX.len()..], entry.parse::<Record>().unwrap_or_default());
        if in_file.iter().any(|connection| connection.name == name) {
            continue;
        }
        let is_heir = |connection: &&Connection| {
            record.has_client(&connection.client_id)
                && connection.endpoints.iter().any(|endpoint| record.hosts.contains(&endpoint.to_string()))
        };
        if let Some(heir) = in_file.iter().find(is_heir)
            && memory.put(&source::key(&heir.name), entry.value, Some(0)).await?.is_some()
        {
            memory.delete(&key).await?;
            continue;
        }
        for (client_id, receiver) in record.names() {
            let status = context.status.connection(name);
            status.set(ConnectionState::Disabled, Some("it is no longer in the file".into()), None);
            let reason = "put its connection back in the file to close it; `tapline connection close` forgets it";
            let topic = record.topic(client_id, receiver).unwrap_or_default();
            status.receiver(receiver).update(|counters| counters.report.topic = topic.into());
            status.receiver(receiver).set(ReceiverState::Orphan, Some(reason));
        }
    }
    Ok(())
}
