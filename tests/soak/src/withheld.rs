//! The faults that are known and not mended yet, and all that keeps their causes out of the seeds.
//!
//! Each has a scenario in `known-faults`, which must go on failing with its check. Whoever mends one moves its scenario to
//! `regressions`, and deletes its cause from this file. No check knows of any of them.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::drain::{Effect, Task};
use ebbtide_core::record::{Entry, Status};
use ebbtide_sdk::{Duration, NoticeKind, Time};
use ebbtide_sim::scenario::{PodSpec, Read};
use ebbtide_sim::world::{Call, Calm, Event, Network, Passage};
use ebbtide_sim::{Scenario, World};

use crate::checks::Check;
use crate::invariants::{is_forced, table};
use crate::theirs::Theirs;

/// What seeds never bring about.
pub struct Cause {
    pub name: &'static str,
    /// The scenarios that do, each with the check that it fails.
    pub scenarios: &'static [(&'static str, Check)],
}

pub const WITHHELD: &[Cause] =
    &[TIMEOUT, SHORTAGE, FAILOVER, DENIED_WORKLOADS, SLOW_SELECTORS, SLOW_EVICTION, EARLY_RUN];

/// Instead, the pod has turned unready, and so costs nothing, by the time that the eviction lands. A workload that a drain
/// stops waiting for gains Ready pods.
const TIMEOUT: Cause = Cause {
    name: "a successor that outlasts a time-out",
    scenarios: &[
        ("request-times-out-into-an-eviction", Check::Pace),
        ("request-times-out-without-a-successor", Check::SuccessorByLabel),
        ("workload-timeout-long-before-a-reboot", Check::Pace),
    ],
};
/// Instead, it gains Ready pods until it can spare one.
const SHORTAGE: Cause = Cause {
    name: "a workload that others leave at its last pod or its quorum",
    scenarios: &[("last-ready-pod-goes", Check::LastReady), ("quorum-is-lost", Check::Quorum)],
};
/// Instead, the leader dies once the record is stored, and a Drain is deleted once its workloads are back.
const FAILOVER: Cause = Cause {
    name: "a missing pod that is on no record",
    scenarios: &[("failover-loses-an-extra-pod", Check::Pace), ("deleted-drain-forgets-its-pod", Check::Pace)],
};
/// Instead, the read is only slow, unless budgets do the pacing.
const DENIED_WORKLOADS: Cause = Cause {
    name: "workloads that must be paced and may not be read",
    scenarios: &[("unread-workload-is-not-paced", Check::Pace)],
};
/// Instead, such a read is slow for two minutes.
const SLOW_SELECTORS: Cause = Cause {
    name: "a read that relabelling needs, and that takes over 5 minutes",
    scenarios: &[("slow-services-end-in-an-outage", Check::SuccessorByLabel)],
};
/// Instead, it lands at once, so that no undoing can overtake it.
const SLOW_EVICTION: Cause = Cause {
    name: "a slow eviction of a relabelled pod",
    scenarios: &[("cancel-crosses-an-eviction", Check::SuccessorByLabel)],
};
/// Instead, the maintenance is announced in good time.
const EARLY_RUN: Cause = Cause {
    name: "a pod's action that is started early for maintenance",
    scenarios: &[("early-action-lets-a-pod-go", Check::PodWait)],
};

/// The bundled policy's longest wait for a successor.
const WORKLOAD_TIMEOUT: Duration = Duration::minutes(10);
/// Two of these in a row stay within the time that pods wait for a read.
const LONGEST_READ: Duration = Duration::minutes(2);
const GOOD_TIME: Duration = Duration::minutes(10);
/// How much later a crash is tried again.
const REPRIEVE: Duration = Duration::millis(50);

#[derive(Default)]
pub struct Withheld {
    /// The names of the causes that this seed would have had.
    pub used: BTreeSet<&'static str>,
    /// By workload, how many pods took requests after the last event, and how many it wanted.
    counts: BTreeMap<String, (u32, u32)>,
    /// How many lines of the story have been looked at.
    read: usize,
    /// By `NAMESPACE/NAME` of a workload, when a drain last said that it waits for it no longer.
    given_up: BTreeMap<String, Time>,
}

impl Withheld {
    pub fn from_scenario(scenario: &mut Scenario) -> Self {
        let (mut it, is_paced) = (Self::default(), scenario.pod.iter().any(is_paced));
        for fault in &mut scenario.fault {
            if fault.read == Some(Read::Workloads) && fault.denied && is_paced {
                fault.denied = false;
                it.used.insert(DENIED_WORKLOADS.name);
            }
            let is_for_labels = matches!(fault.read, Some(Read::Services | Read::NetworkPolicies));
            if is_for_labels && scenario.relabel_pods && !fault.denied && fault.lasts > LONGEST_READ {
                fault.lasts = LONGEST_READ;
                it.used.insert(SLOW_SELECTORS.name);
            }
        }
        let calls = Theirs::of(scenario).calls;
        for notice in scenario.notice.iter_mut().filter(|it| calls && it.kind == NoticeKind::Maintenance) {
            if notice.deadline < Some(GOOD_TIME) {
                notice.deadline = Some(GOOD_TIME);
                it.used.insert(EARLY_RUN.name);
            }
        }
        it
    }

    pub fn wrap_network(world: &mut World) {
        let inner = std::mem::replace(&mut world.network, Box::new(Calm));
        world.network = Box::new(Prompt { inner, relabelled: BTreeSet::new() });
    }

    /// The event, unless it is put off.
    pub fn admit(&mut self, world: &mut World, event: Event) -> Option<Event> {
        if matches!(event, Event::Crash(_)) && (0..world.servers.len()).any(|server| is_unrecorded(world, server)) {
            self.used.insert(FAILOVER.name);
            world.after(REPRIEVE, event);
            return None;
        }
        let follows =
            |server: usize| world.servers[server].status().is_some_and(|it| it.open_workloads().next().is_some());
        if matches!(event, Event::DeleteDrain(server) if follows(server)) {
            self.used.insert(FAILOVER.name);
            world.after(Duration::seconds(20), event);
            return None;
        }
        Some(event)
    }

    /// An event is about to happen. True if this has changed the world.
    pub fn ahead_of(&mut self, world: &mut World, event: &Event) -> bool {
        let Event::Land(call) = event else { return false };
        if !world.takes_effect(call) {
            return false;
        }
        let (Effect::Evict { pod, .. } | Effect::RemoveLabels { pod, .. }) = &call.effect else { return false };
        let Some(spec) = table(world, call.server, &pod.uid) else { return false };
        if spec.workload().is_some_and(|key| world.replicated[&key].relabelled.contains_key(&pod.uid)) {
            self.used.insert(SLOW_EVICTION.name);
        }
        let given_up = self.given_up.get(&format!("{}/{}", spec.namespace, spec.owner())).copied();
        if matches!(call.task, Task::Replace(_)) || !given_up.is_some_and(|at| is_timed_out(world, call, at)) {
            return false;
        }
        self.used.insert(TIMEOUT.name);
        world.fail_probe(call.server, &pod.uid);
        true
    }

    /// An event has happened. True if this has changed the world.
    pub fn after(&mut self, world: &mut World, landed: Option<&Call>) -> bool {
        let mut gains = Vec::new();
        for line in world.lines()[self.read..].iter().filter(|line| line.reason == "Setback") {
            let short =
                line.message.split_once(" cannot wait any longer, although ").and_then(|it| it.1.split_once(' '));
            self.given_up.extend(short.map(|(name, _)| (name.to_owned(), line.time)));
            // The next drain would take what is left for the whole workload.
            if let Some((name, _)) = line.message.split_once(" is not back after ") {
                for (key, it) in world.replicated.iter().filter(|(key, _)| is_named(key, name)) {
                    gains.push((key.clone(), it.seen.wanted.saturating_sub(it.serving()), TIMEOUT.name));
                }
            }
        }
        self.read = world.lines().len();
        let is_ours = landed.is_some_and(|call| !matches!(call.effect, Effect::DeleteNode(_) | Effect::Terminate(_)));
        for (key, it) in &world.replicated {
            let (serving, wanted) = (it.serving(), it.seen.wanted);
            let Some(counts) = self.counts.get_mut(key) else {
                self.counts.insert(key.clone(), (serving, wanted));
                continue;
            };
            let (before, wanted_before) = std::mem::replace(counts, (serving, wanted));
            let is_paced = || world.scenario.pod.iter().any(|it| it.workload().as_ref() == Some(key) && is_paced(it));
            if !is_ours && before > serving && serving < wanted && is_paced() {
                gains.push((key.clone(), 0, SHORTAGE.name));
            } else if !is_ours && wanted > wanted_before && is_paced() {
                // A pod that is added makes up for one that is being evicted, and would then be the last.
                gains.push((key.clone(), 1, SHORTAGE.name));
            }
        }
        for (key, least, cause) in &gains {
            self.used.extend((top_up(world, key, *least) > 0).then_some(*cause));
            self.counts.insert(key.clone(), (world.replicated[key].serving(), world.replicated[key].seen.wanted));
        }
        !gains.is_empty()
    }
}

/// Scales the workload up by at least this many Ready pods, and until it can spare one. Says by how many.
fn top_up(world: &mut World, key: &str, least: u32) -> u32 {
    let (serving, wanted) = (world.replicated[key].serving(), world.replicated[key].seen.wanted);
    let floor = |more: u32| if key.contains("/StatefulSet/") { (wanted + more) / 2 + 1 } else { 1 };
    let more = (least..).find(|more| serving + more > floor(*more)).unwrap_or(least);
    let table = world.scenario.pod.iter().position(|it| it.workload().as_deref() == Some(key)).unwrap_or_default();
    (0..more).for_each(|_| world.scale_up(table));
    more
}

/// Whether `NAMESPACE/NAME` means the workload of this `NAMESPACE/KIND/NAME`.
fn is_named(key: &str, name: &str) -> bool {
    key.split('/').step_by(2).eq(name.split('/'))
}

fn is_paced(spec: &PodSpec) -> bool {
    spec.workload().is_some() && spec.budget.is_none()
}

/// Whether the machine follows a workload that the stored Drain does not name.
fn is_unrecorded(world: &World, server: usize) -> bool {
    let (Some(driver), Some(stored)) = (world.driver(server), world.servers[server].status()) else { return false };
    let names = |status: &Status, key: &String| status.open_workloads().any(|(other, _)| other == key);
    driver.machine.status().open_workloads().any(|(key, _)| !names(stored, key))
}

/// Whether it was a time-out, and no deadline, that had a drain give up at this time.
fn is_timed_out(world: &World, call: &Call, given_up: Time) -> bool {
    let Some((spec, stored)) = &world.servers[call.server].drain else { return false };
    let status = world.driver(call.server).map_or(stored, |driver| driver.machine.status());
    let is_long = given_up >= world.scenario.start + WORKLOAD_TIMEOUT;
    status.times.started <= Some(given_up) && (is_long || !is_forced((spec, status)))
}

/// A network in which the eviction of a pod that has been relabelled takes no time to arrive.
struct Prompt {
    inner: Box<dyn Network>,
    /// By UID.
    relabelled: BTreeSet<String>,
}

impl Network for Prompt {
    fn passage(&mut self, task: &Task) -> Passage {
        let passage = self.inner.passage(task);
        match task {
            Task::Replace(uid) | Task::Withdraw(uid) => drop(self.relabelled.insert(uid.clone())),
            Task::Evict(uid) if self.relabelled.contains(uid) => return Passage { there: Duration::ZERO, ..passage },
            _ => {}
        }
        passage
    }

    fn lag(&mut self) -> Duration {
        self.inner.lag()
    }

    fn denies_instance(&mut self) -> bool {
        self.inner.denies_instance()
    }

    fn deliveries(&mut self, entry: &Entry) -> Vec<Duration> {
        self.inner.deliveries(entry)
    }
}
