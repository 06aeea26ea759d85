//! What EC2 says of the instance, and which Node is its own.

use ebbtide_sdk::{Duration, Fate, HookState, Instance, InstanceState, Marks, Node, Notice, NoticeKind, Time};

use super::{Context, Effect, Seen, Task, doubts};
use crate::record::{ConditionType, NodeRef};

/// EC2 is eventually consistent, so one "not found" proves nothing. This many in a row, over this long, do.
const MISSES: u32 = 3;
const MISSING_FOR: Duration = Duration::seconds(10);
/// How often a scheduled drain looks whether its instance is still there.
const WHILE_SCHEDULED: Duration = Duration::minutes(5);
const WHILE_IN_DOUBT: Duration = Duration::seconds(2);
const WHILE_DRAINING: Duration = Duration::seconds(15);
/// After a drain the instance usually goes within seconds. Looks begin that often and thin out.
const AFTERWARDS: (Duration, Duration) = (Duration::seconds(1), Duration::minutes(1));
/// How long a notice that EC2 could contradict waits for its answer.
const LOOK_TIMEOUT: Duration = Duration::seconds(2);
/// How far Auto Scaling's answers may lag behind the answer to a hook.
const LIFECYCLE_LAG: Duration = Duration::seconds(2);

/// The instance's power state as EC2 has confirmed it to this machine, from most alive to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Power {
    /// Running, starting, or not looked up yet.
    On,
    /// Stopping or shutting down.
    GoingDown,
    Stopped,
    /// Terminated, or lastingly unknown to EC2 while its Node shows no life.
    Gone,
}

#[derive(Debug, Default)]
pub struct InstanceWatch {
    /// From this machine's own look, never from an older cache.
    found: Option<Box<Instance>>,
    lifecycle: Option<String>,
    asked: Time,
    looked: Option<Time>,
    /// How many looks in a row found nothing, and when the first did.
    missing: Option<(u32, Time)>,
    /// The Node's readiness and boot id at the last step.
    node: Option<(bool, String)>,
    /// When something last hinted at a change. An answer to an earlier question is dropped.
    invalidated: Time,
}

impl InstanceWatch {
    /// The state that EC2 has confirmed to this machine.
    pub fn state(&self) -> Option<&InstanceState> {
        self.found.as_ref().map(|instance| &instance.state)
    }

    pub fn power(&self, node: Seen<&Node>) -> Power {
        let looked = self.looked.unwrap_or_default();
        let missing = self.missing.is_some_and(|(count, since)| count >= MISSES && looked - since >= MISSING_FOR);
        let lifeless = !matches!(node, Seen::Unknown) && node.present().is_none_or(|node| !node.ready);
        match self.state() {
            Some(InstanceState::Terminated) => Power::Gone,
            Some(InstanceState::Stopped) => Power::Stopped,
            Some(InstanceState::Stopping | InstanceState::ShuttingDown) => Power::GoingDown,
            None if missing && lifeless => Power::Gone,
            _ => Power::On,
        }
    }

    /// Auto Scaling's state for it, if that has been asked for and is known.
    pub fn lifecycle(&self) -> Option<&str> {
        self.lifecycle.as_deref()
    }

    pub fn is_running_after(&self, time: Time) -> bool {
        self.state() == Some(&InstanceState::Running) && self.looked >= Some(time)
    }

    pub fn is_in_service_after(&self, time: Time) -> bool {
        self.lifecycle.as_deref() == Some("InService") && self.looked.is_some_and(|at| at >= time + LIFECYCLE_LAG)
    }

    /// A new notice may mean that the instance has been started since we found it stopped.
    pub fn forget_state(&mut self, now: Time) {
        self.found.take_if(|found| found.state != InstanceState::Terminated);
        self.invalidate(now);
    }

    fn invalidate(&mut self, now: Time) {
        (self.invalidated, self.looked) = (now, None);
    }

    pub fn finish(&mut self, instance: Option<Box<Instance>>, lifecycle: Option<String>, now: Time) {
        if self.asked < self.invalidated {
            return;
        }
        let (count, since) = self.missing.unwrap_or((0, now));
        self.missing = instance.is_none().then_some((count + 1, since));
        (self.found, self.lifecycle, self.looked) = (instance, lifecycle, Some(self.asked));
    }
}

/// The instance by this machine's own look, or else by the daemon's cache.
pub fn latest<'c>(cx: &'c Context) -> Option<&'c Instance> {
    cx.instance.found.as_deref().or(cx.view.instance)
}

/// Whether there is a sign of life: a Ready Node, or with no Node, EC2's word.
pub fn is_up(cx: &Context) -> bool {
    let running = cx.instance.state() == Some(&InstanceState::Running);
    cx.power() == Power::On && cx.node().map_or(running, |node| node.ready)
}

/// True once EC2 has answered since the last hint of a change, or is not going to do so soon.
pub fn await_look(cx: &mut Context) -> bool {
    let out_of_reach = !cx.view.settings.aws || cx.tasks.failures(&Task::Inspect) > 0;
    out_of_reach || cx.instance.looked.is_some() || cx.await_time(cx.instance.invalidated + LOOK_TIMEOUT)
}

/// Pins the Node. If the instance has registered anew, our marks went with the old object.
pub fn follow_node(cx: &mut Context) {
    let signs = cx.node().map(|node| (node.ready, node.boot_id.clone()));
    if cx.instance.node != signs {
        cx.instance.node = signs;
        cx.instance.invalidate(cx.now);
    }
    let Some(node) = cx.node() else { return };
    let status = &mut *cx.status;
    let same = status.node.as_ref().is_some_and(|pinned| pinned.uid == node.uid);
    if !same {
        status.marks = Marks::default();
        cx.tasks.forget(|task| *task == Task::DeleteNode);
        status.conditions.retain(|condition| condition.r#type != ConditionType::Cordoned.as_str());
    }
    // A reboot ahead of a maintenance window must not pass for AWS's own once the window opens.
    let cause = status.plan.as_ref().and_then(|plan| cx.view.spec.notices.get(&plan.cause));
    let early = cause.and_then(|cause| cause.notice.deadline).is_some_and(|deadline| deadline > cx.now);
    // Once the window is open, a reboot is AWS's, also where a brake has kept the drain from starting.
    let in_window = !early && cause.is_some_and(|cause| is_maintenance_window(&cause.notice));
    if !same || status.times.started.is_none() && !in_window || early {
        status.node = Some(NodeRef::from(node));
    }
}

pub fn is_maintenance_window(notice: &Notice) -> bool {
    notice.kind == NoticeKind::Maintenance && notice.deadline.is_some()
}

/// Asks EC2 about the instance whenever a look is due.
pub fn inspect(cx: &mut Context) {
    let in_doubt = doubts::any(cx);
    if !cx.view.settings.aws || cx.power() == Power::Gone || cx.notices().next().is_none() && !in_doubt {
        return;
    }
    let (watch, times) = (&*cx.instance, &cx.status.times);
    let pause = match (times.finished, times.started) {
        _ if in_doubt => WHILE_IN_DOUBT,
        (Some(finished), _) => {
            let quiet = cx.now.min(watch.looked.unwrap_or_default()) - finished.max(watch.invalidated);
            Duration::millis(quiet.as_millis() / 4).clamp(AFTERWARDS.0, AFTERWARDS.1)
        }
        (None, Some(_)) => WHILE_DRAINING,
        (None, None) => WHILE_SCHEDULED,
    };
    let pause = if watch.missing.is_some_and(|(count, _)| count < MISSES) { pause.min(MISSING_FOR) } else { pause };
    let due = watch.looked.map_or(cx.now, |looked| looked + pause);
    if cx.await_time(due) && cx.await_task(&Task::Inspect) {
        // Whether the instance is in service matters once a hook has ended, unless we have answered it with termination.
        let lifecycle =
            cx.status.notices.iter().filter(|(_, seen)| seen.over.is_none()).any(|(key, seen)| match seen.hook {
                Some(HookState::Answered) => cx.view.spec.notices[key].notice.fate != Fate::Terminate,
                Some(HookState::Gone | HookState::Foreign) => true,
                _ => false,
            });
        cx.instance.asked = cx.now;
        cx.start(Task::Inspect, Effect::Inspect { lifecycle });
    }
}
