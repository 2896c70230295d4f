//! One attach of a receiver, in a session of its own, from its begin to its end. It does no I/O.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::arrivals::{Attachment, Note};
use super::record::Subscription;
use crate::amqp::inbound::{Delivery, Inbound};
use crate::amqp::types::definitions::{ReceiverSettleMode, Role};
use crate::amqp::types::messaging::{Source, Target, TerminusDurability, TerminusExpiryPolicy};
use crate::amqp::types::performatives::{Attach, Detach, End};
use crate::amqp::{self, frame, selector};
use crate::config::{ExpiryPolicy, Receiver};

/// A server refuses an attach by answering it with no source, and detaching a moment later. By default rhea gives
/// the same answer when it accepts, so such an answer counts only if no detach follows this soon.
const DOUBT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// With the time at which the server's answer counts, once there is one.
    Attaching(Option<Instant>),
    /// Since when.
    Up(Instant),
    /// Since when it has been without credit, waiting for its last verdicts.
    Leaving(Instant),
    /// Our detach and end are sent.
    Ending { closes: bool },
}

pub struct Session {
    channel: u16,
    pub subscription: Subscription,
    /// Whether it attaches with no source, only to learn which subscription the server has.
    pub is_question: bool,
    /// The topic and the selector in the server's answer.
    answer: (Option<String>, Option<String>),
    pub phase: Phase,
    pub inbound: Inbound,
    /// Known once the server has answered.
    pub attachment: Option<Arc<Attachment>>,
    /// Deliveries that the pipeline has yet to be given.
    pub arrived: Vec<Delivery>,
    /// When anything last happened. The server's deadlines count from here.
    pub active_at: Instant,
    /// Whether the server has said that it holds nothing more.
    pub is_drained: bool,
    /// Whether the present drain has brought any deliveries, and how many drains in a row did.
    pub has_delivered: bool,
    pub fruitful_drains: u32,
}

impl Session {
    pub fn begin(
        channel: u16,
        settings: &Receiver,
        subscription: Subscription,
        is_question: bool,
        out: &mut Vec<u8>,
    ) -> Self {
        let attach = Attach {
            rcv_settle_mode: if settings.autosettle { ReceiverSettleMode::First } else { ReceiverSettleMode::Second },
            source: (!is_question).then(|| source(&subscription).into()),
            target: Some(Box::new(Target { address: settings.target.clone(), ..Target::default() }.into())),
            ..amqp::attach(&settings.name, 0, Role::Receiver)
        };
        frame::put(out, channel, &amqp::begin(None));
        frame::put(out, channel, &attach);
        Self {
            channel,
            subscription,
            is_question,
            answer: (None, None),
            phase: Phase::Attaching(None),
            inbound: Inbound::new(channel, settings.max_message_size.0, settings.autosettle),
            attachment: None,
            arrived: Vec::new(),
            active_at: Instant::now(),
            is_drained: false,
            has_delivered: false,
            fruitful_drains: 0,
        }
    }

    pub fn on_attach(&mut self, attach: &Attach, notes: &mpsc::UnboundedSender<Note>) {
        if self.phase != Phase::Attaching(None) {
            return;
        }
        let source = attach.source.clone().unwrap_or_default();
        self.inbound.on_attach(attach.initial_delivery_count.unwrap_or(0));
        self.phase = Phase::Attaching(Some(Instant::now() + source.address.as_ref().map_or(DOUBT, |_| Duration::ZERO)));
        let Subscription { topic, filter, dynamic, .. } = &self.subscription;
        let echoed = selector::find(&source).map(|(_, text)| text.trim());
        self.answer = (source.address.clone(), echoed.map(Into::into));
        let filter = filter.as_ref().map(|selector| selector.filter().clone());
        self.attachment = Some(Arc::new(Attachment {
            topic: source.address.clone().filter(|_| *dynamic).unwrap_or_else(|| topic.clone()),
            filter: filter.filter(|filter| echoed != Some(filter.to_string().trim())),
            channel: self.channel,
            notes: notes.clone(),
        }));
    }

    /// Whether the server's answer describes this subscription.
    pub fn is_on(&self, subscription: &Subscription) -> bool {
        let selector = subscription.filter.as_ref().map(|selector| selector.to_string().trim().to_owned());
        self.answer == (Some(subscription.topic.clone()), selector)
    }

    /// Detaches and ends. Only `closes` ends the subscription too, so it is false even in answer to a closing detach.
    pub fn end(&mut self, closes: bool, out: &mut Vec<u8>) {
        frame::put(out, self.channel, &Detach { handle: 0.into(), closed: closes, error: None });
        frame::put(out, self.channel, &End { error: None });
        (self.phase, self.active_at) = (Phase::Ending { closes }, Instant::now());
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Ending { .. })
    }
}

fn source(subscription: &Subscription) -> Source {
    Source {
        address: Some(subscription.topic.clone()).filter(|topic| !topic.is_empty()),
        durable: match subscription.durable {
            0 => TerminusDurability::None,
            1 => TerminusDurability::Configuration,
            _ => TerminusDurability::UnsettledState,
        },
        expiry_policy: match subscription.expiry_policy {
            ExpiryPolicy::Never => TerminusExpiryPolicy::Never,
            ExpiryPolicy::LinkDetach => TerminusExpiryPolicy::LinkDetach,
            ExpiryPolicy::SessionEnd => TerminusExpiryPolicy::SessionEnd,
            ExpiryPolicy::ConnectionClose => TerminusExpiryPolicy::ConnectionClose,
        },
        dynamic: subscription.dynamic,
        filter: subscription.filter.as_ref().map(|selector| selector::filter_set(None, &selector.to_string())),
        ..Source::default()
    }
}
