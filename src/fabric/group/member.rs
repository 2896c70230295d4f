//! One member of a group: what its consumer holds.

use std::time::Duration;

use tokio::sync::mpsc;

use super::GroupError;
use super::worker::Worker;
use crate::fabric::Deliveries;

/// How a member takes its messages.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The most that it has unsettled.
    pub prefetch: usize,
    /// How long it has to settle one. With none, it keeps them for as long as it is a member.
    pub ack_timeout: Option<Duration>,
}

/// What a consumer says of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    /// It failed: deliver it again after a wait, or make it a dead letter after the group's last try.
    Nack(String),
    /// It was not tried: deliver it again.
    Release,
    /// It can never work: make it a dead letter.
    Reject(String),
}

pub(super) enum Order {
    Settle(Vec<u64>, Settlement),
    Leave,
}

/// Dropping it loses the member, which counts as a failed try for the oldest message that it holds.
pub struct Member {
    group: String,
    deliveries: mpsc::Receiver<Deliveries>,
    orders: mpsc::UnboundedSender<Order>,
    task: tokio::task::JoinHandle<()>,
}

impl Member {
    pub(super) fn start(group: String, worker: Worker) -> Self {
        let ((sender, deliveries), (orders, inbox)) = (mpsc::channel(1), mpsc::unbounded_channel());
        Self { group, deliveries, orders, task: tokio::spawn(worker.run(sender, inbox)) }
    }

    /// The next deliveries. An unavailable fabric is waited out; an error means that the group is gone. Safe to cancel.
    pub async fn next(&mut self) -> Result<Deliveries, GroupError> {
        self.deliveries.recv().await.ok_or_else(|| GroupError::Missing(self.group.clone()))
    }

    /// Settles by sequence number. Numbers that this member does not hold are ignored.
    pub fn settle(&self, seqs: Vec<u64>, settlement: Settlement) {
        _ = self.orders.send(Order::Settle(seqs, settlement));
    }

    /// Stores all settlements so far, and gives back the rest without counting a try.
    pub async fn leave(self) {
        _ = self.orders.send(Order::Leave);
        _ = self.task.await;
    }
}
