//! All the links of one connection: which exist, and which one each frame is for.

use foldhash::HashMap;
use tokio::time::Instant;

use super::Shared;
use super::arrivals::Note;
use super::link::{Cover, Link};
use crate::amqp::Broken;
use crate::amqp::frame::Frame;
use crate::amqp::types::performatives::{Begin, Performative};
use crate::config::Receiver;
use crate::status::{ReceiverAction, ReceiverState};

#[derive(Default)]
pub struct Links {
    /// By our channel number.
    slots: Vec<Option<Link>>,
    /// Our channel number for each of the server's.
    channels: HashMap<u16, u16>,
    wanted: Vec<Receiver>,
    /// Whether all are to detach, and none to be made.
    is_leaving: bool,
    /// Whether any link is replacing its subscription.
    is_swapping: bool,
}

impl Links {
    fn all(&mut self) -> impl Iterator<Item = &mut Link> {
        self.slots.iter_mut().flatten()
    }

    fn on(&mut self, channel: u16) -> Option<&mut Link> {
        self.slots.get_mut(usize::from(channel))?.as_mut()
    }

    /// The first free channel from `start` on.
    fn free_channel(slots: &mut Vec<Option<Link>>, start: usize) -> usize {
        (start..slots.len()).find(|&channel| slots[channel].is_none()).unwrap_or_else(|| {
            slots.push(None);
            slots.len() - 1
        })
    }

    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(Option::is_none)
    }

    /// Retires the links whose settings are not these, and makes those that are missing. The rest are not touched.
    pub fn want(&mut self, receivers: Vec<Receiver>, shared: &Shared) {
        let by_name: HashMap<_, _> = receivers.iter().map(|receiver| (&receiver.name, receiver)).collect();
        for link in self.all() {
            let settings = by_name.get(&link.settings.name).copied();
            link.is_retiring |= !link.is_understudy && settings != Some(&link.settings).filter(|_| !link.is_orphan());
            link.wake_at = Some(Instant::now());
        }
        self.wanted = receivers;
        self.refill(shared);
    }

    /// Has every link finish what is in flight and detach.
    pub fn leave(&mut self, shared: &Shared) {
        self.is_leaving = true;
        self.all().filter(|link| !link.is_understudy).for_each(Link::retire);
        self.refill(shared);
    }

    /// Drops finished links, and makes one for each receiver and each orphan that has none.
    fn refill(&mut self, shared: &Shared) {
        let finished = self.slots.iter_mut().filter_map(|slot| slot.take_if(|link| link.is_finished()));
        finished.for_each(|mut link| link.stop_short(shared));
        if self.is_leaving {
            return;
        }
        let mut subscriptions = shared.recorder.get().subscriptions.clone();
        let own = subscriptions.remove(&shared.settings.client_id).unwrap_or_default();
        let mut names: foldhash::HashSet<_> = self.all().map(|link| link.settings.name.clone()).collect();
        let receivers = self.wanted.iter().map(|receiver| (&receiver.name, Some(receiver)));
        let mut channel = 0;
        for (name, settings) in receivers.chain(own.keys().map(|name| (name, None))) {
            if names.insert(name.clone()) {
                channel = Self::free_channel(&mut self.slots, channel);
                self.slots[channel] = Some(Link::new(channel as u16, name, settings, shared));
            }
        }
        for (client_id, name) in subscriptions.iter().flat_map(|(id, names)| names.keys().map(move |name| (id, name))) {
            let (name, reason) = (format!("{name}@{client_id}"), other_client(client_id));
            shared.status.receiver(&name).set(ReceiverState::Orphan, Some(&reason));
            names.insert(name);
        }
        shared.recorder.change(|record| {
            [&mut record.paused, &mut record.closed]
                .into_iter()
                .for_each(|set| set.retain(|name| names.contains(name)));
        });
        shared.status.retain_receivers(|name| names.contains(name));
    }

    pub fn obey(&mut self, name: &str, action: ReceiverAction, shared: &Shared) -> Result<(), String> {
        let link = self.all().find(|link| link.settings.name == name).ok_or_else(|| match name.split_once('@') {
            Some((_, client_id)) => other_client(client_id),
            None => format!("there is no receiver named {name:?} on {}", shared.settings.name),
        });
        link?.obey(action, shared)
    }

    pub fn on_frame(&mut self, frame: Frame, now: Instant, shared: &Shared, out: &mut Vec<u8>) -> Result<(), Broken> {
        let theirs = match &frame {
            Frame::Heartbeat => return Ok(()),
            Frame::Header(_) | Frame::Sasl(_) => return Err(Broken::protocol("it began a handshake after the open")),
            Frame::Transfer(channel, _) | Frame::Control(channel, _) => *channel,
        };
        if let Frame::Control(_, performative) = &frame
            && let Performative::Begin(Begin { remote_channel: Some(ours), .. }) = **performative
        {
            self.channels.insert(theirs, ours);
        }
        let Some(link) = self.channels.get(&theirs).copied().and_then(|ours| self.on(ours)) else {
            return Err(Broken::Protocol(format!("it used channel {theirs}, where we began no session")));
        };
        link.touch(now);
        match frame {
            Frame::Transfer(_, transfer) => link.on_transfer(transfer)?,
            Frame::Control(_, performative) => link.on_control(&performative, shared, out),
            _ => {}
        }
        Ok(())
    }

    pub fn on_note(&mut self, note: Note, out: &mut Vec<u8>) {
        if let Note::Verdicts(attachment, verdicts) = note
            && let Some(link) = self.on(attachment.channel)
        {
            link.on_verdicts(&attachment, &verdicts, out);
        }
    }

    /// Starts the server's deadlines again, after a spell in which we did not listen to it.
    pub fn excuse_silence(&mut self) {
        let now = Instant::now();
        self.all().for_each(|link| link.restart_deadlines(now));
    }

    pub fn on_disconnect(&mut self, shared: &Shared) {
        self.all().for_each(|link| link.on_disconnect(shared));
        self.channels.clear();
        self.is_leaving = shared.stop.is_cancelled();
        self.refill(shared);
    }

    /// Steps each link that is due, and returns when the next one is.
    pub fn step(&mut self, shared: &Shared, channel_max: u16, out: &mut Vec<u8>) -> Result<Option<Instant>, Broken> {
        let (now, mut has_finished) = (Instant::now(), false);
        for link in self.slots.iter_mut().flatten().filter(|link| link.wake_at.is_some_and(|time| time <= now)) {
            link.step(shared, channel_max, out)?;
            has_finished |= link.is_finished();
            self.is_swapping |= link.cover != Cover::None;
        }
        if has_finished {
            self.refill(shared);
        }
        if self.is_swapping {
            self.direct_understudies(shared);
        }
        Ok(self.all().filter_map(|link| link.wake_at).min())
    }

    /// Gives each link that wants an understudy one, moves the pairs on, and retires those that are left alone.
    fn direct_understudies(&mut self, shared: &Shared) {
        let mut alone: HashMap<_, _> = HashMap::default();
        alone.extend(
            self.all().filter(|link| link.is_understudy).map(|link| (link.settings.name.clone(), link.channel)),
        );
        for channel in self.all().filter(|link| link.cover != Cover::None).map(|link| link.channel).collect::<Vec<_>>()
        {
            let Some(link) = self.on(channel) else { continue };
            let known = alone.remove(&link.understudy_name()).map(usize::from);
            let wants_one = known.is_none() && link.cover == Cover::Wanted && !self.is_leaving;
            let place = known.unwrap_or_else(|| Self::free_channel(&mut self.slots, 0));
            if let Ok([Some(link), understudy]) = self.slots.get_disjoint_mut([channel.into(), place]) {
                if wants_one {
                    *understudy = link.understudy(place as u16, shared);
                }
                link.direct(understudy.as_mut());
            }
        }
        for channel in alone.into_values() {
            self.on(channel).into_iter().for_each(Link::dismiss);
        }
        let is_swapping = self.all().any(|link| link.is_understudy || link.cover != Cover::None);
        self.is_swapping = is_swapping;
    }
}

fn other_client(client_id: &str) -> String {
    format!("it was made under the client_id {client_id:?}; go back to that id to drain or close it")
}
