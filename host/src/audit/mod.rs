//! Which workloads would be hurt if nodes went now. It reads a [`Snapshot`] of the cluster, and runs the real core and
//! policies on it in virtual time.

mod findings;
mod installed;
mod page;
mod report;
mod room;
mod snapshot;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use ebbtide_sdk::NoticeKind;
use parking_lot::Mutex;

pub use self::findings::Verdict;
pub use self::installed::{Installed, LivePolicies};
pub use self::page::page;
pub use self::report::Report;
pub use self::room::Room;
pub use self::snapshot::Snapshot;
pub use self::trial::scenario;
use self::trial::{Outcome, Trial};

/// More would only take memory: one cluster's audit has seconds of work.
const MOST_THREADS: usize = 8;

/// What to try.
pub struct Audit<'a> {
    pub snapshot: &'a Snapshot,
    pub policies: LivePolicies,
    /// Whether the daemon may relabel pods.
    pub relabel_pods: bool,
    /// Each is a set of nodes that go at once, by their place in the snapshot.
    pub departures: Vec<Vec<usize>>,
    pub notices: Vec<NoticeKind>,
    pub room: Room<'a>,
}

/// Calls `work` for each number below `count`, on several threads, and gives the results in order.
fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
    let take_turns = || {
        for place in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|it| *it < count) {
            let result = work(place);
            results.lock().insert(place, result);
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(take_turns))));
    results.into_inner().into_values().collect()
}

impl Audit<'_> {
    /// `progress` hears what percentage of the work is done.
    pub fn run(&self, progress: impl Fn(usize) + Sync) -> Report {
        let trials =
            self.departures.iter().flat_map(|nodes| self.notices.iter().map(move |kind| Trial { nodes, kind }));
        let (trials, passes) = (Vec::from_iter(trials), if self.relabel_pods { 1 } else { 2 });
        let total: usize = trials.iter().map(|trial| passes * self.snapshot.pods_on(trial.nodes)).sum();
        let done = AtomicUsize::new(0);
        let advance = |pods| progress(100 * (done.fetch_add(pods, Ordering::Relaxed) + pods) / total.max(1));
        let mut outcomes = in_parallel(trials.len(), |place| self.try_out(&trials[place], &advance));
        if !self.relabel_pods {
            self.weigh_relabelling(&trials, &mut outcomes, &advance);
        }
        let mut tally = report::Tally::default();
        trials.iter().zip(outcomes).for_each(|(trial, outcome)| tally.add(self.snapshot, trial.nodes, outcome));
        tally.finish(self)
    }

    /// Tries each workload once more for each situation that it is in, however many nodes put it there.
    fn weigh_relabelling(&self, trials: &[Trial], outcomes: &mut [Outcome], progress: &(dyn Fn(usize) + Sync)) {
        let mut met = BTreeSet::new();
        let wanted = Vec::from_iter(outcomes.iter().map(|outcome| {
            let findings = outcome.findings.iter().map(|(key, finding)| (key.as_str(), finding));
            BTreeMap::from_iter(
                findings.filter(|(key, it)| it.may_yield_to_relabelling() && met.insert((*key, it.situation()))),
            )
        }));
        let retried = in_parallel(trials.len(), |place| self.try_relabelling(&trials[place], &wanted[place], progress));
        let mut verdicts = BTreeMap::new();
        for (wanted, outcome) in wanted.iter().zip(retried) {
            let found = outcome.findings.into_iter();
            verdicts.extend(found.filter_map(|(key, it)| {
                let situation = wanted.get(key.as_str())?.situation();
                Some(((key, situation), it.verdict))
            }));
        }
        for (key, finding) in outcomes.iter_mut().flat_map(|outcome| &mut outcome.findings) {
            if let Some(verdict) = verdicts.get(&(key.clone(), finding.situation())) {
                finding.with_relabelling = finding.verdict.min(*verdict);
            }
        }
    }
}
