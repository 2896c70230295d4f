//! All the receivers of one connection: which exist, and which one each frame is for.

use foldhash::HashMap;
use tokio::time::Instant;

use super::Shared;
use super::arrivals::Note;
use super::link::Wire;
use super::sessions::{Owner, Sessions};
use super::subscriber::Subscriber;
use crate::amqp::Broken;
use crate::amqp::frame::Frame;
use crate::amqp::types::performatives::{Open, Performative};
use crate::config::Receiver;
use crate::status::{ReceiverAction, ReceiverState};

#[derive(Default)]
pub struct Subscribers {
    /// Each keeps its place for as long as it lives.
    places: Vec<Option<Subscriber>>,
    sessions: Sessions,
    wanted: Vec<Receiver>,
    /// Whether all are to leave, and none to be made.
    is_leaving: bool,
}

/// The subscriber that owns a link, told that something has happened on it.
#[inline]
fn touched(places: &mut [Option<Subscriber>], owner: Owner, now: Instant) -> Option<&mut Subscriber> {
    let subscriber = places.get_mut(owner.subscriber)?.as_mut()?;
    subscriber.touch(owner.slot, now);
    Some(subscriber)
}

impl Subscribers {
    fn all(&mut self) -> impl Iterator<Item = &mut Subscriber> {
        self.places.iter_mut().flatten()
    }

    /// The first free place from `start` on.
    fn free_place(&mut self, start: usize) -> usize {
        (start..self.places.len()).find(|&index| self.places[index].is_none()).unwrap_or_else(|| {
            self.places.push(None);
            self.places.len() - 1
        })
    }

    pub fn is_empty(&self) -> bool {
        self.places.iter().all(Option::is_none)
    }

    /// Retires those whose settings are not these, and makes those that are missing. The rest are not touched.
    pub fn want(&mut self, receivers: Vec<Receiver>, shared: &Shared) {
        let by_name: HashMap<_, _> = receivers.iter().map(|receiver| (&receiver.name, receiver)).collect();
        for subscriber in self.all() {
            let running = Some(&subscriber.settings).filter(|_| !subscriber.is_orphan());
            if by_name.get(&subscriber.settings.name).copied() != running {
                subscriber.retire();
            }
        }
        self.wanted = receivers;
        self.refill(shared);
    }

    /// Has every link finish what is in flight and leave.
    pub fn leave(&mut self, shared: &Shared) {
        self.is_leaving = true;
        self.all().for_each(Subscriber::retire);
        self.refill(shared);
    }

    /// Drops finished subscribers, and makes one for each receiver and each orphan that has none.
    fn refill(&mut self, shared: &Shared) {
        for place in &mut self.places {
            place.take_if(|subscriber| subscriber.is_finished());
        }
        if self.is_leaving {
            return;
        }
        let recorded: Vec<_> = shared.recorder.get().names().map(|(id, name)| (id.clone(), name.clone())).collect();
        let (own, foreign): (Vec<_>, Vec<_>) = recorded.iter().partition(|(id, _)| *id == shared.settings.client_id);
        let mut names: foldhash::HashSet<_> = self.all().map(|subscriber| subscriber.settings.name.clone()).collect();
        let wanted = std::mem::take(&mut self.wanted);
        let in_file = wanted.iter().map(|receiver| (&receiver.name, Some(receiver)));
        let mut index = 0;
        for (name, settings) in in_file.chain(own.iter().map(|(_, name)| (name, None))) {
            if names.insert(name.clone()) {
                index = self.free_place(index);
                self.places[index] = Some(Subscriber::new(index, name, settings, shared));
            }
        }
        self.wanted = wanted;
        for (client_id, name) in foreign {
            let name = format!("{name}@{client_id}");
            shared.status.receiver(&name).set(ReceiverState::Orphan, Some(&other_client(client_id)));
            names.insert(name);
        }
        shared.recorder.change(|record| {
            record.paused.retain(|name| names.contains(name));
            record.closed.retain(|name| names.contains(name));
        });
        shared.status.retain_receivers(|name| names.contains(name));
    }

    pub fn obey(&mut self, name: &str, action: ReceiverAction, shared: &Shared) -> Result<(), String> {
        let subscriber = self.all().find(|subscriber| subscriber.settings.name == name);
        let subscriber = subscriber.ok_or_else(|| match name.split_once('@') {
            Some((_, client_id)) => other_client(client_id),
            None => format!("there is no receiver named {name:?} on {}", shared.settings.name),
        });
        subscriber?.obey(action, shared)
    }

    pub fn on_frame(&mut self, frame: Frame, now: Instant, shared: &Shared, out: &mut Vec<u8>) -> Result<(), Broken> {
        match frame {
            Frame::Heartbeat => Ok(()),
            Frame::Header(_) | Frame::Sasl(_) => Err(Broken::protocol("it began a handshake after the open")),
            Frame::Control(channel, performative) => self.on_control(channel, &performative, now, shared, out),
            Frame::Transfer(channel, transfer) => {
                let owner = self.sessions.on_transfer(channel, transfer.handle)?;
                let owner =
                    owner.ok_or_else(|| Broken::protocol("it sent a transfer on a link that is not attached"))?;
                let subscriber = touched(&mut self.places, owner, now);
                subscriber.map_or(Ok(()), |subscriber| subscriber.on_transfer(owner.slot, transfer))
            }
        }
    }

    fn on_control(
        &mut self,
        channel: u16,
        performative: &Performative,
        now: Instant,
        shared: &Shared,
        out: &mut Vec<u8>,
    ) -> Result<(), Broken> {
        let owners = match performative {
            Performative::Begin(begin) => return self.sessions.on_begin(channel, begin),
            Performative::End(_) => self.sessions.on_end(channel, out)?,
            Performative::Attach(attach) => Vec::from_iter(self.sessions.on_attach(channel, attach)?),
            Performative::Detach(detach) => Vec::from_iter(self.sessions.owner(channel, Some(detach.handle.0))?),
            Performative::Flow(flow) => {
                Vec::from_iter(self.sessions.owner(channel, flow.handle.as_ref().map(|handle| handle.0))?)
            }
            _ => Vec::from_iter(self.sessions.owner(channel, None)?),
        };
        let wire = &mut Wire { sessions: &mut self.sessions, out };
        for owner in owners {
            let Some(subscriber) = touched(&mut self.places, owner, now) else { continue };
            match performative {
                Performative::Attach(attach) => subscriber.on_attach(owner.slot, attach, shared),
                Performative::Flow(flow) => subscriber.on_flow(owner.slot, flow, wire),
                Performative::Detach(detach) => subscriber.on_detach(owner.slot, detach.error.as_ref(), shared, wire),
                Performative::End(end) => subscriber.on_end(owner.slot, end.error.as_ref(), shared),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn on_note(&mut self, note: Note, out: &mut Vec<u8>) {
        if let Note::Verdicts(attachment, verdicts) = note
            && let Some(Some(subscriber)) = self.places.get_mut(attachment.owner.subscriber)
        {
            subscriber.on_verdicts(&attachment, &verdicts, &mut Wire { sessions: &mut self.sessions, out });
        }
    }

    /// Starts the server's deadlines again, after a spell in which we did not listen to it.
    pub fn excuse_silence(&mut self) {
        let now = Instant::now();
        self.all().for_each(|subscriber| subscriber.restart_deadlines(now));
    }

    pub fn on_connect(&mut self, peer: &Open, host: String, shared: &Shared) {
        self.sessions = Sessions::new(peer);
        let has_moved = shared.recorder.get().last_host.as_ref().is_some_and(|last| *last != host);
        if has_moved {
            self.all().for_each(|subscriber| subscriber.on_other_host(shared));
        }
        shared.recorder.change(|record| record.last_host = Some(host));
    }

    pub fn on_disconnect(&mut self, shared: &Shared) {
        self.all().for_each(|subscriber| subscriber.on_disconnect(shared));
        self.sessions = Sessions::default();
        self.is_leaving = shared.stop.is_cancelled();
        self.refill(shared);
    }

    /// Steps each subscriber that is due, and returns when the next one is.
    pub fn step(&mut self, shared: &Shared, out: &mut Vec<u8>) -> Result<Option<Instant>, Broken> {
        let now = Instant::now();
        let wire = &mut Wire { sessions: &mut self.sessions, out };
        let mut has_finished = false;
        for subscriber in self.places.iter_mut().flatten() {
            if subscriber.wake_at.is_some_and(|time| time <= now) {
                subscriber.step(shared, wire)?;
                has_finished |= subscriber.is_finished();
            }
        }
        for index in self.sessions.evicted.drain(..) {
            self.places[index].iter_mut().for_each(Subscriber::wake);
        }
        if has_finished {
            self.refill(shared);
        }
        Ok(self.all().filter_map(|subscriber| subscriber.wake_at).min())
    }
}

fn other_client(client_id: &str) -> String {
    format!("it was made under the client_id {client_id:?}; go back to that id to drain or close it")
}
