//! Keeps a gateway from changing its kind of fabric unawares, since the new one would start empty.

use std::path::Path;

use crate::config::FabricKind;

/// The file that each kind has in `data_dir`.
pub const EMBEDDED_FILE: &str = "fabric.db";
pub const NATS_FILE: &str = "gateway.id";

pub fn refuse_change(data_dir: &Path, kind: FabricKind) -> anyhow::Result<()> {
    let (own_file, other_file, other_kind) = match kind {
        FabricKind::Embedded => (EMBEDDED_FILE, NATS_FILE, "nats"),
        FabricKind::Nats => (NATS_FILE, EMBEDDED_FILE, "embedded"),
    };
    let other_file = data_dir.join(other_file);
    anyhow::ensure!(
        data_dir.join(own_file).exists() || !other_file.exists(),
        "this data_dir has run with fabric.kind = \"{other_kind}\", and a change would leave its undelivered events, \
         dead letters and channel entries behind. Go back to that kind. To change all the same, first pause the \
         receivers there and let every group catch up; then stop it, and move {}* out of the folder",
        other_file.display()
    );
    Ok(())
}
