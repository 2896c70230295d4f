//! `tapline receiver`, `connection`, `reload` and `log`.

use reqwest::Method;

use super::Client;

#[derive(clap::Args)]
pub struct Named {
    /// CONNECTION may be left out if only one has the receiver, or be * for all
    #[arg(value_name = "[CONNECTION/]NAME")]
    name: String,
}

#[derive(clap::Subcommand)]
pub enum Receiver {
    /// Stay attached but take nothing, so that events wait on the cluster. Outlasts a restart
    Pause(Named),
    /// Take events again
    Resume(Named),
    /// Take what the cluster holds now, then stop until resumed
    Drain(Named),
    /// Take this many more events, on a receiver that is manual, paused or drained
    Credit {
        #[command(flatten)]
        receiver: Named,
        amount: u32,
    },
    /// Leave the link, and keep the subscription
    Detach(Named),
    /// Attach again, after a detach or a close
    Attach(Named),
    /// End the subscription, and lose what waits in it. Outlasts a restart
    Close(Named),
    /// Give up an old subscription that the server will not attach, and lose what waits in it
    Abandon(Named),
}

#[derive(clap::Subcommand)]
pub enum Connection {
    /// Disconnect, keeping the subscriptions, until `retry` or a restart
    Close { name: String },
    /// Connect now, even after a refused login or the reconnect limit
    Retry {
        /// A connection, or * for all
        name: String,
    },
}

pub async fn receiver(command: Receiver, client: Client) -> anyhow::Result<()> {
    let (verb, Named { name }, amount) = match command {
        Receiver::Pause(named) => ("pause", named, None),
        Receiver::Resume(named) => ("resume", named, None),
        Receiver::Drain(named) => ("drain", named, None),
        Receiver::Credit { receiver, amount } => ("credit", receiver, Some(amount)),
        Receiver::Detach(named) => ("detach", named, None),
        Receiver::Attach(named) => ("attach", named, None),
        Receiver::Close(named) => ("close", named, None),
        Receiver::Abandon(named) => ("abandon", named, None),
    };
    let (connection, name) = name.split_once('/').map_or((None, &*name), |(connection, name)| (Some(connection), name));
    let request = client.request(Method::POST, &["api", "receivers", name, verb]);
    client.order(request.query(&[("connection", connection)]).query(&[("amount", amount)])).await
}

pub async fn connection(command: Connection, client: Client) -> anyhow::Result<()> {
    let (verb, name) = match &command {
        Connection::Close { name } => ("close", name),
        Connection::Retry { name } => ("retry", name),
    };
    client.order(client.request(Method::POST, &["api", "connections", name, verb])).await
}

pub async fn reload(client: Client) -> anyhow::Result<()> {
    client.order(client.request(Method::POST, &["api", "reload"])).await
}

pub async fn log(level: &str, client: Client) -> anyhow::Result<()> {
    client.order(client.request(Method::POST, &["api", "log"]).query(&[("level", level)])).await
}
