//! Publishes lifecycle events on `tapline.event.CONNECTION.KIND`.

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::fabric::{Batch, Context};
use crate::message::{Message, Origin};
use crate::status::Event;
use crate::topic;

/// Returns after `stop`, once the events so far are stored.
pub async fn publish(context: Context, mut events: mpsc::Receiver<Event>, stop: CancellationToken) {
    let mut ready = Vec::new();
    loop {
        if stop.run_until_cancelled(events.recv_many(&mut ready, 1000)).await.is_none() {
            events.close();
            if events.recv_many(&mut ready, usize::MAX).await == 0 {
                return;
            }
        }
        let messages = ready.drain(..).map(message).collect();
        context.fabric.publish_patiently(&Batch { messages, skip_sync: true, ..Batch::default() }.into()).await;
    }
}

fn message(event: Event) -> Message {
    let topic = topic::join([topic::RESERVED, "event", &event.connection, event.kind]);
    let origin = Origin::local(&event.connection, event.receiver.as_deref().unwrap_or_default());
    Message::from_json(topic, origin, &serde_json::json!(event).to_string())
}

/// Logs and emits each loss and return of the fabric. Never returns.
pub async fn watch_fabric(context: Context) {
    let (mut fault, mut known) = (context.fabric.fault(), None);
    while let Ok(current) = fault.wait_for(|current| *current != known).await.map(|current| current.clone()) {
        match (&known, &current) {
            (_, None) => {
                tracing::info!("fabric: takes writes again");
                context.status.emit("fabric_restored", None);
            }
            (earlier, Some(reason)) => {
                tracing::error!(reason = reason.0, "fabric: takes no writes, so nothing is accepted");
                if earlier.is_none() {
                    context.status.emit("fabric_lost", Some(reason.to_string()));
                }
            }
        }
        known = current;
    }
}
