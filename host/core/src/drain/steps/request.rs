//! An operator's request is refused, before the node is touched, if it would destroy something that it has not agreed to,
//! or asks for what the instance's group cannot do. Any tool can make a request, so this is not left to `ebbtide drain`.

use ebbtide_sdk::{Duration, Notice, NoticeKind, Plan, Pod};

use super::{Step, departure, terminate};
use crate::drain::wait::Wait;
use crate::drain::{Context, Effect, Outcome, State, Task, briefing, certainty, overrides};
use crate::group::ScalingGroup;
use crate::request::{self, Checked, DELETE_LOCAL_DATA, FORCE, Intent, LocalVolume};

/// How often a read may fail before the request is refused for want of it: for about half a minute.
const TRIES: u32 = 8;
/// Between reads while Auto Scaling is putting the instance in service.
const PENDING_INTERVAL: Duration = Duration::seconds(2);

/// The request that the plan answers, unless the drain has failed.
fn request<'a>(plan: &Plan, cx: &Context<'a>) -> Option<&'a Notice> {
    let notice = &cx.view.spec.notices.get(&plan.cause)?.notice;
    let is_request = notice.kind == NoticeKind::Request || certainty::is_drill(notice);
    (is_request && cx.status.failure.is_none()).then_some(notice)
}

/// `Ok(false)` while something has yet to be read.
fn conclude(verdict: Checked<bool>, plan: &Plan, cx: &mut Context) -> Option<Wait> {
    let cause = match verdict {
        Ok(passed) => return (!passed).then_some(Wait::Checks),
        Err(cause) => cause,
    };
    cx.status.failure = Some(format!("refused: {cause}"));
    cx.status.notices.entry(plan.cause.clone()).or_default().refused = Some(cause);
    cx.writer.hurry();
    None
}

/// Why a read has come to nothing for good, if it has.
fn lasting_failure<'o>(task: &Task, outcome: &'o Outcome, cx: &Context) -> Option<&'o String> {
    match outcome {
        Outcome::Refused(cause) => Some(cause),
        Outcome::Failed(cause) if cx.tasks.failures(task) >= TRIES => Some(cause),
        _ => None,
    }
}

/// Whether the pod has a local volume that the request has agreed to destroy.
pub fn is_pinned(pod: &Pod, cx: &Context) -> bool {
    !cx.shared.local_claims.is_empty() && super::volumes::claims(pod).any(|it| cx.shared.local_claims.contains(&it))
}

/// One listing of the node's local volumes.
#[derive(Debug, Default)]
struct Volumes {
    asked: bool,
    listed: Option<Checked<Vec<LocalVolume>>>,
}

impl Volumes {
    fn await_check(&mut self, notice: &Notice, cx: &mut Context) -> Checked<bool> {
        // A node that has gone can still be named by its volumes.
        let Some(node) = cx.status.node.as_ref().map(|node| node.name.clone()) else { return Ok(true) };
        let Some(listed) = &self.listed else {
            self.asked = true;
            cx.start(Task::ListLocalVolumes, Effect::ListLocalVolumes { node });
            return Ok(false);
        };
        if notice.detail(DELETE_LOCAL_DATA).is_some() {
            cx.shared.local_claims = listed.iter().flatten().map(|volume| volume.claim.clone()).collect();
            return Ok(true);
        }
        let unknown = |cause| format!("cannot tell whether it holds a local volume: {cause}");
        request::check_volumes(listed.as_ref().map_err(unknown)?).map(|()| true)
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &Context) {
        if *task == Task::ListLocalVolumes && std::mem::take(&mut self.asked) {
            self.listed = match outcome {
                Outcome::LocalVolumes(volumes) => Some(Ok(volumes.clone())),
                _ => lasting_failure(task, outcome, cx).cloned().map(Err),
            };
        }
    }
}

#[derive(Debug, Default)]
pub struct Check {
    /// The request that all of this is about: its key, and what it asks.
    subject: Option<(String, Intent)>,
    has_seen_pods: bool,
    volumes: Volumes,
    group: Option<Checked<Option<Box<ScalingGroup>>>>,
    group_passed: bool,
}

impl Step for Check {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let notice = request(plan, cx).filter(|_| cx.state() != State::Releasing)?;
        let (terminate, roll) = (terminate::outstanding(plan, cx), plan.roll.as_ref());
        let intent = Intent {
            terminate: terminate.is_some(),
            decrement: terminate.is_some_and(|how| how.decrement),
            surge: roll.is_some_and(|roll| roll.surge > 0) && plan.evict && cx.status.standby.is_none(),
            by_zone: roll.is_some_and(|roll| !roll.zone.is_empty()),
            surplus: cx.status.node.as_ref().is_some_and(|node| notice.detail("id") == Some(&node.surplus_request())),
        };
        // Entering Standby, or the instance's going, makes it ask for less, which needs no new check.
        let is_covered = |(key, checked): &(String, Intent)| {
            *key == plan.cause
                && (checked.surge || !intent.surge)
                && (!intent.terminate || Intent { surge: intent.surge, ..*checked } == intent)
        };
        if !self.subject.as_ref().is_some_and(is_covered) {
            *self = Self { subject: Some((plan.cause.clone(), intent)), ..Self::default() };
            cx.fleet.rolls.give_up(cx.instance_id, None);
        }
        let checks = [
            if notice.detail(FORCE).is_some() { Ok(true) } else { self.await_pods(plan, cx) },
            if intent.terminate { self.volumes.await_check(notice, cx) } else { Ok(true) },
            if intent.needs_group() { self.await_group(intent, cx) } else { Ok(true) },
        ];
        let verdict = checks.into_iter().try_fold(true, |all, passed| Ok(passed? && all));
        conclude(verdict, plan, cx)
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        self.volumes.finish(task, outcome, cx);
        if *task == Task::CheckGroup {
            self.group = match outcome {
                Outcome::Group(group) => Some(Ok(group.clone())),
                _ => lasting_failure(task, outcome, cx).cloned().map(Err),
            };
        }
    }

    fn restart(&mut self, cx: &mut Context) {
        *self = Self::default();
        cx.tasks.forget(|task| matches!(task, Task::CheckGroup | Task::ListLocalVolumes));
    }
}

impl Check {
    /// Pods can land later, so they are looked at again whenever they are watched.
    fn await_pods(&mut self, plan: &Plan, cx: &mut Context) -> Checked<bool> {
        if !(plan.evict || plan.terminate.is_some()) || certainty::is_sure_to_end(cx) {
            return Ok(true);
        }
        if briefing::lacks_pods(cx) {
            cx.out.needs.pods |= !self.has_seen_pods;
            return Ok(self.has_seen_pods);
        }
        self.has_seen_pods = true;
        let bare = cx.pods().into_iter().flat_map(|pods| pods.values()).filter(|pod| request::is_bare(pod));
        // The policies may yet say that one which they have not seen stays.
        let is_stopped =
            |pod: &&Pod| plan.terminate.is_some() || cx.planner.has_seen(pod) && departure(plan, pod).is_some();
        let stopped = bare.map(|pod| &**pod).filter(is_stopped).filter(|pod| !overrides::is_pod_let_go(pod, cx));
        request::check_pods(stopped).map(|()| true)
    }

    fn await_group(&mut self, intent: Intent, cx: &mut Context) -> Checked<bool> {
        if self.group_passed {
            return Ok(true);
        }
        let Some(group) = self.group.take().transpose()? else {
            cx.start(Task::CheckGroup, Effect::ReadGroup(None));
            return Ok(false);
        };
        // So it is for a moment after it has left Standby.
        let member = group.as_ref().and_then(|group| group.member(cx.instance_id));
        if intent.surge && member.is_some_and(|member| member.state == "Pending") {
            cx.tasks.schedule(Task::CheckGroup, cx.now + PENDING_INTERVAL);
            cx.await_task(&Task::CheckGroup);
            return Ok(false);
        }
        let given_up = group.as_ref().map_or(0, |group| cx.fleet.rolls.given_up(&group.name));
        let capacity = intent.check_group(cx.instance_id, group.as_deref(), given_up)?;
        cx.fleet.rolls.give_up(cx.instance_id, group.map(|group| (group.name, capacity)));
        self.group_passed = true;
        Ok(true)
    }
}

/// Just before the termination, since a pod may have made a local volume between the first check and the cordon.
#[derive(Debug, Default)]
pub struct CheckVolumesAgain(Volumes);

impl Step for CheckVolumesAgain {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let notice = request(plan, cx).filter(|_| terminate::outstanding(plan, cx).is_some())?;
        conclude(self.0.await_check(notice, cx), plan, cx)
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        self.0.finish(task, outcome, cx);
    }

    fn restart(&mut self, _: &mut Context) {
        *self = Self::default();
    }
}
