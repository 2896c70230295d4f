//! Typed and validated settings. A field's doc comment is its entry in the reference and in the JSON Schema.

mod channel;
mod check;
mod connection;
pub mod fabric;
mod http;
mod log;
pub mod output;
mod position;
mod receiver;
mod sources;
mod tls;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub use channel::*;
pub use check::{Check, Mistakes};
pub use connection::{Auth, Connection, Credentials, Endpoint};
pub use fabric::{Fabric, FabricKind, WhenFull};
pub use http::{Access, Http, HttpTls, User};
pub use log::{Log, LogFormat};
pub use output::Output;
pub use position::Position;
pub use receiver::{Envelope, ExpiryPolicy, Qos, Receiver};
pub use tls::{Tls, read_certificates, read_identity};
pub use values::{Bandwidth, Credit, Fingerprint, List, Period, Rate, Size};

/// A tapline configuration file.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(default, deny_unknown_fields)]
pub struct Config {
    #[schemars(skip)]
    pub file: PathBuf,
    /// The folder for the store, the admin token and spilled dead letters.
    #[schemars(extend("default" = "tapline-data"))]
    pub data_dir: PathBuf,
    /// The gateway's listener.
    pub http: Http,
    /// Where events are kept.
    pub fabric: Fabric,
    /// Logging.
    pub log: Log,
    /// Logins, by name.
    pub credentials: BTreeMap<String, Credentials>,
    /// Keys that each connection or receiver has unless it says otherwise.
    defaults: Defaults,
    /// The clusters.
    #[schemars(rename = "connection")]
    pub connections: Vec<Connection>,
    /// The subscriptions.
    #[schemars(rename = "receiver")]
    pub receivers: Vec<Receiver>,
    /// Who may log in, besides the holder of the admin token.
    #[schemars(rename = "user")]
    pub users: Vec<User>,
    /// Where to deliver the fabric's topics.
    #[schemars(rename = "output")]
    pub outputs: Vec<Output>,
    /// Keyed state.
    #[schemars(rename = "channel")]
    pub channels: Vec<Channel>,
}

/// Keys that each connection or receiver has unless it says otherwise.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(default, deny_unknown_fields)]
struct Defaults {
    /// Any keys of `[[connection]]`.
    connection: Connection,
    /// Any keys of `[[receiver]]`.
    receiver: Receiver,
}

type Table = Map<String, Value>;
type Overrides = fn(&mut Value, &mut Mistakes);

/// The file, split into tables that are not yet read.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Outline {
    data_dir: Option<PathBuf>,
    http: Table,
    fabric: Table,
    log: Table,
    credentials: BTreeMap<String, Table>,
    defaults: DefaultTables,
    connection: Entries,
    receiver: Entries,
    user: Entries,
    output: Entries,
    channel: Entries,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DefaultTables {
    connection: Table,
    receiver: Table,
}

#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
struct Entries(Vec<Table>);

impl TryFrom<Value> for Entries {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        Vec::deserialize(value).map(Self).map_err(|_| "is a list of tables; write its name in double square brackets")
    }
}

impl Config {
    /// Reads the file and the environment's overrides, and checks everything that can be checked offline.
    pub fn load(file: &Path) -> Result<Self, Mistakes> {
        Self::load_with(file, sources::apply_environment)
    }

    /// As [`Config::load`], for a file that the environment's settings are not meant for.
    pub fn load_alone(file: &Path) -> Result<Self, Mistakes> {
        Self::load_with(file, |_, _| {})
    }

    fn load_with(file: &Path, overrides: Overrides) -> Result<Self, Mistakes> {
        let (mut config, mut outline, mut mistakes) = Self::start(file, overrides)?;
        config.http.check(&mut mistakes.table("[http]"));
        config.fabric = read(&mut mistakes, "[fabric]", outline.fabric, Fabric::check);
        config.log = read(&mut mistakes, "[log]", outline.log, Log::check);
        for (name, table) in outline.credentials {
            let credentials = read(&mut mistakes, &format!("[credentials.{name}]"), table, Credentials::check);
            config.credentials.insert(name, credentials);
        }

        mistakes.table("[fabric]").login(&config.fabric.credentials, &config.credentials);

        let mut defaults = [outline.defaults.connection, outline.defaults.receiver].map(Value::Object);
        mistakes.table("[defaults.connection]").read::<Connection>(&mut defaults[0]);
        mistakes.table("[defaults.receiver]").read::<Receiver>(&mut defaults[1]);
        outline.connection.fill(&defaults[0]);
        outline.receiver.fill(&defaults[1]);

        config.connections = outline.connection.read(&mut mistakes, "connection", true, |check, table| {
            checked(check, table, |connection: &mut Connection, check| connection.check(check, &config.credentials))
        });
        let mut links = BTreeSet::new();
        config.receivers = outline.receiver.read(&mut mistakes, "receiver", false, |check, table| {
            checked(check, table, |receiver: &mut Receiver, check| {
                receiver.check(check, &config.connections);
                for connection in receiver.connection.iter() {
                    let is_new = links.insert((connection.clone(), receiver.name.clone()));
                    check.require(is_new, "name", format!("is used twice on the connection {connection:?}"));
                }
            })
        });
        config.users =
            outline.user.read(&mut mistakes, "user", true, |check, table| checked(check, table, User::check));
        outline.output.read(&mut mistakes, "output", true, |check, table| {
            config.outputs.push(Output::read(check, table, &config))
        });
        config.channels =
            outline.channel.read(&mut mistakes, "channel", true, |check, table| Channel::read(check, table, &config));
        mistakes.or(config)
    }

    /// Reads only `data_dir` and `[http]`: what a client needs, which has none of the gateway's secrets.
    pub fn load_address(file: &Path) -> Result<Self, Mistakes> {
        let (mut config, _, mut mistakes) = Self::start(file, sources::apply_environment)?;
        let check = mistakes.table("[http]");
        config.http.tls.iter_mut().flat_map(|tls| &mut tls.cert_file).for_each(|path| check.resolve(path));
        mistakes.or(config)
    }

    fn start(file: &Path, overrides: Overrides) -> Result<(Self, Outline, Mistakes), Mistakes> {
        let file = std::path::absolute(file).unwrap_or_else(|_| file.into());
        let mut mistakes = Mistakes::new(&file);
        let mut tree = match sources::read_file(&file) {
            Ok(tree) => tree,
            Err(reason) => {
                mistakes.table("").mistake("", reason);
                return Err(mistakes);
            }
        };
        overrides(&mut tree, &mut mistakes);
        let mut outline: Outline = mistakes.table("").read(&mut tree);
        let mut data_dir = outline.data_dir.take().unwrap_or_else(|| "tapline-data".into());
        mistakes.table("").resolve(&mut data_dir);
        let http = mistakes.table("[http]").read(&mut json!(outline.http));
        Ok((Self { file, data_dir, http, ..Self::default() }, outline, mistakes))
    }

    /// The receivers that run on a connection.
    pub fn receivers_on<'a>(&'a self, connection: &'a str) -> impl Iterator<Item = &'a Receiver> {
        self.receivers.iter().filter(move |receiver| receiver.connection.iter().any(|name| name == connection))
    }
}

fn checked<T>(check: &mut Check, mut table: Value, finish: impl FnOnce(&mut T, &mut Check)) -> T
where
    T: serde::de::DeserializeOwned + Default,
{
    let mut settings = check.read(&mut table);
    finish(&mut settings, check);
    settings
}

fn read<T>(mistakes: &mut Mistakes, label: &str, table: Table, finish: fn(&mut T, &mut Check)) -> T
where
    T: serde::de::DeserializeOwned + Default,
{
    checked(&mut mistakes.table(label), table.into(), finish)
}

impl Entries {
    fn fill(&mut self, defaults: &Value) {
        for table in &mut self.0 {
            let mut defaults = defaults.as_object().cloned().unwrap_or_default();
            defaults.retain(|key, _| !(table.contains_key("url") && Connection::ADDRESS_KEYS.contains(&key.as_str())));
            sources::fill(table, &defaults);
        }
    }

    fn read<T>(
        self,
        mistakes: &mut Mistakes,
        kind: &str,
        names_are_unique: bool,
        mut read: impl FnMut(&mut Check, Value) -> T,
    ) -> Vec<T> {
        let mut names = BTreeSet::new();
        let read_entry = |(position, table): (usize, Table)| {
            let name = table.get("name").filter(|name| name.is_string()).map(Value::to_string);
            let is_new = name.clone().is_none_or(|name| names.insert(name));
            let number = if is_new && name.is_some() { String::new() } else { format!(" (number {})", position + 1) };
            let name = name.map(|name| format!(" {name}")).unwrap_or_default();
            let mut check = mistakes.table(format!("[[{kind}]]{name}{number}"));
            check.require(is_new || !names_are_unique, "name", "is used twice");
            read(&mut check, table.into())
        };
        self.0.into_iter().enumerate().map(read_entry).collect()
    }
}
