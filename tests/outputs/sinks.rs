//! Each kind's destination, as the conformance suite needs it.

use std::path::Path;

use axum::http::StatusCode;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::peers::mock::Mock;
use crate::peers::opensearch::OpenSearch;
use crate::peers::proxy::{Network, Proxy};
use crate::rabbitmq::{CREDENTIALS, RabbitMq};
use crate::service::unique;

pub trait Sink: Send {
    /// The end of an `[[output]]` table. It refuses an event that has `"poison"` in it, and takes all others.
    fn settings(&self) -> String;

    fn set(&mut self, network: Network);

    /// The bodies that have arrived so far, in order.
    fn bodies(&mut self) -> Vec<Value>;

    /// Whether a message that is sent again arrives only once.
    fn is_idempotent(&self) -> bool {
        false
    }
}

pub struct Queue {
    server: &'static RabbitMq,
    name: String,
    proxy: Proxy,
    taken: Vec<Value>,
}

pub fn amqp() -> Option<Queue> {
    let server = RabbitMq::shared()?;
    let name = server.queue(json!({}));
    server.bind(&name, "unknown.#");
    Some(Queue { server, name, proxy: Proxy::to(server.port), taken: Vec::new() })
}

impl Sink for Queue {
    fn settings(&self) -> String {
        let (port, name) = (self.proxy.port, &self.name);
        format!(
            "kind = 'amqp'\nurl = 'amqp://127.0.0.1:{port}'\ncredentials = 'rabbit'\n\
             address = '/exchanges/{name}/{{poison}}.{{topic..}}'\n{CREDENTIALS}"
        )
    }

    fn set(&mut self, network: Network) {
        self.proxy.set(network);
    }

    fn bodies(&mut self) -> Vec<Value> {
        self.taken.extend(self.server.take(&self.name).iter().map(|message| parse(&message["payload"])));
        self.taken.clone()
    }
}

pub struct Hook(Mock, Proxy);

pub fn webhook() -> Option<Hook> {
    let mock =
        Mock::start(|request| if request.body.contains("poison") { StatusCode::BAD_REQUEST } else { StatusCode::OK });
    let mock = mock;
    let proxy = Proxy::to(mock.port);
    Some(Hook(mock, proxy))
}

impl Sink for Hook {
    fn settings(&self) -> String {
        format!("kind = 'webhook'\nurl = 'http://127.0.0.1:{}/'\nbatch = 20", self.1.port)
    }

    fn set(&mut self, network: Network) {
        self.1.set(network);
    }

    fn bodies(&mut self) -> Vec<Value> {
        self.0.accepted().iter().map(|message| message["body"].clone()).collect()
    }
}

/// `mount` is a link to the folder `disk`. It leads nowhere while down, and the file is locked while mute.
pub struct Folder(TempDir, Option<std::fs::File>);

pub fn file() -> Option<Folder> {
    let mut folder = Folder(tempfile::tempdir().unwrap(), None);
    std::fs::create_dir(folder.0.path().join("disk")).unwrap();
    folder.set(Network::Up);
    Some(folder)
}

impl Sink for Folder {
    fn settings(&self) -> String {
        let line = "{% if poison %}{{ poison + 1 }}{% else %}{{ event }}{% endif %}";
        format!("kind = 'file'\ndir = {:?}\nfile_name = 'all.jsonl'\nline = '{line}'", self.0.path().join("mount"))
    }

    fn set(&mut self, network: Network) {
        let dir = self.0.path();
        std::os::unix::fs::symlink(if network == Network::Down { "nowhere" } else { "disk" }, dir.join("next"))
            .unwrap();
        std::fs::rename(dir.join("next"), dir.join("mount")).unwrap();
        let open = || std::fs::File::options().create(true).append(true).open(dir.join("disk/all.jsonl")).unwrap();
        self.1 = (network == Network::Mute).then(open).inspect(|file| file.lock().unwrap());
    }

    fn bodies(&mut self) -> Vec<Value> {
        lines(&self.0.path().join("disk/all.jsonl")).iter().map(|message| message["body"].clone()).collect()
    }
}

pub struct Index(&'static OpenSearch, String, Proxy);

pub fn elasticsearch() -> Option<Index> {
    let (server, name) = (OpenSearch::shared()?, unique("index"));
    let mapping = json!({"mappings": {"properties": {"number": {"type": "long"}}}});
    server.api(reqwest::Method::PUT, &name, mapping).unwrap();
    Some(Index(server, name, Proxy::to(server.port)))
}

impl Sink for Index {
    fn settings(&self) -> String {
        let (port, name) = (self.2.port, &self.1);
        format!(
            "kind = 'elasticsearch'\nurl = 'http://127.0.0.1:{port}'\nindex = '{name}'\nfields.number = '{{poison}}'"
        )
    }

    fn set(&mut self, network: Network) {
        self.2.set(network);
    }

    fn bodies(&mut self) -> Vec<Value> {
        self.0.search(&self.1, "*").iter().map(|hit| parse(&hit["_source"]["body"])).collect()
    }

    fn is_idempotent(&self) -> bool {
        true
    }
}

/// The JSON in a string.
pub fn parse(text: &Value) -> Value {
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}

/// A file's JSON lines, less a last one that is still being written.
pub fn lines(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"))).collect()
}
