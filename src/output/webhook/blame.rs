//! Whose fault a webhook's reply is. In doubt it is the destination's, since a hold loses nothing.

use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::output::http::{Reply, Request};

/// Servers take a URL or a header of this many bytes. If they call a shorter one too long, no message made it so.
const USUAL_LENGTH: usize = 2000;

/// The codes of Splunk's collector for its own settings: a missing or bad data channel, and tokens in the query.
const SPLUNK_SETTINGS: [u32; 3] = [10, 11, 16];
const SPLUNK_WRONG_INDEX: u32 = 7;

pub enum Blame {
    Destination,
    /// The first message that it did not take.
    NextMessage,
    /// One or more of those that it did not take.
    SomeMessage,
}

/// The body of an error from Splunk's collector, which indexes the events before the one at fault.
#[derive(Deserialize)]
struct SplunkError {
    #[serde(rename = "text")]
    _text: String,
    code: u32,
    #[serde(rename = "invalid-event-number")]
    event: Option<usize>,
}

/// How many of a request's `count` messages the server has taken, and who is to blame for the rest.
pub fn judge(request: &Request, count: usize, reply: &Reply) -> (usize, Option<Blame>) {
    let has_long_header = || request.headers.values().any(|value| value.len() > USUAL_LENGTH);
    let (taken, blame) = match reply.status {
        status if status.is_success() => return (count, None),
        StatusCode::BAD_REQUEST => judge_bad_request(request, count, reply),
        StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => (0, Blame::SomeMessage),
        StatusCode::URI_TOO_LONG if request.url.as_str().len() > USUAL_LENGTH => (0, Blame::SomeMessage),
        StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE if has_long_header() => (0, Blame::SomeMessage),
        _ => (0, Blame::Destination),
    };
    (taken, Some(blame))
}

fn judge_bad_request(request: &Request, count: usize, reply: &Reply) -> (usize, Blame) {
    let Ok(SplunkError { code, event, .. }) = serde_json::from_slice(&reply.body) else {
        return (0, Blame::SomeMessage);
    };
    let position = event.filter(|&event| event < count && events_match_messages(&request.body, event, count));
    match position {
        _ if SPLUNK_SETTINGS.contains(&code) => (0, Blame::Destination),
        // For this code the number is not to be trusted: it may count from 1.
        _ if code == SPLUNK_WRONG_INDEX => (position.unwrap_or(0).saturating_sub(1), Blame::Destination),
        Some(position) => (position, Blame::NextMessage),
        None => (0, Blame::SomeMessage),
    }
}

/// Whether the first `events` events are one message each. A template can make several of one.
fn events_match_messages(body: &[u8], events: usize, count: usize) -> bool {
    match serde_json::from_slice::<Vec<IgnoredAny>>(body) {
        Ok(array) => array.len() == count,
        Err(_) => {
            let mut lines = body.split(|&byte| byte == b'\n').take(events);
            lines.all(|line| line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok())
        }
    }
}
