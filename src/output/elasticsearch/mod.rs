//! `kind = "elasticsearch"`: the bulk API of Elasticsearch and OpenSearch.

mod bulk;
mod document;

use std::collections::BTreeSet;

use async_trait::async_trait;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::destination::{Destination, Fate, Setback, decide};
use super::http::{self, Http, Reply, Request};
use crate::config::output::ElasticsearchOutput;
use crate::fabric::Delivery;
use crate::message::wire_json::serialize;
use crate::template::Namer;
use bulk::Bulk;
use document::Documents;

const REPLY_BYTES: usize = 32 << 20;

pub struct Search {
    settings: ElasticsearchOutput,
    http: Http,
    /// Moves on after each request that does not succeed.
    node: usize,
    namer: Option<Namer>,
    documents: Documents,
}

impl Search {
    pub fn new(settings: &ElasticsearchOutput) -> Self {
        Self {
            settings: settings.clone(),
            http: Http::new(&settings.tls),
            node: 0,
            namer: settings.index.clone().map(Namer::new),
            documents: Documents::new(&settings.fields),
        }
    }

    fn authorization(&self) -> Result<Option<String>, String> {
        match (&self.settings.login, &self.settings.key) {
            (Some(login), _) => Ok(Some(login.read()?.authorization())),
            (_, Some(key)) => Ok(Some(format!("ApiKey {}", key.read()?.expose()))),
            _ => Ok(None),
        }
    }

    /// A POST goes to the bulk API.
    async fn request(&mut self, method: Method, path: &[&str], body: Vec<u8>) -> Result<Reply, String> {
        let node = self.node % self.settings.nodes.len().max(1);
        let mut url = self.settings.nodes.get(node).ok_or("there is no `url`")?.clone();
        _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
        let mut content_type = "application/json";
        if method == Method::POST {
            url.query_pairs_mut().append_pair("filter_path", bulk::WANTED);
            content_type = "application/x-ndjson";
        }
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

    /// A PUT that the server may turn down: what it makes may exist, or not be ours to make. The bulk reply then tells.
    async fn offer(&mut self, path: &[&str], body: Option<Value>) -> Result<StatusCode, Setback> {
        let body = body.map(|body| body.to_string().into()).unwrap_or_default();
        let reply = self.request(Method::PUT, path, body).await?;
        if !reply.status.is_success() && !matches!(reply.status.as_u16(), 400 | 403 | 404) {
            return Err(reply.hold(self.describe(&reply)));
        }
        Ok(reply.status)
    }

    /// Sees that an index or a data stream has our mapping. It may have been deleted or rolled over since the last batch.
    async fn ensure(&mut self, index: &str) -> Result<(), Setback> {
        let mapped = self.offer(&[index, "_mapping"], Some(Documents::mapping())).await?;
        if !matches!(mapped, StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) {
            return Ok(());
        }
        let made = self.offer(&[index], Some(json!({"mappings": Documents::mapping()}))).await?;
        // A name whose template is for data streams can be made only as one.
        if mapped == StatusCode::NOT_FOUND && made == StatusCode::BAD_REQUEST {
            self.offer(&["_data_stream", index], None).await?;
            self.offer(&[index, "_mapping"], Some(Documents::mapping())).await?;
        }
        Ok(())
    }

    /// The bulk request's body, and the indices in it.
    fn encode(&mut self, batch: &[Delivery]) -> (Vec<u8>, BTreeSet<String>) {
        let mut body = Vec::new();
        let mut indices = BTreeSet::new();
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
            indices.insert(index);
        }
        (body, indices)
    }
}

#[async_trait]
impl Destination for Search {
    async fn send(&mut self, batch: &[Delivery], fates: &mut [Option<Fate>]) -> Result<(), Setback> {
        let (body, indices) = self.encode(batch);
        for index in indices {
            self.ensure(&index).await?;
        }
        let reply = self.request(Method::POST, &["_bulk"], body).await?;
        if reply.status == StatusCode::PAYLOAD_TOO_LARGE {
            return decide(fates, &Vec::from_iter(0..batch.len()), &Fate::Refused(self.describe(&reply)));
        }
        if !reply.status.is_success() {
            return Err(reply.hold(self.describe(&reply)));
        }
        // The status is 200 even when every item has failed.
        let bulk = serde_json::from_slice::<Bulk>(&reply.body).ok().filter(|bulk| bulk.items.len() == batch.len());
        let bulk = bulk.ok_or_else(|| format!("{}, which is no bulk reply; check `url`", self.describe(&reply)))?;
        let mut held = None;
        for (fate, item) in fates.iter_mut().zip(bulk.items) {
            *fate = item.fate().map_err(|reason| held.get_or_insert(reason)).ok();
        }
        held.map_or(Ok(()), |reason| Err(reply.hold(reason)))
    }
}
