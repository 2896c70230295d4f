//! `kind = "webhook"`: POSTs messages, one at a time or in batches.

mod blame;
mod suppress;

use std::collections::HashSet;

use async_trait::async_trait;
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use super::destination::{Destination, Fate, Setback, decide};
use super::http::{self, Http, Reply, Request};
use crate::config::output::{BatchFormat, WebhookOutput};
use crate::fabric::Delivery;
use crate::message::Message;
use crate::template::Extras;
use blame::Blame;
use suppress::Windows;

/// How much of a reply is read, for the reason that it gives.
const REPLY_BYTES: usize = 16 << 10;

pub struct Webhook {
    settings: WebhookOutput,
    /// `None` for one message a request.
    batching: Option<BatchFormat>,
    http: Http,
    windows: Option<Windows>,
}

impl Webhook {
    pub fn new(settings: &WebhookOutput, is_batched: bool) -> Self {
        Self {
            settings: settings.clone(),
            batching: is_batched.then_some(settings.batch_format),
            http: Http::new(&settings.tls),
            windows: settings.suppress.as_ref().and_then(Windows::new),
        }
    }

    /// The request for this message alone, before it is framed. `None` if its body is empty.
    fn render(&self, message: &Message, extras: &Extras) -> Result<Option<Request>, String> {
        let mut body = Vec::new();
        match &self.settings.body {
            Some(template) => body.extend(template.render_json(message, extras)?.trim().bytes()),
            None => message.write_json(extras.loss_gap, &mut body),
        }
        if body.is_empty() {
            return Ok(None);
        }
        if self.batching == Some(BatchFormat::Lines) {
            body.iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')).for_each(|byte| *byte = b' ');
        }
        let mut headers = HeaderMap::new();
        for (name, value) in &self.settings.headers {
            let name = HeaderName::try_from(name).map_err(|error| error.to_string())?;
            headers.insert(name, http::private(&value.render_header(message, extras)?)?);
        }
        Ok(Some(Request { method: Method::POST, url: self.settings.url_for(message, extras)?, headers, body }))
    }

    /// Gathers the first messages that can share a request, with their places. Any that need none get their fate.
    fn gather(
        &mut self,
        batch: &[Delivery],
        fates: &mut [Option<Fate>],
        extras: &mut Extras,
    ) -> Option<(Request, Vec<usize>)> {
        let (mut shared, mut places, mut keys) = (None::<Request>, Vec::new(), HashSet::new());
        for (place, delivery) in batch.iter().enumerate() {
            extras.loss_gap = delivery.loss_gap;
            if let Some(windows) = &mut self.windows {
                let key = windows.key(&delivery.message);
                let Some(held_back) = windows.admit(key, delivery.message.received_at) else {
                    fates[place] = Some(Fate::Withheld("suppressed"));
                    continue;
                };
                // Its fate hangs on that of the like message which is in this request.
                if !keys.insert(key) {
                    break;
                }
                extras.suppressed = held_back;
            }
            match (self.render(&delivery.message, extras), &mut shared) {
                (Err(reason), _) => fates[place] = Some(Fate::Refused(reason)),
                (Ok(None), _) => fates[place] = Some(Fate::Withheld("skipped")),
                (Ok(request), None) => (shared, places) = (request, vec![place]),
                (Ok(Some(next)), Some(shared)) if (&next.url, &next.headers) == (&shared.url, &shared.headers) => {
                    shared.body.push(if self.batching == Some(BatchFormat::Lines) { b'\n' } else { b',' });
                    shared.body.extend(next.body);
                    places.push(place);
                }
                (Ok(Some(_)), Some(_)) => break,
            }
        }
        shared.map(|request| (request, places))
    }

    /// Closes the body, and adds the headers that the settings leave out.
    fn frame(&self, request: &mut Request, first: &Delivery) -> Result<(), String> {
        let mut content_type = "application/json";
        match self.batching {
            Some(BatchFormat::Array) => request.body = [b"[", &request.body[..], b"]"].concat(),
            Some(BatchFormat::Lines) => {
                request.body.push(b'\n');
                content_type = "application/x-ndjson";
            }
            None => {
                let key = http::private(&first.message.id.to_string())?;
                request.headers.entry("idempotency-key").or_insert(key);
            }
        }
        request.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        if let Some(login) = &self.settings.login {
            request.headers.insert(AUTHORIZATION, http::private(&login.read()?.authorization())?);
        }
        Ok(())
    }

    /// What the server said, less whatever in the request may be a secret.
    fn describe(&self, reply: &Reply, request: &Request, extras: &Extras) -> String {
        let Request { url, headers, .. } = request;
        let password = self.settings.login.as_ref().and_then(|login| login.secret.read().ok());
        let secrets = extras.secrets.values().chain(&password).map(|secret| secret.expose());
        let headers = headers.values().filter(|value| value.is_sensitive()).filter_map(|value| value.to_str().ok());
        reply.describe(secrets.chain(headers).chain([url.path()]).chain(url.query()))
    }
}

#[async_trait]
impl Destination for Webhook {
    async fn send(&mut self, batch: &[Delivery], fates: &mut [Option<Fate>]) -> Result<(), Setback> {
        let mut extras = Extras { secrets: self.settings.secrets()?, ..Extras::default() };
        // A secret's file may have changed since it was checked, which is no message's fault.
        self.settings.origin(&extras).map_err(|reason| format!("`url` {reason}"))?;
        let Some((mut request, places)) = self.gather(batch, fates, &mut extras) else { return Ok(()) };
        self.frame(&mut request, &batch[places[0]])?;

        let reply = self.http.send(request.clone(), REPLY_BYTES).await?;
        let (taken, blame) = blame::judge(&request, places.len(), &reply);
        let (delivered, left) = places.split_at(taken);
        if let Some(windows) = &mut self.windows {
            delivered.iter().for_each(|&place| windows.open(&batch[place].message));
        }
        decide(fates, delivered, &Fate::Delivered)?;
        let reason = || self.describe(&reply, &request, &extras);
        match blame {
            None => Ok(()),
            Some(Blame::Destination) => Err(reply.hold(reason())),
            Some(Blame::NextMessage) => decide(fates, &left[..1], &Fate::Refused(reason())),
            Some(Blame::SomeMessage) => decide(fates, left, &Fate::Refused(reason())),
        }
    }
}
