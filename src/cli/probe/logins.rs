//! Spends at most one login on a wrong password, however many hosts and connections share it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::amqp::dial::{DialError, Dialled, Failure, Step, dial};
use crate::cli::Client;
use crate::config::{Connection, Endpoint};
use crate::login::RefusedPasswords;
use crate::secret::Login;

const GATEWAY_PATIENCE: Duration = Duration::from_secs(5);

pub struct Logins {
    /// By user name, since clusters may share an account through a directory.
    histories: parking_lot::Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<History>>>>,
    /// The gateway that runs on the same file, which knows what has been refused before.
    gateway: Option<Client>,
}

#[derive(Default)]
struct History {
    accepted: Vec<Login>,
    refused: Vec<(Login, String, Endpoint)>,
    refused_to_gateway: Option<RefusedPasswords>,
}

pub enum Setback {
    Failed(DialError),
    /// Not tried, since this connection has had the same password refused.
    Withheld(String),
    /// Not tried, since the running gateway has.
    RefusedToGateway,
}

impl Logins {
    pub fn new(gateway: Option<Client>) -> Self {
        Self { histories: Default::default(), gateway }
    }

    /// None if there is no gateway, or it does not say.
    async fn ask_gateway(&self, username: &str) -> Option<RefusedPasswords> {
        let path = ["api", "refusals", username];
        tokio::time::timeout(GATEWAY_PATIENCE, self.gateway.as_ref()?.get(&path)).await.ok()?.ok()
    }

    /// Dials, after all earlier dials for the same user have ended.
    pub async fn dial(
        &self,
        settings: &Connection,
        endpoint: &Endpoint,
        login: Option<&Login>,
    ) -> Result<Dialled, Setback> {
        let Some(login) = login else { return dial(settings, endpoint, None).await.map_err(Setback::Failed) };
        let history = self.histories.lock().entry(login.username.clone()).or_default().clone();
        let mut history = history.lock().await;
        if history.refused_to_gateway.is_none() {
            history.refused_to_gateway = Some(self.ask_gateway(&login.username).await.unwrap_or_default());
        }
        if let Some(refused) = &history.refused_to_gateway
            && refused.has(&settings.name, login).await
        {
            return Err(Setback::RefusedToGateway);
        }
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
