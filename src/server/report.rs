//! `/healthz`, `/readyz` and `/api/status`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Admin, Params, Server};
use crate::fabric::Span;
use crate::fabric::group::GroupReport;
use crate::status::{ConnectionReport, Health, PartReport, label};

/// A report leaves out what a struggling fabric cannot tell it this soon.
const FABRIC_PATIENCE: Duration = Duration::from_secs(3);

/// The same, for a fabric that is known to be at fault. A full one still answers, and a lost one would not.
const FAULTY_FABRIC_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Serialize, Deserialize)]
pub struct HealthReport {
    /// `ok` or `degraded`.
    pub status: String,
    pub parts: Vec<Health>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FabricReport {
    pub kind: String,
    pub fault: Option<String>,
    pub max_bytes: u64,
    pub retained: Option<Span>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StatusReport {
    pub status: String,
    pub version: String,
    pub fabric: FabricReport,
    pub connections: Vec<ConnectionReport>,
    pub groups: Vec<GroupReport>,
    /// Outputs and channels.
    pub parts: Vec<PartReport>,
}

impl Server {
    fn connections(&self) -> Vec<ConnectionReport> {
        self.context.status.connections().iter().map(|connection| connection.report()).collect()
    }

    fn fabric_fault(&self) -> Option<String> {
        self.context.fabric.fault().borrow().as_ref().map(ToString::to_string)
    }

    /// The fabric comes first.
    fn health(&self, connections: &[ConnectionReport]) -> HealthReport {
        let (kind, name, fault) = ("fabric".into(), label(self.config().fabric.kind), self.fabric_fault());
        let mut parts = vec![PartReport { kind, name, fault, ..PartReport::default() }.health()];
        parts.extend(connections.iter().flat_map(ConnectionReport::health));
        parts.extend(self.context.status.parts().iter().map(PartReport::health));
        HealthReport { status: if parts.iter().all(|part| part.ok) { "ok" } else { "degraded" }.into(), parts }
    }

    pub(super) async fn status(&self) -> StatusReport {
        let (fabric, settings) = (&self.context.fabric, &self.config().fabric);
        let patience = if self.fabric_fault().is_some() { FAULTY_FABRIC_PATIENCE } else { FABRIC_PATIENCE };
        let (retained, groups, holders) = tokio::join!(
            tokio::time::timeout(patience, fabric.span()),
            tokio::time::timeout(patience, self.context.groups.list()),
            tokio::time::timeout(patience, fabric.holders()),
        );
        let (mut connections, mut holders) = (self.connections(), holders.unwrap_or_default());
        connections.iter_mut().for_each(|report| report.holder = holders.remove(&crate::source::key(&report.name)));
        let retained = retained.ok().and_then(Result::ok);
        StatusReport {
            status: self.health(&connections).status,
            version: env!("CARGO_PKG_VERSION").into(),
            fabric: FabricReport {
                kind: label(settings.kind),
                fault: self.fabric_fault(),
                max_bytes: settings.max_size.0,
                retained,
            },
            connections,
            groups: groups.ok().and_then(Result::ok).unwrap_or_default(),
            parts: self.context.status.parts(),
        }
    }
}

pub(super) async fn healthz(State(server): State<Arc<Server>>) -> Json<HealthReport> {
    Json(server.health(&server.connections()))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scope {
    All,
}

#[derive(Deserialize)]
pub(super) struct Readiness {
    scope: Option<Scope>,
}

pub(super) async fn readyz(
    State(server): State<Arc<Server>>,
    Params(query): Params<Readiness>,
) -> (StatusCode, Json<HealthReport>) {
    let connections = server.connections();
    let health = server.health(&connections);
    let is_ready = health.parts[0].ok && (query.scope.is_none() || connections.iter().all(ConnectionReport::is_ready));
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

pub(super) async fn status(State(server): State<Arc<Server>>, _: Admin) -> Json<StatusReport> {
    Json(server.status().await)
}
