//! One AMQP client, from its open to its close: its sessions, and the links in them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::Notify;

use super::CHANNEL_MAX;
use super::link::Link;
use crate::amqp::frame::{self, Frame};
use crate::amqp::outbound::Session;
use crate::amqp::transport::Transport;
use crate::amqp::types::definitions::{AmqpError, ConnectionError, Error, LinkError, Role};
use crate::amqp::types::messaging::TargetArchetype;
use crate::amqp::types::performatives::{Attach, Close, Detach, Disposition, End, Open, Performative};
use crate::amqp::{self, Broken};
use crate::fabric::Deliveries;
use crate::server::subscription::next_among;
use crate::server::{Caller, Refusal, Server};

/// An attach that waits on the fabric for longer is refused, so that the connection's other links go on.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(10);

struct Connection<'a> {
    server: &'a Server,
    caller: &'a Caller,
    peer: Open,
    /// By channel. We use the client's own channel and handle numbers.
    sessions: HashMap<u16, Session>,
    links: Vec<Link>,
    /// Rung when another connection takes one of our durable links.
    theft: Arc<Notify>,
}

pub async fn serve(server: &Server, caller: &Caller, peer: Open, transport: &mut Transport) {
    let mut connection =
        Connection { server, caller, peer, sessions: HashMap::new(), links: Vec::new(), theft: Arc::default() };
    let error = match caller.account.ended.run_until_cancelled(connection.run(transport)).await {
        Some(Ok(())) => None,
        Some(Err(Broken::Protocol(how))) => Some(amqp::error(ConnectionError::FramingError, how)),
        Some(Err(Broken::Lost(why) | Broken::Unauthorized(why))) => {
            Some(amqp::error(ConnectionError::ConnectionForced, why))
        }
        None => Some(amqp::error(ConnectionError::ConnectionForced, Refusal::ended())),
    };
    futures_util::future::join_all(connection.links.into_iter().map(|link| link.detach(false, server, caller))).await;
    frame::put(&mut transport.out, 0, &Close { error });
}

fn as_error(refusal: Refusal) -> Error {
    let condition = match refusal.status {
        StatusCode::FORBIDDEN => AmqpError::UnauthorizedAccess,
        StatusCode::BAD_REQUEST => AmqpError::InvalidField,
        StatusCode::NOT_FOUND => AmqpError::ResourceDeleted,
        StatusCode::NOT_IMPLEMENTED => AmqpError::NotImplemented,
        StatusCode::TOO_MANY_REQUESTS => AmqpError::ResourceLimitExceeded,
        StatusCode::SERVICE_UNAVAILABLE => AmqpError::InternalError,
        _ => AmqpError::NotAllowed,
    };
    amqp::error(condition, refusal.reason)
}

impl Connection<'_> {
    /// Returns when the client closes.
    async fn run(&mut self, transport: &mut Transport) -> Result<(), Broken> {
        let identity = self.server.context.fabric.identity().await.map_err(|reason| Broken::Lost(reason.0))?;
        let mut frames = Vec::new();
        loop {
            if transport.is_flushed() {
                for link in &mut self.links {
                    if let Some(session) = self.sessions.get_mut(&link.channel) {
                        link.pump(session, &identity, &mut transport.out);
                    }
                }
            }
            let collect = |frame, _: &mut Vec<u8>| {
                frames.push(frame);
                Ok(())
            };
            let result = tokio::select! {
                result = transport.exchange(true, collect) => result,
                () = self.theft.notified() => {
                    while let Some(position) = self.links.iter().position(Link::is_stolen) {
                        let error = amqp::error(LinkError::Stolen, "another receiver has attached to this subscription");
                        self.detach(position, false, Some(error), &mut transport.out).await;
                    }
                    Ok(())
                }
                next = next_among(&mut self.links, |link| link.queue.is_empty().then_some(&mut link.subscription)) => {
                    self.take(next, &mut transport.out).await;
                    Ok(())
                }
            };
            // What came before a break still counts: it may be the client's last acknowledgements.
            for frame in frames.drain(..) {
                match frame {
                    Frame::Control(_, performative) if matches!(*performative, Performative::Close(_)) => return Ok(()),
                    Frame::Control(channel, performative) => {
                        self.on_control(channel, *performative, &mut transport.out).await?
                    }
                    _ => {}
                }
            }
            result?;
        }
    }

    /// Takes what the last link's subscription has just given.
    async fn take(&mut self, next: Result<Option<Deliveries>, Refusal>, out: &mut Vec<u8>) {
        let last = self.links.len() - 1;
        match next {
            Ok(Some(Deliveries { list, next })) => {
                (self.links[last].queue, self.links[last].read_to) = (list.into(), next)
            }
            ending => self.detach(last, false, ending.err().map(as_error), out).await,
        }
    }

    async fn on_control(&mut self, channel: u16, performative: Performative, out: &mut Vec<u8>) -> Result<(), Broken> {
        if let Performative::Begin(begin) = &performative
            && channel <= CHANNEL_MAX
            && !self.sessions.contains_key(&channel)
        {
            self.sessions.insert(channel, Session::new(channel, begin, self.peer.max_frame_size.0));
            frame::put(out, channel, &amqp::begin(Some(channel)));
            return Ok(());
        }
        let session =
            self.sessions.get_mut(&channel).ok_or_else(|| Broken::protocol("it used a channel that has no session"))?;
        let find =
            |handle: u32| self.links.iter().position(|link| (link.channel, link.outbound.handle) == (channel, handle));
        match performative {
            Performative::Attach(attach) if find(attach.handle.0).is_none() => self.attach(channel, attach, out).await,
            Performative::Flow(flow) => {
                let mut link =
                    flow.handle.as_ref().and_then(|handle| find(handle.0)).map(|position| &mut self.links[position]);
                if let Some(link) = link.as_mut().filter(|_| flow.drain) {
                    link.drain_to = self.server.context.fabric.span().await.map_or(0, |span| span.next);
                }
                session.on_flow(&flow, link.map(|link| &mut link.outbound), out);
            }
            Performative::Disposition(disposition) => {
                self.links
                    .iter_mut()
                    .filter(|link| link.channel == channel)
                    .for_each(|link| link.on_disposition(&disposition));
                if !disposition.settled && disposition.state.as_ref().is_some_and(|state| state.is_terminal()) {
                    frame::put(out, channel, &Disposition { role: Role::Sender, settled: true, ..disposition });
                }
            }
            Performative::Detach(detach) => {
                // With no such link, it is the answer to our own detach.
                if let Some(position) = find(detach.handle.0) {
                    self.detach(position, detach.closed, None, out).await;
                }
            }
            Performative::End(_) => {
                while let Some(position) = self.links.iter().position(|link| link.channel == channel) {
                    self.links.remove(position).detach(false, self.server, self.caller).await;
                }
                self.sessions.remove(&channel);
                frame::put(out, channel, &End { error: None });
            }
            _ => return Err(Broken::protocol("a frame came out of turn")),
        }
        Ok(())
    }

    async fn attach(&mut self, channel: u16, attach: Attach, out: &mut Vec<u8>) {
        let is_receiver = attach.role == Role::Receiver;
        let opened = if matches!(attach.target.as_deref(), Some(TargetArchetype::Coordinator(_))) {
            Err(Refusal::new(
                StatusCode::NOT_IMPLEMENTED,
                "this endpoint has no transactions; acknowledge each message",
            ))
        } else if !is_receiver {
            Err(Refusal::conflict("this endpoint only sends; publish through /api/publish or /ws"))
        } else if self.links.iter().any(|link| link.name == attach.name) {
            Err(Refusal::conflict("this connection already has a link of that name"))
        } else {
            let open = Link::open(self.server, self.caller, (&self.peer.container_id, channel, &self.theft), &attach);
            let late = |_| Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the fabric did not answer in time"));
            tokio::time::timeout(ATTACH_TIMEOUT, open).await.unwrap_or_else(late)
        };
        let Attach { name, handle, snd_settle_mode, rcv_settle_mode, target, .. } = attach;
        let reply = amqp::attach(&name, handle.0, if is_receiver { Role::Sender } else { Role::Receiver });
        let reply = Attach { snd_settle_mode, rcv_settle_mode, initial_delivery_count: Some(0), ..reply };
        match opened {
            Ok((link, source)) => {
                frame::put(out, channel, &Attach { source: Some(source.into()), target, ..reply });
                self.links.push(link);
            }
            Err(refusal) => {
                let is_missing = refusal.status == StatusCode::NOT_FOUND;
                let error = if is_missing { amqp::error(AmqpError::NotFound, refusal) } else { as_error(refusal) };
                frame::put(out, channel, &reply);
                frame::put(out, channel, &Detach { handle, closed: true, error: Some(error) });
            }
        }
    }

    async fn detach(&mut self, position: usize, closed: bool, error: Option<Error>, out: &mut Vec<u8>) {
        let link = self.links.remove(position);
        if let Some(session) = self.sessions.get_mut(&link.channel) {
            session.forget(&link.outbound);
        }
        frame::put(out, link.channel, &Detach { handle: link.outbound.handle.into(), closed, error });
        link.detach(closed, self.server, self.caller).await;
    }
}
