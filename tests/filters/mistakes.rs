//! Expressions that are refused, and what their authors are told.

use tapline::filter::{Filter, MAX_DEPTH, MAX_LENGTH, MAX_OPERATORS, Selector};

use crate::filter;

#[track_caller]
fn refusal(source: &str) -> String {
    source.parse::<Filter>().expect_err(source).to_string()
}

/// The text above the carets.
fn marked(error: &str) -> String {
    let lines: Vec<_> = error.lines().collect();
    lines[1].chars().zip(lines[2].chars()).filter(|(_, mark)| *mark == '^').map(|(character, _)| character).collect()
}

#[test]
fn an_error_shows_its_place_on_its_own_line() {
    let expected = "`==` is not an operator\n     AND é == 'alert'\n           ^^\n  hint: compare with a single `=`";
    assert_eq!(refusal("a = 1\r\n\tAND é == 'alert'\r\nAND b"), expected);
}

#[test]
fn common_mistakes_get_a_caret_and_a_hint() {
    for (source, place, hint) in [
        (r#"severity = "alert""#, r#""alert""#, "single quotes: 'alert'"),
        (r#"name IN ('a', "b")"#, r#""b""#, "single quotes: 'b'"),
        (r#"name LIKE "LUN.%""#, r#""LUN.%""#, "single quotes: 'LUN.%'"),
        ("severity = alert", "alert", "single quotes: 'alert'"),
        ("severity IN (alert, error)", "alert", "single quotes: 'alert'"),
        ("name LIKE LUN.%", "LUN.", "single quotes"),
        ("text = disk failed", "failed", "single quotes"),
        ("a = ‘x’", "‘", "plain single quotes"),
        ("a = 'x", "'", "close it"),
        ("a && b", "&&", "AND"),
        ("!a", "!", "NOT"),
        ("a = NULL", "NULL", "IS NULL"),
        ("a IS 5", "5", "IS takes NULL"),
        ("a IN 'x'", "'x'", "parentheses"),
        ("a IN ('x' 'y')", "'y'", "comma"),
        ("a IN ('x',)", ")", "belongs here"),
        ("a BETWEEN 1 OR 2", "OR", "BETWEEN low AND high"),
        ("a > '90'", "'90'", "CAST(name AS INTEGER)"),
        ("1 < a < 5", "1", "1 < a AND a < 5"),
        ("a = 'x' OR 'y'", "'y'", "IN ("),
        ("upper(a) = 'X'", "(", "no functions"),
        ("CAST(a AS DATE) > 1", "DATE", "INTEGER, DOUBLE and VARCHAR"),
        ("CAST(a) > 1", ")", "CAST(name AS INTEGER)"),
        ("a LIKE 'x' ESCAPE 'ab'", "'ab'", "ESCAPE"),
        ("a = 1)", ")", "no `(`"),
        ("(a = 1", "", "missing `)`"),
        ("a = 1 AND", "", "belongs here"),
        ("a = 1 b = 2", "b", "AND or OR"),
        ("a = 08", "08", "octal"),
        ("amqp.subjekt = 'x'", "amqp.subjekt", "body.amqp"),
        ("", "", "leave the filter out"),
    ] {
        let error = refusal(source);
        assert_eq!(marked(&error), place, "{error}");
        assert!(error.lines().last().unwrap().contains(hint), "{error}");
    }
}

#[test]
fn nothing_else_of_sql_gets_through() {
    let sources = "a = 1; b|a /* c */ = 1|a = 1 -- 'c'|a IN (SELECT b)|a IN ()|a IN (b)|a IN (TRUE)|a IN (1 + 1)|a IS TRUE|\
        a NOT NULL|a ILIKE 'x'|a XOR b|a <=> 1|a::int = 1|(a, b) = (1, 2)|a = 'x' 'y'|a = N'x'|a = X'1F'|a = ?|\
        DATE '2027-01-02' = a|CASE WHEN a THEN b END|a = ANY (b)|AND 'x'|AND = 1|a = in|escape|NOT|a = NOT b|a AS INT|\
        CAST(a AS INTEGER(5)) = 1|CAST(a AS INT)|a LIKE b|a LIKE 5|a LIKE 'x' ESCAPE ''|a + 1|TRUE > FALSE|a = 1 = b|\
        a = 1e|a = 1_|a = 0x|a = 1.2.3|a = 1e999|a = 18446744073709551616|a = -9223372036854775809|a..b|()|a IS NULL IS NULL";
    for source in sources.split('|') {
        assert_eq!(refusal(source).lines().count(), 4, "{source}");
    }
}

#[test]
fn a_receivers_filter_points_extensions_to_where() {
    for (source, place) in [
        (r#"a."x-y" = 1"#, r#"a."x-y""#),
        ("a != 1", "!="),
        ("CAST(a AS INTEGER) > 1", "CAST"),
        ("a = 9223372036854775808", "9223372036854775808"),
    ] {
        filter(source);
        let error = source.parse::<Selector>().unwrap_err().to_string();
        assert_eq!(marked(&error), place, "{error}");
        assert!(error.contains("`where`"), "{error}");
    }
}

#[test]
fn a_receivers_filter_takes_what_qpidd_takes() {
    for source in ["message.name = 'x'", r#""x-y" = 1"#, "a IN ('x', 2)", "a + 1 IS NULL", "NOT amqp.redelivered"] {
        assert_eq!(source.parse::<Selector>().unwrap().to_string(), source);
    }
}

#[test]
fn input_past_a_limit_gets_a_short_refusal() {
    for (source, limit) in [
        ("a OR ".repeat(100_000) + "a", MAX_LENGTH),
        ("a OR ".repeat(MAX_OPERATORS + 1) + "a", MAX_OPERATORS),
        ("(".repeat(MAX_DEPTH + 1) + "a" + &")".repeat(MAX_DEPTH + 1), MAX_DEPTH),
        ("(".repeat(MAX_LENGTH), MAX_DEPTH),
        ("a IN ".to_owned() + &"(".repeat(10_000), MAX_DEPTH),
        ("a IN (".repeat(1000), MAX_DEPTH),
        ("NOT (".repeat(1000), MAX_DEPTH),
        ("CAST(".repeat(1000), MAX_DEPTH),
        ("CAST((".repeat(9) + "a" + &format!(") AS INT){} > 0", "+1".repeat(50)).repeat(9), MAX_DEPTH),
        ("-".repeat(1000) + "1 = a", MAX_DEPTH),
        ("1+".repeat(MAX_OPERATORS - 1) + "1 = a", MAX_DEPTH),
        (format!("a LIKE '%{}%'", "_".repeat(5000)), 4096),
    ] {
        let error = refusal(&source);
        assert!(error.lines().next().unwrap().contains(&limit.to_string()) && error.len() < 500, "{error}");
    }
}

#[test]
fn a_mistake_deep_inside_is_found_without_retries() {
    for opening in ["NOT (", "CAST(", "a IN (", "("] {
        assert_eq!(marked(&refusal(&(opening.repeat(30) + "a, = 1"))).len(), 1);
    }
}
