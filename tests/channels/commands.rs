//! `tapline channel`.

use serde_json::json;

use crate::rig::outline;
use crate::support::Gateway;
use crate::support::gateway::json_lines;

#[test]
fn the_commands_do_what_the_api_does() {
    let gateway = Gateway::start("");
    let run = |line: &str| gateway.cli(&["channel"].into_iter().chain(line.split(' ')).collect::<Vec<_>>());
    let value = |line| run(line).json().remove(0);
    run("create c --history 2 --max-keys 5000 --ttl 1h").ok();
    run("set c a/b?c plain").ok();
    assert_eq!(run("get c a/b?c").ok(), "\"plain\"\n");
    run("set c a/b?c -1 --if-version 0").assert_fails(1, "is at version 1");
    assert_eq!(value("set c a/b?c -1 --if-version 1")["version"], 2);
    assert_eq!(value("set c a/b?c 3 --time 2020-01-01T00:00:00+01:00")["changed"], false);
    assert_eq!(
        run("history c a/b?c").json().iter().map(|change| &change["value"]).collect::<Vec<_>>(),
        [&json!(-1), &json!("plain")]
    );
    run("set c k {broken").assert_fails(2, "not JSON");
    run("unset c ..").assert_fails(2, "cannot be");
    run("get c a/b\t?c").assert_fails(1, "has no key");
    gateway.spawn(&["channel", "set-all", "c", "--by", &["n"; 17].join(",")]).feed("{}").assert_fails(2, "16 fields");
    run("get c absent").assert_fails(1, "has no key");

    let values: String = (0..2500).map(|n| format!("{{\"n\":{n},\"big\":1234567890123456789012}}\n")).collect();
    gateway.spawn(&["channel", "set-all", "c", "--by", "n"]).feed(values).ok();
    assert_eq!(run("keys c").json().len(), 2501);
    assert_eq!(run("keys c --order newest --limit 2").json(), ["2499", "2498"]);
    let entry = "{\"key\":\"77\",\"value\":{\"n\":77,\"big\":1234567890123456789012}}\n";
    assert_eq!(run("entries c --prefix 7 --filter n=77").ok(), entry);
    run("push c last").ok();
    assert_eq!((&value("pop c")["value"], &value("shift c")["key"]), (&json!("last"), &json!("a/b?c")));
    run("unset c 0").ok();
    assert_eq!(outline(&json_lines(&run("watch c --count 2").ok())), ["set 1", "set 2"]);
    assert_eq!(value("info c"), json!({ "size": 2499, "version": 2506 }));
    assert!(run("list").ok().contains("2499"));
    run("clear c").ok();
    run("pop c").assert_fails(1, "is empty");
    run("destroy c").ok();
    assert_eq!(value("list --json"), json!([]));
}
