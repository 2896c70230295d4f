//! `GET /api/replay`: stored messages as JSON lines, at the pace that the client reads them.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use futures_util::stream;

use super::stream::json_lines;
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
        let Some(deliveries) = next.ok_or_else(Refusal::ended)?? else { return Ok(None) };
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
