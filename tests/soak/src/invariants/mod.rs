//! The guarantees, held against the world's truth.
//!
//! Harm is checked after every event, and safety at every call and step, whatever has gone wrong. Timeliness is checked
//! from the moment that nothing has gone wrong for a while.

mod balancers;
mod brakes;
mod calls;
mod drained;
mod drainers;
mod ending;
mod ends;
mod history;
mod order;
mod orphans;
mod progress;
mod rolls;
mod runs;
mod workloads;

use ebbtide_core::record::{Spec, Status};
use ebbtide_sdk::{Duration, Notice, Pod};
use ebbtide_sim::World;
use ebbtide_sim::scenario::PodSpec;
use ebbtide_sim::story::Kind;
use ebbtide_sim::world::{Call, Event};

pub use self::brakes::Loaded;
use self::history::History;
use crate::cast::OWN_POD;
use crate::score::{Checked, Score};

/// After a fault, time enough for a hung call, the longest back-off and a few sound calls.
const RECOVERY: Duration = Duration::seconds(30);
/// What a machine may take to act on news: for the pods' first read, other nodes' cordons, the watch's lag and calls.
const REACTION: Duration = Duration::seconds(10);
/// The bundled policy's time between the end of a hastened pod's grace and the deadline.
const MARGIN: Duration = Duration::seconds(10);

/// A Drain's spec, and its status as the machine has it.
type Drain<'a> = (&'a Spec, &'a Status);

pub struct Referee {
    pub score: Score,
    /// By server.
    history: Vec<History>,
    policies: Loaded,
    workloads: workloads::Floors,
    balancers: balancers::Targets,
}

impl Referee {
    pub fn new(world: &World, policies: Loaded) -> Self {
        let mut referee = Self {
            score: Score::default(),
            history: vec![History::default(); world.servers.len()],
            policies,
            workloads: workloads::Floors::new(world),
            balancers: balancers::Targets::new(world),
        };
        referee.remember_pods(world);
        referee
    }

    pub fn reloaded(&mut self, world: &World, policies: Loaded) {
        self.policies = Loaded { is_reloaded: true, ..policies };
        self.disturb(None, world.now);
    }

    /// Looks at an event that is about to happen.
    pub fn before(&mut self, world: &World, event: &Event) -> Checked {
        match event {
            Event::HookTimeout(server, key) => self.hook_timeout(world, *server, key)?,
            Event::Down(server, ..) if history::goes_down(world, event) && self.history[*server].down.is_none() => {
                self.going_down(world, *server)?
            }
            _ => {}
        }
        self.remember(world, event);
        Ok(())
    }

    /// Looks for harm in the world as an event has left it. `landed` is the event's call, if it is one that has landed.
    pub fn after(&mut self, world: &World, landed: Option<&Call>) -> Checked {
        self.remember_pods(world);
        self.workloads_keep_their_floors(world, landed)?;
        self.balancers_keep_a_target(world, landed)?;
        self.pods_keep_their_controllers(world)
    }
}

fn drain(world: &World, server: usize) -> Option<Drain<'_>> {
    Some((&world.servers[server].drain.as_ref()?.0, world.driver(server)?.machine.status()))
}

/// The notices that are acted on and not over.
fn live<'a>((spec, status): Drain<'a>) -> impl Iterator<Item = &'a Notice> {
    let over =
        |key: &String| status.notices.get(key).is_some_and(|seen| seen.over.is_some() || seen.ignored || seen.doubted);
    spec.notices.iter().filter(move |(key, entry)| !entry.ignored && !over(key)).map(|(_, entry)| &entry.notice)
}

fn is_held(status: &Status) -> bool {
    status.is("Held")
}

fn is_policy_failing(status: &Status) -> bool {
    status.journal.setbacks.contains_key("policy")
}

fn has_failed_by_a_run(status: &Status) -> bool {
    status.failure.as_ref().is_some_and(|why| why.starts_with("run "))
}

/// Whether an operator has let the pod of this `NAMESPACE/NAME` go, or the run of this name.
fn is_let_go(name: &str, (spec, status): Drain) -> bool {
    let this_round = spec.let_go.values().filter(|it| it.round == status.round);
    this_round.flat_map(|it| it.pod.iter().chain(&it.run)).any(|it| it == name)
}

/// The table of a pod that is on this server, or has been.
pub fn table<'a>(world: &'a World, server: usize, uid: &str) -> Option<&'a PodSpec> {
    let bar = world.servers[server].bars.get(&(Kind::Pod, uid.to_owned()))?;
    world.scenario.pod.iter().find(|spec| spec.name == bar.table)
}

/// The server's pods that any drain has to move. One that follows its successor, or ebbtide's own, may be left.
fn must_leave(world: &World, server: usize) -> impl Iterator<Item = &Pod> {
    world.servers[server].pods.values().filter(move |pod| {
        let stays =
            pod.mirror || pod.controlled_by("DaemonSet") || pod.annotation("ebbtide.dev/evict") == Some("false");
        let special = table(world, server, &pod.uid).is_none_or(|spec| spec.tolerates || spec.name == OWN_POD);
        !(stays || special || pod.finished)
    })
}
