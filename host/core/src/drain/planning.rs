//! When the policies are asked, what they are shown, and what is made of their answer.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Drain, Duration, HookState, Notice, NoticeKind, Plan, Pod, Time};

use super::step::Step;
use super::{Effect, Reason, Resident, Seen, Task};
use crate::record::Decision;

/// If pods cannot be read for this long, the plan is made without them, so that the cordon does not wait.
const POD_PATIENCE: Duration = Duration::seconds(2);
/// A policy cannot have itself asked more often than this.
const LEAST_INTERVAL: Duration = Duration::seconds(1);
/// The most pods that a plan is made for, several times what a kubelet runs. Further ones leave in the normal wave.
pub const MAX_PODS: usize = 1_000;

#[derive(Debug, Default)]
pub struct Memory {
    /// What the current plan was made from.
    planned: Option<Basis>,
    /// What the plan under way is being made from.
    asked: Option<Basis>,
    awaiting_pods: Option<Time>,
}

#[derive(Debug)]
struct Basis {
    at: Time,
    essentials: Essentials,
    setbacks: BTreeSet<String>,
    pods: BTreeSet<String>,
    policies: u64,
}

/// While these differ from the plan's, the plan is not acted on.
#[derive(Debug)]
struct Essentials {
    notices: Vec<Notice>,
    node: Option<String>,
    results: Vec<(String, u32)>,
}

impl Step<'_> {
    /// Asks for a new plan if one is due. True if the one in the status can be acted on meanwhile.
    pub fn has_current_plan(&mut self) -> bool {
        let essentials = self.essentials();
        let planned = self.machine.memory.planning.planned.as_ref();
        // A Node that cannot be read is no news. Asked now, the policies would take it for gone.
        let holds = |basis: &Essentials| {
            (&basis.notices, &basis.results) == (&essentials.notices, &essentials.results)
                && (basis.node == essentials.node || self.view.node == Seen::Unknown)
        };
        let current = planned.is_some_and(|basis| holds(&basis.essentials)) && !self.named_time_has_come();
        if !current {
            let status = &self.machine.status;
            self.uncordoned = status.times.finished.is_none() && self.node().is_some_and(|node| !node.cordoned);
        }
        if !current || self.details_have_changed() {
            self.out.needs.pods = true;
            let since = *self.machine.memory.planning.awaiting_pods.get_or_insert(self.now);
            let informed = self.view.pods.is_some() || self.node().is_none() || self.reached(since + POD_PATIENCE);
            if informed && self.may_start(&Task::Plan) {
                self.ask(essentials);
            }
        } else {
            self.machine.memory.planning.awaiting_pods = None;
        }
        current
    }

    pub fn plan_is_for_these_notices(&self) -> bool {
        let planned = self.machine.memory.planning.planned.as_ref();
        planned.is_some_and(|basis| basis.essentials.notices == self.essentials().notices)
    }

    /// Whether the policies have seen this pod.
    pub fn is_planned(&self, pod: &Pod) -> bool {
        self.machine.memory.planning.planned.as_ref().is_some_and(|basis| basis.pods.contains(&pod.uid))
    }

    fn essentials(&self) -> Essentials {
        let mut notices = self.notices_for_policies();
        // A hook that merely moves on from `checking` changes nothing that a plan rests on.
        for hook in notices.iter_mut().filter_map(|notice| notice.hook.as_mut()) {
            if hook.state != HookState::Unrecognised {
                hook.state = HookState::Checking;
            }
        }
        let runs = self.machine.status.runs.iter();
        let results = runs.filter_map(|(name, run)| Some((name.clone(), run.result.as_ref()?.repeat))).collect();
        Essentials { notices, node: self.node().map(|node| node.uid.clone()), results }
    }

    fn named_time_has_come(&mut self) -> bool {
        let (Some(basis), Some(plan)) = (&self.machine.memory.planning.planned, &self.machine.status.plan) else {
            return false;
        };
        let next = [plan.replan_at, plan.start_at].into_iter().flatten().filter(|time| *time > basis.at).min();
        next.map(|time| time.max(basis.at + LEAST_INTERVAL)).is_some_and(|time| self.reached(time))
    }

    fn details_have_changed(&self) -> bool {
        let status = &self.machine.status;
        let Some(basis) = self.machine.memory.planning.planned.as_ref() else { return true };
        match status.times.started {
            None => basis.policies != self.view.policies,
            Some(_) if status.times.finished.is_some() => false,
            Some(_) => {
                status.setbacks.keys().any(|subject| !basis.setbacks.contains(subject))
                    || self.view.pods.is_some_and(|pods| pods.keys().any(|uid| !basis.pods.contains(uid)))
            }
        }
    }

    fn ask(&mut self, essentials: Essentials) {
        self.count_late_pods();
        let basis = Basis {
            at: self.now,
            essentials,
            setbacks: self.machine.status.setbacks.keys().cloned().collect(),
            pods: self.view.pods.into_iter().flat_map(|pods| pods.keys().cloned()).collect(),
            policies: self.view.policies,
        };
        let memory = &mut self.machine.memory.planning;
        (memory.asked, memory.awaiting_pods) = (Some(basis), None);
        self.start(Task::Plan, Effect::Plan(Box::new(self.describe())));
    }

    fn notices_for_policies(&self) -> Vec<Notice> {
        let mut notices: Vec<Notice> = Vec::new();
        for (key, notice) in self.live() {
            let mut notice =
                Notice { key: key.clone(), instance_id: self.machine.instance_id.clone(), ..notice.clone() };
            if let Some(hook) = &mut notice.hook {
                hook.state = self.hook_state(key).cloned().unwrap_or_default();
            }
            notices.push(notice);
        }
        notices.sort_by_key(|notice| notice.time);
        notices
    }

    /// The drain as policies and actions see it.
    pub fn describe(&self) -> Drain {
        let (status, surroundings) = (&self.machine.status, self.view.surroundings);
        let mut budgets = BTreeMap::new();
        let mut pods: Vec<Pod> = self.pods().into_iter().flat_map(|pods| pods.values().map(Resident::whole)).collect();
        pods.sort_by(|a, b| (a.finished, &a.namespace, &a.name).cmp(&(b.finished, &b.namespace, &b.name)));
        pods.truncate(MAX_PODS);
        for pod in &mut pods {
            let selecting = surroundings.budgets(pod);
            budgets.extend(selecting.iter().map(|(name, allowed)| (format!("{}/{name}", pod.namespace), *allowed)));
            pod.budgets = selecting.into_iter().map(|(name, _)| name).collect();
        }
        let attached = self.node().and_then(|node| surroundings.attached(&node.name));
        Drain {
            now: self.now,
            cluster: self.view.settings.cluster.clone(),
            instance_id: self.machine.instance_id.clone(),
            notices: self.notices_for_policies(),
            node: self.node().cloned(),
            instance: self.instance().cloned(),
            pods,
            budgets,
            volumes: attached.into_iter().flatten().collect(),
            targets: self.view.membership.targets.clone(),
            fleet_size: surroundings.fleet_size(),
            started: status.times.started.filter(|_| status.times.finished.is_none()),
            late_pods: status.late_pods.clone(),
            setbacks: status.setbacks.clone(),
            results: status.runs.iter().filter_map(|(name, run)| Some((name.clone(), run.result.clone()?))).collect(),
        }
    }

    pub fn adopt(&mut self, decision: Decision<Plan>) {
        // Without a basis, the answer is to a question of an earlier round.
        let Some(basis) = self.machine.memory.planning.asked.take() else { return };
        let failure = decision
            .failure()
            .map(|author| format!("policy {} failed: {}", author.name, author.error.as_deref().unwrap_or_default()));
        let Decision { answer: mut plan, authors } = decision;
        let notices = &basis.essentials.notices;
        if !notices.iter().any(|notice| notice.key == plan.cause) {
            plan.cause = notices.last().map(|notice| notice.key.clone()).unwrap_or_default();
        }
        if let Some(failure) = failure {
            plan = self.fall_back(plan, notices);
            if self.set_back("policy", &failure) {
                self.report(Reason::PolicyFailed, failure);
            }
        } else {
            self.machine.status.setbacks.remove("policy");
        }
        if notices.iter().all(|notice| notice.kind == NoticeKind::LaunchHook) {
            // Whatever a policy says, a node that is arriving is not drained.
            (plan.evict, plan.marks.cordon, plan.terminate) = (false, false, None);
            (plan.load_balancers.exclude, plan.load_balancers.deregister) = (false, false);
        }
        let cause = notices.iter().find(|notice| notice.key == plan.cause);
        if self.round_takes(&plan) {
            let status = &mut self.machine.status;
            status.cause = cause.map(|notice| notice.kind.to_string()).unwrap_or_default();
            status.cause_deadline = cause.and_then(|notice| notice.deadline);
            (status.plan, status.policies) = (Some(plan), authors);
            status.times.planned.get_or_insert(self.now);
            self.machine.memory.planning.planned = Some(basis);
        }
    }

    /// With a policy failing, the previous plan stands, unless a new notice has overtaken it.
    fn fall_back(&self, mut rest: Plan, notices: &[Notice]) -> Plan {
        let status = &self.machine.status;
        let planned = self.machine.memory.planning.planned.as_ref();
        let overtaken = planned.is_some_and(|basis| basis.essentials.notices != notices);
        match status.plan.clone().filter(|previous| previous.cause == rest.cause && !overtaken) {
            Some(mut previous) => {
                rest.pods.append(&mut previous.pods);
                rest.expire.append(&mut previous.expire);
                Plan { pods: rest.pods, expire: rest.expire, ..previous }
            }
            None => Plan { bypass_budgets: false, ..rest },
        }
    }
}
