//! What users read: one key, a page of entries, a key's history. Each costs the same however many keys there are.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::change::{Change, Version};
use super::table::Table;
use super::{Channel, Error};
use crate::filter::Filter;
use crate::store::Unavailable;

const DEFAULT_LIMIT: usize = 1000;
const LARGEST_LIMIT: usize = 10_000;

/// A page ends once this much has been looked at, so that no filter holds the channel for long.
const MOST_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// By key
    #[default]
    Key,
    /// By last change, the oldest first
    Oldest,
    /// By last change, the newest first
    Newest,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    pub order: Order,
    /// The `next` of the page before.
    pub after: Option<String>,
    pub limit: Option<usize>,
    pub prefix: String,
    pub filter: Option<Filter>,
}

pub struct Page {
    pub size: i64,
    pub version: Version,
    pub entries: Vec<Change>,
    /// Where the next page starts, if there may be one.
    pub next: Option<String>,
}

/// What a change costs to read and to send.
pub(super) fn weight(change: &Change) -> usize {
    change.key.len() + change.value.get().len() + 200
}

/// Gathers the rows of a scan until they weigh `most`.
pub(super) fn gather(list: &mut Vec<Change>, most: usize) -> impl FnMut(Change) -> ControlFlow<()> {
    let mut bytes = 0;
    move |change| {
        bytes += weight(&change);
        list.push(change);
        if bytes < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

impl Table {
    /// The first of the keys' latest changes after a version, in order, and the version that they reach.
    pub(super) fn since(&self, version: Version) -> Result<(Vec<Change>, Version), Unavailable> {
        let sql = "SELECT * FROM entries WHERE version > ?1 UNION ALL SELECT * FROM removals WHERE version > ?1
            ORDER BY version";
        let mut changes = Vec::new();
        let is_cut = self.scan(sql, [version], gather(&mut changes, super::open::SHARED_ROOM))?;
        let reached = changes.last().filter(|_| is_cut).map_or(self.head.version, |last| last.version);
        Ok((changes, reached))
    }
}

impl Channel {
    pub async fn get(&self, key: &str) -> Result<Change, Error> {
        self.read(|table, _| table.get(key)).await?.ok_or_else(|| self.no_key(key))
    }

    pub(super) fn no_key(&self, key: &str) -> Error {
        Error::Missing(format!("the channel {:?} has no key {key:?}", self.name))
    }

    /// A key's latest values, the newest first.
    pub async fn history(&self, key: &str) -> Result<Vec<Change>, Error> {
        let (sql, mut values) = ("SELECT * FROM history WHERE key = ? ORDER BY version DESC LIMIT ?", Vec::new());
        let read = |table: &Table, limits: crate::config::ChannelLimits| {
            table.scan(sql, (key, limits.history), gather(&mut values, 4 * MOST_BYTES)).map(|_| limits.history)
        };
        match self.read(read).await? {
            0 => Err(Error::Conflict(format!("the channel {:?} keeps no history; give it `history`", self.name))),
            _ => Ok(values),
        }
    }

    pub async fn page(&self, query: &Query) -> Result<Page, Error> {
        let Query { order, after, prefix, filter, .. } = query;
        let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
        if limit > LARGEST_LIMIT {
            return Err(Error::Invalid(format!(
                "a page holds {LARGEST_LIMIT} entries at most; follow `next` for more"
            )));
        }
        let version = after.as_ref().filter(|_| *order != Order::Key).map(|text| text.parse::<Version>()).transpose();
        let version =
            version.map_err(|_| Error::Invalid("`after` must be the `next` of a page in this order".into()))?;
        let (sql, start): (_, rusqlite::types::Value) = match (order, after.as_ref().filter(|after| *after >= prefix)) {
            (Order::Key, Some(after)) => ("SELECT * FROM entries WHERE key > ? ORDER BY key", after.clone().into()),
            (Order::Key, None) => ("SELECT * FROM entries WHERE key >= ? ORDER BY key", prefix.clone().into()),
            (Order::Oldest, _) => {
                ("SELECT * FROM entries WHERE version > ? ORDER BY version", version.unwrap_or(0).into())
            }
            (Order::Newest, _) => (
                "SELECT * FROM entries WHERE version < ? ORDER BY version DESC",
                version.unwrap_or(Version::MAX).into(),
            ),
        };
        self.read(|table, _| {
            let mut page = Page { size: table.head.size, version: table.head.version, entries: Vec::new(), next: None };
            let (mut bytes, mut last) = (0, None);
            table.scan(sql, [start], |entry| {
                let has_prefix = entry.key.starts_with(prefix);
                if *order == Order::Key && !has_prefix {
                    return ControlFlow::Break(());
                }
                if page.entries.len() == limit || bytes >= MOST_BYTES {
                    page.next = last.take();
                    return ControlFlow::Break(());
                }
                bytes += weight(&entry);
                last = Some(if *order == Order::Key { entry.key.clone() } else { entry.version.to_string() });
                if has_prefix && filter.as_ref().is_none_or(|filter| entry.passes(filter)) {
                    page.entries.push(entry);
                }
                ControlFlow::Continue(())
            })?;
            Ok(page)
        })
        .await
    }
}
