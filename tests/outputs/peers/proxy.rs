//! A network between tapline and a server, which a test can break.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite, copy, copy_bidirectional, sink};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Certificate, RUNTIME};

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Up,
    /// Connections end at once.
    Down,
    /// Requests arrive, and no reply does.
    Mute,
}

pub struct Proxy {
    pub port: u16,
    state: watch::Sender<Network>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn to(server: u16) -> Self {
        Self::start(server, None)
    }

    /// It speaks TLS for the server.
    pub fn secure(server: u16, certificate: &Certificate) -> Self {
        Self::start(server, Some(certificate.acceptor(None)))
    }

    fn start(server: u16, tls: Option<TlsAcceptor>) -> Self {
        let ((listener, port), (state, states)) = (super::listen(), watch::channel(Network::Up));
        let task = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (tls, states) = (tls.clone(), states.clone());
                tokio::spawn(async move {
                    client.set_nodelay(true)?;
                    match tls {
                        Some(tls) => carry(tls.accept(client).await?, server, states).await,
                        None => carry(client, server, states).await,
                    }
                });
            }
        });
        Self { port, state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, network: Network) {
        self.state.send_replace(network);
    }
}

async fn carry(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    server: u16,
    mut states: watch::Receiver<Network>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
    server.set_nodelay(true)?;
    let is_mute = tokio::select! {
        biased;
        state = states.wait_for(|state| *state != Network::Up) => state.is_ok_and(|state| *state == Network::Mute),
        _ = copy_bidirectional(&mut client, &mut server) => false,
    };
    if is_mute {
        // It stays mute for good, so only tapline's own timeout ends it.
        let ((mut replies, mut requests), mut nowhere) = (server.split(), sink());
        tokio::select! {
            _ = copy(&mut client, &mut requests) => {}
            _ = copy(&mut replies, &mut nowhere) => {}
        }
    }
    Ok(())
}
