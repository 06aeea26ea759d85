//! The pod that this machine runs in, when it is on the leaving node. A replica that could hand the Lease over has done
//! so by now, so this one is alone, and goes last.

use std::ops::Deref;

use ebbtide_sdk::{Plan, Pod};

use super::{Step, pods, release};
use crate::drain::limits::Limits;
use crate::drain::notices;
use crate::drain::wait::Wait;
use crate::drain::{CachedPod, Context, Effect, Task, hooks};
use crate::record::ConditionType;

/// How often its eviction may be refused: for about five minutes. Nothing waits for it by then.
const EVICTION_TRIES: u32 = 35;

/// Our own pod, if it is on the node and has to go.
fn leaving<'a>(plan: &Plan, cx: &Context<'a>) -> Option<&'a Pod> {
    let pod = cx.pods()?.get(cx.view.settings.own_pod.as_ref()?).map(CachedPod::deref);
    pod.filter(|pod| cx.planner.has_seen(pod) && pods::departure(plan, pod).is_some())
}

/// Our own hook's answer ends this process, so the other drains' hooks are answered first.
#[derive(Debug, Default)]
pub struct AwaitOtherHooks;

impl Step for AwaitOtherHooks {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let last = leaving(plan, cx).is_some() && hooks::any_open(cx) && !cx.await_time(Limits::of(plan, cx).end());
        (last && !cx.fleet.await_other_hooks(cx.instance_id)).then_some(Wait::OtherHooks)
    }
}

#[derive(Debug, Default)]
pub struct Evict;

impl Step for Evict {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let has_to_go = cx.status.has(ConditionType::Drained) || notices::is_forced(cx);
        let pod = leaving(plan, cx).filter(|pod| has_to_go && pod.stops_by.is_none())?;
        cx.out.needs.pods = true;
        let task = Task::Evict(pod.uid.clone());
        let tried = cx.tasks.get(&task);
        if release::is_result_stored(cx)
            && !cx.tasks.any_run_under_way()
            && !tried.done
            && tried.failures < EVICTION_TRIES
        {
            cx.start(task, Effect::Evict { pod: pod.into(), grace: None });
        }
        None
    }
}
