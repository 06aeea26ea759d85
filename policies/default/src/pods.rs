//! The order in which pods leave, and the annotations that change it.

use ebbtide_sdk::{CRITICAL, DAEMONS, Drain, Duration, EBBTIDE, FIRST, LAST, Plan, Pod, PodPlan, log};

use crate::settings::Tuning;

/// The priority of `system-cluster-critical`, the lower of the two system classes.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;
/// A workload whose pods have landed on the cordoned node this often tolerates the cordon, and would do so for ever.
const RETURNS: u32 = 3;

pub fn plan(rules: &Tuning, drain: &Drain, plan: &mut Plan) {
    // A pod that asks not to be disturbed still has to go, and needs the other half of the time to do so.
    let patience =
        if plan.haste == Duration::ZERO { Duration::millis(plan.timeout.as_millis() / 2) } else { plan.timeout };
    for pod in drain.pods().filter(|pod| !pod.finished) {
        let how = plan.pod(pod);
        by_kind(pod, how);
        let grace = rules.pod_grace.unwrap_or(pod.grace);
        how.grace = Some(rules.max_pod_grace.map_or(grace, |most| grace.min(most))).filter(|grace| *grace != pod.grace);
        how.replace_first = rules.replace_first == Some(true);
        if pod.annotation("karpenter.sh/do-not-disrupt") == Some("true")
            || pod.annotation("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false")
        {
            how.let_finish(patience).because("asks not to be disrupted");
        }
        for (name, value) in
            pod.annotations.iter().filter_map(|(key, value)| Some((key.strip_prefix("ebbtide.dev/")?, value)))
        {
            if by_annotation(name, value.trim(), how).is_none() {
                log::warn(format_args!("{}: ebbtide.dev/{name}={value} is not understood", pod.key()));
            }
        }
        if pod.annotation("ebbtide.dev/evict") == Some("false") {
            how.stay();
        }
        how.replace_first &= pod.controlled_by("Deployment");
        let returns = pod.workload().and_then(|workload| drain.late_pods.get(&workload).copied()).unwrap_or(0);
        if pod.controlled_by("DaemonSet") && returns > 0 || returns >= RETURNS {
            // One that is already stopping is still waited for.
            how.stay |= pod.stops_by.is_none();
            how.because("its workload keeps coming back to this node");
        }
    }
}

fn by_kind(pod: &Pod, how: &mut PodPlan) {
    if pod.mirror {
        how.stay().because("static pod");
    } else if pod.controlled_by("DaemonSet") {
        how.wave(DAEMONS).stay().because("DaemonSet");
    } else if pod.has_label("app.kubernetes.io/name", "ebbtide") {
        how.wave(EBBTIDE).because("ebbtide goes last");
    } else if pod.priority >= SYSTEM_PRIORITY {
        how.wave(CRITICAL).because("system-critical");
    }
}

/// `None` if the annotation is not understood.
fn by_annotation(name: &str, value: &str, how: &mut PodPlan) -> Option<()> {
    match (name, value) {
        ("wave", "first") => how.wave(FIRST).evict(),
        ("wave", "last") => how.wave(LAST.max(how.wave)).evict(),
        ("wave", number) => how.wave(number.parse().ok()?).evict(),
        ("evict", flag) => {
            how.stay = !flag.parse::<bool>().ok()?;
            how
        }
        ("grace", span) => how.grace(span.parse().ok()?),
        ("wait", span) => how.let_finish(span.parse().ok()?),
        ("one-at-a-time", group) => how.one_at_a_time_in(group),
        ("replace-first", flag) => {
            how.replace_first = flag.parse().ok()?;
            how
        }
        _ => return None,
    }
    .because("annotation");
    Some(())
}
