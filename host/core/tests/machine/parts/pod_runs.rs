use crate::rig::*;

/// `web` has a run of 50 s, and `other` has none.
fn with_run(kind: NoticeKind, planning: impl Fn(&mut Plan, &Pod) + 'static) -> Rig {
    let rig = Rig::new(kind).pod(Pod::named("other")).slow("run", 50);
    rig.policy(move |drain, plan| drain.pods().filter(|pod| pod.name == "web").for_each(|pod| planning(plan, pod)))
}

#[test]
fn a_run_before_an_eviction_holds_that_pod_alone() {
    let mut rig = with_run(Request, |plan, pod| _ = plan.before(pod, "save"));
    assert_eq!(
        (rig.run_to(200).times("run"), rig.times("evict other"), rig.times("evict web")),
        (vec![0.0], vec![0.0], vec![50.0])
    );
}

#[test]
fn a_run_after_an_eviction_starts_once_the_pod_has_gone_and_holds_the_drain() {
    let mut rig = with_run(Request, |plan, pod| _ = plan.after(pod, "check"));
    assert_eq!((rig.run_to(200).times("run"), rig.finished()), (vec![5.0], Some(55.0)));
}

#[test]
fn a_run_that_fails_the_drain_keeps_its_pod() {
    let mut rig = with_run(Request, |plan, pod| _ = plan.before(pod, "save").on_failure(OnFailure::Fail));
    rig.script("run", 3, Some(Outcome::Ran(RunResult::default())));
    assert_eq!((rig.run_to(200).phase(), rig.first("evict web")), (Phase::Failed, None));
}

#[test]
fn a_deadline_starts_a_held_pods_run_in_time_and_cuts_it_short() {
    let mut rig = with_run(Spot, |plan, pod| {
        plan.pod(pod).hold = Some("never".into());
        plan.before(pod, "save").timeout = secs(20);
    });
    rig.run_to(200);
    assert_eq!((rig.times("evict web")[0] - rig.times("run")[0], rig.phase()), (20.0, Phase::Completed));
}
