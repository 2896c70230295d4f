//! The reply to a bulk request, and what it means for each document.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::output::ElasticsearchOutput;
use crate::output::destination::{Fate, excerpt};

/// The parts of the reply that are read.
pub const WANTED: &str = "items.*.status,items.*.error.type,items.*.error.reason,items.*.error.header";

/// Faults that come as a document's, with status 400, but lie with the server.
const SERVER_FAULTS: [&str; 3] = ["index_closed_exception", "validation_exception", "strict_dynamic_mapping_exception"];

/// The same among those of the type `illegal_argument_exception`: the limit on shards, an alias, and a pipeline.
const SERVER_REASONS: [&str; 3] = ["this action would add [", "no write index is defined", "pipeline with id ["];

#[derive(Deserialize)]
pub struct Bulk {
    pub items: Vec<Item>,
}

#[derive(Deserialize)]
pub struct Item {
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
    header: Header,
}

#[derive(Default, Deserialize)]
struct Header {
    processor_type: Option<IgnoredAny>,
}

impl Item {
    /// The document's fate, or the reason to hold it.
    pub fn fate(&self) -> Result<Fate, String> {
        let Created { status, error } = &self.create;
        let reason = || excerpt(&format!("{}: {}", error.r#type, error.reason.as_deref().unwrap_or_default()));
        let refused = || Ok(Fate::Refused(format!("the server refused the document: {}", reason())));
        match status {
            // 409: an earlier try stored it.
            200..300 | 409 => Ok(Fate::Delivered),
            400 if error.is_about_own_field() => Err(format!(
                "the index has the wrong type for one of tapline's fields; roll it over, or use another `index`: {}",
                reason()
            )),
            400 | 413 if !error.is_the_servers() => refused(),
            500 if error.is_from_processor() => refused(),
            _ => Err(format!("the server takes no documents now: {}", reason())),
        }
    }
}

impl Fault {
    fn says(&self, words: &str) -> bool {
        self.reason.as_ref().is_some_and(|reason| reason.contains(words))
    }

    fn is_the_servers(&self) -> bool {
        SERVER_FAULTS.contains(&&*self.r#type)
            || (self.r#type == "illegal_argument_exception" && SERVER_REASONS.iter().any(|words| self.says(words)))
    }

    /// Under our mapping these take any event, so the fault is the index's.
    fn is_about_own_field(&self) -> bool {
        let mut names = ElasticsearchOutput::OWN_FIELDS.iter().map(|(name, _)| name);
        names.any(|name| self.says(&format!("to parse field [{name}]")))
    }

    /// Whether a step of an ingest pipeline has turned this document down.
    fn is_from_processor(&self) -> bool {
        self.r#type == "fail_processor_exception" || self.header.processor_type.is_some()
    }
}
