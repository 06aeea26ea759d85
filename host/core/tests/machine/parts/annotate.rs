use crate::rig::*;

fn note(value: &str) -> Map {
    [("note".into(), value.into())].into()
}

fn annotating() -> Rig {
    let pod = Pod { annotations: note("old"), ..Pod::named("web") };
    Rig::new(Request).pod(pod).plan(|plan| how(plan, "web").annotations = note("new"))
}

fn changes(rig: &Rig) -> Vec<(Map, Map)> {
    let change = |effect: &Effect| match effect {
        Effect::Annotate { from, to, .. } => (from.clone(), to.clone()),
        _ => unreachable!(),
    };
    rig.effects("annotate").into_iter().map(change).collect()
}

#[test]
fn a_pod_is_annotated_once_that_is_on_record_and_before_it_goes() {
    let mut rig = annotating().slow("annotate", 4);
    assert_eq!(rig.run_to(1).stored.changes.annotated.len(), 1);
    assert_eq!((rig.run_to(100).times("evict"), changes(&rig)), (vec![4.0], vec![(note("old"), note("new"))]));
}

#[test]
fn one_that_cannot_be_annotated_goes_only_in_haste() {
    for outcome in [refused(), failed()] {
        let mut rig = annotating().answering("annotate", outcome);
        assert_eq!(rig.run_to(500).first("evict"), None);
        rig.notify(Spot);
        assert_eq!(rig.run_to(700).times("evict"), [580.0]);
    }
}

#[test]
fn any_leader_puts_the_old_value_back_on_cancellation() {
    let mut rig = annotating().blocked("web");
    rig.run_to(10).crash();
    rig.spec.cancel = true;
    assert_eq!(
        (rig.run_to(20).stored.changes.annotated.len(), changes(&rig).pop()),
        (0, Some((note("new"), note("old"))))
    );
}
