//! A JMS selector in a source's filter set, written as rhea writes it.

use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::Cause;
use super::types::messaging::{FilterSet, Source};
use super::types::primitives::{Symbol, Value};

const KEY: &str = "jms-selector";
const CODE: u64 = 0x0000_468C_0000_0004;
const NAME: &str = "apache.org:selector-filter:string";

/// A filter set that holds one selector under this key, or under the usual one.
pub fn filter_set(key: Option<&Symbol>, selector: &str) -> FilterSet {
    let described = Described { descriptor: Descriptor::Code(CODE), value: Value::String(selector.into()) };
    [(key.cloned().unwrap_or_else(|| KEY.into()), Value::Described(described.into()))].into_iter().collect()
}

/// The source's selector, and the key that it is under.
pub fn find(source: &Source) -> Option<(&Symbol, &str)> {
    source.filter.iter().flat_map(|filters| filters.iter()).find_map(|(key, filter)| {
        let Value::Described(described) = filter else { return None };
        let is_selector = match &described.descriptor {
            Descriptor::Code(code) => *code == CODE,
            Descriptor::Name(name) => name.as_str() == NAME,
        };
        if let (true, Value::String(selector)) = (is_selector, &described.value) {
            Some((key, selector.as_str()))
        } else {
            None
        }
    })
}

/// Whether the server's answer to an attach repeats this selector. That is no proof that it applies it.
pub fn is_echoed(answer: &Source, selector: &str) -> bool {
    find(answer).is_some_and(|(_, echoed)| echoed.trim() == selector.trim())
}

/// What to add to the reason why an attach with a selector was refused. Brokers have no one condition for a selector
/// that they cannot read, so only the causes that are plainly something else go without.
pub fn advice(cause: Cause) -> &'static str {
    match cause {
        Cause::Other => " (if the `filter` is what it refuses, move that to `where`, which tapline applies itself)",
        Cause::NotFound | Cause::Unauthorized | Cause::InUse => "",
    }
}
