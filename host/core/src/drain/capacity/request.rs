//! An operator's request is refused, before the node is touched, if it would destroy something that it has not agreed to,
//! or asks for what the instance's group cannot do. Any tool can make a request, so this is not left to `ebbtide drain`.

use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, Notice, Plan, Pod, Terminate};

use crate::drain::base::{Effect, Facts, Outbox, Outcome, Task, pod_plan};
use crate::drain::planning::Planner;
use crate::fleet::Rolls;
use crate::group::ScalingGroup;
use crate::notice::is_requested;
use crate::record::NodeRef;
use crate::request::{self, Checked, DELETE_LOCAL_DATA, FORCE, Intent, LocalVolume};

/// Between reads while Auto Scaling is putting the instance in service.
const PENDING_INTERVAL: Duration = Duration::seconds(2);

/// The request that a plan answers.
pub struct Request<'r> {
    plan: &'r Plan,
    notice: &'r Notice,
    /// A node that has gone can still be named by its volumes.
    node: Option<&'r NodeRef>,
    intent: Intent,
}

impl<'r> Request<'r> {
    /// `None` once the drain has failed. `terminate` is what is still to be done of the plan's wish.
    pub fn of(
        plan: &'r Plan,
        node: Option<&'r NodeRef>,
        terminate: Option<&Terminate>,
        has_surged: bool,
        facts: &Facts<'r>,
    ) -> Option<Self> {
        let (notice, roll) = (&facts.view.spec.notices.get(&plan.cause)?.notice, plan.roll.as_ref());
        let intent = Intent {
            terminate: terminate.is_some(),
            decrement: terminate.is_some_and(|how| how.decrement),
            surge: roll.is_some_and(|roll| roll.surge > 0) && plan.evict && !has_surged,
            by_zone: roll.is_some_and(|roll| !roll.zone.is_empty()),
            surplus: node.is_some_and(|node| notice.detail("id") == Some(&node.surplus_request())),
        };
        (is_requested(notice) && !facts.has_failed).then_some(Self { plan, notice, node, intent })
    }
}

/// Each check gives `Ok(false)` while something has yet to be read.
#[derive(Debug, Default)]
pub struct Checks {
    first: FirstChecks,
    /// The listing just before the termination: a pod may have made a local volume between the first and the cordon.
    last: Listing,
    /// The claims, as `NAMESPACE/NAME`, of the local volumes that the request has agreed to destroy.
    pub doomed_claims: BTreeSet<String>,
}

#[derive(Debug, Default)]
struct FirstChecks {
    /// The request that they are about: its key, and what it asks.
    subject: Option<(String, Intent)>,
    has_seen_pods: bool,
    volumes: Listing,
    group: Option<Checked<Option<Box<ScalingGroup>>>>,
    group_passed: bool,
}

/// Of the node's local volumes.
#[derive(Debug, Default)]
struct Listing {
    asked: bool,
    listed: Option<Checked<Vec<LocalVolume>>>,
}

impl Listing {
    fn await_check(&mut self, request: &Request, doomed: &mut BTreeSet<String>, out: &mut Outbox) -> Checked<bool> {
        let Some(node) = request.node.filter(|_| request.intent.terminate) else { return Ok(true) };
        let Some(listed) = &self.listed else {
            self.asked = true;
            out.start(Task::ListLocalVolumes, Effect::ListLocalVolumes { node: node.name.clone() });
            return Ok(false);
        };
        if request.notice.detail(DELETE_LOCAL_DATA).is_some() {
            *doomed = listed.iter().flatten().map(|volume| volume.claim.clone()).collect();
            return Ok(true);
        }
        let unknown = |cause| format!("cannot tell whether it holds a local volume: {cause}");
        request::check_volumes(listed.as_ref().map_err(unknown)?).map(|()| true)
    }
}

impl Checks {
    pub fn await_first(
        &mut self,
        request: &Request,
        planner: &Planner,
        rolls: &mut Rolls,
        facts: &Facts,
        out: &mut Outbox,
    ) -> Checked<bool> {
        let Request { plan, notice, intent, .. } = *request;
        // Entering Standby, or the instance's going, makes it ask for less, which needs no new check.
        let is_covered = |(key, checked): &(String, Intent)| {
            *key == plan.cause
                && (checked.surge || !intent.surge)
                && (!intent.terminate || Intent { surge: intent.surge, ..*checked } == intent)
        };
        if !self.first.subject.as_ref().is_some_and(is_covered) {
            self.first = FirstChecks { subject: Some((plan.cause.clone(), intent)), ..FirstChecks::default() };
            rolls.give_up(facts.instance_id, None);
        }
        let checks = [
            if notice.detail(FORCE).is_some() { Ok(true) } else { self.first.await_pods(plan, planner, facts, out) },
            self.first.volumes.await_check(request, &mut self.doomed_claims, out),
            if intent.needs_group() { self.first.await_group(intent, rolls, facts, out) } else { Ok(true) },
        ];
        checks.into_iter().try_fold(true, |all, passed| Ok(passed? && all))
    }

    pub fn await_last(&mut self, request: &Request, out: &mut Outbox) -> Checked<bool> {
        self.last.await_check(request, &mut self.doomed_claims, out)
    }

    pub fn finish(&mut self, task: &Task, outcome: &Outcome, out: &Outbox) {
        let error = out.tasks.final_error(task, outcome).cloned();
        if *task == Task::CheckGroup {
            self.first.group =
                if let Outcome::Group(group) = outcome { Some(Ok(group.clone())) } else { error.map(Err) };
            return;
        }
        for listing in [&mut self.first.volumes, &mut self.last].into_iter().filter(|it| it.asked) {
            let listed =
                if let Outcome::LocalVolumes(all) = outcome { Some(Ok(all.clone())) } else { error.clone().map(Err) };
            *listing = Listing { asked: false, listed };
        }
    }

    pub fn restart(&mut self, out: &mut Outbox) {
        (self.first, self.last) = Default::default();
        out.tasks.forget(|task| matches!(task, Task::CheckGroup | Task::ListLocalVolumes));
    }
}

impl FirstChecks {
    /// Pods can land later, so they are looked at again whenever they are watched.
    fn await_pods(&mut self, plan: &Plan, planner: &Planner, facts: &Facts, out: &mut Outbox) -> Checked<bool> {
        if !(plan.evict || plan.terminate.is_some()) || facts.is_sure_to_end() {
            return Ok(true);
        }
        if facts.lacks_pods() {
            out.needs().pods |= !self.has_seen_pods;
            return Ok(self.has_seen_pods);
        }
        self.has_seen_pods = true;
        let bare = facts.each_pod().filter(|pod| request::is_bare(pod));
        // The policies may yet say that one which they have not seen stays.
        let is_stopped =
            |pod: &&Pod| plan.terminate.is_some() || planner.has_seen(pod) && pod_plan(plan, pod).is_some();
        let stopped = bare.map(|pod| &**pod).filter(is_stopped).filter(|pod| !facts.is_pod_let_go(pod));
        request::check_pods(stopped).map(|()| true)
    }

    fn await_group(&mut self, intent: Intent, rolls: &mut Rolls, facts: &Facts, out: &mut Outbox) -> Checked<bool> {
        if self.group_passed {
            return Ok(true);
        }
        let Some(group) = self.group.take().transpose()? else {
            out.start(Task::CheckGroup, Effect::ReadGroup(None));
            return Ok(false);
        };
        // So it is for a moment after it has left Standby.
        let member = group.as_ref().and_then(|group| group.member(facts.instance_id));
        if intent.surge && member.is_some_and(|member| member.state == "Pending") {
            out.tasks.schedule(Task::CheckGroup, facts.now + PENDING_INTERVAL);
            out.await_task(&Task::CheckGroup);
            return Ok(false);
        }
        let given_up = group.as_ref().map_or(0, |group| rolls.given_up(&group.name));
        let capacity = intent.check_group(facts.instance_id, group.as_deref(), given_up)?;
        rolls.give_up(facts.instance_id, group.map(|group| (group.name, capacity)));
        self.group_passed = true;
        Ok(true)
    }
}
