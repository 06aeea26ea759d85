//! What must hold for any input to the parsers that face the outside.

use ebbtide::internals::{Config, Message, is_instance_id, parse_message};
use ebbtide_core::record::Entry;
use ebbtide_sdk::{Drain, Plan, Pod, Setup, Time};
use ebbtide_text::toml_file::TomlFile;
use serde_json::json;

/// Says whether the input was accepted, and panics if a rule is broken.
pub type Target = fn(&[u8]) -> bool;

/// Each target's name, and its seeds' folder under `tests/`.
pub const TARGETS: [(&str, Target, &str); 3] = [
    ("message", queue_message, "fixtures/events"),
    ("config", config, "fuzz/seeds/config"),
    ("answer", answer, "fuzz/seeds/answer"),
];

fn refused(reason: &str) -> bool {
    assert!(!reason.is_empty() && !reason.contains(char::is_control), "not fit for a log: {reason:?}");
    false
}

fn queue_message(input: &[u8]) -> bool {
    match parse_message(&String::from_utf8_lossy(input), Time::from_unix_millis(1_773_151_500_000)) {
        Message::Notices(entries) => {
            for entry in entries {
                assert!(is_instance_id(&entry.notice.instance_id));
                assert_eq!(serde_json::from_value::<Entry>(json!(entry)).unwrap(), entry);
            }
            true
        }
        Message::Other(text) | Message::Unconfirmed(text) | Message::Junk(text) => refused(&text),
    }
}

fn config(input: &[u8]) -> bool {
    match TomlFile::from_bytes("config.toml", input).and_then(|file| Config::parse(&file)) {
        Ok(config) => {
            assert!(!config.cluster.trim().is_empty());
            true
        }
        Err(problem) => {
            assert!(problem.line.is_none_or(|line| (1..=input.len() + 1).contains(&line)));
            refused(&problem.to_string())
        }
    }
}

fn answer(input: &[u8]) -> bool {
    let pod = Pod { namespace: "shop".into(), name: "web".into(), ..Pod::default() };
    let drain = Drain { pods: vec![pod], ..Drain::default() };
    let setup = Setup { actions: Some(vec!["mute".into()]), ..Setup::default() };
    let Ok(plan) = ebbtide_sandbox::read_plan(&drain, input, &setup) else { return false };
    assert!(plan.pods.keys().all(|key| key == "shop/web") && plan.runs.values().all(|run| run.action == "mute"));
    assert_eq!(serde_json::from_value::<Plan>(json!(plan)).unwrap(), plan);
    true
}
