//! The sessions of one connection, and which link each frame is for. It does no I/O.
//!
//! A link has a session to itself while the server allows, so that it can leave by ending that: qpidd deletes a
//! subscription at any detach. Links beyond the server's `channel-max` share sessions.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::subscription::Slot;
use crate::amqp::broker::Broker;
use crate::amqp::types::performatives::{Attach, Begin, Detach, End, Open};
use crate::amqp::{self, Broken, frame, inbound};

/// Our numbers for a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub channel: u16,
    pub handle: u32,
}

/// Whose link it is.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub subscriber: usize,
    pub slot: Slot,
}

/// How a link leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// With no detach, when its session ends. The session's other links leave too, and attach again.
    EndSession,
    Detach,
    /// With a closing detach, which ends the subscription.
    Close,
}

/// Why a link cannot be attached now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRoom {
    ForNow,
    ServerLimit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Attached,
    /// It has sent no detach, and waits for the session to end.
    AwaitingEnd,
    /// Our detach is sent.
    Detaching,
    /// The server's detach has come too.
    Detached,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// It ends when all its links have left.
    Emptying,
    /// Our end is sent.
    Ending,
}

struct Member {
    owner: Owner,
    name: String,
    presence: Presence,
}

struct Session {
    inbound: inbound::Session,
    state: State,
    handle_max: u32,
    /// By our handle.
    members: BTreeMap<u32, Member>,
    /// Our handle for each of the server's.
    handles: HashMap<u32, u32>,
}

#[derive(Default)]
pub struct Sessions {
    pub broker: Broker,
    channel_max: u16,
    /// By our channel number.
    sessions: Vec<Option<Session>>,
    free_channels: BTreeSet<u16>,
    /// Our channel number for each of the server's.
    channels: HashMap<u16, u16>,
    /// Subscribers whose link must leave, because its session is to end.
    pub evicted: Vec<usize>,
}

impl Sessions {
    pub fn new(peer: &Open) -> Self {
        Self { broker: Broker::of(peer), channel_max: peer.channel_max.0, ..Self::default() }
    }

    fn session(&mut self, channel: u16) -> Option<&mut Session> {
        self.sessions.get_mut(usize::from(channel))?.as_mut()
    }

    /// What a link's frames need of its session. `None` once that is ending, when nothing more may be sent.
    pub fn inbound(&self, address: Address) -> Option<&inbound::Session> {
        let session = self.sessions.get(usize::from(address.channel))?.as_ref()?;
        (session.state != State::Ending).then_some(&session.inbound)
    }

    pub fn is_evicted(&self, address: Address) -> bool {
        let session = self.sessions.get(usize::from(address.channel)).and_then(Option::as_ref);
        session.is_none_or(|session| session.state != State::Open)
    }

    /// Finds a link its place, and sends its attach.
    pub fn attach(&mut self, owner: Owner, attach: Attach, out: &mut Vec<u8>) -> Result<Address, NoRoom> {
        let channel = match self.begin(out) {
            Some(channel) => channel,
            None => self.least_busy()?,
        };
        let session = self.session(channel).ok_or(NoRoom::ForNow)?;
        let handle = (0..u32::MAX).find(|handle| !session.members.contains_key(handle)).ok_or(NoRoom::ServerLimit)?;
        session.members.insert(handle, Member { owner, name: attach.name.clone(), presence: Presence::Attached });
        frame::put(out, channel, &Attach { handle: handle.into(), ..attach });
        Ok(Address { channel, handle })
    }

    fn begin(&mut self, out: &mut Vec<u8>) -> Option<u16> {
        let unused = u16::try_from(self.sessions.len()).ok().filter(|channel| *channel <= self.channel_max);
        let channel = self.free_channels.pop_first().or(unused)?;
        if Some(channel) == unused {
            self.sessions.push(None);
        }
        self.sessions[usize::from(channel)] = Some(Session {
            inbound: inbound::Session::new(channel),
            state: State::Open,
            // Until the server's begin says how many more it allows.
            handle_max: 0,
            members: BTreeMap::new(),
            handles: HashMap::default(),
        });
        frame::put(out, channel, &amqp::begin(None));
        Some(channel)
    }

    fn least_busy(&self) -> Result<u16, NoRoom> {
        let sessions = || self.sessions.iter().flatten();
        let has_room =
            |session: &&Session| session.state == State::Open && session.members.len() <= session.handle_max as usize;
        match sessions().filter(has_room).min_by_key(|session| session.members.len()) {
            Some(session) => Ok(session.inbound.channel),
            None if sessions().all(Session::is_settled) => Err(NoRoom::ServerLimit),
            None => Err(NoRoom::ForNow),
        }
    }

    pub fn leave(&mut self, address: Address, exit: Exit, out: &mut Vec<u8>) {
        let Some(Some(session)) = self.sessions.get_mut(usize::from(address.channel)) else { return };
        let Some(member) = session.members.get_mut(&address.handle) else { return };
        if exit == Exit::EndSession {
            member.presence = Presence::AwaitingEnd;
            if session.state == State::Open {
                session.state = State::Emptying;
                self.evicted.extend(session.members.values().map(|member| member.owner.subscriber));
            }
            return session.end_if_deserted(out);
        }
        member.presence = Presence::Detaching;
        let detach = Detach { handle: address.handle.into(), closed: exit == Exit::Close, error: None };
        frame::put(out, address.channel, &detach);
    }

    fn of_server(&mut self, their_channel: u16) -> Result<&mut Session, Broken> {
        let ours = self.channels.get(&their_channel).copied();
        let session = ours.and_then(|channel| self.session(channel));
        session.ok_or_else(|| Broken::Protocol(format!("it used channel {their_channel}, where we began no session")))
    }

    pub fn on_begin(&mut self, their_channel: u16, begin: &Begin) -> Result<(), Broken> {
        self.channels.extend(begin.remote_channel.map(|ours| (their_channel, ours)));
        let session = self.of_server(their_channel)?;
        session.inbound.on_begin(begin);
        session.handle_max = begin.handle_max.0;
        Ok(())
    }

    pub fn on_attach(&mut self, their_channel: u16, attach: &Attach) -> Result<Option<Owner>, Broken> {
        let session = self.of_server(their_channel)?;
        let ours = session.members.iter().find(|(_, member)| member.name == attach.name).map(|(handle, _)| *handle);
        session.handles.extend(ours.map(|ours| (attach.handle.0, ours)));
        self.owner(their_channel, Some(attach.handle.0))
    }

    #[inline]
    pub fn on_transfer(&mut self, their_channel: u16, their_handle: u32) -> Result<Option<Owner>, Broken> {
        let session = self.of_server(their_channel)?;
        session.inbound.on_transfer();
        Ok(session.member(Some(their_handle)).map(|member| member.owner))
    }

    pub fn owner(&mut self, their_channel: u16, their_handle: Option<u32>) -> Result<Option<Owner>, Broken> {
        Ok(self.of_server(their_channel)?.member(their_handle).map(|member| member.owner))
    }

    /// Takes the server's detach of a link that has left. Returns whether the link is gone; if it was the last, it
    /// goes with its session.
    pub fn on_detached(&mut self, address: Address, out: &mut Vec<u8>) -> bool {
        let Some(session) = self.session(address.channel) else { return false };
        let member = session.members.get_mut(&address.handle);
        let Some(member) = member.filter(|member| member.presence == Presence::Detaching) else { return false };
        member.presence = Presence::Detached;
        session.end_if_deserted(out);
        if session.state == State::Ending {
            return false;
        }
        session.members.remove(&address.handle);
        session.handles.retain(|_, ours| *ours != address.handle);
        true
    }

    /// Takes the server's end, and returns the owners of the links that went with the session.
    pub fn on_end(&mut self, their_channel: u16, out: &mut Vec<u8>) -> Result<Vec<Owner>, Broken> {
        let session = self.of_server(their_channel)?;
        let channel = session.inbound.channel;
        if session.state != State::Ending {
            frame::put(out, channel, &End { error: None });
        }
        let owners = session.members.values().map(|member| member.owner).collect();
        self.sessions[usize::from(channel)] = None;
        self.channels.remove(&their_channel);
        self.free_channels.insert(channel);
        Ok(owners)
    }
}

impl Session {
    /// A frame that names no link of ours is for the only one, if there is just one.
    #[inline]
    fn member(&self, their_handle: Option<u32>) -> Option<&Member> {
        if self.members.len() == 1 {
            return self.members.values().next();
        }
        self.members.get(self.handles.get(&their_handle?)?)
    }

    /// Whether the server has answered its attaches, and no link is leaving.
    fn is_settled(&self) -> bool {
        self.handles.len() == self.members.len()
            && self.members.values().all(|member| member.presence == Presence::Attached)
    }

    fn end_if_deserted(&mut self, out: &mut Vec<u8>) {
        let has_left = |member: &Member| matches!(member.presence, Presence::AwaitingEnd | Presence::Detached);
        if self.state != State::Ending && self.members.values().all(has_left) {
            self.state = State::Ending;
            frame::put(out, self.inbound.channel, &End { error: None });
        }
    }
}
