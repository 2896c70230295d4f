//! Templates: text with `{field}` in it, filled from a message.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{MAX_LENGTH, check, cut, push_token};
use crate::message::{Field, Fields, Value};

/// Any text with fields in it, such as a channel's key.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, schemars::JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Template {
    source: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Literal(String),
    Field { field: Field, keeps_dots: bool },
}

impl Template {
    /// Appends the text, with each field as one token, or as several if it was written `{field..}`.
    pub fn render(&self, fields: &Fields, out: &mut String) {
        self.render_with(fields, out, |out, value, keeps_dots| {
            let text = value.text();
            let text = &text[..text.ceil_char_boundary(4 * MAX_LENGTH)];
            if !keeps_dots {
                return push_token(out, text);
            }
            for token in text.split('.') {
                push_token(out, token);
                out.push('.');
            }
            out.pop();
        });
    }

    /// Appends the text, letting `push` write each value. It is told whether the field was written `{field..}`.
    pub fn render_with(&self, fields: &Fields, out: &mut String, mut push: impl FnMut(&mut String, &Value, bool)) {
        for part in &self.parts {
            match part {
                Part::Literal(text) => out.push_str(text),
                Part::Field { field, keeps_dots } => push(out, &fields.get(field), *keeps_dots),
            }
        }
    }

    /// The text with each value as it is, or `unknown` for one that is missing or empty.
    pub fn fill(&self, fields: &Fields) -> String {
        let mut text = String::new();
        self.render_with(fields, &mut text, |out, value, _| match &*value.text() {
            "" => push_token(out, ""),
            value => out.push_str(value),
        });
        text
    }

    /// The text, if it has no fields.
    pub fn literal(&self) -> Option<&str> {
        self.parts.iter().all(|part| matches!(part, Part::Literal(_))).then_some(&self.source)
    }

    /// The text with `stand_in` for each field.
    pub fn outline(&self, stand_in: &str) -> String {
        self.parts.iter().map(|part| if let Part::Literal(text) = part { text } else { stand_in }).collect()
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let unmatched = || format!("the template {source:?} has a brace with no partner");
        let mut parts = Vec::new();
        for (position, piece) in source.split('{').enumerate() {
            let mut literal = piece;
            if position > 0 {
                let name;
                (name, literal) = piece.split_once('}').ok_or_else(unmatched)?;
                let (name, keeps_dots) =
                    name.trim().strip_suffix("..").map_or((name.trim(), false), |name| (name, true));
                let path: Vec<_> = name.split('.').collect();
                if path.contains(&"") {
                    return Err(format!("the template {source:?} needs a name in its braces, as in {{message.name}}"));
                }
                parts.push(Part::Field { field: Field::origin_first(&path)?, keeps_dots });
            }
            if literal.contains('}') {
                return Err(unmatched());
            }
            parts.extend((!literal.is_empty()).then(|| Part::Literal(literal.into())));
        }
        Ok(Self { source: source.into(), parts })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.source)
    }
}

/// A template that gives a valid topic, outside the gateway's own, whatever the message holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Template", into = "Template")]
#[schemars(with = "String", inline)]
pub struct TopicTemplate(Template);

impl TopicTemplate {
    /// Replaces `topic` with this message's.
    pub fn render(&self, fields: &Fields, topic: &mut String) {
        topic.clear();
        self.0.render(fields, topic);
        cut(topic);
    }

    /// The token that all its topics start with.
    pub fn root(&self) -> &str {
        self.0.source.split('.').next().unwrap_or_default()
    }
}

impl TryFrom<Template> for TopicTemplate {
    type Error = String;

    fn try_from(template: Template) -> Result<Self, String> {
        let topic = Self(template);
        let Template { source, parts } = &topic.0;
        if topic.root().contains('{') {
            return Err(format!("the template {source:?} must start with a literal token, as in \"ontap.{source}\""));
        }
        if parts.iter().rev().skip(1).any(|part| matches!(part, Part::Field { keeps_dots: true, .. })) {
            return Err(format!("in the template {source:?}, only the last field can end in `..`"));
        }
        check(&topic.0.outline("…")).map_err(|fault| format!("the template {source:?} cannot be used: {fault}"))?;
        Ok(topic)
    }
}

impl From<TopicTemplate> for Template {
    fn from(topic: TopicTemplate) -> Self {
        topic.0
    }
}

impl FromStr for TopicTemplate {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        source.parse::<Template>()?.try_into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::message::sample;

    fn render(template: &str, value: &str) -> String {
        let mut topic = String::new();
        let message = sample("ontap.ems", json!({"v": value, "connection": "forged"}), "{}");
        template.parse::<TopicTemplate>().unwrap().render(&message.fields(), &mut topic);
        assert_eq!(check(&topic), Ok(()));
        topic
    }

    #[test]
    fn a_field_is_one_token_whatever_it_holds() {
        assert_eq!(render("a.{v}.b", "x.y *>#\n\u{2028}é"), "a.x_y______é.b");
        assert_eq!(render("a.{v}.{missing}", ""), "a.unknown.unknown");
        assert_eq!(render("a.{connection}-{receiver}.{topic..}", ""), "a.east-ems.ontap.ems");
        assert_eq!(render("a.{v..}", ".x..*."), "a.unknown.x.unknown._.unknown");
    }

    #[test]
    fn a_long_topic_is_cut_to_a_valid_one() {
        assert_eq!(render("a.{v}", &"é".repeat(5000)).len(), 254);
        assert_eq!(render("a.{v}.b", &"x".repeat(252)).len(), 254);
    }

    #[test]
    fn templates_that_could_give_a_bad_topic_are_refused() {
        for source in
            ["", "{v}.a", "a{v}.b", "tapline.{v}", "a.{v..}.b", "a.{", "a.}", "a.{}", "a..b", "a.*", "a.{amqp.x}"]
        {
            assert!(source.parse::<TopicTemplate>().is_err(), "{source}");
        }
    }
}
