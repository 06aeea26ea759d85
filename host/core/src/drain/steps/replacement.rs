//! Holding evictions until a new Node is Ready. Each new Node counts for one drain.

use ebbtide_sdk::Plan;

use super::Step;
use crate::drain::Context;
use crate::drain::wait::Wait;

#[derive(Debug, Default)]
pub struct Await;

impl Step for Await {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let (node, wanted) = (cx.node()?, plan.replacement.as_ref().filter(|_| cx.status.replacement.is_none())?);
        let mut candidates = cx.view.surroundings.replacements(wanted).into_iter();
        cx.status.replacement = candidates.find(|name| *name != node.name && !cx.fleet.is_claimed(name));
        let waiting = cx.status.replacement.is_none() && !cx.await_time(cx.started() + wanted.timeout);
        cx.out.needs.surroundings |= waiting;
        waiting.then_some(Wait::Replacement)
    }
}
