//! When the policies are asked, what they are shown, and what is made of their answer.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Drain, Duration, HookState, Notice, NoticeKind, Plan, Pod, Time};

use super::{CachedPod, Context, Effect, Reason, Seen, State, Steps, Task, hooks, instance, round};
use crate::record::{Decision, Subject};

/// If pods cannot be read for this long, the plan is made without them, so that the cordon does not wait.
const POD_LIST_TIMEOUT: Duration = Duration::seconds(2);
/// A policy cannot have itself asked more often than this.
const LEAST_INTERVAL: Duration = Duration::seconds(1);
/// The most pods that a plan is made for, several times what a kubelet runs. Further ones leave in the normal wave.
const MAX_PODS: usize = 1_000;

#[derive(Debug, Default)]
pub struct Planner {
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

impl Planner {
    /// Whether the policies have seen this pod.
    pub fn has_seen(&self, pod: &Pod) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.pods.contains(&pod.uid))
    }
}

/// Asks for a new plan if one is due. True if the one in the status can be acted on meanwhile.
pub fn await_plan(steps: &mut Steps, cx: &mut Context) -> bool {
    let essentials = essentials(cx);
    // A Node that cannot be read is no news. Asked now, the policies would take it for gone.
    let holds = |basis: &Essentials| {
        (&basis.notices, &basis.results) == (&essentials.notices, &essentials.results)
            && (basis.node == essentials.node || cx.view.node == Seen::Unknown)
    };
    let current = cx.planner.planned.as_ref().is_some_and(|basis| holds(&basis.essentials))
        && !next_named_time(cx).is_some_and(|time| cx.await_time(time));
    if !current {
        cx.cordon_pending = !cx.state().is_finished() && cx.node().is_some_and(|node| !node.cordoned);
    }
    if current && !details_have_changed(cx) {
        cx.planner.awaiting_pods = None;
        return true;
    }
    cx.out.needs.pods = true;
    let since = *cx.planner.awaiting_pods.get_or_insert(cx.now);
    let informed = cx.view.pods.is_some() || cx.node().is_none() || cx.await_time(since + POD_LIST_TIMEOUT);
    if informed && cx.await_task(&Task::Plan) {
        steps.before_plan(cx);
        ask(essentials, cx);
    }
    current
}

pub fn is_for_these_notices(cx: &Context) -> bool {
    cx.planner.planned.as_ref().is_some_and(|basis| basis.essentials.notices == essentials(cx).notices)
}

fn essentials(cx: &Context) -> Essentials {
    let mut notices = notices_for_policies(cx);
    // A hook that merely moves on from `checking` changes nothing that a plan rests on.
    for hook in notices.iter_mut().filter_map(|notice| notice.hook.as_mut()) {
        if hook.state != HookState::Unrecognised {
            hook.state = HookState::Checking;
        }
    }
    let runs = cx.status.runs.iter();
    let results = runs.filter_map(|(name, run)| Some((name.clone(), run.result.as_ref()?.repeat))).collect();
    Essentials { notices, node: cx.node().map(|node| node.uid.clone()), results }
}

/// The next time at which the plan wants the policies asked again.
fn next_named_time(cx: &Context) -> Option<Time> {
    let (basis, plan) = (cx.planner.planned.as_ref()?, cx.status.plan.as_ref()?);
    let next = [plan.replan_at, plan.start_at].into_iter().flatten().filter(|time| *time > basis.at).min()?;
    Some(next.max(basis.at + LEAST_INTERVAL))
}

fn details_have_changed(cx: &Context) -> bool {
    let Some(basis) = &cx.planner.planned else { return true };
    match cx.state() {
        _ if cx.status.times.started.is_none() => basis.policies != cx.view.policies,
        State::Finished(_) => false,
        _ => {
            cx.status.setbacks.keys().any(|subject| !basis.setbacks.contains(subject))
                || cx.view.pods.is_some_and(|pods| pods.keys().any(|uid| !basis.pods.contains(uid)))
        }
    }
}

fn ask(essentials: Essentials, cx: &mut Context) {
    let basis = Basis {
        at: cx.now,
        essentials,
        setbacks: cx.status.setbacks.keys().cloned().collect(),
        pods: cx.view.pods.into_iter().flat_map(|pods| pods.keys().cloned()).collect(),
        policies: cx.view.policies,
    };
    (cx.planner.asked, cx.planner.awaiting_pods) = (Some(basis), None);
    cx.start(Task::Plan, Effect::Plan(Box::new(describe(cx))));
}

fn notices_for_policies(cx: &Context) -> Vec<Notice> {
    let mut notices: Vec<Notice> = Vec::new();
    for (key, notice) in cx.notices() {
        let mut notice = Notice { key: key.clone(), instance_id: cx.instance_id.into(), ..notice.clone() };
        if let Some(hook) = &mut notice.hook {
            hook.state = hooks::state(key, cx).cloned().unwrap_or_default();
        }
        notices.push(notice);
    }
    notices.sort_by_key(|notice| notice.time);
    notices
}

/// The drain as policies and actions see it.
pub fn describe(cx: &Context) -> Drain {
    let (status, cluster) = (&*cx.status, cx.view.surroundings);
    let mut budgets = BTreeMap::new();
    let mut pods: Vec<Pod> = cx.pods().into_iter().flat_map(|pods| pods.values().map(CachedPod::whole)).collect();
    pods.sort_by(|a, b| (a.finished, &a.namespace, &a.name).cmp(&(b.finished, &b.namespace, &b.name)));
    pods.truncate(MAX_PODS);
    for pod in &mut pods {
        let selecting = cluster.budgets(pod);
        budgets.extend(selecting.iter().map(|(name, allowed)| (format!("{}/{name}", pod.namespace), *allowed)));
        pod.budgets = selecting.into_iter().map(|(name, _)| name).collect();
    }
    let attached = cx.node().and_then(|node| cluster.attached(&node.name));
    Drain {
        now: cx.now,
        cluster: cx.view.settings.cluster.clone(),
        instance_id: cx.instance_id.into(),
        notices: notices_for_policies(cx),
        node: cx.node().cloned(),
        instance: instance::latest(cx).cloned(),
        pods,
        budgets,
        volumes: attached.into_iter().flatten().collect(),
        targets: cx.view.membership.targets.clone(),
        fleet_size: cluster.fleet_size(),
        started: status.times.started.filter(|_| status.is_running()),
        late_pods: status.late_pods.clone(),
        setbacks: status.setbacks.clone(),
        results: status.runs.iter().filter_map(|(name, run)| Some((name.clone(), run.result.clone()?))).collect(),
    }
}

/// Takes in the policies' answer.
pub fn adopt(decision: Decision<Plan>, steps: &mut Steps, cx: &mut Context) {
    // Without a basis, the answer is to a question of an earlier round.
    let Some(basis) = cx.planner.asked.take() else { return };
    let failure = decision
        .failure()
        .map(|author| format!("policy {} failed: {}", author.name, author.error.as_deref().unwrap_or_default()));
    let Decision { answer: mut plan, authors } = decision;
    let notices = &basis.essentials.notices;
    if !notices.iter().any(|notice| notice.key == plan.cause) {
        plan.cause = notices.last().map(|notice| notice.key.clone()).unwrap_or_default();
    }
    if let Some(failure) = failure {
        plan = fall_back(plan, notices, cx);
        if cx.set_back(Subject::Policy, &failure) {
            cx.report(Reason::PolicyFailed, failure);
        }
    } else {
        cx.status.clear_setback(Subject::Policy);
    }
    if notices.iter().all(|notice| notice.kind == NoticeKind::LaunchHook) {
        // Whatever a policy says, a node that is arriving is not drained.
        (plan.evict, plan.marks.cordon, plan.terminate) = (false, false, None);
        (plan.load_balancers.exclude, plan.load_balancers.deregister) = (false, false);
    }
    let cause = notices.iter().find(|notice| notice.key == plan.cause);
    if round::offer(&plan, steps, cx) {
        let status = &mut *cx.status;
        status.cause = cause.map(|notice| notice.kind.to_string()).unwrap_or_default();
        status.cause_deadline = cause.and_then(|notice| notice.deadline);
        (status.plan, status.policies) = (Some(plan), authors);
        status.times.planned.get_or_insert(cx.now);
        cx.planner.planned = Some(basis);
    }
}

/// With a policy failing, the previous plan stands, unless a new notice has overtaken it. `rest` is the answer of the
/// policies that did not fail.
fn fall_back(mut rest: Plan, notices: &[Notice], cx: &Context) -> Plan {
    let overtaken = cx.planner.planned.as_ref().is_some_and(|basis| basis.essentials.notices != notices);
    match cx.status.plan.clone().filter(|previous| previous.cause == rest.cause && !overtaken) {
        Some(mut previous) => {
            rest.pods.append(&mut previous.pods);
            rest.expire.append(&mut previous.expire);
            Plan { pods: rest.pods, expire: rest.expire, ..previous }
        }
        None => Plan { bypass_budgets: false, ..rest },
    }
}
