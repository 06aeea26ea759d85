//! An operator's word about one drain.

use crate::rig::*;

fn let_go(round: u32, pod: Option<&str>, run: Option<&str>) -> LetGo {
    LetGo { by: "ana".into(), round, pod: pod.map(String::from), run: run.map(String::from) }
}

#[test]
fn an_extension_counts_once_in_its_own_round_and_never_moves_the_deadline_of_aws() {
    for (kind, round, ends) in [(Request, 1, 160.0), (Request, 2, 100.0), (Spot, 1, 120.0)] {
        let mut rig = Rig::new(kind).blocked("web").plan(|plan| plan.timeout = secs(100));
        rig.run_to(10).spec.extend.insert("a".into(), Extension { by: "ana".into(), round, time: secs(60) });
        rig.run_to(10).crash();
        assert_eq!(rig.run_to(500).finished(), Some(ends));
        assert_eq!(
            rig.said(Reason::DrainExtended),
            Vec::from_iter((round == 1).then_some("ana gave the drain 1m more"))
        );
    }
}

#[test]
fn only_the_pod_that_is_let_go_passes_its_wave_and_its_budget() {
    for (round, deleted) in [(1, vec!["delete db"]), (2, vec![])] {
        let mut rig = Rig::new(Request).pod(Pod::named("db")).blocked("web").blocked("db");
        rig.reload(|plan| how(plan, "db").wave = LAST);
        rig.run_to(10).spec.let_go.insert("a".into(), let_go(round, Some("default/db"), None));
        assert_eq!(rig.run_to(20).order(&["delete"]), deleted);
        assert_eq!(rig.said(Reason::LetGo), Vec::from_iter((round == 1).then_some("ana let pod default/db go")));
        assert!(rig.said(Reason::BudgetBypassed).iter().all(|said| said.contains("as it is let go")));
    }
}

#[test]
fn a_pod_that_is_let_go_is_waited_for_only_until_its_grace_is_over() {
    let mut rig = Rig::new(Request).with(|rig| rig.stop_time = secs(1000));
    rig.run_to(10).spec.let_go.insert("a".into(), let_go(1, Some("default/web"), None));
    assert_eq!(rig.run_to(100).finished(), Some(30.0));
}

#[test]
fn only_the_run_that_is_let_go_stops_holding_the_drain() {
    for (name, evicted) in [("gate", Some(10.0)), ("other", None)] {
        let mut rig = Rig::new(Request).slow("run", 500).plan(|plan| plan.run("gate", "job").blocking = true);
        rig.run_to(10).spec.let_go.insert("a".into(), let_go(1, None, Some(name)));
        assert_eq!(rig.run_to(100).first("evict"), evicted);
        assert_eq!(rig.said(Reason::LetGo), [format!("ana let run {name} go")]);
    }
}
