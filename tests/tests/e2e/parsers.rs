//! The parsers, on the fuzz targets' seeds, on seeded damage to those, and on the shapes that AWS really sends.

use std::path::PathBuf;
use std::{env, fs};

use ebbtide::internals::{Message, parse_message};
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

/// The text of each file whose name starts so, of ours and of the real ones in `EBBTIDE_CAPTURES`, if that is set.
pub fn samples(prefix: &str) -> Vec<(String, String)> {
    let captures = env::var_os("EBBTIDE_CAPTURES").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folders = captures.into_iter().chain([root().join("tests/fixtures/sparse")]);
    let files = folders.flat_map(|folder| fs::read_dir(folder).unwrap()).map(Result::unwrap);
    let named = files.map(|file| (file.file_name().into_string().unwrap(), file.path()));
    let wanted = named.filter(|(name, _)| name.starts_with(prefix));
    let samples: Vec<_> = wanted.map(|(name, path)| (name, fs::read_to_string(path).unwrap())).collect();
    assert!(!samples.is_empty(), "no sample starts with {prefix}");
    samples
}

#[test]
fn messages_in_the_shapes_that_aws_really_sends_are_read_as_what_they_are() {
    let notices = [("msg-hook", "termination-hook"), ("msg-spot", "spot"), ("msg-health-retirement", "maintenance")];
    for (name, body) in samples("msg-") {
        let expected = notices.iter().find(|(prefix, _)| name.starts_with(prefix)).map(|(_, kind)| *kind);
        match parse_message(&body, "2026-03-10T14:05:09Z".parse().unwrap()) {
            Message::Notices(entries) => {
                let notice = &entries[0].notice;
                assert_eq!((Some(notice.kind.as_str()), entries[0].withdrawn), (expected, false), "{name}");
                assert!(notice.deadline.is_some() || entries[0].token.is_some(), "{name}: {notice:?}");
            }
            other => assert!(expected.is_none() && matches!(other, Message::Other(_)), "{name}: {other:?}"),
        }
    }
}
