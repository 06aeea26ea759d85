//! What is measured, the samples, and their table.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Instant;

use parking_lot::Mutex;

/// A row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    FirstEviction,
    Release,
    /// By the number of nodes, as are the others with a number.
    Cordoned(usize),
    Drained(usize),
    Requests(usize),
    NodeLists(usize),
    StormMemory(usize),
    StormProcessor(usize),
    SpotCordoned,
    HooksExpired,
    FirstDeregistration,
    BalancerRelease,
    BalancerCalls(usize),
    PlanMedian,
    PlanTail,
    Ready(usize),
    IdleMemory(usize),
    IdleHeap(usize),
    IdleCalls,
    IdleReceives,
}

impl Measure {
    pub fn label(self) -> String {
        let storm = |nodes, what| format!("{nodes} nodes × 20 pods at once: {what}");
        match self {
            Self::FirstEviction => "Message sent → first eviction, ms".into(),
            Self::Release => "Last pod stopped → hook completed, ms".into(),
            Self::Cordoned(nodes) => storm(nodes, "all cordoned, s"),
            Self::Drained(nodes) => storm(nodes, "all drained, s"),
            Self::Requests(nodes) => storm(nodes, "Kubernetes requests per node"),
            Self::NodeLists(nodes) => storm(nodes, "listings of Nodes"),
            Self::StormMemory(nodes) => storm(nodes, "peak memory, MB"),
            Self::StormProcessor(nodes) => storm(nodes, "the handler's own CPU time, s"),
            Self::SpotCordoned => "50 spot warnings behind 600 hooks: all cordoned, s".into(),
            Self::HooksExpired => "50 spot warnings behind 600 hooks: hooks expired".into(),
            Self::FirstDeregistration => "In 3 of 500 target groups: first deregistration, s".into(),
            Self::BalancerRelease => "In 3 of 500 target groups: last target drained → hook completed, s".into(),
            Self::BalancerCalls(1) => "In 3 of 500 target groups: ELB calls for one node".into(),
            Self::BalancerCalls(nodes) => format!("In 3 of 500 target groups: ELB calls for {nodes} nodes"),
            Self::PlanMedian => "`plan` for 110 pods: median, ms".into(),
            Self::PlanTail => "`plan` for 110 pods: p99, ms".into(),
            Self::Ready(nodes) => format!("Start → ready with {nodes} nodes, s"),
            Self::IdleMemory(nodes) => format!("Idle memory with {nodes} nodes: resident, MB"),
            Self::IdleHeap(nodes) => format!("Idle memory with {nodes} nodes: anonymous, MB"),
            Self::IdleCalls => "Idle AWS calls a minute, other than to SQS".into(),
            Self::IdleReceives => "Idle SQS calls a minute".into(),
        }
    }
}

/// The samples of each measure, by contender. What did not happen within its scenario's limit is infinite.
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

    /// Markdown, with the median, least and greatest sample in each cell.
    pub fn table(&self) -> String {
        let mut table =
            format!("| | {} |\n{}|\n", self.contenders.join(" | "), "|---".repeat(self.contenders.len() + 1));
        let measures: Vec<Measure> = self.samples.lock().keys().copied().collect();
        for measure in measures {
            let cell = |contender: &String| {
                let Some(samples) = self.of(contender, measure) else { return "–".into() };
                let [least, median, most] = [0.0, 0.5, 1.0].map(|share| figure(quantile(&samples, share)));
                if least == most { median } else { format!("{median} ({least}–{most})") }
            };
            let cells: Vec<String> = self.contenders.iter().map(cell).collect();
            let _ = writeln!(table, "| {} | {} |", measure.label(), cells.join(" | "));
        }
        table
    }

    /// Every sample. An unfinished one is null.
    pub fn json(&self) -> String {
        let samples = self.samples.lock();
        let labelled: BTreeMap<_, _> = samples.iter().map(|(measure, all)| (measure.label(), all)).collect();
        format!("{:#}\n", serde_json::json!(labelled))
    }
}
