//! A workload keeps its floor. Each time that a call of ours costs it a pod that took requests, what is left is judged.

use std::collections::BTreeMap;

use ebbtide_core::drain::{Effect, PodRef, Task};
use ebbtide_core::record::Status;
use ebbtide_sdk::Time;
use ebbtide_sim::World;
use ebbtide_sim::scenario::{PodSpec, Read};
use ebbtide_sim::world::{Call, Replicated};

use super::{Drain, History, Referee, is_let_go, table};
use crate::cast::OWN_POD;
use crate::checks::{Check, Excuse};
use crate::faults::LAG;
use crate::score::{Checked, ensure};

pub struct Floors {
    by_workload: BTreeMap<String, Floor>,
    /// The calls under way that may cost a workload a pod, by number.
    orders: BTreeMap<u64, Order>,
    /// [`Floor::hastened`] when each call was first made, in the drain that started then.
    hastened_at_first_try: BTreeMap<(Task, Option<Time>), i64>,
}

#[derive(Default)]
struct Floor {
    /// How many pods took requests after the last event.
    serving: u32,
    /// How many of them we have taken, less those that have come since. A successor that comes first makes it negative.
    taken: i64,
    /// How many of those the machine could not know to be Ready. They count against no later pod.
    unseen: i64,
    /// How many pods have been let go, or taken at their last moment. Such a call overtakes those that are under way.
    hastened: i64,
}

/// What was so when a call was sent. By the time it lands, its leader may be dead.
struct Order {
    table: PodSpec,
    replace_first: bool,
    is_unseen: bool,
    is_read_denied: bool,
    hastened: i64,
    excuses: [(Excuse, bool); 3],
}

impl Floors {
    pub fn new(world: &World) -> Self {
        let floors =
            world.replicated.iter().map(|(key, it)| (key.clone(), Floor { serving: it.serving(), ..Floor::default() }));
        Self { by_workload: floors.collect(), orders: BTreeMap::new(), hastened_at_first_try: BTreeMap::new() }
    }
}

impl Referee {
    /// Notes a call that has just left, and that stops a pod or takes labels off it.
    pub(super) fn note_order(&mut self, world: &World, call: &Call, pod: &PodRef, drain: Drain) {
        let (server, status) = (call.server, drain.1);
        let Some((table, plan)) = table(world, server, &pod.uid).zip(status.plan.as_ref()) else { return };
        let Some((key, it)) = table.workload().and_then(|key| world.replicated.get_key_value(&key)) else { return };
        let member = it.seen.members.get(&pod.uid);
        let ready_since = member.and_then(|member| member.ready_since);
        // Any other pod has been Ready for as long as it has been there.
        let is_successor = member.is_some_and(|member| member.created != Time::default());
        // A call that is tried again goes by what was known at the first try.
        let clocks = [world.now, self.history[server].asked.get(&pod.uid).copied().unwrap_or(world.now)]
            .map(|at| at - world.scenario.start);
        let denials =
            || world.scenario.fault.iter().filter(|it| it.denied && clocks.iter().any(|clock| it.covers(*clock)));
        let is_denied = |read| denials().any(|fault| fault.read == Some(read));
        let so_far = self.workloads.by_workload.get(key).map_or(0, |floor| floor.hastened);
        let hastened =
            *self.workloads.hastened_at_first_try.entry((call.task.clone(), status.times.started)).or_insert(so_far);
        let order = Order {
            table: table.clone(),
            replace_first: plan.pods.get(&pod.key()).is_some_and(|how| how.replace_first),
            is_unseen: ready_since.is_none_or(|since| is_successor && world.now <= since + LAG),
            is_read_denied: [Read::Workloads, Read::Services, Read::NetworkPolicies].into_iter().any(is_denied),
            hastened,
            excuses: [
                (Excuse::LastMoment, self.may_be_missed(world, server, pod, drain)),
                (Excuse::LetGo, is_let_go(&pod.key(), drain)),
                (Excuse::OwnPod, table.name == OWN_POD && status.times.drained.is_some()),
            ],
        };
        self.workloads.orders.insert(call.number, order);
    }

    /// Notes the pods that have begun to go with no call for them yet: by a run, or by the record of their traffic.
    pub(super) fn note_departures(&mut self, world: &World, server: usize, status: &Status) {
        let has_any = !status.changes.relabelled.is_empty() || !status.runs.is_empty();
        let before = std::mem::take(&mut self.history[server].preparing);
        for pod in world.servers[server].pods.values().filter(|_| has_any) {
            let is_withdrawn = status.changes.relabelled.get(&pod.uid).is_some_and(|record| record.withdrawn);
            let has_begun = is_withdrawn || status.runs.contains_key(&preparing(&pod.into()));
            if has_begun {
                self.history[server]
                    .preparing
                    .insert(pod.uid.clone(), before.get(&pod.uid).copied().unwrap_or(world.now));
            }
        }
    }

    pub(super) fn workloads_keep_their_floors(&mut self, world: &World, landed: Option<&Call>) -> Checked {
        let order = landed.and_then(|call| self.workloads.orders.remove(&call.number));
        for (key, it) in &world.replicated {
            if !self.workloads.by_workload.contains_key(key) {
                self.workloads.by_workload.insert(key.clone(), Floor::default());
            }
            let Some(floor) = self.workloads.by_workload.get_mut(key) else { continue };
            let (serving, wanted) = (it.serving(), it.seen.wanted);
            let before = std::mem::replace(&mut floor.serving, serving);
            let restores =
                landed.is_some_and(|call| matches!(call.effect, Effect::RestoreTraffic(_) | Effect::RestoreLabels(_)));
            if serving > before || order.is_some() || restores {
                floor.taken += i64::from(before) - i64::from(serving);
            }
            if floor.taken < 0 {
                floor.taken = floor.taken.max(-(on_their_way(it, &self.history) as i64));
            }
            floor.taken = floor.taken.min(i64::from(wanted) - i64::from(serving));
            floor.unseen = floor.unseen.min(floor.taken).max(0);
            if serving >= before {
                continue;
            }
            if let Some((order, call)) = order.as_ref().zip(landed) {
                floor.unseen += i64::from(order.is_unseen);
                floor.hastened += i64::from(order.excuses.iter().any(|(_, applies)| *applies));
                self.can_spare(key, it, order, call, world.scenario.relabel_pods)?;
            }
        }
        Ok(())
    }

    /// The workload has just lost a pod to this call.
    fn can_spare(&self, key: &str, it: &Replicated, order: &Order, call: &Call, may_relabel: bool) -> Checked {
        let (floor, table, wanted) = (&self.workloads.by_workload[key], &order.table, it.seen.wanted);
        let (serving, taken, allowed) =
            (floor.serving, floor.taken - floor.unseen - (floor.hastened - order.hastened), it.seen.max_unavailable);
        let lacks =
            || format!("{key} is left with {serving} of {wanted} by {:?}, and {taken} are our doing", call.task);
        let withdraws = matches!(call.effect, Effect::RemoveLabels { .. });
        let mut excuses = [&order.excuses[..], &[(Excuse::NotSeenYet, order.is_unseen)]].concat();
        if let Some(budget) = table.budget {
            let check = if withdraws { Check::BudgetOfTraffic } else { Check::Budget };
            self.score.hold(check, taken <= i64::from(budget), &excuses, lacks)?;
        }
        let is_paced = table.budget.is_none();
        if is_paced && wanted > 1 {
            let check = if withdraws { Check::PaceOfTraffic } else { Check::Pace };
            self.score.hold(check, taken <= i64::from(allowed.max(1)), &excuses, lacks)?;
        }
        // It was short already, and not by our doing.
        if is_paced && serving + 1 < wanted && floor.taken <= 1 {
            match table.is_stateful() {
                true => ensure!(self.score, Quorum, serving > wanted / 2, unless excuses, "{}", lacks()),
                false => ensure!(self.score, LastReady, serving > 0, unless excuses, "{}", lacks()),
            }
        }
        let may_run_extra = it.seen.max_surge > 0 && (table.detaches_in.is_none() || table.shared_volume);
        if may_relabel && order.replace_first && may_run_extra {
            excuses.push((Excuse::ReadDenied, order.is_read_denied));
            let is_made_up_for = serving > 0 && (!is_paced || taken <= i64::from(allowed));
            ensure!(self.score, SuccessorByLabel, is_made_up_for, unless excuses, "{}", lacks());
        }
        Ok(())
    }
}

/// The name of the run ahead of the pod's eviction.
fn preparing(pod: &PodRef) -> String {
    format!("call/pre-evict/{}", pod.key())
}

/// How many of its pods are still there although they have begun to go. A new pod makes up for each of them.
fn on_their_way(it: &Replicated, histories: &[History]) -> usize {
    let is_going =
        |uid: &String| histories.iter().any(|it| it.asked.contains_key(uid) || it.preparing.contains_key(uid));
    it.seen.members.keys().filter(|uid| it.relabelled.contains_key(*uid) || is_going(uid)).count()
}
