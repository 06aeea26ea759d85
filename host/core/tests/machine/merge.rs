//! What a notice changes in a Drain that exists.

use ebbtide_core::record::merge::{is_duplicate, patch};
use serde_json::Value;

use crate::rig::*;

fn entry(key: &str, time: u64, deadline: u64) -> Entry {
    let (time, deadline) = (Time::from_unix_millis(time), Some(Time::from_unix_millis(deadline)));
    Notice { key: key.into(), time, deadline, ..Notice::default() }.into()
}

fn spec(entries: impl IntoIterator<Item = Entry>) -> Spec {
    Spec { notices: entries.into_iter().map(|entry| (entry.notice.key.clone(), entry)).collect(), ..Spec::default() }
}

#[test]
fn only_a_later_copy_moves_a_deadline_and_none_revives_a_withdrawn_notice() {
    let (known, status) = (spec([entry("a", 5, 100)]), Status::default());
    assert!(is_duplicate(&known, &status, &entry("a", 6, 100)));
    assert!(is_duplicate(&known, &status, &entry("a", 4, 200)));
    assert!(!is_duplicate(&known, &status, &entry("a", 6, 200)));
    let withdrawn = Entry { withdrawn: true, ..entry("a", 5, 100) };
    assert!(!is_duplicate(&known, &status, &withdrawn));
    assert!(is_duplicate(&spec([withdrawn]), &status, &entry("a", 6, 200)));
}

#[test]
fn a_later_update_that_says_the_same_is_kept_so_that_one_from_in_between_cannot_win() {
    let version =
        |updated, deadline| Entry { updated: Some(Time::from_unix_millis(updated)), ..entry("a", 5, deadline) };
    let is_news = |known, new| !is_duplicate(&spec([known]), &Status::default(), &new);
    assert!(is_news(version(1, 100), version(3, 100)));
    assert!(!is_news(version(3, 100), version(2, 200)) && !is_news(version(3, 100), version(3, 100)));
}

#[test]
fn a_hook_that_is_still_waiting_is_not_taken_in_under_a_second_token() {
    let hook = |key| Entry::from(Notice { hook: Some(Hook::default()), ..entry(key, 1, 2).notice });
    let with = |state| {
        let seen = NoticeStatus { hook: Some(state), ..NoticeStatus::default() };
        Status { notices: [("a".into(), seen)].into(), ..Status::default() }
    };
    assert!(is_duplicate(&spec([hook("a")]), &with(HookState::Waiting), &hook("b")));
    assert!(!is_duplicate(&spec([hook("a")]), &with(HookState::Answered), &hook("b")));
}

#[test]
fn a_full_drain_drops_a_notice_that_is_over_or_else_refuses() {
    let holding = |count: usize| spec((0..count).map(|n| entry(&n.to_string(), n as u64, 0)));
    let (mut status, new) = (Status::default(), entry("new", 99, 0));
    assert!(patch(&holding(MAX_NOTICES - 1), &status, &new).is_ok());
    assert!(patch(&holding(MAX_NOTICES), &status, &new).unwrap_err().contains("limit"));
    status.notices.insert("7".into(), NoticeStatus { over: Some("expired".into()), ..NoticeStatus::default() });
    let patch = patch(&holding(MAX_NOTICES), &status, &new).unwrap().unwrap();
    assert_eq!(patch["notices"].get("7"), Some(&Value::Null));
}
