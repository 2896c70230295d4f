//! `tapline filter`: tries an expression on JSON lines, with no gateway.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::value::RawValue;

use crate::filter::{Filter, NameWatch, Verdict};
use crate::message::sections::PROPERTY_NAMES;
use crate::message::{Message, Origin, compose};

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

const HEADER: u8 = 0x70;
const HEADER_NAMES: [&str; 2] = ["durable", "priority"];

/// An object whose values are still text, so that no number is rounded.
type Object<'a> = BTreeMap<String, &'a RawValue>;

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
    if !is_body && let Some(form) = serde_json::from_str(line).ok().filter(is_message) {
        return rebuild(&form).context("it is not a message as tapline writes them (for a bare body, add --bodies)");
    }
    serde_json::from_str::<&RawValue>(line).map_err(|error| anyhow!("it is not JSON at column {}", error.column()))?;
    Ok(Message::from_json("", Arc::default(), line))
}

fn is_message(form: &Object) -> bool {
    let has = |key| form.contains_key(key);
    if has("body") {
        has("topic") || has("properties") || has("encoding")
    } else {
        has("properties") && form.len() == 1
    }
}

fn rebuild(form: &Object) -> anyhow::Result<Message> {
    let (standard, properties): (Object, Object) = (member(form, "amqp")?, member(form, "properties")?);
    let mut amqp = Vec::new();
    for (section, names) in [(HEADER, &HEADER_NAMES[..]), (compose::PROPERTIES, &PROPERTY_NAMES[..])] {
        compose::put_descriptor(&mut amqp, section);
        compose::put_compound(&mut amqp, compose::LIST, names.len(), |out| {
            names.iter().for_each(|&name| put_value(out, standard.get(name).unwrap_or(&RawValue::NULL)));
        });
    }
    compose::put_descriptor(&mut amqp, compose::APPLICATION_PROPERTIES);
    compose::put_compound(&mut amqp, compose::MAP, properties.len() * 2, |out| {
        for (name, value) in &properties {
            compose::put_bytes(out, compose::STRING, name.as_bytes());
            put_value(out, value);
        }
    });
    // A body of text or base64 is a JSON string here, and no name leads into either.
    compose::put_text_body(&mut amqp, form.get("body").unwrap_or(&RawValue::NULL).get().as_bytes());

    let origin = Origin {
        connection: member(form, "connection")?,
        receiver: member(form, "receiver")?,
        source_topic: member(form, "source_topic")?,
        labels: member(form, "labels")?,
    };
    let mut message = Message::new(member::<String>(form, "topic")?, origin.into(), amqp.into());
    message.id = member::<String>(form, "id").ok().and_then(|id| id.parse().ok()).unwrap_or(message.id);
    Ok(message)
}

fn member<'a, T: serde::Deserialize<'a> + Default>(form: &Object<'a>, key: &str) -> anyhow::Result<T> {
    let value: Option<T> = serde_json::from_str(form.get(key).unwrap_or(&RawValue::NULL).get())
        .map_err(|_| anyhow!("`{key}` has the wrong type"))?;
    Ok(value.unwrap_or_default())
}

fn put_value(out: &mut Vec<u8>, json: &RawValue) {
    const DOUBLE: u8 = 0x82;
    match (serde_json::from_str(json.get()), json.get().parse::<f64>()) {
        (Ok(value), _) => compose::put_json(out, &value),
        // A decimal too large for a double, which the gateway too reads as infinite.
        (_, Ok(number)) => out.extend([DOUBLE].into_iter().chain(number.to_be_bytes())),
        _ => compose::put_bytes(out, compose::STRING, json.get().as_bytes()),
    }
}
