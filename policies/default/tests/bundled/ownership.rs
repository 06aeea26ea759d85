//! Whose a notice is.

use ebbtide_sdk::testing::NOW;
use ebbtide_sdk::*;

use crate::admit;

fn whose(text: &str, arrival: &Arrival) -> Owner {
    let (owner, act) = admit(text, arrival);
    assert_eq!(act, owner == Owner::Ours);
    owner
}

fn hook() -> Arrival {
    Arrival::of(NoticeKind::TerminationHook)
}

fn labelled(kind: NoticeKind, key: &str, value: &str) -> Arrival {
    let mut arrival = Arrival::of(kind);
    arrival.node.as_mut().unwrap().labels.insert(key.into(), value.into());
    arrival
}

#[test]
fn a_node_is_ours_and_so_is_an_instance_with_one_of_this_clusters_tags() {
    assert_eq!(whose("", &hook()), Owner::Ours);
    assert_eq!(whose("", &hook().without_instance()), Owner::Ours);
    for (cluster, owner) in [("prod", Owner::Ours), ("prod-2", Owner::Another)] {
        let by_key = format!("kubernetes.io/cluster/{cluster}");
        for (key, value) in
            [(by_key.as_str(), "owned"), ("eks:cluster-name", cluster), ("aws:eks:cluster-name", cluster)]
        {
            assert_eq!(whose("", &hook().without_node().with_tag(key, value)), owner, "{key}");
        }
    }
}

#[test]
fn what_ec2_has_not_said_yet_is_not_taken_for_another_clusters() {
    let mut unknown = hook().without_node().without_instance();
    assert_eq!(whose("", &unknown), Owner::CannotTell);
    unknown.instance_missing = true;
    assert_eq!(whose("", &unknown), Owner::CannotTell);
    unknown.now = NOW + Duration::minutes(2);
    assert_eq!(whose("", &unknown), Owner::Another);

    let mut untagged = hook().without_node();
    assert_eq!(whose("", &untagged), Owner::Another);
    untagged.instance.as_mut().unwrap().launched = NOW - Duration::minutes(1);
    assert_eq!(whose("", &untagged), Owner::CannotTell);
}

#[test]
fn a_required_tag_and_a_node_selector_narrow_what_is_ours() {
    let tagged = hook().with_tag("managed", "yes");
    assert_eq!(whose("required_tag = 'managed'", &tagged), Owner::Ours);
    assert_eq!(whose("required_tag = 'managed=yes'", &tagged), Owner::Ours);
    assert_eq!(whose("required_tag = 'managed=no'", &tagged), Owner::Another);
    assert_eq!(whose("required_tag = 'managed'", &hook()), Owner::Another);
    assert_eq!(whose("required_tag = 'managed'", &hook().without_instance()), Owner::Ours);

    assert_eq!(whose("node_selector.pool = 'a'", &labelled(NoticeKind::Spot, "pool", "a")), Owner::Ours);
    assert_eq!(whose("node_selector.pool = 'a'", &labelled(NoticeKind::Spot, "pool", "b")), Owner::Another);
}

#[test]
fn a_required_tag_that_cannot_be_read_is_waited_for_until_the_end_is_near() {
    use NoticeKind::*;
    let whose_in = |settings: &str, kind, minutes: Option<u64>| {
        let mut arrival = Arrival::of(kind).without_instance();
        arrival.notice.deadline = minutes.map(|minutes| NOW + Duration::minutes(minutes));
        admit(&format!("required_tag = 'managed'\n{settings}"), &arrival).0
    };
    for (settings, kind, minutes, owner) in [
        ("", Maintenance, Some(55), Owner::CannotTell),
        ("", Maintenance, Some(11), Owner::CannotTell),
        ("", Maintenance, Some(10), Owner::Ours),
        ("notice.maintenance.haste = '55m'", Maintenance, Some(55), Owner::Ours),
        ("", Spot, Some(2), Owner::Ours),
        ("", Terminated, None, Owner::Ours),
        ("notice.rebalance.action = 'drain'", Rebalance, None, Owner::CannotTell),
        ("", Rebalance, None, Owner::Ours),
    ] {
        assert_eq!(whose_in(settings, kind.clone(), minutes), owner, "{kind} in {minutes:?} min, with `{settings}`");
    }
}

#[test]
fn karpenters_nodes_are_left_to_it_unless_an_operator_or_a_setting_says_otherwise() {
    let (key, spot) = ("karpenter.sh/nodepool", NoticeKind::Spot);
    assert_eq!(whose("", &labelled(spot.clone(), key, "x")), Owner::Another);
    assert_eq!(whose("", &hook().with_tag("karpenter.sh/provisioner-name", "x")), Owner::Another);
    assert_eq!(whose("leave_karpenter = false", &labelled(spot, key, "x")), Owner::Ours);
    assert_eq!(whose("", &labelled(NoticeKind::Request, key, "x")), Owner::Ours);
}

#[test]
fn a_kind_that_is_ignored_or_unknown_is_still_ours() {
    assert_eq!(admit("notice.termination-hook.action = 'ignore'", &hook()), (Owner::Ours, false));
    assert_eq!(admit("", &Arrival::of("from-the-future".into())), (Owner::Ours, false));
}
