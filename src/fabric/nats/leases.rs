//! Leases. Each gateway writes itself into the roster every second by compare-and-set, and strikes out those that
//! have stopped doing so. Every wait is measured on the gateway's own steady clock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::roster::{Gateway, Roster};
use super::{Shared, Source};
use crate::fabric::{Lease, Unavailable};
use crate::message::Id;
use crate::store::Memory;

const KEY: &str = "fabric.leases";

const BEAT: Duration = Duration::from_secs(1);

/// How often a gateway that waits for a lease looks.
const GLANCE: Duration = Duration::from_millis(200);

/// No lease is left or handed to a gateway that has been silent for this long.
const QUIET: Duration = Duration::from_secs(3);

/// A gateway that could not write for this long lets go, well before the others count it as dead.
const LET_GO: Duration = Duration::from_secs(8);
const DEAD: Duration = Duration::from_secs(10);

pub type Want = (String, oneshot::Sender<Lease>);

struct Held {
    revoked: CancellationToken,
    dropped: CancellationToken,
}

/// Another gateway's last beat, and when this one first saw it.
struct Sighting {
    beat: u64,
    at: Instant,
    has_beaten: bool,
}

pub struct Leases {
    shared: Arc<Shared>,
    run: String,
    home: String,
    waiting: Vec<Want>,
    held: BTreeMap<String, Held>,
    /// The other gateways, as last read.
    others: Roster,
    sightings: HashMap<String, Sighting>,
    has_written: bool,
    /// When the last write that worked was begun.
    written_at: Instant,
}

impl Leases {
    pub fn new(shared: Arc<Shared>, home: String) -> Self {
        Self {
            shared,
            run: Id::unique().to_string(),
            home,
            waiting: Vec::new(),
            held: BTreeMap::new(),
            others: Roster::default(),
            sightings: HashMap::new(),
            has_written: false,
            written_at: Instant::now(),
        }
    }

    /// Serves `wants` until `closing`, and then leaves the roster.
    pub async fn keep(mut self, mut wants: mpsc::UnboundedReceiver<Want>, closing: CancellationToken) {
        closing.run_until_cancelled(self.serve(&mut wants)).await;
        self.held.values().for_each(|held| held.revoked.cancel());
        if self.has_written {
            while self.leave().await == Ok(false) {}
        }
    }

    async fn serve(&mut self, wants: &mut mpsc::UnboundedReceiver<Want>) {
        _ = self.shared.view().await;
        loop {
            self.waiting.extend(std::iter::from_fn(|| wants.try_recv().ok()));
            // With no other gateway to take over, letting go would only drop a good connection.
            let contested = self.held.iter().filter(|(name, _)| self.others.is_wanted(name));
            let contested: Vec<_> = contested.map(|(name, held)| (name.clone(), held.revoked.clone())).collect();
            let deadline = self.written_at + LET_GO;
            let watchdog = async {
                tokio::time::sleep_until(deadline).await;
                contested.iter().for_each(|(name, revoked)| revoke(name, revoked, "NATS has been out of reach"));
                std::future::pending().await
            };
            let result = tokio::select! { biased; result = watchdog => result, result = self.round() => result };
            let pause = match &result {
                Ok(false) => GLANCE.mul_f64(fastrand::f64() / 10.0),
                Ok(true) if self.waiting.is_empty() => BEAT,
                _ => GLANCE,
            };
            self.shared.report(Source::Bucket, result.err());
            let mut drops: FuturesUnordered<_> = self.held.values().map(|held| held.dropped.cancelled()).collect();
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                Some(want) = wants.recv() => self.waiting.push(want),
                Some(()) = drops.next() => {}
            }
        }
    }

    /// Reads the roster into `others`, and returns this gateway's own entry and the revision.
    async fn read(&mut self) -> Result<(Option<Gateway>, u64), Unavailable> {
        // If the record is lost, those who were in it may still be running what they held.
        let Some(entry) = self.shared.bucket.get(KEY).await? else { return Ok((None, 0)) };
        self.others = entry.parse().unwrap_or_default();
        Ok((self.others.0.remove(&self.run), entry.revision))
    }

    async fn write(&self, roster: &Roster, revision: u64) -> Result<bool, Unavailable> {
        let json = serde_json::to_vec(roster).map_err(Unavailable::because)?;
        Ok(self.shared.bucket.put(KEY, json.into(), Some(revision)).await?.is_some())
    }

    async fn leave(&mut self) -> Result<bool, Unavailable> {
        let (_, revision) = self.read().await?;
        self.write(&self.others, revision).await
    }

    /// Takes out the gateways that are dead, and an earlier run of this one, which cannot be alive.
    fn strike_out(&mut self) {
        self.sightings.retain(|run, _| self.others.0.contains_key(run));
        self.others.0.retain(|run, gateway| {
            let fresh = |has_beaten| Sighting { beat: gateway.beat, at: Instant::now(), has_beaten };
            let sighting = self.sightings.entry(run.clone()).or_insert_with(|| fresh(false));
            if sighting.beat != gateway.beat {
                *sighting = fresh(true);
            }
            let is_earlier_run = gateway.home == self.home && !sighting.has_beaten && !self.has_written;
            sighting.at.elapsed() < DEAD && !is_earlier_run
        });
    }

    /// Returns `false` if another gateway wrote first.
    async fn round(&mut self) -> Result<bool, Unavailable> {
        let (stored, revision) = self.read().await?;
        self.strike_out();
        self.waiting.retain(|(_, reply)| !reply.is_closed());
        self.held.retain(|_, held| !held.dropped.is_cancelled());
        for (name, held) in self.held.iter().filter(|(name, _)| self.others.is_held(name)) {
            revoke(name, &held.revoked, "another gateway has taken over");
        }
        let mut me = Gateway {
            name: self.shared.settings().gateway.clone(),
            home: self.home.clone(),
            beat: stored.as_ref().map_or_else(|| fastrand::u32(..).into(), |stored| stored.beat),
            wants: self
                .waiting
                .iter()
                .map(|(name, _)| name)
                .filter(|name| !self.held.contains_key(*name))
                .cloned()
                .collect(),
            holds: self.held.keys().filter(|name| !self.others.is_held(name)).cloned().collect(),
        };
        let sighting = |run: &str| self.sightings.get(run).filter(|sighting| sighting.at.elapsed() < QUIET);
        let claimed = self.others.claim(&mut me, |run| sighting(run).is_some());
        if self.held.values().all(|held| !held.revoked.is_cancelled())
            && let Some(name) = self.others.surplus(&me, |run| sighting(run).is_some_and(|seen| seen.has_beaten))
            && let Some(held) = self.held.get(name)
        {
            revoke(name, &held.revoked, "another gateway has less to do");
        }
        let is_due = stored.as_ref() != Some(&me) || self.written_at.elapsed() >= BEAT;
        let (mut roster, begun) = (self.others.clone(), Instant::now());
        roster.0.insert(self.run.clone(), Gateway { beat: me.beat + 1, ..me });
        if is_due {
            if !self.write(&roster, revision).await? {
                return Ok(false);
            }
            (self.has_written, self.written_at) = (true, begun);
        }
        *self.shared.holders.lock() = roster.holders();
        // A write that was confirmed after a long stall proves nothing.
        if self.written_at.elapsed() < LET_GO {
            claimed.into_iter().for_each(|name| self.grant(name));
        }
        Ok(true)
    }

    fn grant(&mut self, name: String) {
        let Some(place) = self.waiting.iter().position(|(wanted, _)| *wanted == name) else { return };
        let (revoked, dropped) = (CancellationToken::new(), CancellationToken::new());
        _ = self
            .waiting
            .remove(place)
            .1
            .send(Lease { revoked: revoked.clone(), guard: Some(dropped.clone().drop_guard()) });
        tracing::info!(lease = name, "this gateway holds a lease");
        self.held.insert(name, Held { revoked, dropped });
    }
}

fn revoke(name: &str, revoked: &CancellationToken, reason: &str) {
    if !revoked.is_cancelled() {
        tracing::info!(lease = name, reason, "this gateway gives up a lease");
        revoked.cancel();
    }
}
