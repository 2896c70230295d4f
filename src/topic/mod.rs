//! Topics, the patterns that select them, and the templates that make them.

mod pattern;
mod template;

use crate::message::envelope;
pub use pattern::Pattern;
pub use template::{Template, TopicTemplate};

/// The longest topic, in bytes.
pub const MAX_LENGTH: usize = 255;

/// The first token of the topics that only the gateway writes.
pub const RESERVED: &str = "tapline";

fn is_token_char(character: char) -> bool {
    !(matches!(character, '.' | '*' | '>' | '#') || character.is_whitespace() || character.is_control())
}

fn check_token(token: &str) -> Result<(), String> {
    match token.chars().find(|&character| !is_token_char(character)) {
        _ if token.is_empty() => Err("has an empty token".into()),
        Some(character) => Err(format!("has {character:?} inside a token")),
        None => Ok(()),
    }
}

pub fn is_reserved(topic: &str) -> bool {
    topic.strip_prefix(RESERVED).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Checks a topic that a user wants to publish on.
pub fn check(topic: &str) -> Result<(), String> {
    if topic.len() > MAX_LENGTH {
        return Err(format!("the topic has {} bytes, and the limit is {MAX_LENGTH}", topic.len()));
    }
    if is_reserved(topic) {
        return Err(format!("topics under `{RESERVED}.` are the gateway's own"));
    }
    topic.split('.').try_for_each(check_token).map_err(|fault| format!("the topic {topic:?} {fault}"))
}

/// Appends any text as exactly one token.
pub fn push_token(out: &mut String, text: &str) {
    if text.is_empty() {
        out.push_str("unknown");
    } else if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_') {
        out.push_str(text);
    } else {
        out.extend(text.chars().map(|character| if is_token_char(character) { character } else { '_' }));
    }
}

/// The topic that has each of these texts as one token.
pub fn join<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let mut topic = String::new();
    for text in texts {
        push_token(&mut topic, text);
        topic.push('.');
    }
    cut(&mut topic);
    topic
}

fn cut(topic: &mut String) {
    topic.truncate(topic.floor_char_boundary(MAX_LENGTH));
    if topic.ends_with('.') {
        topic.pop();
    }
}

/// The topic that the context of a context/event envelope stands for.
pub fn of_envelope(json: &[u8]) -> Result<String, String> {
    #[derive(serde::Deserialize)]
    struct Envelope {
        context: serde_json::Map<String, serde_json::Value>,
    }
    let Envelope { context } =
        serde_json::from_slice(json).map_err(|_| "with no topic, a message needs a \"context\" object")?;
    let mut values = <[String; 5]>::default();
    for (key, value) in envelope::CONTEXT_KEYS.into_iter().zip(&mut values) {
        let given =
            context.get(key).filter(|given| !given.is_null()).ok_or_else(|| format!("the context has no {key:?}"))?;
        *value = given.as_str().map_or_else(|| given.to_string(), Into::into);
    }
    Ok(join(envelope::context(values).iter().map(String::as_str)))
}
