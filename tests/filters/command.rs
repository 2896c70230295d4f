//! `tapline filter`, as a user runs it.

use std::io::{BufRead, BufReader, Seek, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::json;
use tapline::filter::Verdict;
use tapline::message::{Message, Origin, compose};

use crate::{event, filter};

fn command(arguments: &[&str], input: &[u8]) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tapline"));
    command.arg("filter").args(arguments).stdin(file).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit code, standard output and standard error.
fn run(arguments: &[&str], input: impl AsRef<[u8]>) -> (i32, String, String) {
    let output = command(arguments, input.as_ref()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn lines_that_pass_come_out_unchanged() {
    let input = "\u{feff}{\"n\": 9007199254740993, \"x\": 1.10}\r\n\r\n{\"n\": 9007199254740992}\n[]\n{\"n\":1e400}";
    let passed = "{\"n\": 9007199254740993, \"x\": 1.10}\n{\"n\":1e400}\n";
    assert_eq!(run(&["-1 < n AND n > 9007199254740992"], input), (0, passed.into(), String::new()));
}

#[test]
fn a_message_gets_the_verdict_that_the_gateway_gave_it() {
    let labels = [("site".into(), "prod".into())].into();
    let origin = Arc::new(Origin { connection: "west".into(), receiver: "r".into(), source_topic: "t".into(), labels });
    let raw = |amqp| Message::new("a.b", origin.clone(), hex::decode(amqp).unwrap().into());
    let messages = [
        event(&json!({"n": u64::MAX, "d": 5.0, "severity": null}), r#"{"n": 1, "message": {"severity": "alert"}}"#),
        event(&json!({}), r#"{"n": 18446744073709551614, "topic": "inner", "message": {"severity": "alert"}}"#),
        event(&json!({"d": 5}), r#"{"n": 1} is only text"#),
        Message::new("a.b", origin.clone(), compose::text(None, &Default::default(), r#""{\"n\": 1}""#)),
        // A property `n` that is a decimal too large for a double, and a body that is not UTF-8.
        raw("005374c11502a1016e945fffed09bead87c0378d8e63ffffffff005375a001ff"),
        // A map for a body: {"n": 1}.
        raw("005377c10602a1016e5401"),
    ];
    let mut input = Vec::new();
    for message in &messages {
        message.write_json(0, &mut input);
        input.push(b'\n');
    }
    let by_id = format!("tapline.id = '{}'", messages[2].id);
    for source in [
        "n = 1",
        "n > 18446744073709551614",
        "body.n = 1",
        "d / 2 = 2.5",
        "severity = 'alert'",
        "topic = 'a.b' AND connection = 'west' AND receiver = 'r' AND source_topic = 't'",
        "labels.site = 'prod'",
        "amqp.message_id = JMSMessageID",
        &by_id,
    ] {
        let verdicts: Vec<_> = messages.iter().map(|message| filter(source).judge(&message.fields())).collect();
        assert!(verdicts.contains(&Verdict::True), "{source}");
        let (_, explained, _) = run(&["--explain", source], &input);
        let seen = explained.lines().filter(|line| line.starts_with("line")).filter_map(|line| line.rsplit(' ').next());
        assert_eq!(Vec::from_iter(seen), Vec::from_iter(verdicts.iter().map(Verdict::to_string)), "{source}");
    }
}

#[test]
fn explain_shows_values_and_reasons() {
    let source = "severity = 'alert' AND (parameters.full > 90 OR NOT nodes.name LIKE 'east%')";
    let record = r#"{"message": {"severity": "alert"}, "parameters": [{"name": "full", "value": "95"}]}"#;
    let (code, explained, warnings) = run(&[source, "--explain"], record);
    let expected = "line 1 does not pass: UNKNOWN
  severity is the string 'alert'
  parameters.full is the string '95'
  nodes.name is missing or null
  UNKNOWN: AND
    TRUE: severity = 'alert'
    UNKNOWN: OR
      FALSE: parameters.full > 90  (a string is never a number; see CAST)
      UNKNOWN: NOT
        UNKNOWN: nodes.name LIKE 'east%'
";
    assert_eq!((code, explained.as_str()), (0, expected));
    assert!(warnings.contains("`nodes.name`"), "{warnings}");
}

#[test]
fn a_body_that_looks_like_a_message_can_be_taken_as_a_body() {
    let line = "{\"topic\": \"news\", \"body\": \"text\"}\n";
    assert_eq!(run(&["body = 'text'"], line).1, "");
    assert_eq!(run(&["--bodies", "body = 'text'"], line).1, line);
}

#[test]
fn a_bad_line_is_named_and_the_rest_go_on() {
    let (code, passed, errors) = run(&["n = 1"], b"{\"n\": 1\n\xff\n{\"topic\": 5, \"body\": {}}\n{\"n\": 1}\n");
    assert_eq!((code, passed.as_str()), (1, "{\"n\": 1}\n"));
    for part in
        ["line 1 is skipped: it is not JSON", "line 2 is skipped: it is not UTF-8", "`topic` has the wrong type"]
    {
        assert!(errors.contains(part), "{errors}");
    }
}

#[test]
fn a_bad_expression_exits_2() {
    let (code, passed, error) = run(&["n == 1"], "{}");
    assert_eq!((code, passed.as_str()), (2, ""));
    assert!(error.contains("    n == 1\n      ^^\n"), "{error}");
}

#[test]
fn a_line_comes_out_while_the_input_stays_open() {
    let mut child = command(&["n = 1"], b"").stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(b"{\"n\":1}\n{\"n\"").unwrap();
    let first = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
    child.wait().unwrap();
    assert_eq!(first.unwrap().unwrap(), "{\"n\":1}");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut child = command(&["TRUE"], "{}\n".repeat(500_000).as_bytes()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}
