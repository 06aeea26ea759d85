//! The plan's pause before the first eviction.

use ebbtide_sdk::Plan;

use super::Step;
use crate::drain::Context;
use crate::drain::wait::Wait;

#[derive(Debug, Default)]
pub struct Await;

impl Step for Await {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        (!cx.await_time(cx.started() + plan.evict_after)).then_some(Wait::Settling)
    }
}
