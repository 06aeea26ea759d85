//! Holding evictions until a new Node is Ready. Each new Node counts for one drain.

use ebbtide_sdk::{Plan, Replacement};

use super::Step;
use crate::drain::Context;
use crate::drain::wait::Wait;

#[derive(Debug, Default)]
pub struct Await;

impl Step for Await {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let wanted = plan.replacement.as_ref()?;
        (!await_node(wanted, cx) && !cx.await_time(cx.started() + wanted.timeout)).then_some(Wait::Replacement)
    }
}

/// Awaits a Node that fits, and claims it.
pub fn await_node(wanted: &Replacement, cx: &mut Context) -> bool {
    if let Some(node) = cx.node().filter(|_| cx.status.replacement.is_none()) {
        let surroundings = cx.view.surroundings;
        // A surge claims its instance at the launch, and has yet to name a Node that has only just become Ready.
        let surged = cx.fleet.rolls.replacements(cx.instance_id).filter_map(|id| surroundings.node_of(id).present());
        let taken = Vec::from_iter(surged.map(|it| it.name).chain([node.name.clone()]));
        let mut candidates = surroundings.replacements(wanted).into_iter();
        cx.status.replacement = candidates.find(|name| !taken.contains(name) && !cx.fleet.is_claimed(name));
        cx.out.needs.surroundings |= cx.status.replacement.is_none();
    }
    cx.status.replacement.is_some()
}
