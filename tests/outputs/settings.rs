//! Mistakes in `[[output]]`.

use tapline::config::Config;

fn load(output: &str) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("tapline.toml"), format!("[[output]]\nname = 'out'\n{output}")).unwrap();
    Config::load(&dir.path().join("tapline.toml")).map_err(|mistakes| mistakes.to_string())
}

#[test]
fn each_mistake_names_its_key_and_its_remedy() {
    let hook = |rest: &str| format!("kind = 'webhook'\nurl = 'https://example.com/'\n{rest}");
    let file = |rest: &str| format!("kind = 'file'\ndir = 'logs'\n{rest}");
    let search = |rest: &str| format!("kind = 'elasticsearch'\nurl = 'https://example.com/'\n{rest}");
    for (output, wanted) in [
        ("".into(), "kind: is missing"),
        ("kind = 'kafka'".into(), "kind: \"kafka\" is not one of amqp, webhook, file, elasticsearch"),
        (file("topic = 'a'"), "did you mean `topics`?"),
        (file("fileName = 'a'"), "did you mean `file_name`?"),
        (file("url = 'a'"), "url: is not a known key of this kind of output"),
        (file("topics = []"), "topics: is empty"),
        (file("batch = 0"), "batch: must be from 1"),
        (file("from = 'yesterday'"), "from: "),
        (file("file_name = '../a'"), "file_name: must be a plain name"),
        (file("file_name = 'a'\ndelete_after = '1d'"), "delete_after: needs a date"),
        (file("line = '{{ topic }} {{ seq }}'"), "line: does not give JSON"),
        (
            file(&format!("[[output]]\nname = 'b'\n{}", file("file_name = '{topic}-%Y-%m-%d.jsonl'"))),
            "the output \"out\"",
        ),
        ("kind = 'amqp'\nurl = 'amqp://example.com'".into(), "address: is missing"),
        ("kind = 'amqp'\naddress = 'a'\nurl = 'amqp://example.com/vhost'".into(), "`virtual_host`"),
        ("kind = 'amqp'\naddress = 'a'\nurl = 'amqp://a:hunter2@example.com'".into(), "use `credentials`"),
        ("kind = 'webhook'\nurl = 'https://a:hunter2@example.com'".into(), "use `credentials`"),
        ("kind = 'webhook'\nurl = 'example.com/hunter2'".into(), "url: is not a URL"),
        ("kind = 'webhook'\nurl = 'https://example.com/hunter2{{'".into(), "url: syntax error"),
        ("kind = 'webhook'\nurl = 'https://{{ node }}.example.com/'".into(), "only after the host"),
        ("kind = 'webhook'\nurl = 'https://example.com{{ node }}/'".into(), "only after the host"),
        (hook("body = '{\"a\": {{ a }}'"), "body: does not give JSON"),
        (hook("body = '{{ topic | uper }}'"), "unknown filter"),
        (hook("headers.A = '{{ secrets.token }}'"), "there is no secret named \"token\""),
        (hook("headers.'a b' = 'c'"), "is not a header's name"),
        (hook("secrets.token.env = 'TAPLINE_TEST_NOT_SET'"), "secrets.token: the environment variable"),
        (hook("secrets.token = 'hunter2'"), "secrets.token: must be a table"),
        (hook("suppress.key = '{a}'"), "suppress.window: is missing"),
        (hook("credentials = 'none'"), "there is no [credentials.NAME] table"),
        (search("index = 'Events'"), "index: must be in lower case"),
        (search("fields.message = 'a'"), "is a field that tapline writes"),
        (search("fields = { a = 'x', 'a.b' = 'y' }"), "both a value and fields"),
    ] {
        let error = load(&output).err().unwrap_or_else(|| panic!("no mistake was found in {output}"));
        assert!(error.contains(wanted) && error.contains("has 1 mistake:") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn file_outputs_whose_names_differ_can_share_a_folder() {
    let config = load("kind = 'file'\ndir = 'logs'\n[[output]]\nname = 'out-2'\nkind = 'file'\ndir = 'logs'").unwrap();
    assert_eq!(config.outputs.len(), 2);
}

#[test]
fn a_secret_in_a_url_or_a_header_does_not_show_in_debug() {
    let config = load("kind = 'webhook'\nurl = 'https://example.com/hunter2'\nheaders.Key = 'hunter2'").unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
}
