//! The deliveries that go to the fabric together, and the verdict that each then gets.

use std::sync::Arc;
use std::time::Instant;

use super::route::Routed;
use super::twins::LARGEST_OVERLAP;
use crate::amqp::inbound::{Tag, Verdict};
use crate::fabric::{Batch, Context, FormerIds, Letter, Outcome, Publisher};
use crate::filter;
use crate::message::Message;
use crate::source::{Attachment, Hold};
use crate::status::ReceiverStatus;

enum Fate {
    /// It depends on the outcome of the next of `messages`.
    Published,
    Decided(Verdict),
}

#[derive(Default)]
pub struct Load {
    messages: Vec<Message>,
    letters: Vec<Letter>,
    fates: ByAttachment<(Tag, Fate)>,
    pub holds: Vec<Hold>,
    pub former_ids: FormerIds,
    /// Whether any may come again from a second subscription, long after.
    pub has_overlap: bool,
    filtered: u64,
    unknown: u64,
    returned: u64,
}

/// Verdicts, each with the sequence number that its message has in the fabric, or 0.
pub type Verdicts = ByAttachment<(Tag, Verdict, u64)>;

/// Something for each delivery, in the order of arrival, under the attach that it came on.
type ByAttachment<T> = Vec<(Arc<Attachment>, Vec<T>)>;

impl Load {
    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    pub fn add(&mut self, attachment: &Arc<Attachment>, tag: Tag, routed: Routed) {
        let fate = match routed {
            Routed::Publish(message) => {
                self.messages.push(message);
                Fate::Published
            }
            Routed::Dead(letter) => {
                let verdict = Verdict::Reject(letter.reason.as_str().into());
                self.letters.push(*letter);
                Fate::Decided(verdict)
            }
            Routed::Filtered(filter::Verdict::Unknown) => skipped(&mut self.unknown),
            Routed::Filtered(_) | Routed::LetThrough => skipped(&mut self.filtered),
            Routed::Returned => skipped(&mut self.returned),
        };
        match self.fates.last_mut() {
            Some((current, fates)) if Arc::ptr_eq(current, attachment) => fates.push((tag, fate)),
            _ => self.fates.push((attachment.clone(), vec![(tag, fate)])),
        }
    }

    /// Starts to store the messages, and then the dead letters, however long that takes. Only then are there verdicts.
    pub fn store<'a>(
        mut self,
        manner: Batch,
        publisher: &mut Publisher,
        context: &'a Context,
        status: &'a ReceiverStatus,
    ) -> impl Future<Output = Verdicts> + use<'a> {
        let batch = Arc::new(Batch {
            messages: std::mem::take(&mut self.messages),
            former_ids: std::mem::take(&mut self.former_ids),
            // The fabric remembers three windows.
            window: if self.has_overlap { manner.window.max(LARGEST_OVERLAP / 3) } else { manner.window },
            ..manner
        });
        let began = Instant::now();
        let publishing = (!batch.messages.is_empty()).then(|| publisher.publish(batch.clone()));
        async move {
            let mut outcomes = Vec::new();
            if let Some(publishing) = publishing {
                outcomes = publishing.await;
                context.status.publish_latency.observe(began.elapsed().as_secs_f64());
            }
            self.conclude(&batch, outcomes, context, status).await
        }
    }

    async fn conclude(
        self,
        batch: &Batch,
        outcomes: Vec<Outcome>,
        context: &Context,
        status: &ReceiverStatus,
    ) -> Verdicts {
        let Self { mut letters, fates, holds, filtered, unknown, returned, .. } = self;
        let (mut results, mut duplicates) = (batch.messages.iter().zip(outcomes), returned);
        let mut decide = |(tag, fate)| match fate {
            Fate::Decided(verdict) => Some((tag, verdict, 0)),
            Fate::Published => Some(match results.next()? {
                (_, Outcome::Stored(seq)) => (tag, Verdict::Accept, seq),
                (_, Outcome::Duplicate(seq)) => {
                    duplicates += 1;
                    (tag, Verdict::Accept, seq)
                }
                (Message { origin, amqp, .. }, Outcome::Refused(reason)) => {
                    letters.push(Letter::new(origin, reason.clone(), amqp, amqp.len() as u64));
                    (tag, Verdict::Reject(reason.into()), 0)
                }
            }),
        };
        let verdicts =
            fates.into_iter().map(|(link, fates)| (link, fates.into_iter().map_while(&mut decide).collect())).collect();
        let dead = letters.len() as u64;
        if let Some(reason) = letters.first().map(|letter| letter.reason.clone()) {
            context.dead.keep_patiently(letters).await;
            status.note_dead_letter(&reason);
        }
        drop(holds);
        status.count(|counts| {
            counts.filtered += filtered;
            counts.unknown += unknown;
            counts.duplicate += duplicates;
            counts.dead += dead;
        });
        verdicts
    }
}

fn skipped(counter: &mut u64) -> Fate {
    *counter += 1;
    Fate::Decided(Verdict::Accept)
}
