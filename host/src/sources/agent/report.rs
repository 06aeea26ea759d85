//! Turns metadata documents into the agent's report. No I/O and no clock.

use std::collections::BTreeMap;

use anyhow::Context;
use ebbtide_sdk::{Duration, Fate, Notice, NoticeKind, Source, Time};
use ebbtide_text::brief;
use serde::Deserialize;

use crate::record::Entry;
use crate::sources::message::{self, key, parse_time};

/// How long a withdrawal stays in the report, for a daemon that was down to find.
pub const KEEP_WITHDRAWN: Duration = Duration::hours(24);
/// The most notices of one topic, which keeps a report well inside what a Drain holds. Real ones have one or two.
pub const MAX_PER_TOPIC: usize = 8;
/// The most that is kept of an action or an event code.
const MAX_WORD: usize = 64;

/// One document of the metadata service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    Spot,
    Lifecycle,
    Rebalance,
    Maintenance,
}

impl Topic {
    pub const ALL: [Self; 4] = [Self::Spot, Self::Lifecycle, Self::Rebalance, Self::Maintenance];

    pub fn path(self) -> &'static str {
        match self {
            Self::Spot => "spot/instance-action",
            Self::Lifecycle => "autoscaling/target-lifecycle-state",
            Self::Rebalance => "events/recommendations/rebalance",
            Self::Maintenance => "events/maintenance/scheduled",
        }
    }

    fn kind(self) -> NoticeKind {
        match self {
            Self::Spot => NoticeKind::Spot,
            Self::Lifecycle => NoticeKind::TerminationHook,
            Self::Rebalance => NoticeKind::Rebalance,
            Self::Maintenance => NoticeKind::Maintenance,
        }
    }
}

/// What the agent says of its instance.
pub struct Report {
    instance_id: String,
    entries: BTreeMap<String, Entry>,
}

impl Report {
    /// Carries on from an annotation. One that is unreadable, or about an earlier instance of that name, is dropped.
    pub fn resume(instance_id: &str, annotation: Option<&str>) -> Self {
        let entries: Vec<Entry> = annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let ours = entries.into_iter().filter(|entry| entry.notice.instance_id == instance_id);
        Self { instance_id: instance_id.into(), entries: ours.map(|entry| (entry.notice.key.clone(), entry)).collect() }
    }

    /// `None` when there is nothing to say.
    pub fn annotation(&self) -> Option<String> {
        let entries: Vec<_> = self.entries.values().collect();
        serde_json::to_string(&entries).ok().filter(|_| !entries.is_empty())
    }

    /// Takes in a topic's document, or its absence. An error changes nothing.
    pub fn update(&mut self, topic: Topic, document: Option<&str>, now: Time) -> anyhow::Result<()> {
        let base = Notice {
            instance_id: self.instance_id.clone(),
            kind: topic.kind(),
            source: Source::Agent,
            time: now,
            ..Notice::default()
        };
        let shown = match (topic, document.filter(|text| !text.is_empty())) {
            (_, None) => Vec::new(),
            (Topic::Spot, Some(text)) => vec![spot(text, base)?],
            (Topic::Lifecycle, Some(state)) => lifecycle(state, base).into_iter().collect(),
            (Topic::Rebalance, Some(text)) => vec![rebalance(text, base)?],
            (Topic::Maintenance, Some(text)) => maintenance(text, &base)?,
        };
        let (mut earlier, others): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.entries).into_iter().partition(|(_, entry)| entry.notice.kind == topic.kind());
        let mut entries: Vec<Entry> =
            shown.into_iter().map(|notice| settle(notice, &mut earlier, now).into()).collect();
        // A withdrawal is final and would hit the queue's copy too, so these two are left to expire instead.
        if matches!(topic, Topic::Spot | Topic::Rebalance) {
            earlier.clear();
        }
        let mut withdrawn: Vec<_> = earlier.into_values().map(|entry| withdraw(entry, now)).collect();
        withdrawn.sort_by_key(|entry| std::cmp::Reverse(entry.notice.time));
        entries.extend(withdrawn.into_iter().filter(|entry| now < entry.notice.time + KEEP_WITHDRAWN));
        self.entries = others;
        self.entries.extend(entries.into_iter().take(MAX_PER_TOPIC).map(|entry| (entry.notice.key.clone(), entry)));
        Ok(())
    }
}

/// The notice as it was first reported, if it has not changed since. Takes its earlier form out of `earlier`.
fn settle(notice: Notice, earlier: &mut BTreeMap<String, Entry>, now: Time) -> Notice {
    let same = |old: &&Entry| match notice.kind {
        _ if old.withdrawn => false,
        // A lifecycle state has neither an id nor a time, so its key is that of the first sighting.
        NoticeKind::TerminationHook => old.notice.details == notice.details,
        _ => old.notice.key.starts_with(&notice.key),
    };
    let key = earlier.values().find(same).map(|old| old.notice.key.clone());
    let Some(Entry { notice: old, .. }) = key.and_then(|key| earlier.remove(&key)) else {
        // Nothing revives a withdrawn key, so what comes back needs another.
        let revived = earlier.contains_key(&notice.key);
        return if revived { Notice { key: key::timed(&notice.key, now), ..notice } } else { notice };
    };
    let notice = Notice { key: old.key.clone(), time: old.time, ..notice };
    if notice == old { notice } else { Notice { time: later(old.time, now), ..notice } }
}

fn withdraw(mut entry: Entry, now: Time) -> Entry {
    if !entry.withdrawn {
        (entry.withdrawn, entry.notice.time) = (true, later(entry.notice.time, now));
    }
    entry
}

/// Of two versions of a notice the later one holds, so a change must be later even if this node's clock is behind.
fn later(than: Time, now: Time) -> Time {
    now.max(than + Duration::millis(1))
}

fn time(text: &str) -> anyhow::Result<Time> {
    parse_time(text).with_context(|| format!("`{}` is not a time", brief(text, MAX_WORD)))
}

fn spot(text: &str, base: Notice) -> anyhow::Result<Notice> {
    #[derive(Deserialize)]
    struct Document {
        action: String,
        time: String,
    }
    let document: Document = serde_json::from_str(text)?;
    // The document says when it happens. Counting back to the warning gives the key that the queue's copy has.
    let issued = time(&document.time)? - message::spot_warning(&document.action);
    Ok(message::spot(Notice { time: issued, ..base }, &brief(&document.action, MAX_WORD)))
}

fn rebalance(text: &str, base: Notice) -> anyhow::Result<Notice> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Document {
        notice_time: String,
    }
    let document: Document = serde_json::from_str(text)?;
    Ok(message::rebalance(Notice { time: time(&document.notice_time)?, ..base }))
}

/// The state is where Auto Scaling is taking the instance. It names no hook, so there is none to answer.
fn lifecycle(state: &str, base: Notice) -> Option<Notice> {
    let fate = match state {
        "Terminated" | "Warmed:Terminated" => Fate::Terminate,
        "Warmed:Stopped" | "Warmed:Hibernated" | "Warmed:Running" => Fate::Stop,
        _ => return None,
    };
    let details = [("state".into(), state.into())].into();
    Some(Notice { key: key::timed("lifecycle", base.time), fate, details, ..base })
}

fn maintenance(text: &str, base: &Notice) -> anyhow::Result<Vec<Notice>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Event {
        code: String,
        event_id: Option<String>,
        not_before: String,
        not_after: Option<String>,
        state: String,
    }
    let events: Vec<Event> = serde_json::from_str(text)?;
    let notices = events.iter().filter(|event| event.state == "active").map(|event| {
        Ok(Notice {
            key: key::hashed("maintenance", event.event_id.as_ref().unwrap_or(&event.code)),
            fate: message::maintenance_fate(&event.code),
            deadline: Some(time(&event.not_before)?),
            window_end: event.not_after.as_deref().and_then(parse_time),
            details: [("code".into(), brief(&event.code, MAX_WORD))].into(),
            ..base.clone()
        })
    });
    let mut notices = notices.collect::<anyhow::Result<Vec<_>>>()?;
    // Past the limit, the soonest are the ones to keep.
    notices.sort_by_key(|notice| notice.deadline);
    let mut keys = std::collections::BTreeSet::new();
    notices.retain(|notice| keys.insert(notice.key.clone()));
    Ok(notices)
}
