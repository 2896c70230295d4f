//! One receiver's work: route what has arrived, store it, and only then settle it.
//!
//! A few loads are on their way to the fabric at a time, so that it works while the next is routed. Further arrivals
//! gather meanwhile, so batches grow with the traffic and no timer is needed.

mod load;
mod route;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::mpsc;

use crate::amqp::inbound::{Tag, Verdict};
use crate::config::{Credit, Qos, Receiver};
use crate::fabric::{Batch, Context, Publisher};
use crate::source::{Arrivals, Attachment, Budget};
use crate::status::ReceiverStatus;
use load::{Load, Verdicts};
pub use route::{Routed, Router};

/// How long a missing `accept_after` group goes unreported, since a consumer may be about to make it.
const GROUP_PATIENCE: Duration = Duration::from_secs(2);

const MOST_LOADS: usize = 6;

pub struct Pipeline {
    pub settings: Receiver,
    pub router: Router,
    pub context: Context,
    pub status: Arc<ReceiverStatus>,
    /// What `BE` receivers may hold. They drop what does not fit, and never slow a connection.
    pub best_effort_budget: Budget,
}

/// Stored deliveries whose acceptance waits for a group, oldest first, with their sequence numbers.
#[derive(Default)]
struct Awaited {
    attachment: Option<Arc<Attachment>>,
    deliveries: VecDeque<(u64, Tag)>,
}

impl Pipeline {
    /// Runs until `inbox` is closed and all from it is stored.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Arrivals>) {
        let (context, status, manner) = (self.context.clone(), self.status.clone(), manner(&self.settings));
        let group = self.settings.accept_after.clone().unwrap_or_default();
        let (mut load, mut awaited, mut dropped, mut is_open) = (Load::default(), Awaited::default(), 0, true);
        let (mut publisher, mut storing) = (Publisher::new(context.fabric.clone()), FuturesOrdered::new());
        while is_open || !load.is_empty() || !storing.is_empty() {
            if !load.is_empty() && storing.len() < MOST_LOADS && !publisher.is_retrying() {
                storing.push_back(std::mem::take(&mut load).store(manner.clone(), &mut publisher, &context, &status));
            }
            let oldest = awaited.deliveries.front().map(|&(seq, _)| seq);
            let passed =
                async { tokio::time::timeout(GROUP_PATIENCE, context.groups.passed(&group, oldest?)).await.ok() };
            tokio::select! {
                biased;
                Some(verdicts) = storing.next() => self.settle(verdicts, &mut awaited),
                position = passed, if oldest.is_some() => self.accept_below(position, &mut awaited),
                arrivals = inbox.recv(), if is_open => {
                    is_open = arrivals.is_some();
                    let ready = arrivals.into_iter().chain(std::iter::from_fn(|| inbox.try_recv().ok()));
                    ready.for_each(|arrivals| self.take(arrivals, &mut load, &mut dropped));
                }
            }
        }
    }

    /// Routes arrivals into `load`. `dropped` counts what `BE` has lost since the last message that it kept.
    fn take(&mut self, Arrivals { attachment, deliveries, mut hold }: Arrivals, load: &mut Load, dropped: &mut u32) {
        if self.settings.qos == Qos::BestEffort {
            attachment.settle(deliveries.iter().map(|delivery| (delivery.tag, Verdict::Accept)).collect());
            if self.best_effort_budget.is_spent() {
                *dropped = dropped.saturating_add(deliveries.len() as u32);
                self.status.count(|counts| counts.dropped += deliveries.len() as u64);
                let trouble = "dropping events, because the fabric is behind and qos is BE; use GD to keep them";
                return self.status.set_trouble(Some(trouble.into()));
            }
            hold = self.best_effort_budget.hold(&deliveries);
        }
        self.router.set_source(&attachment.topic, attachment.filter.as_ref());
        let now = crate::message::now();
        for delivery in deliveries {
            let (tag, mut routed) = (delivery.tag, self.router.route(delivery, now));
            if let Routed::Publish(message) = &mut routed {
                message.dropped_before = message.dropped_before.saturating_add(std::mem::take(dropped));
            }
            load.add(&attachment, tag, routed);
        }
        load.holds.push(hold);
    }

    fn settle(&self, verdicts: Verdicts, awaited: &mut Awaited) {
        if self.settings.qos == Qos::BestEffort {
            return self.status.set_trouble(None);
        }
        for (attachment, mut verdicts) in verdicts {
            if !self.settings.autoaccept {
                // What an earlier attach left unsettled comes again.
                if !awaited.attachment.replace(attachment.clone()).is_some_and(|last| Arc::ptr_eq(&last, &attachment)) {
                    awaited.deliveries.clear();
                }
                awaited
                    .deliveries
                    .extend(verdicts.extract_if(.., |(.., seq)| *seq > 0).map(|(tag, _, seq)| (seq, tag)));
            }
            attachment.settle(verdicts.into_iter().map(|(tag, verdict, _)| (tag, verdict)).collect());
        }
    }

    /// Accepts what the group has passed, if it has moved.
    fn accept_below(&self, position: Option<u64>, awaited: &mut Awaited) {
        let missing = self.settings.accept_after.as_ref().filter(|group| self.context.groups.position(group).is_none());
        self.status
            .set_trouble(missing.map(|group| format!("events wait for the group {group:?}, which does not exist")));
        if let (Some(position), Some(attachment)) = (position, &awaited.attachment) {
            let passed = awaited.deliveries.iter().take_while(|(seq, _)| *seq < position).count();
            attachment.settle(awaited.deliveries.drain(..passed).map(|(_, tag)| (tag, Verdict::Accept)).collect());
        }
    }
}

/// An empty batch, to be stored as this receiver's are.
pub fn manner(settings: &Receiver) -> Batch {
    let window = match settings.credit {
        Credit::Window(window) => window as usize,
        Credit::Manual => 10_000,
    };
    Batch { messages: Vec::new(), skip_sync: settings.qos != Qos::Durable, window }
}
