//! The seeded simulation: the real machine and the bundled policy in a random world where anything may fail, held to
//! the guarantees of `docs/reliability.md`. A seed always gives the same run.

mod cast;
mod dice;
mod faults;
pub mod growth;
mod invariants;
mod policy;
mod trace;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use ebbtide_core::drain::Task;
use ebbtide_core::record::Phase;
use ebbtide_sdk::Duration;
use ebbtide_sim::world::Event;
use ebbtide_sim::{Scenario, World};

use self::dice::Dice;
use self::faults::{Cue, Faults};
pub use self::invariants::Violation;
use self::invariants::{Checked, Referee};
use self::policy::Native;
use self::trace::Trace;

/// Long enough for a machine to look at its instance again after the last fault.
const LULL: Duration = Duration::seconds(90);

/// What a range of seeds came to.
#[derive(Default)]
pub struct Tally {
    pub seeds: u64,
    pub events: u64,
    /// For each reason of an Event or line of the story, how many seeds had it.
    pub reasons: BTreeMap<String, u64>,
    /// By seed.
    pub violations: BTreeMap<u64, Violation>,
}

struct Run {
    seed: u64,
    world: World,
    faults: Faults,
    referee: Referee,
    trace: Option<Trace>,
    /// Every call with its time and all its data, if a [`digest`] is wanted.
    calls: Option<String>,
    events: u64,
    /// The number of the last call that the referee has seen.
    seen: u64,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let scenario = cast::scenario(&mut dice);
        let mut world = World::new(&scenario, Native::new(seed, &scenario, dice.maybe(12, Dice::fork)));
        let faults = Faults::new(dice, &mut world);
        Self::of(seed, world, faults)
    }

    fn of(seed: u64, world: World, faults: Faults) -> Self {
        Self {
            seed,
            referee: Referee::new(&world, policy::loaded(&world.scenario)),
            world,
            faults,
            trace: None,
            calls: None,
            events: 0,
            seen: 0,
        }
    }

    /// The seed's own story, a lull, and then an operator who cancels whatever is left.
    fn play(&mut self) -> Checked {
        let acts = AssertUnwindSafe(|| {
            self.until_rest()?;
            self.faults.cease(&mut self.world);
            self.world.after(LULL, Event::Cue(usize::MAX));
            self.until_rest()?;
            self.referee.at_rest(&self.world)?;
            (0..self.world.servers.len()).for_each(|server| self.world.after(Duration::ZERO, Event::Cancel(server)));
            self.until_rest()?;
            self.referee.at_rest(&self.world)?;
            self.referee.all_cancelled(&self.world)
        });
        catch_unwind(acts).unwrap_or_else(|_| Err(Violation { invariant: "no-panic", detail: "see above".into() }))
    }

    fn until_rest(&mut self) -> Checked {
        while let Some(event) = self.world.advance() {
            self.events += 1;
            self.trace.iter_mut().for_each(|trace| trace.event(&self.world, &event));
            self.referee.before(&self.world, &event)?;
            match event {
                Event::Cue(index) => match self.faults.cue(index) {
                    Some(Cue::Reload) => self.reload(),
                    Some(Cue::DeleteDrain(server)) => self.delete_drain(server),
                    Some(Cue::Probe(server)) => self.probe(server)?,
                    None => {}
                },
                Event::Step(server, id) => {
                    // The agenda keeps steps that an earlier one has made needless.
                    let now = Some(self.world.now);
                    if self.world.driver(server).is_some_and(|driver| (driver.id, driver.due) == (id, now)) {
                        self.world.handle(event);
                        self.stepped(server)?;
                    }
                }
                Event::Land(ref call) => {
                    let server = call.server;
                    self.faults.ahead_of(&mut self.world, call);
                    self.world.handle(event);
                    self.faults.between_effects(&mut self.world, server);
                }
                _ => self.world.handle(event),
            }
        }
        self.referee.ended(&self.world)
    }

    fn reload(&mut self) {
        let policies = self.faults.reload(self.seed, &mut self.world);
        let settings = toml::Value::from(policies.settings.clone());
        self.referee.reloaded(&self.world, policies);
        self.trace.iter_mut().for_each(|trace| trace.note(&self.world, format!("reload with {settings}")));
    }

    /// Without the finalizer nothing could be undone, and a drain does not wait for it: the right to set it is optional.
    fn delete_drain(&mut self, server: usize) {
        if self.world.servers[server].drain.as_ref().is_some_and(|(spec, _)| spec.finalizer) {
            self.world.after(Duration::ZERO, Event::DeleteDrain(server));
        }
    }

    /// A machine that sleeps has nothing to do. If it does when stepped now, it has forgotten to ask for a wake-up.
    fn probe(&mut self, server: usize) -> Checked {
        let world = &mut self.world;
        let Some(driver) = world.driver(server).filter(|driver| driver.due != Some(world.now)) else { return Ok(()) };
        let (id, before, seen) = (driver.id, driver.machine.status().clone(), self.seen);
        world.wake(server);
        world.handle(Event::Step(server, id));
        // A write that holds only a new message is no work.
        let call = world
            .calls()
            .find(|call| call.number > seen && call.task != Task::Store)
            .map(|call| format!("{:?}", call.task));
        let status = world.driver(server).map(|driver| driver.machine.status());
        let moved = status.filter(|it| (it.phase, &it.times) != (before.phase, &before.times));
        // Nor is it work to go from waiting for a turn to waiting for the ceiling.
        let moved = moved.filter(|it| (it.phase, before.phase) != (Phase::Queued, Phase::Queued));
        let overslept = call.or(moved.map(|status| format!("{} with {:?}", status.phase, status.times)));
        self.stepped(server)?;
        let detail = overslept.map(|what| format!("node-{server} sleeps although {what} is due"));
        detail.map_or(Ok(()), |detail| Err(Violation { invariant: "wakes-in-time", detail }))
    }

    fn stepped(&mut self, server: usize) -> Checked {
        let before = self.seen;
        self.trace.iter_mut().for_each(|trace| trace.status(&self.world, server));
        for call in self.world.calls().filter(|call| call.number > before) {
            self.seen = self.seen.max(call.number);
            self.trace.iter_mut().for_each(|trace| trace.call(&self.world, call));
            self.calls.iter_mut().for_each(|calls| write!(calls, "{call:?}").expect("a String takes any text"));
            self.referee.sent(&self.world, call)?;
        }
        if self.seen > before {
            self.faults.probe_later(&mut self.world, server);
            self.faults.between_effects(&mut self.world, server);
        }
        self.referee.stepped(&self.world, server)
    }
}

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
            let reasons: BTreeSet<&str> = run.world.lines().iter().map(|line| line.reason.as_str()).collect();
            let mut total = total.lock().unwrap();
            (total.seeds, total.events) = (total.seeds + 1, total.events + run.events);
            reasons.into_iter().for_each(|reason| *total.reasons.entry(reason.into()).or_default() += 1);
            total.violations.extend(violation.map(|violation| (seed, violation)));
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| drop(scope.spawn(work)));
    });
    total.into_inner().unwrap()
}

/// One seed in full: its scenario, its timeline with every call and fault, and its verdict.
pub fn explain(seed: u64) -> String {
    let mut run = Run { trace: Some(Trace::default()), ..Run::new(seed) };
    let verdict = run.play().map_or_else(|violation| violation.to_string(), |()| "every invariant holds".into());
    let scenario = toml::to_string(&run.world.scenario).expect("a scenario is TOML");
    let timeline = run.trace.unwrap_or_default().with_story(&run.world);
    format!("{scenario}\n{timeline}\nseed {seed}: {verdict}\nTo run it again: make soak FIRST_SEED={seed} SEEDS=1\n")
}

/// Holds a scenario against its own expectations and every invariant. An error is the run's timeline and verdict.
pub fn replay(scenario: &Scenario) -> Result<(), String> {
    let world = World::new(scenario, Native::new(1, scenario, None));
    let mut run = Run { trace: Some(Trace::default()), ..Run::of(1, world, Faults::none()) };
    let checked = run.until_rest().and_then(|()| {
        let unmet = run.world.story().expectations.into_iter().find(|verdict| !verdict.holds);
        let detail = unmet.map(|verdict| format!("expect.{}: {}", verdict.key, verdict.found.join("; ")));
        detail.map_or_else(|| run.play(), |detail| Err(Violation { invariant: "as-expected", detail }))
    });
    checked.map_err(|violation| format!("{}\n{violation}", run.trace.unwrap_or_default().with_story(&run.world)))
}

/// A hash of all that the machine does and says in a seed. A change that alters no behaviour leaves it as it is.
pub fn digest(seed: u64) -> u64 {
    let mut run = Run { calls: Some(String::new()), ..Run::new(seed) };
    let (verdict, mut hasher) = (run.play(), DefaultHasher::new());
    (run.calls, run.events, format!("{verdict:?} {:?}", run.world.lines())).hash(&mut hasher);
    hasher.finish()
}
