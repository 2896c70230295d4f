//! `tapline dead`.

use reqwest::Method;

use super::client::next_lines;
use super::{Client, print};
use crate::fabric::Letter;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the dead letters that have not been retried
    List {
        /// Print JSON lines, with each message's original bytes
        #[arg(long)]
        json: bool,
    },
    /// Give dead letters another try, with the present settings
    Retry {
        /// All, unless some are named
        #[arg(value_name = "ID")]
        ids: Vec<String>,
    },
    /// Take dead letters off the list without another try
    Dismiss {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
}

pub async fn run(command: Command, client: Client) -> anyhow::Result<()> {
    let (verb, ids) = match command {
        Command::List { json } => return list(json, &client).await,
        Command::Retry { ids } => ("retry", ids),
        Command::Dismiss { ids } => ("dismiss", ids),
    };
    let query: Vec<_> = ids.iter().map(|id| ("id", id)).collect();
    client.order(client.request(Method::POST, &["api", "dead", verb]).query(&query)).await
}

async fn list(json: bool, client: &Client) -> anyhow::Result<()> {
    let (mut response, mut rest) = (client.send(client.request(Method::GET, &["api", "dead"])).await?, Vec::new());
    while let Some(lines) = next_lines(&mut response, &mut rest).await? {
        if json {
            print::write(lines).await?;
            continue;
        }
        let row = |Letter { id, time, origin, group, reason, .. }| {
            format!(
                "{id}  {time:.0}  {}{}  {reason}",
                origin.key(),
                group.map(|name| format!(" in {name}")).unwrap_or_default()
            )
        };
        let letters = serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<Vec<_>, _>>()?;
        print::lines(letters.into_iter().map(row)).await?;
    }
    Ok(())
}
