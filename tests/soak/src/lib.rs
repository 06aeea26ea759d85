//! The seeded simulation: the real machine and the bundled policy in a random world where anything may fail, held to
//! the guarantees of `docs/reference/guarantees.md`. A seed always gives the same run.

mod cast;
pub mod checks;
mod dice;
mod faults;
pub mod growth;
mod invariants;
mod policy;
mod run;
mod score;
mod tally;
mod theirs;
mod trace;
mod variety;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use ebbtide_sim::Scenario;

use self::run::Run;
pub use self::score::Violation;
pub use self::tally::Tally;
use self::trace::Trace;

/// Runs seeds on all cores, and stops early once `most_violations` have failed.
pub fn run(seeds: Range<u64>, most_violations: usize) -> Tally {
    let (next, failed) = (AtomicU64::new(seeds.start), AtomicUsize::new(0));
    let total = std::sync::Mutex::new(Tally::default());
    let work = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in taken.take_while(|seed| seeds.contains(seed) && failed.load(Ordering::Relaxed) < most_violations) {
            let mut run = Run::new(seed);
            let violation = run.play().err();
            failed.fetch_add(usize::from(violation.is_some()), Ordering::Relaxed);
            total.lock().unwrap().note(seed, &run, violation);
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| drop(scope.spawn(work)));
    });
    total.into_inner().unwrap()
}

/// One seed in full: its scenario, its timeline with every call and fault, and its verdict.
pub fn explain(seed: u64) -> String {
    let mut run = Run::new(seed);
    run.trace = Some(Trace::default());
    let verdict = run.play().map_or_else(|violation| violation.to_string(), |()| "every invariant holds".into());
    let scenario = toml::to_string(&run.world.scenario).expect("a scenario is TOML");
    let timeline = run.trace.unwrap_or_default().with_story(&run.world);
    format!("{scenario}\n{timeline}\nseed {seed}: {verdict}\nTo run it again: make soak FIRST_SEED={seed} SEEDS=1\n")
}

/// How a scenario has failed.
#[derive(Debug)]
pub struct Failure {
    /// The check's name, or `expect.KEY`.
    pub name: String,
    pub timeline: String,
}

/// Holds a scenario against every invariant and its own expectations.
pub fn replay(scenario: &Scenario) -> Result<(), Failure> {
    let mut run = Run::scripted(scenario);
    run.trace = Some(Trace::default());
    let violated = |it: Violation| (it.check().name().to_owned(), it.to_string());
    let checked = run.until_rest().map_err(violated).and_then(|()| {
        match run.world.story().expectations.into_iter().find(|verdict| !verdict.holds) {
            Some(unmet) => Err((format!("expect.{}", unmet.key), unmet.found.join("; "))),
            None => run.play().map_err(violated),
        }
    });
    let timeline = |verdict| format!("{}\n{verdict}", run.trace.unwrap_or_default().with_story(&run.world));
    checked.map_err(|(name, verdict)| Failure { name, timeline: timeline(verdict) })
}

/// A hash of all that the machine does and says in a seed. A change that alters no behaviour leaves it as it is.
pub fn digest(seed: u64) -> u64 {
    let mut run = Run::new(seed);
    run.calls = Some(String::new());
    let (verdict, mut hasher) = (run.play(), DefaultHasher::new());
    (run.calls, format!("{verdict:?} {:?}", run.world.lines())).hash(&mut hasher);
    hasher.finish()
}
