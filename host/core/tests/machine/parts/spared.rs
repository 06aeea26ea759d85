use crate::rig::*;

fn checked(notice: Notice) -> Rig {
    Rig::of(notice).target("checked").target("other").with(|rig| rig.health_checked.push("checked".into()))
}

#[test]
fn a_node_stays_in_a_balancer_that_judges_its_health_until_it_is_sure_to_end() {
    let cases = [
        (Notice::of(Request), None),
        (maintenance(Fate::Reboot, 500), None),
        (maintenance(Fate::Stop, 500), Some(380.0)),
        (Notice::of(Spot), Some(0.0)),
    ];
    for (notice, leaves) in cases {
        let mut rig = checked(notice.clone());
        assert_eq!((rig.run_to(1000).first("deregister checked"), rig.first("deregister other")), (leaves, Some(0.0)));
        assert_eq!((rig.finished(), rig.times("health-checks").len()), (Some(12.0), usize::from(notice.kind != Spot)));
    }
}

#[test]
fn without_the_right_to_ask_it_leaves_all() {
    let mut rig = checked(Notice::of(Request)).answering("health-checks", refused());
    assert_eq!((rig.run_to(100).times("health-checks").len(), rig.times("deregister").len()), (1, 2));
    assert_eq!(rig.phase(), Phase::Completed);
}

#[test]
fn without_an_answer_it_asks_again_and_is_not_drained() {
    let mut rig = checked(Notice::of(Request)).answering("health-checks", failed());
    assert_eq!((rig.run_to(300).phase(), rig.first("deregister")), (Phase::Draining, None));
    rig.script("health-checks", 0, None);
    rig.run_to(400);
    assert_eq!((rig.order(&["deregister"]), rig.phase()), (vec!["deregister other"], Phase::Completed));
}

#[test]
fn auto_scaling_is_not_asked_if_there_is_nothing_to_leave() {
    let staying = checked(Notice::of(Request)).plan(|plan| plan.load_balancers.deregister = false);
    for mut rig in [Rig::new(Request), staying] {
        assert_eq!(rig.run_to(100).times("health-checks"), NEVER);
    }
}

#[test]
fn a_control_plane_node_that_may_come_back_stays_the_last_healthy_target_and_gets_no_label() {
    let cases = [
        (Request, "node-role.kubernetes.io/control-plane", 0, false, false),
        (Request, "node-role.kubernetes.io/master", 0, false, false),
        (Request, "node-role.kubernetes.io/control-plane", 1, true, false),
        (Spot, "node-role.kubernetes.io/control-plane", 0, true, true),
        (Request, "node-role.kubernetes.io/worker", 0, true, true),
    ];
    for (kind, role, others, leaves, labelled) in cases {
        let mut rig = Rig::new(kind).target("api");
        rig.membership.targets[0].healthy_others = others;
        rig.node().labels.insert(role.into(), String::new());
        assert_eq!((rig.run_to(100).first("deregister").is_some(), rig.phase()), (leaves, Phase::Completed), "{role}");
        assert_eq!(rig.node().labels.contains_key(EXCLUDE_LABEL), labelled);
    }
}
