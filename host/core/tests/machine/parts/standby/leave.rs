use super::*;

#[test]
fn without_a_replacement_no_pod_goes_and_the_instance_leaves_standby() {
    let mut rig = surging();
    assert_eq!(rig.run_to(200).order(&["standby", "evict", "terminate"]), ["standby on", "standby off"]);
    assert_eq!((rig.times("standby off"), &rig.stored.changes.standby), (vec![100.0], &None));
    assert!(!rig.node().cordoned);
}

#[test]
fn a_halt_leaves_the_group_at_its_size_also_at_its_limits_and_across_a_crash_at_any_call() {
    let cases = [
        ((0, 9), false, ["standby on", "standby off", "shrink vacancy"]),
        ((1, 9), false, ["standby on", "standby off", "shrink vacancy"]),
        ((0, 1), false, ["standby on", "shrink vacancy", "standby off"]),
        ((1, 9), true, ["standby on", "standby off", "shrink never"]),
        ((0, 1), true, ["standby on", "shrink never", "standby off"]),
    ];
    for ((min, max), launches, calls) in cases {
        for crash in [None].into_iter().chain((101..108).map(|time| Some(f64::from(time) + 0.5))) {
            let mut rig = limits(surging(), min, max).slow("read-group", 1);
            if launches {
                rig.on(at(20), |rig| rig.group().launch("never"));
                rig.on(at(30), |rig| rig.group().join("never", false));
            }
            crash.into_iter().for_each(|time| rig.run_to(time).crash());
            rig.run_to(300);
            assert_eq!(
                (size(&rig), &rig.stored.changes.standby),
                ((1, vec!["i-0".into()]), &None),
                "{calls:?} {crash:?}"
            );
            if crash.is_none() {
                assert_eq!(rig.order(&["standby", "shrink", "evict"]), calls);
            }
        }
    }
}

#[test]
fn a_replacement_that_has_been_ready_gets_a_drain_of_its_own_after_a_halt_and_stays_after_a_cancellation() {
    for halts in [true, false] {
        let mut rig = surging().blocked("web");
        joins(&mut rig, 40, "new");
        rig.run_to(50).spec.cancel = !halts;
        rig.run_to(2000);
        let annotations = rig.group().nodes["new"].annotations.clone();
        let request = "id=surplus-new,batch=surplus-new,terminate,decrement,max-failures=1";
        assert_eq!(annotations, Map::from_iter(halts.then(|| (REQUEST_ANNOTATION.into(), request.into()))));
        assert_eq!((rig.first("shrink"), rig.group().state("i-0")), (None, "InService"));
        assert_eq!(rig.stored.changes.surplus.as_ref().map(|node| node.name.as_str()), halts.then_some("new"));
    }
}

#[test]
fn in_a_group_at_its_maximum_the_instance_leaves_standby_once_its_replacement_has_gone() {
    let mut rig = limits(surging().blocked("web"), 0, 1);
    joins(&mut rig, 40, "new");
    assert_eq!((rig.run_to(1900).phase(), rig.node().cordoned, rig.first("standby off")), (Phase::Failed, false, None));
    rig.group().terminate("new", true);
    assert_eq!((size(rig.run_to(2000)), rig.condition("Restored")), ((1, vec!["i-0".into()]), Some("Undone")));
}

#[test]
fn instances_of_a_halted_roll_leave_standby_in_turn_and_the_group_has_its_size_again() {
    for (min, max, ready) in [(2, 3, true), (1, 2, true), (2, 3, false), (1, 2, false)] {
        let both = |rig: Rig| {
            rig.blocked("web").plan(|plan| {
                (plan.limit("roll", 2).limit, plan.timeout) = (2, secs(100));
                let roll = Roll { group: "roll".into(), max_failures: 1, surge: 2, ..Roll::default() };
                plan.roll = Some(Roll { replacement_timeout: secs(90), ..roll });
            })
        };
        let mut first = limits(both(request()), min, max).slow("standby", 2);
        let mut second = both(request()).beside(&first, "i-1").slow("standby", 3);
        for rig in [&mut first, &mut second] {
            rig.on(at(20), |rig| ["new", "newer"].into_iter().for_each(|id| rig.group().launch(id)));
            rig.on(at(30), move |rig| ["new", "newer"].into_iter().for_each(|id| rig.group().join(id, ready)));
        }
        for time in (200..600).step_by(100) {
            run_together(&mut [&mut first, &mut second], time);
            let mut group = first.group();
            let asked = group.nodes.values().filter(|node| node.annotations.contains_key(REQUEST_ANNOTATION));
            for name in Vec::from_iter(asked.map(|node| node.name.clone())) {
                assert!(matches!(group.terminate(&name, true), Done), "{name} in {min}..{max}");
            }
        }
        assert_eq!(size(&first), (2, vec!["i-0".into(), "i-1".into()]), "{min}..{max}, ready: {ready}");
    }
}

#[test]
fn a_new_leader_lets_no_second_instance_leave_standby_before_the_group_has_been_shrunk() {
    let both = |rig: Rig| {
        rig.slow("shrink", 20).plan(|plan| {
            plan.limit("roll", 2).limit = 2;
            let roll = Roll { group: "roll".into(), max_failures: 1, surge: 2, ..Roll::default() };
            plan.roll = Some(Roll { replacement_timeout: secs(100), ..roll });
        })
    };
    let mut first = both(request());
    let mut second = both(request()).beside(&first, "i-1");
    run_together(&mut [&mut first, &mut second], 105);
    assert_eq!((first.first("standby off"), second.first("standby off")), (None, Some(100.0)));
    crash_together(&mut [&mut first, &mut second]);
    run_together(&mut [&mut first, &mut second], 300);
    assert!(first.first("standby off") >= Some(125.0), "the shrinking takes until then");
    assert_eq!(size(&first), (2, vec!["i-0".into(), "i-1".into()]));
}

#[test]
fn the_group_is_shrunk_also_if_aws_takes_the_instance_as_it_leaves_standby() {
    for (has_replacement, crashes) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut rig = surging().blocked("web").slow("standby off", 3);
        if has_replacement {
            joins(&mut rig, 40, "new");
        }
        rig.run_to(50).spec.notices.values_mut().for_each(|entry| entry.withdrawn = true);
        assert_eq!(rig.run_to(51).times("standby off"), [50.0]);
        // The call has landed, and its reply is still on the way.
        rig.group().exit_standby("i-0");
        rig.group().terminate("i-0", false);
        rig.reload(|_| {});
        rig.notify(TerminationHook);
        if crashes {
            rig.run_to(52).crash();
        }
        rig.run_to(300);
        let active = Vec::from_iter(has_replacement.then(|| "new".into()));
        assert_eq!((size(&rig), &rig.stored.changes.standby), ((1, active), &None), "{has_replacement} {crashes}");
    }
}

#[test]
fn an_instance_under_a_spot_warning_stays_in_standby_and_its_group_keeps_its_size() {
    // The warning comes before the first call, or once a group at its maximum size has been shrunk to make room.
    for (max, has_shrunk) in [(9, false), (1, true)] {
        let mut rig = limits(surging(), 0, max).slow("read-group", 2);
        let is_due = |rig: &Rig| {
            rig.stored.changes.standby.as_ref().is_some_and(|it| it.leaving.is_some())
                && rig.first("shrink").is_some() == has_shrunk
        };
        let warned = (100..120).find(|time| is_due(rig.run_to(*time))).unwrap();
        rig.notify(Spot);
        assert_eq!(rig.run_to(warned + 119).first("standby off"), None);
        rig.power(InstanceState::Terminated);
        assert_eq!((size(rig.run_to(400)).0, &rig.stored.changes.standby), (1, &None), "{max}");
        assert_ne!(rig.group().state("i-0"), "Standby");
    }
}

#[test]
fn an_instance_that_is_owed_its_place_in_the_group_is_not_terminated_early() {
    let mut rig = limits(surging().blocked("web"), 0, 1);
    joins(&mut rig, 40, "new");
    rig.run_to(1900).reload(|plan| plan.terminate = Some(Terminate { early: true, ..Terminate::default() }));
    rig.notify(Spot);
    rig.run_to(1950).group().terminate("new", true);
    rig.run_to(2020).power(InstanceState::Terminated);
    assert_eq!(size(rig.run_to(2400)).0, 1);
}

#[test]
fn a_group_that_loses_an_instance_while_its_replacement_is_being_drained_is_said_to_be_smaller() {
    let mut rig = limits(surging().blocked("web"), 0, 1);
    joins(&mut rig, 40, "new");
    rig.run_to(1900).group().set_state("i-0", "Terminating:Wait");
    let said = rig.run_to(2000).said(Reason::Setback);
    assert!(said.contains(&"the group may be one smaller: the instance ended as it left Standby"), "{said:?}");
}

#[test]
fn a_roll_that_is_resumed_while_its_instance_leaves_standby_surges_afresh() {
    let mut rig = surging().slow("shrink", 90);
    rig.run_to(101).record(Notice { key: "again".into(), time: at(101), ..Notice::of(Request) });
    joins(&mut rig, 230, "new");
    rig.run_to(400);
    let calls = ["standby on", "standby off", "shrink vacancy", "standby on", "terminate"];
    assert_eq!(rig.order(&["standby", "shrink", "terminate"]), calls);
    assert_eq!(size(&rig), (1, vec!["new".into()]));
}

#[test]
fn a_surge_that_begins_while_another_is_being_undone_goes_by_the_size_that_the_group_is_to_have() {
    let mut first = surging().slow("shrink", 10);
    let mut second = surging().beside(&first, "i-1");
    second.on(at(0), |rig| rig.membership.scanned = None);
    second.on(at(105), |rig| rig.membership.scanned = Some(at(105)));
    let mut second = second.plan(|plan| {
        plan.roll = Some(Roll {
            group: "other".into(),
            max_failures: 1,
            surge: 1,
            replacement_timeout: secs(100),
            ..Roll::default()
        });
    });
    run_together(&mut [&mut first, &mut second], 600);
    assert_eq!((second.times("standby on"), size(&first).0), (vec![105.0], 2));
}

#[test]
fn a_halted_rolls_replacement_is_drained_also_if_another_notice_has_kept_the_round_open() {
    let mut rig = surging().blocked("web");
    joins(&mut rig, 40, "new");
    rig.run_to(50).record(Notice { time: at(-1), ..Notice::of(Rebalance) });
    rig.run_to(2000).entry(Rebalance).withdrawn = true;
    assert_eq!(rig.status().cause, "rebalance");
    assert!(rig.run_to(2100).group().nodes["new"].annotations.contains_key(REQUEST_ANNOTATION));
}

#[test]
fn an_instance_that_ends_in_standby_is_taken_out_of_its_group() {
    let mut rig = surging();
    rig.run_to(10).power(InstanceState::Terminated);
    rig.run_to(100);
    assert_eq!((rig.group().state("i-0"), &rig.stored.changes.standby), ("Terminating", &None));
    assert_eq!((size(&rig).0, rig.first("standby off")), (1, None));
}

#[test]
fn a_cancellation_waits_for_the_entry_that_is_under_way_and_then_undoes_it() {
    let mut rig = surging().slow("standby on", 10);
    rig.run_to(3).spec.cancel = true;
    assert_eq!((rig.run_to(50).times("standby off"), rig.phase()), (vec![10.0], Phase::Cancelled));
}

#[test]
fn an_instance_that_cannot_leave_standby_is_named_with_the_cause() {
    let mut rig = surging().answering("standby off", refused());
    let said = rig.run_to(200).stored.journal.timeline.iter().map(|moment| &moment.message);
    assert_eq!(said.filter(|it| it.starts_with("i-0 stays in Standby: not allowed")).count(), 1);
}

#[test]
fn a_drain_whose_node_has_gone_is_kept_while_its_instance_is_in_standby() {
    let mut rig = surging().answering("terminate", refused());
    rig.run_to(5).node = Seen::Absent;
    assert_eq!((rig.run_to(9000).phase(), rig.spec.finalizer, rig.first("forget")), (Phase::Failed, true, None));
    rig.spec.cancel = true;
    assert_eq!((size(rig.run_to(9100)), rig.spec.finalizer), ((1, vec!["i-0".into()]), false));
}

#[test]
fn a_group_at_its_maximum_is_not_shrunk_before_the_instance_can_leave_standby() {
    let mut rig = limits(surging(), 0, 1);
    rig.run_to(1).group().set_state("i-0", "EnteringStandby");
    rig.script("standby off", 0, Some(NotYet));
    rig.on(at(150), |rig| rig.group().set_state("i-0", "Standby"));
    assert_eq!(rig.run_to(200).first("shrink"), Some(150.0));
}

#[test]
fn a_group_that_cannot_be_given_its_size_again_is_named_with_the_cause() {
    let unreadable = surging().with(|rig| rig.on(at(50), |rig| rig.script("read-group", 0, Some(refused()))));
    let mut filled = surging();
    filled.group().set_state("returns", "Terminating:Wait");
    filled.on(at(50), |rig| rig.group().launch("returns"));
    for (mut rig, cause) in [(unreadable, "not allowed"), (filled, "none of its instances is a replacement")] {
        let message = format!("the group stays one larger: {cause}");
        assert!(rig.run_to(300).said(Reason::Setback).contains(&message.as_str()), "{cause}");
        assert_eq!(rig.group().state("i-0"), "InService");
    }
}

#[test]
fn instances_leave_standby_in_turn_also_if_one_cannot_read_the_group() {
    let [first, second] = in_line(2);
    let (mut first, mut second) = (first.slow("shrink", 20), second);
    first.on(at(10), |rig| rig.spec.cancel = true);
    second.on(at(11), |rig| rig.script("read-group", 0, Some(refused())));
    second.on(at(15), |rig| rig.spec.cancel = true);
    run_together(&mut [&mut first, &mut second], 100);
    assert!(second.first("standby off") >= Some(30.0), "{:?}", second.times("standby off"));
}

#[test]
fn an_instance_that_is_reclaimed_as_it_is_to_leave_standby_is_taken_out_of_a_group_that_cannot_be_read() {
    let mut rig = surging().slow("read-group", 2);
    (100..120).find(|time| rig.run_to(*time).stored.changes.leaving_standby().is_some()).unwrap();
    rig.script("read-group", 2, Some(refused()));
    rig.crash();
    rig.notify(Spot);
    rig.run_to(220).power(InstanceState::Terminated);
    assert_eq!((rig.run_to(400).first("standby off"), rig.group().state("i-0")), (None, "Terminating"));
}
