//! A real RabbitMQ. Its management API reads queues as an AMQP 0-9-1 consumer does.
//! The including test has `nats` and `service` at its root too.
#![allow(dead_code, reason = "each test program uses its own part")]

use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};
use std::sync::OnceLock;

use crate::nats::spare_port;
use crate::service::{Service, call, unique};
use crate::support::{needs, until};

/// The login that RabbitMQ comes with.
pub const CREDENTIALS: &str = "[credentials.rabbit]\nusername = 'guest'\npassword = 'guest'\n";

pub struct RabbitMq {
    pub port: u16,
    management: u16,
    script: String,
    service: Service,
}

impl RabbitMq {
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<RabbitMq> = OnceLock::new();
        let program = needs::program("rabbitmq-server")?;
        Some(SHARED.get_or_init(|| Self::launch(program)))
    }

    pub fn own() -> Option<Self> {
        Some(Self::launch(needs::program("rabbitmq-server")?))
    }

    fn launch(program: PathBuf) -> Self {
        let (dir, [port, management, epmd, distribution]) =
            (tempfile::tempdir().unwrap().keep(), [(); 4].map(|()| spare_port()));
        let settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n\
             management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = {management}\n\
             max_message_size = 200000\nlog.console = true\nlog.file = false\n"
        );
        std::fs::write(dir.join("rabbitmq.conf"), settings).unwrap();
        std::fs::write(dir.join("plugins"), "[rabbitmq_management].").unwrap();
        let script = format!(
            "export PATH='{}':$PATH HOME=$PWD ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT={epmd} \
               RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_DIST_PORT={distribution} \
               RABBITMQ_CONFIG_FILE=$PWD/rabbitmq.conf RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/plugins \
               RABBITMQ_MNESIA_BASE=$PWD/data RABBITMQ_LOG_BASE=$PWD \
               RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+S 2 +sbwt none +sbwtdcpu none +sbwtdio none'
             epmd &
             until epmd -names; do sleep 0.1; done
             rabbitmq-server",
            program.parent().unwrap().display()
        );
        let server = Self { port, management, service: Service::start(&dir, &script), script };
        server.ready();
        server
    }

    fn ready(&self) {
        let check = format!("health/checks/port-listener/{}", self.port);
        self.service.await_start(|| self.api(Method::GET, &check, Value::Null).is_some());
    }

    pub fn crash_and_restart(&mut self) {
        self.service.crash();
        self.service = Service::start(&self.service.dir, &self.script);
        self.ready();
    }

    pub fn api(&self, method: Method, path: &str, body: Value) -> Option<Value> {
        call(method, &format!("http://guest:guest@127.0.0.1:{}/api/{path}", self.management), body)
    }

    /// Makes a durable queue, and returns its name.
    pub fn queue(&self, arguments: Value) -> String {
        let name = unique("queue");
        let queue = json!({"durable": true, "arguments": arguments});
        self.api(Method::PUT, &format!("queues/%2F/{name}"), queue).unwrap();
        name
    }

    /// Makes a topic exchange with the queue's name, if there is none, and binds the queue to it.
    pub fn bind(&self, queue: &str, key: &str) {
        self.api(Method::PUT, &format!("exchanges/%2F/{queue}"), json!({"type": "topic", "durable": true})).unwrap();
        self.api(Method::POST, &format!("bindings/%2F/e/{queue}/q/{queue}"), json!({"routing_key": key})).unwrap();
    }

    /// Takes messages out of a queue.
    pub fn take(&self, queue: &str) -> Vec<Value> {
        let request = json!({"count": 2000, "ackmode": "ack_requeue_false", "encoding": "auto"});
        let messages = self.api(Method::POST, &format!("queues/%2F/{queue}/get"), request);
        messages.and_then(|messages| messages.as_array().cloned()).unwrap_or_default()
    }

    /// Takes messages out of a queue until there are at least `count`.
    pub fn receive(&self, queue: &str, count: usize) -> Vec<Value> {
        let mut messages = Vec::new();
        until("messages in the queue", || {
            messages.extend(self.take(queue));
            messages.len() >= count
        });
        messages
    }
}
