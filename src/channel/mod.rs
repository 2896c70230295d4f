//! Channels: keyed state, as a view on the fabric.

use std::sync::Arc;

use crate::config::Config;
use crate::fabric::Context;

pub struct Channels;

impl Channels {
    pub async fn open(_config: &Config, _context: Context) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self))
    }

    /// Takes on the file's channels, touching only those that differ. Returns what changed.
    pub async fn apply(self: &Arc<Self>, _config: &Config) -> Vec<String> {
        Vec::new()
    }

    /// Waits until the file's channels will see whatever is published from now on.
    pub async fn prepared(&self) {}

    pub async fn stop(&self) {}
}
