use crate::rig::*;

fn attached() -> Rig {
    Rig::new(TerminationHook).with(|rig| rig.cluster.attached = Some(["default/data".into()].into()))
}

fn mounting(name: &str) -> Pod {
    Pod { claims: vec!["data".into()], ..Pod::named(name) }
}

#[test]
fn the_hook_waits_for_every_volume_that_no_remaining_pod_uses() {
    let daemon = || mounting("logs").with_controller("DaemonSet", "logs");
    let cases = [
        ("our evicted pod's", attached().pod(mounting("web")), 40.0),
        ("that of a pod that another tool evicted", attached(), 40.0),
        ("a finished pod's", attached().pod(Pod { finished: true, ..mounting("job") }), 40.0),
        ("that of a pod that stays", attached().pod(daemon()), 5.0),
        ("nobody is evicted", attached().plan(|plan| plan.evict = false), 0.0),
    ];
    for (whose, mut rig, answered) in cases {
        rig.on(at(40), |rig| rig.cluster.attached = Some([].into()));
        assert_eq!(rig.run_to(30).out.needs.surroundings, answered > 30.0, "{whose}");
        assert_eq!(rig.run_to(100).times("answer"), [answered], "{whose}");
    }
}

#[test]
fn the_wait_ends_with_a_setback_at_the_plans_timeout() {
    let cases = [
        (attached(), "waiting for the volume of default/data to detach", "the volume of default/data is still"),
        (attached().with(|rig| rig.cluster.attached = None), "waiting to list the attached volumes", "cannot list"),
    ];
    for (mut rig, waiting, setback) in cases {
        assert_eq!(rig.run_to(100).message(), waiting);
        assert_eq!((rig.run_to(200).times("answer"), rig.phase()), (vec![125.0], Phase::Completed));
        assert!(matches!(rig.said(Reason::Setback)[..], [said] if said.starts_with(setback)));
    }
}
