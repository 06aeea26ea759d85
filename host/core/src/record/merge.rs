//! What a notice changes in a Drain that exists.

use ebbtide_sdk::HookState;
use serde_json::{Value, json};

use super::{Entry, MAX_NOTICES, Spec, Status};

/// Whether the Drain already says all that this notice does.
pub fn is_duplicate(spec: &Spec, status: &Status, entry: &Entry) -> bool {
    let new = &entry.notice;
    let Some(known) = spec.notices.get(&new.key) else {
        // One lifecycle action can come under several tokens, or with none when it is found by polling.
        let waiting = |key: &String| status.notices.get(key).is_some_and(|seen| seen.hook == Some(HookState::Waiting));
        let name = |entry: &Entry| entry.notice.hook.as_ref().map(|hook| hook.name.clone());
        return new.hook.is_some()
            && spec.notices.iter().any(|(key, other)| name(other) == name(entry) && waiting(key));
    };
    let old = &known.notice;
    let differs = (new.deadline, new.window_end, &new.details) != (old.deadline, old.window_end, &old.details);
    let later = match (entry.updated, known.updated) {
        (None, _) => new.time >= old.time,
        (updated, before) => updated >= before,
    };
    let revises = differs && later && new.hook.is_none() && new.source == old.source;
    known.withdrawn || !(entry.withdrawn || revises)
}

/// The merge patch of the spec that takes the notice in, or `None` for a duplicate.
pub fn patch(spec: &Spec, status: &Status, entry: &Entry) -> Result<Option<Value>, String> {
    if is_duplicate(spec, status, entry) {
        return Ok(None);
    }
    let key = &entry.notice.key;
    let mut patch = json!({"notices": {key: entry}});
    if let Some(known) = spec.notices.get(key) {
        for name in known.notice.details.keys().filter(|name| entry.notice.detail(name).is_none()) {
            patch["notices"][key]["details"][name] = Value::Null;
        }
        return Ok(Some(patch));
    }
    if !entry.ignored && !entry.withdrawn {
        patch["cancel"] = Value::Null;
    }
    if spec.notices.len() >= MAX_NOTICES {
        let over =
            spec.notices.iter().filter(|(key, _)| status.notices.get(*key).is_some_and(|seen| seen.over.is_some()));
        let oldest = over.min_by_key(|(_, entry)| entry.notice.time).map(|(key, _)| key);
        let oldest =
            oldest.ok_or_else(|| format!("its Drain holds {MAX_NOTICES} notices in force, which is the limit"))?;
        patch["notices"][oldest] = Value::Null;
    }
    Ok(Some(patch))
}

#[cfg(test)]
mod tests {
    use ebbtide_sdk::{Hook, Notice, Time};

    use super::*;
    use crate::record::NoticeStatus;

    fn entry(key: &str, time: u64, deadline: u64) -> Entry {
        let (time, deadline) = (Time::from_unix_millis(time), Some(Time::from_unix_millis(deadline)));
        Notice { key: key.into(), time, deadline, ..Notice::default() }.into()
    }

    fn spec(entries: impl IntoIterator<Item = Entry>) -> Spec {
        Spec {
            notices: entries.into_iter().map(|entry| (entry.notice.key.clone(), entry)).collect(),
            ..Spec::default()
        }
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
}
