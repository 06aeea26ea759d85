//! No pod moves, and no drain ends, on a plan that has yet to see something that its policies go by.

use ebbtide_sdk::Plan;

use super::{Step, departure};
use crate::drain::wait::Wait;
use crate::drain::{Context, Reason, lookups, planner};

#[derive(Debug, Default)]
pub struct Await;

impl Step for Await {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        match lookups::missing(cx) {
            // Only a drain that AWS will not wait for comes this far without it, and waiting would not bring it.
            Some(missing) if missing.error.is_some() => cx.report_once(Reason::PolicyFailed, missing.to_string()),
            Some(missing) => return Some(Wait::LookUp(missing.what)),
            None => {}
        }
        if lookups::lacks_namespaces(cx) && has_pods_to_move(plan, cx) {
            return Some(Wait::LookUp("namespaces".into()));
        }
        if cx.planner.lacks_budgets() && has_pods_to_move(plan, cx) {
            cx.out.needs.surroundings = true;
            return Some(Wait::LookUp("PodDisruptionBudgets".into()));
        }
        planner::is_behind(cx).then_some(Wait::Plan)
    }
}

fn has_pods_to_move(plan: &Plan, cx: &Context) -> bool {
    cx.pods().is_some_and(|pods| pods.values().any(|pod| pod.stops_by.is_none() && departure(plan, pod).is_some()))
}
