//! What an operator can ask of a running connection.

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReceiverAction {
    /// Stay attached, with no credit. Outlasts a restart.
    Pause,
    /// Undo any of the others.
    Resume,
    /// Take what the server holds now, then grant no more.
    Drain,
    /// Grant this many deliveries to a receiver that is manual, paused or drained.
    Credit(u32),
    /// Leave the link, and keep the subscription.
    Detach,
    /// Attach now.
    Attach,
    /// End the subscription. Outlasts a restart.
    Close,
    /// Give up an old subscription that the server will not attach.
    Abandon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionAction {
    /// Disconnect, keeping the subscriptions, until `retry` or a restart.
    Close,
    /// Connect now, even after a refused login or the reconnect limit.
    Retry,
}

#[derive(Clone, Debug)]
pub enum Request {
    Receiver(String, ReceiverAction),
    Connection(ConnectionAction),
}

#[derive(Debug)]
pub struct Command {
    pub request: Request,
    /// Answered once the request is taken on, and remembered if it outlasts a restart.
    pub reply: oneshot::Sender<Result<(), String>>,
}
