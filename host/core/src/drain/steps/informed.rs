//! No pod moves, and no drain ends, on a plan that has yet to see something that its policies go by.

use ebbtide_sdk::Plan;

use super::Step;
use crate::drain::wait::Wait;
use crate::drain::{Context, Reason, lookups, planner};

#[derive(Debug, Default)]
pub struct Await;

impl Step for Await {
    fn poll(&mut self, _: &Plan, cx: &mut Context) -> Option<Wait> {
        match lookups::missing(cx) {
            // Only a drain that AWS will not wait for comes this far without it, and waiting would not bring it.
            Some(missing) if missing.error.is_some() => cx.report_once(Reason::PolicyFailed, missing.to_string()),
            Some(missing) => return Some(Wait::LookUp(missing.what)),
            None => {}
        }
        if cx.status.pods_left > 0 && !lookups::await_namespaces(cx) {
            return Some(Wait::LookUp("namespaces".into()));
        }
        planner::is_behind(cx).then_some(Wait::Plan)
    }
}
