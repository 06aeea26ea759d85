//! The guarantees, held against the world's truth.
//!
//! Safety is checked at every call and step, whatever has gone wrong. Timeliness is checked from the moment that
//! nothing has gone wrong for a while.

mod calls;
mod ending;
mod harm;
mod order;
mod progress;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::drain::{Outcome, Task};
use ebbtide_core::record::{Spec, Status};
use ebbtide_sdk::{Duration, Fate, Notice, NoticeKind, Pod, Time};
use ebbtide_sim::World;
use ebbtide_sim::scenario::PodSpec;
use ebbtide_sim::story::Kind;
use ebbtide_sim::world::Event;

pub use self::harm::Loaded;
use super::cast::{OWN_POD, SHORTEST_TIMEOUT};

/// After a fault, time enough for a hung call, the longest back-off and a few sound calls.
const RECOVERY: Duration = Duration::seconds(30);
/// What a machine may take to act on news: for the pods' first read, other nodes' cordons, the watch's lag and calls.
const REACTION: Duration = Duration::seconds(10);
/// The bundled policy's time between the end of a hastened pod's grace and the deadline.
const MARGIN: Duration = Duration::seconds(10);

/// A guarantee that does not hold.
#[derive(Clone, Debug)]
pub struct Violation {
    pub invariant: &'static str,
    pub detail: String,
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.invariant, self.detail)
    }
}

pub type Checked = Result<(), Violation>;

macro_rules! ensure {
    ($holds:expr, $invariant:literal, $($detail:tt)*) => {
        if !$holds {
            return Err($crate::Violation { invariant: $invariant, detail: format!($($detail)*) });
        }
    };
}
use ensure;

/// What the referee remembers of one server.
#[derive(Clone, Default)]
struct History {
    /// When the last fault, or news that a machine needs a moment for, was over.
    disturbed: Time,
    /// The same for faults alone, without calls that were merely slow.
    failed: Time,
    /// When a notice last reached a replica.
    delivered: Time,
    /// When the last pause ends.
    resumes: Time,
    /// When it first went down.
    down: Option<Time>,
    /// The pods whose eviction has been asked for, by UID.
    asked: BTreeSet<String>,
    /// The hooks that an answer has been sent for, by notice key.
    answered: BTreeSet<String>,
    /// When Auto Scaling was last asked to terminate it.
    terminated: Option<Time>,
    /// The `started` and `drained` times that have been checked.
    checked: (Option<Time>, Option<Time>),
    /// It was sure to terminate, and so left a balancer without a record. That cannot be undone after a crash.
    unrecorded: bool,
    policy_failed: bool,
    /// Since when it has had our cordon although no drain is near.
    idle: Option<Time>,
    /// Its cordon, its Node or its targets have been out of the machine's hands.
    meddled: bool,
    /// The `finished` time that has been checked.
    finished: Option<Time>,
    /// The names of the runs that have been called.
    runs: BTreeSet<String>,
    /// The Deployments that have had a successor available.
    replaced: BTreeSet<String>,
    /// The claims of the pods that have been evicted, and that nothing keeps from going.
    awaited: BTreeSet<String>,
    /// There has been a moment at which it was free to leave its balancers.
    handed_over: bool,
    /// It has had a plan in which no policy failed, and one of those that bypasses budgets.
    planned: bool,
    bypass_granted: bool,
    /// Its Node has been missing or not Ready.
    silent: bool,
    /// It was out of service at its machine's last step.
    out: bool,
}

/// Each server's history, the policies, and for each workload when it last lost a pod while it was whole, and
/// how many it wanted the first time.
pub struct Referee(Vec<History>, Loaded, BTreeMap<String, (Time, u32)>);

impl Referee {
    pub fn new(world: &World, policies: Loaded) -> Self {
        Self(vec![History::default(); world.servers.len()], policies, BTreeMap::new())
    }

    fn disturb(&mut self, server: Option<usize>, until: Time) {
        let histories = self.0.iter_mut().enumerate().filter(|(index, _)| server.is_none_or(|it| it == *index));
        histories.for_each(|(_, history)| history.disturbed = history.disturbed.max(until));
    }

    /// For how long the machine has had all that it needs.
    fn calm(&self, world: &World, server: usize) -> Duration {
        if world.blind || world.leader.is_none() { Duration::ZERO } else { world.now - self.0[server].disturbed }
    }

    /// Whether no call has failed or been slow of late, so that the machine knows what its calls have done.
    fn is_sound(&self, world: &World, server: usize) -> bool {
        self.calm(world, server) > Duration::ZERO
    }

    pub fn reloaded(&mut self, world: &World, policies: Loaded) {
        self.1 = policies;
        self.disturb(None, world.now);
    }

    /// Looks at an event that is about to happen.
    pub fn before(&mut self, world: &World, event: &Event) -> Checked {
        if let Event::Deliver(server, _) = event {
            self.0[*server].delivered = world.now;
        }
        match event {
            Event::Crash(_) | Event::Elect | Event::Blind(_) => {
                self.disturb(None, world.now + RECOVERY);
                self.0.iter_mut().for_each(|history| history.failed = world.now + RECOVERY);
                // The next leader cannot know of a loss that is on no record.
                let stored = || world.servers.iter().filter_map(|it| it.status()).flat_map(Status::open_workloads);
                self.2.retain(|key, _| stored().any(|(other, _)| other == key));
            }
            Event::Pause(pause) => {
                let until = pause.until.unwrap_or(Time::MAX);
                self.0.iter_mut().for_each(|history| history.resumes = until);
                // Any other pause must not cost a spot warning its time.
                self.disturb(None, if pause.all { until } else { Time::default() });
            }
            Event::Reply(server, _, Task::Surge(name), Outcome::Done) => {
                self.0[*server].replaced.insert(name.clone());
            }
            Event::Reply(server, _, _, Outcome::Planned(decision)) if decision.failure().is_none() => {
                self.0[*server].planned = true;
                self.0[*server].bypass_granted |= decision.answer.bypass_budgets;
            }
            Event::RemoveNode(server)
            | Event::Reregister(server, _)
            | Event::Join(server)
            | Event::Uncordon(server) => {
                self.disturb(Some(*server), world.now + RECOVERY);
                self.0[*server].meddled = true;
            }
            Event::Deliver(server, _) | Event::Cancel(server) | Event::DeleteDrain(server) => {
                self.disturb(Some(*server), world.now)
            }
            Event::HookTimeout(server, key) => self.hook_timeout(world, *server, key)?,
            Event::Down(server, since, fate, _)
                if *since >= world.servers[*server].instance.launched
                    && *fate != Fate::Unknown
                    && self.0[*server].down.is_none() =>
            {
                self.going_down(world, *server)?;
                self.0[*server].down = Some(world.now);
            }
            _ => {}
        }
        Ok(())
    }

    /// No drain of this server has to end before this time, by its notices and the seed's shortest timeout.
    fn earliest_end(&self, world: &World, server: usize, spec: &Spec) -> Time {
        let evicts = drain(world, server).and_then(|(_, status)| status.plan.as_ref()).is_some_and(|plan| plan.evict);
        let doubted = |key: &String| {
            drain(world, server).and_then(|(_, status)| status.notices.get(key)).is_some_and(|notice| notice.doubted)
        };
        let ends = spec.notices.iter().filter(|(key, entry)| !entry.ignored && !doubted(key)).map(|(key, entry)| {
            let notice = &entry.notice;
            match (&notice.kind, world.servers[server].hooks.get(key)) {
                (NoticeKind::Stopping | NoticeKind::Terminated, _) => notice.time,
                (_, Some(hook)) if !(hook.waiting || hook.launching && evicts) => notice.time,
                // A spot warning in disguise.
                (NoticeKind::TerminationHook, None) => notice.time + Duration::minutes(2),
                _ => notice.deadline.unwrap_or(notice.time + SHORTEST_TIMEOUT),
            }
        });
        ends.chain(self.0[server].down).min().unwrap_or(Time::MAX)
    }
}

/// A Drain's spec, and its status as the machine has it.
fn drain(world: &World, server: usize) -> Option<(&Spec, &Status)> {
    Some((&world.servers[server].drain.as_ref()?.0, world.driver(server)?.machine.status()))
}

/// The notices that are acted on and not over.
fn live<'a>((spec, status): (&'a Spec, &'a Status)) -> impl Iterator<Item = &'a Notice> {
    let over =
        |key: &String| status.notices.get(key).is_some_and(|seen| seen.over.is_some() || seen.ignored || seen.doubted);
    spec.notices.iter().filter(move |(key, entry)| !entry.ignored && !over(key)).map(|(_, entry)| &entry.notice)
}

/// The table of a pod that is on this server, or has been.
fn table<'a>(world: &'a World, server: usize, uid: &str) -> Option<&'a PodSpec> {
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
