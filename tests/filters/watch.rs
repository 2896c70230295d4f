//! The warning for names that never resolve.

use serde_json::json;
use tapline::filter::NameWatch;

use crate::{event, filter};

/// Each warning, with the number of the event that drew it. Event `n` has the property `n` and the body `{"n": n}`.
fn warnings(source: &str, events: u32) -> Vec<(u32, String)> {
    let mut watch = NameWatch::new(&filter(source));
    let mut observe = |n| watch.observe(&event(&json!({"n": n}), &json!({"n": n}).to_string()).fields());
    (1..=events).filter_map(|n| Some((n, observe(n)?))).collect()
}

#[test]
fn misspelt_names_draw_one_warning_early() {
    let [(at, warning)] = &warnings("body.n > 0 AND (sevrity = 'a' OR mesage.name = 'b')", 3000)[..] else { panic!() };
    assert_eq!(*at, 20);
    assert!(warning.contains("for `sevrity` or `mesage.name`;"), "{warning}");
}

#[test]
fn a_name_counts_only_when_the_filter_asks_for_it() {
    assert_eq!(warnings("n < 0 AND typo = 1", 3000), []);
    assert_eq!(warnings("n = 30 AND (typo = 1 OR typo = 2 OR typo = 3)", 100), []);
    assert_eq!(warnings("n > 30 AND typo = 1", 100)[0].0, 33);
    assert_eq!(warnings("n > 2000 AND typo = 1", 3000).len(), 1);
}

#[test]
fn one_value_clears_a_name_for_good() {
    let mut watch = NameWatch::new(&filter("rare = 1"));
    for n in 0..100 {
        let properties = if n == 15 { json!({"rare": 2}) } else { json!({}) };
        assert_eq!(watch.observe(&event(&properties, "").fields()), None);
    }
    assert_eq!(watch.finish(), None);
}
