//! What policies read: look-ups and the labels of namespaces.

use ebbtide_core::lookup::{self, MAX_BYTES, MAX_OBJECTS};
use serde_json::json;

use crate::rig::*;

fn answer(names: &[&str]) -> Option<Answer> {
    Some(Ok(names.iter().map(|name| Object::named(name)).collect()))
}

/// It holds the drain while any object fits.
fn reading(kind: NoticeKind) -> Rig {
    Rig::new(kind).policy(|drain, plan| {
        if let Some([first, ..]) = plan.look_up(drain, Query::of("configmaps").within("ops")) {
            plan.hold(&first.name);
        }
    })
}

#[test]
fn nothing_happens_before_the_answer_and_each_change_of_it_is_planned_for() {
    let mut rig = reading(Request);
    assert_eq!(rig.run_to(10).message(), "held because a policy has yet to read configmaps in ops");
    assert_eq!(rig.out.needs.lookups.len(), 1);
    rig.cluster.answer = answer(&["freeze"]);
    assert_eq!((rig.run_to(20).first("mark"), rig.message()), (None, "held by a policy: freeze"));
    let asked = rig.times("plan").len();
    rig.cluster.answer = answer(&["freeze"]);
    assert_eq!(rig.run_to(30).times("plan").len(), asked);
    rig.cluster.answer = answer(&[]);
    assert_eq!((rig.run_to(100).times("evict"), rig.out.needs.lookups.len()), (vec![30.0], 0));
}

#[test]
fn a_failed_look_up_holds_a_drain_and_says_why_unless_aws_will_not_wait() {
    let failing = |kind| reading(kind).with(|rig| rig.cluster.answer = Some(Err("it is forbidden".into())));
    let mut request = failing(Request);
    assert_eq!(request.run_to(5000).message(), "held because a policy cannot read configmaps in ops: it is forbidden");
    assert_eq!((request.first("mark"), request.condition("Held")), (None, Some("LookUp")));
    let mut spot = failing(Spot);
    assert_eq!((spot.run_to(100).times("evict"), spot.reported(Reason::PolicyFailed).len()), (vec![0.0], 1));
}

#[test]
fn pods_wait_a_while_for_their_namespaces_labels() {
    let labels = Lookup::Loaded(Some([("tier".into(), "critical".into())].into()));
    for (later, evicted, shown) in [(labels, 10.0, 1), (Lookup::Denied, 10.0, 0), (Lookup::Loading, 32.0, 0)] {
        let mut rig = Rig::new(Request).with(|rig| rig.cluster.namespace_labels = Lookup::Loading);
        rig.run_to(10).cluster.namespace_labels = later;
        assert_eq!((rig.run_to(33).times("evict"), rig.briefing().namespaces.len()), (vec![evicted], shown));
    }
}

#[test]
fn a_path_picks_keys_and_items_and_gives_text() {
    let object = json!({
        "metadata": {"name": "db", "labels": {"cnpg.io/role": "primary"}},
        "status": {"instances": 3, "gone": null, "conditions": [{"type": "Other"}, {"type": "Ready", "status": "True"}]},
    });
    let cases = [
        ("metadata.labels[cnpg.io/role]", Some("primary")),
        ("status.instances", Some("3")),
        ("status.conditions[Ready].status", Some("True")),
        ("status.conditions[0]", Some(r#"{"type":"Other"}"#)),
        ("status.conditions[2]", None),
        ("status.gone", None),
    ];
    for (path, value) in cases {
        assert_eq!(lookup::project(&Query::of("clusters").field(path), &object).field(path), value, "{path}");
    }
    assert_eq!(["", "a..b", "a[", "a[]", "a."].map(lookup::steps), [const { None }; 5]);
}

#[test]
fn secrets_are_never_read_and_answers_are_bounded() {
    let kinds = ["configmaps", "clusters.postgresql.cnpg.io", "secrets", "secrets.v1", "Secrets", "pods/log", "*", ""];
    assert_eq!(Vec::from_iter(kinds.into_iter().filter(|kind| lookup::check_kind(kind).is_ok())), kinds[..2]);
    let sizes = [(MAX_OBJECTS, MAX_BYTES), (MAX_OBJECTS + 1, 0), (1, MAX_BYTES + 1)];
    assert_eq!(sizes.map(|(objects, bytes)| lookup::check_size(objects, bytes).is_ok()), [true, false, false]);
}
