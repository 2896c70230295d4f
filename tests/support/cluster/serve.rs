//! The stand-in's sessions and links. Each session has one link.

use std::collections::HashMap;
use std::time::Instant;

use tapline::amqp::frame::{self, Frame};
use tapline::amqp::outbound::{Outbound, Session};
use tapline::amqp::transport::Transport;
use tapline::amqp::types::definitions::{AmqpError, Error, LinkError, Role, SessionError};
use tapline::amqp::types::messaging::{DeliveryState, Source, TerminusDurability};
use tapline::amqp::types::performatives::{Attach, Close, Detach, Disposition, End, Performative};
use tapline::amqp::{self, selector};

use super::{Act, Shared, Silence, State, Subscription};

/// Small, so that most tests meet deliveries of several frames.
const FRAME_SIZE: u32 = 64 << 10;

struct Channel {
    /// `None` once we have ended it.
    session: Option<Session>,
    name: String,
    is_durable: bool,
    /// `None` unless it is attached.
    link: Option<Outbound>,
}

impl Subscription {
    fn unbind(&mut self) {
        std::mem::take(&mut self.unsettled).into_values().rev().for_each(|message| self.queue.push_front(message));
        (self.holder, self.credit) = (None, 0);
    }
}

impl State {
    fn is_changed_by(&self, attach: &Attach) -> bool {
        let known = self.subscriptions.get(&attach.name).zip(attach.source.as_ref());
        known.is_some_and(|(known, source)| known.selector.as_deref() != selector::find(source).map(|(_, text)| text))
    }
}

pub fn release(shared: &Shared, is_gone: impl Fn((u64, u16)) -> bool) {
    let mut state = shared.state.lock();
    state
        .subscriptions
        .values_mut()
        .filter(|subscription| subscription.holder.is_some_and(&is_gone))
        .for_each(Subscription::unbind);
}

pub async fn serve(mut transport: Transport, shared: &Shared, number: u64, container: &str) -> Option<()> {
    let (mut channels, mut changes, mut frames) =
        (HashMap::<u16, Channel>::new(), shared.changes.subscribe(), Vec::new());
    loop {
        let collect = |frame, _: &mut Vec<u8>| {
            frames.push(frame);
            Ok(())
        };
        let result =
            tokio::select! { result = transport.exchange(true, collect) => result, _ = changes.changed() => Ok(()) };
        let mut is_closed = false;
        {
            let (state, is_flushed) = (&mut *shared.state.lock(), transport.is_flushed());
            for frame in frames.drain(..) {
                let Frame::Control(id, performative) = frame else { continue };
                let out = &mut transport.out;
                match *performative {
                    Performative::Close(_) => is_closed = state.silence != Some(Silence::Goodbye),
                    Performative::Begin(begin) => {
                        let session = Some(Session::new(id, &begin, FRAME_SIZE));
                        channels.insert(id, Channel { session, name: String::new(), is_durable: true, link: None });
                        frame::put(out, id, &amqp::begin(Some(id)));
                    }
                    Performative::Attach(attach) => {
                        state.attaches.push((Instant::now(), container.into(), attach.clone()));
                        let hang_up = if state.is_changed_by(&attach) { state.hangs_up_at_change.take() } else { None };
                        if hang_up != Some(false) {
                            channels.get_mut(&id)?.attach(attach, (number, id), state, out);
                        }
                        if hang_up.is_some() {
                            state.silence = Some(Silence::Upgrade);
                            return None;
                        }
                        shared.changes.send_replace(());
                    }
                    other => {
                        if matches!(other, Performative::Detach(_)) {
                            let messages = std::mem::take(&mut state.at_detach);
                            state.publish("ontap.ems", &messages);
                        }
                        channels.get_mut(&id)?.take(other, (number, id), state, out)
                    }
                }
            }
            for (&id, channel) in channels.iter_mut().filter(|_| is_flushed) {
                channel.pump((number, id), state, shared.options.presettles, &mut transport.out);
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

impl Channel {
    fn attach(&mut self, attach: Attach, holder: (u64, u16), state: &mut State, out: &mut Vec<u8>) {
        if state.silence == Some(Silence::Attach) {
            return;
        }
        let known =
            state.subscriptions.get(&attach.name).filter(|_| state.tells_subscriptions && attach.source.is_none());
        let told = known.map(|known| Source {
            address: Some(known.topic.clone()),
            durable: TerminusDurability::UnsettledState,
            filter: known.selector.as_ref().map(|text| selector::filter_set(None, text)),
            ..Source::default()
        });
        let echoed = told.as_ref().and_then(|told| told.filter.clone());
        let unknown = Source { address: Some("unknown".into()), ..Source::default() };
        let source = attach.source.map(|source| *source).or(told).unwrap_or(unknown);
        let reply = amqp::attach(&attach.name, 0, Role::Sender);
        let topic = source.address.clone().filter(|_| !source.dynamic).unwrap_or("ontap.made-up".into());
        if !topic.starts_with("ontap.") || (state.refuses_transient_links && source.durable == TerminusDurability::None)
        {
            frame::put(out, holder.1, &reply);
            return self.detach(holder.1, amqp::error(AmqpError::NotFound, "no such topic"), out);
        }
        let selector = selector::find(&source).map(|(_, text)| text.to_owned());
        let subscription = state.subscriptions.entry(attach.name.clone()).or_default();
        subscription.unbind();
        if (&subscription.topic, &subscription.selector) != (&topic, &selector) {
            (subscription.topic, subscription.selector, subscription.queue) =
                (topic.clone(), selector, Default::default());
        }
        subscription.holder = Some(holder);
        (self.name, self.is_durable, self.link) =
            (attach.name, source.durable != TerminusDurability::None, Some(Outbound::new(0)));
        let source = Some(Source { address: Some(topic), filter: echoed, ..source }.into());
        frame::put(out, holder.1, &Attach { source, target: attach.target, initial_delivery_count: Some(0), ..reply });
    }

    fn detach(&mut self, channel: u16, error: Error, out: &mut Vec<u8>) {
        self.link.take().zip(self.session.as_mut()).into_iter().for_each(|(link, session)| session.forget(&link));
        frame::put(out, channel, &Detach { handle: 0.into(), closed: true, error: Some(error) });
    }

    fn take(&mut self, performative: Performative, holder: (u64, u16), state: &mut State, out: &mut Vec<u8>) {
        let answers = state.silence != Some(Silence::Goodbye);
        let subscription =
            state.subscriptions.get_mut(&self.name).filter(|subscription| subscription.holder == Some(holder));
        match (performative, subscription) {
            (Performative::Flow(flow), _) => {
                state.flows += 1;
                self.session.iter_mut().for_each(|session| session.on_flow(&flow, self.link.as_mut(), out));
            }
            (Performative::Disposition(disposition), Some(subscription)) => {
                let ids = disposition.first..=disposition.last.unwrap_or(disposition.first);
                let count = subscription.unsettled.extract_if(ids, |_, _| true).count() as u64;
                match disposition.state {
                    Some(DeliveryState::Accepted(_)) => subscription.accepted += count,
                    Some(DeliveryState::Rejected(_)) => subscription.rejected += count,
                    ref other => panic!("{other:?}"),
                }
                if !disposition.settled {
                    frame::put(out, holder.1, &Disposition { role: Role::Sender, settled: true, ..disposition });
                }
            }
            (Performative::Detach(Detach { closed, .. }), subscription) => {
                state.detaches.push((self.name.clone(), closed));
                if subscription.map(Subscription::unbind).is_some() && (closed || !self.is_durable) {
                    state.subscriptions.remove(&self.name);
                }
                if self.link.take().is_some() && answers {
                    frame::put(out, holder.1, &Detach { handle: 0.into(), closed, error: None });
                }
            }
            (Performative::End(_), _) if self.session.take().is_some() && answers => {
                frame::put(out, holder.1, &End { error: None })
            }
            _ => {}
        }
    }

    fn pump(&mut self, holder: (u64, u16), state: &mut State, presettles: bool, out: &mut Vec<u8>) {
        let (Some(session), Some(link)) = (&mut self.session, &mut self.link) else { return };
        let Some(subscription) = state.subscriptions.get_mut(&self.name).filter(|found| found.holder == Some(holder))
        else {
            return self.detach(holder.1, amqp::error(LinkError::Stolen, "attached elsewhere"), out);
        };
        for act in std::mem::take(&mut subscription.acts) {
            match act {
                Act::Detach => {
                    subscription.unbind();
                    return self.detach(holder.1, amqp::error(LinkError::DetachForced, "node takeover"), out);
                }
                Act::EndSession => {
                    subscription.unbind();
                    (self.session, self.link) = (None, None);
                    return frame::put(
                        out,
                        holder.1,
                        &End { error: Some(amqp::error(SessionError::ErrantLink, "restarting")) },
                    );
                }
                // A flow with the least fields that the protocol allows, and `echo`.
                Act::Echo => raw(out, holder.1, b"\x00\x53\x13\xc0\x0b\x0a\x43\x43\x43\x43\x43\x40\x40\x40\x42\x41"),
                Act::Abort => {
                    // The delivery takes its id and its credit, but the frames that go out are these two.
                    let id = session.send(link, bytes::Bytes::new(), false, &mut Vec::new()).to_be_bytes();
                    raw(
                        out,
                        holder.1,
                        &[&b"\x00\x53\x14\xc0\x0d\x06\x43\x70"[..], &id, b"\xa0\x01x\x43\x42\x41\x00\x53\x77"].concat(),
                    );
                    raw(out, holder.1, b"\x00\x53\x14\xc0\x0b\x0a\x43\x40\x40\x40\x40\x42\x40\x40\x40\x41");
                }
                Act::Raw(bytes) => out.extend(bytes),
            }
        }
        while out.len() < 1 << 20
            && session.can_send(link)
            && let Some(message) = subscription.queue.pop_front()
        {
            let id = session.send(link, message.clone(), presettles, out);
            subscription.unsettled.extend((!presettles).then_some((id, message)));
        }
        if subscription.queue.is_empty() {
            session.give_up_credit(link, out);
        }
        subscription.most_unsettled = subscription.most_unsettled.max(subscription.unsettled.len());
        subscription.credit = link.credit();
    }
}

fn raw(out: &mut Vec<u8>, channel: u16, body: &[u8]) {
    out.extend((body.len() as u32 + 8).to_be_bytes());
    out.extend([2, 0]);
    out.extend(channel.to_be_bytes());
    out.extend(body);
}
