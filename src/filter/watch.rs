//! Notices names that never have a value, which are most often misspelt.

use std::cell::Cell;

use super::Filter;
use super::error::{clip, printable};
use crate::message::{Fields, Value};

/// No warning comes before this many events.
const PATIENCE: u64 = 20;

/// How many events must have lacked a name that the filter asked for.
const MISSES: u8 = 3;

/// After this many events only a sample is watched, so that a name which is never reached costs little.
const CLOSE_WATCH: u64 = 1000;

/// One event in this many is then watched. A prime, so as not to fall in step with a cycle of events.
const SAMPLE: u64 = 101;

/// Watches one filter's names until each has had a value or drawn its warning.
#[derive(Debug)]
pub struct NameWatch {
    filter: Filter,
    events: u64,
    /// For each name, `None` once it is no longer watched.
    names: Vec<Option<Record>>,
    is_done: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    misses: u8,
    /// The event of the last miss, since a filter may ask for a name many times.
    missed_in: u64,
}

impl NameWatch {
    pub fn new(filter: &Filter) -> Self {
        let names = vec![Some(Record::default()); filter.0.names.len()];
        Self { filter: filter.clone(), events: 0, names, is_done: false }
    }

    /// Takes note of an event that the filter has judged. Each name is in at most one warning.
    #[inline]
    pub fn observe(&mut self, fields: &Fields) -> Option<String> {
        self.events += 1;
        if self.is_done || (self.events > CLOSE_WATCH && !self.events.is_multiple_of(SAMPLE)) {
            return None;
        }
        self.follow(fields);
        self.warn(|record| record.misses >= MISSES, PATIENCE)
    }

    /// The warning for names that have had no value, for when no more events will come.
    pub fn finish(mut self) -> Option<String> {
        self.warn(|record| record.misses > 0, 0)
    }

    /// Judges the event again, so as to read the very names that the filter did and no others.
    fn follow(&mut self, fields: &Fields) {
        let (program, event) = (&self.filter.0, self.events);
        let records = Cell::from_mut(&mut self.names[..]).as_slice_of_cells();
        program.root.judge(&|name| {
            let value = fields.get(&program.names[name].field);
            records[name].set(records[name].get().filter(|_| value == Value::Null).map(|record| Record {
                misses: record.misses.saturating_add((record.missed_in != event).into()),
                missed_in: event,
            }));
            value
        });
        self.is_done = self.names.iter().all(Option::is_none);
    }

    fn warn(&mut self, is_due: fn(&Record) -> bool, patience: u64) -> Option<String> {
        if self.events < patience {
            return None;
        }
        let due = self.names.iter_mut().zip(&self.filter.0.names).filter_map(|(record, name)| {
            record.take_if(|record| is_due(record)).map(|_| format!("`{}`", printable(&clip(&name.spelling))))
        });
        let names = due.reduce(|list, name| list + " or " + &name)?;
        Some(format!(
            "no event so far has had a value for {names}; check the spelling and the case, put a string in \
             single quotes, and try the filter with `tapline filter --explain`"
        ))
    }
}
