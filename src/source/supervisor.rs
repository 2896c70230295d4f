//! Keeps one connection up: dials, serves its links, and decides when to dial again.

use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::arrivals::Note;
use super::subscriber::LONGEST_LEAVE;
use super::subscribers::Subscribers;
use super::{Shared, dialler};
use crate::amqp::dial::{Dialled, FAREWELL};
use crate::amqp::frame::{self, Frame};
use crate::amqp::transport::Transport;
use crate::amqp::types::definitions::ConnectionError;
use crate::amqp::types::performatives::{Close, Performative};
use crate::amqp::{self, Broken, Cause};
use crate::backoff::Backoff;
use crate::config::Receiver;
use crate::status::{Command, ConnectionAction, ConnectionState, Request};
use crate::tls;

/// How long a stop waits for the answer to a password.
const LOGIN_GRACE: Duration = Duration::from_secs(3);

/// What takes the supervisor off its course.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Interrupt {
    Stop,
    /// The first host answers again.
    Failback,
    Operator(ConnectionAction),
}

pub struct Supervisor<'a> {
    pub shared: &'a Shared,
    pub subscribers: Subscribers,
    pub receivers: watch::Receiver<Vec<Receiver>>,
    pub commands: mpsc::Receiver<Command>,
    pub notes: mpsc::UnboundedReceiver<Note>,
    pub has_connected: bool,
}

impl Supervisor<'_> {
    pub async fn run(mut self) {
        loop {
            let mut interrupt = self.stay_connected().await;
            while interrupt == Interrupt::Operator(ConnectionAction::Close) {
                let reason = "closed by an operator; `tapline connection retry` connects again";
                self.shared.status.set(ConnectionState::Closed, Some(reason.into()), Some("close"));
                interrupt = self.idle().await;
            }
            if interrupt == Interrupt::Stop {
                return self.shared.status.set(ConnectionState::Closed, None, Some("close"));
            }
        }
    }

    async fn stay_connected(&mut self) -> Interrupt {
        let (shared, settings) = (self.shared, &self.shared.settings);
        let mut backoff = Backoff::new(settings.initial_reconnect_delay.0, settings.max_reconnect_delay.0);
        let mut first_host = 0;
        let mut reconnects = 0;
        loop {
            let (reason, event) = match self.dial(first_host).await {
                Err(interrupt) => return interrupt,
                Ok(Err(reason)) => (reason, "error"),
                Ok(Ok((host, dialled))) => {
                    let (since, expiry) = (Instant::now(), dialled.certificate.as_deref().and_then(tls::expiry));
                    let is_reconnect = std::mem::replace(&mut self.has_connected, true);
                    shared.status.connected(settings.endpoints[host].to_string(), expiry, is_reconnect);
                    let ending = self.serve(dialled, host).await;
                    self.subscribers.on_disconnect(shared);
                    backoff.reset_if_stable(since.elapsed());
                    // A host that lets us in and drops us at once must not keep us from the others.
                    first_host = if since.elapsed() < settings.max_reconnect_delay.0 { host + 1 } else { 0 };
                    reconnects = 0;
                    match ending {
                        Ok(interrupt) => return interrupt,
                        Err(broken @ Broken::Protocol(_)) => (broken.to_string(), "protocol_error"),
                        Err(Broken::Unauthorized(reason)) if since.elapsed() < settings.connect_timeout.0 => {
                            shared.logins.refused_after_all(settings, reason.clone()).await;
                            (reason, "disconnected")
                        }
                        Err(broken) => (broken.to_string(), "disconnected"),
                    }
                }
            };
            if !settings.reconnect || settings.reconnect_limit.is_some_and(|limit| reconnects >= limit) {
                let key = if settings.reconnect { "reconnect_limit" } else { "reconnect = false" };
                let reason = format!("{reason}. `{key}` forbids another try; `tapline connection retry` makes one");
                shared.status.set(ConnectionState::GaveUp, Some(reason), Some(event));
                return self.idle().await;
            }
            reconnects += 1;
            shared.status.set(ConnectionState::Retrying, Some(reason), Some(event));
            if let Err(interrupt) = self.attend(sleep(backoff.fail())).await {
                return interrupt;
            }
        }
    }

    /// A login that is dropped before its answer counts against the account, so an interrupt waits for that.
    async fn dial(&mut self, first_host: usize) -> Result<Result<(usize, Dialled), String>, Interrupt> {
        let Shared { settings, logins, .. } = self.shared;
        let mut dial = std::pin::pin!(dialler::dial(self.shared, first_host));
        loop {
            let interrupt = match self.attend(&mut dial).await {
                Err(Interrupt::Operator(ConnectionAction::Retry)) if logins.awaits_answer(settings) => continue,
                Err(interrupt) => interrupt,
                result => return result,
            };
            tokio::select! {
                biased;
                () = logins.answered(settings) => {}
                _ = tokio::time::timeout(LOGIN_GRACE, dial) => {}
            }
            return Err(interrupt);
        }
    }

    async fn idle(&mut self) -> Interrupt {
        let Err(interrupt) = self.attend(std::future::pending::<std::convert::Infallible>()).await;
        interrupt
    }

    /// Awaits `work` with no connection, minding the operator and the file meanwhile.
    async fn attend<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Interrupt> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return Ok(result),
                () = self.shared.stop.cancelled() => return Err(Interrupt::Stop),
                Some(command) = self.commands.recv() => self.obey(command).map_or(Ok(()), Err)?,
                Ok(()) = self.receivers.changed() => self.take_receivers(),
                Some(_) = self.notes.recv() => {}
            }
        }
    }

    pub fn take_receivers(&mut self) {
        self.subscribers.want(self.receivers.borrow_and_update().clone(), self.shared);
    }

    fn obey(&mut self, Command { request, reply }: Command) -> Option<Interrupt> {
        let (result, interrupt) = match request {
            Request::Receiver(name, action) => (self.subscribers.obey(&name, action, self.shared), None),
            Request::Connection(action) => (Ok(()), Some(Interrupt::Operator(action))),
        };
        let is_saved = self.shared.recorder.saved_within(Duration::from_secs(5));
        tokio::spawn(async move {
            let is_unsaved = result.is_ok() && interrupt.is_none() && !is_saved.await;
            let warning = "done, but the fabric cannot record it yet, so a restart before it recovers would undo it";
            reply.send(if is_unsaved { Err(warning.into()) } else { result })
        });
        interrupt
    }

    /// Runs the links until the connection breaks, or until it has been closed in good order.
    async fn serve(&mut self, Dialled { mut transport, peer, .. }: Dialled, host: usize) -> Result<Interrupt, Broken> {
        let endpoint = self.shared.settings.endpoints[host].to_string();
        self.subscribers.on_connect(&peer, endpoint, self.shared);
        let mut leaving = None;
        let result = self.exchange(&mut transport, host, &mut leaving).await;
        let error = match &result {
            Err(Broken::Protocol(how)) => Some(amqp::error(ConnectionError::FramingError, how)),
            _ => None,
        };
        frame::put(&mut transport.out, 0, &Close { error });
        if result.is_err() {
            tokio::spawn(transport.hang_up());
        } else {
            let answer = async { while transport.next().await.is_ok_and(|frame| closing(&frame).is_none()) {} };
            _ = tokio::time::timeout(FAREWELL, answer).await;
            transport.hang_up().await;
        }
        leaving.map_or_else(|| result.map(|()| Interrupt::Stop), |(interrupt, _)| Ok(interrupt))
    }

    async fn exchange(
        &mut self,
        transport: &mut Transport,
        host: usize,
        leaving: &mut Option<(Interrupt, Instant)>,
    ) -> Result<(), Broken> {
        let shared = self.shared;
        let mut stop = std::pin::pin!(shared.stop.cancelled());
        let mut timer = std::pin::pin!(sleep(Duration::ZERO));
        let mut failback = Box::pin(dialler::first_host_is_back(shared, host));
        loop {
            while let Ok(note) = self.notes.try_recv() {
                self.subscribers.on_note(note, &mut transport.out);
            }
            let wake_at = self.subscribers.step(shared, &mut transport.out)?;
            if leaving.is_some_and(|(_, deadline)| self.subscribers.is_empty() || deadline <= Instant::now()) {
                return Ok(());
            }
            let wake_at = wake_at.into_iter().chain(leaving.map(|(_, deadline)| deadline)).min();
            if wake_at.is_some_and(|time| time <= Instant::now()) {
                tokio::task::yield_now().await;
                continue;
            }
            wake_at.filter(|&time| time != timer.deadline()).inspect(|&time| timer.as_mut().reset(time));
            // With the fabric behind, TCP holds the server back. A connection that holds nothing is not the cause.
            let is_listening = !(shared.budget.is_spent() && shared.share.is_spent());
            let subscribers = &mut self.subscribers;
            let mut now = None;
            let on_frame = |frame: Frame, out: &mut Vec<u8>| match closing(&frame) {
                Some(close) => Err(closed_by_server(close, shared)),
                None => subscribers.on_frame(frame, *now.get_or_insert_with(Instant::now), shared, out),
            };
            let interrupt = tokio::select! {
                result = transport.exchange(is_listening, on_frame) => result.map(|()| None)?,
                Some(note) = self.notes.recv() => {
                    self.subscribers.on_note(note, &mut transport.out);
                    None
                }
                () = &mut timer, if wake_at.is_some() => None,
                () = &mut stop, if leaving.is_none_or(|(interrupt, _)| interrupt != Interrupt::Stop) => Some(Interrupt::Stop),
                () = &mut failback, if leaving.is_none() => Some(Interrupt::Failback),
                Some(command) = self.commands.recv(), if leaving.is_none() => self.obey(command),
                Ok(()) = self.receivers.changed() => {
                    self.take_receivers();
                    None
                }
            };
            if !is_listening {
                self.subscribers.excuse_silence();
            }
            if let Some(interrupt) =
                interrupt.filter(|&interrupt| interrupt != Interrupt::Operator(ConnectionAction::Retry))
            {
                *leaving = Some((interrupt, Instant::now() + LONGEST_LEAVE + FAREWELL));
                self.subscribers.leave(shared);
            }
        }
    }
}

fn closed_by_server(close: &Close, shared: &Shared) -> Broken {
    let error = close.error.as_ref();
    let reason = format!("the server closed it: {}", shared.explain(error));
    if Cause::of(error) == Cause::Unauthorized { Broken::Unauthorized(reason) } else { Broken::Lost(reason) }
}

fn closing(frame: &Frame) -> Option<&Close> {
    match frame {
        Frame::Control(_, performative) if let Performative::Close(close) = &**performative => Some(close),
        _ => None,
    }
}
