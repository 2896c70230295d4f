//! The parts that follow the configuration: connections, outputs and channels.

mod backlog;
mod orphans;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::connection::Runner;
use super::tasks::Tasks;
use crate::channel::Channels;
use crate::config::{Config, Connection, Output, Receiver};
use crate::fabric::{Context, patiently};
use crate::login::Gate;
use crate::output;
use crate::status::ConnectionState;

pub struct Parts {
    runner: Runner,
    channels: Arc<Channels>,
    connections: Tasks<Connection>,
    receivers: BTreeMap<String, watch::Sender<Vec<Receiver>>>,
    outputs: Tasks<Output>,
    /// Busy with what connections must wait for: making an output's group, and finding a renamed one's record.
    preparing: TaskTracker,
    orphan_search: Option<AbortOnDropHandle<()>>,
    backlog_watch: Option<AbortOnDropHandle<()>>,
}

impl Parts {
    pub fn new(context: Context, channels: Arc<Channels>, logins: Arc<Gate>) -> Self {
        let runner = Runner::new(context, logins);
        let (connections, receivers, outputs, preparing) = Default::default();
        TaskTracker::close(&preparing);
        Self { runner, channels, connections, receivers, outputs, preparing, orphan_search: None, backlog_watch: None }
    }

    /// Makes what runs match `config`, and says what that changed.
    pub async fn apply(&mut self, config: &Config) -> Vec<String> {
        let watch = backlog::watch(self.runner.context.clone(), config.fabric.clone());
        self.backlog_watch = Some(AbortOnDropHandle::new(tokio::spawn(watch)));
        let mut changes = self.apply_outputs(config).await;
        changes.extend(self.channels.apply(config).await);
        changes.extend(self.apply_connections(config).await);
        changes
    }

    /// Waits until every output and channel will see what is published from now on.
    pub fn prepared(&self) -> impl Future<Output = ()> + use<> {
        let (outputs, channels) = (self.preparing.clone(), self.channels.clone());
        async move {
            outputs.wait().await;
            channels.prepared().await;
        }
    }

    async fn apply_outputs(&mut self, config: &Config) -> Vec<String> {
        let (context, stopped) = (&self.runner.context, self.outputs.keep_only(&config.outputs).await);
        stopped.iter().for_each(|name| context.status.remove_part("output", name));
        let mut changes: Vec<_> = stopped.iter().map(|name| format!("output {name}: stopped")).collect();
        for settings in &config.outputs {
            let (context, preparing) = (context.clone(), self.preparing.token());
            let run = async move |settings: Output, stop: tokio_util::sync::CancellationToken| {
                if stop.run_until_cancelled(output::prepare(&settings, &context)).await.is_some() {
                    drop(preparing);
                    output::run(settings, context, stop).await;
                }
            };
            if self.outputs.ensure(&settings.name, settings, run) {
                changes.push(format!("output {}: started", settings.name));
            }
        }
        changes
    }

    pub async fn apply_connections(&mut self, config: &Config) -> Vec<String> {
        self.runner.logins.apply(&config.connections);
        let (status, stopped) =
            (self.runner.context.status.clone(), self.connections.keep_only(&config.connections).await);
        let mut changes: Vec<_> = stopped.iter().map(|name| format!("connection {name}: stopped")).collect();
        let names: Vec<_> = config.connections.iter().map(|connection| connection.name.clone()).collect();
        self.receivers.retain(|name, _| names.contains(name));
        status
            .connections()
            .iter()
            .filter(|known| !names.contains(&known.name))
            .for_each(|gone| status.remove_connection(&gone.name));
        let (context, in_file) = (self.runner.context.clone(), config.connections.clone());
        let review = async move { patiently(|| orphans::review(&context, &in_file)).await };
        self.orphan_search = Some(AbortOnDropHandle::new(self.preparing.spawn(review)));
        for settings in &config.connections {
            let (name, status) = (&settings.name, status.connection(&settings.name));
            let wanted: Vec<_> = config.receivers_on(name).map(Receiver::for_one_connection).collect();
            // Listed at once, so that readiness never finds a connection with nothing to wait for.
            wanted.iter().for_each(|receiver| status.receiver(&receiver.name).describe(receiver));
            let receivers = self.receivers.entry(name.clone()).or_default();
            let has_changed = receivers.send_if_modified(|known| std::mem::replace(known, wanted) != *known);
            if !settings.enabled {
                status.set(ConnectionState::Disabled, None, None);
                continue;
            }
            let (runner, receivers, prepared) = (self.runner.clone(), receivers.subscribe(), self.prepared());
            let run = async move |settings, stop: tokio_util::sync::CancellationToken| {
                stop.run_until_cancelled(prepared).await;
                runner.run(settings, receivers, stop).await;
            };
            if self.connections.ensure(name, settings, run) {
                status.set(ConnectionState::Connecting, None, None);
                changes.push(format!("connection {name}: started"));
            } else if has_changed {
                changes.push(format!("connection {name}: receivers changed"));
            }
        }
        changes
    }

    /// Connections stop first, since their last acceptances may wait on an output.
    pub async fn stop(mut self) {
        self.connections.keep_only(&[]).await;
        tokio::join!(self.outputs.keep_only(&[]), self.channels.stop());
    }
}
