//! `tapline replay`.

use std::io::{IsTerminal, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use reqwest::Method;

use super::client::next_lines;
use super::print::{self, Format};
use super::selecting::Selecting;
use super::{Client, signals};
use crate::fabric::Position;
use crate::filter::Filter;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selecting: Selecting,
    /// Where to end, inclusive; as for --from
    #[arg(long, value_name = "X")]
    until: Option<Position>,
}

pub async fn run(Args { selecting, until }: Args, client: Client) -> anyhow::Result<()> {
    let Selecting { patterns, from, filter, format } = selecting;
    let filter = filter.as_deref().map(str::parse::<Filter>).transpose()?;
    let topics: Vec<_> = patterns.iter().map(|pattern| ("topic", pattern)).collect();
    let request = client.request(Method::GET, &["api", "replay"]).query(&topics).query(&[("filter", filter)]);
    let mut response = client.send(request.query(&[("from", from), ("until", until)])).await?;

    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    header("tapline-warning").inspect(|warning| print::note(format_args!("warning: {warning}")));
    let [from, end] =
        ["tapline-from", "tapline-end"].map(|name| header(name).and_then(|seq| seq.parse().ok()).unwrap_or(0));
    let (mut progress, mut rest, stop) = (Progress::new(from..end), Vec::new(), signals::stop_token()?);
    loop {
        let lines = stop.run_until_cancelled(next_lines(&mut response, &mut rest)).await;
        let lines = lines.unwrap_or_else(|| Err(anyhow::anyhow!("stopped by a signal")));
        let Some(mut lines) = lines.map_err(|error| error.context(progress.unfinished()))? else { break };
        progress.note(&lines);
        if format != Format::Json {
            let json = std::mem::take(&mut lines);
            json.split(|&byte| byte == b'\n')
                .filter(|line| !line.is_empty())
                .for_each(|line| format.put(line, &mut lines));
        }
        print::write(lines).await?;
    }
    progress.finish();
    Ok(())
}

struct Progress {
    range: Range<u64>,
    /// The sequence number to go on from.
    next: u64,
    count: usize,
    shown_at: Instant,
}

impl Progress {
    fn new(range: Range<u64>) -> Self {
        Self { next: range.start, range, count: 0, shown_at: Instant::now() }
    }

    fn note(&mut self, lines: &[u8]) {
        #[derive(serde::Deserialize)]
        struct Numbered {
            seq: u64,
        }
        self.count += memchr::memchr_iter(b'\n', lines).count();
        let last_line = memchr::memrchr_iter(b'\n', lines).nth(1).unwrap_or(0);
        self.next = serde_json::from_slice(&lines[last_line..]).map_or(self.next, |Numbered { seq }| seq + 1);
        // Messages on the same terminal are progress enough.
        if self.shown_at.elapsed() > Duration::from_millis(200)
            && std::io::stderr().is_terminal()
            && !std::io::stdout().is_terminal()
        {
            let percent = 100 * (self.next - self.range.start) / self.range.end.saturating_sub(self.range.start).max(1);
            _ = write!(std::io::stderr(), "{percent}%, {} messages\r", self.count);
            self.shown_at = Instant::now();
        }
    }

    fn unfinished(&self) -> String {
        format!("the replay ended after {} messages, and --from {} goes on from there", self.count, self.next)
    }

    fn finish(&self) {
        if std::io::stderr().is_terminal() {
            print::note(format_args!("finished after {} messages", self.count));
        }
    }
}
