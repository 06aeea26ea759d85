//! What a notice changes in a Drain that exists.

use ebbtide_sdk::HookState;
use serde_json::{Value, json};

use super::spec::{Entry, MAX_NOTICES, Spec};
use super::status::Status;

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
    let is_news = match (entry.updated, known.updated) {
        (None, _) => differs && new.time >= old.time,
        // A later copy counts even if it says the same; otherwise one from in between could still overrule it.
        (updated, before) => updated > before || differs && updated == before,
    };
    let revises = is_news && new.hook.is_none() && new.source == old.source;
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
