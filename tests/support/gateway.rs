//! The real binary: a gateway in a scratch folder, and commands against it.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{PASSWORD, RUNTIME, until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tapline");

/// A child process whose output is gathered. It is killed on drop, and a failing test shows its log.
pub struct Process {
    pub child: Child,
    streams: [Arc<Mutex<Vec<u8>>>; 2],
    readers: Vec<JoinHandle<()>>,
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let streams: [Arc<Mutex<Vec<u8>>>; 2] = Default::default();
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        let gather = |(mut pipe, stream): (Box<dyn Read + Send>, Arc<Mutex<Vec<u8>>>)| {
            std::thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                    stream.lock().extend_from_slice(&buffer[..count]);
                }
            })
        };
        Self { readers: pipes.into_iter().zip(streams.clone()).map(gather).collect(), child, streams }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.streams[0].lock()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.streams[1].lock()).into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Gives it this input, closes that, and waits for its end.
    pub fn feed(mut self, input: impl AsRef<[u8]>) -> Output {
        _ = self.child.stdin.take().unwrap().write_all(input.as_ref());
        until("a process to end", || self.child.try_wait().unwrap().is_some());
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        Output { code: self.child.wait().unwrap().code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    pub fn finish(self) -> Output {
        self.feed("")
    }

    /// A figure in kB from `/proc/PID/status`, such as `VmHWM`, in megabytes.
    pub fn megabytes(&self, figure: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once(figure).unwrap().1.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.stderr();
            eprintln!("--- a process said:\n{}", &log[log.ceil_char_boundary(log.len().saturating_sub(4000))..]);
        } else if let Some((_, panic)) = self.stderr().split_once("panicked at") {
            panic!("a process panicked at{panic:.2000}");
        }
    }
}

impl Output {
    /// Its standard output, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Vec<Value> {
        json_lines(&self.ok())
    }

    #[track_caller]
    pub fn assert_fails(&self, code: i32, words: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(words), "wanted exit {code} and {words:?}: {self:?}");
    }
}

pub struct Gateway {
    pub process: Option<Process>,
    pub dir: tempfile::TempDir,
    /// For the gateway and for commands. `CLUSTER_PASSWORD` is set to begin with.
    pub env: Vec<(String, String)>,
    /// Chosen by the first start, and kept.
    pub port: u16,
}

impl Gateway {
    /// Writes `tapline.toml` and starts nothing. The text needs no `data_dir` or `listen`.
    pub fn new(config: &str) -> Self {
        let env = vec![("CLUSTER_PASSWORD".into(), PASSWORD.into())];
        let gateway = Self { process: None, dir: tempfile::tempdir().unwrap(), env, port: 0 };
        gateway.configure(config);
        gateway
    }

    pub fn start(config: &str) -> Self {
        let mut gateway = Self::new(config);
        gateway.run();
        gateway
    }

    pub fn configure(&self, config: &str) {
        std::fs::write(self.path("tapline.toml"), config).unwrap();
    }

    /// A path beside the configuration. The data is under `tapline-data`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// `TAPLINE_BIN` names another build to run, such as a release one.
    pub fn command(&self, args: &[&str]) -> Command {
        let binary = std::env::var_os("TAPLINE_BIN").map(|other| std::path::absolute(other).unwrap());
        let mut command = Command::new(binary.unwrap_or(BINARY.into()));
        command.args(args).current_dir(&self.dir).env_remove("RUST_LOG").envs(self.env.clone());
        command
    }

    /// Starts it, or starts it again, and waits until it listens.
    pub fn run(&mut self) {
        self.run_as(self.command(&["run", "--listen", &format!("127.0.0.1:{}", self.port)]));
    }

    pub fn run_as(&mut self, mut command: Command) {
        let address = self.path("tapline-data/address");
        _ = std::fs::remove_file(&address);
        let process = self.process.insert(Process::spawn(&mut command));
        until("the gateway to listen", || {
            assert!(process.child.try_wait().unwrap().is_none(), "the gateway exited");
            let port = std::fs::read_to_string(&address).ok().and_then(|text| text.rsplit(':').next()?.parse().ok());
            port.map(|port| self.port = port).is_some()
        });
    }

    /// Stops it with SIGTERM, checks that it exits 0, and returns its log.
    pub fn stop(&mut self) -> String {
        let process = self.process.take().unwrap();
        process.signal(Signal::TERM);
        let output = process.finish();
        assert_eq!(output.code, Some(0), "{}", output.stderr);
        output.stderr
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    pub fn log(&self) -> String {
        self.process().stderr()
    }

    pub fn token(&self) -> String {
        std::fs::read_to_string(self.path("tapline-data/admin.token")).unwrap().trim().into()
    }

    /// Starts a command against it.
    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args))
    }

    pub fn cli(&self, args: &[&str]) -> Output {
        self.spawn(args).finish()
    }

    /// Runs a command, given as words, that must succeed.
    #[track_caller]
    pub fn order(&self, words: &str) -> String {
        self.cli(&words.split(' ').collect::<Vec<_>>()).ok()
    }

    /// Publishes these events' bodies with `tapline pub`.
    pub fn publish(&self, topic: &str, indexes: impl IntoIterator<Item = u64>) {
        self.spawn(&["pub", topic])
            .feed(indexes.into_iter().map(|index| super::events::body(index) + "\n").collect::<String>())
            .ok();
    }

    pub fn replay(&self, pattern: &str) -> Vec<Value> {
        self.cli(&["replay", pattern]).json()
    }

    /// A request with no login yet, for [`send`].
    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let settings = tapline::config::Tls { verify: false, ..Default::default() };
        let client =
            reqwest::Client::builder().tls_backend_preconfigured(tapline::tls::client_config(&settings).unwrap());
        let url = format!("http://127.0.0.1:{}{path}", self.port);
        client.no_proxy().timeout(super::PATIENCE).build().unwrap().request(method.parse().unwrap(), url)
    }

    /// The status code and body of a request with the admin token.
    pub fn api(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        send(self.request(method, path).bearer_auth(self.token()).body(body.to_owned()))
    }

    /// The same with no login.
    pub fn get(&self, path: &str) -> (u16, String) {
        send(self.request("GET", path))
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.api("GET", "/api/status", "").1).unwrap()
    }

    /// The status of the first connection's receiver of this name.
    pub fn receiver(&self, name: &str) -> Value {
        let receivers = self.status()["connections"][0]["receivers"].take();
        receivers.as_array().unwrap().iter().find(|receiver| receiver["name"] == name).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn until_state(&self, receiver: &str, state: &str) {
        until(&format!("{receiver} to be {state}"), || self.receiver(receiver)["state"] == state);
    }

    pub fn is_ready(&self) -> bool {
        self.get("/readyz?scope=all").0 == 200
    }

    #[track_caller]
    pub fn ready(&self) {
        until("readiness", || self.is_ready());
    }

    #[track_caller]
    pub fn until_health_says(&self, words: &str) {
        until(&format!("health to say {words:?}"), || self.get("/healthz").1.contains(words));
    }
}

/// The status code and body; 0 if there was no answer.
pub fn send(request: reqwest::RequestBuilder) -> (u16, String) {
    RUNTIME.block_on(async {
        let Ok(response) = request.send().await else { return (0, String::new()) };
        (response.status().as_u16(), response.text().await.unwrap_or_default())
    })
}
