//! A connection to a broker, with its one session and its links.

use std::collections::HashMap;

use fe2o3_amqp::connection::{ConnectionHandle, ConnectionStopReason, OpenError};
use fe2o3_amqp::link::{LinkStateError, SendError, SenderAttachError, SessionStopReason};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::{AmqpError, SenderSettleMode};
use fe2o3_amqp::types::messaging::{Source, Target};
use fe2o3_amqp::{Sender, Session};

use super::socket::{self, Socket};
use crate::amqp::describe;
use crate::config::Endpoint;
use crate::config::output::AmqpOutput;
use crate::output::destination::excerpt;

/// A connection is replaced once it has this many links. RabbitMQ allows 256.
const MOST_LINKS: usize = 250;

const OUTCOMES: [&str; 4] = ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];

pub struct Connection {
    /// Starts the links' names.
    name: String,
    /// By address, which is empty for the link that has none.
    links: HashMap<String, Sender>,
    session: SessionHandle<()>,
    handle: ConnectionHandle<()>,
    pub socket: Socket,
}

/// Why there is no link.
pub struct Refusal {
    pub reason: String,
    /// The broker has no such address.
    pub is_missing: bool,
}

impl Connection {
    pub async fn open(output: &str, settings: &AmqpOutput, endpoint: &Endpoint) -> Result<Self, String> {
        let failed = |reason: String| format!("cannot connect to {endpoint}: {reason}");
        let profile = match &settings.login {
            Some(login) => {
                SaslProfile::Plain { username: login.username.clone(), password: login.secret.read()?.expose().into() }
            }
            None => SaslProfile::Anonymous,
        };
        let (socket, stream) = socket::connect(endpoint, &settings.tls).await.map_err(failed)?;
        // Unique, since some brokers refuse a second connection from one container while the first lingers.
        let name = format!("tapline-{output}-{:08x}", fastrand::u32(..));
        let host = settings.virtual_host.as_ref().map_or(endpoint.host().into(), |name| format!("vhost:{name}"));
        let builder = fe2o3_amqp::Connection::builder().container_id(&name).hostname(&*host).sasl_profile(profile);
        let builder = builder.idle_time_out(socket::IDLE_TIMEOUT);
        let mut handle = builder.open_with_stream(stream).await.map_err(|error| {
            failed(match error {
                OpenError::SaslError { .. } => "the broker refused the login; check `credentials`".into(),
                OpenError::NotImplemented(_) => "the broker does not offer this login; check `credentials`".into(),
                OpenError::RemoteClosedWithError(error) => describe(Some(&error)),
                // RabbitMQ just hangs up on a virtual host that is not there, or not the user's.
                error => {
                    format!("{}; check `url` and `virtual_host`", socket.fault().unwrap_or(excerpt(&error.to_string())))
                }
            })
        })?;
        let session = Session::begin(&mut handle).await.map_err(|error| failed(excerpt(&error.to_string())))?;
        Ok(Self { name, links: HashMap::new(), session, handle, socket })
    }

    pub fn has_room(&self) -> bool {
        self.links.len() < MOST_LINKS
    }

    pub fn is_usable(&self) -> bool {
        self.has_room() && self.socket.fault().is_none() && !self.handle.is_closed() && !self.session.is_ended()
    }

    /// The link to this address, or with none the one that routes by each message's `to`.
    pub async fn link(&mut self, address: Option<&str>) -> Result<&mut Sender, Refusal> {
        let key = address.unwrap_or_default();
        if !self.links.contains_key(key) {
            let sender = self.attach(address).await?;
            self.links.insert(key.into(), sender);
        }
        self.links.get_mut(key).ok_or_else(|| Refusal { reason: "the link was lost".into(), is_missing: false })
    }

    async fn attach(&mut self, address: Option<&str>) -> Result<Sender, Refusal> {
        let builder = Sender::builder()
            .name(format!("{}-{:08x}", self.name, fastrand::u32(..)))
            .source(Source::builder().outcomes(OUTCOMES.map(Into::into).to_vec()).build())
            .target(Target { address: address.map(Into::into), ..Target::default() })
            .sender_settle_mode(SenderSettleMode::Unsettled);
        builder.attach(&mut self.session).await.map_err(|error| {
            let (cause, is_missing) = match &error {
                SenderAttachError::RemoteClosedWithError(error) => {
                    (describe(Some(error)), error.condition == AmqpError::NotFound.into())
                }
                SenderAttachError::SessionStopped(reason) => (stopped(reason), false),
                error => (error.to_string(), false),
            };
            let reason = match address {
                Some(address) => format!("the broker refused a link to {address}: {cause}; check `address`"),
                None => format!("the broker refused a link with no address: {cause}; try `anonymous_relay = false`"),
            };
            Refusal { reason, is_missing: is_missing && address.is_some() }
        })
    }

    pub async fn close(mut self) {
        _ = self.session.end().await;
        _ = self.handle.close().await;
    }
}

fn stopped(reason: &SessionStopReason) -> String {
    match reason {
        SessionStopReason::RemoteEndedWithError(error)
        | SessionStopReason::ConnectionStopped(ConnectionStopReason::RemoteClosedWithError(error)) => {
            describe(Some(error))
        }
        _ => "the connection was lost".into(),
    }
}

pub fn explain(error: &SendError) -> String {
    let cause = match error {
        SendError::LinkStateError(LinkStateError::SessionStopped(reason)) => stopped(reason),
        SendError::LinkStateError(
            LinkStateError::RemoteClosedWithError(error) | LinkStateError::RemoteDetachedWithError(error),
        ) => describe(Some(error)),
        error => excerpt(&error.to_string()),
    };
    format!("the link to the broker has ended: {cause}")
}
