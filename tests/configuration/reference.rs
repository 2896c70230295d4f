//! Keeps the tables of `docs/configuration.md` in step with the settings' doc comments and defaults.

use serde_json::Value;

const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --test configuration -->\n";

/// The headings of the settings' types, in the page's order. A type that is not here follows under its own name.
const HEADINGS: &[(&str, &str)] = &[
    ("Credentials", "[credentials.NAME]"),
    ("Connection", "[[connection]]"),
    ("Tls", "tls"),
    ("Receiver", "[[receiver]]"),
    ("Envelope", "receiver.envelope"),
    ("Defaults", "[defaults]"),
    ("Fabric", "[fabric]"),
    ("Http", "[http]"),
    ("HttpTls", "http.tls"),
    ("User", "[[user]]"),
    ("Log", "[log]"),
    ("Output", "[[output]]"),
    ("AmqpOutput", "kind = \"amqp\""),
    ("WebhookOutput", "kind = \"webhook\""),
    ("Suppress", "output.suppress"),
    ("NamedSecret", "output.secrets.NAME"),
    ("FileOutput", "kind = \"file\""),
    ("ElasticsearchOutput", "kind = \"elasticsearch\""),
    ("Channel", "[[channel]]"),
    ("ChannelRule", "[[channel.rule]]"),
    ("ChannelMirror", "channel.mirror"),
];

fn table(heading: &str, schema: &Value) -> String {
    let words = |schema: &Value| {
        schema["description"].as_str().unwrap_or_else(|| panic!("{heading}: {schema}")).replace('\n', " ")
    };
    let row = |(key, schema): (&String, &Value)| {
        let default = match &schema["default"] {
            Value::Null | Value::Object(_) => String::new(),
            empty if empty == "" || empty.as_array().is_some_and(Vec::is_empty) => String::new(),
            value => format!(
                "`{}`",
                value.as_str().filter(|text| text.parse::<u64>().is_ok()).map_or(value.to_string(), Into::into)
            ),
        };
        format!("| `{key}` | {default} | {} |\n", words(schema).replace('|', "\\|"))
    };
    let rows: String = schema["properties"].as_object().unwrap().iter().map(row).collect();
    format!("\n## {heading}\n\n{}\n\n| key | default | |\n|---|---|---|\n{rows}", words(schema))
}

#[test]
fn the_reference_is_in_step_with_the_code() {
    let schema = schemars::schema_for!(tapline::config::Config).to_value();
    let mut types: Vec<_> =
        schema["$defs"].as_object().unwrap().iter().filter(|(_, kind)| kind["properties"].is_object()).collect();
    types.sort_by_key(|(name, _)| HEADINGS.iter().position(|(known, _)| known == name).unwrap_or(usize::MAX));
    let heading = |name: &str| {
        format!("`{}`", HEADINGS.iter().find(|(known, _)| *known == name).map_or(name, |(_, heading)| heading))
    };
    let tables: String = types.into_iter().map(|(name, kind)| table(&heading(name), kind)).collect();

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let wanted = format!("{}{MARK}{}{tables}", page.split_once(MARK).unwrap().0, table("The top level", &schema));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(page == wanted, "docs/configuration.md is out of date; run this test with UPDATE_DOCS=1");
}
