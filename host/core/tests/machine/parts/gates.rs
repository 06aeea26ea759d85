//! One table for each gate. A row is a rig, and what the pod `shop-0` waits for 3 s into its drain.

use crate::rig::*;

const GOES: &str = "";

#[track_caller]
fn table<const N: usize>(rows: [(Rig, &str); N]) {
    for (row, (mut rig, expected)) in rows.into_iter().enumerate() {
        let found = rig.run_to(3).waits_for("shop-0").map(|(reason, message)| format!("{reason}: {message}"));
        assert_eq!(found.unwrap_or_default(), expected, "row {row}");
        assert_eq!(
            rig.first("evict shop-0").is_some(),
            expected == GOES || expected.starts_with("Refused"),
            "row {row}"
        );
    }
}

/// The pod `shop-0` has two siblings elsewhere, and `job` beside it.
fn shop(planning: impl Fn(&mut Plan) + 'static) -> Rig {
    Rig::new(Request).replicas(1).elsewhere(2, true).pod(Pod::named("job")).plan(planning)
}

fn planned(planning: fn(&mut PodPlan)) -> Rig {
    shop(move |plan| planning(how(plan, "shop-0")))
}

#[test]
fn held() {
    table([(planned(|how| _ = how.hold("a backup runs")), "Held: held: a backup runs"), (planned(|_| {}), GOES)]);
}

#[test]
fn node() {
    table([
        (shop(|plan| plan.evict_after = secs(4)), "Node: its node is not ready to be emptied yet"),
        (shop(|plan| plan.evict_after = secs(3)), GOES),
    ]);
}

#[test]
fn planned_for() {
    let mut changed = planned(|how| how.wait = secs(2));
    changed.on(at(1), |rig| {
        rig.script("plan", 9, None);
        let pod = rig.pods.values().find(|pod| pod.name == "shop-0").unwrap().whole();
        rig.put_pod(pod.with_label("role", "primary"));
    });
    table([(changed, "Plan: the policies have yet to plan for it"), (planned(|how| how.wait = secs(2)), GOES)]);
}

#[test]
fn wave() {
    table([
        (planned(|how| _ = how.wave(LAST)), "Wave: an earlier wave is still leaving"),
        (planned(|how| _ = how.wave(FIRST)), GOES),
    ]);
}

#[test]
fn finishing() {
    table([
        (planned(|how| how.wait = secs(4)), "Finishing: it is given time to finish"),
        (planned(|how| how.wait = secs(3)), GOES),
    ]);
}

#[test]
fn serial() {
    let after = |group: &'static str| {
        shop(move |plan| {
            how(plan, "job").one_at_a_time_in(group);
            how(plan, "shop-0").one_at_a_time_in("db");
        })
    };
    table([(after("db"), "Serial: another pod of the group db is leaving"), (after("batch"), GOES)]);
}

#[test]
fn annotated() {
    let annotating = |takes| planned(|how| _ = how.annotate("step-down", "now")).slow("annotate", takes);
    table([(annotating(4), "Annotations: it is being annotated"), (annotating(2), GOES)]);
}

#[test]
fn restored() {
    let restoring = |takes| {
        let mut rig = planned(|_| {}).relabelling().slow("relabel", takes);
        let uid = Pod::named("shop-0").uid;
        rig.stored.changes.relabelled.insert(uid, Relabelled { name: "shop-0".into(), ..Relabelled::default() });
        rig
    };
    table([(restoring(4), "Restoring: its labels are being put back"), (restoring(2), GOES)]);
}

#[test]
fn recorded() {
    let unstored = |kind| {
        let mut rig = planned(|how| how.paced = true).controlled_by(kind, &[]);
        rig.cluster.workload_lookup = Lookup::Loading;
        rig.on(at(1), |rig| (rig.script("store", 9, None), rig.cluster.workload_lookup = Lookup::Loaded(())).1);
        rig
    };
    let failing = || planned(|_| {}).with(|rig| rig.node().cordoned = true).answering("store", failed());
    const RECORD: &str = "Record: its workload is being put on record";
    table([
        (failing(), RECORD),
        // A pod that is not Ready costs nothing.
        (
            failing()
                .pod(Pod { ready: false, ..Pod::named("shop-0").with_controller("Deployment", "shop") })
                .workload(|it| it.members.clear()),
            GOES,
        ),
        // Only its pods say how large it was.
        (unstored("StrimziPodSet"), RECORD),
        (unstored("Deployment"), GOES),
    ]);
}

#[test]
fn successor() {
    let replacing = || planned(|how| how.replace_first().paced = true).relabelling().slow("unlabel", 9);
    table([
        (replacing(), "Successor: its successor is being started"),
        (replacing().workload(|it| it.max_unavailable = 1), GOES),
        (replacing().workload(|it| it.max_surge = 0), GOES),
        (
            replacing().plan(|plan| {
                (how(plan, "shop-0").replace_first().paced, plan.workload_timeout) = (true, Duration::ZERO)
            }),
            GOES,
        ),
        (
            replacing().with(|rig| rig.cluster.network_policy_lookup = Lookup::Loading),
            "Loading: its network policies have not been read yet",
        ),
        (replacing().with(|rig| rig.cluster.network_policy_lookup = Lookup::Denied), GOES),
    ]);
}

#[test]
fn workload() {
    let paced = || planned(|how| how.paced = true);
    let alone = || paced().workload(|it| it.members.retain(|_, it| it.node == "node"));
    table([
        (paced(), GOES),
        (alone(), "Workload: default/shop: it has no successor yet"),
        (alone().with(|rig| rig.add_member("new", false)), "Workload: default/shop: its successor is not Ready yet"),
        (alone().plan(|_| {}), GOES),
        (alone().plan(|plan| (how(plan, "shop-0").paced, plan.workload_timeout) = (true, Duration::ZERO)), GOES),
        (
            paced().with(|rig| rig.cluster.workload_lookup = Lookup::Loading),
            "Loading: its workload's pods have not been read yet",
        ),
    ]);
}

#[test]
fn node_traffic() {
    let behind = |wait: u32, ports: &[u16]| {
        shop(move |plan| plan.load_balancers.local_wait = secs(wait)).target("front").service(&["app"], ports)
    };
    table([
        (behind(4, &[80]), "LocalTraffic: load balancers may still send to it through this node"),
        (behind(3, &[80]), GOES),
        (behind(4, &[]), GOES),
    ]);
}

#[test]
fn services() {
    let withdrawing = |span: u32| {
        shop(move |plan| _ = how(plan, "shop-0").traffic_first(secs(span))).relabelling().service(&["app"], &[])
    };
    table([
        (withdrawing(4), "Traffic: it is leaving its Services first"),
        (withdrawing(3), GOES),
        (withdrawing(3).slow("dry-run", 9), "InServices: it is about to leave its Services"),
    ]);
}

#[test]
fn shared_budget() {
    let beside = |one_budget| {
        let mut rig = Rig::new(Request).replicas(2).elsewhere(2, true).relabelling().service(&["app"], &[]);
        rig.cluster.budgets = [("shop-0".into(), 1), ("shop-1".into(), 1)].into();
        rig.cluster.one_budget = one_budget;
        rig.plan(|plan| (how(plan, "shop-0").wait, how(plan, "shop-1").traffic_first) = (secs(1), secs(20)))
    };
    table([(beside(true), "Budget: another pod of the budget one-budget is leaving"), (beside(false), GOES)]);
}

#[test]
fn prepared() {
    let calling = |takes| shop(|plan| _ = plan.before(&Pod::named("shop-0"), "save")).slow("run", takes);
    table([(calling(4), "Action: run save/pre-evict/default/shop-0 is under way"), (calling(2), GOES)]);
}

#[test]
fn room() {
    let behind =
        |count: u32| (0..count).fold(planned(|_| {}), |rig, it| rig.pod(Pod::named(&it.to_string()))).slow("evict", 9);
    table([(behind(799), "Evictions: other evictions are under way"), (behind(798), GOES)]);
}

#[test]
fn past_the_gates_its_budget_may_still_refuse() {
    table([(planned(|_| {}).blocked("shop-0"), "Refused: its budget allows nothing")]);
}
