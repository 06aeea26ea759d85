//! The settings of the manual, held against the code.

use std::collections::BTreeSet;

use ebbtide::internals::Config;
use ebbtide_sandbox::{Chain, Files};
use ebbtide_sdk::Setup;
use ebbtide_tests::*;
use ebbtide_text::toml_file::TomlFile;
use serde::de::DeserializeOwned;

use super::{Page, chart_files};
use crate::packaging::read;

#[allow(dead_code, reason = "only the names of its keys are wanted")]
#[path = "../../../../policies/default/src/settings.rs"]
mod bundled;

/// The keys of the table at a dotted path, as serde lists them when it meets an unknown one. `0` steps into a list.
fn keys<T: DeserializeOwned>(path: &str) -> Vec<String> {
    let wrap = |inner, step: &str| if step == "0" { json!([inner]) } else { json!({step: inner}) };
    let probe = path.rsplit_terminator('.').fold(json!({"?": 0}), wrap);
    let error = serde_json::from_value::<T>(probe).err().map(|error| error.to_string()).unwrap_or_default();
    let listed = error.strip_prefix("unknown field `?`").unwrap_or_default();
    listed.split('`').skip(1).step_by(2).map(String::from).collect()
}

/// Each key of the settings page that starts with `prefix`, without that, and its default.
fn documented(prefix: &str) -> Vec<(String, String)> {
    let page = Page::read("docs/reference/settings.md");
    let sections = [
        ("## Ten that most teams touch", ""),
        ("## The rest of `config`", "config."),
        ("## The rest of `settings`", "settings."),
        ("## The rest of `settings.notice.KIND`", "settings.notice.KIND."),
    ];
    let rows = sections.iter().flat_map(|(heading, parent)| {
        Vec::from_iter(page.section(heading).rows().iter().map(|row| (format!("{parent}{}", row[0]), row[1].into())))
    });
    rows.filter_map(|(key, default)| Some((key.strip_prefix(prefix)?.into(), default))).collect()
}

fn sorted(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

fn config(toml: &str) -> Config {
    Config::parse(&TomlFile::from_bytes("the page", toml.as_bytes()).unwrap()).unwrap()
}

#[test]
fn every_config_key_is_documented_once_with_its_real_default() {
    let rows = documented("config.");
    let top = keys::<Config>("");
    let in_code = top.iter().filter(|key| *key != "actions").flat_map(|key| {
        let inner = [keys::<Config>(key), keys::<Config>(&format!("{key}.0"))].concat();
        if inner.is_empty() { vec![key.clone()] } else { inner.iter().map(|it| format!("{key}.{it}")).collect() }
    });
    assert_eq!(sorted(rows.iter().map(|(key, _)| key.clone())), sorted(BTreeSet::from_iter(in_code)));

    let defaults = rows.iter().filter_map(|(key, default)| Some((key, default.strip_prefix('`')?.strip_suffix('`')?)));
    let spelt_out: String = defaults.map(|(key, default)| format!("{key} = {default}\n")).collect();
    let [documented, real] = [&spelt_out, "poll = {}\nreaper = {}\neviction_webhook = {}"]
        .map(|rest| config(&format!("cluster = 'a'\n{rest}")));
    assert_eq!(format!("{documented:#?}"), format!("{real:#?}"));
}

#[test]
fn every_setting_is_documented_once() {
    let keys = keys::<bundled::Settings>;
    let top = keys("").into_iter().filter(|key| !["notice", "run", "rule"].contains(&key.as_str()));
    let of_kinds = keys("notice.all").into_iter().map(|key| format!("notice.KIND.{key}"));
    assert_eq!(sorted(documented("settings.").into_iter().map(|(key, _)| key)), sorted(top.chain(of_kinds)));

    let kinds = Page::read("docs/reference/notices.md").section("## Kinds");
    let kinds = kinds.rows().into_iter().map(|row| row[0]).chain(["all"]).map(String::from);
    assert_eq!(sorted(kinds), sorted(keys("notice")));

    let actions = self::keys::<Config>("actions.NAME");
    for (page, keys) in [("annotations", keys("rule.0")), ("actions", keys("run.NAME")), ("actions", actions)] {
        let page = read(&format!("docs/reference/{page}.md"));
        assert!(!keys.is_empty());
        assert_eq!(Vec::from_iter(keys.iter().filter(|key| !page.contains(&format!("`{key}`")))), [""; 0]);
    }
}

#[tokio::test]
async fn the_chart_takes_every_recipe_and_the_daemon_loads_it() {
    let pages = Page::all();
    let recipes = Vec::from_iter(pages.iter().flat_map(|page| page.blocks("yaml")));
    assert!(recipes.len() > 10);

    for recipe in recipes {
        assert!(recipe.starts_with("# values.yaml\n"), "{recipe}");
        let [its_config, settings] = chart_files(&[recipe]).await;
        let setup = Setup { cluster: CLUSTER.into(), actions: Some(config(&its_config).actions.into_keys().collect()) };
        let chain = Chain::from_files(Files::from([("default.toml".into(), settings.into())]), &setup).expect(recipe);
        assert_eq!(chain.warnings().count(), 0, "{recipe}");
    }
}

#[test]
fn the_example_config_loads_with_all_that_it_comments_out() {
    let example = read("config/ebbtide.toml");
    let uncommented = example.lines().map(|line| match line.strip_prefix("# ") {
        Some(code) if code.starts_with('[') || code.contains(" = ") => code,
        _ => line,
    });
    assert!(config(&uncommented.collect::<Vec<_>>().join("\n")).queues[0].shared);
}
