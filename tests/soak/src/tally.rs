//! What a range of seeds came to: its failures, and how much of the net was tried.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use crate::checks::{Check, Excuse};
use crate::run::Run;
use crate::score::{Score, Violation};
use crate::variety;

/// A name, a count and a remark.
type Row = (String, u64, String);

#[derive(Default)]
pub struct Tally {
    pub seeds: u64,
    pub events: u64,
    /// By seed.
    pub violations: BTreeMap<u64, Violation>,
    score: Score,
    /// In how many seeds each thing came about, and each cause was kept out.
    things: BTreeMap<String, u64>,
}

impl Tally {
    pub(crate) fn note(&mut self, seed: u64, run: &Run, violation: Option<Violation>) {
        (self.seeds, self.events) = (self.seeds + 1, self.events + run.events);
        self.violations.extend(violation.map(|violation| (seed, violation)));
        self.score.add(&run.referee.score);
        for name in run.variety.found(&run.world) {
            *self.things.entry(name).or_default() += 1;
        }
    }

    pub fn add(&mut self, other: Self) {
        (self.seeds, self.events) = (self.seeds + other.seeds, self.events + other.events);
        self.violations.extend(other.violations);
        self.score.add(&other.score);
        other.things.into_iter().for_each(|(name, count)| *self.things.entry(name).or_default() += count);
    }

    /// Each heading, with its rows.
    fn sections(&self) -> [(&'static str, Vec<Row>); 3] {
        let check = |it: &Check| (it.name().into(), self.score.reached(*it), String::new());
        let excuse = |it: &Excuse| {
            let (applied, needed) = self.score.excused(*it);
            (it.name().into(), applied, format!(" (needed {needed} times)"))
        };
        let thing = |name: String| (name.clone(), self.things.get(&name).copied().unwrap_or(0), String::new());
        [
            ("Times that each check was reached", Check::ALL.iter().map(check).collect()),
            ("Times that each excuse applied", Excuse::ALL.iter().map(excuse).collect()),
            ("Seeds that had each thing", variety::names().map(thing).collect()),
        ]
    }

    /// The names of all that has a count of zero.
    pub fn never(&self) -> Vec<String> {
        let rows = self.sections().into_iter().flat_map(|(_, rows)| rows);
        rows.filter(|(_, count, _)| *count == 0).map(|(name, ..)| name).collect()
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (heading, rows) in self.sections() {
            writeln!(f, "{heading}")?;
            rows.iter().try_for_each(|(name, count, remark)| writeln!(f, "{count:>10}  {name}{remark}"))?;
        }
        Ok(())
    }
}
