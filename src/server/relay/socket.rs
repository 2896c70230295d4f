//! The relay's WebSocket, and how it tells a slow client from a lost one.

use std::collections::VecDeque;
use std::time::Duration;

use axum::extract::ws::{Message as Frame, WebSocket};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::time::{Instant, timeout_at};

const PING_EVERY: Duration = Duration::from_secs(15);

/// A client that has answered no ping for this long is lost.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);

/// How much of what a client says is set aside while a send waits for it to read.
const MOST_SET_ASIDE: usize = 1 << 20;

pub struct Socket {
    socket: WebSocket,
    set_aside: VecDeque<Result<Frame, axum::Error>>,
    ping_at: Instant,
    /// When it counts as lost, unless it is heard from.
    deadline: Instant,
    /// Whether it holds messages that others could work on. It must then show signs of life even while it is behind.
    pub is_member: bool,
}

pub enum Heard {
    Request(Bytes),
    Goodbye,
    /// It is time for [`Socket::ping`].
    Nothing,
}

fn next_deadline() -> Instant {
    Instant::now() + PING_EVERY + LONGEST_SILENCE
}

fn hung_up() -> Result<Frame, axum::Error> {
    Err(axum::Error::new("hung up"))
}

impl Socket {
    pub fn new(socket: WebSocket) -> Self {
        let (ping_at, deadline) = (Instant::now() + PING_EVERY, next_deadline());
        Self { socket, set_aside: VecDeque::new(), ping_at, deadline, is_member: false }
    }

    /// Safe to cancel.
    pub async fn hear(&mut self) -> Result<Heard, axum::Error> {
        loop {
            let frame = match self.set_aside.pop_front() {
                Some(frame) => frame,
                None => match timeout_at(self.ping_at, self.socket.recv()).await {
                    Ok(frame) => frame.unwrap_or_else(hung_up),
                    Err(_) => return Ok(Heard::Nothing),
                },
            };
            self.deadline = next_deadline();
            match frame? {
                Frame::Text(text) => return Ok(Heard::Request(text.into())),
                Frame::Binary(bytes) => return Ok(Heard::Request(bytes)),
                Frame::Close(_) => return Ok(Heard::Goodbye),
                Frame::Ping(_) | Frame::Pong(_) => {}
            }
        }
    }

    pub async fn answer_goodbye(&mut self) {
        self.socket.recv().await;
    }

    pub async fn ping(&mut self) -> Result<(), axum::Error> {
        if self.deadline <= Instant::now() {
            return Err(axum::Error::new("silent"));
        }
        self.ping_at = Instant::now() + PING_EVERY;
        self.transmit(Frame::Ping(Bytes::new())).await
    }

    pub async fn send(&mut self, json: Vec<u8>) -> Result<(), axum::Error> {
        self.transmit(Frame::Text(json.try_into().map_err(axum::Error::new)?)).await?;
        if !self.is_member {
            // Its pings are behind this, and TCP will tell if it is gone.
            self.deadline = next_deadline();
        }
        Ok(())
    }

    async fn transmit(&mut self, frame: Frame) -> Result<(), axum::Error> {
        let (mut sink, mut stream) = (&mut self.socket).split();
        let (set_aside, deadline) = (&mut self.set_aside, &mut self.deadline);
        let silence = async {
            let size = |frame: &Result<Frame, _>| {
                frame.as_ref().map_or(MOST_SET_ASIDE, |frame| size_of::<Frame>() + frame.clone().into_data().len())
            };
            let mut bytes: usize = set_aside.iter().map(size).sum();
            while bytes < MOST_SET_ASIDE
                && let Ok(frame) = timeout_at(*deadline, stream.next()).await
            {
                let frame = frame.unwrap_or_else(hung_up);
                (*deadline, bytes) = (next_deadline(), bytes + size(&frame));
                set_aside.push_back(frame);
            }
            tokio::time::sleep_until(*deadline).await;
        };
        tokio::select! {
            biased;
            result = sink.send(frame) => result,
            () = silence, if self.is_member => Err(axum::Error::new("silent")),
        }
    }
}
