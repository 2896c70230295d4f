//! A batch goes out as soon as the one before it has, on the same connection, so that the server is never left idle.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::session::Session;
use crate::fabric::publisher::held_up;
use crate::fabric::{self, Batch, Published};

pub struct Lane {
    shared: Arc<Shared>,
    broken: CancellationToken,
    /// Gives the connection that the latest batch went out on, once all of it has.
    latest: Option<oneshot::Receiver<Arc<Session>>>,
}

/// A batch's place in its lane.
pub struct Turn {
    /// The connection that the batch before it went out on. On any other, this one could overtake it.
    pub after: Option<Arc<Session>>,
    pub broken: CancellationToken,
    pub sent: oneshot::Sender<Arc<Session>>,
}

impl Lane {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, broken: CancellationToken::new(), latest: None }
    }
}

impl fabric::Lane for Lane {
    fn publish(&mut self, batch: Arc<Batch>) -> BoxFuture<'static, Published> {
        let (sent, latest) = oneshot::channel();
        let (ahead, shared, broken) = (self.latest.replace(latest), self.shared.clone(), self.broken.clone());
        let publish = async move {
            let breaks = broken.drop_guard_ref();
            let after = if let Some(ahead) = ahead { Some(ahead.await.map_err(|_| held_up())?) } else { None };
            shared.publish(&batch, Turn { after, broken: broken.clone(), sent }).await.inspect(|_| _ = breaks.disarm())
        };
        publish.boxed()
    }

    fn is_broken(&self) -> bool {
        self.broken.is_cancelled()
    }
}
