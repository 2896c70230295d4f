//! The stand-in's subscriptions, with each broker's habits.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tapline::amqp::types::definitions::{AmqpError, Error};
use tapline::filter::Filter;
use tapline::message::{Message, Origin};

use super::{Act, Broker, Options, Selectors, State};

/// A link, by its connection's number, its channel and its handle.
pub type Holder = (u64, u16, u32);

#[derive(Default)]
pub struct Subscription {
    pub topic: String,
    pub selector: Option<String>,
    /// What is routed here and not yet visible, with the time at which it will be.
    routed: VecDeque<(Instant, Bytes)>,
    pub queue: VecDeque<Bytes>,
    pub unsettled: BTreeMap<u32, Bytes>,
    pub accepted: u64,
    pub rejected: u64,
    pub most_unsettled: usize,
    pub credit: u32,
    pub acts: Vec<Act>,
    applied: Option<Filter>,
    pub(super) holder: Option<Holder>,
}

impl Subscription {
    pub fn backlog(&self) -> usize {
        self.routed.len() + self.queue.len() + self.unsettled.len()
    }

    pub fn is_attached(&self) -> bool {
        self.holder.is_some()
    }

    pub(super) fn route(&mut self, message: &Bytes, delay: Duration) {
        let passes =
            |filter: &Filter| filter.passes(&Message::new("", Origin::local("", ""), message.clone()).fields());
        if !self.applied.as_ref().is_none_or(passes) {
            return;
        }
        if delay.is_zero() {
            self.queue.push_back(message.clone());
        } else {
            self.routed.push_back((Instant::now() + delay, message.clone()));
        }
    }

    pub(super) fn show_routed(&mut self) {
        while let Some((_, message)) = self.routed.pop_front_if(|(time, _)| *time <= Instant::now()) {
            self.queue.push_back(message);
        }
    }

    pub(super) fn unbind(&mut self) {
        std::mem::take(&mut self.unsettled).into_values().rev().for_each(|message| self.queue.push_front(message));
        self.holder = None;
        self.credit = 0;
    }
}

impl State {
    /// Gives a link the subscription of its name, or says why not.
    pub(super) fn subscribe(
        &mut self,
        name: &str,
        topic: &str,
        selector: Option<&str>,
        holder: Holder,
        options: &Options,
    ) -> Result<(), Error> {
        let known = self.subscriptions.get(name);
        if !topic.starts_with("ontap.") || self.missing_topic.as_deref() == Some(topic) {
            return Err(tapline::amqp::error(AmqpError::NotFound, "no such topic"));
        }
        if known.is_none() && self.subscriptions.len() >= self.most_subscriptions.unwrap_or(usize::MAX) {
            return Err(tapline::amqp::error(AmqpError::ResourceLimitExceeded, "too many subscriptions"));
        }
        if options.broker == Broker::Qpidd && known.is_some_and(|known| known.holder.is_some()) {
            return Err(tapline::amqp::error(AmqpError::InternalError, "the queue has an exclusive consumer"));
        }
        if options.broker != Broker::Qpidd
            && options.selectors == Selectors::Applied
            && selector.is_some_and(|text| text.contains('"'))
        {
            return Err(tapline::amqp::error(AmqpError::InvalidField, "invalid JMS selector"));
        }
        let is_same = |known: &Subscription| known.topic == topic && known.selector.as_deref() == selector;
        if !known.is_some_and(|known| options.broker == Broker::Qpidd || is_same(known)) {
            let applied =
                selector.filter(|_| options.selectors == Selectors::Applied).map(|text| text.parse().unwrap());
            let selector = selector.map(Into::into);
            let fresh = Subscription { topic: topic.into(), selector, applied, ..Subscription::default() };
            self.subscriptions.insert(name.into(), fresh);
        }
        let subscription = self.subscriptions.get_mut(name).unwrap();
        subscription.unbind();
        subscription.holder = Some(holder);
        Ok(())
    }

    pub(super) fn release(&mut self, is_gone: impl Fn(Holder) -> bool) {
        let held = self.subscriptions.values_mut().filter(|subscription| subscription.holder.is_some_and(&is_gone));
        held.for_each(Subscription::unbind);
    }
}
