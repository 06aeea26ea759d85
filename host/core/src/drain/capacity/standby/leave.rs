//! Taking the instance out of Standby. That raises its group's desired capacity by one, so the group is then shrunk again:
//! by the replacement, or by the place that was left open for it.

use ebbtide_sdk::{Duration, Terminate, Time};

use super::surge::Surge;
use crate::drain::base::{Effect, LASTING_FAILURES, Outcome, Reason, TRIES, Task};
use crate::group::{GroupMember, ScalingGroup, Surplus};
use crate::notice::{Outlook, Power};
use crate::record::{Mark, NodeRef, REQUEST_ANNOTATION, Standby};

/// How long an instance stays in Standby for a replacement's drain: that of an instance which has left Standby before it,
/// and then its own in a group that is at its maximum size.
const ROOM_TIMEOUT: Duration = Duration::hours(1);

/// What the group can do without. If the instance `is_going`, its own place is the better one to close.
fn surplus(standby: &Standby, group: &ScalingGroup, is_going: bool) -> Option<Surplus> {
    let vacancy = group.has_vacancy().then_some(Surplus::Vacancy);
    let launched = standby.replacement.clone().map(Surplus::Instance);
    if is_going { vacancy.or(launched) } else { launched.or(vacancy) }
}

impl Surge<'_> {
    /// Waits for the group's turn, and puts it on record. True once the instance is out, and the group has its size.
    pub fn leave(&mut self) -> bool {
        self.record.standby.take_if(|standby| standby.refused.is_some());
        let Some(standby) = &self.record.standby else { return true };
        let since = self.facts.times.restoring.or(self.facts.times.planned).unwrap_or(standby.since);
        if standby.leaving.is_none()
            && standby.protected.is_none()
            && !self.is_taken()
            && self.await_turn_to_leave(since)
        {
            self.record.standby.iter_mut().for_each(|standby| standby.leaving = Some(self.facts.now));
        }
        false
    }

    /// Whether AWS has ended the instance, or is about to.
    fn is_taken(&self) -> bool {
        self.facts.power == Power::Gone || self.facts.horizon.outlook == Outlook::Terminated
    }

    /// Whether the instance is on its way out of the group, or has left it.
    fn is_going(&self, group: &ScalingGroup) -> bool {
        !group.member(self.facts.instance_id).is_some_and(|member| member.is_in_standby() || member.is_active())
    }

    /// Each instance goes by the group's size, which another that leaves with it would change.
    fn await_turn_to_leave(&mut self, since: Time) -> bool {
        let is_due = self.await_next_read(since);
        let Some(read) = is_due.then(|| self.await_group()).flatten() else { return false };
        let mut has_surplus = false;
        if let Ok(group) = read {
            let Some(group) = group.filter(|group| !self.is_going(group)) else {
                self.forget();
                return false;
            };
            self.claim(&group);
            has_surplus = self.is_draining_surplus(&group) && self.facts.now < since + ROOM_TIMEOUT;
        }
        let name = self.record.in_standby().and_then(|standby| standby.group.as_ref());
        if !has_surplus && name.and_then(|name| self.slots.leaves_standby(name)).is_none() {
            return true;
        }
        self.await_next_read(since);
        false
    }

    /// Once it has begun, leaving is seen through whatever round opens meanwhile, and also if the instance ends.
    pub(super) fn go_on(&mut self) {
        let Some(since) = self.record.leaving_standby() else { return };
        let calls = [Task::ExitStandby, Task::Shrink, Task::DrainSurplus];
        if !self.out.await_record(|stored| stored.leaving_standby().is_some())
            || !calls.iter().all(|task| self.out.await_task(task))
        {
            return;
        }
        let is_shrunk = self.record.in_standby().is_some_and(|standby| standby.shrunk);
        if is_shrunk && (self.record.surplus.is_some() || self.is_taken()) && !self.await_next_read(since) {
            return;
        }
        match self.await_group() {
            Some(Ok(Some(group))) => self.act_on(&group, since),
            Some(Ok(None)) => self.forget(),
            Some(Err(cause)) if self.out.tasks.get(&Task::ExitStandby).done => {
                if !is_shrunk {
                    self.out.report(Reason::Setback, format!("the group stays one larger: {cause}"));
                }
                self.forget();
            }
            // A group that is one larger is better than an instance that stays in Standby.
            Some(Err(_)) => self.exit(since),
            None => {}
        }
    }

    /// An instance that AWS is taking must not be put back in its load balancers. Once it has ended, leaving Standby gives a
    /// group that has been shrunk its place back.
    fn exit(&mut self, since: Time) {
        if self.is_taken() && self.record.in_standby().is_some_and(|standby| !standby.shrunk) {
            // Nothing has been changed, and the replacement is needed after all.
            self.record.standby.iter_mut().for_each(|standby| standby.leaving = None);
            self.out.hurry();
            self.out.step_again();
        } else if self.is_taken() && self.facts.power != Power::Gone {
            self.await_next_read(since);
        } else {
            self.out.start(Task::ExitStandby, Effect::ExitStandby);
        }
    }

    /// `since` is when leaving began.
    fn act_on(&mut self, group: &ScalingGroup, since: Time) {
        if self.record.in_standby().is_some_and(|standby| !standby.shrunk) {
            self.claim(group);
        }
        let (Some(standby), member) = (self.record.in_standby(), group.member(self.facts.instance_id)) else { return };
        let is_out = member.is_some_and(GroupMember::is_in_standby) && !self.out.tasks.get(&Task::ExitStandby).done;
        if is_out && self.is_taken() && !standby.shrunk {
            return self.exit(since);
        }
        // A group at its maximum has to make room first. Any other may be at its minimum, and cannot.
        let is_full = group.desired >= group.max;
        let has_failed = standby.replacement.as_ref().is_some_and(|id| self.rolls.has_failed(id));
        let awaits_room =
            is_full && self.record.surplus.is_some() && !has_failed && self.facts.now < since + ROOM_TIMEOUT;
        let is_going = self.is_going(group);
        let is_entering = member.is_some_and(|member| member.state == "EnteringStandby");
        let is_larger = !standby.shrunk && !group.weighted && group.desired + u32::from(is_out) > standby.size;
        match surplus(standby, group, is_going).filter(|_| is_larger) {
            Some(surplus) if !is_out || is_full && !is_entering => self.shrink(group, surplus),
            _ if is_out && awaits_room => _ = self.await_next_read(since),
            _ if is_out => self.exit(since),
            _ => {
                if is_larger {
                    self.out.report(
                        Reason::Setback,
                        "the group stays one larger: none of its instances is a replacement".into(),
                    );
                } else if is_going
                    && standby.shrunk
                    && group.desired < standby.size + u32::from(self.is_draining_surplus(group))
                {
                    self.out.report(
                        Reason::Setback,
                        "the group may be one smaller: the instance ended as it left Standby".into(),
                    );
                }
                self.forget();
            }
        }
    }

    /// A replacement that has been Ready may have pods and data. After a halt it gets a drain of its own, with all the checks
    /// of a request. An operator who calls a drain off wants no more pods moved, so it then stays.
    fn shrink(&mut self, group: &ScalingGroup, surplus: Surplus) {
        if surplus == Surplus::Vacancy {
            // A replacement that there may be is not what goes.
            self.record.standby.iter_mut().for_each(|standby| standby.replacement = None);
        }
        let has_served = |ready: bool| ready || self.record.in_standby().is_some_and(|standby| standby.served);
        let Some(node) = self.node().filter(|node| has_served(node.ready)) else {
            return self.out.start(Task::Shrink, Effect::Shrink { group: group.name.clone(), surplus });
        };
        if !self.record.in_standby().is_some_and(|standby| standby.halted)
            || node.annotations.contains_key(REQUEST_ANNOTATION)
        {
            self.out
                .report(Reason::Standby, format!("its replacement {} stays, so the group is one larger", node.name));
            self.note_shrunk();
            return self.out.step_again();
        }
        let node = NodeRef::from(&node);
        let id = node.surplus_request();
        let request = format!("id={id},batch={id},terminate,decrement,max-failures=1");
        self.record.surplus = Some(node.clone());
        let add = vec![Mark::Annotation(REQUEST_ANNOTATION.into(), request)];
        self.out.start(Task::DrainSurplus, Effect::Mark { node, add, remove: Vec::new() });
    }

    fn note_shrunk(&mut self) {
        self.record.standby.iter_mut().for_each(|standby| standby.shrunk = true);
        self.out.hurry();
    }

    fn forget(&mut self) {
        self.record.standby = None;
        self.out
            .tasks
            .forget(|task| matches!(task, Task::EnterStandby | Task::ExitStandby | Task::Shrink | Task::LeaveGroup));
        self.out.step_again();
    }

    /// Whether the instance is in Standby, and no call of ours has terminated it.
    fn is_left_there(&self) -> bool {
        let terminated = self.facts.times.terminated.is_some() && !self.facts.has_failed && self.facts.state.is_open();
        self.record.in_standby().is_some() && !terminated
    }

    /// Auto Scaling checks no health in Standby, and would list an instance that has ended there for good.
    pub(super) fn remove_if_ended(&mut self) {
        if self.is_left_there() && self.facts.power == Power::Gone && self.is_idle() {
            self.out.start(Task::LeaveGroup, Effect::Terminate(Terminate::default()));
        }
    }

    /// Whether nothing of the surge is left to tidy up after a drain that has finished.
    pub fn is_settled(&self) -> bool {
        !self.is_left_there() && self.is_idle()
    }

    fn is_idle(&self) -> bool {
        self.record.standby.as_ref().is_none_or(|standby| standby.protected.is_none() && standby.leaving.is_none())
    }

    pub(super) fn note_leaving(&mut self, task: &Task, outcome: &Outcome) {
        // Drains of one group that leave Standby together can get in each other's way, so even a refusal is tried again.
        let trouble = match outcome {
            Outcome::Done => None,
            Outcome::Refused(_) if *task == Task::LeaveGroup => None,
            Outcome::Refused(cause) if self.out.tasks.failures(task) >= LASTING_FAILURES => Some(cause),
            Outcome::Failed(cause) if self.out.tasks.failures(task) >= TRIES => Some(cause),
            _ => return,
        };
        let replacement = self.record.in_standby().and_then(|standby| standby.replacement.clone());
        let message = match (task, trouble) {
            (Task::ExitStandby, None) => "the instance is out of Standby".into(),
            (Task::ExitStandby | Task::LeaveGroup, Some(cause)) => {
                self.forget();
                let call = if *task == Task::ExitStandby {
                    "exit-standby"
                } else {
                    "terminate-instance-in-auto-scaling-group"
                };
                format!("{} stays in Standby: {cause}; `aws autoscaling {call}` ends that", self.facts.instance_id)
            }
            (Task::LeaveGroup, None) => return self.forget(),
            (Task::Shrink | Task::DrainSurplus, _) => {
                self.note_shrunk();
                self.record.surplus.take_if(|_| trouble.is_some());
                match (trouble, &self.record.surplus, replacement) {
                    (Some(cause), ..) => format!("the group stays one larger: {cause}"),
                    (_, Some(node), _) => {
                        format!("draining its replacement {}, so that the group has its size again", node.name)
                    }
                    (_, _, Some(instance)) => format!("terminated its replacement {instance}, which was never Ready"),
                    (None, None, None) => "the group has its size again".into(),
                }
            }
            _ => return,
        };
        self.out.report(if trouble.is_some() { Reason::Setback } else { Reason::Standby }, message);
    }
}
