//! `tapline sub`.

mod exec;
mod feed;

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::print::{self, Format};
use super::selecting::Selecting;
use super::{Client, Refused, Target, signals};
use crate::backoff::Backoff;
use crate::config::{Period, Rate};
use crate::filter::Filter;
use crate::throttle::Throttle;
use exec::Exec;
use feed::{Feed, Lost, Reply};

const EXEC_TIMEOUT: Period = Period::seconds(300);
const PREFETCH: usize = 2000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selecting: Selecting,
    /// Share the messages with this group's other members, and keep its position. --from applies to a new group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Run this command for each message, which it gets on standard input. In a group, exit 0 acknowledges it
    #[arg(long, value_name = "CMD")]
    exec: Option<Exec>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Stop after this long, such as 10s
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<Period>,
    /// At most this many messages a second, such as 100 or 30/m
    #[arg(long)]
    rate: Option<Rate>,
    /// Kill a command that takes longer, and have a group deliver its message again [default: 5m with --exec, else none]
    #[arg(long, value_name = "DURATION")]
    ack_timeout: Option<Period>,
    /// Make a message a dead letter after this many failures [default: 5]
    #[arg(long, value_name = "N", requires = "group")]
    max_tries: Option<NonZeroU32>,
    /// Take this many messages ahead [default: 1 with --exec, else 2000]
    #[arg(long, value_name = "N", requires = "group")]
    prefetch: Option<NonZeroUsize>,
}

/// A subscription that outlives its connections.
pub struct Subscriber {
    request: Value,
    format: Format,
    /// With how long it may run.
    exec: Option<(Exec, Period)>,
    throttle: Option<Throttle>,
    left: usize,
    stop: CancellationToken,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<()> {
    let Selecting { patterns, from, filter, format } = args.selecting;
    let filter = filter.as_deref().map(str::parse::<Filter>).transpose()?;
    let (stop, left) = (signals::stop_token()?, args.count.unwrap_or(usize::MAX));
    let within_a_second = args.rate.map_or(PREFETCH, |rate| rate.0.ceil() as usize);
    let prefetch = if args.exec.is_some() { 1 } else { PREFETCH.min(within_a_second).min(left).max(1) };
    let ack_timeout = args.ack_timeout.or(args.exec.as_ref().map(|_| EXEC_TIMEOUT));
    let request = json!({
        "topics": patterns, "filter": filter, "from": from, "group": args.group, "max_tries": args.max_tries,
        "prefetch": args.prefetch.map_or(prefetch, NonZeroUsize::get),
        "ack_timeout": ack_timeout.map_or("never".into(), |timeout| timeout.to_string()),
    });
    args.duration.inspect(|duration| signals::stop_after(duration.0, &stop));
    let throttle = args.rate.map(|rate| Throttle::smooth(rate.0));
    Subscriber { exec: args.exec.zip(ack_timeout), throttle, left, ..Subscriber::new(request, format, stop) }
        .run(|| Client::new(target))
        .await
}

impl Subscriber {
    /// Prints what `request`, the keys of a relay subscription, selects.
    pub fn new(mut request: Value, format: Format, stop: CancellationToken) -> Self {
        request["op"] = "subscribe".into();
        Self { request, format, exec: None, throttle: None, left: usize::MAX, stop }
    }

    /// The first connection must work. After that it reconnects, and resumes where it was.
    pub async fn run(mut self, client: impl Fn() -> anyhow::Result<Client>) -> anyhow::Result<()> {
        let (mut backoff, mut has_begun, stop) = (Backoff::brisk(), false, self.stop.clone());
        while let Some(opened) = stop.run_until_cancelled(async { Feed::open(&client()?, &self.request).await }).await {
            let is_passing =
                |error: &anyhow::Error| error.downcast_ref().is_none_or(|refused: &Refused| refused.status > 500);
            match opened {
                Err(error) if !has_begun || !is_passing(&error) => return Err(error),
                Err(_) => {}
                Ok((mut feed, from)) => {
                    (self.request["from"], has_begun) = (from.into(), true);
                    let (since, result) = (std::time::Instant::now(), self.consume(&mut feed).await);
                    match result {
                        Err(error) if error.is::<Lost>() || (error.is::<Refused>() && is_passing(&error)) => {
                            print::note(format_args!("{error}; reconnecting"));
                        }
                        result if self.is_group() => {
                            let closed = tokio::time::timeout(Duration::from_secs(10), feed.close()).await;
                            return result.and(closed.unwrap_or_else(|_| Err(Lost.into())));
                        }
                        result => return result,
                    }
                    backoff.reset_if_stable(since.elapsed());
                }
            }
            stop.run_until_cancelled(tokio::time::sleep(backoff.fail())).await;
        }
        Ok(())
    }

    fn is_group(&self) -> bool {
        !self.request["group"].is_null()
    }

    /// Returns when it is time to stop.
    async fn consume(&mut self, feed: &mut Feed) -> anyhow::Result<()> {
        while self.left > 0
            && let Some(text) = self.stop.run_until_cancelled(feed.next()).await
        {
            let text = text?;
            let mut messages = &Reply::parse(&text)?.messages[..];
            while !messages.is_empty() && self.left > 0 && !self.stop.is_cancelled() {
                let mut count = if self.exec.is_some() { 1 } else { messages.len().min(self.left) };
                if let Some(throttle) = &mut self.throttle {
                    let Some(allowed) = feed.during(self.stop.run_until_cancelled(throttle.take(count))).await else {
                        break;
                    };
                    count = allowed;
                }
                self.handle(&messages[..count], feed).await?;
                messages = &messages[count..];
            }
        }
        Ok(())
    }

    /// Writes messages or runs the command, and only then settles them.
    async fn handle(&mut self, messages: &[&RawValue], feed: &mut Feed) -> anyhow::Result<()> {
        let mut lines = Vec::with_capacity(messages.iter().map(|message| message.get().len() + 1).sum());
        messages.iter().for_each(|message| self.format.put(message.get().as_bytes(), &mut lines));
        let failure = match &self.exec {
            Some((exec, timeout)) => feed.during(exec.run(lines, *timeout)).await?,
            None => feed.during(print::write(lines)).await.map(|()| None)?,
        };
        let seqs: Vec<_> = messages.iter().map(|message| feed::seq(message)).collect();
        failure.iter().for_each(|reason| print::note(format_args!("message {}: {reason}", seqs[0])));
        self.left -= seqs.len();
        if !self.is_group() {
            self.request["from"] = seqs.last().map(|last| last + 1).into();
            return Ok(());
        }
        feed.say(&json!({ "op": if failure.is_some() { "nack" } else { "ack" }, "seq": seqs, "reason": failure })).await
    }
}
