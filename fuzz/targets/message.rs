//! Input: the sections of an AMQP message.

#![no_main]

use serde_json::value::RawValue;
use tapline::message::{Field, Message, Origin, Sections, Value};

const NAMES: [&str; 10] = [
    "a",
    "a.a.a",
    "severity",
    "parameters.a",
    "amqp.message_id",
    "amqp.reply_to_group_id",
    "JMSPriority",
    "JMSDeliveryMode",
    "JMSMessageID",
    "JMSTimestamp",
];

libfuzzer_sys::fuzz_target!(|amqp: &[u8]| {
    if Sections::checked(amqp).is_err() {
        return;
    }
    let message = Message::new("a.b", Origin::local("east", "ems"), amqp.to_vec().into());
    let mut line = Vec::new();
    message.write_json(0, &mut line);
    assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
    serde_json::from_slice::<&RawValue>(&line).expect("the JSON form is valid");

    let fields = message.fields();
    let document = fields.document();
    assert_eq!(document.is_json(), serde_json::from_str::<&RawValue>(document.body.text()).is_ok());
    for name in NAMES {
        if let Value::Compound(json) = fields.get(&Field::new(&name.split('.').collect::<Vec<_>>()).unwrap()) {
            serde_json::from_str::<&RawValue>(&json).expect("a list or a map is valid JSON");
        }
    }
});
