//! `GET /api/replay`: stored messages as JSON lines, at the pace that the client reads them.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, Stream, StreamExt};

use super::subscription::{Subscription, Wanted};
use super::{Caller, Refusal, Server};
use crate::fabric::Position;

pub async fn replay(
    State(server): State<Arc<Server>>,
    caller: Caller,
    RawQuery(query): RawQuery,
) -> Result<Response, Refusal> {
    let mut wanted = Wanted { from: Some(Position::Start), until: Some(Position::Now), ..Wanted::default() };
    for (key, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        match &*key {
            "topic" => wanted.topics.0.push(value.parse().map_err(Refusal::invalid)?),
            "filter" => wanted.filter = Some(value.parse().map_err(Refusal::invalid)?),
            "from" => wanted.from = Some(value.parse().map_err(Refusal::invalid)?),
            "until" => wanted.until = Some(value.parse().map_err(Refusal::invalid)?),
            _ => return Err(Refusal::invalid(format!("{key:?} is not one of topic, filter, from and until"))),
        }
    }
    let subscription = Subscription::open(&server, &caller, wanted).await?;
    let range =
        [("tapline-from", subscription.range.start.to_string()), ("tapline-end", subscription.range.end.to_string())];
    let warning = subscription.warning.clone().map(|warning| [("tapline-warning", warning)]);
    let chunks = stream::try_unfold((subscription, caller), async |(mut subscription, caller)| {
        let next = caller.account.ended.run_until_cancelled(subscription.next()).await;
        let ended = || Refusal::conflict("the gateway is stopping, or this user has changed");
        let Some(deliveries) = next.ok_or_else(ended)?? else { return Ok(None) };
        let mut lines =
            Vec::with_capacity(deliveries.list.iter().map(|delivery| delivery.message.amqp.len() + 400).sum());
        for delivery in &deliveries.list {
            delivery.message.write_json(delivery.loss_gap, &mut lines);
            lines.push(b'\n');
        }
        Ok(Some((lines, (subscription, caller))))
    });
    Ok((range, warning, json_lines(chunks)).into_response())
}

/// A streamed reply. After an error its last line is `{"error": …}`, and it is cut off so that no client takes it
/// for whole.
pub fn json_lines(chunks: impl Stream<Item = Result<Vec<u8>, Refusal>> + Send + 'static) -> Response {
    let chunks = chunks.flat_map(|chunk| {
        let (bytes, error) = match chunk {
            Ok(bytes) => (bytes, None),
            Err(error) => (format!("{}\n", serde_json::json!({ "error": error.reason })).into_bytes(), Some(error)),
        };
        // The pause lets the last line out first.
        let cut = stream::iter(error).then(async |error| {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Err(error)
        });
        stream::iter([Ok(bytes)]).chain(cut)
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(chunks)).into_response()
}
