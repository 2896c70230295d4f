//! SIGINT and SIGTERM.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Fires at the first signal, which asks for an orderly stop. A second ends the process at once.
pub fn stop_token() -> std::io::Result<CancellationToken> {
    let (mut interrupts, mut terminations) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let stop = token.clone();
    tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = interrupts.recv() => {}, _ = terminations.recv() => {} };
        next().await;
        stop.cancel();
        // `timeout` and some service managers signal both the process and its group.
        _ = tokio::time::timeout(std::time::Duration::from_millis(500), async {
            loop {
                next().await
            }
        })
        .await;
        next().await;
        std::process::exit(1);
    });
    Ok(token)
}

/// Fires `stop` after this long.
pub fn stop_after(duration: std::time::Duration, stop: &CancellationToken) {
    let stop = stop.clone();
    tokio::spawn(async move {
        tokio::time::sleep(duration).await;
        stop.cancel();
    });
}
