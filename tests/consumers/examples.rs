//! Runs each example in `docs/consuming.md`.

use std::process::Command;

use crate::support::*;

/// Runs the page's code blocks in this language. Each must print the stored event's name.
fn run_examples(language: &str, program: impl Fn() -> Command) {
    let page = include_str!("../../docs/consuming.md");
    let blocks: Vec<_> =
        page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!blocks.is_empty());
    for code in blocks {
        let gateway =
            Gateway::start("[[user]]\nname = 'app'\npassword = 'app-secret'\nread = 'ontap.>'\nwrite = 'ontap.>'");
        let binaries = std::path::Path::new(gateway::BINARY).parent().unwrap().display();
        let mut command = program();
        command.arg(code.replace("127.0.0.1:9470", &format!("127.0.0.1:{}", gateway.port)));
        command.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
        command
            .env("TAPLINE_CONFIG", gateway.path("tapline.toml"))
            .env("APP_PASSWORD", "app-secret")
            .env("no_proxy", "*");
        gateway.publish("ontap.east.alert", [3]);
        let mut example = Process::spawn(&mut command);
        until("the example to end", || {
            gateway.publish("ontap.east.alert", [3]);
            example.child.try_wait().unwrap().is_some()
        });
        assert!(example.finish().ok().contains("monitor.volume.full"), "{code}");
    }
}

fn interpreter(program: &std::path::Path, flags: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(flags).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

#[test]
fn in_shell() {
    let Some(_) = needs::program("curl") else { return };
    run_examples("sh", || interpreter("sh".as_ref(), &["-ec"]));
}

#[test]
fn in_javascript() {
    let Some(node) = node::script("") else { return };
    run_examples("js", || interpreter(node.get_program().as_ref(), &["--input-type=module", "-e"]));
}

#[test]
fn in_python() {
    let Some(python) = needs::program("tapline-python") else { return };
    run_examples("python", || interpreter(&python, &["-c"]));
}
