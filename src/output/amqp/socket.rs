//! Stands between fe2o3-amqp and the network, for three reasons.
//!
//! The library flushes each frame, and here they gather into few writes. Its decoder must see only frames that are
//! known to be sound. And its task spins on a dead connection until the stream is closed, which dropping this does.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::TcpStream;
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::amqp::broker::Broker as Product;
use crate::amqp::frame::{Frame, Splitter};
use crate::amqp::types::performatives::Performative;
use crate::config::{Endpoint, Tls};
use crate::tls;

/// A broker that sends no frame for this long counts as lost.
const SILENCE: Duration = Duration::from_secs(60);

/// The library's own limit, in milliseconds. It asks for a frame in half this, and `SILENCE` runs out first.
pub const IDLE_TIMEOUT: u32 = 70_000;

/// How long the library has, once the socket has closed, to pass on the broker's last words.
const LAST_WORDS: Duration = Duration::from_millis(250);

const BUFFER: usize = 256 << 10;
const HEADER: usize = 8;

pub struct Socket {
    fault: Arc<SetOnce<String>>,
    product: Arc<SetOnce<Product>>,
    _carrier: AbortOnDropHandle<()>,
}

impl Socket {
    /// What the broker has called itself in its open, which the library keeps to itself.
    pub fn product(&self) -> Product {
        self.product.get().copied().unwrap_or_default()
    }

    /// Why it has closed, if it has.
    pub fn fault(&self) -> Option<String> {
        self.fault.get().cloned()
    }

    /// Ends, with the reason, soon after it has closed. The library leaves some calls waiting for ever then.
    pub fn lost(&self) -> impl Future<Output = String> + use<> {
        let fault = self.fault.clone();
        async move {
            let reason = format!("the connection to the broker was lost: {}", fault.wait().await);
            sleep(LAST_WORDS).await;
            reason
        }
    }
}

/// Connects, and returns the stream to give to the library.
pub async fn connect(endpoint: &Endpoint, settings: &Tls) -> Result<(Socket, DuplexStream), String> {
    let tcp = TcpStream::connect((endpoint.host(), endpoint.port())).await.map_err(|error| error.to_string())?;
    tcp.set_nodelay(true).map_err(|error| error.to_string())?;
    let ((near, far), fault) = (tokio::io::duplex(BUFFER), Arc::new(SetOnce::new()));
    let product = Arc::new(SetOnce::new());
    let carrier = if endpoint.is_secure() {
        let secure = tls::connect(settings, endpoint.host(), tcp).await?;
        tokio::spawn(carry(secure, far, fault.clone(), product.clone()))
    } else {
        tokio::spawn(carry(tcp, far, fault.clone(), product.clone()))
    };
    Ok((Socket { fault, product, _carrier: AbortOnDropHandle::new(carrier) }, near))
}

async fn carry(
    network: impl AsyncRead + AsyncWrite,
    library: DuplexStream,
    fault: Arc<SetOnce<String>>,
    product: Arc<SetOnce<Product>>,
) {
    let ((from_network, mut to_network), (from_library, mut to_library)) =
        (tokio::io::split(network), tokio::io::split(library));
    let mut from_library = BufReader::with_capacity(BUFFER, from_library);
    let result = tokio::select! {
        result = tokio::io::copy_buf(&mut from_library, &mut to_network) => result.map(drop),
        result = pass_frames(BufReader::new(from_network), &mut to_library, &product) => result,
    };
    _ = fault.set(result.map_or_else(|error| tls::explain(&error), |()| "the connection was closed".into()));
}

/// Passes on each frame once all of it has come and the frame guard has read it.
async fn pass_frames(
    mut network: impl AsyncRead + Unpin,
    library: &mut (impl AsyncWrite + Unpin),
    product: &SetOnce<Product>,
) -> io::Result<()> {
    let foreign = || io::Error::other("the server does not speak AMQP 1.0; check the port, and whether it wants TLS");
    let mut guard = Splitter::default();
    loop {
        let mut bytes = vec![0; HEADER];
        let heard = timeout(SILENCE, network.read_exact(&mut bytes)).await;
        heard.map_err(|_| io::Error::other("it has fallen silent"))??;
        guard.push(bytes.clone().into());
        if guard.next_frame().map_err(|_| foreign())?.is_none() {
            bytes.resize(bytes.as_slice().get_u32() as usize, 0);
            network.read_exact(&mut bytes[HEADER..]).await?;
            guard.push(bytes[HEADER..].to_vec().into());
            match guard.next_frame().map_err(io::Error::other)?.ok_or_else(foreign)? {
                // The guard does not read all of a transfer, and a sender is owed none.
                Frame::Transfer(..) => return Err(foreign()),
                Frame::Control(_, ref performative) if let Performative::Open(open) = &**performative => {
                    _ = product.set(Product::of(open));
                }
                _ => {}
            }
        }
        library.write_all(&bytes).await?;
    }
}
