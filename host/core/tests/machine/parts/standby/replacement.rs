use super::*;

#[test]
fn the_autoscaler_is_kept_off_a_replacement_until_its_drain_has_finished() {
    let [mut first, mut second] = in_line(2);
    first.stop_time = secs(20);
    joins(&mut first, 20, "new");
    joins(&mut second, 20, "newer");
    let kept = |rig: &Rig| rig.group().nodes.values().filter(|node| !node.annotations.is_empty()).count();
    run_together(&mut [&mut first, &mut second], 30);
    assert_eq!((kept(&first), second.phase()), (2, Phase::Queued));
    run_together(&mut [&mut first, &mut second], 42);
    assert_eq!((kept(&first), first.phase(), second.phase()), (1, Phase::Completed, Phase::Draining));
    run_together(&mut [&mut first, &mut second], 100);
    assert_eq!(kept(&first), 0);
}

#[test]
fn a_launch_that_has_not_been_claimed_when_the_next_drain_surges_leaves_that_one_a_replacement() {
    let [first, second] = in_line(2);
    let (mut first, mut second) = (first.slow("read-group", 4), second.with(|rig| rig.membership.scanned = None));
    first.on(at(9), |rig| rig.group().launch("z"));
    second.on(at(10), |rig| rig.membership.scanned = Some(rig.now));
    first.on(at(11), |rig| rig.group().launch("a"));
    for rig in [&mut first, &mut second] {
        rig.on(at(30), |rig| ["a", "z"].into_iter().for_each(|name| rig.group().join(name, true)));
    }
    run_together(&mut [&mut first, &mut second], 100);
    assert_eq!([first.phase(), second.phase()], [Phase::Completed; 2]);
    assert_ne!(first.stored.replacement, second.stored.replacement);
}

#[test]
fn a_drain_that_waits_for_any_new_node_does_not_take_that_of_a_surge() {
    let mut surge = surging();
    let mut other = request().beside(&surge, "i-1").plan(|plan| {
        plan.replacement = Some(Replacement { timeout: secs(60), ..Replacement::default() });
    });
    for rig in [&mut other, &mut surge] {
        joins(rig, 40, "new");
        rig.on(at(40), |rig| rig.cluster.new_nodes = vec!["new".into()]);
    }
    run_together(&mut [&mut other, &mut surge], 100);
    assert_eq!((surge.first("evict"), other.first("evict")), (Some(40.0), Some(60.0)));
}

#[test]
fn when_a_ready_replacement_goes_the_remaining_pods_wait_for_the_next() {
    let mut rig = surging().blocked("web");
    joins(&mut rig, 40, "new");
    rig.on(at(120), |rig| _ = rig.group().terminate("new", false));
    joins(&mut rig, 200, "newer");
    let tries = rig.run_to(230).times("evict");
    assert_eq!(tries.into_iter().find(|time| *time > 120.0), Some(200.0));
}

#[test]
fn a_replacement_that_its_group_gives_up_on_is_followed_by_the_next() {
    let mut rig = surging();
    rig.on(at(5), |rig| rig.group().launch("sick"));
    rig.on(at(20), |rig| _ = rig.group().terminate("sick", false));
    joins(&mut rig, 40, "new");
    assert_eq!(rig.run_to(200).times("evict"), [40.0]);
}

#[test]
fn a_surge_that_was_stored_with_only_its_time_is_carried_on() {
    let mut rig = surging();
    rig.run_to(10).crash();
    rig.stored.changes.standby = Some(Standby { since: at(0), ..Standby::default() });
    rig.group().launch("old");
    rig.group().join("old", true);
    joins(&mut rig, 40, "new");
    rig.on(at(40), |rig| rig.group().nodes.get_mut("new").unwrap().created = rig.now);
    assert_eq!((rig.run_to(200).times("evict"), rig.stored.replacement.as_deref()), (vec![40.0], Some("new")));
}

#[test]
fn the_hook_that_follows_the_termination_keeps_no_autoscaler_off_the_replacement_again() {
    let mut rig = surging().replicas(1);
    joins(&mut rig, 40, "new");
    rig.run_to(100).reload(|_| {});
    rig.put_pod(Pod::named("late"));
    rig.notify(TerminationHook);
    assert_eq!(rig.run_to(102).phase(), Phase::Draining);
    assert_eq!(rig.status().changes.in_standby().map(|standby| standby.protected.is_some()), Some(false));
}
