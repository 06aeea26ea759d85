//! What an operator has said about this one drain: that it has more time, or that a pod or a run is let go.

use ebbtide_sdk::Pod;

use super::{Context, Reason};
use crate::record::LetGo;

/// Takes each override of this round in once, with a line in the timeline.
pub fn follow(cx: &mut Context) {
    let (spec, round) = (cx.view.spec, cx.status.round);
    for (key, extension) in spec.extend.iter().filter(|(_, it)| it.round == round) {
        if cx.status.overrides.insert(format!("extend/{key}")) {
            cx.status.extended = cx.status.extended + extension.time;
            cx.report(Reason::DrainExtended, format!("{} gave the drain {} more", extension.by, extension.time));
            cx.writer.hurry();
        }
    }
    for (key, LetGo { by, pod, run, .. }) in spec.let_go.iter().filter(|(_, it)| it.round == round) {
        if cx.status.overrides.insert(format!("let-go/{key}")) {
            let what = pod.iter().map(|pod| format!("pod {pod}")).chain(run.iter().map(|run| format!("run {run}")));
            cx.report(Reason::LetGo, format!("{by} let {} go", Vec::from_iter(what).join(" and ")));
            cx.writer.hurry();
        }
    }
}

fn of_this_round<'a>(cx: &Context<'a>) -> impl Iterator<Item = &'a LetGo> {
    let round = cx.status.round;
    cx.view.spec.let_go.values().filter(move |it| it.round == round)
}

/// Whether the pod is to go now, past its wave and its budget, and not to be waited for once its grace is over.
pub fn is_pod_let_go(pod: &Pod, cx: &Context) -> bool {
    of_this_round(cx).any(|it| it.pod.as_ref().is_some_and(|key| *key == pod.key()))
}

/// Whether the run no longer holds or fails the drain.
pub fn is_run_let_go(name: &str, cx: &Context) -> bool {
    of_this_round(cx).any(|it| it.run.as_deref() == Some(name))
}
