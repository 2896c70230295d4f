//! The far side of each kind of output.

pub mod mock;
pub mod opensearch;
pub mod proxy;
pub mod rabbitmq;
mod service;

use std::sync::atomic::{AtomicU32, Ordering};

use reqwest::Method;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::support::gateway::send;
use crate::support::{PATIENCE, RUNTIME};

/// A name that no other test uses on a shared server.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The reply to a JSON request, if it was a success.
fn call(method: Method, url: &str, body: Value) -> Option<Value> {
    let tls = tapline::tls::client_config(&Default::default()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls).timeout(PATIENCE);
    let request = client.build().unwrap().request(method, url);
    let (status, text) = send(if body.is_null() { request } else { request.json(&body) });
    (200..300).contains(&status).then(|| serde_json::from_str(&text).unwrap_or_default())
}

/// A listener on a port of its own.
fn listen() -> (TcpListener, u16) {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}
