//! tapline against ActiveMQ's selector engine.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tapline::filter::Selector;
use tapline::message::Message;

use crate::generate::Generator;
use crate::{event, letter, needs};

const JARS: [&str; 5] = ["activemq-client", "geronimo-jms_1.1_spec", "hawtbuf", "slf4j-api", "slf4j-nop"];

/// Where ActiveMQ departs from JMS, or JMS leaves the answer open: an example, tapline's answer and ActiveMQ's.
/// `E` is an error. The generator steers clear of these.
const DEPARTURES: [(&str, char, char); 18] = [
    // It divides in floating point, and its arithmetic never gives UNKNOWN.
    ("5 / 2 = 2", 'T', 'F'),
    ("n / 0 > 1", 'U', 'T'),
    ("9223372036854775807 + n < 0", 'U', 'T'),
    ("2147483647 + 1 > 0", 'T', 'F'),
    ("s * 2 = 10", 'U', 'E'),
    // It tells the two zeros apart, and lacks some of Java's literals.
    ("-0.0 = 0.0", 'T', 'F'),
    ("n > 1.5f", 'T', 'E'),
    ("n < 0x1FL", 'T', 'E'),
    // Its `<>` is NOT `=`, so unlike types match.
    ("s <> 5", 'F', 'T'),
    // A missing value on the right of `=` or `<>` does not give UNKNOWN.
    ("n = missing", 'U', 'F'),
    ("missing = missing", 'U', 'T'),
    // It orders strings and booleans that come from properties.
    ("s <= s", 'F', 'T'),
    // Its IN on what is no string is not the chain of `=` that JMS defines it as.
    ("n NOT IN ('5')", 'T', 'U'),
    // Its NOT binds tighter than a comparison.
    ("NOT n = 4", 'T', 'F'),
    // It takes what JMS lacks.
    ("n % 2 = 1", 'E', 'T'),
    ("s + 'a' = '5a'", 'E', 'T'),
    ("s LIKE '5!' ESCAPE '!'", 'E', 'F'),
    // It escapes only `%`, `_` and the escape character.
    ("s LIKE '!5' ESCAPE '!'", 'T', 'F'),
];

/// For each selector, ActiveMQ's letter for each message.
fn ask_activemq(messages: &[Value], selectors: &[String]) -> Option<Vec<String>> {
    needs::program("javac")?;
    let jars = JARS.map(|name| format!("/usr/share/java/{name}.jar"));
    needs::need("ActiveMQ's jars", jars.iter().all(|jar| Path::new(jar).exists()).then_some(()))?;
    let mut lines = Vec::new();
    for message in messages {
        let properties = message.as_object().unwrap().iter().map(|(name, value)| match value {
            Value::String(text) => format!("\t{name}\tstring\t{text}"),
            Value::Bool(_) => format!("\t{name}\tboolean\t{value}"),
            _ => format!("\t{name}\t{}\t{value}", if value.is_i64() { "long" } else { "double" }),
        });
        lines.push(format!("message{}", properties.collect::<String>()));
    }
    lines.extend(selectors.iter().map(|selector| format!("selector\t{selector}")));
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(lines.join("\n").as_bytes()).and_then(|()| input.rewind()).unwrap();
    let oracle = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/filters/Oracle.java");
    let mut java = Command::new(needs::program("java")?);
    let output = java.args(["-XX:TieredStopAtLevel=1", "-cp", &jars.join(":"), oracle]).stdin(input).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let answers: Vec<_> = String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect();
    assert_eq!(answers.len(), selectors.len());
    Some(answers)
}

fn ask_tapline(events: &[Message], selector: &str) -> String {
    let selector = selector.parse::<Selector>();
    let answer = |event: &Message| selector.as_ref().map_or('E', |ok| letter(ok.filter().judge(&event.fields())));
    events.iter().map(answer).collect()
}

#[test]
fn generated_selectors_mean_the_same() {
    let seed = std::env::var("SELECTOR_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut generator = Generator::new(seed);
    let messages: Vec<_> = (0..24).map(|_| generator.properties()).collect();
    let mut distinct = std::collections::HashSet::new();
    let generated = std::iter::repeat_with(|| generator.selector());
    let selectors: Vec<_> = generated.filter(|selector| distinct.insert(selector.clone())).take(20_000).collect();
    let Some(answers) = ask_activemq(&messages, &selectors) else { return };

    let events: Vec<_> = messages.iter().map(|properties| event(properties, "")).collect();
    let mut disagreements = Vec::new();
    for (selector, theirs) in selectors.iter().zip(&answers) {
        let ours = ask_tapline(&events, selector);
        let mut pairs = ours.chars().zip(theirs.chars()).zip(&messages);
        if let Some(((ours, theirs), message)) = pairs.find(|((ours, theirs), _)| ours != theirs || *ours == 'E') {
            disagreements.push(format!("{selector}\n  tapline {ours}, ActiveMQ {theirs}, on {message}"));
        }
    }
    disagreements.sort_by_key(|report| report.find('\n'));
    let count = disagreements.len();
    assert_eq!(count, 0, "with seed {seed}, the shortest are\n{}", disagreements[..count.min(10)].join("\n"));

    let letters = answers.concat();
    for verdict in ['T', 'F', 'U'] {
        assert!(letters.matches(verdict).count() > letters.len() / 10, "too few answers are {verdict}");
    }
}

#[test]
fn the_list_of_departures_is_true() {
    let properties = json!({"n": 5, "s": "5"});
    let selectors = DEPARTURES.map(|(selector, ..)| selector.to_owned());
    let Some(answers) = ask_activemq(std::slice::from_ref(&properties), &selectors) else { return };
    let events = [event(&properties, "")];
    let seen = selectors
        .iter()
        .zip(answers)
        .map(|(selector, mut theirs)| (selector.as_str(), ask_tapline(&events, selector).remove(0), theirs.remove(0)));
    assert_eq!(seen.filter(|row| !DEPARTURES.contains(row)).collect::<Vec<_>>(), []);
}
