//! A way to one NATS node that can be cut, as a network can.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::nats::Node;

pub struct Relay {
    port: u16,
    is_cut: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(node: &Node) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), node.port);
        let (port, (is_cut, cuts)) = (listener.local_addr().unwrap().port(), watch::channel(false));
        let task = tokio::spawn(async move {
            let mut links = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let mut cuts = cuts.clone();
                links.spawn(async move {
                    let mut far = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
                    tokio::select! {
                        biased;
                        _ = cuts.wait_for(|&is_cut| is_cut) => {}
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
                    }
                    // Silence, with the sockets open.
                    _ = cuts.wait_for(|&is_cut| !is_cut).await;
                });
            }
        });
        Self { port, is_cut, _task: AbortOnDropHandle::new(task) }
    }

    pub fn keys(&self) -> String {
        format!("kind = \"nats\"\nservers = \"127.0.0.1:{}\"\n", self.port)
    }

    pub fn cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}
