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
fn pods_wait_for_their_namespaces_labels() {
    let labels = Lookup::Loaded(Some([("tier".into(), "critical".into())].into()));
    for (later, evicted, shown) in
        [(labels, Some(10.0), 1), (Lookup::Denied, Some(10.0), 0), (Lookup::Loading, None, 0)]
    {
        let mut rig = Rig::new(Request).with(|rig| rig.cluster.namespace_labels = Lookup::Loading);
        rig.run_to(10).cluster.namespace_labels = later;
        assert_eq!((rig.run_to(3000).first("evict"), rig.briefing().namespaces.len()), (evicted, shown));
    }
}

/// It returns early until its look-up is answered, and fails on an answer that names `bad`.
fn failing_on_the_answer(kind: NoticeKind) -> Rig {
    let query = Query::of("pods");
    let mut rig = Rig::new(kind).policy(move |drain, plan| {
        plan.bypass_budgets = true;
        plan.look_up(drain, query.clone());
    });
    rig.fails_on = |drain| drain.found.iter().flat_map(|found| &found.objects).any(|object| object.name == "bad");
    rig
}

#[test]
fn a_plan_that_was_made_without_its_answers_never_stands_in_for_a_policy_that_fails_on_them() {
    for (kind, crash) in [(Request, None), (Request, Some(5)), (Request, Some(100)), (TerminationHook, None)] {
        let mut rig = failing_on_the_answer(kind);
        rig.run_to(5).cluster.answer = answer(&["bad"]);
        match crash {
            Some(5) => rig.crash(),
            Some(time) => rig.run_to(time).crash(),
            None => {}
        }
        rig.run_to(5000);
        assert_eq!((rig.first("evict"), rig.condition("Held")), (None, Some("NoPlan")), "{crash:?}");
        assert_eq!(rig.stored.policies[1].error.as_deref(), Some("it panicked"));
        assert_eq!(rig.reported(Reason::PolicyFailed).len(), 1);
        rig.cluster.answer = answer(&["good"]);
        assert_eq!(rig.run_to(5100).times("evict"), [5000.0]);
    }
}

#[test]
fn nor_does_one_that_was_made_with_other_answers() {
    let mut rig = failing_on_the_answer(Request).blocked("web").with(|rig| rig.cluster.answer = answer(&["good"]));
    rig.run_to(5).cluster.answer = answer(&["bad"]);
    rig.run_to(6).cluster.budgets.clear();
    assert_eq!((rig.run_to(5000).pods.len(), rig.condition("Held")), (1, Some("NoPlan")));
}

#[test]
fn under_a_deadline_only_a_plan_that_had_its_answers_keeps_its_bypass() {
    for (first, deletes) in [(None, false), (answer(&["good"]), true)] {
        let mut rig = failing_on_the_answer(Spot).blocked("web").with(|rig| rig.cluster.answer = first);
        rig.run_to(5).cluster.answer = answer(&["bad"]);
        assert_eq!(rig.run_to(200).first("delete").is_some(), deletes);
    }
}

#[test]
fn no_pod_goes_on_a_plan_that_was_made_before_the_budgets_were_read() {
    for (kind, loads, evicted) in [(Request, 40, Some(40.0)), (Request, 9000, None), (Spot, 9000, Some(80.0))] {
        let mut rig = Rig::new(kind).with(|rig| rig.cluster.budget_lookup = Lookup::Loading);
        rig.cluster.budgets.insert("web".into(), 1);
        assert_eq!((rig.run_to(1).first("mark"), rig.message()), (Some(0.0), "waiting to read PodDisruptionBudgets"));
        assert!(rig.out.needs.surroundings);
        rig.on(at(loads), |rig| rig.cluster.budget_lookup = Lookup::Loaded(()));
        assert_eq!(rig.run_to(5000).first("evict"), evicted);
        assert_eq!(rig.briefing().budgets.len(), usize::from(loads == 40));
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
    let fields = [("data".into(), "value".into())].into();
    assert_eq!(lookup::size(&Object { namespace: "ops".into(), name: "freeze".into(), fields }), 18);
    let sizes = [(MAX_OBJECTS, MAX_BYTES), (MAX_OBJECTS + 1, 0), (1, MAX_BYTES + 1)];
    assert_eq!(sizes.map(|(objects, bytes)| lookup::check_size(objects, bytes).is_ok()), [true, false, false]);
}
