//! From a host's name to an open AMQP connection, one step at a time.

use std::io;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::error::{ProtocolError, SubProtocolError};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};
use tokio_util::codec::{BytesCodec, Framed};

use super::Broken;
use super::frame::{self, AMQP_HEADER, Frame, SASL_HEADER, Sasl};
use super::transport::Transport;
use super::types::performatives::{Open, Performative};
use super::types::sasl::{SaslCode, SaslInit};
use crate::config::{Auth, Connection, Endpoint};
use crate::secret::Login;
use crate::tls;

pub const SUBPROTOCOLS: [&str; 3] = ["amqp", "AMQPWSB10", "binary"];

/// The largest WebSocket message, which may hold many frames.
const MAX_WEBSOCKET_MESSAGE: usize = 80 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Dns,
    Tcp,
    Tls,
    Upgrade,
    Login,
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The server said no to the password. Another try could lock the account.
    Refused,
    /// The server hung up on the password, or failed over it, which may mean the same.
    Unanswered,
    Other,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{endpoint}: {} failed: {reason}", crate::message::wire_json::label(step))]
pub struct DialError {
    pub endpoint: Endpoint,
    pub step: Step,
    pub failure: Failure,
    pub reason: String,
}

/// An open connection.
pub struct Dialled {
    pub transport: Transport,
    pub peer: Open,
    /// The server's certificate, in DER.
    pub certificate: Option<Vec<u8>>,
}

/// Connects, logs in and opens, within the connection's `connect_timeout`.
pub async fn dial(settings: &Connection, endpoint: &Endpoint, login: Option<&Login>) -> Result<Dialled, DialError> {
    let mut dial = Dial { settings, endpoint, login, step: Step::Dns, offers_subprotocols: true, tries_sasl: true };
    let attempts = async {
        loop {
            match dial.attempt().await {
                Err(Stop::Adapted) => {}
                Err(Stop::Failed(failure, reason)) => return Err((failure, reason)),
                Ok(dialled) => return Ok(dialled),
            }
        }
    };
    let timeout = settings.connect_timeout;
    let late = |_| Err((Failure::Other, format!("no answer within connect_timeout ({timeout})")));
    tokio::time::timeout(timeout.0, attempts).await.unwrap_or_else(late).map_err(|(failure, reason)| DialError {
        endpoint: endpoint.clone(),
        step: if failure == Failure::Refused { Step::Login } else { dial.step },
        failure,
        reason: login.map_or(reason.clone(), |login| login.scrub(&reason)),
    })
}

enum Stop {
    /// The server has shown that it wants another manner, so start again.
    Adapted,
    Failed(Failure, String),
}

impl<T: ToString> From<T> for Stop {
    fn from(reason: T) -> Self {
        Self::Failed(Failure::Other, reason.to_string())
    }
}

struct Dial<'a> {
    settings: &'a Connection,
    endpoint: &'a Endpoint,
    login: Option<&'a Login>,
    step: Step,
    offers_subprotocols: bool,
    tries_sasl: bool,
}

impl Dial<'_> {
    async fn attempt(&mut self) -> Result<Dialled, Stop> {
        self.step = Step::Dns;
        let addresses: Vec<_> = tokio::net::lookup_host((self.endpoint.host(), self.endpoint.port())).await?.collect();
        self.step = Step::Tcp;
        let socket = TcpStream::connect(&addresses[..]).await?;
        socket.set_nodelay(true)?;
        // The layers above ask for a few kilobytes at a time, and each read is a system call.
        let socket = BufReader::with_capacity(64 << 10, socket);
        let (mut transport, certificate) = if self.endpoint.is_secure() {
            self.step = Step::Tls;
            let stream = tls::connect(&self.settings.tls, self.endpoint.host(), socket).await?;
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| der.to_vec());
            (self.upgrade(stream).await?, certificate)
        } else {
            (self.upgrade(socket).await?, None)
        };
        if self.tries_sasl {
            self.step = Step::Login;
            self.sasl(&mut transport).await?;
        }
        self.step = Step::Open;
        let peer = self.open(&mut transport).await?;
        Ok(Dialled { transport, peer, certificate })
    }

    async fn upgrade(
        &mut self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Transport, Stop> {
        let silence = self.settings.link_timeout.0;
        if !self.endpoint.is_websocket() {
            return Ok(Transport::new(Framed::new(stream, BytesCodec::new()).map_ok(Bytes::from), silence));
        }
        self.step = Step::Upgrade;
        let mut request = ClientRequestBuilder::new(self.endpoint.url().as_str().parse()?);
        if self.offers_subprotocols {
            request = SUBPROTOCOLS.into_iter().fold(request, ClientRequestBuilder::with_sub_protocol);
        }
        let login = self.login.filter(|_| self.settings.auth != Auth::Sasl);
        if let Some(login) = login {
            request = request.with_header("Authorization", login.authorization());
        }
        let limit = Some(MAX_WEBSOCKET_MESSAGE);
        let config =
            WebSocketConfig::default().read_buffer_size(32 << 10).max_message_size(limit).max_frame_size(limit);
        match tokio_tungstenite::client_async_with_config(request, stream, Some(config)).await {
            Ok((socket, _)) => {
                let chunk = |message: Message| if message.is_binary() { message.into_data() } else { Bytes::new() };
                let socket = socket.sink_map_err(as_io).with(|bytes| std::future::ready(Ok(Message::Binary(bytes))));
                Ok(Transport::new(socket.map(move |message| message.map(chunk).map_err(as_io)), silence))
            }
            Err(tungstenite::Error::Protocol(ProtocolError::SecWebSocketSubProtocolError(
                SubProtocolError::NoSubProtocol,
            ))) => {
                self.offers_subprotocols = false;
                Err(Stop::Adapted)
            }
            Err(tungstenite::Error::Http(response)) => Err(match (response.status(), login) {
                (status, Some(login)) if matches!(status.as_u16(), 401 | 403) => refused(login, status),
                (status, None) if status == 401 => {
                    format!("HTTP {status}; it wants `credentials`, with auth = \"auto\"").into()
                }
                (status, _) if status == 404 => {
                    format!("HTTP {status}; check `path`, and that pub/sub is enabled").into()
                }
                (status, _) => format!("the server answered HTTP {status}").into(),
            }),
            Err(error) => Err(tls::explain(&as_io(error)).into()),
        }
    }

    async fn sasl(&mut self, transport: &mut Transport) -> Result<(), Stop> {
        transport.out.extend(SASL_HEADER);
        match transport.next().await {
            Ok(Frame::Header(SASL_HEADER)) => {}
            Err(Broken::Lost(_)) | Ok(Frame::Header(AMQP_HEADER)) if self.settings.auth != Auth::Sasl => {
                self.tries_sasl = false;
                return Err(Stop::Adapted);
            }
            other => return Err(unexpected(other)),
        }
        let offered = match transport.next().await {
            Ok(Frame::Sasl(ref frame)) if let Sasl::Mechanisms(offer) = &**frame => {
                offer.sasl_server_mechanisms.to_vec()
            }
            other => return Err(unexpected(other)),
        };
        let offered: Vec<_> = offered.iter().map(|mechanism| mechanism.as_str()).collect();
        let login = self.login.filter(|_| self.settings.auth != Auth::Basic && offered.contains(&"PLAIN"));
        let (mechanism, response) = match login {
            Some(Login { username, password }) => ("PLAIN", format!("\0{username}\0{}", password.expose())),
            None if self.settings.tls.cert_file.is_some() && offered.contains(&"EXTERNAL") => {
                ("EXTERNAL", String::new())
            }
            None if self.settings.auth != Auth::Sasl && offered.contains(&"ANONYMOUS") => ("ANONYMOUS", String::new()),
            None => return Err(format!("the server offers SASL {offered:?}; check `credentials` and `auth`").into()),
        };
        let init = SaslInit {
            mechanism: mechanism.into(),
            initial_response: Some(response.into_bytes().into()),
            hostname: None,
        };
        frame::put_sasl(&mut transport.out, &init);
        match (transport.next().await, login) {
            (Ok(Frame::Sasl(ref frame)), _) if let Sasl::Outcome(outcome) = &**frame => match (&outcome.code, login) {
                (SaslCode::Ok, _) => Ok(()),
                (SaslCode::SysTemp, _) | (_, None) => {
                    Err(format!("SASL {mechanism} ended in {:?}", outcome.code).into())
                }
                (SaslCode::Auth, Some(login)) => Err(refused(login, "SASL PLAIN")),
                (code, Some(_)) => {
                    Err(Stop::Failed(Failure::Unanswered, format!("SASL PLAIN ended in the system error {code:?}")))
                }
            },
            (Err(Broken::Lost(reason)), Some(_)) => Err(Stop::Failed(Failure::Unanswered, reason)),
            (other, _) => Err(unexpected(other)),
        }
    }

    async fn open(&self, transport: &mut Transport) -> Result<Open, Stop> {
        let silence = self.settings.link_timeout.0;
        transport.out.extend(AMQP_HEADER);
        // Some servers send their header only once they have our open.
        frame::put(&mut transport.out, 0, &super::open(&self.settings.client_id, Some(self.endpoint.host()), silence));
        match transport.next().await {
            Ok(Frame::Header(AMQP_HEADER)) => {}
            other => return Err(unexpected(other)),
        }
        match transport.next().await {
            Ok(Frame::Control(_, ref performative)) if let Performative::Open(peer) = &**performative => {
                transport.opened(peer, silence);
                Ok(peer.clone())
            }
            other => Err(unexpected(other)),
        }
    }
}

fn refused(login: &Login, how: impl std::fmt::Display) -> Stop {
    let reason =
        format!("the server refused the login of {:?} ({how}); check the password and the account", login.username);
    Stop::Failed(Failure::Refused, reason)
}

fn unexpected(frame: Result<Frame, Broken>) -> Stop {
    match frame {
        Err(broken) => broken.into(),
        Ok(Frame::Header([.., kind, major, minor, _])) => format!(
            "the server wants protocol {kind} of AMQP {major}.{minor}; check `auth`, and that it speaks AMQP 1.0"
        )
        .into(),
        Ok(Frame::Control(_, ref performative)) if let Performative::Close(close) = &**performative => {
            let cause = super::describe(close.error.as_ref());
            let failure = if cause.starts_with(super::UNAUTHORIZED) { Failure::Refused } else { Failure::Other };
            Stop::Failed(failure, format!("the server closed the connection: {cause}"))
        }
        Ok(_) => Broken::protocol("a frame came out of turn").into(),
    }
}

fn as_io(error: tungstenite::Error) -> io::Error {
    match error {
        tungstenite::Error::Io(error) => error,
        tungstenite::Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => {
            io::ErrorKind::UnexpectedEof.into()
        }
        other => io::Error::other(other),
    }
}
