//! What no policy may have done in a drain that another tool runs.

use ebbtide_sdk::{DeleteNode, Duration, LoadBalancers, Notice, Plan};

use crate::record::{ONLY_REPORTED, REPORT};

/// The node is the drainer's to cordon and to end, and the drainer has chosen when.
pub fn confine(plan: &mut Plan, cause: &Notice) {
    if cause.detail(REPORT).is_some() {
        let load_balancers = LoadBalancers { exclude: false, deregister: false, ..LoadBalancers::default() };
        let (cause, expire, workload_timeout) = (plan.cause.clone(), plan.expire.clone(), plan.workload_timeout);
        let reason = ONLY_REPORTED.into();
        *plan = Plan { cause, reason, expire, workload_timeout, load_balancers, ..Plan::default() };
    }
    (plan.marks.cordon, plan.terminate, plan.delete_node, plan.out_of_service) =
        (false, None, DeleteNode::Never, false);
    (plan.start_at, plan.roll, plan.replacement, plan.await_node) = (None, None, None, Duration::ZERO);
    plan.bypass_budgets = false;
    plan.groups.clear();
}
