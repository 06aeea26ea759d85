//! Whether a pod's workload can spare it now.

#[allow(unused_imports)]
use super::prelude::*;
use ebbtide_sdk::{Duration, Plan, Pod, PodPlan, Time};

/// One pod that may go as far as its wave is concerned.
pub struct Candidate<'a> {
    pub pod: &'a Pod,
    pub how: &'a PodPlan,
    /// Its workload's key.
    pub key: &'a str,
    /// When it has to go, to be gone by the end of its drain.
    pub last_call: Time,
}

/// How many of the workload's pods are available besides this one.
pub fn others(pod: &Pod, workload: &Workload, ledger: &Ledger, now: Time) -> u32 {
    let counted = workload.members.get(&pod.uid).is_some_and(|member| workload.is_available(member, now));
    ledger.available(workload, now).saturating_sub(u32::from(counted && !ledger.is_going(&pod.uid)))
}

/// How many have to be. With `replacing`, an extra pod can make up for a strategy that allows none to be missing.
pub fn floor(how: &PodPlan, workload: &Workload, ledger: &Ledger, replacing: bool) -> u32 {
    let missing = how.max_unavailable.unwrap_or(workload.max_unavailable).max(u32::from(!replacing));
    let by_pace = if how.paced { ledger.baseline().saturating_sub(missing) } else { 0 };
    by_pace.max(u32::from(replacing)).min(workload.wanted)
}

/// Awaits the pod's slot. `replacing` says that it is to go only after a successor, where it would be missed.
pub fn await_slot(it: &Candidate, replacing: bool, plan: &Plan, cx: &mut Context) -> Option<Hindrance> {
    let ledger = cx.fleet.pacing.get(it.key).filter(|ledger| !ledger.is_going(&it.pod.uid))?;
    if !(it.how.paced || replacing) || plan.workload_timeout == Duration::ZERO {
        return None;
    }
    let may_pass = plan.roll.as_ref().is_none_or(|roll| roll.room_timeout.is_none());
    // A member that is already missing may be the one that halted an earlier run of this roll.
    let needs_whole = !may_pass && it.how.paced && it.pod.controlled_by("StatefulSet");
    let (spare, batch, cause) = match recovery::look_up(it.key, cx) {
        Lookup::Loaded(None) | Lookup::Denied => return None,
        Lookup::Loading => (ledger.is_untouched() && !replacing && !needs_whole, 1, None),
        Lookup::Loaded(Some(workload)) => {
            let batch = it.how.max_unavailable.unwrap_or(workload.max_unavailable).max(1);
            let whole = if needs_whole { workload.wanted.saturating_sub(batch) } else { 0 };
            let least = floor(it.how, &workload, ledger, replacing).max(whole);
            (others(it.pod, &workload, ledger, cx.now) >= least, batch, Some(workload))
        }
    };
    let (behind, due) = (ledger.has_earlier(cx.instance_id, it.last_call), ledger.due(batch, plan.workload_timeout));
    if spare && !behind {
        return None;
    }
    recovery::watch(it.key, cx);
    // It stays in line until it goes, or a pass that something else keeps it from using at once would lapse.
    cx.shared.demands.entry(it.key.to_owned()).or_default().waiting.push(it.last_call);
    let cause = match cause {
        _ if spare => "a node with less time goes first".into(),
        Some(workload) => recovery::shortage(&workload, cx.now),
        None => "it has not been read yet".into(),
    };
    if may_pass && !behind && cx.out.await_time(due) {
        if cx.fleet.pacing.get_mut(it.key)?.grant(batch, cx.now) {
            let message =
                format!("{} cannot wait any longer, although {} is short: {cause}", it.pod.key(), short_name(it.key));
            cx.out.report_on(Some(it.pod.into()), Reason::Setback, message);
        }
        return None;
    }
    Some(Hindrance::Workload(short_name(it.key), cause))
}
