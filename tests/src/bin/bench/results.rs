//! What is measured, the samples, and their table.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Instant;

use parking_lot::Mutex;

use crate::audit::Scope;
use crate::contender::EBBTIDE;
use crate::storm::Storm;

/// A row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    FirstEviction,
    Release,
    Cordoned(Storm),
    Drained(Storm),
    Requests(Storm),
    StormHeap(Storm),
    StormProcessor(Storm),
    /// By the number of nodes, as are the others with a number.
    Ready(usize),
    IdleMemory(usize),
    IdleHeap(usize),
    AuditTime(Scope),
    AuditMemory(Scope),
    PacedTime,
    PacedMissing,
    RollTime,
    RollMissing,
}

impl Measure {
    pub fn label(self) -> String {
        match self {
            Self::FirstEviction => "Message sent → first eviction, ms".into(),
            Self::Release => "Last pod stopped → hook completed, ms".into(),
            Self::Cordoned(storm) => format!("{storm}: all cordoned, s"),
            Self::Drained(storm) => format!("{storm}: all drained, s"),
            Self::Requests(storm) => format!("{storm}: Kubernetes requests per node"),
            Self::StormHeap(storm) => format!("{storm}: peak memory, anonymous, MB"),
            Self::StormProcessor(storm) => format!("{storm}: the handler's own processor time, s"),
            Self::Ready(nodes) => format!("Start → ready with {nodes} nodes, s"),
            Self::IdleMemory(nodes) => format!("Idle memory with {nodes} nodes: resident, MB"),
            Self::IdleHeap(nodes) => format!("Idle memory with {nodes} nodes: anonymous, MB"),
            Self::PacedTime => "Paced drain: times the least that start-up allows".into(),
            Self::PacedMissing => "Paced drain: most members that were not Ready".into(),
            Self::RollTime => "Roll of 30 nodes: times the least that start-up allows".into(),
            Self::RollMissing => "Roll of 30 nodes: most pods of one workload that were not Ready".into(),
            Self::AuditTime(scope) => format!("{scope}: time, s"),
            Self::AuditMemory(scope) => format!("{scope}: peak memory, resident, MB"),
        }
    }
}

/// The samples of each measure, by contender and then by round. What did not happen within its scenario's limit is
/// infinite, so that the samples of one round stay side by side.
pub struct Results {
    pub contenders: Vec<String>,
    samples: Mutex<BTreeMap<Measure, BTreeMap<String, Vec<f64>>>>,
}

/// The seconds from one instant to another, which may come first or never.
pub fn seconds(from: Instant, to: Option<Instant>) -> f64 {
    to.map_or(f64::INFINITY, |to| (to - from).as_secs_f64() - (from - to).as_secs_f64())
}

/// About three significant digits.
pub fn figure(value: f64) -> String {
    match value.abs() {
        f64::INFINITY => "unfinished".into(),
        size if size >= 100.0 || size.fract() == 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// The sample that this share of all is not above.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = (sorted.len() - 1) as f64 * share;
    sorted[place.floor() as usize].midpoint(sorted[place.ceil() as usize])
}

/// The median, with the least and greatest sample.
fn cell(samples: Option<Vec<f64>>) -> String {
    let Some(samples) = samples else { return "–".into() };
    let [least, median, most] = [0.0, 0.5, 1.0].map(|share| figure(quantile(&samples, share)));
    if least == most { median } else { format!("{median} ({least}–{most})") }
}

impl Results {
    pub fn new(contenders: Vec<String>) -> Self {
        Self { contenders, samples: Mutex::default() }
    }

    pub fn add(&self, contender: &str, measure: Measure, value: f64) {
        eprintln!("{contender}: {}: {}", measure.label(), figure(value));
        self.samples.lock().entry(measure).or_default().entry(contender.into()).or_default().push(value);
    }

    pub fn of(&self, contender: &str, measure: Measure) -> Option<Vec<f64>> {
        self.samples.lock().get(&measure)?.get(contender).cloned()
    }

    pub fn median(&self, contender: &str, measure: Measure) -> Option<f64> {
        self.of(contender, measure).map(|samples| quantile(&samples, 0.5))
    }

    /// One series over another, round by round. A round has no ratio if both are zero or both unfinished.
    fn ratios(&self, over: (&str, Measure), under: (&str, Measure)) -> Option<Vec<f64>> {
        let pairs = self.of(over.0, over.1)?.into_iter().zip(self.of(under.0, under.1)?);
        let ratios: Vec<f64> = pairs.map(|(over, under)| over / under).filter(|ratio| !ratio.is_nan()).collect();
        (!ratios.is_empty()).then_some(ratios)
    }

    /// The median of [`Self::ratios`]. Unlike a ratio of medians, it does not drift with the machine's speed.
    pub fn paired(&self, over: (&str, Measure), under: (&str, Measure)) -> Option<f64> {
        self.ratios(over, under).map(|ratios| quantile(&ratios, 0.5))
    }

    /// The samples, as Markdown.
    pub fn table(&self) -> String {
        self.tabulate("", &Vec::from_iter(&self.contenders), |name, measure| self.of(name, measure))
    }

    /// ebbtide's samples over each other contender's, as Markdown.
    pub fn ratio_table(&self) -> String {
        let others: Vec<_> = self.contenders.iter().filter(|name| *name != EBBTIDE).collect();
        self.tabulate("ebbtide, times that of", &others, |name, measure| {
            self.ratios((EBBTIDE, measure), (name, measure))
        })
    }

    /// Rows with no figure are left out, and so is the head of a table with no rows.
    fn tabulate(&self, corner: &str, names: &[&String], series: impl Fn(&str, Measure) -> Option<Vec<f64>>) -> String {
        let mut rows = String::new();
        let measures: Vec<Measure> = self.samples.lock().keys().copied().collect();
        for measure in measures.into_iter().filter(|it| names.iter().any(|name| series(name, *it).is_some())) {
            let cells: Vec<String> = names.iter().map(|name| cell(series(name, measure))).collect();
            let _ = writeln!(rows, "| {} | {} |", measure.label(), cells.join(" | "));
        }
        if rows.is_empty() {
            return rows;
        }
        let names: Vec<&str> = names.iter().map(|name| name.as_str()).collect();
        format!("| {corner} | {} |\n{}|\n{rows}", names.join(" | "), "|---".repeat(names.len() + 1))
    }

    /// Every sample. An unfinished one is null.
    pub fn json(&self) -> String {
        let samples = self.samples.lock();
        let labelled: BTreeMap<_, _> = samples.iter().map(|(measure, all)| (measure.label(), all)).collect();
        format!("{:#}\n", serde_json::json!(labelled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paired(ours: &[f64], theirs: &[f64]) -> Option<f64> {
        let (results, measure) = (Results::new(Vec::new()), Measure::Release);
        ours.iter().for_each(|value| results.add("a", measure, *value));
        theirs.iter().for_each(|value| results.add("b", measure, *value));
        results.paired(("a", measure), ("b", measure))
    }

    #[test]
    fn a_ratio_is_taken_within_each_round() {
        // The medians are equal.
        assert_eq!(paired(&[2.0, 4.0, 8.0], &[1.0, 8.0, 4.0]), Some(2.0));
        assert_eq!(paired(&[3.0, 50.0, 50.0], &[1.0]), Some(3.0));
    }

    #[test]
    fn a_round_that_neither_finished_says_nothing() {
        assert_eq!(paired(&[f64::INFINITY, 1.0], &[f64::INFINITY, 2.0]), Some(0.5));
        assert_eq!(paired(&[f64::INFINITY], &[1.0]), Some(f64::INFINITY));
        assert_eq!(paired(&[0.0], &[0.0]), None);
    }
}
