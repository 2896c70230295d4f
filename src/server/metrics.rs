//! `/metrics`: the status report, in Prometheus's text format. Every label is a name that an operator or a user chose.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::report::StatusReport;
use super::{Refusal, Server};
use crate::fabric::group::GroupReport;
use crate::status::{ConnectionReport, ConnectionState, PartReport, ReceiverReport, label};

pub(super) async fn metrics(State(server): State<Arc<Server>>) -> Result<impl IntoResponse, Refusal> {
    let (mut registry, mut text) = (Registry::with_prefix("tapline"), String::new());
    let help = "Time from handing a batch to the fabric until it is confirmed";
    registry.register("publish_duration_seconds", help, server.context.status.publish_latency.clone());
    registry.register_collector(Box::new(Snapshot(server.status().await)));
    prometheus_text::encode(&mut text, &registry)
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

#[derive(Debug)]
struct Snapshot(StatusReport);

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        gateway(&mut encoder, &self.0)?;
        connections(&mut encoder, &self.0.connections)?;
        receivers(&mut encoder, &self.0.connections)?;
        groups(&mut encoder, &self.0.groups)?;
        parts(&mut encoder, &self.0.parts)
    }
}

type Labels<'a> = Vec<(&'a str, &'a str)>;

/// Things of one kind, each with its labels. A metric has a series for each that has a value.
struct Series<'a, 'e, T> {
    encoder: &'a mut DescriptorEncoder<'e>,
    things: Vec<(Labels<'a>, T)>,
}

impl<'a, 'e, T: Copy> Series<'a, 'e, T> {
    fn of(encoder: &'a mut DescriptorEncoder<'e>, things: impl IntoIterator<Item = (Labels<'a>, T)>) -> Self {
        Self { encoder, things: things.into_iter().collect() }
    }

    fn counter<V: Into<Option<u64>>>(&mut self, name: &str, help: &str, value: impl Fn(T) -> V) -> fmt::Result {
        let mut metric = self.encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        for (labels, value) in self.things.iter().filter_map(|(labels, thing)| Some((labels, value(*thing).into()?))) {
            metric.encode_family(labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }

    fn gauge<V: Into<Option<u64>>>(&mut self, name: &str, help: &str, value: impl Fn(T) -> V) -> fmt::Result {
        let mut metric = self.encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (labels, value) in self.things.iter().filter_map(|(labels, thing)| Some((labels, value(*thing).into()?))) {
            metric.encode_family(labels)?.encode_gauge(&value.min(i64::MAX as u64))?;
        }
        Ok(())
    }

    fn flag(&mut self, name: &str, help: &str, holds: impl Fn(T) -> bool) -> fmt::Result {
        self.gauge(name, help, |thing| u64::from(holds(thing)))
    }
}

fn seconds(time: Option<Timestamp>) -> Option<u64> {
    time?.as_second().try_into().ok()
}

fn gateway(encoder: &mut DescriptorEncoder, status: &StatusReport) -> fmt::Result {
    let mut build = Series::of(encoder, [(vec![("version", &*status.version)], ())]);
    build.flag("build_info", "Always 1, with the version as a label.", |()| true)?;
    let mut all = Series::of(encoder, [(vec![("kind", &*status.fabric.kind)], &status.fabric)]);
    all.flag("fabric_up", "Whether the fabric takes writes.", |fabric| fabric.fault.is_none())?;
    all.gauge("fabric_size_bytes", "The size of what the fabric holds.", |fabric| Some(fabric.retained?.bytes))?;
    all.gauge("fabric_max_size_bytes", "The fabric's max_size.", |fabric| fabric.max_bytes)?;
    all.gauge("fabric_messages", "Messages that the fabric holds.", |fabric| {
        fabric.retained.map(|span| span.next.saturating_sub(span.first))
    })
}

fn connections(encoder: &mut DescriptorEncoder, connections: &[ConnectionReport]) -> fmt::Result {
    let mut all = Series::of(encoder, connections.iter().map(|it| (vec![("connection", &*it.name)], it)));
    all.flag("connection_up", "Whether it is connected.", |it| it.state == ConnectionState::Connected)?;
    all.flag("connection_wanted", "Whether this gateway is meant to be connected.", |it| it.state.is_wanted())?;
    all.counter("connection_reconnects", "Times that it has connected again.", |it| it.reconnects)?;
    let help = "When the certificate that the server last showed expires.";
    all.gauge("connection_certificate_expiry_timestamp_seconds", help, |it| seconds(it.certificate_expires))?;

    let states: Vec<_> = connections.iter().map(|it| (&*it.name, label(it.state))).collect();
    let states = states.iter().map(|(name, state)| (vec![("connection", *name), ("state", state)], ()));
    Series::of(encoder, states).flag("connection_state", "Always 1, with the present state as a label.", |()| true)
}

fn receivers(encoder: &mut DescriptorEncoder, connections: &[ConnectionReport]) -> fmt::Result {
    fn labels<'a>(on: &'a ConnectionReport, receiver: &'a ReceiverReport) -> Labels<'a> {
        vec![("connection", &on.name), ("receiver", &receiver.name)]
    }
    let each = || connections.iter().flat_map(|on| on.receivers.iter().map(move |receiver| (on, receiver)));
    let mut all = Series::of(encoder, each().map(|(on, it)| (labels(on, it), it)));
    all.counter("events_received", "Events that arrived from the server.", |it| it.counts.received)?;
    all.counter("events_accepted", "Events accepted, which the server may forget.", |it| it.counts.accepted)?;
    all.counter("events_filtered", "Events for which a filter here was FALSE.", |it| it.counts.filtered)?;
    all.counter("events_unknown", "Events for which a filter here was UNKNOWN.", |it| it.counts.unknown)?;
    all.counter("events_duplicate", "Redelivered events that were stored already.", |it| it.counts.duplicate)?;
    all.counter("events_dropped", "Events lost under qos BE.", |it| it.counts.dropped)?;
    all.counter("events_dead", "Events that became dead letters.", |it| it.counts.dead)?;
    all.gauge("receiver_credit", "Events that the server may still send.", |it| u64::from(it.credit))?;
    all.gauge("receiver_unsettled", "Events received and not yet settled.", |it| u64::from(it.unsettled))?;
    all.gauge("receiver_last_event_timestamp_seconds", "When the last event came.", |it| seconds(it.last_event_at))?;

    // A connection's health lists its own line, then one for each receiver.
    let lines = connections.iter().flat_map(|on| on.health().skip(1));
    let mut health = Series::of(encoder, each().zip(lines).map(|((on, it), line)| (labels(on, it), line.ok)));
    health.flag("receiver_healthy", "Whether /healthz calls it ok.", |ok| ok)?;

    let states: Vec<_> = each().map(|(on, it)| (labels(on, it), label(it.state))).collect();
    let states = states.iter().map(|(labels, state)| ([&labels[..], &[("state", state)]].concat(), ()));
    Series::of(encoder, states).flag("receiver_state", "Always 1, with the present state as a label.", |()| true)
}

fn groups(encoder: &mut DescriptorEncoder, groups: &[GroupReport]) -> fmt::Result {
    let now = Timestamp::now();
    let mut all = Series::of(encoder, groups.iter().map(|it| (vec![("group", &*it.name)], it)));
    all.gauge("group_lag_messages", "Messages that it has yet to look at or acknowledge.", |it| it.lag)?;
    all.gauge("group_lag_seconds", "The age of the oldest of those messages.", |it| {
        it.oldest.map_or(0, |oldest| oldest.duration_until(now).as_secs().max(0) as u64)
    })?;
    all.gauge("group_members", "Its members on this gateway.", |it| it.members as u64)
}

/// A part's own counters and gauges keep their names, after that of its kind.
fn parts(encoder: &mut DescriptorEncoder, parts: &[PartReport]) -> fmt::Result {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    parts.iter().for_each(|part| kinds.entry(&*part.kind).or_default().push(part));
    for (kind, parts) in kinds {
        let names = |of: fn(&PartReport) -> &BTreeMap<String, u64>| {
            let describe = |name: &String| (name.clone(), format!("The {kind}'s {}.", name.replace('_', " ")));
            parts.iter().flat_map(|part| of(part).keys()).map(describe).collect::<BTreeMap<_, _>>()
        };
        let mut all = Series::of(encoder, parts.iter().map(|&it| (vec![(kind, &*it.name)], it)));
        all.flag(&format!("{kind}_healthy"), "Whether /healthz calls it ok.", |it| it.health().ok)?;
        for (name, help) in names(|part| &part.counters) {
            all.counter(&format!("{kind}_{name}"), &help, |it| it.counters.get(&name).copied())?;
        }
        for (name, help) in names(|part| &part.gauges) {
            all.gauge(&format!("{kind}_{name}"), &help, |it| it.gauges.get(&name).copied())?;
        }
    }
    Ok(())
}
