//! Which workloads would be hurt if nodes went now. It reads a [`Snapshot`] of the cluster, and runs the real core and
//! policies on it in virtual time.

mod findings;
mod installed;
mod page;
mod report;
mod room;
mod snapshot;
mod trial;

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

impl Audit<'_> {
    /// `progress` hears how many of the departures are done.
    pub fn run(&self, progress: impl Fn(usize) + Sync) -> Report {
        let (next, done, report) = (AtomicUsize::new(0), AtomicUsize::new(0), Mutex::new(report::Tally::default()));
        let work = || {
            while let Some(nodes) = self.departures.get(next.fetch_add(1, Ordering::Relaxed)) {
                let outcome = self.try_out(nodes);
                report.lock().add(self.snapshot, nodes, outcome);
                progress(done.fetch_add(1, Ordering::Relaxed) + 1);
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        report.into_inner().finish(self)
    }
}
