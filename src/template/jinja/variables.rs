//! What the names in a template stand for. Each is worked out only when it is read.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};
use serde_json::value::RawValue;

use super::Extras;
use crate::message::{self, Field, Message};
use crate::secret::Secret;

/// The keys of a message's JSON form.
const FORM_KEYS: &str = "seq id topic connection receiver source_topic labels generated_at received_at loss_gap \
                         amqp properties encoding body";

/// The library's own functions, which a field of an event must not hide.
const FUNCTIONS: [&str; 3] = ["range", "dict", "namespace"];

/// JSON that lies deeper reads as text, which bounds the library's recursion.
const DEEPEST: usize = 32;

/// The context to render with.
pub fn of(message: &Message, extras: &Extras) -> Value {
    Value::from_object(Variables { message: message.clone(), extras: extras.clone(), form: OnceLock::new() })
}

#[derive(Debug)]
struct Variables {
    message: Message,
    extras: Extras,
    form: OnceLock<Value>,
}

impl Variables {
    fn form(&self) -> &Value {
        self.form.get_or_init(|| {
            let mut json = Vec::new();
            self.message.write_json(self.extras.loss_gap, &mut json);
            from_json(str::from_utf8(&json).unwrap_or_default(), 0)
        })
    }

    fn field(&self, name: &str) -> Option<Value> {
        match self.message.fields().get(&Field::new(&[name]).ok()?) {
            message::Value::Null => None,
            message::Value::Bool(truth) => Some(truth.into()),
            message::Value::Int(number) => Some(i64::try_from(number).map_or(number.into(), Value::from)),
            message::Value::Float(number) => Some(number.into()),
            message::Value::Text(text) => Some((*text).into()),
            message::Value::Compound(json) => Some(from_json(&json.replace(['\r', '\n'], ""), 0)),
        }
    }
}

impl Object for Variables {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let secret =
            |(name, secret): (&String, &Secret)| (name.clone(), Value::from_object(SecretText(secret.clone())));
        match key.as_str()? {
            "event" => Some(self.form().clone()),
            "secrets" => Some(Value::from_pairs(self.extras.secrets.iter().map(secret))),
            "suppressed" => Some(self.extras.suppressed.into()),
            name if FUNCTIONS.contains(&name) => None,
            name if FORM_KEYS.split(' ').any(|key| key == name) => self.form().get_attr(name).ok(),
            name => self.field(name),
        }
    }
}

/// The text is on one line.
fn from_json(json: &str, depth: usize) -> Value {
    match json.as_bytes() {
        [b'{' | b'[', ..] if depth == DEEPEST => json.into(),
        [b'{' | b'[', ..] => Value::from_object(Json { text: json.into(), depth, opened: OnceLock::new() }),
        _ => serde_json::from_str(json).unwrap_or_else(|_| json.into()),
    }
}

/// An object or a list that is opened only when a member is read, and is written with its order and all its digits.
#[derive(Debug)]
pub struct Json {
    pub text: String,
    depth: usize,
    opened: OnceLock<Value>,
}

impl Json {
    fn is_list(&self) -> bool {
        self.text.starts_with('[')
    }

    fn opened(&self) -> &Value {
        let member = |json: &RawValue| from_json(json.get(), self.depth + 1);
        self.opened.get_or_init(|| {
            if self.is_list() {
                return serde_json::from_str::<Vec<_>>(&self.text)
                    .unwrap_or_default()
                    .into_iter()
                    .map(member)
                    .collect();
            }
            let members: BTreeMap<String, _> = serde_json::from_str(&self.text).unwrap_or_default();
            Value::from_pairs(members.into_iter().map(|(name, json)| (name, member(json))))
        })
    }
}

impl Object for Json {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.is_list() { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if self.is_list() && key.as_str().is_some() {
            // EMS's list of names and values reads by name, as it does in filters.
            let is_named = |member: &Value| member.get_attr("name").is_ok_and(|name| name == *key);
            return self.opened().try_iter().ok()?.find(is_named)?.get_attr("value").ok();
        }
        self.opened().as_object()?.get_value(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.opened().as_object().map_or(Enumerator::Empty, |members| members.enumerate())
    }

    fn render(self: &Arc<Self>, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// A secret. It is the operator's own text, so a URL takes it as it is.
#[derive(Debug)]
pub struct SecretText(pub Secret);

impl Object for SecretText {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.0.expose())
    }
}
