//! Which files make a set, and how a bad one is refused.

use super::*;
use crate::files::MAX_FILES;
use crate::load::salvage;

fn priority(priority: i32) -> Vec<u8> {
    patching("plan", json!({"priority": priority}))
}

#[test]
fn a_module_that_is_no_policy_is_refused_with_advice() {
    let bare = |rest: &str| wat::parse_str(format!("(module {rest})")).unwrap();
    let of_abi = |rest: &str| bare(&format!(r#"{rest} (@custom "ebbtide-abi" "1")"#));
    let cases = [
        (Vec::new(), "is not a WASM module"),
        (priority(1)[..40].to_vec(), "is not a valid WASM module"),
        (vec![0x1f, 0x8b, 8, 0], "is not valid gzip"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "is a component"),
        (bare(""), "is `ebbtide_sdk::export!` missing?"),
        (bare(r#"(@custom "ebbtide-abi" "2")"#), "needs ABI 2, and this ebbtide has ABI 1"),
        (of_abi(r#"(import "wasi_snapshot_preview1" "fd_write" (func))"#), "--target wasm32-unknown-unknown"),
        (of_abi(r#"(import "env" "now" (func))"#), "env::now"),
        (of_abi(r#"(memory (export "memory") 1)"#), "at least one of"),
        (of_abi(r#"(func (export "ebbtide_plan"))"#), "takes one i32"),
        (running("plan", "", "(memory 1)"), "multiple memories"),
        (running("validate", "(loop (br 0))", ""), "failed in validate: ran out of fuel"),
    ];
    for (wasm, advice) in cases {
        let error = load(&[("mine.wasm", &wasm)]).unwrap_err();
        assert_eq!(error.problem.file, "mine.wasm");
        says(error, advice);
    }
}

#[test]
fn a_misnamed_file_fails_the_set_and_foreign_files_are_ignored() {
    let wasm = &priority(1)[..];
    says(load(&[("defualt.toml", b"")]).unwrap_err(), "there is no defualt.wasm; did you mean default.toml?");
    says(load(&[("default.wasm", wasm)]).unwrap_err(), "is the bundled policy");
    says(load(&[("a copy.wasm", wasm)]).unwrap_err(), "a policy's name is");
    says(load(&[("a.wasm", wasm), ("a.wasm.gz", wasm)]).unwrap_err(), "is the same policy as a.wasm");

    let foreign = ["README.md", ".#default.toml", "default.toml~", "..data", "._a.wasm"].map(|name| (name, &b"["[..]));
    let chain = load(&foreign).unwrap();
    assert_eq!(chain.policies().count(), 1);
    let named = chain.warnings().map(|warning| warning.split_once(": is ignored").unwrap().0.to_owned());
    assert_eq!(Vec::from_iter(named), ["default.toml~", "README.md"]);
}

#[test]
fn of_many_ignored_files_a_likely_slip_is_named_first() {
    let warnings = |others| {
        let names = (0..others).map(|n| format!("a{n}")).chain(["default.TOML".into()]);
        Vec::from_iter(Chain::from_files(names.map(|name| (name, Vec::new())).collect(), &setup()).unwrap().warnings())
    };
    assert_eq!(warnings(15).len(), 16);
    let many = warnings(18);
    assert!(many[0].starts_with("default.TOML: is ignored"), "{many:?}");
    assert_eq!(many[16..], ["and 3 more files are ignored"]);
}

#[test]
fn a_set_may_hold_its_limit_of_files_but_no_more() {
    let of = |count| Chain::from_files((0..count).map(|n| (format!("p{n}.wasm"), priority(1))).collect(), &setup());
    assert_eq!(of(MAX_FILES).unwrap().policies().count(), MAX_FILES + 1);
    assert_eq!(of(MAX_FILES + 1).unwrap_err().cause, Cause::Size);
}

#[test]
fn a_shadow_stands_in_for_its_namesake_and_changes_nothing_live() {
    let settings = b"[notice.request]\ndrain_timeout = '7m'";
    let files = [("a.wasm", &priority(1)[..]), ("a.shadow.wasm", &priority(2)), ("default.shadow.toml", settings)];
    let chain = load(&files).unwrap();
    let outline = |chain: &Chain| {
        let plan = chain.plan(&drain()).answer;
        format!("{} {}", plan.priority, plan.timeout)
    };

    assert_eq!(outline(&chain), "1 30m");
    let shadows: Vec<_> = chain.shadows().map(|(name, chain)| format!("{name}: {}", outline(&chain))).collect();
    assert_eq!(shadows, ["a: 2 30m", "default: 1 7m"]);
}

#[test]
fn what_is_salvaged_from_a_broken_set_runs_and_the_rest_counts_as_failing() {
    let (chain, errors) =
        salvage(&set(&[("a.wasm", b"junk"), ("b.wasm", &priority(2)), ("default.toml", b"[")]), &setup());

    assert_eq!(errors.iter().map(|error| error.problem.file.as_str()).collect::<Vec<_>>(), ["a.wasm", "default.toml"]);
    assert_eq!(chain.policies().map(|(name, _)| name).collect::<Vec<_>>(), ["default", "b"]);
    let decision = chain.plan(&drain());
    assert_eq!((decision.answer.priority, decision.failure().unwrap().name.as_str()), (2, "a"));
    assert_eq!(chain.admit(&Arrival::of(NoticeKind::Request)).answer.owner, Owner::CannotTell);

    let (chain, errors) = salvage(&set(&[("a.shadow.wasm", b"junk")]), &setup());
    assert_eq!((errors.len(), chain.plan(&drain()).failure()), (1, None));
}

#[test]
fn a_directory_that_cannot_be_read_whole_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    says(Chain::from_dir(&dir.path().join("absent"), &setup()).unwrap_err(), "absent: cannot be read");
    std::fs::create_dir(dir.path().join("a.wasm")).unwrap();
    says(Chain::from_dir(dir.path(), &setup()).unwrap_err(), "a.wasm: cannot be read: not a regular file");
}

#[test]
fn settings_that_would_fail_every_drain_or_match_no_node_are_refused_at_their_line() {
    let refusal = |text: &str| Chain::from_files(set(&[("default.toml", text.as_bytes())]), &setup()).unwrap_err();
    let error = refusal("\n[notice.spot]\nlabels = { team = 'data platform' }");
    assert_eq!(error.problem.line, Some(2));
    says(error, "`data platform` is not a valid value");
    says(refusal("required_tag = ''"), "required_tag: is empty");
}
