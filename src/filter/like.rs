//! `LIKE`, in one pass over the text.
//!
//! The `%`s cut a pattern into runs of fixed length. The first and last are tied to the text's ends. For each
//! one between, the earliest match is as good as any, so nothing is ever tried twice.

use std::collections::HashMap;

use memchr::memmem::Finder;

/// The longest run between two `%`s that may hold a `_`, in characters.
pub const MAX_WILD_RUN: usize = 4096;

/// Characters, with `None` for `_`.
type Run = Vec<Option<char>>;

pub struct Like {
    first: Run,
    middle: Vec<Search>,
    /// `None` if the pattern has no `%`.
    last: Option<Run>,
}

enum Search {
    Plain(Box<Finder<'static>>),
    Wild(ShiftAnd),
}

/// Tracks every partial match at once, as one bit for each position in the run.
struct ShiftAnd {
    length: usize,
    /// The positions at which each character of the run may stand.
    masks: HashMap<char, Vec<u64>>,
    /// The positions of `_`, where any other may.
    wildcards: Vec<u64>,
}

impl Like {
    /// Fails with a problem and a hint.
    pub fn new(pattern: &str, escape: Option<char>) -> Result<Self, (String, &'static str)> {
        let (mut runs, mut run) = (Vec::new(), Run::new());
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            match character {
                _ if Some(character) == escape => match characters.next() {
                    None => return Err(("the pattern ends with its escape character".into(), "write it twice")),
                    escaped => run.push(escaped),
                },
                '%' => runs.push(std::mem::take(&mut run)),
                '_' => run.push(None),
                _ => run.push(Some(character)),
            }
        }
        let mut runs = runs.into_iter();
        let Some(first) = runs.next() else { return Ok(Self { first: run, middle: Vec::new(), last: None }) };
        let search = |run: Run| match run.iter().copied().collect::<Option<String>>() {
            Some(plain) => Ok(Search::Plain(Box::new(Finder::new(&plain).into_owned()))),
            None if run.len() <= MAX_WILD_RUN => Ok(Search::Wild(ShiftAnd::new(&run))),
            None => Err((format!("a `_` is among more than {MAX_WILD_RUN} characters between two `%`s"), "use fewer")),
        };
        let middle = runs.filter(|run| !run.is_empty()).map(search).collect::<Result<_, _>>()?;
        Ok(Self { first, middle, last: Some(run) })
    }

    pub fn matches(&self, text: &str) -> bool {
        let mut characters = text.chars();
        let fits =
            |wanted: &Option<char>, found: Option<char>| found.is_some() && (wanted.is_none() || *wanted == found);
        if !self.first.iter().all(|wanted| fits(wanted, characters.next())) {
            return false;
        }
        let Some(last) = &self.last else { return characters.next().is_none() };
        last.iter().rev().all(|wanted| fits(wanted, characters.next_back()))
            && self.middle.iter().try_fold(characters.as_str(), |rest, search| search.after(rest)).is_some()
    }
}

impl Search {
    /// What follows the earliest match.
    fn after<'t>(&self, text: &'t str) -> Option<&'t str> {
        match self {
            Self::Plain(finder) => text.get(finder.find(text.as_bytes())? + finder.needle().len()..),
            Self::Wild(search) => search.after(text),
        }
    }
}

impl ShiftAnd {
    fn new(run: &[Option<char>]) -> Self {
        let set = |mask: &mut Vec<u64>, position: usize| mask[position / 64] |= 1 << (position % 64);
        let mut wildcards = vec![0; run.len().div_ceil(64)];
        (0..run.len()).filter(|&position| run[position].is_none()).for_each(|position| set(&mut wildcards, position));
        let mut masks = HashMap::new();
        for (position, character) in run.iter().enumerate() {
            if let Some(character) = character {
                set(masks.entry(*character).or_insert_with(|| wildcards.clone()), position);
            }
        }
        Self { length: run.len(), masks, wildcards }
    }

    fn after<'t>(&self, text: &'t str) -> Option<&'t str> {
        let mut matched = vec![0_u64; self.wildcards.len()];
        let mut characters = text.chars();
        while matched[(self.length - 1) / 64] >> ((self.length - 1) % 64) & 1 == 0 {
            let mut carry = 1;
            for (word, mask) in matched.iter_mut().zip(self.masks.get(&characters.next()?).unwrap_or(&self.wildcards)) {
                (*word, carry) = ((*word << 1 | carry) & mask, *word >> 63);
            }
        }
        Some(characters.as_str())
    }
}
