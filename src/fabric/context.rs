//! What the gateway hands to each part that works on the fabric.

use std::sync::Arc;

use super::group::Groups;
use super::{DeadLetters, Fabric};
use crate::config::Config;
use crate::status::Status;

#[derive(Clone)]
pub struct Context {
    pub fabric: Arc<dyn Fabric>,
    pub groups: Arc<Groups>,
    pub dead: Arc<DeadLetters>,
    pub status: Arc<Status>,
}

impl Context {
    /// Opens the configured fabric. Run [`Groups::keep`] beside it.
    pub async fn open(config: &Config, status: Arc<Status>) -> anyhow::Result<Self> {
        let fabric = super::open(config).await?;
        let dead = DeadLetters::new(fabric.clone(), &config.data_dir);
        Ok(Self { groups: Groups::new(fabric.clone(), dead.clone()), fabric, dead, status })
    }
}
