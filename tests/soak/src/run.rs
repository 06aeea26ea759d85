//! One seed or scenario: its world, what goes wrong in it, and the referee who watches.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ebbtide_core::drain::{Effect, Task, Workload};
use ebbtide_core::record::stored::write_status;
use ebbtide_core::record::{Phase, Status, Times};
use ebbtide_sdk::{Duration, Time};
use ebbtide_sim::world::{Call, Event};
use ebbtide_sim::{Scenario, World};

use crate::cast;
use crate::dice::Dice;
use crate::faults::{Cue, Faults};
use crate::invariants::Referee;
use crate::policy::{self, Native};
use crate::score::{Checked, ensure};
use crate::trace::Trace;
use crate::variety::Variety;

/// Long enough for a machine to look at its instance again after the last fault.
const LULL: Duration = Duration::seconds(90);
/// Far more events than a dozen drains have at one instant.
const MOST_AT_ONCE: u64 = 5_000;

pub struct Run {
    seed: u64,
    pub world: World,
    faults: Faults,
    pub referee: Referee,
    pub variety: Variety,
    pub trace: Option<Trace>,
    /// Every call with its time and all its data, if a digest is wanted.
    pub calls: Option<String>,
    pub events: u64,
    /// The time of the last event, and how many events there had been when it began.
    instant: (Time, u64),
    /// The number of the last call that the referee has seen.
    seen: u64,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let mut scenario = cast::scenario(&mut dice);
        cast::drainers::perhaps(seed, &mut scenario);
        let mut world = World::new(scenario.clone(), Native::new(seed, &scenario));
        let faults = Faults::new(dice, &mut world);
        Self::of(seed, world, faults)
    }

    /// Nothing goes wrong but what the scenario says.
    pub fn scripted(scenario: &Scenario) -> Self {
        let mut world = World::new(scenario.clone(), Native::new(1, scenario));
        world.reads_on_demand = true;
        Self::of(1, world, Faults::none())
    }

    fn of(seed: u64, world: World, faults: Faults) -> Self {
        Self {
            seed,
            referee: Referee::new(&world, policy::loaded(&world.scenario)),
            world,
            faults,
            variety: Variety::default(),
            trace: None,
            calls: None,
            events: 0,
            instant: Default::default(),
            seen: 0,
        }
    }

    /// The seed's own story, a lull, and then an operator who cancels whatever is left.
    pub fn play(&mut self) -> Checked {
        let acts = AssertUnwindSafe(|| {
            self.until_rest()?;
            self.faults.cease(&mut self.world);
            self.world.after(LULL, Event::Cue(usize::MAX));
            self.until_rest()?;
            self.referee.at_rest(&self.world)?;
            (0..self.world.servers.len()).for_each(|server| self.world.after(Duration::ZERO, Event::Cancel(server)));
            self.until_rest()?;
            self.referee.at_rest(&self.world)?;
            // Karpenter's moves are remembered for some minutes, whatever drains there are.
            let later = self.world.now + Duration::hours(1);
            self.world.leader.iter_mut().for_each(|leader| leader.fleet.forget_old_moves(later));
            self.referee.all_cancelled(&self.world)
        });
        let ended = catch_unwind(acts).ok();
        ensure!(self.referee.score, NoPanic, ended.is_some(), "see above");
        ended.unwrap_or(Ok(()))
    }

    pub fn until_rest(&mut self) -> Checked {
        while let Some(event) = self.world.advance() {
            // The agenda keeps steps that an earlier one has made needless. Thousands can fall on one far-off time-out.
            let is_needless = matches!(event, Event::Step(server, id)
                if self.world.driver(server).is_none_or(|it| (it.id, it.due) != (id, Some(self.world.now))));
            if !is_needless {
                self.events += 1;
                self.moves_on()?;
            }
            self.variety.note(&self.world, &event);
            let mut landed = if let Event::Land(call) = &event { Some(call.clone()) } else { None };
            self.trace.iter_mut().for_each(|trace| trace.event(&self.world, &event));
            self.referee.before(&self.world, &event)?;
            match event {
                Event::Cue(index) => match self.faults.cue(index) {
                    Some(Cue::Reload) => self.reload(true),
                    Some(Cue::Mend) => self.reload(false),
                    Some(Cue::DeleteDrain(server)) => self.delete_drain(server),
                    Some(Cue::Unready(server)) => self.turn_unready(server),
                    Some(Cue::Probe(server)) => self.probe(server)?,
                    None => {}
                },
                Event::TryEviction(server, uid) => {
                    landed = self.referee.before_try(&self.world, server, &uid).map(Box::new);
                    if let Some(answered) = self.world.try_eviction(server, &uid) {
                        self.referee.after_try(&self.world, server, &uid, &answered)?;
                    }
                }
                Event::Step(..) if is_needless => {}
                Event::Step(server, _) => {
                    self.world.handle(event);
                    self.stepped(server)?;
                }
                Event::Land(ref call) => {
                    let server = call.server;
                    if let Some(race) = self.faults.ahead_of(&self.world, call) {
                        self.referee.before(&self.world, &race)?;
                        self.world.handle(race);
                        self.referee.after(&self.world, None)?;
                    }
                    self.world.handle(event);
                    self.faults.between_effects(&mut self.world, server);
                }
                _ => self.world.handle(event),
            }
            self.referee.after(&self.world, landed.as_deref())?;
        }
        self.referee.ended(&self.world)
    }

    /// The world ends a run that goes in circles too, but only after minutes of work.
    fn moves_on(&mut self) -> Checked {
        if self.instant.0 == self.world.now {
            let count = self.events - self.instant.1;
            ensure!(self.referee.score, ClockMoves, count <= MOST_AT_ONCE, "{count} events have come at one instant");
        } else {
            self.instant = (self.world.now, self.events);
        }
        Ok(())
    }

    fn reload(&mut self, may_trap: bool) {
        let policies = self.faults.reload(self.seed, &mut self.world, may_trap);
        let settings = toml::Value::from(policies.settings.clone());
        self.referee.reloaded(&self.world, policies);
        self.trace.iter_mut().for_each(|trace| trace.note(&self.world, format!("reload with {settings}")));
    }

    fn turn_unready(&mut self, server: usize) {
        let mut pods = self.world.servers[server].pods.values();
        let uid = pods.find(|pod| pod.ready && Workload::key_of(pod).is_some()).map(|pod| pod.uid.clone());
        uid.into_iter().for_each(|uid| self.world.fail_probe(server, &uid));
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
        // Nor is it work to go from another wait to waiting for the ceiling.
        let is_held_only = |it: &Status| before.phase == Phase::Pending && it.is("Held") && it.times == before.times;
        let moved =
            moved.filter(|it| !(it.phase == Phase::Queued && (before.phase == Phase::Queued || is_held_only(it))));
        // Nor to find that others have left it a balancer's last target, which matters only once it would leave.
        let may_be_last = world.scenario.balancer.iter().any(|balancer| balancer.other_targets == 0);
        let but_excluded = |times: &Times| Times { excluded: None, ..*times };
        let moved = moved.filter(|it| {
            !may_be_last
                || (it.phase, &it.changes.targets, but_excluded(&it.times))
                    != (before.phase, &before.changes.targets, but_excluded(&before.times))
        });
        let overslept = call.or(moved.map(|status| format!("{} with {:?}", status.phase, status.times)));
        self.stepped(server)?;
        ensure!(self.referee.score, WakesInTime, overslept.is_none(), "node-{server} sleeps with {overslept:?} due");
        Ok(())
    }

    fn stepped(&mut self, server: usize) -> Checked {
        let before = self.seen;
        self.referee.remember_step(&self.world, server);
        self.trace.iter_mut().for_each(|trace| trace.status(&self.world, server));
        for call in self.world.calls().filter(|call| call.number > before) {
            self.seen = self.seen.max(call.number);
            self.trace.iter_mut().for_each(|trace| trace.call(&self.world, call));
            self.calls.iter_mut().for_each(|calls| calls.push_str(&in_full(call)));
            self.referee.sent(&self.world, call)?;
        }
        if self.seen > before {
            self.faults.probe_later(&mut self.world, server);
            self.faults.between_effects(&mut self.world, server);
        }
        self.referee.stepped(&self.world, server)
    }
}

/// A call with all its data. A status is shown as it is stored, which does not change with the Rust types behind it.
fn in_full(call: &Call) -> String {
    match &call.effect {
        Effect::Store(status) => format!("{} {} {}\n", call.sent, call.server, write_status(status)),
        _ => format!("{call:?}\n"),
    }
}
