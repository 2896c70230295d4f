//! Input: a template, a newline, then the sections of an AMQP message or else a body.

#![no_main]

use tapline::message::{Message, Origin, Sections};
use tapline::topic::{self, Pattern, TopicTemplate};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let source = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let content = parts.next().unwrap_or_default();

    if let Ok(pattern) = source.parse::<Pattern>() {
        assert_eq!(pattern.to_string().parse().as_ref(), Ok(&pattern));
        assert!(pattern.covers(&pattern));
    }

    let Ok(template) = source.parse::<TopicTemplate>() else { return };
    let origin = Origin::local("east", "ems");
    let message = match Sections::checked(content) {
        Ok(_) => Message::new("a.b", origin, content.to_vec().into()),
        Err(_) => Message::from_json("a.b", origin, &String::from_utf8_lossy(content)),
    };
    let mut topic = String::new();
    template.render(&message.fields(), &mut topic);
    assert_eq!(topic::check(&topic), Ok(()));
    assert!(topic.parse::<Pattern>().is_ok_and(|pattern| pattern.matches(&topic)));
});
