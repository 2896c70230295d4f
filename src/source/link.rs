//! One attach of a link, from its request to its end. It does no I/O.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::arrivals::{Attachment, Note};
use super::sessions::{Address, Exit, NoRoom, Owner, Sessions};
use super::subscription::Terminus;
use crate::amqp::broker::Broker;
use crate::amqp::inbound::{Delivery, Inbound};
use crate::amqp::types::definitions::{ReceiverSettleMode, Role, SenderSettleMode};
use crate::amqp::types::messaging::{DistributionMode, Target};
use crate::amqp::types::performatives::Attach;
use crate::amqp::{self, selector};
use crate::config::{ExpiryPolicy, Receiver};
use crate::message::Sections;
use crate::status::FilterPlace;

/// A server refuses an attach by answering it with no source, and detaching a moment later. By default rhea gives
/// the same answer when it accepts, so such an answer counts only if no detach follows this soon.
const DOUBT: Duration = Duration::from_millis(250);

/// How RabbitMQ marks a stream: in its answer to an attach from version 4.1 on, and in each message.
const STREAM_CAPABILITY: &str = "AMQP_FILTEX_PROP_V1_0";
const STREAM_ANNOTATION: &str = "x-stream-offset";

/// A connection's sessions, and its frames to send.
pub struct Wire<'a> {
    pub sessions: &'a mut Sessions,
    pub out: &'a mut Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Attaching,
    Answered {
        usable_at: Instant,
    },
    Up {
        since: Instant,
    },
    /// It has no credit, and waits for its last verdicts.
    Leaving {
        since: Instant,
    },
    /// It waits for the server to confirm that it has left.
    Left(Exit),
}

/// What the server's answer says of the node behind the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// Each link name has a subscription of its own. Assumed unless the server says otherwise.
    Topic,
    /// Links share its events.
    Queue,
    /// A RabbitMQ stream, where each attach starts at the end.
    Stream,
}

pub struct Link {
    pub address: Address,
    owner: Owner,
    pub terminus: Terminus,
    pub phase: Phase,
    pub inbound: Inbound,
    /// Known once the server has answered.
    pub attachment: Option<Arc<Attachment>>,
    pub node: Node,
    /// Whether the server has said that it sends deliveries settled, or has sent one so.
    pub is_presettled: bool,
    /// Deliveries that the pipeline has yet to be given.
    pub arrived: Vec<Delivery>,
    /// When anything last happened. The server's deadlines count from here.
    pub active_at: Instant,
    /// Whether the server has answered the present drain: it holds nothing more.
    pub is_drained: bool,
}

impl Link {
    pub fn attach(
        name: &str,
        terminus: &Terminus,
        settings: &Receiver,
        owner: Owner,
        wire: &mut Wire,
    ) -> Result<Self, NoRoom> {
        let attach = Attach {
            // Unless it is asked for this, qpidd forgets each event as it sends it.
            snd_settle_mode: SenderSettleMode::Unsettled,
            rcv_settle_mode: if settings.autosettle { ReceiverSettleMode::First } else { ReceiverSettleMode::Second },
            source: Some(terminus.source().into()),
            target: Some(Box::new(Target { address: settings.target.clone(), ..Target::default() }.into())),
            ..amqp::attach(name, 0, Role::Receiver)
        };
        let address = wire.sessions.attach(owner, attach, wire.out)?;
        Ok(Self {
            address,
            owner,
            terminus: terminus.clone(),
            phase: Phase::Attaching,
            inbound: Inbound::new(address.handle, settings.max_message_size.0, settings.autosettle),
            attachment: None,
            node: Node::Topic,
            is_presettled: false,
            arrived: Vec::new(),
            active_at: Instant::now(),
            is_drained: false,
        })
    }

    pub fn on_attach(&mut self, attach: &Attach, broker: Broker, notes: &mpsc::UnboundedSender<Note>) {
        if self.phase != Phase::Attaching {
            return;
        }
        let answer = attach.source.clone().unwrap_or_default();
        let doubt = if answer.address.is_some() { Duration::ZERO } else { DOUBT };
        self.phase = Phase::Answered { usable_at: Instant::now() + doubt };
        self.inbound.on_attach(attach);
        self.is_presettled = attach.snd_settle_mode == SenderSettleMode::Settled;
        let offers_stream_filters = attach
            .offered_capabilities
            .iter()
            .flat_map(|offered| offered.iter())
            .any(|capability| capability.as_str() == STREAM_CAPABILITY);
        self.node = match (broker, &answer.distribution_mode) {
            (Broker::RabbitMq, _) if offers_stream_filters => Node::Stream,
            (Broker::RabbitMq, _) | (_, Some(DistributionMode::Move)) => Node::Queue,
            _ => Node::Topic,
        };
        let filter = self.terminus.filter.as_ref().map(|selector| {
            let is_echoed = selector::is_echoed(&answer, &selector.to_string());
            (selector.filter().clone(), if is_echoed { FilterPlace::Server } else { FilterPlace::Gateway })
        });
        let made_up = answer.address.clone().filter(|_| self.terminus.dynamic);
        let topic = made_up.unwrap_or_else(|| self.terminus.topic.clone());
        self.attachment = Some(Arc::new(Attachment::new(topic, filter, self.owner, notes.clone())));
    }

    /// Takes the deliveries that have arrived, and learns from them what the attach did not say.
    pub fn take_arrived(&mut self, broker: Broker) -> Vec<Delivery> {
        let is_from_stream =
            |delivery: &Delivery| Sections::of(&delivery.payload).message_annotations.get(STREAM_ANNOTATION).is_some();
        if broker == Broker::RabbitMq && self.arrived.first().is_some_and(is_from_stream) {
            self.node = Node::Stream;
        }
        let next = Vec::with_capacity(self.arrived.len());
        std::mem::replace(&mut self.arrived, next)
    }

    /// Whether the server may have attached it to an older subscription of its name, and kept that one's filter.
    pub fn may_have_old_filter(&self, broker: Broker) -> bool {
        let outlasts_link = self.terminus.expiry_policy == ExpiryPolicy::Never && !self.terminus.dynamic;
        broker == Broker::Qpidd && self.node == Node::Topic && outlasts_link
    }

    pub fn is_up(&self) -> bool {
        matches!(self.phase, Phase::Up { .. })
    }

    pub fn has_left(&self) -> bool {
        matches!(self.phase, Phase::Left(_))
    }

    pub fn grant(&mut self, mut credit: u32, mut drain: bool, wire: &mut Wire) {
        if credit < self.inbound.credit() && !wire.sessions.broker.can_lose_credit() {
            if self.inbound.is_draining() {
                return;
            }
            // It uses up what it has, or gives that back.
            credit = self.inbound.credit();
            drain = true;
        }
        if let Some(session) = wire.sessions.inbound(self.address) {
            self.inbound.grant(credit, drain, session, wire.out);
            self.active_at = Instant::now();
        }
    }

    /// Leaves, and keeps the subscription.
    pub fn leave(&mut self, wire: &mut Wire) {
        let may_detach = !self.terminus.is_durable() || wire.sessions.broker.keeps_subscription_on_detach();
        self.exit(if may_detach { Exit::Detach } else { Exit::EndSession }, wire);
    }

    pub fn exit(&mut self, exit: Exit, wire: &mut Wire) {
        wire.sessions.leave(self.address, exit, wire.out);
        self.phase = Phase::Left(exit);
        self.active_at = Instant::now();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(attachment) = &self.attachment {
            attachment.end();
        }
    }
}
