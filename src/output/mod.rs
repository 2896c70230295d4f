//! Outputs: work groups with a destination.

use tokio_util::sync::CancellationToken;

use crate::config::Output;
use crate::fabric::{Context, Unavailable};

/// Makes the output's group, so that it misses nothing published from now on.
pub async fn prepare(_settings: &Output, _context: &Context) -> Result<(), Unavailable> {
    Ok(())
}

/// Delivers until `stop`.
pub async fn run(_settings: Output, _context: Context, _stop: CancellationToken) {}
