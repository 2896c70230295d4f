//! `tapline group`.

use reqwest::Method;

use super::{Client, print};
use crate::fabric::group::GroupReport;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each group's patterns, lag and oldest message
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Delete a group, and let go of the messages that it holds
    Delete { name: String },
}

pub async fn run(command: Command, client: Client) -> anyhow::Result<()> {
    match command {
        Command::List { json } => {
            let groups: Vec<GroupReport> = client.get(&["api", "groups"]).await?;
            if json { print::json(&groups).await } else { print::lines(table(&groups)).await }
        }
        Command::Delete { name } => client.order(client.request(Method::DELETE, &["api", "groups", &name])).await,
    }
}

pub fn table(groups: &[GroupReport]) -> Vec<String> {
    let row = |group: &GroupReport| {
        let GroupReport { name, owner, selection, lag, outstanding, members, oldest, .. } = group;
        let (lag, outstanding, members) = (lag.to_string(), outstanding.to_string(), members.to_string());
        [name.clone(), lag, print::age(*oldest), outstanding, members, owner.clone(), selection.to_string()]
    };
    print::table(["GROUP", "LAG", "OLDEST", "UNACKED", "MEMBERS", "OWNER", "PATTERN"], groups.iter().map(row))
}
