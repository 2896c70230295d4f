//! Standard output and standard error, and text made safe for a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use serde_json::value::RawValue;

/// Whoever read our output has gone, which ends a command quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct PipeClosed;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One JSON object a line
    #[default]
    Json,
    /// For people: number, time, topic and a summary
    Table,
}

/// Returns once all of `bytes` is written.
pub async fn write(bytes: Vec<u8>) -> anyhow::Result<()> {
    let write = move || io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush());
    match tokio::task::spawn_blocking(write).await? {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(PipeClosed.into()),
        result => Ok(result.map_err(|error| anyhow::anyhow!("cannot write to standard output: {error}"))?),
    }
}

/// Prints lines for people.
pub async fn lines(lines: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
    write(lines.into_iter().map(|line| harmless(&line) + "\n").collect::<String>().into()).await
}

pub async fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    write(format!("{}\n", serde_json::to_string(value)?).into()).await
}

/// Says something on standard error.
pub fn note(text: impl Display) {
    let lines: Vec<_> = text.to_string().lines().map(harmless).collect();
    _ = writeln!(io::stderr(), "tapline: {}", lines.join("\n"));
}

/// The text, with a mark in place of whatever could move the cursor, recolour or reorder a terminal's output.
fn harmless(text: &str) -> String {
    let is_harmful = |c: char| {
        c.is_control() || matches!(c, '\u{200e}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|c| {
            if c.is_ascii_whitespace() {
                ' '
            } else if is_harmful(c) {
                '\u{fffd}'
            } else {
                c
            }
        })
        .collect()
}

/// Rows in aligned columns under a header; nothing if there are no rows.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max());
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}  ", width.unwrap_or(0).min(60)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().filter(|_| rows.len() > 1).map(line).collect()
}

/// How long ago, in its largest unit; `-` for never.
pub fn age(time: Option<jiff::Timestamp>) -> String {
    let Some(seconds) = time.map(|time| time.duration_until(jiff::Timestamp::now()).as_secs().max(0)) else {
        return "-".into();
    };
    let (size, unit) =
        [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

impl Format {
    /// Appends one message, given in its JSON form, as a line.
    pub fn put(self, message: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Json => out.extend_from_slice(message),
            Self::Table => out.extend_from_slice(harmless(&row(message).unwrap_or_default()).as_bytes()),
        }
        out.push(b'\n');
    }
}

fn row(message: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Shown<'a> {
        seq: u64,
        topic: String,
        received_at: &'a str,
        loss_gap: u64,
        body: &'a RawValue,
    }
    #[derive(serde::Deserialize)]
    struct Ems {
        log_message: String,
    }
    let Shown { seq, topic, received_at, loss_gap, body } = serde_json::from_slice(message).ok()?;
    let summary = serde_json::from_str(body.get()).map(|Ems { log_message }| log_message);
    let summary = summary.or_else(|_| serde_json::from_str(body.get())).unwrap_or_else(|_| body.get().into());
    let lost = if loss_gap > 0 { format!("[{loss_gap} lost before this] ") } else { String::new() };
    Some(format!("{seq:>6}  {received_at}  {topic:52}  {lost}{summary:.200}"))
}
