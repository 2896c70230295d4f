//! Logs: to standard error and to dated files, at levels that can change while the gateway runs.

use std::io::IsTerminal;
use std::sync::OnceLock;

use anyhow::Context;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry, reload};

use crate::config::{Log, LogFormat};

static LEVELS: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

pub fn start(settings: &Log) -> anyhow::Result<()> {
    let (levels, handle) = reload::Layer::new(targets(&settings.level).map_err(anyhow::Error::msg)?);
    let dated_files = |dir: &std::path::PathBuf| {
        let builder = RollingFileAppender::builder().rotation(Rotation::DAILY).max_log_files(settings.keep.get());
        let cannot = || format!("cannot write logs in {}", dir.display());
        std::fs::create_dir_all(dir).with_context(cannot)?;
        builder.filename_prefix("tapline").filename_suffix("log").build(dir).with_context(cannot)
    };
    let files = settings.dir.as_ref().map(dated_files).transpose()?;
    let is_colourful = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    tracing_subscriber::registry()
        .with(levels)
        // Libraries log whole frames, URLs and requests, passwords included. Their failures reach us as errors.
        .with(filter_fn(|event| event.target().starts_with("tapline")))
        .with(lines(settings.format, std::io::stderr, is_colourful))
        .with(files.map(|files| lines(settings.format, files, false)))
        .try_init()?;
    _ = LEVELS.set(handle);
    Ok(())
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
