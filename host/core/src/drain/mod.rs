//! The drain machine: plan + observations + time → effects + next wake-up.
//!
//! It does no I/O and reads no clock, so the daemon, `simulate` and the fault tests all run this same code. Its only
//! lasting state is the Drain's [`Status`]; a new machine made from the stored status carries on where the last stopped.

mod afterwards;
mod balancers;
mod effect;
mod fleet;
mod hooks;
mod instance;
mod limits;
mod marks;
mod notices;
mod planning;
mod pods;
mod progress;
mod resident;
mod rounds;
mod runs;
mod step;
mod tasks;
mod view;

use ebbtide_sdk::Time;

pub use self::balancers::LATEST_DEREGISTRATION;
pub use self::effect::*;
pub use self::fleet::Fleet;
pub use self::hooks::open_hooks;
pub use self::marks::{EXCLUDE_LABEL, Mark, OUT_OF_SERVICE_TAINT};
pub use self::resident::Resident;
use self::step::Step;
pub use self::view::*;
use crate::record::Status;

/// One instance's drain.
#[derive(Debug)]
pub struct Machine {
    instance_id: String,
    status: Status,
    /// The status as the API server has it. Nothing is changed that this does not name.
    stored: Status,
    /// The status on its way there.
    storing: Option<Status>,
    /// When the last write began, or else this machine's first step.
    last_store: Option<Time>,
    /// Something waits on the next write, so it is not put off.
    store_soon: bool,
    tasks: tasks::Tasks,
    inbox: Vec<(Task, Outcome)>,
    memory: Memory,
}

/// What a round can lose in a crash at no cost but a repeated call.
#[derive(Debug, Default)]
struct Memory {
    planning: planning::Memory,
    pods: pods::Memory,
    instance: instance::Memory,
    /// The marks that the patch under way takes off.
    unmarking: Vec<Mark>,
    /// When the drain first wanted to leave its load balancers.
    excluding: Option<Time>,
    /// When nothing but a last look at its load balancers was left to wait for.
    last_look: Option<Time>,
    /// When this machine first found the drain's time up.
    overdue: Option<Time>,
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
}

impl Machine {
    /// Takes a drain up from its stored status. Make all machines before stepping any, so that the fleet knows who
    /// holds which place.
    pub fn new(instance_id: &str, status: Status, fleet: &mut Fleet) -> Self {
        fleet.publish(instance_id, &status, false);
        fleet.set_uncordoned(instance_id, status.plan.is_none() && !status.phase.is_final());
        Self {
            instance_id: instance_id.to_owned(),
            stored: status.clone(),
            status,
            storing: None,
            last_store: None,
            store_soon: false,
            tasks: tasks::Tasks::default(),
            inbox: Vec::new(),
            memory: Memory::default(),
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
        Step::run(self, view, fleet)
    }
}
