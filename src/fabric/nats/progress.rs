//! How far a batch has come, across its tries. The next leaves out what is confirmed, however long it has waited.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::fabric::Outcome;

/// Clusters on 2.10 and 2.11 keep the id of a message that they refuse, and say for the whole duplicate window that
/// they are still storing it. No real write takes this long, so it then goes under another spelling of its id.
const LONGEST_STAGING: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Progress {
    pub outcomes: Vec<Option<Outcome>>,
    /// The places of the messages of which the server says, in this try, that it is still storing a copy.
    pub staged: Vec<usize>,
    staged_since: Option<Instant>,
    spellings: BTreeMap<usize, u32>,
}

impl Progress {
    pub fn new(count: usize) -> Self {
        Self { outcomes: vec![None; count], staged: Vec::new(), staged_since: None, spellings: BTreeMap::new() }
    }

    /// 0 for the plain id.
    pub fn spelling(&self, place: usize) -> u32 {
        self.spellings.get(&place).copied().unwrap_or(0)
    }

    pub fn note_failed_try(&mut self) {
        let (staged, since) = (std::mem::take(&mut self.staged), self.staged_since.take().unwrap_or_else(Instant::now));
        if since.elapsed() > LONGEST_STAGING {
            staged.into_iter().for_each(|place| *self.spellings.entry(place).or_default() += 1);
        } else if !staged.is_empty() {
            self.staged_since = Some(since);
        }
    }
}
