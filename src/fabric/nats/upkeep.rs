//! Keeps the stream and the bucket in being and in shape, and finds out whether they work.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::session::{Answer, Session, code};
use super::stream::{self, MOST_SUBJECTS, Stream};
use super::{Settings, Shared, Source, View};
use crate::config::WhenFull;
use crate::fabric::{Unavailable, group};
use crate::store::Memory;

const ROUND: Duration = Duration::from_secs(1);

/// How long a stream must be behind what was seen before it is believed. A new leader may still be catching up.
const DOUBT: Duration = Duration::from_secs(5);

/// The highest `next` that any gateway has seen.
const MARK: &str = "fabric.next";

#[derive(Default)]
struct Upkeep {
    /// The settings that the stream's limits were last brought into line with.
    conformed_to: Option<Arc<Settings>>,
    /// Since when the stream has been missing, or behind the mark.
    amiss_since: Option<Instant>,
    /// Whether the last survey worked.
    was_well: bool,
}

impl Shared {
    pub(super) async fn keep_up(&self) {
        let (mut upkeep, mut link, mut settings) =
            (Upkeep::default(), self.link.0.subscribe(), self.settings.subscribe());
        loop {
            let view = self.survey(&mut upkeep).await.map(Arc::new);
            upkeep.was_well = view.is_ok();
            self.view.send_replace(Some(view.clone()));
            self.report(Source::Stream, view.err());
            self.review_unfinished();
            tokio::select! {
                () = tokio::time::sleep(ROUND) => {}
                _ = link.changed() => {}
                _ = settings.changed() => {}
            }
        }
    }

    async fn survey(&self, upkeep: &mut Upkeep) -> Result<View, Unavailable> {
        let (session, settings) = (self.link.session().await?, self.settings());
        let bucket = match describe(&session, &self.bucket.stream).await? {
            Some(bucket) => bucket,
            None => create(&session, &settings, self.bucket.blueprint()).await?,
        };
        self.bucket.is_being_refilled(&bucket);
        // Positions are read first, so that the stream cannot be behind them just by being read earlier.
        if !upkeep.was_well {
            self.note_next(group::foremost(self.bucket.list(group::PREFIX).await?.iter().map(|(_, entry)| entry)));
        }
        let mark = self.raise_mark().await?;
        let mut stream = match describe(&session, &self.name).await? {
            Some(stream) => stream,
            None => self.make_stream(&session, upkeep, mark).await?,
        };
        if let Some(flaw) = stream.flaw() {
            return Err(Unavailable(format!("the NATS stream {} {flaw}; name another in fabric.stream", self.name)));
        }
        if stream.span().next < mark {
            if upkeep.amiss_since.get_or_insert_with(Instant::now).elapsed() < DOUBT {
                return Err(Unavailable(format!(
                    "the NATS stream {} is behind where it was; waiting for it",
                    self.name
                )));
            }
            let lost = mark - stream.span().next;
            tracing::error!(stream = self.name, lost, "NATS has lost messages; some others will be delivered again");
            stream = update(&session, &stream.with_offset(stream.offset() + lost)).await??;
        }
        upkeep.amiss_since = None;
        for subject in &settings.subjects {
            if !stream.covers(subject) {
                stream = self.add_subject(&session, subject).await?.map_err(Unavailable)?;
            }
        }
        if upkeep.conformed_to.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &settings)) {
            upkeep.conformed_to = self.conform(&session, &settings, &mut stream, &bucket).await?.then_some(settings);
        }
        self.note_next(stream.span().next);
        // The leases find out whether the bucket takes writes.
        _ = self.bucket.compact(&session, &bucket).await;
        Ok(View { offset: stream.offset(), session, stream })
    }

    /// Shares the highest sequence number that this gateway has seen, and returns the highest that any has.
    async fn raise_mark(&self) -> Result<u64, Unavailable> {
        let (entry, seen) = (self.bucket.get(MARK).await?, self.seen_next.load(Ordering::Relaxed));
        let (mark, revision) = entry.map_or((1, 0), |entry| (entry.parse().unwrap_or(1), entry.revision));
        if seen > mark {
            // It may fail when the server's storage is full, and trimming, which is the cure, comes after.
            _ = self.bucket.put(MARK, seen.to_string().into(), Some(revision)).await;
        }
        Ok(mark.max(seen))
    }

    async fn make_stream(&self, session: &Session, upkeep: &mut Upkeep, mark: u64) -> Result<Stream, Unavailable> {
        // The wait lets every gateway notice, and raise the mark.
        if mark > 1 && upkeep.amiss_since.get_or_insert_with(Instant::now).elapsed() < 2 * ROUND {
            return Err(Unavailable(format!("the NATS stream {} is missing; it is being made again", self.name)));
        }
        let (settings, offset) = (self.settings(), mark - 1);
        if offset > 0 {
            tracing::error!(stream = self.name, "the NATS stream is gone, with its messages; making it again");
        }
        create(session, &settings, stream::blueprint(&settings.fabric, &settings.subjects, offset)).await
    }

    /// The stream once it has `subject`, or why it can never have it.
    pub(super) async fn add_subject(
        &self,
        session: &Session,
        subject: &str,
    ) -> Result<Result<Stream, String>, Unavailable> {
        let _turn = self.changing.lock().await;
        let stream = self.stream(session).await?;
        let refused = |reason| Ok(Err(format!("the NATS stream {} cannot take {subject}: {reason}", self.name)));
        if stream.covers(subject) {
            return Ok(Ok(stream));
        }
        if stream.subjects().count() >= MOST_SUBJECTS {
            return refused(format!("it has {MOST_SUBJECTS} subjects, which is the limit; use fewer first tokens"));
        }
        match update(session, &stream.with_subject(subject)).await? {
            Err(refusal) if matches!(refusal.code, code::SUBJECTS_OVERLAP | code::INVALID_STREAM) => {
                refused(Unavailable::from(refusal).0)
            }
            answer => Ok(Ok(answer?)),
        }
    }

    /// Applies the file's settings where that removes nothing. Returns whether there is no more to do.
    async fn conform(
        &self,
        session: &Session,
        settings: &Settings,
        stream: &mut Stream,
        bucket: &Stream,
    ) -> Result<bool, Unavailable> {
        let _turn = self.changing.lock().await;
        *stream = self.stream(session).await?;
        let (config, is_whole) = stream.conformed(&settings.fabric);
        adjust(session, stream, config).await?;
        let replicas = |of: &Stream| {
            let (mut config, now) = (of.config.clone(), of.limit("num_replicas").unwrap_or(1));
            let usual = if nodes(session, settings) >= 3 { now.max(3) } else { now };
            config["num_replicas"] = settings.fabric.replicas.map_or(usual, u64::from).into();
            config
        };
        adjust(session, &mut bucket.clone(), replicas(bucket)).await?;
        if stream.is_managed() {
            adjust(session, stream, replicas(stream)).await?;
        } else {
            tracing::warn!(stream = self.name, "tapline did not make this NATS stream, so it keeps its own limits");
        }
        let hazards = stream.hazards();
        if is_whole && settings.fabric.when_full == WhenFull::Block && !hazards.is_empty() {
            tracing::warn!(stream = self.name, ?hazards, "by these settings NATS may remove what a group still needs");
        }
        Ok(is_whole)
    }
}

/// How many nodes the cluster is known to have.
fn nodes(session: &Session, settings: &Settings) -> usize {
    let server = session.client.server_info();
    server.cluster.map_or(1, |_| server.connect_urls.len().max(settings.fabric.servers.len()))
}

pub async fn describe(session: &Session, name: &str) -> Result<Option<Stream>, Unavailable> {
    match session.api::<Stream>("STREAM.INFO", name, &json!({})).await? {
        Ok(stream) if stream.has_leader() => Ok(Some(stream)),
        Ok(_) => Err(Unavailable(format!("the NATS stream {name} has no leader; most of its nodes must be running"))),
        Err(refusal) if refusal.code == code::NO_STREAM => Ok(None),
        Err(refusal) => Err(refusal.into()),
    }
}

async fn submit(session: &Session, call: &str, config: &Value) -> Answer<Stream> {
    session.api(call, config["name"].as_str().unwrap_or_default(), config).await
}

async fn update(session: &Session, config: &Value) -> Answer<Stream> {
    submit(session, "STREAM.UPDATE", config).await
}

/// An update that the fabric can work without.
async fn adjust(session: &Session, stream: &mut Stream, config: Value) -> Result<(), Unavailable> {
    if config != stream.config {
        match update(session, &config).await? {
            Ok(updated) => stream.config = updated.config,
            Err(refusal) => {
                tracing::warn!(stream = %config["name"], reason = %Unavailable::from(refusal), "a change was refused");
            }
        }
    }
    Ok(())
}

async fn create(session: &Session, settings: &Settings, mut config: Value) -> Result<Stream, Unavailable> {
    let is_clustered = session.client.server_info().cluster.is_some();
    config["num_replicas"] = settings.fabric.replicas.unwrap_or(if is_clustered { 3 } else { 1 }).into();
    let mut answer = submit(session, "STREAM.CREATE", &config).await?;
    // A lone leaf node names a cluster too.
    let lacks_nodes = answer
        .as_ref()
        .is_err_and(|refusal| matches!(refusal.code, code::NO_PEERS | code::NO_RESOURCES | code::NOT_CLUSTERED));
    if lacks_nodes && settings.fabric.replicas.is_none() && nodes(session, settings) < 3 {
        config["num_replicas"] = 1.into();
        answer = submit(session, "STREAM.CREATE", &config).await?;
    }
    let name = config["name"].as_str().unwrap_or_default();
    let stream =
        answer.map_err(|refusal| Unavailable(format!("cannot make {name}. {}", Unavailable::from(refusal))))?;
    tracing::info!(stream = name, replicas = %config["num_replicas"], "made a NATS stream");
    Ok(stream)
}
