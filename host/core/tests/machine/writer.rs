//! When the status is written.

use crate::rig::*;

/// A drain whose message changes at this time, and which then has nothing else to write.
fn progressing(time: f64) -> Rig {
    let mut rig = Rig::new(Request).pod(Pod::named("db")).with(|rig| rig.stop_time = secs(25));
    rig.on(at(time), |rig| drop(rig.pods.remove("uid-of-db")));
    rig
}

fn later_writes(rig: &Rig) -> Vec<f64> {
    rig.times("store").into_iter().filter(|time| *time > 0.0).collect()
}

#[test]
fn mere_progress_is_written_two_seconds_after_the_last_write_and_a_phase_at_once() {
    // The last says that the account has been given.
    assert_eq!(later_writes(progressing(3.0).run_to(100)), [2.0, 4.0, 25.0, 27.0]);
    assert_eq!(later_writes(progressing(9.0).run_to(100)), [2.0, 9.0, 25.0, 27.0]);
}

#[test]
fn many_drains_write_progress_less_often() {
    let mut rig = progressing(3.0);
    let mut others = Vec::from_iter((1..40).map(|index| progressing(3.0).beside(&rig, &format!("i-{index}"))));
    run_together(&mut Vec::from_iter(others.iter_mut().chain([&mut rig])), 20);
    assert_eq!(later_writes(&rig), [6.0]);
}

#[test]
fn a_write_that_fails_is_repeated_without_waiting_for_the_interval() {
    let mut rig = Rig::new(Request).answering("store", failed());
    assert_eq!(rig.run_to(1).times("store"), [0.0, 0.2, 0.6]);
}

#[test]
fn a_mark_is_not_made_on_a_record_that_a_lost_write_may_have_replaced() {
    let labelling = |plan: &mut Plan| drop(plan.marks.labels.insert("leaving".into(), "true".into()));
    let mut rig = Rig::new(Request).blocked("web").plan(labelling);
    rig.run_to(10).reload(|_| {});
    rig.script("store", 0, Some(failed()));
    rig.run_to(20).reload(labelling);
    assert_eq!(rig.run_to(30).times("mark +leaving"), NEVER);
    rig.script("store", 0, None);
    assert_eq!(rig.run_to(50).times("mark +leaving").len(), 1);
}
