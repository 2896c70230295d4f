//! A client of the JSON relay.

use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message, WebSocket};

use super::{Gateway, PATIENCE};

pub struct Relay(WebSocket<TcpStream>);

impl Relay {
    pub fn admin(gateway: &Gateway) -> Self {
        Self::open(gateway, format!("Bearer {}", gateway.token()))
    }

    /// Logs in with `USER:PASSWORD`.
    pub fn user(gateway: &Gateway, pair: &str) -> Self {
        Self::open(gateway, format!("Basic {}", BASE64_STANDARD.encode(pair)))
    }

    fn open(gateway: &Gateway, login: String) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", gateway.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = ClientRequestBuilder::new(format!("ws://127.0.0.1:{}/ws", gateway.port).parse().unwrap());
        Self(tungstenite::client(request.with_header("Authorization", login), stream).unwrap().0)
    }

    pub fn say(&mut self, request: Value) {
        self.0.send(Message::Text(request.to_string().into())).unwrap();
    }

    /// The next reply; null once the gateway has hung up.
    pub fn hear(&mut self) -> Value {
        loop {
            match self.0.read() {
                Ok(Message::Text(text)) => return serde_json::from_str(&text).unwrap(),
                Ok(_) => {}
                Err(tungstenite::Error::Io(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    panic!("no reply")
                }
                Err(_) => return Value::Null,
            }
        }
    }

    pub fn close(mut self) {
        self.0.close(None).unwrap();
        while self.0.read().is_ok() {}
    }

    pub fn ask(&mut self, request: Value) -> Value {
        self.say(request);
        self.hear()
    }

    /// Reads replies until they have held at least `count` messages.
    pub fn messages(&mut self, count: usize) -> Vec<Value> {
        let mut messages = Vec::new();
        while messages.len() < count {
            let reply = self.hear();
            messages.extend(reply["messages"].as_array().unwrap_or_else(|| panic!("{reply}")).iter().cloned());
        }
        messages
    }
}
