//! Replies that go on: JSON lines, and WebSockets.

use std::time::Duration;

use axum::body::Body;
use axum::extract::ws::WebSocketUpgrade;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, Stream, StreamExt};

use super::{Refusal, Server};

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

pub fn limited(server: &Server, upgrade: WebSocketUpgrade) -> WebSocketUpgrade {
    let limit = server.config().http.max_request_size.0 as usize;
    upgrade.read_buffer_size(16 << 10).max_message_size(limit).max_frame_size(limit)
}
