//! What EC2 says of the instance, and which Node is its own.

use ebbtide_sdk::{Duration, Fate, Instance, InstanceState, Marks, Time};

use super::step::Step;
use super::{Effect, Seen, Task};
use crate::record::NodeRef;

/// EC2 is eventually consistent, so one "not found" proves nothing. This many in a row, over this long, do.
const MISSES: u32 = 3;
const MISSING_FOR: Duration = Duration::seconds(10);
/// How often a scheduled drain looks whether its instance is still there.
const WHILE_SCHEDULED: Duration = Duration::minutes(5);
const WHILE_DRAINING: Duration = Duration::seconds(15);
/// After a drain the instance usually goes within seconds. Looks begin that often and thin out.
const AFTERWARDS: (Duration, Duration) = (Duration::seconds(1), Duration::minutes(1));
/// How far Auto Scaling's answers may lag behind the answer to a hook.
const LIFECYCLE_LAG: Duration = Duration::seconds(2);

#[derive(Debug, Default)]
pub struct Memory {
    /// From this machine's own look, never from an older cache.
    found: Option<Box<Instance>>,
    lifecycle: Option<String>,
    asked: Time,
    looked: Option<Time>,
    /// How many looks in a row found nothing, and when the first did.
    missing: Option<(u32, Time)>,
    /// The Node's readiness and boot id at the last step.
    node: Option<(bool, String)>,
    /// When something last hinted at a change.
    stirred: Time,
}

impl Step<'_> {
    /// Pins the Node. If the instance has registered anew, our marks went with the old object.
    pub fn follow_node(&mut self) {
        let signs = self.node().map(|node| (node.ready, node.boot_id.clone()));
        if self.machine.memory.instance.node != signs {
            self.machine.memory.instance.node = signs;
            self.stir();
        }
        let Some(node) = self.node() else { return };
        let status = &mut self.machine.status;
        let same = status.node.as_ref().is_some_and(|pinned| pinned.uid == node.uid);
        if !same {
            status.marks = Marks::default();
            self.machine.tasks.forget(|task| *task == Task::DeleteNode);
            status.conditions.retain(|condition| condition.r#type != "Cordoned");
        }
        // A reboot ahead of a maintenance window must not pass for AWS's own once the window opens.
        let cause = status.plan.as_ref().and_then(|plan| self.view.spec.notices.get(&plan.cause));
        let early = cause.and_then(|cause| cause.notice.deadline).is_some_and(|deadline| deadline > self.now);
        if !same || status.times.started.is_none() || early {
            status.node =
                Some(NodeRef { name: node.name.clone(), uid: node.uid.clone(), boot_id: node.boot_id.clone() });
        }
    }

    /// A new notice may mean that the instance has been started since we found it stopped.
    pub fn distrust_inspection(&mut self) {
        self.machine.memory.instance.found.take_if(|found| found.state != InstanceState::Terminated);
        self.stir();
    }

    fn stir(&mut self) {
        let memory = &mut self.machine.memory.instance;
        (memory.stirred, memory.looked) = (self.now, None);
    }

    pub fn inspect(&mut self) {
        if !self.view.settings.aws || self.is_gone() || self.live().next().is_none() {
            return;
        }
        let (memory, times) = (&self.machine.memory.instance, &self.machine.status.times);
        let pause = match (times.finished, times.started) {
            (Some(finished), _) => {
                let quiet = self.now.min(memory.looked.unwrap_or_default()) - finished.max(memory.stirred);
                Duration::millis(quiet.as_millis() / 4).clamp(AFTERWARDS.0, AFTERWARDS.1)
            }
            (None, Some(_)) => WHILE_DRAINING,
            (None, None) => WHILE_SCHEDULED,
        };
        let pause =
            if memory.missing.is_some_and(|(count, _)| count < MISSES) { pause.min(MISSING_FOR) } else { pause };
        let due = memory.looked.map_or(self.now, |looked| looked + pause);
        if self.reached(due) && self.may_start(&Task::Inspect) {
            let closed =
                |key: &str| self.machine.status.notices.get(key).is_some_and(|seen| seen.hook_closed.is_some());
            let lifecycle = self.live().any(|(key, notice)| notice.fate != Fate::Terminate && closed(key));
            self.machine.memory.instance.asked = self.now;
            self.start(Task::Inspect, Effect::Inspect { lifecycle });
        }
    }

    pub fn inspected(&mut self, instance: Option<Box<Instance>>, lifecycle: Option<String>) {
        let memory = &mut self.machine.memory.instance;
        if memory.asked < memory.stirred {
            return;
        }
        let (count, since) = memory.missing.unwrap_or((0, self.now));
        memory.missing = instance.is_none().then_some((count + 1, since));
        (memory.found, memory.lifecycle, memory.looked) = (instance, lifecycle, Some(memory.asked));
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.machine.memory.instance.found.as_deref().or(self.view.instance)
    }

    pub fn launched(&self) -> Time {
        self.instance().map(|instance| instance.launched).unwrap_or_default()
    }

    /// The state that EC2 has confirmed to this machine.
    pub fn state(&self) -> Option<&InstanceState> {
        self.machine.memory.instance.found.as_ref().map(|instance| &instance.state)
    }

    /// Whether the instance is terminated, or lastingly unknown to EC2 while its Node shows no life.
    pub fn is_gone(&self) -> bool {
        let memory = &self.machine.memory.instance;
        let looked = memory.looked.unwrap_or_default();
        let missing = memory.missing.is_some_and(|(count, since)| count >= MISSES && looked - since >= MISSING_FOR);
        let lifeless = self.view.node != Seen::Unknown && self.node().is_none_or(|node| !node.ready);
        self.state() == Some(&InstanceState::Terminated) || missing && lifeless
    }

    /// Whether it is powered off.
    pub fn is_off(&self) -> bool {
        self.is_gone() || self.state() == Some(&InstanceState::Stopped)
    }

    /// Whether it is powered off, or on its way there.
    pub fn is_down(&self) -> bool {
        self.is_off() || matches!(self.state(), Some(InstanceState::Stopping | InstanceState::ShuttingDown))
    }

    pub fn is_up(&self) -> bool {
        let running = self.state() == Some(&InstanceState::Running);
        !self.is_down() && self.node().map_or(running, |node| node.ready)
    }

    pub fn in_service_after(&self, time: Time) -> bool {
        let memory = &self.machine.memory.instance;
        memory.lifecycle.as_deref() == Some("InService") && memory.looked.is_some_and(|at| at >= time + LIFECYCLE_LAG)
    }
}
