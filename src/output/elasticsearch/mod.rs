//! `kind = "elasticsearch"`: the bulk API of Elasticsearch and OpenSearch.

mod document;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use tokio::time::Instant;

use super::destination::{Destination, Fate, Setback, decide, excerpt};
use super::http::{self, Http, Reply, Request};
use crate::config::output::ElasticsearchOutput;
use crate::fabric::Delivery;
use crate::message::wire_json::serialize;
use crate::template::Namer;
use document::Documents;

const REPLY_BYTES: usize = 32 << 20;

/// How long an index is taken to exist. One that is deleted is made with its mapping again after this.
const INDEX_MEMORY: Duration = Duration::from_secs(60);

/// Faults that come as a document's, with status 400, but lie with the server.
const SERVER_FAULTS: [&str; 2] = ["index_closed_exception", "validation_exception"];

/// The same among those of the type `illegal_argument_exception`: the limit on shards, an alias, and a pipeline.
const SERVER_REASONS: [&str; 3] = ["this action would add [", "no write index is defined", "pipeline with id ["];

pub struct Search {
    settings: ElasticsearchOutput,
    http: Http,
    /// Moves on after each request that does not succeed.
    node: usize,
    namer: Option<Namer>,
    documents: Documents,
    indices: HashMap<String, Instant>,
}

#[derive(Deserialize)]
struct Bulk {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    create: Created,
}

#[derive(Deserialize)]
struct Created {
    status: u16,
    #[serde(default)]
    error: Fault,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fault {
    r#type: String,
    reason: Option<String>,
}

impl Fault {
    fn is_the_servers(&self) -> bool {
        let says = |words: &&str| self.reason.as_ref().is_some_and(|reason| reason.contains(words));
        SERVER_FAULTS.contains(&&*self.r#type)
            || (self.r#type == "illegal_argument_exception" && SERVER_REASONS.iter().any(says))
    }
}

impl Search {
    pub fn new(settings: &ElasticsearchOutput) -> Self {
        Self {
            settings: settings.clone(),
            http: Http::new(&settings.tls),
            node: 0,
            namer: settings.index.clone().map(Namer::new),
            documents: Documents::new(&settings.fields),
            indices: HashMap::new(),
        }
    }

    fn authorization(&self) -> Result<Option<String>, String> {
        match (&self.settings.login, &self.settings.key) {
            (Some(login), _) => Ok(Some(login.read()?.authorization())),
            (_, Some(key)) => Ok(Some(format!("ApiKey {}", key.read()?.expose()))),
            _ => Ok(None),
        }
    }

    /// Sends a PUT to an index, or else a POST to the bulk API.
    async fn request(&mut self, index: Option<&str>, body: Vec<u8>) -> Result<Reply, String> {
        let node = self.node % self.settings.nodes.len().max(1);
        let mut url = self.settings.nodes.get(node).ok_or("there is no `url`")?.clone();
        _ = url.path_segments_mut().map(|mut path| _ = path.pop_if_empty().push(index.unwrap_or("_bulk")));
        let (method, content_type) = if index.is_some() {
            (Method::PUT, "application/json")
        } else {
            url.query_pairs_mut().append_pair("filter_path", "items.*.status,items.*.error.type,items.*.error.reason");
            (Method::POST, "application/x-ndjson")
        };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        if let Some(authorization) = self.authorization()? {
            headers.insert(AUTHORIZATION, http::private(&authorization)?);
        }
        // Moved on first, in case this is cancelled.
        self.node = node + 1;
        let reply = self.http.send(Request { method, url, headers, body }, REPLY_BYTES).await?;
        self.node = node + usize::from(reply.status.is_server_error());
        Ok(reply)
    }

    fn describe(&self, reply: &Reply) -> String {
        reply.describe(self.authorization().ok().flatten().as_deref())
    }

    /// Makes an index with its mapping. It may exist already, be a data stream, or not be ours to make.
    async fn ensure(&mut self, index: String) -> Result<(), Setback> {
        let reply = self.request(Some(&index), self.documents.mapping()).await?;
        if !reply.status.is_success() && !matches!(reply.status.as_u16(), 400 | 403) {
            return Err(reply.hold(self.describe(&reply)));
        }
        self.indices.insert(index, Instant::now());
        Ok(())
    }

    /// The bulk request's body, and the indices in it that may not exist.
    fn encode(&mut self, batch: &[Delivery]) -> (Vec<u8>, BTreeSet<String>) {
        self.indices.retain(|_, made| made.elapsed() < INDEX_MEMORY);
        let (mut body, mut unknown) = (Vec::new(), BTreeSet::new());
        for Delivery { message, .. } in batch {
            let fields = message.fields();
            let index = self.namer.as_mut().map(|namer| namer.name(&fields).to_lowercase()).unwrap_or_default();
            body.extend_from_slice(b"{\"create\":{\"_index\":");
            serialize(&mut body, &index);
            body.extend_from_slice(b",\"_id\":\"");
            body.extend_from_slice(&message.id.hex());
            body.extend_from_slice(b"\"}}\n");
            self.documents.write(&fields, &mut body);
            body.push(b'\n');
            unknown.extend(Some(index).filter(|index| !self.indices.contains_key(index)));
        }
        (body, unknown)
    }
}

#[async_trait]
impl Destination for Search {
    async fn send(&mut self, batch: &[Delivery], fates: &mut [Option<Fate>]) -> Result<(), Setback> {
        let (body, unknown) = self.encode(batch);
        for index in unknown {
            self.ensure(index).await?;
        }
        let reply = self.request(None, body).await?;
        if reply.status == StatusCode::PAYLOAD_TOO_LARGE {
            return decide(fates, &Vec::from_iter(0..batch.len()), &Fate::Refused(self.describe(&reply)));
        }
        if !reply.status.is_success() {
            return Err(reply.hold(self.describe(&reply)));
        }
        // The status is 200 even when every item has failed.
        let bulk = serde_json::from_slice::<Bulk>(&reply.body).ok().filter(|bulk| bulk.items.len() == batch.len());
        let bulk = bulk.ok_or_else(|| format!("{}, which is no bulk reply; check `url`", self.describe(&reply)))?;
        let mut result = Ok(());
        for (fate, Item { create: Created { status, error } }) in fates.iter_mut().zip(bulk.items) {
            let reason = || excerpt(&format!("{}: {}", error.r#type, error.reason.as_deref().unwrap_or_default()));
            match status {
                // 409: an earlier try stored it.
                200..300 | 409 => *fate = Some(Fate::Delivered),
                400 | 413 if !error.is_the_servers() => {
                    *fate = Some(Fate::Refused(format!("the server refused the document: {}", reason())));
                }
                _ => result = result.and_then(|()| Err(format!("the server takes no documents now: {}", reason()))),
            }
        }
        result.map_err(|reason| reply.hold(reason))
    }
}
