//! One receiver's work: route what has arrived, store it, and only then settle it.
//!
//! A few loads are on their way to the fabric at a time, so that it works while the next is routed. Further arrivals
//! gather meanwhile, so batches grow with the traffic and no timer is needed.

mod awaited;
mod identity;
mod load;
mod route;
mod twins;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::mpsc;

use crate::amqp::inbound::Verdict;
use crate::config::{Credit, Qos, Receiver};
use crate::fabric::{Batch, Context, Publisher};
use crate::source::{Arrivals, Budget};
use crate::status::{FilterPlace, ReceiverStatus};
use awaited::Awaited;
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
            let oldest = awaited.oldest();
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
    fn take(&mut self, arrivals: Arrivals, load: &mut Load, dropped: &mut u32) {
        let Arrivals { attachment, deliveries, overlap, mut hold } = arrivals;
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
        load.has_overlap |= overlap.is_some();
        self.router.twins.set_overlap(overlap);
        let now = crate::message::now();
        let mut is_server_filtering = true;
        for delivery in deliveries {
            let (tag, mut routed) = (delivery.tag, self.router.route(delivery, now));
            if let Routed::Publish(message) = &mut routed {
                message.dropped_before = message.dropped_before.saturating_add(std::mem::take(dropped));
            }
            is_server_filtering &= !matches!(routed, Routed::LetThrough);
            load.add(&attachment, tag, routed);
        }
        if !is_server_filtering && !attachment.has_ended() {
            self.status.set_filter_place(Some(FilterPlace::Gateway));
        }
        load.former_ids.extend(self.router.identities.take_former_ids());
        load.holds.push(hold);
    }

    fn settle(&self, verdicts: Verdicts, awaited: &mut Awaited) {
        if self.settings.qos == Qos::BestEffort {
            return self.status.set_trouble(None);
        }
        for (attachment, mut verdicts) in verdicts {
            if !self.settings.autoaccept {
                let stored = verdicts.extract_if(.., |(.., seq)| *seq > 0);
                awaited.add(&attachment, stored.map(|(tag, _, seq)| (seq, tag)));
            }
            attachment.settle(verdicts.into_iter().map(|(tag, verdict, _)| (tag, verdict)).collect());
        }
    }

    /// Accepts what the group has passed, if it has moved.
    fn accept_below(&self, position: Option<u64>, awaited: &mut Awaited) {
        let missing = self.settings.accept_after.as_ref().filter(|group| self.context.groups.position(group).is_none());
        self.status
            .set_trouble(missing.map(|group| format!("events wait for the group {group:?}, which does not exist")));
        if let Some(position) = position {
            awaited.accept_below(position);
        }
    }
}

/// An empty batch, to be stored as this receiver's are.
pub fn manner(settings: &Receiver) -> Batch {
    Batch { skip_sync: settings.qos != Qos::Durable, window: window(settings), ..Batch::default() }
}

/// How many of a receiver's events can be unsettled, and so come again.
fn window(settings: &Receiver) -> usize {
    match settings.credit {
        Credit::Window(window) => window as usize,
        Credit::Manual => 10_000,
    }
}
