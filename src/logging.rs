//! Logs: to standard error and to dated files, at levels that can change while the gateway runs.

use std::io::{IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Context;
use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry, reload};

use crate::config::{Log, LogFormat};

static LEVELS: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// How many lines may wait for a destination that is slow. Further ones are dropped, so that the gateway goes on.
const BACKLOG: usize = 10_000;

const LOSS_CHECK: Duration = Duration::from_secs(5);

/// How long the last lines have to be written when the program ends.
const LAST_LINES: Duration = Duration::from_millis(700);

/// The threads that write the logs. Keep it until the program ends.
#[must_use]
#[derive(Default)]
pub struct Writers(Vec<WorkerGuard>);

impl Writers {
    fn add(&mut self, name: &'static str, destination: impl Write + Send + 'static) -> NonBlocking {
        let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).finish(destination);
        tokio::spawn(report_losses(name, writer.error_counter()));
        self.0.push(guard);
        writer
    }
}

impl Drop for Writers {
    // A guard whose thread is stuck says so on standard output, which may be the same stuck pipe.
    fn drop(&mut self) {
        let guards = std::mem::take(&mut self.0);
        let (done, is_done) = std::sync::mpsc::channel::<()>();
        _ = std::thread::Builder::new().spawn(move || drop((guards, done)));
        _ = is_done.recv_timeout(LAST_LINES);
    }
}

/// While the destination is stuck this line is lost too, so it comes again until it gets through.
async fn report_losses(destination: &str, counter: ErrorCounter) {
    let mut reported = 0;
    loop {
        tokio::time::sleep(LOSS_CHECK).await;
        let lost = counter.dropped_lines();
        if std::mem::replace(&mut reported, lost) != lost {
            tracing::warn!(destination, lost, "log lines were dropped, since their destination did not take them");
        }
    }
}

pub fn start(settings: &Log) -> anyhow::Result<Writers> {
    let (levels, handle) = reload::Layer::new(targets(&settings.level).map_err(anyhow::Error::msg)?);
    let dated_files = |dir: &std::path::PathBuf| {
        let builder = RollingFileAppender::builder().rotation(Rotation::DAILY).max_log_files(settings.keep.get());
        let cannot = || format!("cannot write logs in {}", dir.display());
        std::fs::create_dir_all(dir).with_context(cannot)?;
        builder.filename_prefix("tapline").filename_suffix("log").build(dir).with_context(cannot)
    };
    let files = settings.dir.as_ref().map(dated_files).transpose()?;
    let is_colourful = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let mut writers = Writers::default();
    tracing_subscriber::registry()
        .with(levels)
        // Libraries log whole frames, URLs and requests, passwords included. Their failures reach us as errors.
        .with(filter_fn(|event| event.target().starts_with("tapline")))
        .with(lines(settings.format, writers.add("standard error", std::io::stderr()), is_colourful))
        .with(files.map(|files| lines(settings.format, writers.add("log.dir", files), false)))
        .try_init()?;
    _ = LEVELS.set(handle);
    Ok(writers)
}

fn lines<S, W>(format: LogFormat, writer: W, is_colourful: bool) -> Box<dyn Layer<S> + Send + Sync>
where
    S: tracing::Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Reporting a failed write would panic when standard error is what failed.
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(is_colourful).log_internal_errors(false);
    match format {
        LogFormat::Text => layer.with_target(false).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    }
}

/// The modules that are not named stay at `info`, so that turning one up does not silence the others.
fn targets(levels: &str) -> Result<Targets, String> {
    let targets = Log::levels(levels)?;
    let rest = targets.default_level().unwrap_or(LevelFilter::INFO);
    Ok(targets.with_default(rest))
}

/// Takes levels as `log.level` does.
pub fn set_levels(levels: &str) -> Result<(), String> {
    let targets = targets(levels)?;
    LEVELS.get().map_or(Ok(()), |handle| handle.reload(targets).map_err(|error| error.to_string()))
}
