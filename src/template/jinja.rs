//! Jinja templates for bodies, lines, headers and URLs, in which a message's text stays text.

mod escape;
mod variables;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};
use serde::{Deserialize, Serialize};

use crate::message::Message;
use crate::secret::Secret;
pub use escape::URL_RESERVED;

/// The most steps that one rendering takes, so that a loop over a large body ends.
const FUEL: u64 = 1_000_000;

const NAME: &str = "template";

#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", inline)]
pub struct Jinja(Arc<Compiled>);

struct Compiled {
    source: String,
    environment: Environment<'static>,
}

/// What a template can read besides the message.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    pub secrets: BTreeMap<String, Secret>,
    pub loss_gap: u64,
    /// How many like messages were held back since the last one that was sent.
    pub suppressed: u64,
}

impl Jinja {
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Each value is JSON, or is escaped if it stands inside a JSON string.
    pub fn render_json(&self, message: &Message, extras: &Extras) -> Result<String, String> {
        self.render(message, extras).map(|marked| escape::json(&marked))
    }

    /// Each value is plain text on one line.
    pub fn render_header(&self, message: &Message, extras: &Extras) -> Result<String, String> {
        self.render(message, extras).map(|marked| escape::header(&marked))
    }

    /// Each value from the message is percent-encoded.
    pub fn render_url(&self, message: &Message, extras: &Extras) -> Result<String, String> {
        self.render(message, extras).map(|marked| escape::url(&marked))
    }

    fn render(&self, message: &Message, extras: &Extras) -> Result<String, String> {
        let template = self.0.environment.get_template(NAME).map_err(|error| explain(&error))?;
        template.render(variables::of(message, extras)).map_err(|error| {
            let hide = |text: String, secret: &Secret| text.replace(secret.expose(), "[secret]");
            format!("the template failed: {}", extras.secrets.values().fold(explain(&error), hide))
        })
    }

    /// The text up to the first tag that is not just a secret, and whether there is no such tag.
    pub fn fixed_start(&self, extras: &Extras) -> (String, bool) {
        let (mut start, mut rest) = (String::new(), self.source());
        while let Some(tag) = ["{{", "{%", "{#"].iter().filter_map(|opening| rest.find(opening)).min() {
            start.push_str(&rest[..tag]);
            let secret = rest[tag..]
                .strip_prefix("{{")
                .and_then(|tag| tag.split_once("}}"))
                .and_then(|(name, after)| Some((extras.secrets.get(name.trim().strip_prefix("secrets.")?)?, after)));
            let Some((secret, after)) = secret else { return (start, false) };
            start.push_str(secret.expose());
            rest = after;
        }
        (start + rest, true)
    }

    /// The names of the secrets that it reads.
    pub fn secrets(&self) -> Vec<String> {
        let names = self.0.environment.get_template(NAME).map(|template| template.undeclared_variables(true));
        names.iter().flatten().filter_map(|name| name.strip_prefix("secrets.")).map(Into::into).collect()
    }
}

/// Without the template's text, which may hold a secret.
fn explain(error: &minijinja::Error) -> String {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    let line = error.line().map(|line| format!(" (line {line})")).unwrap_or_default();
    format!("{}{detail}{line}", error.kind())
}

impl TryFrom<String> for Jinja {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let mut environment = Environment::new();
        environment.set_fuel(Some(FUEL));
        environment.set_undefined_behavior(UndefinedBehavior::Chainable);
        environment.set_auto_escape_callback(|_| AutoEscape::Json);
        environment.set_formatter(escape::mark);
        // These would mark a value as escaped for one place, wherever it stands. Escaping is done already.
        for name in ["tojson", "escape", "e"] {
            environment.add_filter(name, |value: Value| value);
        }
        environment.add_filter("unix_time", |time: &str| {
            time.parse().ok().map(|time: jiff::Timestamp| time.as_millisecond() as f64 / 1000.0)
        });
        environment.remove_global("debug");
        environment.add_template_owned(NAME, source.clone()).map_err(|error| explain(&error))?;
        Ok(Self(Arc::new(Compiled { source, environment })))
    }
}

impl From<Jinja> for String {
    fn from(template: Jinja) -> Self {
        template.source().into()
    }
}

impl PartialEq for Jinja {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

/// A URL or a header may have a secret written into it.
impl fmt::Debug for Jinja {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("[template]")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::message::sample;

    const AWKWARD: &str = "a\", \"x\": \"\\\n\u{1}\u{2}é/{{ secrets.key }}";

    fn render(how: fn(&Jinja, &Message, &Extras) -> Result<String, String>, source: &str) -> String {
        let body = r#"{"z": 123456789012345678901234567890, "message": {"name": "a.b", "severity": "alert"},
            "parameters": [{"name": "volume", "value": "v1"}], "topic": "forged", "secrets": {"key": "forged"}}"#;
        let message = sample("a.b", json!({"v": AWKWARD, "dots": ".."}), body);
        let extras = Extras { secrets: [("key".into(), Secret::new("s/\"1"))].into(), ..Extras::default() };
        how(&source.to_owned().try_into().unwrap(), &message, &extras).unwrap()
    }

    fn json(source: &str) -> serde_json::Value {
        let text = render(Jinja::render_json, source);
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{source} gave {text}: {error}"))
    }

    #[test]
    fn a_value_stays_one_value_inside_quotes_and_outside() {
        for tag in ["{{ v }}", "{{ v | tojson }}", "{{ v | e }}", "{{ v ~ '' }}", "{{ [v] | join(',') }}"] {
            assert_eq!(json(&format!(r#"["\"", {tag}, "<{tag}>"]"#)), json!(["\"", AWKWARD, format!("<{AWKWARD}>")]));
        }
        assert_eq!(json(r#"{% set s %}<{{ v }}>{% endset %}"{{ s }}""#), format!("<{AWKWARD}>"));
        assert_eq!(json(r#"{% macro m(x) %}[{{ x }}]{% endmacro %}{{ m(v) }}"#), json!([AWKWARD]));
        assert_eq!(json(r#"[{{ no.such }}, "{{ no.such }}", "{{ [1, 'a'] }}"]"#), json!([null, "", "[1,\"a\"]"]));
    }

    #[test]
    fn names_resolve_as_in_filters_but_an_event_cannot_forge_the_gateways() {
        let names = "[{{severity}}, {{message.name}}, {{parameters.volume}}, {{body.parameters[0].value}}, \
                     {{topic}}, {{event.connection}}, {{secrets.key}}, {{range(2) | length}}]";
        assert_eq!(json(names), json!(["alert", "a.b", "v1", "v1", "a.b", "east", "s/\"1", 2]));
        assert!(render(Jinja::render_json, "{{ event }}").contains(r#""z": 123456789012345678901234567890,"#));
    }

    #[test]
    fn a_value_cannot_leave_its_place_in_a_url_or_a_header() {
        let url = render(Jinja::render_url, "/{{ dots }}/{{ v[:3] }}/{{ topic }}?k={{ secrets.key }}");
        assert_eq!(url, "/__/a%22%2C/a.b?k=s/\"1");
        assert_eq!(render(Jinja::render_header, "{{ secrets.key }} {{ v[9:14] }}"), "s/\"1 \"\\   ");
    }
}
