//! The stand-in's sessions and links.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use tapline::amqp::frame::{self, Frame};
use tapline::amqp::outbound::{Outbound, Session};
use tapline::amqp::transport::Transport;
use tapline::amqp::types::definitions::{Error, LinkError, ReceiverSettleMode, Role, SenderSettleMode, SessionError};
use tapline::amqp::types::messaging::{DeliveryState, Source, TerminusDurability};
use tapline::amqp::types::performatives::{Attach, Close, Detach, Disposition, End, Performative};
use tapline::amqp::{self, selector};

use super::subscription::Holder;
use super::{Act, Broker, Options, Selectors, Shared, Silence, State, Subscription};

/// Small, so that most tests meet deliveries of several frames.
const FRAME_SIZE: u32 = 64 << 10;

/// How often it looks for routed events that have become visible.
const ROUTING_POLL: Duration = Duration::from_millis(20);

struct Channel {
    connection: u64,
    session: Session,
    /// By handle. We use the client's own.
    links: BTreeMap<u32, Link>,
}

struct Link {
    name: String,
    is_durable: bool,
    presettles: bool,
    outbound: Outbound,
}

pub async fn serve(mut transport: Transport, shared: &Shared, connection: u64, container: &str) -> Option<()> {
    let options = &shared.options;
    let mut channels = HashMap::<u16, Channel>::new();
    let mut changes = shared.changes.subscribe();
    let mut frames = Vec::new();
    loop {
        let collect = |frame, _: &mut Vec<u8>| {
            frames.push(frame);
            Ok(())
        };
        let result = tokio::select! {
            result = transport.exchange(true, collect) => result,
            _ = changes.changed() => Ok(()),
            () = tokio::time::sleep(ROUTING_POLL), if !options.routing_delay.is_zero() => Ok(()),
        };
        let mut is_closed = false;
        {
            let state = &mut *shared.state.lock();
            let is_flushed = transport.is_flushed();
            let out = &mut transport.out;
            for frame in frames.drain(..) {
                let Frame::Control(id, performative) = frame else { continue };
                let answers = state.silence != Some(Silence::Goodbye);
                match (*performative, channels.get_mut(&id)) {
                    (Performative::Close(_), _) => is_closed = answers,
                    (Performative::Begin(begin), _) => {
                        assert!(id <= options.channel_max.unwrap_or(u16::MAX), "a channel beyond channel-max");
                        let session = Session::new(id, &begin, FRAME_SIZE);
                        channels.insert(id, Channel { connection, session, links: BTreeMap::new() });
                        frame::put(out, id, &amqp::begin(Some(id)));
                    }
                    // We have ended the session ourselves.
                    (_, None) => {}
                    (Performative::End(_), Some(_)) => {
                        channels.remove(&id);
                        state.release(|(number, channel, _)| (number, channel) == (connection, id));
                        if answers {
                            frame::put(out, id, &End { error: None });
                        }
                    }
                    (Performative::Attach(attach), Some(channel)) => {
                        state.attaches.push((Instant::now(), container.into(), attach.clone()));
                        channel.attach(attach, state, options, out);
                        shared.changes.send_replace(());
                        state.stays_after_step()?;
                    }
                    (Performative::Detach(detach), Some(channel)) => {
                        channel.on_detach(&detach, state, options, out);
                        state.stays_after_step()?;
                    }
                    (other, Some(channel)) => channel.take(other, state, options, out),
                }
            }
            if is_flushed {
                channels.retain(|_, channel| channel.pump(state, out));
            }
        }
        if is_closed {
            frame::put(&mut transport.out, 0, &Close { error: None });
            transport.hang_up().await;
            return None;
        }
        result.ok()?;
    }
}

impl State {
    /// `None` if it is to hang up now, before its answer.
    fn stays_after_step(&mut self) -> Option<()> {
        let Some(steps) = self.hangs_up_after else { return Some(()) };
        self.hangs_up_after = steps.checked_sub(1);
        if steps == 0 {
            self.silence = Some(Silence::Accept);
        }
        (steps > 0).then_some(())
    }

    fn held_by(&mut self, holder: Holder, name: &str) -> Option<&mut Subscription> {
        self.subscriptions.get_mut(name).filter(|subscription| subscription.holder == Some(holder))
    }
}

impl Channel {
    fn holder(&self, handle: u32) -> Holder {
        (self.connection, self.session.channel, handle)
    }

    fn attach(&mut self, attach: Attach, state: &mut State, options: &Options, out: &mut Vec<u8>) {
        if state.silence == Some(Silence::Attach) {
            return;
        }
        let handle = attach.handle.0;
        let reply = amqp::attach(&attach.name, handle, Role::Sender);
        let source = *attach.source.unwrap();
        let topic = source.address.clone().filter(|_| !source.dynamic).unwrap_or("ontap.made-up".into());
        let selector = selector::find(&source).map(|(_, text)| text);
        if let Err(error) = state.subscribe(&attach.name, &topic, selector, self.holder(handle), options) {
            frame::put(out, self.session.channel, &reply);
            return self.detach(handle, error, out);
        }
        let is_asked_not_to = attach.snd_settle_mode == SenderSettleMode::Unsettled;
        let link = Link {
            name: attach.name,
            is_durable: source.durable != TerminusDurability::None,
            presettles: options.presettles || (options.broker == Broker::Qpidd && !is_asked_not_to),
            outbound: Outbound::new(handle),
        };
        self.links.insert(handle, link);
        let filter = source.filter.clone().filter(|_| options.selectors != Selectors::Ignored);
        let reply = Attach {
            rcv_settle_mode: if options.never_settles { ReceiverSettleMode::First } else { attach.rcv_settle_mode },
            source: Some(Source { address: Some(topic), filter, ..source }.into()),
            target: attach.target,
            initial_delivery_count: Some(0),
            ..reply
        };
        frame::put(out, self.session.channel, &reply);
    }

    fn detach(&mut self, handle: u32, error: Error, out: &mut Vec<u8>) {
        if let Some(link) = self.links.remove(&handle) {
            self.session.forget(&link.outbound);
        }
        frame::put(out, self.session.channel, &Detach { handle: handle.into(), closed: true, error: Some(error) });
    }

    fn on_detach(&mut self, detach: &Detach, state: &mut State, options: &Options, out: &mut Vec<u8>) {
        let Detach { handle, closed, .. } = detach.clone();
        // With no such link, it is the answer to our own detach.
        let Some(link) = self.links.remove(&handle.0) else { return };
        self.session.forget(&link.outbound);
        let messages = std::mem::take(&mut state.at_detach);
        state.publish("ontap.ems", &messages, options);
        state.detaches.push((link.name.clone(), closed));
        let was_held = state.held_by(self.holder(handle.0), &link.name).map(Subscription::unbind).is_some();
        if was_held && (closed || !link.is_durable || options.broker == Broker::Qpidd) {
            state.subscriptions.remove(&link.name);
        }
        if state.silence != Some(Silence::Goodbye) {
            frame::put(out, self.session.channel, &Detach { handle, closed, error: None });
        }
    }

    fn take(&mut self, performative: Performative, state: &mut State, options: &Options, out: &mut Vec<u8>) {
        match performative {
            Performative::Flow(flow) => {
                state.flows += 1;
                let mut link = flow.handle.as_ref().and_then(|handle| self.links.get_mut(&handle.0));
                let before = link.as_ref().map(|link| link.outbound.credit());
                self.session.on_flow(&flow, link.as_mut().map(|link| &mut link.outbound), out);
                state.has_lost_credit |= link.map(|link| link.outbound.credit()) < before;
            }
            Performative::Disposition(disposition) if disposition.settled || !options.never_settles => {
                for (&handle, link) in &self.links {
                    let Some(subscription) = state.held_by(self.holder(handle), &link.name) else { continue };
                    let ids = disposition.first..=disposition.last.unwrap_or(disposition.first);
                    let count = subscription.unsettled.extract_if(ids, |_, _| true).count() as u64;
                    match disposition.state {
                        Some(DeliveryState::Accepted(_)) => subscription.accepted += count,
                        Some(DeliveryState::Rejected(_)) => subscription.rejected += count,
                        ref other => panic!("{other:?}"),
                    }
                }
                if !disposition.settled {
                    let settlement = Disposition { role: Role::Sender, settled: true, ..disposition };
                    frame::put(out, self.session.channel, &settlement);
                }
            }
            _ => {}
        }
    }

    /// Acts and sends on each link. Returns whether the session goes on.
    fn pump(&mut self, state: &mut State, out: &mut Vec<u8>) -> bool {
        let channel = self.session.channel;
        for handle in Vec::from_iter(self.links.keys().copied()) {
            let holder = self.holder(handle);
            let link = self.links.get_mut(&handle).unwrap();
            let Some(subscription) = state.held_by(holder, &link.name) else {
                self.detach(handle, amqp::error(LinkError::Stolen, "attached elsewhere"), out);
                continue;
            };
            match link.act(&mut self.session, subscription, out) {
                Some(Act::Detach) => {
                    subscription.unbind();
                    self.detach(handle, amqp::error(LinkError::DetachForced, "node takeover"), out);
                }
                Some(_) => {
                    state.release(|(number, its_channel, _)| (number, its_channel) == (self.connection, channel));
                    frame::put(out, channel, &End { error: Some(amqp::error(SessionError::ErrantLink, "restarting")) });
                    return false;
                }
                None => link.send(&mut self.session, subscription, out),
            }
        }
        true
    }
}

impl Link {
    /// Does what a test has asked for, up to an act that ends the link, which it returns.
    fn act(&mut self, session: &mut Session, subscription: &mut Subscription, out: &mut Vec<u8>) -> Option<Act> {
        let channel = session.channel;
        for act in std::mem::take(&mut subscription.acts) {
            match act {
                Act::Detach | Act::EndSession => return Some(act),
                // A flow with the least fields that the protocol allows, and `echo`.
                Act::Echo => raw(out, channel, b"\x00\x53\x13\xc0\x0b\x0a\x43\x43\x43\x43\x43\x40\x40\x40\x42\x41"),
                Act::Abort => {
                    // The delivery takes its id and its credit, but the frames that go out are these two.
                    let id =
                        session.send(&mut self.outbound, bytes::Bytes::new(), false, &mut Vec::new()).to_be_bytes();
                    let start = [&b"\x00\x53\x14\xc0\x0d\x06\x43\x70"[..], &id, b"\xa0\x01x\x43\x42\x41\x00\x53\x77"];
                    raw(out, channel, &start.concat());
                    raw(out, channel, b"\x00\x53\x14\xc0\x0b\x0a\x43\x40\x40\x40\x40\x42\x40\x40\x40\x41");
                }
                Act::Raw(bytes) => out.extend(bytes),
            }
        }
        None
    }

    fn send(&mut self, session: &mut Session, subscription: &mut Subscription, out: &mut Vec<u8>) {
        subscription.show_routed();
        while out.len() < 1 << 20
            && session.can_send(&self.outbound)
            && let Some(message) = subscription.queue.pop_front()
        {
            let id = session.send(&mut self.outbound, message.clone(), self.presettles, out);
            subscription.unsettled.extend((!self.presettles).then_some((id, message)));
        }
        if subscription.queue.is_empty() {
            session.give_up_credit(&mut self.outbound, out);
        }
        subscription.most_unsettled = subscription.most_unsettled.max(subscription.unsettled.len());
        subscription.credit = self.outbound.credit();
    }
}

fn raw(out: &mut Vec<u8>, channel: u16, body: &[u8]) {
    out.extend((body.len() as u32 + 8).to_be_bytes());
    out.extend([2, 0]);
    out.extend(channel.to_be_bytes());
    out.extend(body);
}
