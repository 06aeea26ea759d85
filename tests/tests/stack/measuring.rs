//! The command lines of `bench` and `harm`.

use std::process::Command;

#[test]
fn a_choice_in_which_nobody_would_run_is_refused_and_writes_no_report() {
    let (bench, harm) = (env!("CARGO_BIN_EXE_bench"), env!("CARGO_BIN_EXE_harm"));
    let cases: [(_, &[_], _); 4] = [
        (bench, &["--who", "floor", "--only", "roll"], "none of --who takes part"),
        (harm, &["--who", "none,script", "--cause", "spot"], "none of --who takes part"),
        (bench, &["--who", "ebtide"], "no contender is called ebtide: choose from"),
        (harm, &["--who", "ebtide"], "no contender is called ebtide: choose from"),
    ];
    for (program, args, cause) in cases {
        let out = tempfile::tempdir().unwrap();

        let output = Command::new(program).args(args).arg("--out").arg(out.path()).output().unwrap();

        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{args:?}: {said}");
        assert!(!out.path().join("report.md").exists(), "{args:?}");
    }
}
