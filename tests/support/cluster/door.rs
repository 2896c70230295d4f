//! The stand-in's steps up to the AMQP open.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use tapline::amqp::frame::{self, AMQP_HEADER, Frame, SASL_HEADER, Sasl};
use tapline::amqp::transport::Transport;
use tapline::amqp::types::performatives::{Open, Performative};
use tapline::amqp::types::primitives::{Symbol, Value};
use tapline::amqp::types::sasl::{SaslCode, SaslMechanisms, SaslOutcome};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_util::codec::{BytesCodec, Framed};

use super::{Broker, Login, Shared, Silence, USERNAME, serve};

pub async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    while let Ok((socket, _)) = listener.accept().await {
        let (shared, mut state) = (shared.clone(), shared.state.lock());
        state.connections += 1;
        let (number, cut, freeze) = (state.connections, state.cut.clone(), state.freeze.clone());
        tokio::spawn(async move {
            let mut work = std::pin::pin!(greet(socket, &shared, number));
            let is_frozen = cut.run_until_cancelled(freeze.run_until_cancelled(&mut work)).await == Some(None);
            shared.state.lock().release(|(connection, ..)| connection == number);
            if is_frozen {
                cut.cancelled().await;
            }
        });
    }
}

impl Shared {
    async fn step(&self, step: Silence) {
        if self.state.lock().silence == Some(step) {
            pending::<()>().await;
        }
    }

    fn check(&self, shown: &[u8], form: impl Fn(&str) -> String) -> bool {
        let mut state = self.state.lock();
        let is_right = shown == form(&state.password).as_bytes();
        state.logins.push(is_right);
        is_right
    }
}

impl Callback for &Shared {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let basic = |password: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("{USERNAME}:{password}")));
        let is_let_in =
            || request.headers().get("authorization").is_some_and(|shown| self.check(shown.as_bytes(), basic));
        let status = match () {
            () if request.uri().path() != "/ontapmsg" => 404,
            () if self.options.login == Login::Basic && !is_let_in() => 401,
            () => {
                self.state.lock().offer = request.headers()["sec-websocket-protocol"].to_str().unwrap().into();
                response.headers_mut().insert("sec-websocket-protocol", "amqp".parse().unwrap());
                return Ok(response);
            }
        };
        Err(Response::builder().status(status).body(None).unwrap())
    }
}

async fn greet(socket: TcpStream, shared: &Shared, number: u64) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    shared.step(Silence::Accept).await;
    let mut transport = match &shared.options.tls {
        Some(certificate) => {
            upgrade(certificate.acceptor(shared.options.clients.as_ref()).accept(socket).await.ok()?, shared).await?
        }
        None => upgrade(socket, shared).await?,
    };
    if !log_in(&mut transport, shared).await? {
        transport.hang_up().await;
        return None;
    }
    transport.next().await.ok()?;
    transport.out.extend(AMQP_HEADER);
    let Frame::Control(_, performative) = transport.next().await.ok()? else { return None };
    let Performative::Open(mut peer) = *performative else { return None };
    shared.step(Silence::Open).await;
    let silence = shared.options.idle_timeout.unwrap_or(Duration::from_secs(3600));
    let product = match shared.options.broker {
        Broker::Jms => "stand-in",
        Broker::Qpidd => "qpid-cpp",
        Broker::ActiveMq => "ActiveMQ",
    };
    let open = Open {
        channel_max: shared.options.channel_max.unwrap_or(u16::MAX).into(),
        properties: Some([(Symbol::from("product"), Value::from(product))].into_iter().collect()),
        ..tapline::amqp::open("stand-in", None, silence)
    };
    frame::put(&mut transport.out, 0, &open);
    if shared.options.is_tardy {
        // The transport beats three times in this span.
        peer.idle_time_out = peer.idle_time_out.map(|millis| millis * 3 * 5 / 4);
    }
    transport.opened(&peer, silence);
    serve::serve(transport, shared, number, &peer.container_id).await
}

async fn upgrade(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, shared: &Shared) -> Option<Transport> {
    if shared.options.is_raw {
        return Some(Transport::new(
            Framed::new(stream, BytesCodec::new()).map_ok(Bytes::from),
            Duration::from_secs(3600),
        ));
    }
    shared.step(Silence::Upgrade).await;
    let size = shared.options.chunk.unwrap_or(usize::MAX);
    let cut_up = move |mut bytes: Bytes| {
        stream::iter(std::iter::from_fn(move || {
            (!bytes.is_empty()).then(|| Ok(Message::Binary(bytes.split_to(size.min(bytes.len())))))
        }))
    };
    let socket = tokio_tungstenite::accept_hdr_async(stream, shared)
        .await
        .ok()?
        .sink_map_err(io::Error::other)
        .with_flat_map(cut_up);
    Some(Transport::new(
        socket.map(|message| message.map(Message::into_data).map_err(io::Error::other)),
        Duration::from_secs(3600),
    ))
}

async fn log_in(transport: &mut Transport, shared: &Shared) -> Option<bool> {
    let login = shared.options.login;
    let Frame::Header(SASL_HEADER) = transport.next().await.ok().filter(|_| login != Login::HangUp)? else {
        return None;
    };
    shared.step(Silence::Sasl).await;
    transport.out.extend(SASL_HEADER);
    let is_plain = matches!(login, Login::Sasl | Login::SaslOrHangUp);
    if login == Login::NoMechanism {
        transport.out.extend(b"\0\0\0\x12\x02\x01\0\0\x00\x53\x40\xc0\x05\x01\xe0\x02\x00\xa3");
        return Some(false);
    }
    let sasl_server_mechanisms = vec![Symbol::from(if is_plain { "PLAIN" } else { "ANONYMOUS" })].into();
    frame::put_sasl(&mut transport.out, &SaslMechanisms { sasl_server_mechanisms });
    let Frame::Sasl(init) = transport.next().await.ok()? else { return None };
    let Sasl::Init(init) = *init else { return None };
    let is_let_in = !is_plain || shared.check(&init.initial_response?, |password| format!("\0{USERNAME}\0{password}"));
    tokio::time::sleep(shared.options.login_delay).await;
    if login == Login::SaslOrHangUp && !is_let_in {
        return None;
    }
    let code = if is_let_in { SaslCode::Ok } else { SaslCode::Auth };
    frame::put_sasl(&mut transport.out, &SaslOutcome { code, additional_data: None });
    Some(is_let_in)
}
