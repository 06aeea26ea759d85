use ebbtide_core::group::{GroupMember, ScalingGroup};
use ebbtide_core::request::Intent;

use crate::rig::*;

fn unforced(mut rig: Rig) -> Rig {
    rig.spec.notices.values_mut().for_each(|entry| _ = entry.notice.details.remove(FORCE));
    rig
}

fn terminating(decrement: bool) -> Rig {
    Rig::new(Request)
        .plan(move |plan| (plan.terminate, plan.mark_early) = (Some(Terminate { decrement, early: false }), true))
}

fn volume() -> LocalVolume {
    LocalVolume { name: "disk-0".into(), claim: "default/data".into() }
}

#[track_caller]
fn assert_refused(rig: &mut Rig, cause: &str) {
    rig.run_to(100);
    assert_eq!(rig.order(&["mark", "deregister", "evict", "delete", "standby", "terminate", "run"]), [""; 0]);
    assert_eq!((rig.phase(), rig.condition("Restored")), (Phase::Failed, Some("Undone")));
    assert!(rig.message().starts_with("refused: ") && rig.message().contains(cause), "{}", rig.message());
    assert!(rig.stored.notices.values().all(|notice| notice.over.as_deref() == Some("refused")));
}

#[test]
fn a_request_without_force_leaves_a_node_with_a_bare_pod_untouched() {
    let mut drill = Notice::of(Spot);
    drill.details.insert(DRILL.into(), "true".into());
    for notice in [Notice::of(Request), drill] {
        let mut rig = unforced(Rig::of(notice)).target("front").plan(|plan| {
            plan.mark_early = true;
            plan.run("mute", "chat").at(Stage::PreDrain);
        });
        assert_refused(&mut rig, "no controller would start default/web again; --force");
    }
}

#[test]
fn a_bare_pod_counts_only_if_the_request_is_what_would_stop_it() {
    let with = |pod: Pod| unforced(Rig::new(Request)).pod(pod);
    let staying = || unforced(Rig::new(Request)).plan(|plan| how(plan, "web").stay = true);
    let cases = [
        (with(Pod::named("web").with_controller("Job", "report")), false),
        (with(Pod { finished: true, ..Pod::named("web") }), false),
        (with(Pod { mirror: true, ..Pod::named("web") }), false),
        (with(Pod { stops_by: Some(at(5)), ..Pod::named("web") }), false),
        (staying(), false),
        (staying().plan(|plan| (how(plan, "web").stay, plan.terminate) = (true, Some(Terminate::default()))), true),
        (unforced(Rig::new(Request)).plan(|plan| plan.evict = false), false),
        (unforced(Rig::new(Spot).with(|rig| rig.notify(Request))).plan(|plan| plan.cause = "request".into()), false),
        (Rig::new(Maintenance), false),
    ];
    for (index, (mut rig, refused)) in cases.into_iter().enumerate() {
        assert_eq!(rig.run_to(100).phase(), if refused { Phase::Failed } else { Phase::Completed }, "case {index}");
    }
}

#[test]
fn a_bare_pod_that_lands_after_the_check_is_not_evicted_either() {
    let mut rig = unforced(Rig::new(Request)).replicas(1).plan(|plan| plan.evict_after = secs(20));
    rig.run_to(10).put_pod(Pod::named("debug"));
    assert_eq!((rig.run_to(100).first("evict"), rig.phase(), rig.node().cordoned), (None, Phase::Failed, false));
}

#[test]
fn an_instance_with_a_local_volume_is_terminated_only_if_the_request_says_so() {
    let holding = || terminating(false).with(|rig| rig.local_volumes.push(volume()));
    assert_refused(&mut holding(), "the local volume disk-0 (of default/data); --delete-local-data");
    assert_refused(&mut terminating(false).answering("list-volumes", refused()), "cannot tell whether");
    assert_refused(&mut terminating(false).answering("list-volumes", failed()), "cannot tell whether");
    assert_eq!(holding().plan(|_| {}).run_to(100).phase(), Phase::Completed);

    let mut agreed = holding();
    agreed.entry(Request).notice.details.insert(DELETE_LOCAL_DATA.into(), "true".into());
    assert_eq!(agreed.run_to(100).times("terminate"), [5.0]);
}

#[test]
fn a_local_volume_that_was_made_after_the_check_stops_the_termination() {
    let mut rig = terminating(false);
    rig.run_to(2).local_volumes.push(volume());
    assert_eq!((rig.run_to(100).first("terminate"), rig.phase(), rig.node().cordoned), (None, Phase::Failed, true));
}

#[test]
fn a_workload_whose_volume_is_destroyed_is_not_waited_for_before_the_termination() {
    let mut rig = Rig::new(Request).replicas(1).starting_in(5000).plan(|plan| {
        (plan.terminate, plan.await_recovery) = (Some(Terminate { decrement: true, early: false }), true);
        plan.limit("roll", 1);
        plan.roll = Some(Roll { group: "roll".into(), room_timeout: Some(secs(2)), ..Roll::default() });
    });
    let pod = rig.pods.values().next().unwrap().whole();
    rig.put_pod(Pod { claims: vec!["data".into()], ..pod });
    (rig.local_volumes, rig.stranded) = (vec![volume()], vec!["shop-0"]);
    rig.entry(Request).notice.details.insert(DELETE_LOCAL_DATA.into(), "true".into());
    rig.on(at(1), |rig| rig.cluster.change(|it| it.members.values_mut().for_each(|it| it.unschedulable = true)));
    assert_eq!((rig.run_to(100).times("terminate"), rig.phase()), (vec![5.0], Phase::Completed));
}

#[test]
fn what_the_group_cannot_do_is_refused_before_the_cordon() {
    assert_refused(&mut terminating(false).answering("read-group", Outcome::Group(None)), "in no Auto Scaling group");
    assert_refused(&mut terminating(false).answering("read-group", refused()), "not allowed");
    assert_refused(&mut terminating(false).answering("read-group", failed()), "no answer");
}

#[test]
fn requests_that_shrink_one_group_are_counted_together_and_a_refusal_halts_their_roll() {
    for (min, terminated) in [(1, 2), (2, 0)] {
        let leader = Rig::default();
        let mut rigs = ["i-1", "i-2"].map(|id| {
            Rig::new(Request).beside(&leader, id).plan(|plan| {
                (plan.terminate, plan.start_at) = (Some(Terminate { decrement: true, early: false }), Some(at(1)));
                plan.limit("roll", 1);
                plan.roll = Some(Roll { group: "roll".into(), max_failures: 1, ..Roll::default() });
            })
        });
        leader.group().described = ScalingGroup { min, desired: 1, ..ScalingGroup::default() };
        run_together(&mut rigs.each_mut(), 100);
        let calls = |name| rigs.iter().flat_map(|rig| rig.times(name)).count();
        assert_eq!((calls("evict"), calls("terminate")), (terminated, terminated), "MinSize {min}");
    }
}

#[test]
fn each_thing_that_a_group_cannot_do_is_named() {
    let [replace, surge, shrink] = [(false, false), (true, false), (false, true)].map(|(surge, decrement)| Intent {
        terminate: true,
        surge,
        decrement,
        ..Intent::default()
    });
    let by_zone = Intent { by_zone: true, ..shrink };
    type Change = fn(&mut ScalingGroup);
    let cases: [(Intent, Change, Result<u32, &str>); 20] = [
        (replace, |_| {}, Ok(0)),
        (replace, |it| it.members.clear(), Err("in no Auto Scaling group")),
        (replace, |it| _ = it.suspended.insert("Launch".into()), Err("Launch suspended")),
        (replace, |it| (it.min, it.max, it.weighted) = (3, 3, true), Ok(0)),
        (surge, |it| it.max = 3, Ok(0)),
        (surge, |it| (it.min, it.max) = (3, 3), Err("is fixed at 3")),
        (surge, |it| it.weighted = true, Err("has weights")),
        (surge, |it| it.members[0].state = "Standby".into(), Err("has the instance as Standby")),
        (surge, |it| _ = it.suspended.insert("AddToLoadBalancer".into()), Err("AddToLoadBalancer")),
        (shrink, |it| _ = it.suspended.insert("Launch".into()), Ok(1)),
        (shrink, |it| it.min = 2, Ok(1)),
        (shrink, |it| it.min = 3, Err("below its MinSize of 3")),
        (shrink, |it| (it.weighted, it.members[0].weight) = (true, Some(2)), Ok(2)),
        (shrink, |it| (it.weighted, it.members[0].weight) = (true, Some(3)), Err("below its MinSize of 1")),
        (shrink, |it| it.weighted = true, Err("how much of its capacity")),
        (shrink, |it| it.reuses_instances = true, Err("warm pool")),
        (Intent { surplus: true, ..shrink }, |it| it.reuses_instances = true, Ok(1)),
        (by_zone, |_| {}, Err("AZRebalance")),
        (by_zone, |it| it.zones = 1, Ok(1)),
        (by_zone, |it| _ = it.suspended.insert("AZRebalance".into()), Ok(1)),
    ];
    for (intent, change, expected) in cases {
        let members = vec![GroupMember { id: "i-0".into(), state: "InService".into(), weight: None }];
        let balancers = vec!["front".into()];
        let mut group = ScalingGroup { min: 1, max: 9, desired: 3, zones: 3, members, balancers, ..Default::default() };
        change(&mut group);
        match (intent.check_group("i-0", Some(&group), 0), expected) {
            (Err(cause), Err(words)) => assert!(cause.contains(words), "{cause}"),
            (found, expected) => assert_eq!(found, expected.map_err(String::from)),
        }
    }
}
