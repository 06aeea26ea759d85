//! The load balancers that a node stays in while its drain may still be undone, because leaving them could not be.

use std::collections::BTreeSet;

use ebbtide_sdk::{Instance, Node, Target};

use crate::drain::base::{Effect, Facts, Outbox, Outcome, Task};

/// They are the keys of its taint too.
pub const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// Whether this is a control-plane node that may come back. The exclusion label is kept off it, as a controller would
/// then take it out of every load balancer.
pub fn guards_control_plane(facts: &Facts) -> bool {
    let is_control_plane = |node: &Node| CONTROL_PLANE_LABELS.iter().any(|key| node.labels.contains_key(*key));
    facts.node().is_some_and(is_control_plane) && !facts.is_sure_to_end()
}

#[derive(Debug, Default)]
pub struct Spared {
    /// The load balancers whose health checks the instance's group goes by, once that is known.
    health_checked: Option<BTreeSet<String>>,
}

impl Spared {
    /// Whether the node stays in this load balancer: its group would take the deregistration for ill health, or it is the
    /// last way to the API server.
    pub fn has(&self, target: &Target, facts: &Facts) -> bool {
        let health_checked = self.health_checked.as_ref().is_some_and(|names| names.contains(&target.balancer));
        !target.draining
            && (health_checked && !facts.is_sure_to_end() || target.healthy_others == 0 && guards_control_plane(facts))
    }

    pub fn are_known(&self, facts: &Facts) -> bool {
        self.health_checked.is_some() || facts.is_sure_to_end()
    }

    /// Asks Auto Scaling about the group's health checks, if that matters.
    pub fn look_up(&self, instance: Option<&Instance>, facts: &Facts, out: &mut Outbox) {
        let registered = facts.view.membership.targets.iter().any(|target| !target.draining);
        // A retirement that draws near spares none.
        if registered && !out.await_time(facts.horizon.sure_at) && !self.are_known(facts) {
            let group = instance.and_then(Instance::group).map(String::from);
            out.start(Task::HealthChecks, Effect::HealthChecks { group });
        }
    }

    pub fn finish(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Listed(balancers) => self.health_checked = Some(balancers.into_iter().collect()),
            // The right to ask is optional.
            Outcome::Refused(_) => self.health_checked = Some(BTreeSet::new()),
            _ => {}
        }
    }
}
