//! A logged-in user, what it may do, and the audit log. A handler that takes a [`Caller`] needs a login.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use tokio::sync::OwnedSemaphorePermit;

use super::accounts::{Account, Proof};
use super::listener::Peer;
use super::{Refusal, Server};
use crate::channel::TOPICS;
use crate::channel::mirror::Cursor;
use crate::config::Access;
use crate::topic::Pattern;

#[derive(Clone)]
pub struct Caller {
    pub account: Arc<Account>,
    address: IpAddr,
    /// Keeps an upgraded connection counted.
    _peer: Arc<Peer>,
}

/// A [`Caller`] who is an admin.
pub struct Admin(pub Caller);

impl Caller {
    pub fn name(&self) -> &str {
        &self.account.user.name
    }

    /// Records something that the user has done.
    pub fn audit(&self, action: &str) {
        tracing::info!(target: "tapline::audit", user = self.name(), address = %self.address, action, "audit");
    }

    /// Records a refusal, and passes it on.
    pub fn refuse(&self, refusal: Refusal) -> Refusal {
        audit_refusal(self.name(), self.address, &refusal);
        refusal
    }

    /// Refuses unless the user is an admin or `is_allowed`. `what` follows "may not".
    pub fn require(&self, is_allowed: bool, what: impl std::fmt::Display) -> Result<(), Refusal> {
        if is_allowed || self.account.user.admin {
            return Ok(());
        }
        Err(self.refuse(Refusal::new(StatusCode::FORBIDDEN, format!("the user {:?} may not {what}", self.name()))))
    }

    pub fn require_read(&self, pattern: &Pattern) -> Result<(), Refusal> {
        // A channel's topic and its mirror addresses come with the channel, and the latter only with it.
        if let Some((channel, _)) = Cursor::of(pattern) {
            return self.require(self.has(Access::Read, &channel), format_args!("read the channel {channel:?}"));
        }
        let is_covered = self.account.user.read.iter().any(|grant| grant.covers(pattern))
            || pattern
                .to_string()
                .strip_prefix(TOPICS)
                .is_some_and(|name| !name.contains(['*', '>']) && self.has(Access::Read, name));
        self.require(is_covered, format_args!("read all of {pattern}"))
    }

    pub fn has(&self, access: Access, channel: &str) -> bool {
        self.account.user.admin || self.account.user.channels.get(channel).is_some_and(|granted| *granted >= access)
    }

    /// Counts one subscription or watch against the user's limit, until it is dropped.
    pub fn count_subscription(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.account.subscriptions.clone().try_acquire_owned().map_err(|_| {
            let reason = "this user has http.max_subscriptions open; close some";
            self.refuse(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason))
        })
    }

    pub fn require_write(&self, topic: &str) -> Result<(), Refusal> {
        let is_covered = self.account.user.write.iter().any(|grant| grant.matches(topic));
        self.require(is_covered, format_args!("publish on {topic}"))
    }
}

pub(super) fn audit_refusal(user: &str, address: IpAddr, refusal: &Refusal) {
    tracing::warn!(target: "tapline::audit", user, %address, reason = refusal.reason, "audit: refused");
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get_all(name).iter().next_back()?.to_str().ok()
}

/// A browser cannot set a header on a WebSocket, so there the proof may come as a subprotocol: `bearer.TOKEN`.
fn proof(headers: &HeaderMap) -> Option<Proof> {
    let mut offered = text(headers, header::SEC_WEBSOCKET_PROTOCOL).unwrap_or_default().split(',');
    let (scheme, value) = text(headers, header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .or_else(|| offered.find_map(|protocol| protocol.trim().split_once('.')))?;
    Proof::parse(scheme, value)
}

/// Whether a browser sent this for a page from elsewhere.
pub(super) fn is_cross_origin(headers: &HeaderMap, is_behind_proxy: bool) -> bool {
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, host)| host);
    let hosts = [text(headers, header::HOST), text(headers, "x-forwarded-host").filter(|_| is_behind_proxy)];
    !hosts.into_iter().flatten().any(|host| origin.is_some_and(|origin| origin.eq_ignore_ascii_case(host)))
}

impl FromRequestParts<Arc<Server>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refusal> {
        if let Some(caller) = parts.extensions.get::<Self>() {
            return Ok(caller.clone());
        }
        let peer = parts.extensions.get::<Arc<Peer>>().cloned().ok_or_else(|| Refusal::invalid("no peer"))?;
        let (config, proof) = (server.config(), proof(&parts.headers));
        let forwarded = text(&parts.headers, "x-forwarded-for").filter(|_| config.http.behind_proxy);
        let address = forwarded.and_then(|list| list.rsplit(',').next()?.trim().parse().ok()).unwrap_or(peer.address);
        let is_private = peer.address.is_loopback() || config.http.tls.is_some() || config.http.behind_proxy;
        let account = match &proof {
            None => Err(Refusal::new(StatusCode::UNAUTHORIZED, "this needs a login: the admin token, or HTTP Basic")),
            Some(_) if !is_private => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "a login from another machine needs http.tls or http.behind_proxy",
            )),
            Some(proof) => server.accounts.log_in(address, proof),
        };
        let account =
            account.inspect_err(|why| audit_refusal(&server.accounts.known_name(proof.as_ref()), address, why))?;
        let login = crate::message::Id::of(format!("{address} {}", account.user.name).as_bytes()).0 as u64;
        let is_new = peer.last_login.swap(login, Ordering::Relaxed) != login;
        let caller = Self { account, address, _peer: peer };
        if is_new {
            caller.audit("login");
        }
        parts.extensions.insert(caller.clone());
        Ok(caller)
    }
}

impl FromRequestParts<Arc<Server>> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refusal> {
        let caller = Caller::from_request_parts(parts, server).await?;
        caller.require(false, format_args!("use {}, which is for admins", parts.uri.path())).map(|()| Self(caller))
    }
}
