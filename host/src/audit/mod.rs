//! Which workloads would be hurt if nodes went now. It reads a [`Snapshot`] of the cluster, and runs the real core and
//! policies on it in virtual time.

pub mod admission;
mod causes;
mod details;
mod findings;
mod installed;
mod page;
mod relabelling;
mod report;
mod room;
mod scenario;
mod snapshot;
mod topology;
mod trial;
mod ways;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use ebbtide_sdk::NoticeKind;
use ebbtide_sim::Scenario;
use parking_lot::Mutex;

pub use self::causes::Verdict;
pub use self::installed::Installed;
pub use self::page::page;
pub use self::report::Report;
use self::room::Pending;
pub use self::room::Room;
pub use self::snapshot::Snapshot;
use self::trial::{Outcome, Trial};
pub use self::ways::Way;
use self::ways::Ways;
use crate::cluster::lease::Protection;
use crate::simulate::Confined;

/// More would only take memory: one cluster's audit has seconds of work.
const MOST_THREADS: usize = 8;
/// Trials run side by side only while they have no more pods than this between them. Each pod takes about 20 KB.
const MOST_PODS: usize = 10_000;

/// What to try.
pub struct Audit<'a> {
    pub snapshot: &'a Snapshot,
    pub cluster: &'a str,
    pub policies: Confined,
    /// `None` without a daemon.
    pub protection: Option<Protection>,
    /// Each is a set of nodes that go at once, by their place in the snapshot.
    pub departures: Vec<Vec<usize>>,
    /// In place of each node's own.
    pub ways: Vec<Way>,
    pub room: Room<'a>,
    /// Whether each leaving node is replaced by one like it, as Karpenter's always are.
    pub replaced: bool,
}

/// One node as it is now, with a notice of this kind.
pub fn scenario(snapshot: &Snapshot, node: usize, kind: NoticeKind) -> Scenario {
    let (nodes, most_elsewhere) = (&[node], scenario::MOST_ELSEWHERE);
    let (workloads, stranded) = (&scenario::by_workload(snapshot, nodes), &Room::new(snapshot, &[]).stranded(nodes));
    scenario::Cast { snapshot, nodes, workloads, stranded, most_elsewhere }.scenario(vec![trial::own_notice(kind)])
}

/// Calls `work` for each number below `count`, on up to `most` threads, and gives the results in order.
fn in_parallel<T: Send>(count: usize, most: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
    let take_turns = || {
        for place in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|it| *it < count) {
            let result = work(place);
            results.lock().insert(place, result);
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(most);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(take_turns))));
    results.into_inner().into_values().collect()
}

impl Audit<'_> {
    /// `progress` hears what percentage of the work is done.
    pub fn run(&self, progress: impl Fn(usize) + Sync) -> Report {
        let stranded =
            in_parallel(self.departures.len(), MOST_THREADS, |place| self.room.stranded(&self.departures[place]));
        let (ways, mut trials) = (Ways::new(self.snapshot), Vec::new());
        for (nodes, stranded) in self.departures.iter().zip(&stranded) {
            let leaving = match self.ways.is_empty() {
                true => ways.for_nodes(
                    nodes,
                    stranded.values().all(|why| matches!(why, Pending::Predecessor | Pending::OverQuota)),
                ),
                false => self.ways.iter().map(|way| nodes.iter().map(|node| (*node, *way)).collect()).collect(),
            };
            trials.extend(leaving.into_iter().map(|leaving| Trial { leaving, stranded }));
        }
        let may_gain = self.protection != Some(Protection::FULL);
        let pods = trials.iter().map(|trial| self.snapshot.pods_on(trial.nodes()));
        let (total, done) = (pods.sum::<usize>() * if may_gain { 2 } else { 1 }, AtomicUsize::new(0));
        let advance = |pods| progress(100 * (done.fetch_add(pods, Ordering::Relaxed) + pods) / total.max(1));
        let mut outcomes = in_parallel(trials.len(), self.threads(), |place| self.try_out(&trials[place], &advance));
        if may_gain {
            self.weigh_protection(&trials, &mut outcomes, &advance);
        }
        let mut tally = report::Tally::default();
        trials.iter().zip(outcomes).for_each(|(trial, outcome)| tally.add(self.snapshot, &trial.leaving, outcome));
        tally.finish(self)
    }

    fn threads(&self) -> usize {
        let largest = self.departures.iter().map(|nodes| self.snapshot.pods_on(nodes.iter().copied())).max();
        (MOST_PODS / largest.unwrap_or(0).max(1)).clamp(1, MOST_THREADS)
    }

    /// Tries each workload once more for each situation that it is in, however many nodes put it there.
    fn weigh_protection(&self, trials: &[Trial], outcomes: &mut [Outcome], progress: &(dyn Fn(usize) + Sync)) {
        let mut met = BTreeSet::new();
        let wanted = Vec::from_iter(outcomes.iter().map(|outcome| {
            let findings = outcome.findings.iter().map(|(key, finding)| (key.as_str(), finding));
            BTreeMap::from_iter(findings.filter(|(key, it)| it.may_gain() && met.insert((*key, it.situation()))))
        }));
        let retried = in_parallel(trials.len(), self.threads(), |place| {
            self.try_protected(&trials[place], &wanted[place], progress)
        });
        let mut verdicts = BTreeMap::new();
        for (wanted, outcome) in wanted.iter().zip(retried) {
            let found = outcome.findings.into_iter();
            verdicts.extend(found.filter_map(|(key, it)| {
                let situation = wanted.get(key.as_str())?.situation();
                Some(((key, situation), it.verdict()))
            }));
        }
        for (key, finding) in outcomes.iter_mut().flat_map(|outcome| &mut outcome.findings) {
            if let Some(verdict) = verdicts.get(&(key.clone(), finding.situation())) {
                finding.protected = Some(finding.verdict().min(*verdict));
            }
        }
    }
}
