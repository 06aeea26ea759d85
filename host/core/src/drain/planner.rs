//! When the policies are asked, and what is made of their answer.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use ebbtide_sdk::{DeleteNode, Duration, HookState, Notice, NoticeKind, Plan, Pod, Time};

use super::lookups::{self, Shown};
use super::{CachedPod, Context, Effect, Reason, Seen, Steps, Task, briefing, carry, certainty, round, steps};
use crate::record::{Decision, Subject};
use crate::{check, lookup};

/// If pods cannot be read for this long, the plan is made without them, so that the cordon does not wait.
const POD_LIST_TIMEOUT: Duration = Duration::seconds(2);
/// A policy cannot have itself asked more often than this.
const LEAST_INTERVAL: Duration = Duration::seconds(1);
/// Nor is it asked more often than this about what it follows or has looked up.
const NEWS_INTERVAL: Duration = Duration::millis(50);
/// How often policies that have given no good plan yet are asked again.
const RETRY_INTERVAL: Duration = Duration::seconds(30);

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
    /// The fingerprint of each pod, by UID.
    pods: BTreeMap<String, u64>,
    /// The UIDs of the pods that a budget selects.
    budgeted: BTreeSet<String>,
    /// The budgets had not been read, so the plan takes every pod to have none.
    lacks_budgets: bool,
    /// The plan is one that every policy has made with the answers to its look-ups, or stands in for such a one.
    good: bool,
    shown: Shown,
    /// The fingerprint of how far the pods had come.
    progress: u64,
    /// The version of what it was told of the other drains.
    others: u64,
}

/// While these differ from the plan's, the plan is not acted on.
#[derive(Debug)]
struct Essentials {
    notices: Vec<Notice>,
    node: Option<String>,
    results: Vec<(String, u32)>,
    policies: u64,
}

impl Planner {
    /// Whether the policies have seen this pod.
    pub fn has_seen(&self, pod: &Pod) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.pods.contains_key(&pod.uid))
    }

    /// Whether they have seen it with the labels and annotations that it has now.
    pub fn is_up_to_date(&self, pod: &CachedPod) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.pods.get(&pod.uid) == Some(&pod.fingerprint()))
    }

    /// Whether the current plan was made by other policies than these.
    pub fn predates(&self, policies: u64) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.essentials.policies != policies)
    }

    /// What they were shown of the cluster.
    pub fn shown(&self) -> Option<&Shown> {
        self.planned.as_ref().map(|basis| &basis.shown)
    }

    /// Whether the plan was made before the budgets had been read.
    pub fn lacks_budgets(&self) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.lacks_budgets)
    }

    /// Whether a budget selected it when they did.
    pub fn has_budget(&self, pod: &Pod) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.budgeted.contains(&pod.uid))
    }
}

/// Asks for a new plan if one is due. True if the one in the status can be acted on meanwhile.
pub fn await_plan(steps: &mut Steps, cx: &mut Context) -> bool {
    let essentials = essentials(cx);
    // A Node that cannot be read is no news. Asked now, the policies would take it for gone.
    let holds = |basis: &Essentials| {
        (&basis.notices, &basis.results, basis.policies)
            == (&essentials.notices, &essentials.results, essentials.policies)
            && (basis.node == essentials.node || cx.view.node == Seen::Unknown)
    };
    let current = cx.planner.planned.as_ref().is_some_and(|basis| holds(&basis.essentials))
        && !next_named_time(cx).is_some_and(|time| cx.await_time(time));
    if !current || details_have_changed(cx) || await_news(cx) {
        cx.out.needs.pods = true;
        let since = *cx.planner.awaiting_pods.get_or_insert(cx.now);
        let loaded = (cx.view.pods.is_some() || cx.node().is_none()) && lookups::are_loaded(cx);
        if (loaded || cx.await_time(since + POD_LIST_TIMEOUT)) && cx.await_task(&Task::Plan) {
            steps.before_plan(cx);
            ask(essentials, cx);
        }
    } else {
        cx.planner.awaiting_pods = None;
    }
    let usable = current && lookups::await_answers(cx);
    if !usable {
        cx.cordon_pending = !cx.state().is_finished() && cx.node().is_some_and(|node| !node.cordoned);
    }
    usable
}

/// Whether the policies want to hear of each change in the pods and the other drains.
fn follows(cx: &Context) -> bool {
    let wants = |plan: &Plan| plan.follow || plan.hold.is_some() || plan.pods.values().any(|how| how.hold.is_some());
    !cx.state().is_finished() && cx.status.plan.as_ref().is_some_and(wants)
}

fn progress(cx: &Context) -> u64 {
    let mut hasher = DefaultHasher::new();
    for pod in cx.pods().into_iter().flat_map(BTreeMap::values) {
        (&pod.uid, pod.ready, pod.finished, pod.stops_by.is_some()).hash(&mut hasher);
    }
    for successor in cx.status.pods.values().filter_map(|pod| pod.successor.as_ref()) {
        (&successor.name, &successor.node, successor.ready).hash(&mut hasher);
    }
    hasher.finish()
}

/// Whether something that the policies go by has changed on this node or in a look-up, and they have not seen it.
pub fn is_behind(cx: &Context) -> bool {
    let Some(basis) = &cx.planner.planned else { return true };
    let moved_on = || cx.status.is_running() && cx.pods().is_some() && basis.progress != progress(cx);
    let has_budgets = || {
        let pod = cx.pods().and_then(|pods| pods.values().next());
        cx.pods().is_some() && pod.is_none_or(|pod| cx.view.surroundings.budgets(pod).loaded().is_some())
    };
    basis.shown.is_outdated(cx) || follows(cx) && moved_on() || basis.lacks_budgets && has_budgets()
}

/// True once there is such news, or news of other drains, and the policies may be asked again.
fn await_news(cx: &mut Context) -> bool {
    let Some((at, others)) = cx.planner.planned.as_ref().map(|basis| (basis.at, basis.others)) else { return true };
    let follows = follows(cx);
    if follows {
        cx.fleet.others.follow(cx.instance_id);
    }
    is_behind(cx) && cx.await_time(at + NEWS_INTERVAL)
        || follows && others != cx.fleet.others.version && cx.await_time(at + LEAST_INTERVAL)
}

pub fn is_for_these_notices(cx: &Context) -> bool {
    cx.planner.planned.as_ref().is_some_and(|basis| basis.essentials.notices == essentials(cx).notices)
}

fn essentials(cx: &Context) -> Essentials {
    let mut notices = briefing::notices(cx);
    // A hook that merely moves on from `checking` changes nothing that a plan rests on.
    for hook in notices.iter_mut().filter_map(|notice| notice.hook.as_mut()) {
        if hook.state != HookState::Unrecognised {
            hook.state = HookState::Checking;
        }
    }
    let runs = cx.status.runs.iter();
    let results = runs.filter_map(|(name, run)| Some((name.clone(), run.result.as_ref()?.repeat))).collect();
    Essentials { notices, node: cx.node().map(|node| node.uid.clone()), results, policies: cx.view.policies }
}

/// The next time at which the plan wants the policies asked again.
fn next_named_time(cx: &Context) -> Option<Time> {
    let (basis, plan) = (cx.planner.planned.as_ref()?, cx.status.plan.as_ref()?);
    let retry = (cx.status.provisional && !cx.state().is_finished()).then(|| basis.at + RETRY_INTERVAL);
    let next = [plan.replan_at, plan.start_at, retry].into_iter().flatten().filter(|time| *time > basis.at).min()?;
    Some(next.max(basis.at + LEAST_INTERVAL))
}

fn details_have_changed(cx: &Context) -> bool {
    let Some(basis) = &cx.planner.planned else { return true };
    // A pod on its way out has its annotations changed by network plugins, to no end.
    let is_news =
        |pod: &CachedPod| !cx.planner.has_seen(pod) || pod.stops_by.is_none() && !cx.planner.is_up_to_date(pod);
    cx.status.is_running()
        && (cx.status.setbacks.keys().any(|subject| !basis.setbacks.contains(subject))
            || cx.view.pods.is_some_and(|pods| pods.values().any(is_news)))
}

fn ask(essentials: Essentials, cx: &mut Context) {
    let shown = Shown::current(cx);
    let (drain, unread) = briefing::describe(&shown, cx);
    let basis = Basis {
        shown,
        lacks_budgets: unread.budgets,
        good: false,
        progress: progress(cx),
        others: cx.fleet.others.version,
        at: cx.now,
        essentials,
        setbacks: cx.status.setbacks.keys().cloned().collect(),
        pods: cx.view.pods.into_iter().flatten().map(|(uid, pod)| (uid.clone(), pod.fingerprint())).collect(),
        budgeted: drain.pods().filter(|pod| !pod.budgets.is_empty()).map(|pod| pod.uid.clone()).collect(),
    };
    (cx.planner.asked, cx.planner.awaiting_pods) = (Some(basis), None);
    cx.start(Task::Plan, Effect::Plan(Box::new(drain)));
}

/// Takes in the policies' answer.
pub fn adopt(decision: Decision<Plan>, steps: &mut Steps, cx: &mut Context) {
    // Without a basis, the answer is to a question of an earlier round.
    let Some(mut basis) = cx.planner.asked.take() else { return };
    let failure = decision
        .failure()
        .map(|author| format!("policy {} failed: {}", author.name, author.error.as_deref().unwrap_or_default()));
    let Decision { answer: mut plan, mut authors } = decision;
    let notices = &basis.essentials.notices;
    if !notices.iter().any(|notice| notice.key == plan.cause) {
        plan.cause = notices.last().map(|notice| notice.key.clone()).unwrap_or_default();
    }
    let mut provisional = false;
    basis.good = basis.shown.answers_all(&plan.lookups) && !basis.lacks_budgets;
    if let Some(failure) = failure {
        let first_answered = authors.first().is_some_and(|author| author.error.is_none());
        let last_good = last_good_plan(&plan, notices, first_answered, cx);
        basis.good = last_good.is_some();
        provisional = !basis.good || cx.status.provisional || has_news(&basis, cx);
        plan = last_good.unwrap_or_else(|| without_a_policy(plan, cx));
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
    if cause.is_some_and(certainty::is_drill) {
        (plan.terminate, plan.delete_node) = (None, DeleteNode::AfterTermination);
    }
    carry::limits_and_gates(&mut plan, &authors, cx);
    if round::offer(&plan, steps, cx) {
        carry::past(&mut plan, &mut authors, cx);
        report_warnings(&plan, cx);
        let memory = check::remembered(&cx.status.memory, &plan);
        if std::mem::replace(&mut cx.status.memory, memory) != cx.status.memory {
            cx.writer.hurry();
        }
        if let Some(pods) = cx.pods().filter(|_| cx.state().is_waiting()) {
            cx.status.pods_left = pods.values().filter(|pod| steps::departure(&plan, pod).is_some()).count() as u32;
        }
        let status = &mut *cx.status;
        status.provisional = provisional;
        status.cause = cause.map(|notice| notice.kind.to_string()).unwrap_or_default();
        status.cause_deadline = cause.and_then(|notice| notice.deadline);
        (status.plan, status.policies) = (Some(plan), authors);
        status.times.planned.get_or_insert(cx.now);
        cx.planner.planned = Some(basis);
    }
}

/// Whether the policies have been shown something that the plan in force was made without. The one that has failed on it
/// might have held a pod for it. A new leader cannot tell.
fn has_news(asked: &Basis, cx: &Context) -> bool {
    let Some(planned) = &cx.planner.planned else { return true };
    let stays = |pod: &&CachedPod| pod.stops_by.is_none() && !pod.finished;
    !planned.shown.has_same_answers(&asked.shown)
        || planned.essentials.results != asked.essentials.results
        || cx.pods().into_iter().flat_map(BTreeMap::values).filter(stays).any(|pod| !cx.planner.is_up_to_date(pod))
        || follows(cx) && (planned.progress, planned.others) != (asked.progress, asked.others)
}

/// `rest` is the answer of the policies that did not fail.
fn without_a_policy(mut rest: Plan, cx: &Context) -> Plan {
    rest.bypass_budgets = false;
    // Asked without its answers, the failing policy would return early and seem to have recovered.
    for query in cx.status.plan.iter().flat_map(|plan| &plan.lookups) {
        if !rest.lookups.contains(query) && rest.lookups.len() < lookup::MAX_QUERIES {
            rest.lookups.push(query.clone());
        }
    }
    rest
}

/// The previous plan, if it was a good one and no new notice has overtaken it. `rest` is the answer of the policies that
/// did not fail.
fn last_good_plan(rest: &Plan, notices: &[Notice], first_answered: bool, cx: &Context) -> Option<Plan> {
    let overtaken = cx.planner.planned.as_ref().is_some_and(|basis| basis.essentials.notices != notices);
    // Without the bundled policy, nothing has chosen a cause.
    let has_cause = |plan: &Plan| {
        if first_answered { plan.cause == rest.cause } else { notices.iter().any(|it| it.key == plan.cause) }
    };
    // A new leader does not know whether the stored plan had its answers.
    let is_good = |plan: &Plan| {
        cx.planner.planned.as_ref().map_or(!cx.status.provisional && plan.lookups.is_empty(), |basis| basis.good)
    };
    let mut plan = cx.status.plan.clone().filter(|plan| has_cause(plan) && !overtaken && is_good(plan))?;
    plan.pods = rest.pods.clone().into_iter().chain(plan.pods).collect();
    plan.expire = rest.expire.clone().into_iter().chain(plan.expire).collect();
    // Settings that were loaded to take the bypass away must do so whatever else is broken.
    plan.bypass_budgets &= rest.bypass_budgets || !first_answered;
    Some(plan)
}

/// Tells each pod what the plan has against it, unless the plan before has said the same.
fn report_warnings(plan: &Plan, cx: &mut Context) {
    for pod in cx.pods().into_iter().flat_map(BTreeMap::values) {
        let key = pod.key();
        let warning = |plan: &Plan| plan.pods.get(&key).map(|how| how.warning.clone()).filter(|text| !text.is_empty());
        if let Some(text) =
            warning(plan).filter(|text| cx.status.plan.as_ref().and_then(warning).as_ref() != Some(text))
        {
            cx.report_on(Some((&**pod).into()), Reason::AnnotationIgnored, format!("{key}: {text}"));
        }
    }
}
