//! `ebbtide policy`.

use std::fs;
use std::process::Command;

use ebbtide_sandbox::Chain;
use ebbtide_sdk::{Drain, NoticeKind, Setup};
use k8s_openapi::api::core::v1::ConfigMap;
use tempfile::TempDir;

/// A working directory for commands.
struct Desk(TempDir);

impl Desk {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, bytes)| desk.write(name, bytes));
        desk
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// Runs `ebbtide policy ARGS`, checks whether it succeeded, and returns standard output and standard error.
    #[track_caller]
    fn run(&self, args: &str, succeeds: bool) -> (String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ebbtide"));
        let output = command.current_dir(self.0.path()).arg("policy").args(args.split(' ')).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.success(), succeeds, "{args}: {stdout}{stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    fn refuses(&self, args: &str, cause: &str) {
        let (stdout, stderr) = self.run(args, false);
        assert!(stdout.is_empty() && stderr.contains(cause), "{args}: {stdout}{stderr}");
    }
}

/// The policy that the ABI's page shows, with one piece of its text replaced.
fn documented(from: &str, to: &str) -> Vec<u8> {
    let page = include_str!("../../../docs/reference/policies.md");
    let text = page.split("```wat").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    wat::parse_str(text.replace(from, to)).unwrap()
}

/// That policy, with this many bytes that gzip cannot shrink.
fn padded(bytes: usize) -> Vec<u8> {
    let noise: String = (0..bytes).map(|_| format!("\\{:02x}", fastrand::u8(..))).collect();
    documented("(module", &format!(r#"(module (@custom "padding" "{noise}")"#))
}

#[test]
fn new_refuses_a_bad_name_and_overwrites_nothing() {
    let desk = Desk::with(&[]);
    desk.refuses("new Mine", "cannot name a policy");
    desk.refuses("new default", "is taken");
    assert!(desk.run("new team/my-policy", true).0.contains("my_policy.wasm policies/my-policy.wasm"));

    desk.write("team/my-policy/src/lib.rs", b"// mine");
    desk.refuses("new team/my-policy", "already exists");
    assert_eq!(fs::read(desk.0.path().join("team/my-policy/src/lib.rs")).unwrap(), b"// mine");
}

#[test]
fn check_finds_bad_settings_unknown_actions_and_policies_that_fail_only_when_asked() {
    let desk = Desk::with(&[
        ("good.wasm", &padded(0)),
        ("traps.wasm", &documented("(call $reply", "unreachable (call $reply")),
        ("other.cfg", b"\n= 1"),
        ("default.toml", b"[run.quiet]\naction = 'mute'\nstage = 'done'"),
        ("config.cfg", b"cluster = 'prod'"),
    ]);
    assert!(desk.run("check good.wasm", true).0.ends_with("  good\n"));
    desk.refuses("check good.wasm --settings other.cfg", "other.cfg:2: ");
    desk.refuses("check traps.wasm", "policy traps fails in plan");
    desk.refuses("check absent.wasm", "cannot read absent.wasm");
    desk.run("check default.toml", true);
    desk.refuses("check default.toml --config config.cfg", "default.toml:2: run.quiet.action");
}

#[test]
fn a_configmap_loads_as_its_directory_does_and_says_when_it_is_large() {
    let desk = Desk::with(&[]);
    desk.refuses("configmap .", "holds no NAME.wasm");

    desk.write("default.toml", "\u{feff}  # a: \"b\" \r\ndelete_node = 'never'\r\n\r\n".as_bytes());
    desk.write("a.wasm", &padded(190_000));
    let (yaml, warning) = desk.run("configmap . -n tools", true);
    assert_eq!(warning, "");
    let ConfigMap { metadata, data, binary_data, .. } = serde_saphyr::from_str(&yaml).unwrap();
    assert_eq!((metadata.name.as_deref(), metadata.namespace.as_deref()), (Some("ebbtide-policies"), Some("tools")));
    let text = data.unwrap().into_iter().map(|(name, text)| (name, text.into_bytes()));
    let files = text.chain(binary_data.unwrap().into_iter().map(|(name, bytes)| (name, bytes.0))).collect();
    let [shipped, original] =
        [Chain::from_files(files, &Setup::default()), Chain::from_dir(desk.0.path(), &Setup::default())];
    assert!(shipped.unwrap().policies().eq(original.unwrap().policies()));

    desk.write("b.wasm", &padded(10_000));
    assert!(desk.run("configmap .", true).1.contains("--server-side"));
    desk.write("b.wasm", &padded(860_000));
    desk.refuses("configmap .", "too large");
}

#[test]
fn replay_shows_what_would_change_and_gets_past_a_torn_line() {
    let desk = Desk::with(&[("mine.wasm", &padded(0))]);
    let input = Drain::caused_by(NoticeKind::Request);
    let answer = Chain::bundled(&Setup::default()).unwrap().plan(&input).answer;
    let before = answer.priority;
    let record = serde_json::json!({"call": "plan", "input": input, "answer": answer});
    desk.write("log", format!("{{\"call\":\"pl\n{record}\n").as_bytes());

    let (report, warning) = desk.run("replay log --policies .", true);

    let expected = format!(
        "1 of 1 drains would change\n  node-a (i-0123456789abcdef0): priority; in 1 of 1 decisions\n\n\
         line 2: plan for i-0123456789abcdef0 at 2026-03-10T14:05:00.000Z\n  priority: {before} -> 7\n\
         1 of 1 decisions would change; unreadable lines: 1\n"
    );
    assert_eq!(report, expected);
    assert!(warning.contains("log:1: is not a decision"), "{warning}");
}
