//! The drain machine: plan + observations + time → effects + next wake-up.
//!
//! Its only lasting state is the Drain's [`Status`]; a new machine made from the stored status carries on where the
//! last one stopped. [`Machine::step`] keeps the books, and `steps` has the order of a drain.

mod accounting;
mod brakes;
mod briefing;
mod cached_pod;
mod carry;
mod ceiling;
mod certainty;
mod context;
mod doubts;
mod effect;
mod fleet;
mod hooks;
mod instance;
mod limits;
mod lookups;
mod notices;
mod others;
mod overrides;
mod pacing;
mod planner;
mod readmission;
mod recovery;
mod report;
mod retention;
mod rolls;
mod roster;
mod round;
mod setbacks;
mod state;
mod steps;
mod tasks;
mod view;
mod wait;
mod workload;
mod writer;

use ebbtide_sdk::Time;

pub use self::brakes::{Brakes, Ceiling};
pub use self::cached_pod::CachedPod;
use self::context::Context;
pub(crate) use self::doubts::is_doubtful;
pub use self::effect::*;
pub use self::fleet::Fleet;
pub use self::hooks::open_hooks;
pub(crate) use self::notices::is_for_good;
pub use self::report::{Reason, Report};
pub use self::state::{End, State};
use self::steps::Steps;
pub use self::steps::balancers::LATEST_DEREGISTRATION;
pub use self::steps::marks::{EXCLUDE_LABEL, Mark, OUT_OF_SERVICE_TAINT};
pub use self::steps::spared::CONTROL_PLANE_LABELS;
pub use self::view::*;
pub use self::workload::{Budget, Lookup, Member, Service, Workload};
use crate::record::Status;

/// One instance's drain.
#[derive(Debug)]
pub struct Machine {
    instance_id: String,
    status: Status,
    inbox: Vec<(Task, Outcome)>,
    // The rest can be lost in a crash, at no cost but a repeated call.
    writer: writer::Writer,
    tasks: tasks::Tasks,
    planner: planner::Planner,
    readmissions: readmission::Readmissions,
    instance: instance::InstanceWatch,
    shared: steps::Shared,
    steps: Steps,
}

/// The result of a step.
#[derive(Debug, Default)]
pub struct Output {
    /// To be performed concurrently. Each is answered once through [`Machine::finish`].
    pub effects: Vec<(Task, Effect)>,
    /// For Events, logs and metrics.
    pub reports: Vec<Report>,
    pub needs: Needs,
    /// When to step again if nothing changes before.
    pub wake: Option<Time>,
    /// Whether AWS's deadline is near, so that its calls should overtake those of patient drains.
    pub urgent: bool,
    /// Whether the drain is held, so that evictions and deletions which have not been sent yet should not be.
    pub held: bool,
}

impl Machine {
    /// Takes a drain up from its stored status. Make all machines before stepping any, so that the fleet knows who
    /// holds which place.
    pub fn new(instance_id: &str, status: Status, fleet: &mut Fleet) -> Self {
        fleet.publish(instance_id, &status, false);
        fleet.pacing.resume(instance_id, &status);
        fleet.others.publish(instance_id, &status, None);
        fleet.set_uncordoned(instance_id, status.plan.is_none() && !status.phase.is_final());
        Self {
            instance_id: instance_id.to_owned(),
            writer: writer::Writer::new(status.clone()),
            status,
            inbox: Vec::new(),
            tasks: Default::default(),
            planner: Default::default(),
            readmissions: Default::default(),
            instance: Default::default(),
            shared: Default::default(),
            steps: Steps::new(),
        }
    }

    /// The status as it stands, which may be ahead of the stored one.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Hands in how an effect went. Step afterwards.
    pub fn finish(&mut self, task: Task, outcome: Outcome) {
        self.inbox.push((task, outcome));
    }

    /// Decides what to do now. Stepping more often than asked is harmless.
    pub fn step(&mut self, view: &View, fleet: &mut Fleet) -> Output {
        let Self { instance_id, status, inbox, writer, tasks, planner, readmissions, instance, shared, steps } = self;
        let mut context = Context {
            now: view.now,
            instance_id,
            view,
            status,
            fleet,
            writer,
            tasks,
            planner,
            readmissions,
            hold: None,
            instance,
            shared,
            waits: Vec::new(),
            cordon_pending: false,
            out: Output::default(),
        };
        let cx = &mut context;
        for (task, outcome) in std::mem::take(inbox) {
            take_in(task, outcome, steps, cx);
        }
        name_scaled_deployments(cx);
        instance::follow_node(cx);
        notices::follow(cx);
        round::follow(steps, cx);
        overrides::follow(cx);
        brakes::follow(cx);
        recovery::observe(cx);
        roster::follow(cx);
        if !cx.state().is_open() || cx.notices().next().is_none() {
            brakes::publish(None, cx);
        } else if planner::await_plan(steps, cx)
            && readmission::await_all(cx)
            && let Some(plan) = cx.status.plan.clone()
        {
            steps.carry_out(&plan, cx);
        }
        hooks::answer_ignored(cx);
        instance::inspect(cx);
        steps::standby::follow(cx);
        recovery::conclude(cx);
        accounting::follow(cx);
        retention::follow(cx);
        declare_needs(steps, cx);
        writer::write(cx);
        context.out
    }
}

/// Hands an outcome to the part that asked for it.
fn take_in(task: Task, outcome: Outcome, steps: &mut Steps, cx: &mut Context) {
    cx.tasks.end(&task, &outcome, cx.now);
    setbacks::note(&task, &outcome, cx);
    match (task, outcome) {
        (Task::Store, outcome) => writer::finish(&outcome, cx),
        (Task::Plan, Outcome::Planned(decision)) => planner::adopt(*decision, steps, cx),
        (Task::Admit(key), Outcome::Admitted(decision)) => readmission::finish(&key, &decision, cx),
        (Task::Account(round), Outcome::Done) => cx.status.accounted |= round == cx.status.round,
        (Task::Answer(key), outcome) => hooks::finish(&key, &outcome, cx),
        (Task::Inspect, Outcome::Inspected { instance, lifecycle }) => cx.instance.finish(instance, lifecycle, cx.now),
        (task, outcome) => steps.finish(&task, &outcome, cx),
    }
}

/// Earlier releases could scale a Deployment to two replicas. The right to scale it back has gone with that.
fn name_scaled_deployments(cx: &mut Context) {
    for deployment in std::mem::take(&mut cx.status.surges) {
        let message =
            format!("an earlier release may have scaled the Deployment {deployment} to 2; scale it back to 1");
        cx.report(Reason::Setback, message);
    }
}

/// Tells the driver what to watch, and the other drains where this one stands.
fn declare_needs(steps: &Steps, cx: &mut Context) {
    let running = cx.status.is_running();
    cx.out.needs.pods |= running && cx.state().is_open();
    cx.out.needs.hooks = open_hooks(cx.view.spec, cx.status).map(|(key, _)| key.clone()).collect();
    cx.fleet.publish(cx.instance_id, cx.status, running && !cx.out.needs.hooks.is_empty());
    cx.fleet.set_uncordoned(cx.instance_id, cx.cordon_pending);
    cx.out.urgent = limits::is_urgent(cx);
    lookups::declare_needs(cx);
    others::publish(cx);
    steps.declare_needs(cx);
}
