//! Input: an expression, then optionally a zero byte and a body.

#![no_main]

use tapline::filter::{Filter, NameWatch, Selector, Verdict};
use tapline::message::{Message, Origin, compose};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (source, body) = input.split_once('\0').unwrap_or((input, r#"{"m":{"n":"a.b"}}"#));
    let selector = source.parse::<Selector>();
    let filter = match source.parse::<Filter>() {
        Ok(filter) => filter,
        Err(error) => {
            assert!(selector.is_err(), "plain JMS is part of the language");
            return assert_eq!(error.to_string().lines().count(), 4, "a problem, a place, a caret and a hint");
        }
    };
    let properties = serde_json::json!({"s": "a%é_", "i": 7, "l": i64::MIN, "u": u64::MAX, "d": 1.5, "b": true});
    let amqp = compose::text(Some("id"), properties.as_object().unwrap(), body);
    let message = Message::new("a.b", Origin::local("east", "ems"), amqp);
    let fields = message.fields();
    let verdict = filter.judge(&fields);
    assert!(filter.explain(&fields).iter().any(|line| line.starts_with(&format!("  {verdict}: "))));
    NameWatch::new(&filter).observe(&fields);
    if let Ok(opposite) = format!("NOT ({source})").parse::<Filter>() {
        assert_eq!(opposite.passes(&fields), verdict == Verdict::False);
    }
});
