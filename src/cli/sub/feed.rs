//! One subscription on the gateway's JSON relay.

use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Message, Utf8Bytes};

use crate::cli::client::Socket;
use crate::cli::{Client, Refused, print};

/// The gateway pings more often than this, so a longer silence means that it is gone.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const PING_EVERY: Duration = Duration::from_secs(10);

/// The connection to the gateway has broken, which a new one may mend.
#[derive(Debug, thiserror::Error)]
#[error("the connection to the gateway was lost")]
pub struct Lost;

#[derive(Deserialize)]
pub struct Reply<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(default, borrow)]
    pub messages: Vec<&'a RawValue>,
    from: Option<u64>,
    warning: Option<String>,
}

pub struct Feed(Socket);

/// A message's `seq`, which its JSON form starts with.
pub fn seq(message: &RawValue) -> u64 {
    message.get().split([':', ',']).nth(1).and_then(|digits| digits.parse().ok()).unwrap_or_default()
}

impl Feed {
    /// Sends a `subscribe` request. Also returns the sequence number that the subscription starts at.
    pub async fn open(client: &Client, request: &Value) -> anyhow::Result<(Self, u64)> {
        let mut feed = Self(client.relay().await?);
        feed.say(request).await?;
        let text = feed.next().await?;
        let Reply { from, warning, .. } = Reply::parse(&text)?;
        warning.inspect(|warning| print::note(format_args!("warning: {warning}")));
        Ok((feed, from.unwrap_or_default()))
    }

    pub async fn say(&mut self, request: &Value) -> anyhow::Result<()> {
        self.0.send(Message::Text(request.to_string().into())).await.context(Lost)
    }

    /// The next reply, for [`Reply::parse`]. Safe to cancel.
    pub async fn next(&mut self) -> anyhow::Result<Utf8Bytes> {
        loop {
            match tokio::time::timeout(LONGEST_SILENCE, self.0.next()).await {
                Ok(Some(Ok(Message::Text(text)))) => return Ok(text),
                Ok(Some(Ok(_))) => {}
                _ => bail!(Lost),
            }
        }
    }

    /// Awaits `work`, showing the gateway meanwhile that we are alive.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(PING_EVERY, &mut work).await {
                Ok(result) => return result,
                Err(_) => _ = self.0.send(Message::Pong(Default::default())).await,
            }
        }
    }

    /// Returns once the gateway has stored our acknowledgements, and taken back what has none.
    pub async fn close(mut self) -> anyhow::Result<()> {
        self.say(&json!({ "op": "unsubscribe" })).await?;
        while Reply::parse(&self.next().await?)?.kind != "unsubscribed" {}
        Ok(())
    }
}

impl<'a> Reply<'a> {
    /// An `error` reply is a [`Refused`] error.
    pub fn parse(text: &'a str) -> anyhow::Result<Self> {
        let reply: Self = serde_json::from_str(text).context("the gateway's answer cannot be read")?;
        if reply.kind == "error" { Err(serde_json::from_str::<Refused>(text)?.into()) } else { Ok(reply) }
    }
}
