//! Runs the target that `FUZZ_TARGET` names under libFuzzer. See `make fuzz`.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<ebbtide_fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let found = ebbtide_fuzz::TARGETS.iter().find(|(known, ..)| *known == name);
    found.expect("FUZZ_TARGET is message, config or answer").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
