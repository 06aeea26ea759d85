//! One machine, and just enough of a world to answer it.
//!
//! The machine is stepped only when a test runs the rig, a call ends, the world changes or the machine has asked to be
//! woken, so a wake-up that it forgets shows as a wrong time. Times are seconds since the rig was made.

mod calls;
mod cluster;
mod drainers;
mod group;
mod setup;
mod workloads;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use ebbtide_core::drain::Outcome::{Done, NotYet};
pub use ebbtide_core::drain::*;
pub use ebbtide_core::record::*;
pub use ebbtide_core::request::{DELETE_LOCAL_DATA, FORCE, LocalVolume};
pub use ebbtide_sdk::NoticeKind::*;
pub use ebbtide_sdk::*;

use self::calls::{Call, Script};
pub use self::calls::{failed, refused};
use self::cluster::Cluster;
pub use self::drainers::CORDONING;
pub use self::setup::*;

/// More steps than this at one instant are a busy loop.
const MOST_STEPS: u32 = 200;

pub const NEVER: [f64; 0] = [];

pub fn secs(seconds: impl Into<f64>) -> Duration {
    Duration::millis((seconds.into() * 1000.0).round() as u64)
}

pub fn at(seconds: impl Into<f64>) -> Time {
    testing::NOW + secs(seconds)
}

pub fn seconds(time: Time) -> f64 {
    (time - testing::NOW).as_millis() as f64 / 1000.0
}

/// For the cases of a table.
pub type PlanChange = fn(&mut Plan);
pub type RigChange = fn(&mut Rig);

type Planning = Box<dyn Fn(&Drain, &mut Plan)>;
type Change = Box<dyn FnOnce(&mut Rig)>;

pub struct Rig {
    pub id: String,
    pub now: Time,
    pub settings: Settings,
    pub spec: Spec,
    /// The status as the API server has it.
    pub stored: Status,
    pub node: Seen<Node>,
    /// By UID.
    pub pods: BTreeMap<String, CachedPod>,
    pub pod_watch_works: bool,
    /// The UIDs of pods that the API server lists and the watch does not show.
    pub unwatched: Vec<String>,
    /// How long a pod takes to go once it is told to.
    pub stop_time: Duration,
    /// How long a successor takes to be Ready.
    pub start_time: Duration,
    /// How long the workload's watch goes on showing a pod that has been told to stop.
    pub workload_lag: Duration,
    /// What EC2 says.
    pub instance: Option<Instance>,
    /// What Auto Scaling says.
    pub lifecycle: Option<String>,
    pub health_checked: Vec<String>,
    pub local_volumes: Vec<LocalVolume>,
    /// The names of the pods that no other node can take.
    pub stranded: Vec<&'static str>,
    pub membership: Membership,
    /// Whether the load balancers are read when the machine asks for that.
    pub scans_work: bool,
    /// How long a deregistered target drains.
    pub drain_time: Duration,
    pub hooks: BTreeMap<String, HookView>,
    pub cluster: Cluster,
    pub admission: Admission,
    /// Which of the two policies fails, if one does. The first is the one that plans.
    pub failing_policy: Option<usize>,
    /// The second policy also fails on these questions.
    pub fails_on: fn(&Drain) -> bool,
    /// The last step's output, without its effects and reports.
    pub out: Output,
    pub steps: usize,
    planning: Planning,
    policies: u64,
    /// `None` before the first step, and after a crash.
    machine: Option<Machine>,
    fleet: Rc<RefCell<Fleet>>,
    scripts: Vec<Script>,
    under_way: Vec<Call>,
    changes: Vec<(Time, Change)>,
    calls: Vec<(Time, String, Effect)>,
    reports: Vec<(Time, Report)>,
}

impl Rig {
    /// Lets time pass until that many seconds after the start.
    pub fn run_to(&mut self, seconds: impl Into<f64>) -> &mut Self {
        run_together(&mut [self], seconds);
        self
    }

    /// Has something happen later.
    pub fn on(&mut self, time: Time, change: impl FnOnce(&mut Rig) + 'static) {
        self.changes.push((time, Box::new(change)));
    }

    /// A new leader takes over. Calls that were under way are lost.
    pub fn crash(&mut self) {
        (self.machine, self.out) = (None, Output::default());
        self.under_way.clear();
        self.cluster.watches_workload = false;
        self.fleet.borrow_mut().remove(&self.id);
    }

    fn machine_exists(&mut self) {
        self.group().enrol(&self.id);
        let new = || Machine::new(&self.id, self.stored.clone(), &mut self.fleet.borrow_mut());
        self.machine = Some(self.machine.take().unwrap_or_else(new));
    }

    fn step(&mut self) {
        let view = View {
            now: self.now,
            settings: &self.settings,
            spec: &self.spec,
            node: match &self.node {
                Seen::Present(node) => Seen::Present(node),
                Seen::Absent => Seen::Absent,
                Seen::Unknown => Seen::Unknown,
            },
            pods: (self.pod_watch_works && self.out.needs.pods).then_some(&self.pods),
            instance: None,
            membership: &self.membership,
            hooks: &self.hooks,
            policies: self.policies,
            surroundings: &self.cluster,
        };
        let mut out = self.machine.as_mut().unwrap().step(&view, &mut self.fleet.borrow_mut());
        self.reports.extend(out.reports.drain(..).map(|report| (self.now, report)));
        for (task, effect) in std::mem::take(&mut out.effects) {
            self.begin(task, effect);
        }
        let Interest { scan_since, recheck_since, .. } = out.needs.balancers;
        let unread = scan_since > self.membership.scanned || recheck_since > self.membership.rechecked;
        if unread && self.scans_work {
            self.membership.scanned = self.membership.scanned.max(scan_since);
            self.membership.rechecked = self.membership.rechecked.max(recheck_since);
        }
        if unread && self.scans_work || out.needs.pods && !self.out.needs.pods {
            out.wake = Some(self.now);
        }
        let watches = !out.needs.workloads.is_empty();
        if !std::mem::replace(&mut self.cluster.watches_workload, watches) && watches {
            out.wake = Some(self.now);
        }
        (self.out, self.steps) = (out, self.steps + 1);
    }

    fn next_event(&self) -> Option<Time> {
        let ends = self.under_way.iter().map(|call| call.ends);
        ends.chain(self.changes.iter().map(|(time, _)| *time)).chain(self.out.wake).min()
    }

    fn take_events(&mut self) {
        let now = self.now;
        for (_, change) in Vec::from_iter(self.changes.extract_if(.., |(time, _)| *time <= now)) {
            change(self);
        }
        for call in Vec::from_iter(self.under_way.extract_if(.., |call| call.ends <= now)) {
            self.end(call);
        }
    }

    pub fn status(&self) -> &Status {
        self.machine.as_ref().map_or(&self.stored, Machine::status)
    }

    pub fn phase(&self) -> Phase {
        self.status().phase
    }

    pub fn message(&self) -> &str {
        &self.status().message
    }

    /// When the round reached a point.
    pub fn reached(&self, point: impl Fn(&Times) -> Option<Time>) -> Option<f64> {
        point(&self.status().times).map(seconds)
    }

    pub fn started(&self) -> Option<f64> {
        self.reached(|times| times.started)
    }

    pub fn finished(&self) -> Option<f64> {
        self.reached(|times| times.finished)
    }

    /// Why the notice of this kind is over.
    pub fn over(&self, kind: NoticeKind) -> Option<&str> {
        self.status().notices[kind.as_str()].over.as_deref()
    }

    /// Why the pod of this name waits: the reason, and the message.
    pub fn waits_for(&self, pod: &str) -> Option<(&str, &str)> {
        let waiting = self.status().roster.pods.values().find(|it| it.name == pod)?.waits_for.as_ref()?;
        Some((&waiting.reason, &waiting.message))
    }

    /// The reason of a condition.
    pub fn condition(&self, name: &str) -> Option<&str> {
        self.status().conditions.iter().find(|it| it.r#type == name).map(|it| it.reason.as_str())
    }

    /// When the machine reported for this reason.
    pub fn reported(&self, reason: Reason) -> Vec<f64> {
        self.reports.iter().filter(|(_, report)| report.reason == reason).map(|(time, _)| seconds(*time)).collect()
    }

    /// What it said for this reason.
    pub fn said(&self, reason: Reason) -> Vec<&str> {
        self.reports.iter().filter(|(_, it)| it.reason == reason).map(|(_, it)| it.message.as_str()).collect()
    }
}

/// As [`Rig::run_to`], for drains that [share a fleet](Rig::beside).
pub fn run_together(rigs: &mut [&mut Rig], seconds: impl Into<f64>) {
    let (end, fleet) = (at(seconds), rigs[0].fleet.clone());
    let mut now = rigs.iter().map(|rig| rig.now).max().unwrap();
    rigs.iter_mut().for_each(|rig| rig.machine_exists());
    let mut woken: BTreeSet<String> = rigs.iter().map(|rig| rig.id.clone()).collect();
    let mut steps = 0;
    loop {
        let version = rigs[0].cluster.shared.borrow().version;
        for rig in rigs.iter_mut() {
            rig.now = now;
            if woken.remove(&rig.id) || rig.next_event().is_some_and(|time| time <= now) {
                rig.take_events();
                rig.step();
            }
        }
        woken = fleet.borrow_mut().take_wakeups();
        if version != rigs[0].cluster.shared.borrow().version {
            woken.extend(rigs.iter().filter(|rig| rig.cluster.watches_workload).map(|rig| rig.id.clone()));
        }
        let next = rigs.iter().filter_map(|rig| if woken.contains(&rig.id) { Some(now) } else { rig.next_event() });
        let Some(next) = next.min().filter(|next| *next <= end) else { break };
        steps = if next > now { 0 } else { steps + 1 };
        assert!(steps < MOST_STEPS, "a busy loop at {now}: {:#?}", rigs[0].status());
        now = now.max(next);
    }
    rigs.iter_mut().for_each(|rig| rig.now = end);
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let calls = self.calls.iter().filter(|(_, name, _)| !["store", "inspect"].contains(&name.as_str()));
            calls.take(60).for_each(|(time, name, _)| eprintln!("{:>9} {name}", seconds(*time)));
            eprintln!("{} is {}: {}", self.id, self.phase(), self.message());
        }
    }
}

/// The leader of all these rigs dies, and the next knows only what is stored.
pub fn crash_together(rigs: &mut [&mut Rig]) {
    rigs.iter_mut().for_each(|rig| rig.crash());
    *rigs[0].fleet.borrow_mut() = Fleet::default();
}
