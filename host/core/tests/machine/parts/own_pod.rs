use crate::rig::*;

fn hosting(kind: NoticeKind) -> Rig {
    Rig::new(kind).pod(Pod::named("own")).with(|rig| rig.settings.own_pod = Some("uid-of-own".into()))
}

#[test]
fn our_own_pod_goes_after_the_answer_the_last_run_and_the_record() {
    let mut rig = hosting(TerminationHook).slow("run", 3).plan(|plan| plan.run("bye", "chat").stage = Stage::Done);
    rig.on(at(7.5), |rig| rig.script("store", 2, None));
    assert_eq!((rig.run_to(100).times("answer"), rig.times("evict own")), (vec![5.0], vec![10.0]));
}

#[test]
fn it_stays_if_the_plan_says_so_or_the_drain_has_failed_and_the_node_lives_on() {
    let cases = [
        (hosting(Request).plan(|plan| how(plan, "own").stay = true), None),
        (hosting(Request).blocked("web").plan(|plan| plan.timeout = secs(20)), None),
        (hosting(Spot).blocked("web"), Some(120.0)),
    ];
    for (mut rig, evicted) in cases {
        assert_eq!(rig.run_to(200).first("evict own"), evicted);
    }
}

#[test]
fn its_eviction_is_given_up_after_about_five_minutes() {
    assert_eq!(hosting(Request).blocked("own").run_to(500).times("evict own").len(), 35);
}

#[test]
fn the_hook_that_ends_this_process_is_answered_after_the_others_or_when_time_is_up() {
    for (other_kind, stop_time, answered) in
        [(TerminationHook, 20, 20.0), (TerminationHook, 50, 40.0), (Request, 20, 5.0)]
    {
        let mut rig = hosting(TerminationHook).plan(|plan| plan.timeout = secs(40));
        let mut other = Rig::new(other_kind).beside(&rig, "i-1").with(|rig| rig.stop_time = secs(stop_time));
        run_together(&mut [&mut rig, &mut other], 100);
        assert_eq!(rig.times("answer"), [answered]);
    }
}
