//! `tapline channel`.

mod follow;

use std::io::Read;
use std::num::NonZeroU32;

use anyhow::Context;
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder, header};
use serde_json::{Value, json};

use super::{Client, Target, Usage, print};
use crate::channel::Version;
use crate::config::{ChannelLimits, Period};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the channels, with their sizes and versions
    List {
        #[arg(long)]
        json: bool,
    },
    /// Make a channel that has no rules
    Create {
        name: String,
        /// Unset a key that has not been set for this long
        #[arg(long, value_name = "DURATION")]
        ttl: Option<Period>,
        /// Beyond this many keys, unset the one that was set longest ago
        #[arg(long, value_name = "N")]
        max_keys: Option<NonZeroU32>,
        /// Keep this many of each key's latest values
        #[arg(long, value_name = "N", default_value_t = 0)]
        history: u16,
        /// Remember an unset key for this long, for mirrors and for --time [default: 7d]
        #[arg(long, value_name = "DURATION")]
        keep_deletions: Option<Period>,
    },
    /// Delete a channel and all that it holds
    Destroy { name: String },
    /// Unset every key
    Clear { name: String },
    /// Print a channel's size and version
    Info { name: String },
    /// Print a key's value
    Get {
        name: String,
        key: String,
        /// Print {"version": N, "value": …}, for --if-version
        #[arg(long)]
        with_version: bool,
    },
    /// Print a key's latest values, the newest first
    History { name: String, key: String },
    /// Set a key
    Set {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        content: Content,
    },
    /// Unset a key
    Unset(Place),
    /// Set each JSON value of standard input, under the key that its fields give
    SetAll {
        name: String,
        /// The fields, such as node.name,index. Their values are joined by `:`
        #[arg(long, value_name = "FIELDS")]
        by: String,
    },
    /// Print the keys, as JSON strings
    Keys(follow::Listing),
    /// Print the keys with their values
    Entries(follow::Listing),
    /// Set a new key, after all others
    Push {
        name: String,
        #[command(flatten)]
        content: Content,
    },
    /// Unset and print the entry that was set last
    Pop { name: String },
    /// Unset and print the entry that was set first
    Shift { name: String },
    /// Print the present entries, and then each change
    Watch(follow::Watching),
}

#[derive(clap::Args)]
pub struct Place {
    name: String,
    key: String,
    /// Only if the key is at this version; 0 for only if it is not set
    #[arg(long, value_name = "N")]
    if_version: Option<Version>,
    /// Do nothing if the key has a later time than this, such as 2027-01-02T12:00:00Z
    #[arg(long)]
    time: Option<Timestamp>,
}

#[derive(clap::Args)]
pub struct Content {
    /// JSON, or else plain text [default: standard input]
    #[arg(allow_negative_numbers = true)]
    value: Option<String>,
}

fn standard_input() -> anyhow::Result<String> {
    let mut text = String::new();
    std::io::stdin().read_to_string(&mut text).context("cannot read standard input as text")?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r']).into())
}

impl Content {
    /// What only starts as JSON is left for the gateway to refuse.
    fn json(self) -> anyhow::Result<String> {
        let text = self.value.map_or_else(standard_input, Ok)?;
        let is_json = text.trim_start().starts_with(['{', '[', '"'])
            || serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        Ok(if is_json { text } else { Value::from(text).to_string() })
    }
}

/// A request for `/api/channels/NAME/…`.
fn request(client: &Client, method: Method, name: &str, rest: &[&str]) -> anyhow::Result<RequestBuilder> {
    let path = [&["api", "channels", name], rest].concat();
    // A URL would drop these, and the request would be about the whole channel.
    if path.iter().any(|segment| matches!(*segment, "" | "." | "..")) {
        return Err(Usage("a name or a key cannot be empty, `.` or `..`".into()).into());
    }
    Ok(client.request(method, &path))
}

impl Place {
    fn request(&self, client: &Client, method: Method) -> anyhow::Result<RequestBuilder> {
        let request = request(client, method, &self.name, &["keys", &self.key])?.query(&[("time", self.time)]);
        Ok(match self.if_version {
            None => request,
            Some(0) => request.header(header::IF_NONE_MATCH, "*"),
            Some(version) => request.header(header::IF_MATCH, format!("\"{version}\"")),
        })
    }
}

pub async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let client = &Client::new(target)?;
    let ask = |method, name: &str, rest: &[&str]| request(client, method, name, rest);
    let request = match command {
        Command::List { json } => return list(client, json).await,
        Command::Create { name, ttl, max_keys, history, keep_deletions } => {
            let limits = ChannelLimits { ttl, max_keys, history, keep_deletions };
            return client.order(ask(Method::PUT, &name, &[])?.json(&limits)).await;
        }
        Command::Destroy { name } => return client.order(ask(Method::DELETE, &name, &[])?).await,
        Command::Clear { name } => return client.order(ask(Method::DELETE, &name, &["keys"])?).await,
        Command::Info { name } => {
            let page: Value = client.send(ask(Method::GET, &name, &[])?.query(&[("limit", 0)])).await?.json().await?;
            return print::json(&json!({ "size": page["size"], "version": page["version"] })).await;
        }
        Command::Get { name, key, with_version: true } => {
            let response = client.send(ask(Method::GET, &name, &["keys", &key])?).await?;
            let tag = response.headers().get(header::ETAG).context("the gateway's answer has no version")?;
            let version = tag.to_str()?.trim_matches('"').to_owned();
            return print::write(format!("{{\"version\":{version},\"value\":{}}}\n", response.text().await?).into())
                .await;
        }
        Command::History { name, key } => {
            let response = client.send(ask(Method::GET, &name, &["history", &key])?).await?;
            let values: Vec<Box<serde_json::value::RawValue>> = response.json().await?;
            return print::write(values.iter().map(|value| format!("{value}\n")).collect::<String>().into()).await;
        }
        Command::Keys(listing) => return listing.print(client, &["keys"]).await,
        Command::Entries(listing) => return listing.print(client, &[]).await,
        Command::Watch(watching) => return watching.print(target).await,
        Command::Get { name, key, .. } => ask(Method::GET, &name, &["keys", &key])?,
        Command::Set { place, content } => place.request(client, Method::PUT)?.body(content.json()?),
        Command::Unset(place) => place.request(client, Method::DELETE)?,
        Command::SetAll { name, by } => {
            ask(Method::POST, &name, &["keys"])?.query(&[("by", by)]).body(standard_input()?)
        }
        Command::Push { name, content } => ask(Method::POST, &name, &["push"])?.body(content.json()?),
        Command::Pop { name } => ask(Method::POST, &name, &["pop"])?,
        Command::Shift { name } => ask(Method::POST, &name, &["shift"])?,
    };
    print::write((client.send(request).await?.text().await? + "\n").into()).await
}

async fn list(client: &Client, json: bool) -> anyhow::Result<()> {
    let channels: Vec<Value> = client.get(&["api", "channels"]).await?;
    if json {
        return print::json(&channels).await;
    }
    let cell = |value: &Value| value.as_str().map(Into::into).or(value.as_i64().map(|number| number.to_string()));
    let row = |channel: &Value| ["name", "size", "version", "error"].map(|key| cell(&channel[key]).unwrap_or_default());
    print::lines(print::table(["CHANNEL", "KEYS", "VERSION", ""], channels.iter().map(row))).await
}
