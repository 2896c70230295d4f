//! Spends at most one login on a wrong password, however many hosts and connections share it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::amqp::dial::{DialError, Dialled, Failure, Step, dial};
use crate::config::{Connection, Endpoint};
use crate::secret::Login;

/// By user name, since clusters may share an account through a directory.
#[derive(Default)]
pub struct Logins(parking_lot::Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<History>>>>);

#[derive(Default)]
struct History {
    accepted: Vec<Login>,
    refused: Vec<(Login, String, Endpoint)>,
}

pub enum Setback {
    Failed(DialError),
    /// Not tried, since this connection has had the same password refused.
    Withheld(String),
}

impl Logins {
    /// Dials, after all earlier dials for the same user have ended.
    pub async fn dial(
        &self,
        settings: &Connection,
        endpoint: &Endpoint,
        login: Option<&Login>,
    ) -> Result<Dialled, Setback> {
        let Some(login) = login else { return dial(settings, endpoint, None).await.map_err(Setback::Failed) };
        let history = self.0.lock().entry(login.username.clone()).or_default().clone();
        let mut history = history.lock().await;
        // A password that works elsewhere is wrong only on the cluster that refused it.
        let works_elsewhere = history.accepted.contains(login);
        let bars = |(refused, connection, host): &&(Login, String, Endpoint)| {
            refused == login && (!works_elsewhere || *connection == settings.name || host == endpoint)
        };
        if let Some((_, connection, _)) = history.refused.iter().find(bars) {
            return Err(Setback::Withheld(connection.clone()));
        }
        let result = dial(settings, endpoint, Some(login)).await;
        match &result {
            Ok(_) => history.accepted.push(login.clone()),
            Err(error) if error.failure == Failure::Other && error.step < Step::Login => {}
            // A login that times out, or an open that is turned down, may count against the account too.
            Err(_) => history.refused.push((login.clone(), settings.name.clone(), endpoint.clone())),
        }
        result.map_err(Setback::Failed)
    }
}
