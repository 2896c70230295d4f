//! Real NATS servers on loopback, ended on drop. The including test has `needs` at its root too.
#![allow(dead_code, reason = "each test program uses its own part")]

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// A server sets a stream's whole size aside, which must not depend on the disk at hand.
const STORAGE: &str = "jetstream { max_file_store: 1TB }";

pub struct Nats {
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub port: u16,
    pub dir: TempDir,
    program: PathBuf,
    child: Option<Child>,
}

/// A port below those that the system gives to outgoing connections, so that it stays free across a restart.
pub fn spare_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..32_000));
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

impl Nats {
    /// One running node, or `None` if there is no `nats-server` and the test is skipped.
    pub fn single() -> Option<Self> {
        Self::start(1, "")
    }

    /// So many running nodes, with `more` in the configuration file of each. A cluster has no leader yet.
    pub fn start(count: usize, more: &str) -> Option<Self> {
        let program = crate::needs::program("nats-server")?;
        let route_ports: Vec<_> = (0..count).map(|_| spare_port()).collect();
        let routes: Vec<_> = route_ports.iter().map(|port| format!("nats://127.0.0.1:{port}")).collect();
        let node = |route_port: &u16| {
            let mut node =
                Node { port: spare_port(), dir: TempDir::new().unwrap(), program: program.clone(), child: None };
            let cluster = format!("cluster {{ name: test, listen: \"127.0.0.1:{route_port}\", routes: {routes:?} }}");
            let (port, cluster) = (node.port, if count > 1 { &cluster } else { "" });
            let config = format!("server_name: n{port}\nlisten: \"127.0.0.1:{port}\"\n{STORAGE}\n{cluster}\n{more}\n");
            std::fs::write(node.dir.path().join("nats.conf"), config).unwrap();
            node.start();
            node
        };
        Some(Self { nodes: route_ports.iter().map(node).collect() })
    }

    /// The keys of a `[fabric]` table that uses these servers.
    pub fn keys(&self) -> String {
        let servers: Vec<_> = self.nodes.iter().map(Node::url).collect();
        format!("kind = \"nats\"\nservers = {servers:?}\n")
    }
}

impl Node {
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// What the cluster calls it.
    pub fn name(&self) -> String {
        format!("n{}", self.port)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// Starts it on its old port and store, and returns once it takes connections.
    pub fn start(&mut self) {
        assert!(self.child.is_none(), "the node is running");
        let log = std::fs::File::create(self.dir.path().join("log")).unwrap();
        let mut command = Command::new(&self.program);
        command
            .current_dir(&self.dir)
            .args(["-c", "nats.conf", "-js", "-sd", "store"])
            .stdin(Stdio::null())
            .stderr(log);
        self.child = Some(command.spawn().unwrap());
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.log().contains("Server is ready") {
            let is_running = self.child.as_mut().unwrap().try_wait().unwrap().is_none();
            assert!(is_running && Instant::now() < deadline, "nats-server did not start: {}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    /// Stops it where it stands, with its connections open, or lets it go on.
    pub fn freeze(&self, is_frozen: bool) {
        let pid = Pid::from_child(self.child.as_ref().unwrap());
        kill_process(pid, if is_frozen { Signal::STOP } else { Signal::CONT }).unwrap();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}
