//! The seeded simulation's quick set. `make soak` and `make soak-growth` run the same at length.

use std::collections::BTreeMap;
use std::path::Path;

use ebbtide_sim::Scenario;
use ebbtide_soak::checks::Check;
use ebbtide_soak::{self as soak, growth};
use ebbtide_text::toml_file::TomlFile;

/// The scenarios of a folder, by their names.
fn scenarios(folder: &str) -> BTreeMap<String, Scenario> {
    let read = |path: &Path| {
        let file = TomlFile::from_bytes(&path.display().to_string(), &std::fs::read(path).unwrap()).unwrap();
        (path.file_stem().unwrap().display().to_string(), Scenario::from_file(&file).unwrap())
    };
    let entries = Path::new(folder).read_dir().unwrap();
    entries.map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn every_guarantee_is_tried_and_holds_in_a_fixed_set_of_random_worlds() {
    let tally = soak::run(0..1_000, 1);

    if let Some(seed) = tally.violations.keys().next() {
        panic!("{}", soak::explain(*seed));
    }
    println!("{tally}");
    assert_eq!(tally.never(), [""; 0], "no seed gets this far, so all would pass if it were broken");
}

/// Rare races are kept as scenarios, since a seed means another world once the generator changes.
#[test]
fn every_guarantee_holds_in_the_saved_regressions() {
    let saved = scenarios("regressions");

    assert!(!saved.is_empty());
    let failed = saved.iter().filter_map(|(name, it)| Some(format!("{name}:\n{}", soak::replay(it).err()?.timeline)));
    let failed = Vec::from_iter(failed);
    assert!(failed.is_empty(), "{}", failed.join("\n\n"));
}

#[test]
fn the_manual_explains_every_invariant() {
    let manual = include_str!("../../../docs/contributing/testing.md");

    let names = Check::ALL.iter().filter_map(|check| check.name().split('/').next());

    assert_eq!(Vec::from_iter(names.filter(|name| !manual.contains(&format!("`{name}`")))), [""; 0]);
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
