//! Having somewhere for the pods to go: what a request may do, replacements, room, and the instance's termination.

mod request;
mod room;
mod standby;
pub mod terminate;

use ebbtide_sdk::Replacement;

pub use self::request::{Checks, Request};
pub use self::room::Room;
pub use self::standby::{Surge, SurgeMemory, Surging};
use crate::drain::base::{Facts, Outbox, Wait};
use crate::fleet::{Rolls, Slots};

/// Holds evictions until a new Node is Ready, and claims it in `claimed`. Each new Node counts for one drain.
pub fn await_replacement(
    wanted: &Replacement,
    claimed: &mut Option<String>,
    (slots, rolls): (&Slots, &Rolls),
    facts: &Facts,
    out: &mut Outbox,
) -> Option<Wait> {
    if let Some(node) = facts.node().filter(|_| claimed.is_none()) {
        // A surge claims its instance at the launch, and has yet to name a Node that has only just become Ready.
        let surged = rolls.replacements(facts.instance_id).filter_map(|id| facts.cluster.node_of(id).present());
        let taken = Vec::from_iter(surged.map(|it| it.name).chain([node.name.clone()]));
        *claimed =
            facts.cluster.replacements(wanted).into_iter().find(|it| !taken.contains(it) && !slots.is_claimed(it));
        out.needs().surroundings |= claimed.is_none();
    }
    (claimed.is_none() && !out.await_time(facts.started + wanted.timeout)).then_some(Wait::Replacement)
}
