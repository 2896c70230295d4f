//! The one record of which gateways are running, what each could run and what each holds. Pure logic.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// By the id of a gateway's run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster(pub BTreeMap<String, Gateway>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gateway {
    pub name: String,
    /// Its `data_dir`, which a later run has too.
    pub home: String,
    /// Rises with each write, to show that it lives.
    pub beat: u64,
    pub wants: BTreeSet<String>,
    pub holds: BTreeSet<String>,
}

impl Roster {
    pub fn holders(&self) -> BTreeMap<String, String> {
        self.0
            .values()
            .flat_map(|gateway| gateway.holds.iter().map(|name| (name.clone(), gateway.name.clone())))
            .collect()
    }

    pub fn is_held(&self, name: &str) -> bool {
        self.0.values().any(|gateway| gateway.holds.contains(name))
    }

    pub fn is_wanted(&self, name: &str) -> bool {
        self.0.values().any(|gateway| gateway.wants.contains(name))
    }

    /// The fewest leases that any of these gateways holds, among those that want `name`.
    fn lightest(&self, name: &str, is_lively: impl Fn(&str) -> bool) -> Option<usize> {
        let rivals = self.0.iter().filter(|(run, gateway)| gateway.wants.contains(name) && is_lively(run));
        rivals.map(|(_, gateway)| gateway.holds.len()).min()
    }

    /// Gives `me`, who is not in the roster, the free names that it wants, up to its share. Returns those.
    pub fn claim(&self, me: &mut Gateway, is_lively: impl Fn(&str) -> bool) -> Vec<String> {
        let (mut loads, mut claimed) = (BTreeMap::new(), Vec::new());
        for name in me.wants.clone().into_iter().filter(|name| !self.is_held(name)) {
            // A name that is left to another counts for that one, so that all are shared out in one pass.
            let rivals = self.0.iter().filter(|(run, gateway)| gateway.wants.contains(&name) && is_lively(run));
            let lightest = rivals.map(|(run, gateway)| (*loads.get(run).unwrap_or(&gateway.holds.len()), run)).min();
            if let Some((load, run)) = lightest.filter(|(load, _)| *load < me.holds.len()) {
                loads.insert(run, load + 1);
            } else {
                me.wants.remove(&name);
                me.holds.insert(name.clone());
                claimed.push(name);
            }
        }
        claimed
    }

    /// One of the names that `me` holds, if handing it over would make the shares more even.
    pub fn surplus<'a>(&self, me: &'a Gateway, is_lively: impl Fn(&str) -> bool) -> Option<&'a String> {
        let is_pending = |name: &String| !self.is_held(name) && !me.holds.contains(name);
        if self.0.iter().any(|(run, gateway)| is_lively(run) && gateway.wants.iter().any(is_pending)) {
            return None;
        }
        me.holds.iter().find(|name| self.lightest(name, &is_lively).is_some_and(|load| load + 1 < me.holds.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets each gateway take its turn until none changes anything, and returns their loads.
    fn settle(roster: &mut Roster) -> Vec<usize> {
        for _ in 0..100 {
            let before = roster.clone();
            for run in before.0.keys() {
                let mut me = roster.0.remove(run).unwrap();
                roster.claim(&mut me, |_| true);
                if let Some(name) = roster.surplus(&me, |_| true).cloned() {
                    me.holds.remove(&name);
                    me.wants.insert(name);
                }
                roster.0.insert(run.clone(), me);
            }
            if *roster == before {
                let mut loads: Vec<_> = roster.0.values().map(|gateway| gateway.holds.len()).collect();
                loads.sort_unstable();
                return loads;
            }
        }
        panic!("the leases never came to rest: {roster:?}");
    }

    #[test]
    fn shares_even_out_as_gateways_come_and_go() {
        let newcomer = || Gateway { wants: (0..10).map(|number| number.to_string()).collect(), ..Gateway::default() };
        let mut roster = Roster::default();
        for (run, loads) in [("a", &[10][..]), ("b", &[5, 5]), ("c", &[3, 3, 4]), ("d", &[2, 2, 3, 3])] {
            roster.0.insert(run.into(), newcomer());
            assert_eq!(settle(&mut roster), loads);
            assert_eq!(roster.holders().len(), 10);
        }
        roster.0.remove("a");
        assert_eq!(settle(&mut roster), [3, 3, 4]);
    }

    #[test]
    fn nothing_is_left_to_a_gateway_that_has_gone_quiet() {
        let idle = Gateway { wants: ["x".into()].into(), ..Gateway::default() };
        let mut me = Gateway { holds: ["y".into(), "z".into()].into(), ..idle.clone() };
        let roster = Roster([("idle".into(), idle)].into());
        assert!(roster.claim(&mut me, |_| true).is_empty());
        assert_eq!(roster.claim(&mut me, |_| false), ["x"]);
    }
}
