//! The fuzz targets' rules, over their seeds and over seeded damage to those.

use std::fs;

use ebbtide_tests::root;

/// Of each seed. `make fuzz` goes much further.
const MUTANTS: usize = 200;

#[test]
fn damaged_messages_configs_and_answers_are_read_or_refused_in_plain_words() {
    for (name, target, seeds) in ebbtide_fuzz::TARGETS {
        let files = fs::read_dir(root().join("tests").join(seeds)).unwrap();
        let seeds: Vec<Vec<u8>> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
        assert!(seeds.iter().any(|seed| target(seed)), "{name} accepts none of its seeds");
        let mut refused = 0;
        for seed in &seeds {
            let mut random = fastrand::Rng::with_seed(seed.len() as u64);
            for _ in 0..MUTANTS {
                let (mut mutant, at, from) = (seed.clone(), random.usize(..seed.len()), random.usize(..seed.len()));
                match random.u8(..3) {
                    0 => mutant[at] = random.u8(..),
                    1 => drop(mutant.drain(at..seed.len().min(at + 8))),
                    _ => drop(mutant.splice(at..at, seed[from..].iter().take(24).copied())),
                }
                refused += usize::from(!target(&mutant));
            }
        }
        assert!(refused > 0, "{name} refuses nothing");
    }
}
