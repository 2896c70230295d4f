//! An HTTP server that records each request, and answers as a test says.

use std::sync::Arc;
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::until;
use crate::support::RUNTIME;

#[derive(Clone, Debug)]
pub struct Request {
    pub time: Instant,
    pub target: String,
    pub headers: HeaderMap,
    pub body: String,
    /// What it was answered with.
    pub status: StatusCode,
}

impl Request {
    /// The body's JSON values: one, those in an array, or those that follow one another.
    pub fn values(&self) -> Vec<Value> {
        let values = serde_json::Deserializer::from_str(&self.body).into_iter::<Value>();
        let values = values.map(|value| value.unwrap_or_else(|error| panic!("{error} in {}", self.body)));
        values.flat_map(|value| value.as_array().cloned().unwrap_or_else(|| vec![value])).collect()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub struct Mock {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Mock {
    pub fn willing() -> Self {
        Self::start(|_| StatusCode::OK)
    }

    pub fn start<R: IntoResponse>(answer: impl FnMut(&Request) -> R + Send + 'static) -> Self {
        let (requests, answer) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(Mutex::new(answer)));
        let record = requests.clone();
        let handle = move |target: Uri, headers: HeaderMap, body: String| {
            let request =
                Request { time: Instant::now(), target: target.to_string(), headers, body, status: StatusCode::OK };
            let response: Response = answer.lock()(&request).into_response();
            record.lock().push(Request { status: response.status(), ..request });
            std::future::ready(response)
        };
        let (listener, port) = super::listen();
        let server = axum::serve(listener, axum::Router::new().fallback(handle));
        Self { port, requests, _task: AbortOnDropHandle::new(RUNTIME.spawn(server.into_future())) }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    /// The values in the requests that it said yes to.
    pub fn accepted(&self) -> Vec<Value> {
        self.requests().iter().filter(|request| request.status.is_success()).flat_map(Request::values).collect()
    }

    /// Waits until it has said yes to at least `count` values.
    pub fn receive(&self, count: usize) -> Vec<Value> {
        until("requests to the mock", || Some(self.accepted()).filter(|values| values.len() >= count))
    }
}
