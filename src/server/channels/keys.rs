//! Reading and changing a channel's keys.

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::{Asked, Refusal};
use crate::channel::{Change, Condition, Value, Version};
use crate::topic::Template;

/// Bounds what tiny values can cost.
const MOST_VALUES: usize = 100_000;

/// A key is made whole before it is cut, and each field can be as large as a value.
const MOST_KEY_FIELDS: usize = 16;

fn etag(version: Version) -> [(HeaderName, String); 1] {
    [(header::ETAG, format!("\"{version}\""))]
}

/// Whether a header's list of entity tags has this version. `None` without the header.
fn tags(headers: &HeaderMap, name: HeaderName) -> Option<impl Fn(Option<Version>) -> bool + use<>> {
    let lists: Vec<_> = headers.get_all(name).iter().map(|list| String::from_utf8_lossy(list.as_bytes())).collect();
    let tags: Vec<_> = lists.join(",").split(',').map(|tag| tag.trim().trim_matches('"').to_owned()).collect();
    let has = move |version: Version| tags.iter().any(|tag| tag == "*" || tag.parse() == Ok(version));
    (!lists.is_empty()).then_some(move |version: Option<Version>| version.is_some_and(&has))
}

fn condition(asked: &Asked, headers: &HeaderMap) -> Result<Condition, Refusal> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Timed {
        time: Option<jiff::Timestamp>,
    }
    let (wanted, unwanted) = (tags(headers, header::IF_MATCH), tags(headers, header::IF_NONE_MATCH));
    let holds = move |version| {
        wanted.as_ref().is_none_or(|has| has(version)) && !unwanted.as_ref().is_some_and(|has| has(version))
    };
    Ok(Condition { holds: Box::new(holds), time: asked.query::<Timed>()?.time })
}

fn written(key: &str, version: Option<Version>) -> Response {
    (version.map(etag), Json(json!({ "key": key, "changed": version.is_some(), "version": version }))).into_response()
}

pub async fn get(asked: Asked) -> Result<Response, Refusal> {
    let Change { version, value, .. } = asked.channel().await?.get(&asked.key).await?;
    Ok((etag(version), Json(value)).into_response())
}

pub async fn history(asked: Asked) -> Result<Json<Vec<Change>>, Refusal> {
    Ok(Json(asked.channel().await?.history(&asked.key).await?))
}

pub async fn set(asked: Asked, request: Request) -> Result<Response, Refusal> {
    let condition = condition(&asked, request.headers())?;
    let value = Value::parse(&asked.body(request).await?)?;
    Ok(written(&asked.key, asked.channel().await?.write(&asked.key, Some(value), condition).await?))
}

pub async fn unset(asked: Asked, headers: HeaderMap) -> Result<Response, Refusal> {
    let condition = condition(&asked, &headers)?;
    Ok(written(&asked.key, asked.channel().await?.write(&asked.key, None, condition).await?))
}

/// The body is a JSON array, or values one after another.
pub async fn set_all(asked: Asked, request: Request) -> Result<Response, Refusal> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Keyed {
        by: String,
    }
    let fields: Vec<_> = asked.query::<Keyed>()?.by.split(',').map(|field| format!("{{{field}}}")).collect();
    if fields.len() > MOST_KEY_FIELDS {
        return Err(Refusal::invalid(format!("a key is made of {MOST_KEY_FIELDS} fields at most")));
    }
    let (template, body) =
        (fields.join(":").parse::<Template>().map_err(Refusal::invalid)?, asked.body(request).await?);
    let values: Result<Vec<&RawValue>, _> = match body.trim_ascii_start().first() {
        Some(b'[') => serde_json::from_slice(&body),
        _ => serde_json::Deserializer::from_slice(&body).into_iter().collect(),
    };
    let values = values.map_err(|error| Refusal::invalid(format!("the values are not JSON: {error}")))?;
    if values.len() > MOST_VALUES {
        return Err(crate::channel::Error::TooLarge(format!("a request holds {MOST_VALUES} values at most")).into());
    }
    let parsed = values.iter().map(|value| Value::parse(value.get().as_bytes())).collect::<Result<_, _>>()?;
    asked.channel().await?.set_all(&template, parsed).await?;
    Ok(Json(json!({ "set": values.len() })).into_response())
}

pub async fn clear(asked: Asked) -> Result<Response, Refusal> {
    if asked.uri.query().is_some() {
        return Err(Refusal::invalid("this unsets every key, and takes no query"));
    }
    asked.channel().await?.clear().await?;
    Ok(Json(json!({ "done": [format!("channel {}: cleared", asked.name)] })).into_response())
}

pub async fn push(asked: Asked, request: Request) -> Result<Response, Refusal> {
    let value = Value::parse(&asked.body(request).await?)?;
    let (key, version) = asked.channel().await?.push(value).await?;
    Ok(written(&key, version))
}

pub async fn take(asked: Asked, newest: bool) -> Result<Json<Change>, Refusal> {
    Ok(Json(asked.channel().await?.take(newest).await?))
}
