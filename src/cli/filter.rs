//! `tapline filter`: tries an expression on JSON lines, with no gateway.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::value::RawValue;

use crate::filter::{Filter, NameWatch, Verdict};
use crate::message::Message;

#[derive(clap::Args)]
pub struct Args {
    /// The expression, such as "severity IN ('alert', 'emergency')"
    #[arg(value_name = "EXPR", allow_hyphen_values = true)]
    expression: String,
    /// Show each name's value and why each line passed or not, in place of the lines
    #[arg(long)]
    explain: bool,
    /// Take every line as a bare body, even one that looks like a message
    #[arg(long)]
    bodies: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match filter_lines(&args) {
        Err(error) if error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe) => {
            Ok(())
        }
        result => result,
    }
}

fn filter_lines(args: &Args) -> anyhow::Result<()> {
    let filter: Filter = args.expression.parse()?;
    let mut watch = NameWatch::new(&filter);
    let mut input = BufReader::with_capacity(1 << 16, io::stdin());
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let (mut bytes, mut unreadable) = (Vec::new(), 0);
    for number in 1_u64.. {
        // The next line may be long in coming.
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
        bytes.clear();
        if input.read_until(b'\n', &mut bytes).context("cannot read standard input")? == 0 {
            break;
        }
        let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if line.is_empty() {
            continue;
        }
        let message = match message(line, args.bodies) {
            Ok(message) => message,
            Err(error) => {
                unreadable += 1;
                warn(&format!("line {number} is skipped: {error:#}"));
                continue;
            }
        };
        let fields = message.fields();
        let verdict = filter.judge(&fields);
        if args.explain {
            let outcome = if verdict == Verdict::True { "passes" } else { "does not pass" };
            writeln!(output, "line {number} {outcome}: {verdict}\n{}", filter.explain(&fields).join("\n"))?;
        } else if verdict == Verdict::True {
            output.write_all(line)?;
            output.write_all(b"\n")?;
        }
        watch.observe(&fields).inspect(|warning| warn(warning));
    }
    watch.finish().inspect(|warning| warn(warning));
    ensure!(
        unreadable == 0,
        "skipped {unreadable} of the lines; give one JSON value a line in UTF-8, as `jq -c` writes"
    );
    Ok(())
}

fn warn(text: &str) {
    _ = writeln!(io::stderr(), "warning: {text}");
}

/// The message that a line is the JSON form of, or else the body of.
fn message(line: &[u8], is_body: bool) -> anyhow::Result<Message> {
    let line = str::from_utf8(line).map_err(|_| anyhow!("it is not UTF-8"))?;
    serde_json::from_str::<&RawValue>(line).map_err(|error| anyhow!("it is not JSON at column {}", error.column()))?;
    if is_body {
        return Ok(Message::from_json("", Arc::default(), line));
    }
    Message::parse(line).context("it is not a message as tapline writes them (for a bare body, add --bodies)")
}
