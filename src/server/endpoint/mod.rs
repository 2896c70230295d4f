//! `/ontapmsg`: the fabric as an AMQP 1.0 server over WebSocket. A link's address is a topic pattern.

mod connection;
mod link;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};

use super::{Caller, Server, stream};
use crate::amqp::dial::SUBPROTOCOLS;
use crate::amqp::frame::{self, AMQP_HEADER, Frame, SASL_HEADER};
use crate::amqp::transport::Transport;
use crate::amqp::types::performatives::{Open, Performative};
use crate::amqp::types::primitives::Symbol;
use crate::amqp::types::sasl::{SaslCode, SaslMechanisms, SaslOutcome};
use crate::amqp::{self, Broken};
pub use link::DurableLinks;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The highest channel number, which bounds a connection's sessions.
const CHANNEL_MAX: u16 = 4095;

pub async fn upgrade(State(server): State<Arc<Server>>, caller: Caller, upgrade: WebSocketUpgrade) -> Response {
    stream::limited(&server, upgrade).protocols(SUBPROTOCOLS).on_upgrade(async move |socket| {
        let mut transport = carry(socket);
        if let Ok(Ok(peer)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(&mut transport)).await {
            server.sessions.track_future(connection::serve(&server, &caller, peer, &mut transport)).await;
        }
        transport.hang_up().await;
    })
}

fn carry(socket: WebSocket) -> Transport {
    let chunk = |message| if let Message::Binary(bytes) = message { bytes } else { Bytes::new() };
    let socket =
        socket.sink_map_err(std::io::Error::other).with(|bytes| std::future::ready(Ok(Message::Binary(bytes))));
    Transport::new(socket.map(move |message| message.map(chunk).map_err(std::io::Error::other)), LONGEST_SILENCE)
}

/// The HTTP login has said who this is, so a SASL exchange is only a formality that some clients insist on.
async fn handshake(transport: &mut Transport) -> Result<Open, Broken> {
    let mut header = transport.next().await?;
    if matches!(header, Frame::Header(SASL_HEADER)) {
        transport.out.extend(SASL_HEADER);
        let sasl_server_mechanisms = ["ANONYMOUS", "PLAIN"].map(Symbol::from).to_vec().into();
        frame::put_sasl(&mut transport.out, &SaslMechanisms { sasl_server_mechanisms });
        transport.next().await?;
        frame::put_sasl(&mut transport.out, &SaslOutcome { code: SaslCode::Ok, additional_data: None });
        header = transport.next().await?;
    }
    transport.out.extend(AMQP_HEADER);
    if matches!(header, Frame::Header(AMQP_HEADER))
        && let Frame::Control(_, performative) = transport.next().await?
        && let Performative::Open(peer) = *performative
    {
        let open = Open { channel_max: CHANNEL_MAX.into(), ..amqp::open("tapline", None, LONGEST_SILENCE) };
        frame::put(&mut transport.out, 0, &open);
        transport.opened(&peer, LONGEST_SILENCE);
        return Ok(peer);
    }
    Err(Broken::protocol("it did not open"))
}
