//! The things that seeds are meant to bring about. Each is counted where it happens, and not where it is planned, so that
//! a part of the generator that has no effect is noticed.

use std::collections::BTreeSet;

use ebbtide_core::drain::{Effect, Outcome, Task};
use ebbtide_core::group::Surplus;
use ebbtide_core::record::Status;
use ebbtide_sdk::{Fate, NoticeKind};
use ebbtide_sim::World;
use ebbtide_sim::scenario::{PodSpec, Read, ServiceKind};
use ebbtide_sim::world::Event;

use crate::faults::HOP;
use crate::invariants::table;

/// Reasons of Events, and of the story's other lines.
const REASONS: &str = "ActionFailed ActionSucceeded Balancer BudgetBypassed Cleared DrainCancelled DrainExtended DrainFailed \
    DrainScheduled EvictionBlocked HookAnswered HookLost Kubernetes Leader LetGo NodeDeleted NoticeIgnored PodStuck \
    PolicyFailed Restored RollHalted Standby TerminationRequested TurnYielded";
const NOTICES: [NoticeKind; 10] = {
    use NoticeKind::*;
    [
        Spot,
        CapacityReclaim,
        TerminationHook,
        LaunchHook,
        Rebalance,
        Maintenance,
        HealthIssue,
        Stopping,
        Terminated,
        Request,
    ]
};
const HOLDS: [&str; 5] = ["Paused", "NoPlan", "Ceiling", "Policy", "LookUp"];

type Sign<T> = (&'static str, fn(&T) -> bool);

const EVICTED: &[Sign<PodSpec>] = &[
    ("of a Deployment", |it| it.kind == "Deployment"),
    ("of a StatefulSet", |it| it.kind == "StatefulSet"),
    ("of an operator", |it| it.has_operator()),
    ("of a DaemonSet", |it| it.kind == "DaemonSet"),
    ("of a Job", |it| it.kind == "Job"),
    ("with no controller", |it| it.kind == "Pod"),
    ("of ebbtide", |it| it.name == crate::cast::OWN_POD),
    ("with a budget", |it| it.budget.is_some()),
    ("with a frozen budget", |it| it.frozen),
    ("with a volume", |it| it.detaches_in.is_some()),
    ("with a shared volume", |it| it.detaches_in.is_some() && it.shared_volume),
    ("with a NetworkPolicy", |it| it.network_policy),
    ("with a Local Service", |it| it.service == ServiceKind::Local),
    ("with siblings elsewhere", |it| it.elsewhere > 0),
    ("that is critical", |it| it.priority > 0),
    ("that tolerates the cordon", |it| it.tolerates),
];

const EVENTS: &[Sign<Event>] = &[
    ("a call that fails", |it| matches!(it, Event::Land(call) if !call.passage.lands)),
    ("a reply that is lost", |it| matches!(it, Event::Land(call) if !call.passage.answered)),
    ("a call that is slow", |it| matches!(it, Event::Land(call) if call.passage.there > HOP)),
    ("EC2 denies an instance", |it| matches!(it, Event::Reply(.., Outcome::Inspected { instance: None, .. }))),
    ("a notice is withdrawn", |it| matches!(it, Event::Deliver(_, entry) if entry.withdrawn)),
    ("an instance reboots", |it| matches!(it, Event::Down(_, _, Fate::Reboot, _))),
    ("an instance comes back", |it| matches!(it, Event::Up(_))),
    ("a Node joins", |it| matches!(it, Event::Join(_))),
    ("a Node is deleted by others", |it| matches!(it, Event::RemoveNode(_))),
    ("a Node is uncordoned", |it| matches!(it, Event::Uncordon(_))),
    ("a target is registered by others", |it| matches!(it, Event::Reregister(..))),
    ("another tool tries an eviction", |it| matches!(it, Event::TryEviction(..))),
    ("a Drain is deleted", |it| matches!(it, Event::DeleteDrain(_))),
    ("a pause of all", |it| matches!(it, Event::Pause(pause) if pause.all)),
    ("a successor is started first", |it| matches!(it, Event::Reply(_, _, Task::Replace(_), Outcome::Done))),
    ("traffic is taken off first", |it| matches!(it, Event::Reply(_, _, Task::Withdraw(_), Outcome::Done))),
    ("traffic is given back", |it| matches!(it, Event::Reply(_, _, Task::RestoreTraffic(_), Outcome::Done))),
    ("labels are put back", |it| matches!(it, Event::Reply(_, _, Task::RestoreLabels(_), Outcome::Done))),
    ("a notice is admitted again", |it| matches!(it, Event::Reply(_, _, Task::Admit(_), _))),
    ("an instance is in Standby", |it| matches!(it, Event::InStandby(_))),
    ("Standby is denied", |it| matches!(it, Event::Reply(_, _, Task::EnterStandby, Outcome::Refused(_)))),
    ("a termination waits for Standby", |it| matches!(it, Event::Reply(_, _, Task::Terminate, Outcome::NotYet))),
    ("a replacement is Ready", |it| matches!(it, Event::Reply(_, _, Task::Protect, Outcome::Done))),
    ("a replacement that never joined is terminated", |it| {
        matches!(effect(it), Some(Effect::Shrink { surplus: Surplus::Instance(_), .. }))
    }),
    ("an open place is closed", |it| matches!(effect(it), Some(Effect::Shrink { surplus: Surplus::Vacancy, .. }))),
    ("a replacement is drained", |it| matches!(it, Event::LaunchedEnds(_))),
    ("a decrement", |it| matches!(effect(it), Some(Effect::Terminate(how)) if how.decrement)),
    ("a pod has nowhere to go", |it| matches!(it, Event::Reply(.., Outcome::Stranded(pods)) if !pods.is_empty())),
    ("an instance is terminated after a surge", |it| {
        stored(it).is_some_and(|status| status.changes.in_standby().is_some() && status.times.terminated.is_some())
    }),
    ("a request is refused", |it| {
        stored(it).is_some_and(|status| status.notices.values().any(|it| it.refused.is_some()))
    }),
    ("a run for one pod", |it| matches!(effect(it), Some(Effect::Run(order)) if order.run.pod.is_some())),
    ("a look-up is answered", |it| matches!(effect(it), Some(Effect::Plan(drain)) if !drain.found.is_empty())),
    ("a pod is held", |it| {
        stored(it).and_then(|it| it.plan.as_ref()).is_some_and(|plan| plan.pods.values().any(|how| how.hold.is_some()))
    }),
];

fn effect(event: &Event) -> Option<&Effect> {
    if let Event::Land(call) = event { Some(&call.effect) } else { None }
}

fn stored(event: &Event) -> Option<&Status> {
    if let Some(Effect::Store(status)) = effect(event) { Some(status) } else { None }
}

/// Each is named only once a seed is over, as there are many events.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Thing {
    Event(&'static str),
    Evicted(&'static str),
    /// By its place in [`NOTICES`].
    Notice(usize),
    Hold(&'static str),
    /// By its place in [`Read::ALL`], and whether it is denied.
    Read(usize, bool),
    Reason(&'static str),
}

impl Thing {
    fn name(self) -> String {
        match self {
            Self::Event(name) => name.into(),
            Self::Evicted(name) => format!("a pod {name} is evicted"),
            Self::Notice(index) => format!("a {} notice", NOTICES[index]),
            Self::Hold(reason) => format!("a drain is held as {reason}"),
            Self::Read(index, denied) => {
                format!("a drain's read of {:?} is {}", Read::ALL[index], if denied { "denied" } else { "slow" })
            }
            Self::Reason(reason) => format!("a line with the reason {reason}"),
        }
    }
}

/// Of all the things that there are.
pub fn names() -> impl Iterator<Item = String> {
    let events = EVENTS.iter().map(|(name, _)| Thing::Event(name));
    let evicted = EVICTED.iter().map(|(name, _)| Thing::Evicted(name));
    let reads = (0..Read::ALL.len()).flat_map(|index| [(index, false), (index, true)]);
    let reads = reads.filter(|(index, denied)| !denied || Read::ALL[*index].can_be_denied());
    let reads = reads.map(|(index, denied)| Thing::Read(index, denied));
    let things = (0..NOTICES.len()).map(Thing::Notice).chain(evicted).chain(events).chain(HOLDS.map(Thing::Hold));
    things.chain(reads).chain(REASONS.split_whitespace().map(Thing::Reason)).map(Thing::name)
}

/// The things that one seed has had.
#[derive(Default)]
pub struct Variety(BTreeSet<Thing>);

impl Variety {
    /// Looks at an event that is about to happen.
    pub fn note(&mut self, world: &World, event: &Event) {
        match event {
            Event::Step(server, _) => return self.note_reads(world, *server),
            Event::Deliver(_, entry) => {
                self.0.extend(NOTICES.iter().position(|kind| *kind == entry.notice.kind).map(Thing::Notice))
            }
            Event::Reply(server, _, Task::Evict(uid), Outcome::Done) => {
                let fitting = EVICTED.iter().filter(|(_, fits)| table(world, *server, uid).is_some_and(fits));
                self.0.extend(fitting.map(|(name, _)| Thing::Evicted(name)));
            }
            _ => {}
        }
        if let Some(status) = stored(event) {
            let held = status.conditions.iter().filter(|it| it.r#type == "Held");
            self.0.extend(held.filter_map(|it| HOLDS.into_iter().find(|reason| it.reason == *reason)).map(Thing::Hold));
        }
        self.0.extend(EVENTS.iter().filter(|(_, fits)| fits(event)).map(|(name, _)| Thing::Event(name)));
    }

    /// A fault of a read counts if the drain needs that read.
    fn note_reads(&mut self, world: &World, server: usize) {
        let Some(driver) = world.driver(server).filter(|_| !world.scenario.fault.is_empty()) else { return };
        let has_volumes = driver.machine.status().roster.pods_left > 0 && !world.servers[server].attached.is_empty();
        for (index, read) in Read::ALL.into_iter().enumerate() {
            let is_needed = match read {
                Read::Workloads => !driver.needs.workloads.is_empty(),
                Read::Services => !driver.needs.services.is_empty(),
                Read::NetworkPolicies => driver.needs.network_policies,
                Read::Namespaces | Read::Budgets => driver.needs.pods,
                Read::LookUps => !driver.needs.lookups.is_empty(),
                Read::Claims => world.scenario.relabel_pods && has_volumes,
                Read::Volumes => has_volumes,
            };
            self.0.extend(world.read_fault(read).filter(|_| is_needed).map(|it| Thing::Read(index, it.denied)));
        }
    }

    pub fn found(&self, world: &World) -> Vec<String> {
        let reasons = REASONS.split_whitespace().filter(|it| world.lines().iter().any(|line| line.reason == *it));
        self.0.iter().copied().chain(reasons.map(Thing::Reason)).map(Thing::name).collect()
    }
}
