//! What EC2 and Auto Scaling say of the instance.

use ebbtide_sdk::{Duration, Fate, HookState, Instance, InstanceState, Node, Time};

use crate::drain::base::{Effect, Facts, Outbox, Seen, Task};
use crate::notice::{Power, Statuses};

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

    /// The instance by this machine's own look, or else by the daemon's cache.
    pub fn latest<'s>(&'s self, facts: &'s Facts) -> Option<&'s Instance> {
        self.found.as_deref().or(facts.view.instance)
    }

    /// Whether there is a sign of life: a Ready Node, or with no Node, EC2's word.
    pub fn is_up(&self, facts: &Facts) -> bool {
        let running = self.state() == Some(&InstanceState::Running);
        facts.power == Power::On && facts.node().map_or(running, |node| node.ready)
    }

    /// True once EC2 has answered since the last hint of a change, or is not going to do so soon.
    pub fn await_look(&self, facts: &Facts, out: &mut Outbox) -> bool {
        let out_of_reach = !facts.view.settings.aws || out.tasks.failures(&Task::Inspect) > 0;
        out_of_reach || self.looked.is_some() || out.await_time(self.invalidated + LOOK_TIMEOUT)
    }

    /// A change in the Node's readiness or boot id hints at one in the instance.
    pub fn follow_node(&mut self, facts: &Facts) {
        let signs = facts.node().map(|node| (node.ready, node.boot_id.clone()));
        if self.node != signs {
            self.node = signs;
            self.invalidate(facts.now);
        }
    }

    /// Asks EC2 about the instance whenever a look is due.
    pub fn inspect(&mut self, in_doubt: bool, statuses: &Statuses, facts: &Facts, out: &mut Outbox) {
        if !facts.view.settings.aws || facts.power == Power::Gone || facts.notices.is_empty() && !in_doubt {
            return;
        }
        let pause = match (facts.times.finished, facts.times.started) {
            _ if in_doubt => WHILE_IN_DOUBT,
            (Some(finished), _) => {
                let quiet = facts.now.min(self.looked.unwrap_or_default()) - finished.max(self.invalidated);
                Duration::millis(quiet.as_millis() / 4).clamp(AFTERWARDS.0, AFTERWARDS.1)
            }
            (None, Some(_)) => WHILE_DRAINING,
            (None, None) => WHILE_SCHEDULED,
        };
        let pause = if self.missing.is_some_and(|(count, _)| count < MISSES) { pause.min(MISSING_FOR) } else { pause };
        let due = self.looked.map_or(facts.now, |looked| looked + pause);
        if out.await_time(due) && out.await_task(&Task::Inspect) {
            // Whether the instance is in service matters once a hook has ended, unless we have answered it with termination.
            let lifecycle =
                statuses.iter().filter(|(_, seen)| seen.over.is_none()).any(|(key, seen)| match seen.hook {
                    Some(HookState::Answered) => facts.view.spec.notices[key].notice.fate != Fate::Terminate,
                    Some(HookState::Gone | HookState::Foreign) => true,
                    _ => false,
                });
            self.asked = facts.now;
            out.start(Task::Inspect, Effect::Inspect { lifecycle });
        }
    }
}
