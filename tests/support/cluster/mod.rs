//! A stand-in for a cluster's pub/sub server. It keeps durable subscriptions as a broker does, records what it
//! sees, and fails on request. It applies no selectors, and leaves them out of its attach replies.

mod door;
mod serve;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tapline::amqp::types::performatives::Attach;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Certificate, RUNTIME, events, until};

pub const USERNAME: &str = "monitor";
pub const PASSWORD: &str = "canary-4Rk:s3cret/+@";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Login {
    /// HTTP Basic, then SASL ANONYMOUS.
    #[default]
    Basic,
    /// SASL PLAIN.
    Sasl,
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
    pub presettles: bool,
    /// Ends a connection that is silent for this long, and says so in its open.
    pub idle_timeout: Option<std::time::Duration>,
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
pub struct Subscription {
    pub topic: String,
    pub selector: Option<String>,
    pub queue: VecDeque<Bytes>,
    pub unsettled: BTreeMap<u32, Bytes>,
    pub accepted: u64,
    pub rejected: u64,
    pub most_unsettled: usize,
    pub credit: u32,
    pub acts: Vec<Act>,
    /// The connection and channel of its link.
    holder: Option<(u64, u16)>,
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
    pub refuses_transient_links: bool,
    /// Hangs up at the next attach that changes a subscription: after carrying it out, or if `false` before.
    pub hangs_up_at_change: Option<bool>,
    /// Whether an attach with no source gets the subscription that there is, as on a JMS broker.
    pub tells_subscriptions: bool,
    /// Flows for a link so far.
    pub flows: u64,
    /// By link name.
    pub subscriptions: BTreeMap<String, Subscription>,
    cut: CancellationToken,
    freeze: CancellationToken,
}

impl State {
    fn publish(&mut self, topic: &str, messages: &[Bytes]) {
        let subscriptions = self.subscriptions.values_mut().filter(|subscription| subscription.topic == topic);
        subscriptions.for_each(|subscription| subscription.queue.extend(messages.iter().cloned()));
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
        self.state().publish(topic, &messages);
        self.shared.changes.send_replace(());
    }

    /// Publishes these numbered events on `ontap.ems`.
    pub fn emit(&self, indexes: impl IntoIterator<Item = u64>) {
        self.publish("ontap.ems", indexes.into_iter().map(events::message));
    }

    /// Messages that have no outcome yet, in all subscriptions.
    pub fn backlog(&self) -> usize {
        self.state()
            .subscriptions
            .values()
            .map(|subscription| subscription.queue.len() + subscription.unsettled.len())
            .sum()
    }

    pub fn accepted(&self) -> u64 {
        self.state().subscriptions.values().map(|subscription| subscription.accepted).sum()
    }

    #[track_caller]
    pub fn drained(&self) {
        until("an outcome for every event", || self.backlog() == 0);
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
