//! The Node object: its marks, and what a drain waits for on it.

mod confirm;
mod cordon;
mod marks;

use std::collections::BTreeSet;

use ebbtide_sdk::{DeleteNode, Plan};

pub use self::confirm::FreshRead;
pub use self::cordon::{OwnCordon, await_other_cordons};
pub use self::marks::{Marker, await_patch};
use crate::drain::base::{Facts, Outbox, Reason, Seen, Wait, claims};
use crate::notice::Power;

/// Awaits a Node that can be read, that has joined, or for a launch, that is Ready.
pub fn await_node(plan: &Plan, has_had_one: bool, facts: &Facts, out: &mut Outbox) -> Option<Wait> {
    match facts.view.node {
        Seen::Unknown => Some(Wait::NodeList),
        Seen::Present(node) => (plan.await_ready && !node.ready).then_some(Wait::NodeReady),
        Seen::Absent => {
            let may_join = !has_had_one && facts.power == Power::On;
            (plan.await_ready || may_join && !out.await_time(facts.started + plan.await_node)).then_some(Wait::NodeJoin)
        }
    }
}

/// Awaits the detachment of volumes, so that the pods' successors can attach them. Another tool may have evicted a pod just
/// before the drain, so this is every volume that no remaining pod uses.
pub fn await_volumes(plan: &Plan, facts: &Facts, out: &mut Outbox) -> Option<Wait> {
    let (emptied, node) = (facts.times.emptied.filter(|_| plan.evict)?, facts.node()?);
    let in_use = BTreeSet::from_iter(facts.each_pod().filter(|pod| !pod.finished).flat_map(|pod| claims(pod)));
    let wait = match facts.cluster.attached(&node.name) {
        Some(attached) => Wait::Volume(attached.difference(&in_use).next()?.clone()),
        None => Wait::VolumeList,
    };
    if !out.await_time(emptied + plan.volume_timeout) {
        out.needs().surroundings = true;
        return Some(wait);
    }
    let cause = match wait {
        Wait::Volume(claim) => format!("the volume of {claim} is still attached; no longer waiting for it"),
        _ => "cannot list the attached volumes; no longer waiting for them".into(),
    };
    if out.set_back("volumes", &cause) {
        out.report(Reason::Setback, cause);
    }
    None
}

/// Whether there is a Node, and the plan wants it gone by now.
pub fn is_deletion_due(plan: &Plan, facts: &Facts) -> bool {
    let gone = facts.power == Power::Gone;
    facts.node().is_some()
        && match plan.delete_node {
            DeleteNode::AfterTermination => gone,
            DeleteNode::AfterDrain => gone || facts.horizon.outlook.is_final() && facts.is_drained,
            _ => false,
        }
}
