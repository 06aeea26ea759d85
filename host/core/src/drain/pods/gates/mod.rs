//! When a pod may go. A gate only answers, and the first that holds the pod is its reason to wait.

mod drainer;
mod labels;
mod order;
mod pace;
mod successor;
mod targets;
mod traffic;

use ebbtide_sdk::{Duration, Time};

use self::Guards::{Availability, Order};
pub use self::successor::obstacle;
pub use self::traffic::ports_left_without_endpoints;
use super::blocker::{Blocker, Verdict};
use super::departure::Departure;
use super::scene::Scene;

/// How long even a pod that is out of time waits for the cordon, lest its successor land on the same node.
const CORDON_TIMEOUT: Duration = Duration::seconds(2);

/// What a gate is for, which says for how long it stands.
#[derive(Clone, Copy, PartialEq)]
enum Guards {
    /// Until the pod needs the time that is left for its grace.
    Order,
    /// As long as that, and longer if its grace is cut short anyway. It is only for a pod that is Ready.
    Availability,
}

type Gate = fn(&Departure, &Scene) -> Verdict;

const GATES: &[(Guards, Gate)] = &[
    (Order, order::held),
    (Order, order::node),
    (Order, order::planned),
    (Order, order::wave),
    (Order, order::finishing),
    (Order, order::serial),
    (Order, order::annotated),
    (Availability, successor::restored),
    (Availability, pace::recorded),
    (Availability, pace::settled),
    (Availability, successor::started),
    (Availability, successor::can_come),
    (Availability, pace::workload),
    (Availability, targets::healthy),
    (Availability, traffic::node_traffic),
    (Order, drainer::last_pod),
    (Availability, traffic::services),
    (Availability, traffic::shared_budget),
    (Order, order::prepared),
    (Order, order::room),
];

/// Asks the gates. This is the one place where a deadline, or an operator's `let-go`, takes a pod past them.
pub fn judge(it: &Departure, scene: &Scene) -> Verdict {
    let (facts, last) = (scene.facts, it.last);
    if last.order <= facts.now {
        Blocker::Plan.unless(scene.planner.has_seen(&it.pod))?;
        scene.wait(Blocker::Node, if facts.is_closed() { facts.now } else { facts.started + CORDON_TIMEOUT })?;
    }
    let availability = if scene.serves(it) { last.availability } else { Time::default() };
    GATES.iter().try_for_each(|(guards, gate)| match if *guards == Order { last.order } else { availability } {
        falls if falls <= facts.now => Ok(()),
        falls => gate(it, scene).map_err(|blocked| blocked.why.until(blocked.until.min(falls))),
    })
}
