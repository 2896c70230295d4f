//! `tapline check`.

use super::print;
use crate::config::Config;

pub async fn run(file: &std::path::Path) -> anyhow::Result<()> {
    let config = Config::load(file)?;
    let counts = [
        (config.connections.len(), "connection"),
        (config.receivers.iter().map(|receiver| receiver.connection.len()).sum(), "receiver"),
        (config.users.len(), "user"),
        (config.outputs.len(), "output"),
        (config.channels.len(), "channel"),
    ];
    let counts = counts.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }));
    print::lines([format!("{} is valid: {}", file.display(), counts.join(", "))]).await
}
