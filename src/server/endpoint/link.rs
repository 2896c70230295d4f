//! A client's receiver: a subscription, sent as credit allows. A durable one is a group.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};

use crate::amqp::outbound::{Outbound, Session};
use crate::amqp::selector;
use crate::amqp::types::definitions::SenderSettleMode;
use crate::amqp::types::messaging::{DeliveryState, Source, TerminusDurability, TerminusExpiryPolicy};
use crate::amqp::types::performatives::{Attach, Disposition};
use crate::config::List;
use crate::fabric::Delivery;
use crate::fabric::group::Settlement;
use crate::message::relay;
use crate::server::subscription::{Subscription, Wanted};
use crate::server::{Caller, Refusal, Server};

/// Output is made in pieces of about this size, so that a slow client costs no more.
const PIECE: usize = 256 << 10;

/// Who has each durable subscription. As on a broker, the latest attach takes it from an earlier one.
#[derive(Default)]
pub struct DurableLinks(Mutex<HashMap<String, Holder>>);

struct Holder {
    turn: Weak<tokio::sync::Mutex<()>>,
    /// Marks the link as stolen.
    is_stolen: Arc<AtomicBool>,
    /// Wakes its connection.
    connection: Arc<Notify>,
}

struct Durable {
    group: String,
    is_stolen: Arc<AtomicBool>,
    _turn: OwnedMutexGuard<()>,
}

impl DurableLinks {
    /// Waits until the earlier holder has given back its messages, so that they come first again.
    async fn take(&self, group: String, connection: &Arc<Notify>) -> Durable {
        let is_stolen = Arc::<AtomicBool>::default();
        let turn = {
            let mut holders = self.0.lock();
            holders.retain(|_, holder| holder.turn.strong_count() > 0);
            let turn = holders.get(&group).and_then(|holder| holder.turn.upgrade()).unwrap_or_default();
            let holder =
                Holder { turn: Arc::downgrade(&turn), is_stolen: is_stolen.clone(), connection: connection.clone() };
            if let Some(earlier) = holders.insert(group.clone(), holder) {
                earlier.is_stolen.store(true, Ordering::Relaxed);
                earlier.connection.notify_one();
            }
            turn
        };
        Durable { group, is_stolen, _turn: turn.lock_owned().await }
    }
}

pub struct Link {
    pub channel: u16,
    pub name: String,
    pub outbound: Outbound,
    pub subscription: Subscription,
    durable: Option<Durable>,
    is_presettled: bool,
    pub queue: VecDeque<Delivery>,
    /// How far the subscription has read, and how far it must before a drain can be answered.
    pub read_to: u64,
    pub drain_to: u64,
    /// A group's unsettled messages, by delivery id.
    unsettled: BTreeMap<u32, u64>,
}

/// An attach with no source asks for the subscription that there is. A JMS client unsubscribes by closing that.
async fn existing_source(server: &Server, caller: &Caller, group: &str) -> Result<Source, Refusal> {
    let selection = server.context.groups.selection(group, caller.name()).await?;
    Ok(Source {
        address: selection.patterns.first().map(ToString::to_string),
        durable: TerminusDurability::UnsettledState,
        filter: selection.filter.map(|filter| selector::filter_set(None, &filter.to_string())),
        ..Source::default()
    })
}

impl Link {
    /// The link, and the source to answer with: it has a selector only if that is applied.
    pub async fn open(
        server: &Server,
        caller: &Caller,
        (container, channel, connection): (&str, u16, &Arc<Notify>),
        attach: &Attach,
    ) -> Result<(Self, Source), Refusal> {
        let group = format!("{}/{container}/{}", caller.name(), attach.name);
        let source = match &attach.source {
            Some(source) => source,
            None => &existing_source(server, caller, &group).await?,
        };
        let address = source.address.as_deref();
        let address = address.ok_or_else(|| Refusal::invalid("the source needs a topic pattern for an address"))?;
        let pattern = address.parse().map_err(Refusal::invalid)?;
        let selector = selector::find(source);
        let filter = selector.map(|(_, text)| text).filter(|text| !text.trim().is_empty()).map(str::parse);
        let filter = filter.transpose().map_err(Refusal::invalid)?;
        caller.require_read(&pattern)?;
        let durable = match source.durable {
            TerminusDurability::None => None,
            _ => Some(server.durable_links.take(group, connection).await),
        };
        let (group, prefetch) = (durable.as_ref().map(|durable| durable.group.clone()), Some(NonZeroUsize::MAX));
        let wanted =
            Wanted { topics: List(vec![pattern]), filter, group, prefetch, redefines: true, ..Wanted::default() };
        let subscription = Subscription::open(server, caller, wanted).await?;
        let link = Self {
            channel,
            name: attach.name.clone(),
            outbound: Outbound::new(attach.handle.0),
            read_to: if durable.is_some() { 0 } else { subscription.range.start },
            subscription,
            durable,
            is_presettled: attach.snd_settle_mode == SenderSettleMode::Settled,
            queue: VecDeque::new(),
            drain_to: 0,
            unsettled: BTreeMap::new(),
        };
        let Source { address, durable, .. } = source.clone();
        // What will happen, whatever was asked for.
        let expiry_policy =
            if link.durable.is_some() { TerminusExpiryPolicy::Never } else { TerminusExpiryPolicy::LinkDetach };
        let filter = selector.map(|(key, text)| selector::filter_set(Some(key), text));
        Ok((link, Source { address, durable, expiry_policy, filter, ..Source::default() }))
    }

    pub fn is_stolen(&self) -> bool {
        self.durable.as_ref().is_some_and(|durable| durable.is_stolen.load(Ordering::Relaxed))
    }

    /// Sends what credit allows, and answers a drain once nothing is left.
    pub fn pump(&mut self, session: &mut Session, identity: &str, out: &mut Vec<u8>) {
        let (start, mut presettled) = (out.len(), Vec::new());
        while out.len() - start < PIECE
            && session.can_send(&self.outbound)
            && let Some(Delivery { message, loss_gap, .. }) = self.queue.pop_front()
        {
            let id = session.send(
                &mut self.outbound,
                relay::annotate(&message, loss_gap, identity),
                self.is_presettled,
                out,
            );
            match (&self.durable, self.is_presettled) {
                (None, _) => {}
                (_, true) => presettled.push(message.seq),
                (_, false) => _ = self.unsettled.insert(id, message.seq),
            }
        }
        if !presettled.is_empty() {
            self.subscription.settle(presettled, Settlement::Ack);
        }
        if self.queue.is_empty() && self.read_to >= self.drain_to {
            session.give_up_credit(&mut self.outbound, out);
        }
    }

    pub fn on_disposition(&mut self, disposition: &Disposition) {
        let settlement = match &disposition.state {
            Some(DeliveryState::Accepted(_)) => Settlement::Ack,
            Some(DeliveryState::Rejected(rejected)) => Settlement::Reject(format!(
                "its receiver rejected it: {}",
                crate::amqp::describe(rejected.error.as_ref())
            )),
            Some(DeliveryState::Modified(modified)) if modified.delivery_failed == Some(true) => {
                Settlement::Nack("its receiver failed on it".into())
            }
            Some(DeliveryState::Released(_) | DeliveryState::Modified(_)) => Settlement::Release,
            _ if disposition.settled => Settlement::Ack,
            _ => return,
        };
        let (first, last) = (disposition.first, disposition.last.unwrap_or(disposition.first));
        let ranges = if first <= last { vec![first..=last] } else { vec![first..=u32::MAX, 0..=last] };
        let mut seqs = Vec::new();
        for range in ranges {
            seqs.extend(self.unsettled.extract_if(range, |_, _| true).map(|(_, seq)| seq));
        }
        if !seqs.is_empty() {
            self.subscription.settle(seqs, settlement);
        }
    }

    /// Ends the link. Only `closed` ends a durable subscription with it.
    pub async fn detach(self, closed: bool, server: &Server, caller: &Caller) {
        self.subscription.close().await;
        if let Some(Durable { group, .. }) = self.durable.as_ref().filter(|_| closed)
            && server.context.groups.delete(group, Some(caller.name())).await.is_ok()
        {
            caller.audit(&format!("delete the group {group}"));
        }
    }
}
