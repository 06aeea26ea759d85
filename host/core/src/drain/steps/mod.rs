//! The steps of a drain. Each owns its memory, and reaches the rest only through the [`Context`]. `order` lists them.

pub mod actions;
mod annotate;
pub mod balancers;
mod confirm;
mod cordon;
mod informed;
mod last_target;
pub mod marks;
mod node;
pub mod node_deletion;
mod order;
mod own_pod;
mod pods;
mod relabel;
mod release;
mod replacement;
pub mod request;
mod room;
mod settling;
pub mod spared;
pub mod standby;
pub mod terminate;
mod turn;
mod verdict;
mod volumes;

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use ebbtide_sdk::{Plan, Time};

pub use self::pods::departure;
use super::limits::Limits;
use super::wait::Wait;
use super::{Context, Outcome, State, Task, brakes, recovery, round};
use crate::record::TargetRef;

/// One part of a drain. Its memory is lost in a crash, so whatever must last belongs in the status.
#[allow(unused_variables)]
pub trait Step: Debug + Send + Sync {
    /// Does what is due, and says what the drain has to wait for.
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait>;

    /// Hears how an effect went. Every step hears of every effect, and picks out its own.
    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {}

    /// Takes back the changes that it has on record. False if the steps after it have to wait for that.
    fn undo(&mut self, cx: &mut Context) -> bool {
        true
    }

    /// The policies are about to be asked.
    fn before_plan(&mut self, cx: &mut Context) {}

    /// The node is to be drained once more in the same round.
    fn restart(&mut self, cx: &mut Context) {}

    /// Whether its memory is kept for the next round.
    fn outlives_round(&self) -> bool {
        false
    }

    /// Says what the driver should watch for it, whether or not it was polled.
    fn declare_needs(&self, cx: &mut Context) {}
}

/// What a step's wait means to the drain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It holds back evictions and deregistration.
    Gate,
    /// It holds back evictions. It is polled only if a Node is to be emptied, and nothing before it waits.
    Hold,
    /// The drain fails if time runs out on it.
    Essential,
    /// As `Essential`, unless AWS takes the instance anyway.
    Optional,
    /// It is polled only if nothing before it waits.
    Next,
    /// It is always polled, and waits for nothing.
    Aside,
}

/// What steps tell each other during a round.
#[derive(Debug, Default)]
pub struct Shared {
    /// When the time came to leave the load balancers.
    excluding: Option<Time>,
    /// The load balancers whose health checks the instance's group goes by, once that is known.
    health_checked: Option<BTreeSet<String>>,
    last_target: last_target::LastTargets,
    group: standby::GroupWatch,
    /// The claims, as `NAMESPACE/NAME`, of the local volumes that a request has agreed to destroy.
    local_claims: BTreeSet<String>,
    /// When each target was first seen draining.
    draining: BTreeMap<TargetRef, Time>,
    /// Since when every pod that may go has been refused.
    blocked: Option<Time>,
    /// The relabelled pods, by UID, that are to stay so. Set anew at each step of the machine that moves pods.
    relabelled: BTreeSet<String>,
    pub demands: recovery::Demands,
    /// The workloads that are watched until they are back.
    pub watched: BTreeSet<String>,
    /// Since when the plan has been without one of its look-ups.
    pub unanswered: Option<Time>,
}

/// A step's line in a list.
pub struct Listed {
    id: TypeId,
    new: fn() -> Box<dyn Step>,
    role: Role,
}

const fn step<S: Step + Default + 'static>(role: Role) -> Listed {
    Listed { id: TypeId::of::<S>(), new: || Box::new(S::default()), role }
}

/// The lists that a round goes through, one after another.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Draining,
    Releasing,
    Finished,
}

impl Stage {
    fn of(cx: &Context) -> Self {
        match cx.state() {
            State::Planning | State::Scheduled | State::Queued if !verdict::is_aborted(cx) => Self::Waiting,
            State::Planning | State::Scheduled | State::Queued | State::Draining => Self::Draining,
            State::Releasing => Self::Releasing,
            State::Finished(_) | State::Restoring | State::Restored => Self::Finished,
        }
    }
}

/// One of each step, in the order in which they are first listed.
#[derive(Debug)]
pub struct Steps(Vec<(TypeId, Box<dyn Step>)>);

impl Steps {
    pub fn new() -> Self {
        let mut steps = Self(Vec::new());
        for listed in order::ALL.into_iter().flatten() {
            if steps.0.iter().all(|(id, _)| *id != listed.id) {
                steps.0.push((listed.id, (listed.new)()));
            }
        }
        steps
    }

    /// Takes the round as far as it can go now.
    pub fn carry_out(&mut self, plan: &Plan, cx: &mut Context) {
        if Stage::of(cx) != Stage::Finished {
            self.poll(order::UNFINISHED, plan, cx);
        }
        if Stage::of(cx) == Stage::Waiting {
            self.poll(order::WAITING, plan, cx);
        } else {
            let hold = cx.hold.clone().filter(|_| !cx.state().is_finished());
            brakes::publish(hold.as_ref(), cx);
        }
        match Stage::of(cx) {
            Stage::Waiting if !plan.mark_early && round::has_only_leftovers(cx) => drop(self.undo(cx)),
            Stage::Waiting | Stage::Finished => {}
            Stage::Draining | Stage::Releasing => {
                cx.status.deadline = Some(Limits::of(plan, cx).end()).filter(|end| *end != Time::MAX);
            }
        }
        for stage in [Stage::Draining, Stage::Releasing, Stage::Finished] {
            let list = match stage {
                _ if stage != Stage::of(cx) => continue,
                _ if cx.hold.is_some() => order::HELD,
                Stage::Releasing if verdict::is_aborted(cx) => order::ABORTING,
                Stage::Releasing => order::RELEASING,
                Stage::Finished => order::FINISHED,
                _ => order::DRAINING,
            };
            cx.waits.clear();
            self.poll(list, plan, cx);
        }
    }

    fn poll(&mut self, list: &[Listed], plan: &Plan, cx: &mut Context) {
        let state = cx.state();
        for listed in list {
            let due = match listed.role {
                Role::Hold => cx.waits.is_empty() && plan.evict && cx.node().is_some(),
                Role::Next => cx.waits.is_empty(),
                _ => true,
            };
            if let Some((_, step)) = self.0.iter_mut().find(|(id, _)| due && *id == listed.id) {
                let wait = step.poll(plan, cx);
                cx.waits.extend(wait.map(|wait| (listed.role, wait)));
            }
            if cx.state() != state && !cx.state().is_waiting() {
                break;
            }
        }
    }

    fn each(&mut self) -> impl Iterator<Item = &mut Box<dyn Step>> {
        self.0.iter_mut().map(|(_, step)| step)
    }

    pub fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        self.each().for_each(|step| step.finish(task, outcome, cx));
    }

    /// Takes back every change that is on record. True once none is left.
    pub fn undo(&mut self, cx: &mut Context) -> bool {
        // A change that is still on its way would land after its own undoing.
        if cx.tasks.any_under_way(|task| matches!(task, Task::Deregister(_) | Task::EnterStandby)) {
            return false;
        }
        relabel::restore(|_| true, cx);
        let (unannotated, in_service) = (annotate::take_back(cx), standby::leave(cx));
        self.each().all(|step| step.undo(cx))
            && cx.status.targets.is_empty()
            && cx.status.relabelled.is_empty()
            && unannotated
            && in_service
    }

    pub fn before_plan(&mut self, cx: &mut Context) {
        self.each().for_each(|step| step.before_plan(cx));
    }

    pub fn restart(&mut self, cx: &mut Context) {
        self.each().for_each(|step| step.restart(cx));
    }

    pub fn start_round(&mut self) {
        for (step, (_, new)) in self.each().zip(Self::new().0).filter(|(step, _)| !step.outlives_round()) {
            *step = new;
        }
    }

    pub fn declare_needs(&self, cx: &mut Context) {
        self.0.iter().for_each(|(_, step)| step.declare_needs(cx));
    }
}
