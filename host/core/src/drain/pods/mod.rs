//! Moving the pods: in waves while there is time, and all that must go when there is not.

pub mod annotate;
pub mod recovery;
pub mod relabel;
pub mod roster;
use self::prelude::*;
mod census;
mod evictions;
mod handover;
mod labels;
mod leaving;
mod local;
mod pace;
mod waves;

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Plan, Pod, PodPlan, Time};

use self::census::Census;
use self::evictions::{Evictions, is_evicting, is_going};
use self::handover::Handover;
use self::leaving::{bypass_times, list_leaving, name_pods, track_workloads};
use self::waves::OpenWaves;

/// How long even a pod in haste waits for the cordon, lest its successor land on the same node.
const HASTY_CORDON_TIMEOUT: Duration = Duration::seconds(2);
/// How long from its start a drain goes without a cordon before an empty node counts as drained all the same.
const FAILING_CORDON_TIMEOUT: Duration = Duration::seconds(20);
/// The evictions that all drains together have under way, and the least that one may have. More would only wait for
/// the API server, and take memory. Pods in haste do not wait for room.
const MOST_EVICTIONS: usize = 800;
const LEAST_SHARE: usize = 4;

/// A pod that has to go, and how.
type Leaving<'a> = (&'a CachedPod, &'a PodPlan);

/// Evicts whichever pods may go. While an earlier step holds them back, only those in haste do.
#[derive(Debug, Default)]
pub struct Evict {
    census: Census,
    evictions: Evictions,
    handover: Handover,
    /// What holds back the pods whose waves have come, by UID.
    hindrances: BTreeMap<String, Hindrance>,
    /// Since when nothing has been moving but refusals.
    blocked: Option<Time>,
    /// Since when no kubelet has answered for the node.
    unreachable: Option<Time>,
}

impl Evict {
    pub fn poll(&mut self, plan: &Plan, hold: Option<Wait>, cx: &mut Context) -> Option<Wait> {
        if !plan.evict || cx.view.node == Seen::Absent {
            cx.status.roster.pods_left = 0;
            return None;
        }
        let Some(pods) = cx.facts.pods() else {
            // Not to know the pods is no reason to put their labels back.
            cx.shared.relabelled =
                cx.status.changes.relabelled.keys().filter(|uid| !relabel::is_restoring(uid, cx)).cloned().collect();
            return Some(Wait::Pods { what: PodWait::List, untried: true });
        };
        local::follow(cx);
        self.census.update(pods, cx.facts.is_closed());
        self.evictions.follow(pods, cx);
        self.unreachable = cx.facts.node().filter(|node| node.unreachable).map(|_| self.unreachable.unwrap_or(cx.now));
        let leaving = list_leaving(plan, pods, self.unreachable, cx);
        cx.status.roster.bypass_at = bypass_times(plan, &leaving, cx);
        cx.status.roster.pods_left = leaving.len() as u32;
        track_workloads(&leaving, cx);

        if cx.status.times.yielded.is_none() {
            self.handover.keep_relabelled(&leaving, cx);
        }
        self.hindrances.clear();
        cx.shared.blocked = None;
        if leaving.is_empty() {
            let what = self.await_empty(plan, pods, hold.is_some(), cx)?;
            return Some(Wait::Pods { what, untried: true });
        }
        let untried = self.move_pods(plan, &leaving, hold.is_some(), cx);
        self.note_blockage(&leaving, plan, cx);
        let what = hold.map_or_else(|| name_pods(&leaving, &self.hindrances, cx), |hold| PodWait::Held(Box::new(hold)));
        Some(Wait::Pods { what, untried })
    }

    pub fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        self.evictions.finish(task, outcome, cx);
        self.handover.finish(task, outcome, cx);
        if let (Task::ListPods, Outcome::Listed(uids)) = (task, outcome) {
            self.census.listed(uids, cx);
        }
    }
}

impl Evict {
    /// Says whether a pod in haste has yet to have its one try.
    fn move_pods(&mut self, plan: &Plan, leaving: &[Leaving], held: bool, cx: &mut Context) -> bool {
        let (limits, started) = (cx.facts.horizon, cx.facts.started);
        let waves = OpenWaves::of(leaving, |pod| self.evictions.refused_since(pod), cx);
        let bypass = cx.facts.horizon.may_bypass;
        let busy =
            leaving.iter().filter(|(pod, _)| is_going(pod, cx) || is_evicting(pod, cx) || has_begun(pod, plan, cx));
        let mut busy_groups: BTreeSet<&str> = busy.filter_map(|(_, how)| how.serial.as_deref()).collect();
        let share = (MOST_EVICTIONS / cx.fleet.draining().max(1)).max(LEAST_SHARE);
        let mut room = share.saturating_sub(leaving.iter().filter(|(pod, _)| is_evicting(pod, cx)).count());
        let mut in_turn = leaving.to_vec();
        if room < leaving.len() {
            // Otherwise pods whose evictions keep failing slowly could take all the room for good.
            in_turn.sort_by_cached_key(|(pod, _)| cx.out.tasks.failures(&Task::Evict(pod.uid.clone())));
        }
        // A successor that has come up is for the pod that it was started for.
        in_turn.sort_by_key(|(pod, _)| !cx.status.changes.relabelled.contains_key(&pod.uid));
        let mut untried = false;
        for (pod, how) in in_turn {
            if is_going(pod, cx) {
                continue;
            }
            let let_go = cx.facts.is_pod_let_go(pod);
            let grace = how.grace.unwrap_or(pod.grace);
            let runs = pre_evict(plan, pod);
            // A pod's runs need their time as well, so they begin early enough whatever else holds the pod.
            let preparing = runs.iter().filter(|(_, run)| run.blocking).map(|(_, run)| run.timeout).max();
            let span = grace + preparing.unwrap_or_default();
            if !runs.is_empty() && !let_go && cx.planner.has_seen(pod) && cx.out.await_time(limits.force_at(span)) {
                cx.runs().await_all(runs.iter().copied());
            }
            if let_go || cx.out.await_time(limits.force_at(grace)) {
                let may_go = cx.planner.has_seen(pod)
                    && (cx.facts.is_closed() || cx.out.await_time(started + HASTY_CORDON_TIMEOUT));
                untried |= !may_go || !self.evictions.hasten(pod, how, bypass || let_go, &mut self.census, cx);
            } else if let Some(reason) = &how.hold {
                self.hindrances.insert(pod.uid.clone(), Hindrance::Held(reason.clone()));
            } else if !held
                && cx.planner.is_up_to_date(pod)
                && (has_begun(pod, plan, cx)
                    || waves.includes(how)
                        && cx.out.await_time(started + how.wait)
                        && how.serial.as_deref().is_none_or(|group| !busy_groups.contains(group)))
                && !is_evicting(pod, cx)
            {
                match self.await_ready((pod, how), limits.latest_start(span), plan, cx) {
                    Ok(()) if room > 0 => self.evictions.evict(pod, how, &mut self.census, cx),
                    Ok(()) => {}
                    Err(hindrance) => drop(self.hindrances.insert(pod.uid.clone(), hindrance)),
                }
                room -= usize::from(is_evicting(pod, cx));
                if is_evicting(pod, cx) || has_begun(pod, plan, cx) {
                    busy_groups.extend(how.serial.as_deref());
                }
            }
        }
        untried
    }

    /// Does what is due between a pod's turn and its eviction. `Ok` once nothing is left.
    fn await_ready(
        &mut self,
        (pod, how): Leaving,
        last_call: Time,
        plan: &Plan,
        cx: &mut Context,
    ) -> Result<(), Hindrance> {
        if !annotate::is_done(pod, how, cx) {
            return Err(Hindrance::Annotations);
        }
        self.handover.await_ready((pod, how), last_call, plan, &mut self.evictions, cx)?;
        let Some(name) = cx.runs().await_all(pre_evict(plan, pod)) else {
            // A run that has just failed the drain must not be followed by the eviction that it guards.
            return if cx.facts.is_aborted() || cx.runs.failure.is_some() && !cx.facts.horizon.is_forced {
                Err(Hindrance::Held("the drain has failed".into()))
            } else {
                Ok(())
            };
        };
        // Its place in its workload's pace is taken now, or its siblings would prepare to go as well.
        handover::take(pod, cx);
        Err(Hindrance::Action(name))
    }

    /// Tells the other steps since when nothing has been moving but refusals.
    fn note_blockage(&mut self, leaving: &[Leaving], plan: &Plan, cx: &mut Context) {
        let refused = |pod: &Pod| self.evictions.refused_since(pod);
        let moves = |pod: &Pod| {
            refused(pod).is_none()
                && (is_going(pod, cx) || is_evicting(pod, cx) || self.hindrances.contains_key(&pod.uid))
        };
        let (moving, refusal) =
            (leaving.iter().any(|(pod, _)| moves(pod)), leaving.iter().filter_map(|(pod, _)| refused(pod)).max());
        // The turn is kept until what this drain has moved is back. A budget that is closed for that opens by itself.
        let may_yield = !moving && refusal.is_some() && !plan.groups.is_empty();
        let workloads = Vec::from_iter(cx.status.open_workloads().filter(|_| may_yield).map(|(key, _)| key.clone()));
        let blocked =
            may_yield && workloads.iter().all(|key| recovery::await_successors(key, plan.workload_timeout, cx));
        self.blocked = refusal.filter(|_| blocked).map(|refusal| self.blocked.unwrap_or(cx.now).max(refusal));
        cx.shared.blocked = self.blocked;
        if let Some((since, after)) = cx.shared.blocked.zip(plan.yield_after) {
            cx.out.await_time(since + after);
        }
    }

    /// The watch shows no pod to move. Says why that does not count yet, if it does not.
    fn await_empty(
        &self,
        plan: &Plan,
        pods: &BTreeMap<String, CachedPod>,
        held: bool,
        cx: &mut Context,
    ) -> Option<PodWait> {
        // A DaemonSet's pod counts as staying until a plan says otherwise.
        if !pods.values().all(|pod| cx.planner.has_seen(pod)) {
            return Some(PodWait::Plan);
        }
        // Pods can still land on an empty node whose cordon is failing, so it is given a while to succeed.
        let gives_up = (cx.facts.started + FAILING_CORDON_TIMEOUT).min(cx.facts.horizon.force_at(Duration::ZERO));
        if !cx.facts.is_closed() && !cx.out.await_time(gives_up) {
            return Some(PodWait::Held(Box::new(Wait::Cordon)));
        }
        (!self.census.await_complete(cx.facts.is_closed() || !held, cx)).then_some(PodWait::List)
    }
}

/// Whether the pod has begun to go: it is out of its Services, or a run before its eviction has started.
fn has_begun(pod: &Pod, plan: &Plan, cx: &Context) -> bool {
    cx.status.changes.relabelled.get(&pod.uid).is_some_and(|record| record.withdrawn)
        || pre_evict(plan, pod).iter().any(|(name, _)| cx.status.runs.contains_key(*name))
}

mod prelude {
    pub use super::{Context, recovery, relabel, roster};
    pub use crate::drain::facts::*;
    pub use crate::drain::tasks::*;
    pub use crate::drain::wait::*;
    pub use crate::effect::*;
    pub(crate) use crate::fleet::*;
    pub(crate) use crate::notice::Power;
    pub use crate::record::*;
    pub use crate::report::*;
    pub use crate::view::*;
}

#[derive(Debug, Default)]
pub struct Pods {
    pub evict: Evict,
    pub shared: Shared,
}

#[derive(Debug, Default)]
pub struct Shared {
    draining: BTreeMap<TargetRef, Time>,
    blocked: Option<Time>,
    relabelled: BTreeSet<String>,
    demands: recovery::Demands,
    watched: BTreeSet<String>,
}

impl Pods {
    pub fn blocked_since(&self) -> Option<Time> {
        self.shared.blocked
    }
    pub fn declare_needs(&self, needs: &mut Needs) {
        self.evict.handover.reader.declare_needs(needs);
    }
    pub fn count_late_pods(&mut self, late: &mut BTreeMap<String, u32>, facts: &Facts) {
        self.evict.census.count_late_pods(facts.is_closed(), late, facts);
    }
    pub fn restart(&mut self, out: &mut super::outbox::Outbox) {
        self.evict = Evict::default();
        out.tasks.forget(|task| matches!(task, Task::Evict(_) | Task::Delete(_) | Task::ListPods));
    }
}

pub struct Context<'a> {
    pub now: Time,
    pub instance_id: &'a str,
    pub view: &'a View<'a>,
    pub facts: &'a Facts<'a>,
    pub status: &'a mut Status,
    pub fleet: &'a mut Fleet,
    pub out: &'a mut super::outbox::Outbox,
    pub planner: &'a super::planning::Planner,
    pub shared: &'a mut Shared,
    pub traffic: &'a mut super::traffic::Traffic,
    pub runs: &'a mut super::runs::Memory,
    pub doomed: &'a BTreeSet<String>,
    pub is_held: bool,
}

impl Context<'_> {
    fn runs(&mut self) -> super::runs::Runs<'_> {
        super::runs::Runs { memory: self.runs, begun: &mut self.status.runs, facts: self.facts, out: self.out }
    }
}

/// The runs that come before this pod's eviction.
pub fn pre_evict<'p>(plan: &'p Plan, pod: &Pod) -> Vec<(&'p String, &'p ebbtide_sdk::Run)> {
    let runs = plan.runs.iter().filter(|(_, run)| run.stage == ebbtide_sdk::Stage::PreEvict);
    runs.filter(|(_, run)| run.pod.as_ref().is_some_and(|key| *key == pod.key())).collect()
}
