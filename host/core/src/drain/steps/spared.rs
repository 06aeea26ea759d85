//! The load balancers that a node stays in while its drain may still be undone, because leaving them could not be.

use ebbtide_sdk::{Node, Plan, Target};

use super::Step;
use crate::drain::wait::Wait;
use crate::drain::{Context, Effect, Outcome, Task, certainty, instance};

/// They are the keys of its taint too.
pub const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// Whether this is a control-plane node that may come back. The exclusion label is kept off it, as a controller would
/// then take it out of every load balancer.
pub fn guards_control_plane(cx: &Context) -> bool {
    let is_control_plane = |node: &Node| CONTROL_PLANE_LABELS.iter().any(|key| node.labels.contains_key(*key));
    cx.node().is_some_and(is_control_plane) && !certainty::is_sure_to_end(cx)
}

/// Whether the node stays in this load balancer: its group would take the deregistration for ill health, or it is the
/// last way to the API server.
pub fn is_spared(target: &Target, cx: &Context) -> bool {
    let health_checked = cx.shared.health_checked.as_ref().is_some_and(|names| names.contains(&target.balancer));
    !target.draining
        && (health_checked && !certainty::is_sure_to_end(cx) || target.healthy_others == 0 && guards_control_plane(cx))
}

/// Whether it is known which load balancers are spared.
pub fn are_known(cx: &Context) -> bool {
    cx.shared.health_checked.is_some() || certainty::is_sure_to_end(cx)
}

/// Asks Auto Scaling which load balancers' health checks the instance's group goes by.
#[derive(Debug, Default)]
pub struct LookUp;

impl Step for LookUp {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let registered = cx.view.membership.targets.iter().any(|target| !target.draining);
        // A retirement that draws near spares none.
        if plan.load_balancers.deregister && registered && !certainty::await_end(cx) && !are_known(cx) {
            let group = instance::latest(cx).and_then(|instance| instance.group()).map(String::from);
            cx.start(Task::HealthChecks, Effect::HealthChecks { group });
        }
        None
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        cx.shared.health_checked = match (task, outcome) {
            (Task::HealthChecks, Outcome::Listed(balancers)) => Some(balancers.iter().cloned().collect()),
            // The right to ask is optional.
            (Task::HealthChecks, Outcome::Refused(_)) => Some(Default::default()),
            _ => return,
        };
    }
}
