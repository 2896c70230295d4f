//! Storing batches in order, with several on their way at once, through whatever befalls the fabric.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{Batch, Fabric, Outcome, Unavailable};
use crate::backoff::Backoff;

/// What became of each message of a batch. After an error any of them may have been stored; publish it again.
pub type Published = Result<Vec<Outcome>, Unavailable>;

/// Batches that are stored in the order in which they are given.
pub trait Lane: Send {
    /// Starts to store a batch, giving each message its `seq` and `received_at`. Await a lane's results side by side.
    fn publish(&mut self, batch: Arc<Batch>) -> BoxFuture<'static, Published>;

    /// Whether a batch has failed. Those behind it then fail too, so that they do not overtake it.
    fn is_broken(&self) -> bool;
}

/// The error of a batch in a broken lane.
pub(super) fn held_up() -> Unavailable {
    Unavailable::because("the write before this one failed")
}

impl dyn Fabric {
    /// Makes one try to store a batch.
    pub async fn publish(&self, batch: &Arc<Batch>) -> Published {
        self.lane().publish(batch.clone()).await
    }

    /// Publishes, trying again for as long as the fabric is unavailable.
    pub async fn publish_patiently(&self, batch: &Arc<Batch>) -> Vec<Outcome> {
        let mut backoff = Backoff::brisk();
        loop {
            let mut fault = self.fault();
            match self.publish(batch).await {
                Ok(outcomes) => return outcomes,
                Err(reason) => tracing::debug!(%reason, "a publish will be tried again"),
            }
            let is_known = fault.borrow().is_some();
            tokio::select! {
                () = tokio::time::sleep(backoff.fail()) => {}
                Ok(()) = async { fault.wait_for(Option::is_none).await.map(drop) }, if is_known => {}
            }
        }
    }
}

/// A lane whose failed batches are tried again, one after another, until all are stored.
pub struct Publisher {
    fabric: Arc<dyn Fabric>,
    lane: Box<dyn Lane>,
    /// Fires when the latest batch, and so each before it, is stored.
    all_stored: CancellationToken,
}

impl Publisher {
    pub fn new(fabric: Arc<dyn Fabric>) -> Self {
        let all_stored = CancellationToken::new();
        all_stored.cancel();
        Self { lane: fabric.lane(), fabric, all_stored }
    }

    /// Whether batches are being tried again. A new one would only join their queue.
    pub fn is_retrying(&self) -> bool {
        self.lane.is_broken() && !self.all_stored.is_cancelled()
    }

    /// Await the results side by side.
    pub fn publish(&mut self, batch: Arc<Batch>) -> impl Future<Output = Vec<Outcome>> + use<> {
        if self.all_stored.is_cancelled() {
            self.lane = self.fabric.lane();
        }
        let (first_try, fabric) = (self.lane.publish(batch.clone()), self.fabric.clone());
        let those_ahead = std::mem::take(&mut self.all_stored);
        let stored = self.all_stored.clone().drop_guard();
        async move {
            let (result, _stored) = (first_try.await, stored);
            those_ahead.cancelled().await;
            match result {
                Ok(outcomes) => outcomes,
                Err(_) => fabric.publish_patiently(&batch).await,
            }
        }
    }
}
