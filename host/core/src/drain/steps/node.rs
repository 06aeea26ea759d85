//! Waiting for the Node itself: to be readable, to join, or for a launch, to be Ready.

use ebbtide_sdk::Plan;

use super::Step;
use crate::drain::instance::Power;
use crate::drain::wait::Wait;
use crate::drain::{Context, Seen};

#[derive(Debug, Default)]
pub struct Await;

impl Step for Await {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        match cx.view.node {
            Seen::Unknown => Some(Wait::NodeList),
            Seen::Present(node) => (plan.await_ready && !node.ready).then_some(Wait::NodeReady),
            Seen::Absent => {
                let may_join = cx.status.node.is_none() && cx.power() == Power::On;
                let waiting = plan.await_ready || may_join && !cx.await_time(cx.started() + plan.await_node);
                waiting.then_some(Wait::NodeJoin)
            }
        }
    }
}
