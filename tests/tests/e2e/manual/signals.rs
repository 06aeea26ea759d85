//! The manual's phases, Events, waiting reasons, metrics and alerts, held against the code.

use std::collections::BTreeSet;

use ebbtide::internals::METRICS;
use ebbtide_tests::*;

use super::Page;
use crate::packaging::{documents, read, render};

/// The code in the first cell of each row of a page's tables.
fn names(page: &Page) -> BTreeSet<String> {
    page.rows().into_iter().flat_map(|row| row[0].split("`, `")).map(String::from).collect()
}

/// The words in the braces or brackets that follow `start` in a source file, comments aside.
fn words_after(path: &str, start: &str, end: char) -> BTreeSet<String> {
    let source = read(path);
    let body = source.split_once(start).unwrap().1;
    let code: Vec<_> = body.lines().map(str::trim).filter(|line| !line.starts_with(['/', '#'])).collect();
    let code = code.join(" ");
    let words = code.split(end).next().unwrap().split(|c: char| !c.is_alphanumeric());
    words.filter(|word| word.starts_with(char::is_uppercase)).map(String::from).collect()
}

#[test]
fn the_manual_lists_every_phase_and_event_and_no_others() {
    let (page, reasons) = (Page::read("docs/reference/events.md"), "host/core/src/report.rs");
    let listed = |heading| names(&page.section(heading));
    assert_eq!(listed("## Phases"), words_after("host/core/src/record/status.rs", "pub enum Phase {", '}'));
    assert_eq!(listed("## Events"), words_after(reasons, "pub enum Reason {", '}'));
    assert_eq!(listed("### Warning"), words_after(reasons, "they are warnings.", '}'));
}

#[test]
fn the_manual_lists_every_reason_for_which_a_pod_waits_and_no_others() {
    let source = read("host/core/src/drain/pods/blocker.rs");
    let variants = source.split_once("pub enum Blocker {").unwrap().1.split_once("\n}").unwrap().0.lines();
    let variants = variants.filter_map(|line| line.trim().split([' ', '(', ',']).next());
    // `Skips` is acted on in the step that finds it.
    let reasons = variants.filter(|word| word.starts_with(char::is_uppercase) && *word != "Skips").map(String::from);
    assert_eq!(names(&Page::read("docs/reference/pods.md").section("## Why a pod waits")), reasons.collect());
}

#[test]
fn the_manual_lists_every_metric_with_its_labels_and_no_others() {
    // These have series only for what the config, the policies and an operator name.
    METRICS.pause_info.with(&["somebody", "a reason"]);
    METRICS.actions.with(&["action", "ok"]);
    METRICS.policy_info.with(&["policy", "digest"]);
    METRICS.policy_shadow_differences.with(&["policy", "plan"]);
    let scrape = METRICS.encode();
    let real = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).map(|(name, kind)| {
        let name = if kind == "counter" { format!("{name}_total") } else { name.into() };
        let series = format!("{name}{}{{", if kind == "histogram" { "_sum" } else { "" });
        let labels = scrape.lines().find_map(|line| line.strip_prefix(&series)).unwrap_or_default();
        let labels = Vec::from_iter(labels.split(',').filter_map(|pair| Some(pair.split_once('=')?.0)));
        format!("{name}{{{}}}", labels.join(",")).replace("{}", "")
    });
    assert_eq!(names(&Page::read("docs/reference/metrics.md")), real.collect());

    for metric in read("docs/guides/migrate.md").split('`').filter(|code| code.starts_with("ebbtide_")) {
        assert!(scrape.contains(metric.trim_end_matches("_total")), "{metric}");
    }
}

#[tokio::test]
async fn every_alert_links_to_its_section_of_the_runbook() {
    let runbook = Page::read("docs/guides/on-call.md").section("## Runbook");
    let mut values = documents(runbook.block("yaml", "runbookUrl")).remove(0);
    merge(&mut values, json!({"cluster": CLUSTER}));

    let objects = documents(&render(&values).await.ok());

    let rules =
        &objects.iter().find(|object| object["kind"] == "PrometheusRule").unwrap()["spec"]["groups"][0]["rules"];
    let mut sections = BTreeSet::from_iter(runbook.prose().filter_map(|line| line.strip_prefix("### ")));
    for rule in rules.as_array().unwrap() {
        let name = text(rule, "/alert");
        assert!(sections.remove(name), "{name} has no section");
        let link = format!("{}#{}", runbook.path, name.to_lowercase());
        assert_eq!(rule["annotations"]["runbook"], link);
        assert_eq!(rule["annotations"]["runbook_url"], format!("https://git.example.com/ebbtide/blob/main/{link}"));
    }
    assert_eq!(sections, BTreeSet::new());
}
