//! The channel commands that make more than one request: listing, page by page, and watching.

use indexmap::IndexMap;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::request;
use crate::backoff::Backoff;
use crate::channel::{Order, Version};
use crate::cli::client::next_lines;
use crate::cli::{Client, Refused, Target, print, signals};
use crate::config::Period;
use crate::filter::Filter;

const PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct Listing {
    name: String,
    #[arg(long, value_enum, default_value_t)]
    order: Order,
    /// Only keys that start with this
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Only values that pass this filter
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// At most this many [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    keys: Vec<String>,
    entries: IndexMap<String, Box<RawValue>>,
    next: Option<String>,
}

impl Listing {
    pub async fn print(self, client: &Client, route: &[&str]) -> anyhow::Result<()> {
        let filter = self.filter.as_deref().map(str::parse::<Filter>).transpose()?;
        let (mut left, mut after) = (self.limit.unwrap_or(usize::MAX), None);
        loop {
            let request = (request(client, Method::GET, &self.name, route)?)
                .query(&[("prefix", &self.prefix), ("after", &after)])
                .query(&(("order", self.order), ("filter", &filter), ("limit", left.min(PAGE))));
            let Page { keys, entries, next } = client.send(request).await?.json().await?;
            (left, after) = (left.saturating_sub(keys.len() + entries.len()), next);
            let entries = entries.iter().map(|(key, value)| format!("{{\"key\":{},\"value\":{value}}}\n", json!(key)));
            let lines = keys.into_iter().map(|key| format!("{}\n", json!(key))).chain(entries);
            print::write(lines.collect::<String>().into()).await?;
            if left == 0 || after.is_none() {
                return Ok(());
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Watching {
    name: String,
    /// Leave out the present entries
    #[arg(long)]
    changes_only: bool,
    /// Resume after this version
    #[arg(long, value_name = "VERSION", conflicts_with = "changes_only")]
    after: Option<Version>,
    /// Stop after this many entries and changes
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Stop after this long, such as 10s
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<Period>,
}

impl Watching {
    /// The first request must work. After that it reconnects, and resumes where it was.
    pub async fn print(mut self, target: &Target) -> anyhow::Result<()> {
        let (stop, mut backoff, mut has_begun) = (signals::stop_token()?, Backoff::brisk(), false);
        self.duration.inspect(|duration| signals::stop_after(duration.0, &stop));
        loop {
            let mut was_answered = false;
            let Some(Err(error)) = stop.run_until_cancelled(self.follow(target, &mut was_answered)).await else {
                return Ok(());
            };
            has_begun |= was_answered;
            let is_final = error.downcast_ref().is_some_and(|refused: &Refused| (400..500).contains(&refused.status));
            if !has_begun || is_final || error.is::<print::PipeClosed>() {
                return Err(error);
            }
            if was_answered {
                print::note(format_args!("{error}; reconnecting"));
            }
            stop.run_until_cancelled(tokio::time::sleep(backoff.fail())).await;
        }
    }

    async fn follow(&mut self, target: &Target, was_answered: &mut bool) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Line<'a> {
            op: &'a str,
            version: Version,
        }
        let client = Client::new(target)?;
        let request = request(&client, Method::GET, &self.name, &["watch"])?;
        let request = request.query(&(("changes_only", self.changes_only), ("after", self.after)));
        let (mut response, mut rest) = (client.send(request).await?, Vec::new());
        *was_answered = true;
        while self.count != Some(0) {
            let lines = next_lines(&mut response, &mut rest).await?;
            let mut shown = Vec::new();
            for text in lines.ok_or_else(|| anyhow::anyhow!("the watch has ended"))?.split_inclusive(|&b| b == b'\n') {
                let line: Line = serde_json::from_slice(text)?;
                self.after = Some(line.version);
                if line.op == "current" {
                    print::note(format_args!("up to date at version {}", line.version));
                } else if self.count != Some(0) {
                    self.count = self.count.map(|left| left - 1);
                    shown.extend_from_slice(text);
                }
            }
            print::write(shown).await?;
        }
        Ok(())
    }
}
