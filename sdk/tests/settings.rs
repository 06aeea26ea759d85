//! How settings of every shape are read.

use std::collections::BTreeMap;

use ebbtide_sdk::abi::read::strictly;
use ebbtide_sdk::*;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Settings {
    share: f32,
    window: Option<(u8, u8)>,
    rules: Vec<Rule>,
    by_kind: BTreeMap<NoticeKind, Duration>,
    by_port: BTreeMap<u16, Rule>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Rule {
    Skip,
    Wait { limit: Duration },
}

#[test]
fn lists_maps_enums_and_numbers_are_read() {
    let rules = json!(["skip", {"wait": {"limit": "1m30s"}}]);
    let json =
        json!({"share": 1, "window": [9, 17], "rules": rules, "by_kind": {"spot": "90s"}, "by_port": {"80": "skip"}});
    let limit = Duration::seconds(90);
    let expected = Settings {
        share: 1.0,
        window: Some((9, 17)),
        rules: vec![Rule::Skip, Rule::Wait { limit }],
        by_kind: [(NoticeKind::Spot, limit)].into(),
        by_port: [(80, Rule::Skip)].into(),
    };
    assert_eq!(strictly(&json), Ok(expected));
}

#[test]
fn a_mistake_at_any_depth_is_refused_with_its_key() {
    let refusal = |json: Value| strictly::<Settings>(&json).unwrap_err().to_string();
    assert!(refusal(json!({"rules": ["skip", {"wait": {"limt": 1}}]})).starts_with("rules.1.wait.limt: unknown field"));
    assert!(refusal(json!({"rules": ["skp"]})).starts_with("rules.0: unknown variant `skp`"));
    assert!(refusal(json!({"by_kind": {"spot": "soon"}})).starts_with("by_kind.spot: `soon` is not a duration"));
    assert_eq!(refusal(json!({"by_port": {"http": "skip"}})), "by_port.http: expected u16");
    assert_eq!(refusal(json!({"share": "1"})), "share: expected f32, not text in quotes");
    assert_eq!(refusal(json!({"window": [9, 256]})), "window.1: expected u8");
    assert_eq!(refusal(json!({"window": [9, 12, 17]})), "window: expected fewer items");
}

#[cfg(feature = "host")]
#[test]
fn the_copy_for_new_policies_holds_every_source_file() {
    fn count(dir: &std::path::Path) -> usize {
        let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| if path.is_dir() { count(&path) } else { 1 }).sum()
    }
    assert_eq!(source::FILES.len(), count("src".as_ref()));
}
