//! A server's processes, which end with the test program even if it is killed or keeps them in a static.
#![allow(dead_code, reason = "each test program uses its own part")]

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::Value;

use crate::support::PATIENCE;
use crate::support::gateway::send;

/// Runs a script in a process group of its own, until standard input closes. Then removes the folder, if told to.
const WARDEN: &str = r#"set -m; bash -c "$1" </dev/null >>"$0/log" 2>&1 & read -r word; kill -9 -- -$!; wait
    [ "$word" = keep ] || rm -rf "$0""#;

pub struct Service {
    warden: Child,
    pub dir: PathBuf,
}

impl Service {
    pub fn start(dir: &Path, script: &str) -> Self {
        let mut command = Command::new("bash");
        command.args(["-c", WARDEN]).arg(dir).arg(script).current_dir(dir).process_group(0);
        let warden = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        Self { warden, dir: dir.into() }
    }

    /// Waits until it has started, which takes minutes on a busy machine.
    pub fn await_start(&self, is_ready: impl Fn() -> bool) {
        let start = Instant::now();
        while !is_ready() {
            let log = || std::fs::read_to_string(self.dir.join("log")).unwrap_or_default();
            assert!(start.elapsed() < Duration::from_secs(400), "a server did not start: {}", log());
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// `kill -9`, leaving its folder as it is.
    pub fn crash(&mut self) {
        std::io::Write::write_all(self.warden.stdin.as_mut().unwrap(), b"keep\n").unwrap();
        self.warden.wait().unwrap();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.warden.wait();
    }
}

/// A name that no other test uses on a shared server.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The reply to a JSON request, if it was a success.
pub fn call(method: Method, url: &str, body: Value) -> Option<Value> {
    let tls = tapline::tls::client_config(&Default::default()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls).timeout(PATIENCE);
    let request = client.build().unwrap().request(method, url);
    let (status, text) = send(if body.is_null() { request } else { request.json(&body) });
    (200..300).contains(&status).then(|| serde_json::from_str(&text).unwrap_or_default())
}
