//! A channel's entries and keys by the page, and watching it.

use axum::Json;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::{Deserialize, Serialize, Serializer};
use tokio::sync::mpsc;

use super::{Asked, Refusal};
use crate::channel::{Change, Page, Start, Version};
use crate::server::stream::json_lines;

#[derive(Serialize)]
struct Listing<'a> {
    size: i64,
    version: Version,
    #[serde(flatten)]
    content: Content<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: &'a Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content<'a> {
    Keys(Vec<&'a str>),
    #[serde(serialize_with = "by_key")]
    Entries(&'a [Change]),
}

fn by_key<S: Serializer>(entries: &&[Change], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|entry| (&entry.key, &entry.value)))
}

async fn listing(asked: Asked, content: impl Fn(&[Change]) -> Content) -> Result<Response, Refusal> {
    let query = asked.query()?;
    let Page { size, version, entries, next } = asked.channel().await?.page(&query).await?;
    Ok(Json(Listing { size, version, content: content(&entries), next: &next }).into_response())
}

pub async fn entries(asked: Asked) -> Result<Response, Refusal> {
    listing(asked, |entries| Content::Entries(entries)).await
}

pub async fn keys(asked: Asked) -> Result<Response, Refusal> {
    listing(asked, |entries| Content::Keys(entries.iter().map(|entry| &*entry.key).collect())).await
}

pub async fn watch(asked: Asked) -> Result<Response, Refusal> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Wanted {
        changes_only: bool,
        after: Option<Version>,
    }
    let Wanted { changes_only, after } = asked.query()?;
    let start = after.map_or(if changes_only { Start::Changes } else { Start::Entries }, Start::After);
    let (counted, mut watch) = (asked.caller.count_subscription()?, asked.channel().await?.watch(start).await?);
    let ((sender, mut chunks), ended) = (mpsc::channel(1), asked.caller.account.ended.clone());
    // On a task of its own, so that a client who stops reading cannot sit on the channel's lock.
    tokio::spawn(async move {
        let _counted = counted;
        while let Ok(permit) = sender.reserve().await {
            let chunk = tokio::select! {
                biased;
                () = sender.closed() => return,
                () = ended.cancelled() => Err(Refusal::ended()),
                chunk = watch.next() => chunk.map_err(Refusal::from),
            };
            let is_last = chunk.is_err();
            permit.send(chunk);
            if is_last {
                return;
            }
        }
    });
    Ok(json_lines(stream::poll_fn(move |context| chunks.poll_recv(context))))
}
