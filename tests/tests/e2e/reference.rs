//! The reference pages, held against the code.

use std::collections::BTreeSet;

use ebbtide::internals::Config;
use ebbtide_sandbox::{Chain, Files};
use ebbtide_sdk::Setup;
use ebbtide_tests::*;
use ebbtide_text::toml_file::TomlFile;
use serde::de::DeserializeOwned;

use crate::packaging::{ebbtide, read};

#[allow(dead_code, reason = "only the names of its keys are wanted")]
#[path = "../../../policies/default/src/settings.rs"]
mod settings;

/// The keys of the table at a dotted path, as serde lists them when it meets an unknown one. `0` steps into a list.
fn keys<T: DeserializeOwned>(path: &str) -> Vec<String> {
    let wrap = |inner, step: &str| if step == "0" { json!([inner]) } else { json!({step: inner}) };
    let probe = path.rsplit_terminator('.').fold(json!({"?": 0}), wrap);
    let error = serde_json::from_value::<T>(probe).err().map(|error| error.to_string()).unwrap_or_default();
    let listed = error.strip_prefix("unknown field `?`").unwrap_or_default();
    listed.split('`').skip(1).step_by(2).map(String::from).collect()
}

/// The name and the default in each row of the tables between two headings.
fn rows(page: &str, from: &str, to: &str) -> Vec<(String, String)> {
    let section = page.split_once(from).unwrap().1.split_once(to).unwrap().0;
    let cells = section.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    cells.map(|(name, rest)| (name.into(), rest.split('|').next().unwrap().trim().into())).collect()
}

fn names(rows: &[(String, String)]) -> BTreeSet<String> {
    rows.iter().map(|(name, _)| name.clone()).collect()
}

fn config(toml: &str) -> Config {
    Config::parse(&TomlFile::from_bytes("the page", toml.as_bytes()).unwrap()).unwrap()
}

#[test]
fn every_config_key_is_documented_with_its_real_default() {
    let rows = rows(&read("docs/configuration.md"), "\n## The config", "\n## `default.toml`");
    let top = keys::<Config>("");
    let in_code = top.iter().filter(|key| *key != "actions").flat_map(|key| {
        let inner = [keys::<Config>(key), keys::<Config>(&format!("{key}.0"))].concat();
        if inner.is_empty() { vec![key.clone()] } else { inner.iter().map(|it| format!("{key}.{it}")).collect() }
    });
    assert_eq!(names(&rows), in_code.collect());

    let defaults = rows.iter().filter_map(|(key, default)| Some((key, default.strip_prefix('`')?.strip_suffix('`')?)));
    let spelt_out: String = defaults.map(|(key, default)| format!("{key} = {default}\n")).collect();
    let [documented, real] = [&spelt_out, "poll = {}\nreaper = {}\neviction_webhook = {}"]
        .map(|rest| config(&format!("cluster = 'a'\n{rest}")));
    assert_eq!(format!("{documented:#?}"), format!("{real:#?}"));
}

#[test]
fn every_setting_is_documented() {
    let keys = keys::<settings::Settings>;
    let page = read("docs/configuration.md") + "\nEND";
    assert_eq!(names(&rows(&page, "\n## Rules", "\nEND")), keys("rule.0").into_iter().collect());
    let rows = rows(&page, "\n## `default.toml`", "\n## Pod annotations");
    let top = keys("").into_iter().filter(|key| !["notice", "run", "rule"].contains(&key.as_str()));
    let kinds = keys("notice").into_iter().map(|kind| format!("notice.{kind}"));
    assert_eq!(names(&rows), top.chain(kinds).chain(keys("notice.all")).collect());

    let (actions, elsewhere) = (read("docs/actions.md"), [keys("run.NAME"), self::keys::<Config>("actions.NAME")]);
    assert!(elsewhere.iter().all(|keys| !keys.is_empty()));
    for key in elsewhere.concat() {
        assert!(actions.contains(&format!("`{key}`")) || actions.contains(&format!("\n{key} = ")), "{key}");
    }
}

#[test]
fn the_examples_load() {
    let page = read("docs/configuration.md");
    let blocks: Vec<_> = page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let setup = Setup { cluster: "prod".into(), actions: Some(config(blocks[0]).actions.into_keys().collect()) };
    Chain::from_files(Files::from([("default.toml".into(), blocks[1..].concat().into())]), &setup).unwrap();

    let example = read("config/ebbtide.toml");
    let uncommented = example.lines().map(|line| match line.strip_prefix("# ") {
        Some(code) if code.starts_with('[') || code.contains(" = ") => code,
        _ => line,
    });
    assert!(config(&uncommented.collect::<Vec<_>>().join("\n")).queues[0].shared);
}

#[tokio::test]
async fn the_migration_page_has_every_flag_of_serve_and_only_real_metrics() {
    let (page, help) = (read("docs/migrating.md"), ebbtide(&["serve", "-h"]).await.ok());
    let flags = help.lines().filter_map(|line| line.split_whitespace().next()).filter(|word| word.starts_with("--"));
    for flag in flags {
        assert!(page.contains(&format!("`{flag}`")), "{flag}");
    }
    let served = ebbtide::internals::METRICS.encode();
    let words = page.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for metric in words.filter(|word| word.starts_with("ebbtide_")) {
        assert!(served.contains(metric.trim_end_matches("_total")), "{metric}");
    }
}
