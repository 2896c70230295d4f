//! One round of tries over a connection's hosts, and the way back to the first.

use super::Shared;
use crate::amqp::dial::Dialled;
use crate::login::Denied;
use crate::status::ConnectionState;

/// Tries each host once, from `first_host` on. Returns the one that answered and its connection, or why none did.
/// After a refused login it waits until the account may be tried again.
pub async fn dial(shared: &Shared, first_host: usize) -> Result<(usize, Dialled), String> {
    let Shared { settings, logins, status, .. } = shared;
    let hosts = settings.endpoints.len();
    'round: loop {
        let report = |reason| status.set(ConnectionState::LoginRefused, Some(reason), Some("error"));
        logins.wait_until_allowed(settings, report).await?;
        let mut reasons = Vec::new();
        for host in (0..hosts).map(|turn| (first_host + turn) % hosts) {
            match logins.dial(settings, &settings.endpoints[host]).await {
                Ok(dialled) => return Ok((host, dialled)),
                // The hosts share their accounts, so the others are not tried.
                Err(Denied::Held) => continue 'round,
                Err(Denied::Failed(reason)) => reasons.push(reason),
            }
        }
        return Err(reasons.join("; "));
    }
}

/// Returns once the connection, which is on `host`, should go back to its first host.
pub async fn first_host_is_back(shared: &Shared, host: usize) {
    let Shared { settings, logins, .. } = shared;
    let Some(interval) = settings.failback_interval.filter(|_| host > 0) else { return std::future::pending().await };
    let visitor = settings.as_visitor();
    loop {
        tokio::time::sleep(interval.0).await;
        if let Ok(dialled) = logins.dial(&visitor, &settings.endpoints[0]).await {
            return dialled.close().await;
        }
    }
}
