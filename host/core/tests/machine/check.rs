//! What a policy's answer must be. Each limit is tried just under and just over.

use ebbtide_core::check::{self, ENTRIES, REASON_BYTES, TEXT_BYTES};

use crate::rig::*;

/// Gives the plan this much of something.
type Filling = fn(&mut Plan, usize);

fn passes(planning: impl FnOnce(&mut Plan)) -> bool {
    let mut plan = Plan::default();
    planning(&mut plan);
    let setup = Setup { actions: Some(vec!["chat".into()]), ..Setup::default() };
    check::plan(&plan, &Drain::caused_by(Spot).with_pod(Pod::named("web")), &setup).is_ok()
}

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

fn keys(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|index| index.to_string())
}

#[test]
fn sizes_and_counts_are_limited() {
    let limits: [(usize, Filling); 15] = [
        (REASON_BYTES, |plan, size| plan.reason = text(size)),
        (REASON_BYTES, |plan, size| how(plan, "web").reason = text(size)),
        (REASON_BYTES, |plan, size| how(plan, "web").warning = text(size)),
        (506, |plan, size| how(plan, "web").serial = Some(text(size))),
        (506, |plan, size| plan.limit(text(size), 1).limit = 1),
        (ENTRIES, |plan, size| keys(size).for_each(|key| plan.limit(key, 1).limit = 1)),
        (ENTRIES, |plan, size| keys(size).for_each(|key| plan.run(key, "chat").retries = 1)),
        (ENTRIES, |plan, size| plan.marks.labels = keys(size).map(|key| (key, text(0))).collect()),
        (ENTRIES, |plan, size| plan.marks.annotations = keys(size).map(|key| (key, text(0))).collect()),
        (ENTRIES, |plan, size| plan.marks.taints = keys(size).map(|key| (key, Taint::default())).collect()),
        (TEXT_BYTES, |plan, size| plan.marks.annotations = [(text(3), text(size - 3))].into()),
        (TEXT_BYTES, |plan, size| plan.run("tell", "chat").params = [(text(3), text(size - 3))].into()),
        (63, |plan, size| plan.marks.labels = [(text(size), text(1))].into()),
        (63, |plan, size| plan.marks.labels = [(text(1), text(size))].into()),
        (253, |plan, size| plan.marks.labels = [(text(size) + "/a", text(1))].into()),
    ];
    for (index, (limit, planning)) in limits.into_iter().enumerate() {
        assert_eq!([limit, limit + 1].map(|size| passes(|plan| planning(plan, size))), [true, false], "case {index}");
    }
    assert_eq!((REASON_BYTES, TEXT_BYTES), (1024, 32_768));
}

#[test]
fn keys_follow_the_rules_of_kubernetes() {
    let good = ["a", "A_b-c.9", "example.com/Name", "a-b.c/d"];
    let bad = ["", "-a", "a-", "a b", "é", "/a", "a/", "a/b/c", "Example.com/a", "a_b/c", "a..b/c"];
    for key in good.into_iter().chain(bad) {
        assert_eq!(passes(|plan| plan.marks.labels = [(key.into(), text(1))].into()), good.contains(&key), "{key}");
    }
}

#[test]
fn a_plan_names_only_what_exists_and_sets_nothing_that_is_the_hosts() {
    let wrong: [PlanChange; 12] = [
        |plan| plan.cause = "other".into(),
        |plan| plan.expire = [("other".into(), at(0))].into(),
        |plan| how(plan, "db").stay = true,
        |plan| how(plan, "web").serial = Some(text(0)),
        |plan| how(plan, "web").serial = Some("a\nb".into()),
        |plan| plan.run("tell", "other").retries = 1,
        |plan| plan.run("tell", "chat").stage = "sometime".into(),
        |plan| plan.hook_result = "maybe".into(),
        |plan| plan.marks.annotations = [("ebbtide.dev/drain".into(), text(1))].into(),
        |plan| plan.marks.taints = [(OUT_OF_SERVICE_TAINT.into(), Taint::default())].into(),
        |plan| plan.marks.taints = [(text(1), Taint::new("a b", TaintEffect::NoSchedule))].into(),
        |plan| plan.marks.taints = [(text(1), Taint::new("", "Sometimes".into()))].into(),
    ];
    for (index, planning) in wrong.into_iter().enumerate() {
        assert!(!passes(planning), "case {index}");
    }
    assert!(passes(|plan| (plan.cause, plan.expire) = ("spot".into(), [("spot".into(), at(0))].into())));
}

#[test]
fn an_admission_has_a_known_owner_and_a_short_reason() {
    let passes = |(owner, size): (&str, _)| {
        check::admission(&Admission { owner: owner.into(), act: true, reason: text(size) }).is_ok()
    };
    assert_eq!([("ours", REASON_BYTES), ("ours", REASON_BYTES + 1), ("mine", 0)].map(passes), [true, false, false]);
}

#[test]
fn memory_look_ups_and_what_is_done_to_one_pod_are_limited() {
    let limits: [(usize, Filling); 6] = [
        (check::MEMORY_BYTES, |plan, size| _ = plan.remember("k", text(size - 1))),
        (REASON_BYTES, |plan, size| _ = plan.hold(text(size))),
        (REASON_BYTES, |plan, size| how(plan, "web").hold = Some(text(size))),
        (1 << 10, |plan, size| _ = how(plan, "web").annotations.insert("k".into(), text(size - 1))),
        (16, |plan, count| plan.lookups.extend(keys(count).map(|name| Query::of("pods").named(name)))),
        (16, |plan, count| plan.lookups.push(keys(count).fold(Query::of("pods"), Query::field))),
    ];
    for (index, (limit, fill)) in limits.into_iter().enumerate() {
        assert_eq!([limit, limit + 1].map(|size| passes(|plan| fill(plan, size))), [true, false], "case {index}");
    }
    let wrong: [PlanChange; 6] = [
        |plan| plan.lookups.push(Query::of("secrets")),
        |plan| plan.lookups.push(Query::of("pods").within("../x")),
        |plan| plan.lookups.push(Query::of("pods").named("a,b=c")),
        |plan| plan.lookups.push(Query::of("pods").labelled("a", "b,c")),
        |plan| _ = plan.before(&Pod::named("stranger"), "chat"),
        |plan| _ = plan.run("chat", "chat").at(Stage::PreEvict),
    ];
    assert_eq!(wrong.map(passes), [false; 6]);
    assert!(passes(|plan| _ = plan.before(&Pod::named("web"), "chat")));
}
