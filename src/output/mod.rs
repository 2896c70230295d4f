//! Outputs: work groups with a destination.
//!
//! `courier` does what all kinds share: batching, retry, dead letters, rate and health. A kind is a
//! [`Destination`], which only sends a batch and says what became of it.

mod amqp;
mod courier;
mod destination;
mod elasticsearch;
mod file;
mod http;
mod webhook;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::config::{Output, output};
use crate::fabric::group::{Definition, GroupError, Member, Terms};
use crate::fabric::{Context, Follower, Position, Selection, patiently};
use crate::filter::NameWatch;
use crate::message::now;
use crate::status::Part;
use courier::Courier;
use destination::Destination;

/// How many of an output's first messages are watched for names in `where` that have no value.
const WATCHED_MESSAGES: usize = 1000;

/// Makes the output's group, so that it misses nothing published from now on, however long the fabric takes.
pub async fn prepare(settings: &Output, context: &Context) {
    let definition = definition(settings);
    let define = async || match context.groups.define(&definition).await {
        Err(GroupError::Unavailable(reason)) => Err(reason),
        // Any other fault is this output's alone, and `run` reports it.
        _ => Ok(()),
    };
    patiently(&define).await;
}

/// Delivers until `stop`.
pub async fn run(settings: Output, context: Context, stop: CancellationToken) {
    let part = context.status.part("output", &settings.name);
    courier::COUNTERS.iter().for_each(|counter| part.count(counter, 0));
    // One gateway at a time, which keeps the messages in order.
    let lease_name = format!("output.{}", settings.name);
    part.gauge("active", 0);
    while let Some(lease) = stop.run_until_cancelled(context.fabric.lease(&lease_name)).await {
        part.gauge("active", 1);
        let (settings, context, part) = (&settings, &context, &part);
        let work = |end: CancellationToken| async move {
            tokio::join!(serve(settings, context, part, &end), end.run_until_cancelled(watch_names(settings, context)));
        };
        lease.run(&stop, work).await;
        part.gauge("active", 0);
        if !stop.is_cancelled() {
            part.set_fault(None);
        }
    }
}

fn definition(settings: &Output) -> Definition {
    Definition {
        name: settings.name.clone(),
        owner: "an output".into(),
        selection: Selection { patterns: settings.topics.to_vec(), filter: settings.condition.clone() },
        from: if settings.from == Position::Now { Position::Time(now()) } else { settings.from },
        max_tries: None,
        redefines: true,
    }
}

fn destination(settings: &Output) -> Box<dyn Destination> {
    match &settings.destination {
        output::Destination::Amqp(broker) => Box::new(amqp::Broker::new(&settings.name, broker)),
        output::Destination::Webhook(hook) => Box::new(webhook::Webhook::new(hook, settings.batch() > 1)),
        output::Destination::File(files) => Box::new(file::Files::new(files)),
        output::Destination::Elasticsearch(server) => Box::new(elasticsearch::Search::new(server)),
    }
}

/// Stays a member of the group until `end`. A group that an operator deletes starts anew.
async fn serve(settings: &Output, context: &Context, part: &Arc<Part>, end: &CancellationToken) {
    // The next batch gathers while one is being sent.
    let terms = Terms { prefetch: (2 * settings.batch()).max(100), ack_timeout: None };
    let mut backoff = Backoff::brisk();
    while let Some(joined) = end.run_until_cancelled(context.groups.join_alone(&definition(settings), terms)).await {
        let served = async { anyhow::Ok(deliver(settings.clone(), part.clone(), joined?, end.child_token()).await?) };
        if let Err(error) = served.await {
            part.set_fault(Some(error.to_string()));
        }
        end.run_until_cancelled(tokio::time::sleep(backoff.fail())).await;
    }
}

/// Runs a courier on a thread of its own. Its encoding then holds up no other part, and the AMQP library's tasks
/// pass messages among themselves without waking another thread.
async fn deliver(settings: Output, part: Arc<Part>, member: Member, end: CancellationToken) -> std::io::Result<()> {
    let _ends_with_this = end.clone().drop_guard();
    let name = format!("output {}", settings.name);
    let work = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { Courier::new(&settings, part, member).run(&mut *destination(&settings), &end).await });
        // Without waiting for a disk or a name lookup that hangs.
        runtime.shutdown_background();
        Ok(())
    };
    // Not from tokio's pool, which has a limit and which the fabric needs for its reads.
    let (report, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name(name).spawn(move || report.send(work()))?;
    result.await.map_err(std::io::Error::other)?
}

/// The group shows only what passes `where`, so this reads the topics beside it for a while.
async fn watch_names(settings: &Output, context: &Context) {
    let Some(mut watch) = settings.condition.as_ref().map(NameWatch::new) else { return };
    let start = match context.groups.position(&settings.name) {
        Some(position) => position,
        None => patiently(|| context.fabric.span()).await.next,
    };
    let topics = Selection { patterns: settings.topics.to_vec(), filter: None };
    let (mut follower, mut seen) = (Follower::new(context.fabric.clone(), topics, start..u64::MAX), 0);
    while seen < WATCHED_MESSAGES
        && let Ok(Some(deliveries)) = follower.next().await
    {
        seen += deliveries.list.len();
        for warning in deliveries.list.iter().filter_map(|delivery| watch.observe(&delivery.message.fields())) {
            tracing::warn!(output = settings.name, "{warning}");
        }
    }
}
