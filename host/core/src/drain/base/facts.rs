//! What every part of the machine may read. It changes only between their calls, when the round has moved on.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_sdk::{Duration, Node, NoticeKind, Plan, Pod, PodPlan, Time};

use crate::notice::{Horizon, InForce, Power, in_force, open_hooks};
use crate::record::{ConditionType, LetGo, Phase, State, Status, Times};
use crate::view::{CachedPod, ClusterView, Seen, View};

pub struct Facts<'a> {
    pub now: Time,
    pub instance_id: &'a str,
    pub view: &'a View<'a>,
    pub cluster: &'a dyn ClusterView,
    pub notices: Vec<InForce<'a>>,
    /// Also that of a notice that is ignored or in doubt.
    pub has_open_hook: bool,
    pub power: Power,
    pub horizon: Horizon,
    pub plan: Option<Arc<Plan>>,
    /// The kind of the notice that the plan answers.
    pub cause: NoticeKind,
    /// See [`Status::provisional`].
    pub is_provisional: bool,
    pub round: u32,
    pub state: State,
    pub phase: Phase,
    pub times: Times,
    /// When the drain started, or now if it has not.
    pub started: Time,
    /// The same for the round, in which a further notice can have the node drained again.
    pub first_started: Time,
    /// How long the drain's clock has stood still, with the time that operators have granted.
    pub extended: Duration,
    /// See [`Status::longest_hold`].
    pub longest_hold: Duration,
    pub is_running: bool,
    pub is_drained: bool,
    pub has_moved: bool,
    pub has_failed: bool,
}

impl<'a> Facts<'a> {
    pub fn of(instance_id: &'a str, view: &'a View<'a>, status: &Status, power: Power) -> Self {
        let (notices, started) =
            (in_force(view.spec, &status.notices, view.now), status.times.started.unwrap_or(view.now));
        let has_open_hook = open_hooks(view.spec, &status.notices).next().is_some();
        Self {
            now: view.now,
            instance_id,
            view,
            cluster: view.surroundings,
            has_open_hook,
            power,
            horizon: Horizon::of(&notices, power, status, has_open_hook, view.hooks, view.now),
            notices,
            plan: status.plan.clone(),
            cause: status.cause.as_str().into(),
            is_provisional: status.provisional,
            round: status.round,
            state: State::of(status),
            phase: status.phase,
            times: status.times,
            started,
            first_started: status.driven_by.as_ref().map_or(started, |driven| driven.since),
            extended: status.extended,
            longest_hold: status.longest_hold(),
            is_running: status.is_running(),
            is_drained: status.has(ConditionType::Drained),
            has_moved: status.roster.moved,
            has_failed: status.failure.is_some(),
        }
    }

    pub fn node(&self) -> Option<&'a Node> {
        self.view.node.present()
    }

    /// The pods by UID, but only while the Node is there: under its name, a later Node's would show.
    pub fn pods(&self) -> Option<&'a BTreeMap<String, CachedPod>> {
        self.node().and(self.view.pods)
    }

    /// Those that are known.
    pub fn each_pod(&self) -> impl Iterator<Item = &'a CachedPod> + use<'a> {
        self.pods().into_iter().flat_map(BTreeMap::values)
    }

    /// Whether the instance has a Node whose pods have not been listed.
    pub fn lacks_pods(&self) -> bool {
        self.pods().is_none() && self.view.node != Seen::Absent
    }

    pub fn has(&self, kind: NoticeKind) -> bool {
        self.notices.iter().any(|it| it.notice.kind == kind)
    }

    pub fn is_sure_to_end(&self) -> bool {
        self.horizon.sure_at <= self.now
    }

    /// A drain that has failed stops where it is, unless AWS takes the instance anyway.
    pub fn is_aborted(&self) -> bool {
        self.has_failed && !self.horizon.is_forced
    }

    /// Whether the round is open, and its drain has not finished.
    pub fn is_unfinished(&self) -> bool {
        self.state.is_open() && !self.state.is_finished()
    }

    /// The time by the drain's own clock, which stands still while it is held.
    pub fn clock(&self) -> Time {
        self.now - self.extended
    }

    /// Whether the node is as closed to new pods as the plan wants it.
    pub fn is_closed(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| !plan.marks.cordon) || self.node().is_some_and(|node| node.cordoned)
    }

    fn let_go(&self) -> impl Iterator<Item = &LetGo> {
        self.view.spec.let_go.values().filter(|it| it.round == self.round)
    }

    /// Whether an operator wants the pod to go now, past every gate and its budget.
    pub fn is_pod_let_go(&self, pod: &Pod) -> bool {
        self.let_go().any(|it| it.pod.as_ref().is_some_and(|key| *key == pod.key()))
    }

    /// Whether an operator wants the run to hold or fail the drain no longer.
    pub fn is_run_let_go(&self, name: &str) -> bool {
        self.let_go().any(|it| it.run.as_deref() == Some(name))
    }
}

pub(super) static UNNAMED: PodPlan = PodPlan {
    wave: 0,
    stay: false,
    grace: None,
    serial: None,
    wait: Duration::ZERO,
    replace_first: false,
    paced: false,
    max_unavailable: None,
    traffic_first: Duration::ZERO,
    local_traffic: None,
    reason: String::new(),
    imposed_wave: None,
    warning: String::new(),
    hold: None,
    annotations: BTreeMap::new(),
};

/// How the pod leaves, or `None` if it does not.
pub fn pod_plan<'p>(plan: &'p Plan, pod: &Pod) -> Option<&'p PodPlan> {
    let how = plan.pods.get(&pod.key()).or((!pod.controlled_by("DaemonSet")).then_some(&UNNAMED))?;
    // A pod's containers stop before the kubelet deletes it, and a StatefulSet starts its successor only after that.
    let is_over = pod.finished && pod.stops_by.is_none();
    (plan.evict && !how.stay && !pod.mirror && !is_over).then_some(how)
}

/// The pod's claims, as `NAMESPACE/NAME`.
pub fn claims(pod: &Pod) -> impl Iterator<Item = String> {
    pod.claims.iter().map(|claim| format!("{}/{claim}", pod.namespace))
}
