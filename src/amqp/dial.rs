//! From a host's name to an open AMQP connection, one step at a time.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_tungstenite::tungstenite::error::{ProtocolError, SubProtocolError};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};
use tokio_util::codec::{BytesCodec, Framed};

use super::frame::{self, AMQP_HEADER, Frame, SASL_HEADER, Sasl};
use super::transport::Transport;
use super::types::performatives::{Close, Open, Performative};
use super::types::sasl::{SaslCode, SaslInit};
use super::{Broken, Cause};
use crate::config::{Auth, Connection, Endpoint};
use crate::secret::Login;
use crate::tls;

/// The best first.
pub const SUBPROTOCOLS: [&str; 3] = ["amqp", "AMQPWSB10", "binary"];

/// ActiveMQ picks the last that is offered, and websockify takes a space for part of a name.
const OFFER: &str = "binary,AMQPWSB10,amqp";

/// How long the server has for its part of a goodbye.
pub const FAREWELL: Duration = Duration::from_secs(1);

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

impl Dialled {
    /// Closes a connection that was made only to see whether it can be.
    pub async fn close(mut self) {
        frame::put(&mut self.transport.out, 0, &Close { error: None });
        _ = timeout(FAREWELL, self.transport.next()).await;
        self.transport.hang_up().await;
    }
}

/// Connects, logs in and opens, within the connection's `connect_timeout`.
pub async fn dial(settings: &Connection, endpoint: &Endpoint, login: Option<&Login>) -> Result<Dialled, DialError> {
    reach(settings, endpoint).await?.log_in(login).await
}

/// Takes the steps that send no password: DNS, TCP and TLS.
pub async fn reach<'a>(settings: &'a Connection, endpoint: &'a Endpoint) -> Result<Reached<'a>, DialError> {
    let mut dial = Dial {
        settings,
        endpoint,
        login: None,
        step: Step::Dns,
        offers_subprotocols: true,
        sasl_failure: None,
        probation: None,
    };
    let began = Instant::now();
    let outcome = timeout(settings.connect_timeout.0, dial.connect()).await;
    let socket = outcome.unwrap_or_else(|_| Err(dial.late()))?;
    Ok(Reached { dial, socket, time_left: settings.connect_timeout.0.saturating_sub(began.elapsed()) })
}

/// A server that has answered, and has yet to be sent anything.
pub struct Reached<'a> {
    dial: Dial<'a>,
    socket: Socket,
    /// Of `connect_timeout`, which does not run while a login waits for its turn.
    time_left: Duration,
}

impl<'a> Reached<'a> {
    /// Has the open count only once it has stood this long, since some servers refuse a login just after it.
    pub fn with_probation(mut self, probation: Duration) -> Self {
        self.dial.probation = Some(probation);
        self
    }

    /// Takes the remaining steps.
    pub async fn log_in(self, login: Option<&'a Login>) -> Result<Dialled, DialError> {
        let mut dial = Dial { login, ..self.dial };
        let attempts = async {
            let mut socket = self.socket;
            loop {
                match dial.handshake(socket).await {
                    Err(Stop::Adapted) => socket = dial.connect().await?,
                    Err(Stop::Failed(failure, reason)) => return Err(dial.error(failure, reason)),
                    Ok(dialled) => return Ok(dialled),
                }
            }
        };
        let outcome = timeout(self.time_left, attempts).await;
        outcome.unwrap_or_else(|_| Err(dial.late()))
    }
}

trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

struct Socket {
    stream: Box<dyn ByteStream>,
    certificate: Option<Vec<u8>>,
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
    /// Why the server is being tried without SASL.
    sasl_failure: Option<String>,
    probation: Option<Duration>,
}

impl Dial<'_> {
    fn late(&self) -> DialError {
        self.error(Failure::Other, format!("no answer within connect_timeout ({})", self.settings.connect_timeout))
    }

    fn error(&self, failure: Failure, reason: String) -> DialError {
        DialError {
            endpoint: self.endpoint.clone(),
            step: if failure == Failure::Refused { Step::Login } else { self.step },
            failure,
            reason: self.login.map_or(reason.clone(), |login| login.scrub(&reason)),
        }
    }

    async fn connect(&mut self) -> Result<Socket, DialError> {
        let socket = self.open_socket().await;
        socket.map_err(|error| self.error(Failure::Other, error.to_string()))
    }

    async fn open_socket(&mut self) -> io::Result<Socket> {
        self.step = Step::Dns;
        let addresses: Vec<_> = tokio::net::lookup_host((self.endpoint.host(), self.endpoint.port())).await?.collect();
        self.step = Step::Tcp;
        let socket = TcpStream::connect(&addresses[..]).await?;
        socket.set_nodelay(true)?;
        // The layers above ask for a few kilobytes at a time, and each read is a system call.
        let socket = BufReader::with_capacity(64 << 10, socket);
        if !self.endpoint.is_secure() {
            return Ok(Socket { stream: Box::new(socket), certificate: None });
        }
        self.step = Step::Tls;
        let stream = tls::connect(&self.settings.tls, self.endpoint.host(), socket).await.map_err(io::Error::other)?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| der.to_vec());
        Ok(Socket { stream: Box::new(stream), certificate })
    }

    async fn handshake(&mut self, Socket { stream, certificate }: Socket) -> Result<Dialled, Stop> {
        let mut transport = self.upgrade(stream).await?;
        if self.sasl_failure.is_none() {
            self.step = Step::Login;
            self.sasl(&mut transport).await?;
        }
        self.step = Step::Open;
        let peer = self.open(&mut transport).await?;
        if let Some(probation) = self.probation
            && let Ok(frame) = timeout(probation, transport.next()).await
        {
            return Err(unexpected(frame));
        }
        Ok(Dialled { transport, peer, certificate })
    }

    /// For a server with no working SASL layer, which may still take a connection without one.
    fn go_without_sasl(&mut self, reason: String) -> Stop {
        if self.settings.auth == Auth::Sasl {
            return reason.into();
        }
        self.sasl_failure = Some(reason);
        Stop::Adapted
    }

    async fn upgrade(&mut self, stream: Box<dyn ByteStream>) -> Result<Transport, Stop> {
        let silence = self.settings.link_timeout.0;
        if !self.endpoint.is_websocket() {
            return Ok(Transport::new(Framed::new(stream, BytesCodec::new()).map_ok(Bytes::from), silence));
        }
        self.step = Step::Upgrade;
        let mut request = ClientRequestBuilder::new(self.endpoint.url().as_str().parse()?);
        if self.offers_subprotocols {
            request = request.with_header("Sec-WebSocket-Protocol", OFFER);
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
            Ok(Frame::Header(AMQP_HEADER)) => {
                return Err(self.go_without_sasl("the server has no SASL layer; check `auth`".into()));
            }
            Err(Broken::Lost(reason)) => {
                return Err(self.go_without_sasl(format!("the server hung up during SASL: {reason}")));
            }
            other => return Err(unexpected(other)),
        }
        let offered = match transport.next().await {
            Ok(Frame::Sasl(ref frame)) if let Sasl::Mechanisms(offered) = &**frame => offered.clone(),
            other => return Err(unexpected(other)),
        };
        if offered.is_empty() {
            return Err(
                self.go_without_sasl("the server offers no SASL mechanism; check its settings for logins".into())
            );
        }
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
            (Err(Broken::Lost(reason)), Some(_)) => {
                Err(Stop::Failed(Failure::Unanswered, format!("the server hung up on the password: {reason}")))
            }
            (other, _) => Err(unexpected(other)),
        }
    }

    async fn open(&mut self, transport: &mut Transport) -> Result<Open, Stop> {
        let silence = self.settings.link_timeout.0;
        transport.out.extend(AMQP_HEADER);
        // Some servers send their header only once they have our open.
        frame::put(&mut transport.out, 0, &super::open(&self.settings.client_id, Some(self.endpoint.host()), silence));
        match transport.next().await {
            Ok(Frame::Header(AMQP_HEADER)) => {}
            Err(Broken::Lost(_)) | Ok(Frame::Header(SASL_HEADER)) if let Some(reason) = self.sasl_failure.take() => {
                // It does need SASL, so that is the step that failed.
                self.step = Step::Login;
                return Err(reason.into());
            }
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
            let error = close.error.as_ref();
            let failure = if Cause::of(error) == Cause::Unauthorized { Failure::Refused } else { Failure::Other };
            Stop::Failed(failure, format!("the server closed the connection: {}", super::describe(error)))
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
