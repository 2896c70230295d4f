//! `tapline pub`.

use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::{Method, header};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Client, Refused, Usage, print};
use crate::topic;

/// One request takes what has been read, up to this much.
const MOST_BYTES: usize = 1 << 20;
const MOST_LINES: usize = 5000;

#[derive(clap::Args)]
pub struct Args {
    /// Without one, each line must be a context/event envelope, and its context gives the topic
    topic: Option<String>,
}

pub async fn run(Args { topic }: Args, client: Client) -> anyhow::Result<()> {
    topic.as_deref().map(topic::check).transpose().map_err(Usage)?;
    let mut input = BufReader::with_capacity(MOST_BYTES, tokio::io::stdin());
    let (mut line, mut batch, mut batched, mut first, mut skipped) = (Vec::new(), Vec::new(), 0, 0, 0);
    for number in 1_u64.. {
        line.clear();
        let is_last = input.read_until(b'\n', &mut line).await.context("cannot read standard input")? == 0;
        let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if let Err(reason) = check(json, topic.is_some()) {
            skipped += 1;
            print::note(format_args!("line {number} is skipped: {reason}"));
        } else if !json.is_empty() {
            first = if batched == 0 { number } else { first };
            batch.extend_from_slice(json);
            batch.push(b'\n');
            batched += 1;
        }
        // The next line may be long in coming.
        if batched > 0 && (batched == MOST_LINES || !input.buffer().contains(&b'\n')) {
            let sent = send(&client, topic.as_deref(), std::mem::take(&mut batch).into()).await;
            sent.with_context(|| format!("stopped at line {first}"))?;
            batched = 0;
        }
        if is_last {
            break;
        }
    }
    ensure!(skipped == 0, "lines skipped: {skipped}; any others were published");
    Ok(())
}

fn check(line: &[u8], has_topic: bool) -> Result<(), String> {
    if line.is_empty() {
        return Ok(());
    }
    let text = str::from_utf8(line).map_err(|_| "it is not UTF-8 text")?;
    serde_json::from_str::<serde::de::IgnoredAny>(text)
        .map_err(|error| format!("it is not one JSON value: {}", error.to_string().replace("line 1 ", "")))?;
    if has_topic { Ok(()) } else { topic::check(&topic::of_envelope(line)?) }
}

/// Waits out the limit on the rate.
async fn send(client: &Client, topic: Option<&str>, lines: bytes::Bytes) -> anyhow::Result<()> {
    let path: Vec<_> = ["api", "publish"].into_iter().chain(topic).collect();
    loop {
        let request = client.request(Method::POST, &path).header(header::CONTENT_TYPE, "application/x-ndjson");
        match client.send(request.body(lines.clone())).await {
            Err(error) if error.downcast_ref().is_some_and(|refused: &Refused| refused.status == 429) => {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            result => return result.map(drop),
        }
    }
}
