//! Applies a channel's rules to the fabric, in order.
//!
//! The position is committed with the changes. A group with no members follows it, which holds back retention.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::edit::Edit;
use super::key::KeyTemplate;
use super::write::LARGEST_VALUE;
use super::{Channel, Error, GROUPS, TOPICS};
use crate::config::{self, ChannelRule};
use crate::fabric::group::Definition;
use crate::fabric::{Context, Deliveries, Follower, Position, Selection};
use crate::filter::Filter;
use crate::message::{Fields, Message};
use crate::store::Unavailable;

pub const JOB: &str = "rules";
const OWNER: &str = "a channel";

/// How many pages may be judged while a transaction waits for the disk.
const PAGES_AHEAD: usize = 4;

/// What the rules make of one message: keys, each with whether it is set.
struct Effect {
    seq: u64,
    time: Timestamp,
    keys: Vec<(String, bool)>,
    value: Option<Box<RawValue>>,
}

/// A page's effects, and the position after it.
type Judged = Result<(Vec<Effect>, u64), Unavailable>;

/// The name of a channel's group, and of its lease.
pub fn group_name(channel: &str) -> String {
    format!("{GROUPS}{channel}")
}

/// Stops holding back retention.
pub async fn let_go(context: &Context, channel: &str) -> Result<(), Error> {
    match context.groups.delete(&group_name(channel), Some(OWNER)).await.map_err(Error::from) {
        Err(error @ Error::Unavailable(_)) => Err(error),
        _ => Ok(()),
    }
}

fn selection(settings: &config::Channel) -> Selection {
    Selection { patterns: settings.topics.to_vec(), filter: settings.condition.clone() }
}

/// Gives the rules a start if they have none, and makes the fabric keep all from there.
pub async fn prepare(channel: &Channel, settings: &config::Channel) -> Result<(), Error> {
    let Context { fabric, groups, .. } = &channel.context;
    let mut position = channel.read(|table, _| Ok(table.head.position)).await?;
    let (known, end) = (position, fabric.span().await?.next);
    // A position past the end is one in a fabric that has since been replaced, or has lost its last writes.
    if known == 0 || known > end {
        let start = if known == 0 { settings.from.as_start(&**fabric).await?.min(end) } else { end };
        let_go(&channel.context, &channel.name).await?;
        let begin = |edit: &mut Edit| {
            let position = &mut edit.commit.head.position;
            *position = if *position == known { start } else { *position };
            Ok(*position)
        };
        position = channel.edit(begin).await?;
    }
    let (name, selection, from) = (group_name(&channel.name), selection(settings), Position::Seq(position));
    Ok(groups
        .define(&Definition { name, owner: OWNER.into(), selection, from, max_tries: None, redefines: true })
        .await?)
}

/// Ends only with an error.
pub async fn apply(channel: &Arc<Channel>, settings: &config::Channel) -> Result<(), Error> {
    let (Context { fabric, groups, .. }, group) = (&channel.context, group_name(&channel.name));
    // Only the group moves over messages that no rule wants, which spares the channel a commit.
    let start = channel.read(|table, _| Ok(table.head.position)).await?.max(groups.position(&group).unwrap_or(0));
    let follower = Follower::new(fabric.clone(), selection(settings), start..u64::MAX);
    let (sender, mut pages) = mpsc::channel(PAGES_AHEAD);
    let _judge = AbortOnDropHandle::new(tokio::spawn(Judge::new(channel, &settings.rules).run(follower, sender)));
    if start >= fabric.span().await?.next {
        channel.report(JOB, None);
    }
    let mut ready = Vec::new();
    while pages.recv_many(&mut ready, PAGES_AHEAD).await > 0 {
        let (mut effects, mut next) = (Vec::new(), start);
        for page in ready.drain(..) {
            let page = page?;
            effects.extend(page.0);
            next = page.1;
        }
        let apply = |edit: &mut Edit, effect: &Effect| {
            // A gateway that has lost the lease, and not yet noticed, may have got here first.
            if effect.seq >= edit.commit.head.position {
                edit.commit.head.position = effect.seq + 1;
                for (key, is_set) in &effect.keys {
                    edit.write(key, effect.value.as_deref().filter(|_| *is_set), "rule", effect.time)?;
                }
            }
            Ok(())
        };
        channel.edit_each(&effects, apply).await?;
        groups.pass(&group, next).await?;
        channel.report(JOB, None);
    }
    Err(Unavailable::because("the fabric has closed").into())
}

struct Judge {
    channel: Arc<Channel>,
    /// Each with whether it has been seen to lack a field of its key.
    rules: Vec<(KeyTemplate, ChannelRule, bool)>,
}

impl Judge {
    fn new(channel: &Arc<Channel>, rules: &[ChannelRule]) -> Self {
        let compile = |rule: &ChannelRule| Some((KeyTemplate::new(rule.key.as_ref()?).ok()?, rule.clone(), false));
        Self { channel: channel.clone(), rules: rules.iter().filter_map(compile).collect() }
    }

    async fn run(mut self, mut follower: Follower, pages: mpsc::Sender<Judged>) {
        while let Some(page) = follower.next().await.transpose() {
            if pages.send(page.map(|page| self.page(page))).await.is_err() {
                return;
            }
        }
    }

    fn page(&mut self, Deliveries { list, next }: Deliveries) -> (Vec<Effect>, u64) {
        let lost = list.iter().map(|delivery| delivery.loss_gap).sum();
        if lost > 0 {
            self.channel.part.count("lost", lost);
            tracing::warn!(channel = self.channel.name, lost, "the rules have missed messages, so keys may be stale");
        }
        // Rules on changes would feed themselves.
        let messages =
            list.iter().map(|delivery| &delivery.message).filter(|message| !message.topic.starts_with(TOPICS));
        (messages.filter_map(|message| self.message(message)).collect(), next)
    }

    fn message(&mut self, message: &Message) -> Option<Effect> {
        let (fields, mut keys) = (message.fields(), Vec::new());
        let passes = |filter: &Filter| filter.passes(&fields);
        for (template, rule, has_warned) in &mut self.rules {
            let unsets = rule.unset_when.as_ref().is_some_and(passes);
            if !unsets && !rule.set_when.as_ref().is_none_or(passes) {
                continue;
            }
            if let Some(key) = template.fill(&fields) {
                keys.push((key, !unsets));
                continue;
            }
            self.channel.part.count("keyless", 1);
            if !std::mem::replace(has_warned, true) {
                let (channel, key) = (&self.channel.name, template.to_string());
                tracing::warn!(channel, key, seq = message.seq, "a message lacks a field of its key, and is skipped");
            }
        }
        let sets = keys.iter().filter(|(_, is_set)| *is_set).count();
        let value = LARGEST_VALUE.checked_div(sets).map(|most| value(&fields, most));
        (!keys.is_empty()).then_some(Effect { seq: message.seq, time: message.received_at, keys, value })
    }
}

/// The message's JSON form; or, if that is above `most` bytes, enough to find the message by.
fn value(fields: &Fields, most: usize) -> Box<RawValue> {
    let (Message { seq, topic, origin, received_at, amqp, .. }, mut json) = (fields.message, Vec::new());
    json.reserve(amqp.len() + 400);
    fields.write_json(0, &mut json);
    let whole = String::from_utf8(json).ok().filter(|json| json.len() <= most);
    whole.and_then(|json| RawValue::from_string(json).ok()).unwrap_or_else(|| {
        let (connection, receiver) = (&origin.connection, &origin.receiver);
        let outline = serde_json::json!({
            "seq": seq, "topic": topic, "connection": connection, "receiver": receiver, "received_at": received_at,
            "too_large": true, "body": null,
        });
        serde_json::value::to_raw_value(&outline).unwrap_or_default()
    })
}
