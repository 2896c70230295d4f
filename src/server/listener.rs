//! Accepts connections, with or without TLS, within the limit on how many.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::sign::SingleCertAndKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::Server;
use crate::config::{Http, read_identity};

/// How long a client has for its TLS handshake, and for each request's head.
const PATIENCE: Duration = Duration::from_secs(15);

/// Beyond `max_connections`, this many more are let in, to be told so or to ask for health.
const SPARE_CONNECTIONS: usize = 100;

/// One client connection.
pub struct Peer {
    pub address: IpAddr,
    pub is_over_limit: bool,
    /// Stands for who last logged in on it, so that a client that polls is one audit line.
    pub last_login: AtomicU64,
    _counted: Arc<()>,
}

pub fn acceptor(http: &Http) -> Result<Option<TlsAcceptor>, String> {
    let Some((cert, key)) = http.tls.as_ref().and_then(|tls| tls.cert_file.as_ref().zip(tls.key_file.as_ref())) else {
        return Ok(None);
    };
    let builder = rustls::ServerConfig::builder_with_provider(crate::tls::CRYPTO.clone());
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?.with_no_client_auth();
    Ok(Some(Arc::new(builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(read_identity(cert, key)?)))).into()))
}

/// Never returns.
pub async fn accept(listener: TcpListener, server: Arc<Server>, router: Router) {
    let count = Arc::new(());
    loop {
        let Ok((socket, address)) = listener.accept().await else {
            // Out of file descriptors, most likely, which retrying at once would not mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let excess = Arc::strong_count(&count).saturating_sub(server.config().http.max_connections.get());
        if excess > SPARE_CONNECTIONS {
            continue;
        }
        _ = socket.set_nodelay(true);
        let (address, last_login) = (address.ip().to_canonical(), AtomicU64::new(0));
        let peer = Peer { address, is_over_limit: excess > 0, last_login, _counted: count.clone() };
        let (router, tls) = (router.clone(), server.tls.lock().clone());
        tokio::spawn(async move {
            match tls {
                None => serve(socket, peer, router).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, tls.accept(socket)).await {
                        serve(stream, peer, router).await;
                    }
                }
            }
        });
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, peer: Peer, router: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).keep_alive(!peer.is_over_limit).max_buf_size(128 << 10);
    let service = TowerToHyperService::new(Router::new().fallback_service(router).layer(Extension(Arc::new(peer))));
    _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}
