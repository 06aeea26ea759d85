use crate::rig::*;

fn waiting() -> Rig {
    Rig::new(Rebalance)
        .plan(|plan| plan.replacement = Some(Replacement { timeout: secs(100), ..Replacement::default() }))
}

#[test]
fn pods_wait_for_a_new_node_other_than_their_own_until_the_timeout() {
    for (name, evicted) in [("new", 20.0), ("node", 100.0)] {
        let mut rig = waiting();
        assert_eq!(rig.run_to(20).message(), "waiting for a replacement node");
        assert!(rig.out.needs.surroundings);
        rig.cluster.new_nodes.push(name.into());
        assert_eq!(rig.run_to(200).times("evict"), [evicted]);
    }
}

#[test]
fn each_new_node_counts_for_one_drain() {
    let mut first = waiting().with(|rig| rig.cluster.new_nodes.push("new".into()));
    let mut second = waiting().beside(&first, "i-1").with(|rig| rig.cluster.new_nodes.push("new".into()));
    run_together(&mut [&mut first, &mut second], 200);
    let (one, other) = (first.times("evict")[0], second.times("evict")[0]);
    assert_eq!((one.min(other), one.max(other)), (0.0, 100.0));
}

#[test]
fn a_replacement_that_has_been_found_is_not_looked_for_again() {
    let mut rig = waiting().blocked("web").with(|rig| rig.cluster.new_nodes.push("new".into()));
    rig.run_to(10).crash();
    (rig.cluster.new_nodes, rig.cluster.budgets) = Default::default();
    assert_eq!(rig.run_to(50).finished(), Some(15.0));
}
