//! How answers are merged and checked, and what follows from a failure.

use ebbtide_core::check::{ENTRIES, REASON_BYTES, TEXT_BYTES};
use proptest::prelude::*;

use super::*;
use crate::chain::{ANSWER_BYTES, apply};
use crate::link::parse_reply;

fn patched(drain: &Drain, patch: Value) -> Result<Plan, String> {
    let Value::Object(patch) = patch else { panic!("a patch is an object") };
    apply(drain, &Plan::default(), patch, &setup()).map(|(plan, _)| plan)
}

#[test]
fn policies_run_in_name_order_after_the_bundled_one_and_a_failing_one_is_skipped() {
    let chain = load(&[
        ("c.wasm", &patching("plan", json!({"priority": 3, "reason": "mine is last"}))),
        ("b.wasm", &patching("plan", json!({"margin": "1h", "pods": {"other/pod": {}}}))),
        ("a.wasm", &patching("plan", json!({"priority": 1, "timeout": "7m"}))),
        ("d.wasm", &patching("plan", json!({"priority": 3}))),
    ]);

    let Decision { answer, authors } = chain.unwrap().plan(&drain());

    assert_eq!((answer.priority, answer.timeout, answer.margin), (3, Duration::minutes(7), Plan::default().margin));
    let parts: Vec<_> = authors.iter().map(|it| (it.name.as_str(), it.changed, it.error.is_some())).collect();
    let (changed, failed, idle) = (|name| (name, true, false), ("b", false, true), ("d", false, false));
    assert_eq!(parts, [changed("default"), changed("a"), failed, changed("c"), idle]);
    assert_eq!(authors[3].reason, "mine is last");
}

#[test]
fn a_failure_in_admit_means_cannot_tell_unless_aws_is_taking_a_node_of_ours() {
    let disowning = patching("admit", json!({"owner": "another", "act": false}));
    let chain = load(&[("a.wasm", &running("admit", "unreachable", "")), ("b.wasm", &disowning)]).unwrap();
    let admit = |arrival: Arrival| {
        let answer = chain.admit(&arrival).answer;
        (answer.owner, answer.act)
    };
    for kind in [NoticeKind::Spot, NoticeKind::TerminationHook] {
        assert_eq!(admit(Arrival::of(kind.clone())), (Owner::Ours, true));
        assert_eq!(admit(Arrival::of(kind).without_node()), (Owner::CannotTell, false));
    }
    assert_eq!(admit(Arrival::of(NoticeKind::Rebalance)), (Owner::CannotTell, false));
}

#[test]
fn a_failure_in_admit_does_not_overrule_a_sound_refusal_of_maintenance() {
    let mut arrival = Arrival::of(NoticeKind::Maintenance);
    arrival.notice.deadline = Some(arrival.now + Duration::hours(14 * 24));
    for (owner, act) in [("another", false), ("ours", false), ("ours", true)] {
        let sound = patching("admit", json!({"owner": owner, "act": act}));
        let chain = load(&[("a.wasm", &running("admit", "unreachable", "")), ("b.wasm", &sound)]).unwrap();
        let answer = chain.admit(&arrival).answer;
        assert_eq!((answer.owner, answer.act), (if act { Owner::Ours } else { Owner::CannotTell }, act), "{owner}");
    }
}

#[test]
fn an_unknown_owner_is_a_failure() {
    let chain = load(&[("mine.wasm", &patching("admit", json!({"owner": "mine"})))]).unwrap();
    says(
        chain.admit(&Arrival::of(NoticeKind::Spot)).failure().unwrap().error.as_ref().unwrap(),
        "`mine` is not a word",
    );
}

#[test]
fn a_wrong_plan_is_refused_with_its_cause() {
    let marks = |kind: &str, key: &str, value: Value| json!({"marks": {kind: {key: value}}});
    let cases = [
        (json!({"timeuot": "1m"}), "unknown field `timeuot`"),
        (json!({"pods": {"shop/web": {"waves": 1}}}), "pods.shop/web.waves: unknown field"),
        (json!({"timeout": 60}), "timeout: expected a duration"),
        (json!({"priority": 1e3}), "priority: expected i32"),
        (json!({"marks": []}), "marks: expected a table"),
        (json!({"onTimeout": "panic"}), "`panic` is not a word"),
        (json!({"hookResult": "CONTINUE"}), "`CONTINUE` is not a word"),
        (json!({"hookResultOnFailure": ""}), "is not a word"),
        (json!({"deleteNode": "now"}), "`now` is not a word"),
        (json!({"pods": {"kube-system/etcd": {}}}), "pod `kube-system/etcd` is not on this node"),
        (json!({"cause": "other"}), "no notice `other`"),
        (json!({"expire": {"other": "2026-03-10T14:05:00Z"}}), "no notice `other`"),
        (json!({"runs": {"a": {"action": "shell"}}}), "does not define"),
        (json!({"runs": {"a": {"action": "mute", "stage": "soon"}}}), "`soon` is not a word"),
        (json!({"runs": {"a": {"action": "mute", "onFailure": "weep"}}}), "`weep` is not a word"),
        (json!({"groups": {"a\n": {"limit": 1}}}), "unprintable"),
        (marks("labels", "two words", "a".into()), "not a valid key"),
        (marks("labels", "Example.com/a", "a".into()), "not a valid key"),
        (marks("annotations", "a/b/c", "a".into()), "not a valid key"),
        (marks("labels", "a", "a/b".into()), "not a valid value"),
        (marks("labels", "a", "a".repeat(64).into()), "not a valid value"),
        (marks("annotations", "ebbtide.dev/drain", "true".into()), "not a plan's to set"),
        (marks("taints", "a", json!({"effect": "NoExcuse"})), "`NoExcuse` is not a word"),
        (marks("taints", "node.kubernetes.io/out-of-service", json!({})), "only `outOfService`"),
    ];
    for (patch, cause) in cases {
        says(patched(&drain(), patch).unwrap_err(), cause);
    }
    let sound =
        json!({"labels": {"a-1.example.com/B_c.d": "a".repeat(63), "e": ""}, "annotations": {"f": "any / text"}});
    assert_eq!(patched(&drain(), json!({"marks": sound})).unwrap().marks.labels.len(), 2);
}

#[test]
fn a_plan_may_fill_each_limit_but_not_pass_it() {
    fn entries(count: usize, value: Value) -> Value {
        (0..count).map(|number| (format!("k{number}"), value.clone())).collect()
    }
    type Sized = fn(usize) -> Value;
    let limits: [(usize, Sized); 6] = [
        (REASON_BYTES, |size| json!({"reason": "a".repeat(size)})),
        (ENTRIES, |size| json!({"groups": entries(size, json!({}))})),
        (ENTRIES, |size| json!({"runs": entries(size, json!({"action": "mute"}))})),
        (ENTRIES, |size| json!({"marks": {"labels": entries(size, json!(""))}})),
        (TEXT_BYTES, |size| json!({"marks": {"annotations": {"a": "b".repeat(size - 1)}}})),
        (TEXT_BYTES, |size| json!({"runs": {"r": {"action": "mute", "params": {"a": "b".repeat(size - 1)}}}})),
    ];
    for (limit, patch) in limits {
        patched(&drain(), patch(limit)).unwrap();
        says(patched(&drain(), patch(limit + 1)).unwrap_err(), &format!("over {limit}"));
    }

    let padded = |size: usize| json!({"replacement": {"group": "a".repeat(size)}});
    let room = ANSWER_BYTES - json!(patched(&drain(), padded(0)).unwrap()).to_string().len();
    patched(&drain(), padded(room)).unwrap();
    says(patched(&drain(), padded(room + 1)).unwrap_err(), "over the limit");
}

#[test]
fn differences_name_each_changed_field_and_skip_reasons() {
    let new = json!({"reason": "why", "timeout": "1m", "pods": {"shop/web": {"wave": 5, "reason": "why"}}});
    let found = differences(&Plan::default(), &patched(&drain(), new).unwrap());
    assert_eq!(found, ["pods.shop/web.wave: unset -> 5", r#"timeout: "30m" -> "1m""#]);
}

fn one_of(words: &'static str) -> impl Strategy<Value = String> {
    proptest::sample::select(words.split(' ').map(String::from).collect::<Vec<_>>())
}

/// Patches made of the plan's own vocabulary, so that many get past the first check.
fn patches() -> impl Strategy<Value = Value> {
    const KEYS: &str = "pods shop/web other/pod wave grace stay marks labels taints effect runs action mute timeout \
                        startAt priority reason cause groups limit evict onTimeout";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(|number| (number >> (number & 63)).into()),
        any::<f64>().prop_map(Value::from),
        one_of("90s 99999999999999999999h 500000000y mute fail 9999-12-31T23:59:60Z NoExecute").prop_map(Value::from),
        any::<String>().prop_map(Value::from),
    ];
    let object = |value| proptest::collection::btree_map(one_of(KEYS), value, 0..3).prop_map(|map| json!(map));
    object(leaf.prop_recursive(3, 12, 2, object).boxed())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_accepted_plan_names_only_what_it_may_and_survives_being_stored(patch in patches()) {
        if let Ok(plan) = patched(&drain(), patch) {
            prop_assert!(plan.pods.keys().all(|key| key == "shop/web"));
            prop_assert!(plan.runs.values().all(|run| run.action == "mute"));
            prop_assert_eq!(serde_json::from_value::<Plan>(json!(plan)).unwrap(), plan);
        }
    }

    #[test]
    fn a_damaged_reply_is_a_patch_or_a_printable_failure(patch in patches(), at: prop::sample::Index, byte: u8) {
        let mut reply = json!({"patch": patch}).to_string().into_bytes();
        *at.get_mut(&mut reply) = byte;
        match parse_reply(&reply) {
            Ok(patch) => prop_assert_eq!(serde_json::from_slice::<Value>(&reply).unwrap(), json!({"patch": patch})),
            Err(failure) => prop_assert!(!failure.to_string().contains(char::is_control)),
        }
    }

    #[test]
    fn the_sdks_patch_turns_any_plan_into_the_one_that_the_policy_made(before in patches(), after in patches()) {
        struct Overwrite;
        impl Policy for Overwrite {
            type Settings = Plan;
            fn plan(wanted: &Plan, _: &Drain, plan: &mut Plan) {
                *plan = wanted.clone();
            }
        }
        let [before, after] = [before, after].map(|patch| patched(&drain(), patch).unwrap_or_default());
        let request = json!({"settings": after, "input": drain(), "answer": before}).to_string();
        let Ok(Value::Object(patch)) = abi::plan::<Overwrite>(&request) else { panic!("there is no patch") };
        prop_assert_eq!(patch.is_empty(), before == after);
        prop_assert_eq!(apply(&drain(), &before, patch, &setup()).unwrap().0, after);
    }
}
