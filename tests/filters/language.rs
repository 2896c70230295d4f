//! What expressions mean, above all where ActiveMQ cannot be the judge.

use proptest::prelude::*;
use serde_json::json;
use tapline::filter::{Filter, MAX_DEPTH, MAX_OPERATORS, Selector};
use tapline::message::{Message, Origin};

use crate::{event, filter, letter};

const RECORD: &str = r#"{"message": {"name": "monitor.volume.full", "severity": "alert"}, "index": 9007199254740993,
    "odd key": {"in": null}, "parameters": [{"name": "percent", "value": "95"}, {"name": "a.b", "value": " 2.9 "}]}"#;

#[track_caller]
fn assert_all(verdict: char, sources: &[&str]) {
    let properties = json!({"n": 5, "s": "5", "b": true, "max": i64::MAX, "huge": u64::MAX, "x-y": "it's", "größe": 1});
    let message = event(&properties, RECORD);
    for source in sources {
        assert_eq!(letter(filter(source).judge(&message.fields())), verdict, "{source}");
    }
}

#[test]
fn logic_has_three_values() {
    assert_all('T', &["x = 1 OR b", "NOT (x = 1 AND NOT b)", "x IS NULL", "NOT n = 4", "b OR b AND FALSE"]);
    assert_all('U', &["x", "NOT x = 1", "x = 1 AND b", "n = x", "x = x", "x NOT IN ('a')", "x NOT LIKE 'a'"]);
    assert_all('U', &["n BETWEEN 1 AND x", "(x > 1) = TRUE", "N = 5"]);
}

#[test]
fn unlike_types_never_match() {
    assert_all('F', &["s = 5", "s <> 5", "s > 1", "b <> 1", "s <= s", "n IN ('5')", "s IN (5)", "n LIKE '5'", "n"]);
    assert_all('F', &["s BETWEEN 1 AND 9", "s NOT BETWEEN 1 AND 2", "message = message", "message <> 'a'"]);
}

#[test]
fn integers_are_exact() {
    assert_all('T', &["index = 9007199254740993", "index > 9007199254740992", "max - 1 < max", "huge > max"]);
    assert_all('T', &["huge = 18446744073709551615", "-9223372036854775808 = -max - 1", "5 / 2 = 2", "-5 / 2 = -2"]);
    assert_all('F', &["index IN (9007199254740992)"]);
}

#[test]
fn arithmetic_with_no_answer_is_unknown() {
    assert_all('U', &["max + 1 > 0", "max * max > 0", "huge * huge > 0", "-(-max - 1) > 0", "(-max - 1) / -1 > 0"]);
    assert_all('U', &["n / 0 > 0", "n / 0.0 > 0", "1e308 * 10 > 0", "s + 1 = 6", "-s < 0", "+b = 1"]);
}

#[test]
fn numbers_are_written_as_in_java() {
    assert_all('T', &["0x1F = 31", "0x1e+1 = 31", "017 = 15", "0b101 = n", "57l = 57", "1_000 = 1e3", "1--1 = 2"]);
    assert_all('T', &["1.5f = 1.5D", "0.1f > 0.1", "7. = 7d", ".5 = 5E-1", "09.5 = 9.5", "0xFFFFFFFFFFFFFFFFL = -1"]);
    assert_all('T', &["0 = 0L", "-0.0 = 0", "0 IN (-0.0)"]);
}

#[test]
fn only_jms_words_are_reserved() {
    for name in "user interval trim exists current_date $a select case cast as integer x e N date array".split(' ') {
        let source = format!("{name} = 'a' AND {name} IN ('a') AND NOT {name} IS NULL");
        let selector: Selector = source.parse().unwrap();
        assert!(selector.filter().passes(&event(&json!({name: "a"}), "").fields()), "{name}");
    }
    assert_all('T', &["größe = 1", "n between 1 and 5 oR false"]);
}

#[test]
fn extensions_see_inside_the_event() {
    assert_all('T', &["message.name LIKE 'monitor.%'", "severity != 'error'", "n IN (-1, 5.0, 'a')"]);
    assert_all('T', &[r#""x-y" = 'it''s'"#, r#""odd key".in IS NULL"#, r#"parameters."a.b" IS NOT NULL"#]);
    assert_all('T', &["amqp.message_id = 'ems-7'", "connection = 'east'", "topic LIKE 'ontap.%'", "body.n IS NULL"]);
}

#[test]
fn cast_reads_a_string_as_a_number() {
    assert_all('T', &["CAST(parameters.percent AS INTEGER) > 90", r#"cast(parameters."a.b" as int) = 2"#]);
    assert_all('T', &[r#"CAST(parameters."a.b" AS DOUBLE) = 2.9"#, "CAST(n + 1 AS VARCHAR) LIKE '6'"]);
    assert_all('T', &["CAST('9007199254740993' AS INTEGER) = index", "CAST('010' AS INTEGER) = 10"]);
    for text in ["'95%'", "''", "'NaN'", "'inf'", "'1e30'", "x", "b"] {
        assert_all('U', &[&format!("CAST({text} AS INTEGER) > 0")]);
    }
}

#[test]
fn jms_header_names_read_the_amqp_fields() {
    assert_all('T', &["JMSPriority = 4 AND JMSDeliveryMode = 'NON_PERSISTENT' AND JMSMessageID = 'ems-7'"]);
    // A durable header with priority 7; then subject `t`, correlation id `c` and creation time 9.
    let amqp = hex::decode("005370c00402415007005373c0170a404040a1017440a10163404040830000000000000009").unwrap();
    let message = Message::new("a", Origin::local("east", "ems"), amqp.into());
    let source = "JMSPriority = 7 AND JMSDeliveryMode = 'PERSISTENT' AND JMSType = 't' AND JMSCorrelationID = 'c' \
        AND JMSTimestamp = 9 AND JMSMessageID IS NULL";
    assert!(filter(source).passes(&message.fields()));
}

#[test]
fn expressions_at_the_limits_fit_a_small_stack() {
    let nested = |open: &str, close: &str, count| format!("{}b{}", open.repeat(count), close.repeat(count));
    assert_all(
        'T',
        &[&nested("(", ")", MAX_DEPTH), &nested("NOT ", "", MAX_DEPTH), &nested("b OR ", "", MAX_OPERATORS)],
    );
    assert_all('T', &[&nested("b AND (", ")", MAX_DEPTH / 2), &format!("n IN ({}5)", "'a', ".repeat(10_000))]);
    assert_all('T', &[&format!("{} = 'true'", nested("CAST(", " AS VARCHAR)", MAX_DEPTH))]);
}

#[test]
fn like_never_backtracks() {
    let message = event(&json!({"s": "a".repeat(200_000)}), "");
    for (pattern, passes) in [
        ("%a".repeat(500) + "%b%", false),
        (format!("%{}b%", "a_".repeat(100)), false),
        (format!("%{}%", "a_".repeat(100)), true),
    ] {
        assert_eq!(filter(&format!("s LIKE '{pattern}'")).passes(&message.fields()), passes);
    }
}

#[test]
fn an_expression_is_stored_as_its_text() {
    let stored = json!("a.b  != 1");
    let filter: Filter = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(filter), stored);
    assert!(serde_json::from_value::<Selector>(stored).is_err());
    assert_eq!(schemars::schema_for!(Selector).get("type"), Some(&json!("string")));
}

#[test]
fn the_manuals_examples_pass_its_record() {
    let manual = include_str!("../../docs/filters.md");
    let block = |language| manual.split(language).nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let message = event(&json!({}), block("```json\n"));
    for source in block("```sql\n").lines() {
        assert!(filter(source).passes(&message.fields()), "{source}");
    }
}

fn like_by_definition(pattern: &[char], text: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%', rest @ ..] => (0..=text.len()).any(|skipped| like_by_definition(rest, &text[skipped..])),
        [wanted, rest @ ..] => {
            text.first().is_some_and(|found| [*found, '_'].contains(wanted)) && like_by_definition(rest, &text[1..])
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn like_follows_its_definition(pattern in "[aé_%]{0,7}", text in "[aé\n]{0,9}") {
        let expected = like_by_definition(&Vec::from_iter(pattern.chars()), &Vec::from_iter(text.chars()));
        let message = event(&json!({"s": text}), "");
        prop_assert_eq!(filter(&format!("s LIKE '{pattern}'")).passes(&message.fields()), expected);
    }
}
