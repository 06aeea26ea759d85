//! When the policies are asked, and what is made of their answer.

use ebbtide_sdk::{DeleteNode, Drain, Duration, Notice, NoticeKind, Plan, Pod, Time};

use super::basis::{self, Basis, Sources};
use super::lookups::{self, Missing, Shown};
use crate::drain::base::{CachedPod, Effect, Facts, Outbox, Reason, Task, Wait, pod_plan};
use crate::fleet::Others;
use crate::lookup;
use crate::notice::is_drill;
use crate::record::{Author, Decision};

/// If pods cannot be read for this long, the plan is made without them, so that the cordon does not wait.
const POD_LIST_TIMEOUT: Duration = Duration::seconds(2);
/// A policy cannot have itself asked more often than this.
const LEAST_INTERVAL: Duration = Duration::seconds(1);
/// Nor is it asked more often than this about what it follows or has looked up.
const NEWS_INTERVAL: Duration = Duration::millis(50);
/// How often policies that have given no good plan yet are asked again.
const RETRY_INTERVAL: Duration = Duration::seconds(30);
/// A look-up usually takes milliseconds. Only after this long does the drain say that it is held.
const QUIET_TIMEOUT: Duration = Duration::seconds(2);
const SETBACK: &str = "policy";

#[derive(Debug, Default)]
pub struct Planner {
    /// What the current plan was made from.
    planned: Option<Basis>,
    /// What the plan under way is being made from.
    asked: Option<Basis>,
    awaiting_pods: Option<Time>,
    /// Since when the plan has been without one of its look-ups.
    unanswered: Option<Time>,
}

/// The policies' answer, made safe, before the round has taken it.
pub struct Proposal {
    pub plan: Plan,
    pub authors: Vec<Author>,
    pub is_provisional: bool,
    pub cause: Option<Notice>,
    basis: Basis,
}

impl Planner {
    /// Whether the policies have seen this pod.
    pub fn has_seen(&self, pod: &Pod) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.pods.contains_key(&pod.uid))
    }

    /// Whether they have seen it with the labels and annotations that it has now.
    pub fn is_up_to_date(&self, pod: &CachedPod) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.has(pod) && basis.shown_pods.contains_key(&pod.uid))
    }

    /// Whether the current plan was made by other policies than these.
    pub fn predates(&self, policies: u64) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.policies != policies)
    }

    /// Whether a budget selected the pod when the plan was made.
    pub fn has_budget(&self, pod: &Pod) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.shown_pods.get(&pod.uid) == Some(&true))
    }

    /// How many pods and workloads the Drain may have on record.
    pub fn batch(&self) -> usize {
        self.planned.as_ref().map_or(0, |basis| basis.batch)
    }

    pub fn is_for_these_notices(&self, facts: &Facts) -> bool {
        self.planned.as_ref().is_some_and(|basis| basis.notices == basis::essential_notices(facts))
    }

    /// The first look-up that the plan is without.
    pub fn missing(&self, facts: &Facts) -> Option<Missing> {
        lookups::missing(self.planned.as_ref().map(|basis| &basis.shown), facts)
    }

    /// The same, once it has failed or is long in coming.
    pub fn await_overdue(&mut self, facts: &Facts, out: &mut Outbox) -> Option<Missing> {
        let missing = self.missing(facts);
        self.unanswered = missing.as_ref().map(|_| self.unanswered.unwrap_or(facts.now));
        missing.filter(|it| it.error.is_some() || out.await_time(self.unanswered.unwrap_or(Time::MAX) + QUIET_TIMEOUT))
    }

    /// True while the plan may be acted on: nothing essential has changed, and no time has come that it names.
    pub fn is_current(&self, sources: Sources, facts: &Facts, out: &mut Outbox) -> bool {
        let Some(basis) = self.planned.as_ref().filter(|basis| basis.holds(sources, facts)) else { return false };
        let retry = (facts.is_provisional && !facts.state.is_finished()).then(|| basis.at + RETRY_INTERVAL);
        let named = facts.plan.iter().flat_map(|plan| [plan.replan_at, plan.start_at, retry]).flatten();
        !named
            .filter(|time| *time > basis.at)
            .min()
            .is_some_and(|next| out.await_time(next.max(basis.at + LEAST_INTERVAL)))
    }

    /// True if the policies are to be [asked](Self::ask) now.
    pub fn await_question(
        &mut self,
        is_current: bool,
        sources: Sources,
        others: &mut Others,
        facts: &Facts,
        out: &mut Outbox,
    ) -> bool {
        let has_news = |basis: &Basis| {
            let follows = basis::follows(facts);
            if follows {
                others.follow(facts.instance_id);
            }
            basis.lacks_details(facts, out)
                || basis.is_behind(sources, facts) && out.await_time(basis.at + NEWS_INTERVAL)
                || follows && basis.others != sources.others && out.await_time(basis.at + LEAST_INTERVAL)
        };
        if is_current && !self.planned.as_ref().is_none_or(has_news) {
            self.awaiting_pods = None;
            return false;
        }
        out.needs().pods = true;
        let since = *self.awaiting_pods.get_or_insert(facts.now);
        (lookups::are_loaded(facts) || out.await_time(since + POD_LIST_TIMEOUT)) && out.await_task(&Task::Plan)
    }

    pub fn ask(
        &mut self,
        drain: Drain,
        (shown, lacks_budgets): (Shown, bool),
        sources: Sources,
        facts: &Facts,
        out: &mut Outbox,
    ) {
        (self.asked, self.awaiting_pods) = (Some(Basis::of(&drain, shown, lacks_budgets, sources, facts, out)), None);
        out.start(Task::Plan, Effect::Plan(Box::new(drain)));
    }

    /// No pod moves, and no drain ends, on a plan that has yet to see something that its policies go by.
    pub fn await_informed(&self, plan: &Plan, sources: Sources, facts: &Facts, out: &mut Outbox) -> Option<Wait> {
        match self.missing(facts) {
            // Only a drain that AWS will not wait for comes this far without it, and waiting would not bring it.
            Some(missing) if missing.error.is_some() => out.report_once(Reason::PolicyFailed, missing.to_string()),
            Some(missing) => return Some(Wait::LookUp(missing.what)),
            None => {}
        }
        let Some(basis) = &self.planned else { return Some(Wait::Plan) };
        let has_pods = || facts.each_pod().any(|pod| pod.stops_by.is_none() && pod_plan(plan, pod).is_some());
        if basis.shown.lacks_namespaces(facts) && has_pods() {
            return Some(Wait::LookUp("namespaces".into()));
        }
        if basis.lacks_budgets && has_pods() {
            out.needs().surroundings = true;
            return Some(Wait::LookUp("PodDisruptionBudgets".into()));
        }
        basis.is_behind(sources, facts).then_some(Wait::Plan)
    }

    /// Takes in the policies' answer. `None` if it is to a question of an earlier round.
    pub fn propose(&mut self, decision: Decision<Plan>, facts: &Facts, out: &mut Outbox) -> Option<Proposal> {
        let mut basis = self.asked.take()?;
        let failure = decision
            .failure()
            .map(|author| format!("policy {} failed: {}", author.name, author.error.as_deref().unwrap_or_default()));
        let Decision { answer: mut plan, authors } = decision;
        let notices = &basis.notices;
        if !notices.iter().any(|notice| notice.key == plan.cause) {
            plan.cause = notices.last().map(|notice| notice.key.clone()).unwrap_or_default();
        }
        let mut is_provisional = false;
        basis.good = basis.shown.answers_all(&plan.lookups) && !basis.lacks_budgets;
        if let Some(failure) = failure {
            let first_answered = authors.first().is_some_and(|author| author.error.is_none());
            let last_good = self.last_good_plan(&plan, notices, first_answered, facts);
            basis.good = last_good.is_some();
            // A new leader cannot tell what the plan in force was made without.
            let has_news = self.planned.as_ref().is_none_or(|planned| planned.lacks_news(&basis, facts));
            is_provisional = !basis.good || facts.is_provisional || has_news;
            plan = last_good.unwrap_or_else(|| without_a_policy(plan, facts));
            if out.set_back(SETBACK, &failure) {
                out.report(Reason::PolicyFailed, failure);
            }
        } else {
            out.clear_setback(SETBACK);
        }
        if notices.iter().all(|notice| notice.kind == NoticeKind::LaunchHook) {
            // Whatever a policy says, a node that is arriving is not drained.
            (plan.evict, plan.marks.cordon, plan.terminate) = (false, false, None);
            (plan.load_balancers.exclude, plan.load_balancers.deregister) = (false, false);
        }
        let cause = notices.iter().find(|notice| notice.key == plan.cause);
        if cause.is_some_and(is_drill) {
            (plan.terminate, plan.delete_node) = (None, DeleteNode::AfterTermination);
        }
        if let Some(eviction) = cause.filter(|notice| notice.kind == NoticeKind::Eviction) {
            super::foreign::confine(&mut plan, eviction);
        }
        Some(Proposal { plan, authors, is_provisional, cause: cause.cloned(), basis })
    }

    /// The round has taken the proposal. Each pod is told what the plan has against it, unless the last one said the same.
    pub fn accept(&mut self, proposal: Proposal, facts: &Facts, out: &mut Outbox) -> (Plan, Vec<Author>) {
        for pod in facts.each_pod() {
            let key = pod.key();
            let warning = |plan: &Plan| plan.pods.get(&key).map(|how| how.warning.clone()).filter(|it| !it.is_empty());
            let before = facts.plan.as_deref().and_then(warning);
            if let Some(text) = warning(&proposal.plan).filter(|text| before.as_ref() != Some(text)) {
                out.report_on(Some((&**pod).into()), Reason::AnnotationIgnored, format!("{key}: {text}"));
            }
        }
        self.planned = Some(proposal.basis);
        (proposal.plan, proposal.authors)
    }

    /// The previous plan, if it was a good one and no new notice has overtaken it. `rest` is the answer of the policies that
    /// did not fail.
    fn last_good_plan(&self, rest: &Plan, notices: &[Notice], first_answered: bool, facts: &Facts) -> Option<Plan> {
        let overtaken = self.planned.as_ref().is_some_and(|basis| basis.notices != notices);
        // Without the bundled policy, nothing has chosen a cause.
        let has_cause = |plan: &Plan| {
            if first_answered { plan.cause == rest.cause } else { notices.iter().any(|it| it.key == plan.cause) }
        };
        // A new leader does not know whether the stored plan had its answers.
        let is_good = |plan: &Plan| {
            self.planned.as_ref().map_or(!facts.is_provisional && plan.lookups.is_empty(), |basis| basis.good)
        };
        let mut plan = facts.plan.as_deref().cloned().filter(|plan| has_cause(plan) && !overtaken && is_good(plan))?;
        plan.pods = rest.pods.clone().into_iter().chain(plan.pods).collect();
        plan.expire = rest.expire.clone().into_iter().chain(plan.expire).collect();
        // Settings that were loaded to take the bypass away must do so whatever else is broken.
        plan.bypass_budgets &= rest.bypass_budgets || !first_answered;
        Some(plan)
    }
}

/// `rest` is the answer of the policies that did not fail.
fn without_a_policy(mut rest: Plan, facts: &Facts) -> Plan {
    rest.bypass_budgets = false;
    // Asked without its answers, the failing policy would return early and seem to have recovered.
    for query in facts.plan.iter().flat_map(|plan| &plan.lookups) {
        if !rest.lookups.contains(query) && rest.lookups.len() < lookup::MAX_QUERIES {
            rest.lookups.push(query.clone());
        }
    }
    rest
}
