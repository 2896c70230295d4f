//! Warns of a group that is about to fill the fabric, while there is still time to act.

use std::time::Duration;

use crate::config::{self, WhenFull};
use crate::fabric::{Context, Unavailable, group};

/// The share of `max_size`, in percent, that a group may hold back without a warning.
const WORRYING: u64 = 80;

const ROUND: Duration = Duration::from_secs(1);

/// The part that health shows meanwhile.
const PART: (&str, &str) = ("retention", "backlog");

/// Never returns.
pub async fn watch(context: Context, settings: config::Fabric) {
    loop {
        match warning(&context, &settings).await {
            Ok(Some(warning)) => context.status.part(PART.0, PART.1).set_fault(Some(warning)),
            Ok(None) => context.status.remove_part(PART.0, PART.1),
            // The fabric's own line of health says why.
            Err(_) => {}
        }
        tokio::time::sleep(ROUND).await;
    }
}

async fn warning(context: &Context, settings: &config::Fabric) -> Result<Option<String>, Unavailable> {
    let (span, worrying) = (context.fabric.span().await?, settings.max_size.0 / 100 * WORRYING);
    if span.bytes < worrying {
        return Ok(None);
    }
    let records = context.fabric.memory().list(group::PREFIX).await?;
    let usual_size = span.bytes / (span.next - span.first).max(1);
    let is_worrying =
        |(position, _): &(u64, _)| span.next.saturating_sub(span.first.max(*position)) * usual_size >= worrying;
    let then = if settings.when_full == WhenFull::Block {
        "no more events will be accepted"
    } else {
        "it will lose its oldest"
    };
    Ok(group::hindmost(records.iter().map(|(key, entry)| (key, entry))).filter(is_worrying).map(|(_, name)| {
        format!(
            "the backlog of the group {name:?} is over {WORRYING}% of fabric.max_size, and at 100% {then}; \
             run its consumer, delete the group, or raise fabric.max_size"
        )
    }))
}
