//! A surge's share of the status, and its reads of the group.

use ebbtide_sdk::{Duration, Time};

use crate::drain::base::{Effect, Facts, Outbox, Outcome, Task};
use crate::drain::traffic::{FreshHealth, LastTargets};
use crate::fleet::{Barriers, Rolls, Slots};
use crate::group::ScalingGroup;
use crate::record::Changes;

/// Reads of the group thin out between these, as the wait for a replacement goes on.
const READ_INTERVAL: (Duration, Duration) = (Duration::seconds(1), Duration::seconds(10));

/// The group, if the instance has one, or why it cannot be read.
pub type GroupRead = Result<Option<Box<ScalingGroup>>, String>;

pub struct Surge<'s> {
    pub memory: &'s mut SurgeMemory,
    /// Of this, `standby` and `surplus` are the surge's.
    pub record: &'s mut Changes,
    /// The name of the replacement's Node, once that is Ready.
    pub replacement: &'s mut Option<String>,
    /// Standby takes the instance out of its group's load balancers.
    pub last: &'s mut LastTargets,
    pub barriers: &'s mut Barriers,
    pub slots: &'s Slots,
    pub rolls: &'s Rolls,
    pub facts: &'s Facts<'s>,
    pub out: &'s mut Outbox,
}

/// When the instance enters Standby.
#[derive(Clone, Copy)]
pub enum Surging {
    /// While the drain is queued, so that its replacement starts up during the drains before it.
    Ahead,
    InTurn,
}

#[derive(Debug, Default)]
pub struct SurgeMemory {
    group: GroupWatch,
    /// By [`Surging`].
    pub(super) health: [FreshHealth; 2],
}

#[derive(Debug, Default)]
struct GroupWatch {
    /// The latest read. It is used in the step that brings it, or not at all.
    read: Option<(Time, GroupRead)>,
    last_used: Option<Time>,
    /// Whether the read under way began after our last change to the group.
    is_current: bool,
}

impl Surge<'_> {
    /// Awaits a fresh read of the group.
    pub(super) fn await_group(&mut self) -> Option<GroupRead> {
        let read = self.memory.group.read.take().filter(|(at, _)| *at == self.facts.now).map(|(_, read)| read);
        if read.is_some() {
            self.memory.group.last_used = Some(self.facts.now);
        } else if self.out.await_task(&Task::ReadGroup) {
            self.memory.group.is_current = true;
            self.out
                .start(Task::ReadGroup, Effect::ReadGroup(self.record.in_standby().and_then(|it| it.group.clone())));
        }
        read
    }

    /// Whether a read of the group is under way, or has come in with this step.
    pub(super) fn is_reading(&self) -> bool {
        self.out.tasks.get(&Task::ReadGroup).under_way
            || self.memory.group.read.as_ref().is_some_and(|(at, _)| *at == self.facts.now)
    }

    /// Awaits the time for the next read in a wait that began then.
    pub(super) fn await_next_read(&mut self, since: Time) -> bool {
        let Some(last) = self.memory.group.last_used else { return true };
        let pause = Duration::millis((last - since).as_millis() / 10).clamp(READ_INTERVAL.0, READ_INTERVAL.1);
        self.out.await_time(last + pause)
    }

    /// Takes in a read of the group, or a call that makes earlier reads worthless.
    pub(super) fn note_group(&mut self, task: &Task, outcome: &Outcome) {
        let watch = &mut self.memory.group;
        match (task, outcome) {
            (Task::EnterStandby | Task::ExitStandby | Task::Shrink, _) => *watch = GroupWatch::default(),
            (Task::ReadGroup, _) if !watch.is_current => {}
            (Task::ReadGroup, Outcome::Group(group)) => watch.read = Some((self.facts.now, Ok(group.clone()))),
            (Task::ReadGroup, _) => {
                watch.read =
                    self.out.tasks.final_error(task, outcome).map(|cause| (self.facts.now, Err(cause.clone())));
            }
            _ => {}
        }
    }
}
