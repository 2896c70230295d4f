//! A stand-in for a cluster's pub/sub server. It keeps durable subscriptions as a broker does, records what it
//! sees, and fails on request. It can have the habits of real brokers.

mod door;
mod serve;
mod subscription;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tapline::amqp::types::performatives::Attach;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Certificate, RUNTIME, events, until};
pub use subscription::Subscription;

pub const USERNAME: &str = "monitor";
pub const PASSWORD: &str = "canary-4Rk:s3cret/+@";

/// Connection keys with which a test does not wait long for a retry.
pub const BRISK: &str = "initial_reconnect_delay = '20ms'\nmax_reconnect_delay = '200ms'";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Login {
    /// HTTP Basic, then SASL ANONYMOUS.
    #[default]
    Basic,
    /// SASL PLAIN.
    Sasl,
    /// It offers no SASL mechanism.
    NoMechanism,
    /// It hangs up on any protocol header.
    HangUp,
    /// SASL PLAIN, and it hangs up on a wrong password.
    SaslOrHangUp,
}

/// Whose habits it has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Broker {
    /// As Artemis and Broker-J: an attach with another topic or selector replaces the subscription, backlog and all.
    #[default]
    Jms,
    /// Any detach deletes a subscription. One that exists keeps its selector, and takes no second link. Events go
    /// out settled, unless the attach asks otherwise.
    Qpidd,
    /// As `Jms`, under ActiveMQ's name.
    ActiveMq,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Selectors {
    /// And left out of its attach reply.
    #[default]
    Ignored,
    /// And ignored, as by qpid-dispatch.
    Echoed,
    Applied,
}

/// The step at which the server stops answering.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Silence {
    /// It accepts the TCP connection and no more.
    Accept,
    Upgrade,
    Sasl,
    Open,
    Attach,
    /// Detach, end and close.
    Goodbye,
}

#[derive(Clone, Default)]
pub struct Options {
    pub tls: Option<Certificate>,
    /// The authority of the client certificates that it demands.
    pub clients: Option<Certificate>,
    pub login: Login,
    /// Plain AMQP, with no WebSocket.
    pub is_raw: bool,
    /// Cuts what it sends into WebSocket messages of this size.
    pub chunk: Option<usize>,
    pub broker: Broker,
    pub selectors: Selectors,
    /// Between routing an event and showing it to a drain, as on a busy Broker-J.
    pub routing_delay: Duration,
    /// How long it takes over a SASL login.
    pub login_delay: Duration,
    /// Whatever the attach asks for.
    pub presettles: bool,
    /// Answers receiver settle mode `first` whatever is asked, as qpid-dispatch does.
    pub never_settles: bool,
    pub channel_max: Option<u16>,
    /// Ends a connection that is silent for this long, and says so in its open.
    pub idle_timeout: Option<Duration>,
    /// Sends each heartbeat a quarter later than it was asked for.
    pub is_tardy: bool,
    /// 0 for any.
    pub port: u16,
}

/// Something for the server to do to a link.
#[derive(Clone, Debug)]
pub enum Act {
    Detach,
    EndSession,
    /// Sends a flow with `echo`.
    Echo,
    /// Sends the first frame of a delivery, then aborts it.
    Abort,
    /// Writes these bytes to the link's connection.
    Raw(Vec<u8>),
}

#[derive(Default)]
pub struct State {
    pub password: String,
    pub silence: Option<Silence>,
    /// TCP connections so far.
    pub connections: u64,
    /// Whether each password that it was shown was right.
    pub logins: Vec<bool>,
    /// With the container id.
    pub attaches: Vec<(Instant, String, Attach)>,
    /// Each link's name, and whether it was closed.
    pub detaches: Vec<(String, bool)>,
    /// Published on `ontap.ems` just as the next detach comes.
    pub at_detach: Vec<Bytes>,
    /// A topic that it says it does not have.
    pub missing_topic: Option<String>,
    pub most_subscriptions: Option<usize>,
    /// Carries out this many attaches and detaches, and one more with no answer. Then it hangs up, and is silent.
    pub hangs_up_after: Option<u32>,
    /// The subprotocols that it was last offered.
    pub offer: String,
    /// Flows for a link so far.
    pub flows: u64,
    /// Whether a flow has taken credit back, at which a busy qpidd sends without end.
    pub has_lost_credit: bool,
    /// By link name.
    pub subscriptions: BTreeMap<String, Subscription>,
    cut: CancellationToken,
    freeze: CancellationToken,
}

impl State {
    fn publish(&mut self, topic: &str, messages: &[Bytes], options: &Options) {
        for subscription in self.subscriptions.values_mut().filter(|subscription| subscription.topic == topic) {
            messages.iter().for_each(|message| subscription.route(message, options.routing_delay));
        }
    }
}

struct Shared {
    options: Options,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    stop: CancellationToken,
}

pub struct Cluster {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Cluster {
    pub fn start(options: Options) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind(("127.0.0.1", options.port))).unwrap();
        let (port, state) =
            (listener.local_addr().unwrap().port(), State { password: PASSWORD.into(), ..State::default() });
        let shared = Arc::new(Shared {
            options,
            state: state.into(),
            changes: watch::Sender::new(()),
            stop: CancellationToken::new(),
        });
        RUNTIME.spawn(shared.stop.clone().run_until_cancelled_owned(door::accept(listener, shared.clone())));
        Self { port, shared }
    }

    pub fn url(&self) -> String {
        let Options { is_raw, tls, .. } = &self.shared.options;
        format!(
            "{}{}://127.0.0.1:{}",
            if *is_raw { "amqp" } else { "ws" },
            if tls.is_some() { "s" } else { "" },
            self.port
        )
    }

    /// A configuration with the connection `east` to this cluster, and the receiver `ems` on `ontap.ems`.
    /// The arguments are more keys for those two tables.
    pub fn config(&self, connection: &str, receiver: &str) -> String {
        config(&format!("url = \"{}\"\n{connection}", self.url()), receiver)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock()
    }

    pub fn subscription<T>(&self, name: &str, look: impl FnOnce(&mut Subscription) -> T) -> T {
        look(self.state().subscriptions.get_mut(name).unwrap_or_else(|| panic!("no subscription named {name}")))
    }

    /// Queues encoded messages for each subscription to the topic.
    pub fn publish(&self, topic: &str, messages: impl IntoIterator<Item = Bytes>) {
        let messages = Vec::from_iter(messages);
        self.state().publish(topic, &messages, &self.shared.options);
        self.shared.changes.send_replace(());
    }

    /// Publishes these numbered events on `ontap.ems`.
    pub fn emit(&self, indexes: impl IntoIterator<Item = u64>) {
        self.publish("ontap.ems", indexes.into_iter().map(events::message));
    }

    /// Messages that have no outcome yet, in all subscriptions.
    pub fn backlog(&self) -> usize {
        self.state().subscriptions.values().map(Subscription::backlog).sum()
    }

    pub fn accepted(&self) -> u64 {
        self.state().subscriptions.values().map(|subscription| subscription.accepted).sum()
    }

    #[track_caller]
    pub fn drained(&self) {
        until("an outcome for every event", || self.backlog() == 0);
    }

    /// Waits until `ems` is the only subscription, and is the new one.
    #[track_caller]
    pub fn until_replaced(&self, is_new: impl Fn(&Subscription) -> bool) {
        until("the new subscription", || {
            let subscriptions = &self.state().subscriptions;
            subscriptions.len() == 1 && subscriptions.get("ems").is_some_and(&is_new)
        });
    }

    pub fn act(&self, link: &str, act: Act) {
        self.subscription(link, |subscription| subscription.acts.push(act));
        self.shared.changes.send_replace(());
    }

    /// Drops every connection without a goodbye.
    pub fn cut(&self) {
        std::mem::take(&mut self.state().cut).cancel();
    }

    /// Leaves every connection open but deaf and mute, as a firewall that forgot them would.
    pub fn freeze(&self) {
        std::mem::take(&mut self.state().freeze).cancel();
    }

    #[track_caller]
    pub fn assert_never_closed(&self) {
        assert!(self.state().detaches.iter().all(|(_, closed)| !closed), "a closing detach was sent");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.shared.stop.cancel();
        self.cut();
    }
}

/// As [`Cluster::config`], where `connection` has the address too.
pub fn config(connection: &str, receiver: &str) -> String {
    format!(
        "[credentials.monitor]\nusername = \"{USERNAME}\"\npassword_env = \"CLUSTER_PASSWORD\"\n\n\
         [[connection]]\nname = \"east\"\ncredentials = \"monitor\"\n{connection}\n\n\
         [[receiver]]\nname = \"ems\"\ntopic = \"ontap.ems\"\n{receiver}\n"
    )
}

/// Connections of these names to these URLs, with one login between them, and the receiver `ems` on each.
pub fn fleet(connections: &[(&str, String)]) -> String {
    let table = |(name, url): &(&str, String)| {
        format!("[[connection]]\nname = \"{name}\"\nurl = \"{url}\"\ncredentials = \"monitor\"\n")
    };
    let others: String = connections[1..].iter().map(table).collect();
    assert_eq!(connections[0].0, "east");
    config(&format!("url = \"{}\"", connections[0].1), &format!("connection = \"*\"\n{others}"))
}
