//! The seeded simulation's quick set. `make soak` and `make soak-growth` run the same at length.

use ebbtide_sim::Scenario;
use ebbtide_soak::{self as soak, growth};
use ebbtide_text::toml_file::TomlFile;

#[test]
fn every_guarantee_holds_in_a_fixed_set_of_random_worlds() {
    let tally = soak::run(0..1_000, 1);

    if let Some(seed) = tally.violations.keys().next() {
        panic!("{}", soak::explain(*seed));
    }
    // Worlds in which little happens would pass as well.
    let wanted = "ActionFailed ActionSucceeded BudgetBypassed DrainCancelled DrainFailed DrainHeld DrainResumed \
        DrainScheduled HookAnswered Kubernetes Leader NodeDeleted PodStuck PolicyFailed Restored Setback TerminationRequested";
    for reason in wanted.split(' ') {
        assert!(tally.reasons.contains_key(reason), "no seed has {reason}: {:?}", tally.reasons);
    }
}

/// Rare races are kept as scenarios, since a seed means another world once the generator changes.
#[test]
fn every_guarantee_holds_in_the_saved_regressions() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("regressions");
    let paths = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));

    assert!(!paths.is_empty());
    for path in paths {
        let file = TomlFile::from_bytes(&path.display().to_string(), &std::fs::read(&path).unwrap()).unwrap();
        if let Err(timeline) = soak::replay(&Scenario::from_file(&file).unwrap()) {
            panic!("{}:\n{timeline}", path.display());
        }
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
