//! The far side of each kind of output.

pub mod mock;
pub mod opensearch;
pub mod proxy;

use tokio::net::TcpListener;

use crate::support::RUNTIME;

/// A listener on a port of its own.
fn listen() -> (TcpListener, u16) {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}
