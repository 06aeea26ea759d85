use crate::rig::*;

#[test]
fn the_node_is_deleted_after_termination_or_after_a_drain_that_is_sure_to_be_its_last() {
    use DeleteNode::*;
    let cases = [
        (Notice::of(Spot), AfterTermination, "other", Some(200.0)),
        (Notice::of(Spot), AfterDrain, "other", Some(5.0)),
        (Notice::of(Spot), AfterDrain, "web", Some(200.0)),
        (Notice { fate: Fate::Stop, ..Notice::of(Spot) }, AfterDrain, "other", Some(200.0)),
        (maintenance(Fate::Terminate, 100), AfterDrain, "other", Some(200.0)),
        (Notice::of(Spot), Never, "other", None),
    ];
    for (notice, when, blocked, deleted) in cases {
        let mut rig = Rig::of(notice).blocked(blocked).plan(move |plan| plan.delete_node = when.clone());
        rig.run_to(200).power(InstanceState::Terminated);
        if let Seen::Present(node) = &mut rig.node {
            node.ready = false;
        }
        assert_eq!(rig.run_to(400).times("delete-node"), Vec::from_iter(deleted));
        assert_eq!(rig.reported(Reason::NodeDeleted), Vec::from_iter(deleted));
    }
}

#[test]
fn it_is_deleted_once_and_only_when_the_result_is_on_record() {
    let mut rig = Rig::new(Spot).plan(|plan| plan.delete_node = DeleteNode::AfterDrain).answering("delete-node", Done);
    rig.run_to(4).script("store", 3, None);
    assert_eq!(rig.run_to(100).times("delete-node").len(), 1);
    assert!(rig.first("delete-node") >= Some(8.0));
}
