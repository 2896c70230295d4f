//! AMQP 1.0: dialling, framing, and the state of a link in either role.
//!
//! The performatives are fe2o3-amqp's types. The links are our own, because the library's close a durable
//! subscription when dropped, discard deliveries when credit falls, and do not pass raw bytes.

pub mod broker;
pub mod dial;
pub mod frame;
pub mod inbound;
pub mod outbound;
pub mod selector;
pub mod transport;

pub use fe2o3_amqp::types;
use types::definitions::{AmqpError, Error, ErrorCondition, LinkError};
use types::performatives::{Attach, Begin, Flow, Open};

/// The session windows that we announce. Link credit and the byte budget do the limiting.
const WINDOW: u32 = i32::MAX as u32;

/// Why a connection cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error("{0}")]
    Lost(String),
    /// The peer closed it with `amqp:unauthorized-access`.
    #[error("{0}")]
    Unauthorized(String),
    #[error("the peer broke the AMQP protocol: {0}")]
    Protocol(String),
}

impl Broken {
    pub fn protocol(how: impl ToString) -> Self {
        Self::Protocol(how.to_string())
    }
}

/// Asks for a frame twice within `silence`, so that one may come late.
pub fn open(container_id: &str, hostname: Option<&str>, silence: std::time::Duration) -> Open {
    Open {
        container_id: container_id.into(),
        hostname: hostname.map(Into::into),
        max_frame_size: (frame::MAX_FRAME_SIZE as u32).into(),
        channel_max: Default::default(),
        idle_time_out: Some((silence / 2).as_millis().clamp(1, i32::MAX as u128) as u32),
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

pub fn begin(remote_channel: Option<u16>) -> Begin {
    Begin {
        remote_channel,
        next_outgoing_id: 0,
        incoming_window: WINDOW,
        outgoing_window: WINDOW,
        handle_max: Default::default(),
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

/// An attach with no termini.
pub fn attach(name: &str, handle: u32, role: types::definitions::Role) -> Attach {
    Attach {
        name: name.into(),
        handle: handle.into(),
        role,
        snd_settle_mode: Default::default(),
        rcv_settle_mode: Default::default(),
        source: None,
        target: None,
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: None,
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

/// A flow for one link.
fn flow(
    next_incoming_id: u32,
    next_outgoing_id: u32,
    handle: u32,
    delivery_count: u32,
    credit: u32,
    drain: bool,
) -> Flow {
    Flow {
        next_incoming_id: Some(next_incoming_id),
        incoming_window: WINDOW,
        next_outgoing_id,
        outgoing_window: WINDOW,
        handle: Some(handle.into()),
        delivery_count: Some(delivery_count),
        link_credit: Some(credit),
        available: None,
        drain,
        echo: false,
        properties: None,
    }
}

/// How far `to` is ahead of `from` among numbers that wrap; 0 if it is behind.
fn distance(from: u32, to: u32) -> u32 {
    (to.wrapping_sub(from) as i32).max(0) as u32
}

pub fn error(condition: impl Into<ErrorCondition>, description: impl ToString) -> Error {
    Error::new(condition, Some(description.to_string()), None)
}

/// What a peer's error means to a receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NotFound,
    Unauthorized,
    /// Another link has the subscription.
    InUse,
    Other,
}

impl Cause {
    pub fn of(error: Option<&Error>) -> Self {
        match error.map(|error| &error.condition) {
            Some(ErrorCondition::AmqpError(AmqpError::NotFound)) => Self::NotFound,
            Some(ErrorCondition::AmqpError(AmqpError::UnauthorizedAccess)) => Self::Unauthorized,
            Some(ErrorCondition::AmqpError(AmqpError::ResourceLocked)) => Self::InUse,
            Some(ErrorCondition::LinkError(LinkError::Stolen)) => Self::InUse,
            _ => Self::Other,
        }
    }
}

/// A peer's error on one bounded line, such as `amqp:not-found: no such topic`.
pub fn describe(error: Option<&Error>) -> String {
    let Some(Error { condition, description, .. }) = error else { return "no reason given".into() };
    let words = description.as_ref().map(|words| format!(": {words}")).unwrap_or_default();
    let text = crate::message::wire_json::label(condition) + &words;
    text.chars().take(400).map(|character| if character.is_control() { ' ' } else { character }).collect()
}
