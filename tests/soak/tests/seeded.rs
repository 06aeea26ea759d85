//! The seeded simulation's quick set. `make soak` and `make soak-growth` run the same at length.

use ebbtide_soak::{self as soak, growth};

#[test]
fn every_guarantee_holds_in_a_fixed_set_of_random_worlds() {
    let tally = soak::run(0..1_000, 1);

    if let Some(seed) = tally.violations.keys().next() {
        panic!("{}", soak::explain(*seed));
    }
    // Worlds in which little happens would pass as well.
    let wanted = "BudgetBypassed DrainCancelled DrainFailed DrainScheduled HookAnswered Kubernetes Leader NodeDeleted \
        PodStuck PolicyFailed Restored Setback TerminationRequested";
    for reason in wanted.split(' ') {
        assert!(tally.reasons.contains_key(reason), "no seed has {reason}: {:?}", tally.reasons);
    }
}

#[test]
fn every_guarantee_holds_in_seeds_with_rare_races() {
    // A failed termination, a cancel that crosses a deregistration, a pod ahead of the cordon, failing cordons, an undoing
    // that outlasts its round, a deadline after the Node has gone, and a turn that another drain moves in on.
    for seed in [1_005, 1_319, 1_557, 1_674, 20_843, 266_799, 268_747, 608_899] {
        assert!(soak::run(seed..seed + 1, 1).violations.is_empty(), "{}", soak::explain(seed));
    }
}

#[test]
fn a_seed_always_gives_the_same_timeline() {
    let timeline = soak::explain(7);

    assert!(timeline.contains("[[notice]]") && timeline.contains("-> Store") && timeline.contains("FIRST_SEED=7"));
    assert_eq!(timeline, soak::explain(7));
    assert_ne!(timeline.replace('7', ""), soak::explain(8).replace('8', ""));
}

#[test]
fn drains_and_machines_stay_flat_over_many_terminations() {
    let (early, late) = growth::run(2 * growth::WARM_UP);

    assert_eq!(early.drains, 5);
    assert!(late.drains > 0 && late.is_flat_after(&early), "{early:?}, then {late:?}");
}
