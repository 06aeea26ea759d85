//! Which of a Drain's notices are acted on, and which of its hooks still wait.

use std::collections::BTreeMap;

use ebbtide_sdk::{HookState, Notice, Time};

use crate::record::{Entry, NoticeStatus, Spec};

/// What has become of each notice, by key.
pub type Statuses = BTreeMap<String, NoticeStatus>;

/// A notice that is in force, believed and acted on.
pub struct InForce<'a> {
    pub key: &'a String,
    pub notice: &'a Notice,
    pub seen: Time,
    pub hook: Option<HookState>,
    pub hook_closed: Option<Time>,
    pub is_refused: bool,
}

pub fn in_force<'a>(spec: &'a Spec, statuses: &Statuses, now: Time) -> Vec<InForce<'a>> {
    let new = NoticeStatus { seen: now, ..NoticeStatus::default() };
    let standing = spec.notices.iter().filter_map(|(key, entry)| {
        let NoticeStatus { seen, over, hook, hook_closed, doubted, ignored, refused } =
            statuses.get(key).unwrap_or(&new);
        (!entry.ignored && over.is_none() && !doubted && !ignored).then(|| InForce {
            key,
            notice: &entry.notice,
            seen: *seen,
            hook: hook.clone(),
            hook_closed: *hook_closed,
            is_refused: refused.is_some(),
        })
    });
    standing.collect()
}

/// Whether the policies have chosen not to act on a notice, when it came or since.
pub fn ignores(statuses: &Statuses, key: &str, entry: &Entry) -> bool {
    entry.ignored || statuses.get(key).is_some_and(|notice| notice.ignored)
}

/// Whether a hook in this state may still need our answer.
pub fn is_open(state: &Option<HookState>) -> bool {
    matches!(state, Some(HookState::Checking | HookState::Waiting))
}

/// The notices of a Drain whose hooks may still need our answer, by key.
pub fn open_hooks<'a>(spec: &'a Spec, statuses: &Statuses) -> impl Iterator<Item = (&'a String, &'a Entry)> {
    spec.notices.iter().filter(|(key, entry)| {
        entry.notice.hook.is_some() && statuses.get(*key).is_none_or(|seen| seen.over.is_none() && is_open(&seen.hook))
    })
}
