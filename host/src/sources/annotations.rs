//! Notices that arrive as annotations on a Node: an operator's request, and the agent's report.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_core::drain::Reason;
use ebbtide_core::record::Mark;
use ebbtide_core::record::{DRILL, REQUEST_ANNOTATION as REQUEST};
use ebbtide_core::request::{DELETE_LOCAL_DATA, FORCE};
use ebbtide_sdk::{Fate, Map, Notice, NoticeKind, Source};
use ebbtide_text::brief;
use futures::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{Adapters, Intake, Verdict};
use crate::clock;
use crate::cluster::api::Lane;
use crate::cluster::drains::Stored;
use crate::cluster::events::Subject;
use crate::cluster::node::CachedNode;
use crate::record::{Entry, MAX_NOTICES, NodeRef};

/// The time that a drill has, as a real spot warning gives it.
const SPOT_WARNING: ebbtide_sdk::Duration = ebbtide_sdk::Duration::minutes(2);
/// How soon a notice that could not be placed is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// Between passes, so that a burst of Node changes costs one.
const PASS_INTERVAL: Duration = Duration::from_millis(50);

/// The request and the report that were last taken from a Node, and the instance that they were taken for.
type Taken = (Option<String>, Option<String>, Option<String>);

pub async fn run(intake: &Arc<impl Intake>) {
    let adapters = intake.adapters();
    let mut changed = adapters.nodes_changed.subscribe();
    let mut taken: HashMap<String, Taken> = HashMap::new();
    // By Node UID: the Drain that its request was last seen in.
    let mut drains: HashMap<String, Arc<Stored>> = HashMap::new();
    loop {
        let members = adapters.nodes.mirror.all();
        let mut earlier = std::mem::take(&mut taken);
        let mut fresh = Vec::new();
        for member in &members {
            let request = member.request.as_ref();
            let has_drain = member.instance_id.as_ref().is_some_and(|id| adapters.drains.mirror.get(id).is_some());
            if request.is_some() || member.notices.is_some() || has_drain {
                let now: Taken = (request.cloned(), member.notices.clone(), member.instance_id.clone());
                match earlier.remove_entry(&member.uid).filter(|(_, before)| *before == now) {
                    Some((uid, same)) => drop(taken.insert(uid, same)),
                    None => fresh.push(async move { take(intake, member).await.then(|| (member.uid.clone(), now)) }),
                }
            }
        }
        taken.extend(join_all(fresh).await.into_iter().flatten());
        let mut before = std::mem::take(&mut drains);
        let requesting = members.iter().filter(|it| taken.contains_key(&it.uid) && it.request.is_some());
        let removals = requesting.filter_map(|member| {
            let (now, before) = (adapters.drains.mirror.get(member.instance_id.as_ref()?), before.remove(&member.uid));
            let called_off = match (&now, &before) {
                (Some(drain), _) => is_called_off(drain),
                // Somebody has deleted the Drain.
                (None, before) => before.is_some(),
            };
            drains.extend(now.or(before).map(|drain| (member.uid.clone(), drain)));
            called_off.then(|| remove_request(adapters, member))
        });
        join_all(removals).await;
        sleep(PASS_INTERVAL).await;
        let _ = timeout(RETRY_INTERVAL, changed.changed()).await;
    }
}

/// Whether the Drain's annotated request was called off some other way than by removing the annotation.
fn is_called_off(drain: &Stored) -> bool {
    let over = |entry: &Entry| drain.status().notices.get(&entry.notice.key).is_some_and(|seen| seen.over.is_some());
    drain.spec.notices.values().filter(|entry| is_annotated(entry)).map(over).eq([true])
}

/// Left there, the annotation would drain the node anew once its Drain is gone.
async fn remove_request(adapters: Adapters<'_>, node: &CachedNode) {
    let Some(value) = &node.request else { return };
    if adapters.nodes.mirror.get(&node.name).is_some_and(|now| now.request == node.request) {
        let (request, lane) = ([Mark::Annotation(REQUEST.into(), value.clone())], Lane::Control { urgent: false });
        if let Err(error) = adapters.nodes.mark(adapters.api, lane, &NodeRef::from(&node.node()), &[], &request).await {
            warn!(node = node.name, %error, "cannot remove a request that was called off");
        }
    }
}

/// Requests that were written straight into the Drain have keys of their own, and are left alone.
fn is_annotated(entry: &Entry) -> bool {
    entry.notice.key.starts_with("annotated-") && !entry.withdrawn
}

/// Submits all that the Node's annotations say. False if that has to be tried again.
async fn take(intake: &Arc<impl Intake>, member: &CachedNode) -> bool {
    let (adapters, node) = (intake.adapters(), &member.node());
    let refuse = |why: String| {
        warn!(node = node.name, "{why}");
        adapters.events.emit(Subject::node(&node.name, &node.uid), Reason::NoticeIgnored, why);
    };
    let Some(instance) = &member.instance_id else {
        refuse("the Node's instance is not known: its providerID names none; see instance_id_label".into());
        return true;
    };
    let mut entries = match node.annotations.get(REQUEST).map_or(Ok(None), |value| options(value)) {
        Ok(wanted) => requests(adapters, instance, wanted),
        Err(why) => {
            refuse(format!("{REQUEST}: {why}"));
            Vec::new()
        }
    };
    match member.notices.as_deref().map(serde_json::from_str::<Vec<Entry>>) {
        Some(Ok(reported)) => entries.extend(reported.into_iter().take(MAX_NOTICES / 2).filter_map(as_reported)),
        Some(Err(error)) => refuse(format!("the agent's report is malformed: {}", brief(&error.to_string(), 200))),
        None => {}
    }
    let mut placed = true;
    for mut entry in entries {
        // Whatever an annotation says, it speaks for its own Node alone.
        entry.notice.instance_id.clone_from(instance);
        placed &= intake.submit(entry).await != Verdict::CannotTell;
    }
    placed
}

/// The agent may tell of its instance's fate. It may not answer hooks, or ask for what an operator can.
fn as_reported(Entry { notice, withdrawn, .. }: Entry) -> Option<Entry> {
    use NoticeKind::{Maintenance, Rebalance, Spot, TerminationHook};
    let reportable = matches!(notice.kind, Spot | TerminationHook | Rebalance | Maintenance);
    let mut details = notice.details;
    details.retain(|name, value| matches!(name.as_str(), "code" | "action" | "state") && value.len() <= 200);
    let notice = Notice { key: brief(&notice.key, 100), source: Source::Agent, hook: None, details, ..notice };
    reportable.then(|| Entry { withdrawn, ..notice.into() })
}

/// The options of a request, or `None` if the value asks for no drain.
fn options(value: &str) -> Result<Option<Map>, String> {
    let mut options = Map::new();
    for option in value.split(',').map(str::trim).filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, "true"));
        let valid = match name.to_ascii_lowercase().as_str() {
            "true" | "yes" => continue,
            "false" | "no" => return Ok(None),
            "terminate" | "decrement" | "hold" | "by-zone" | FORCE | DELETE_LOCAL_DATA => value == "true",
            "as" => value == "spot",
            "surge" if value == "auto" => true,
            "surge" | "order" | "max-failures" => value.parse::<u32>().is_ok(),
            "id" | "batch" | "roll" => !value.is_empty(),
            "parallel" => value.parse::<std::num::NonZeroU32>().is_ok(),
            "timeout" => value.parse::<ebbtide_sdk::Duration>().is_ok(),
            _ => false,
        };
        if !valid {
            let known = "true, force, terminate, decrement, delete-local-data, hold, by-zone, as=spot, id=NAME, \
                batch=NAME, roll=NAME, parallel=COUNT, order=NUMBER, surge=COUNT, max-failures=COUNT and timeout=DURATION";
            return Err(format!("`{}` is not understood; the options are {known}", brief(option, 100)));
        }
        options.insert(name.to_ascii_lowercase(), value.into());
    }
    if options.remove("as").is_some() {
        if let Some(name) = options.keys().find(|name| !matches!(name.as_str(), "id" | "batch" | FORCE)) {
            return Err(format!("as=spot cannot go with {name}"));
        }
        options.insert(DRILL.into(), "true".into());
    }
    Ok(Some(options))
}

/// The entries that bring the Drain's requests into line with the annotation.
fn requests(adapters: Adapters<'_>, instance: &str, wanted: Option<Map>) -> Vec<Entry> {
    let drain = adapters.drains.mirror.get(instance);
    let standing =
        drain.iter().flat_map(|drain| drain.spec.notices.values()).filter(|entry| is_annotated(entry)).cloned();
    let (same, old): (Vec<Entry>, Vec<Entry>) =
        standing.partition(|entry| wanted.as_ref().is_some_and(|it| it.get("id") == entry.notice.details.get("id")));
    let new = wanted.map(|details| {
        let time = clock::now();
        let key = format!("annotated-{}", time.unix_millis());
        let mut entry = same.into_iter().next().unwrap_or_else(|| Notice { key, time, ..Notice::default() }.into());
        let notice = &mut entry.notice;
        notice.deadline = details.contains_key(DRILL).then(|| notice.time + SPOT_WARNING);
        notice.kind = if notice.deadline.is_some() { NoticeKind::Spot } else { NoticeKind::Request };
        (notice.source, notice.fate, notice.details) = (Source::Operator, Fate::Unknown, details);
        entry
    });
    // The new one goes first, so that the node is not restored in between.
    new.into_iter().chain(old.into_iter().map(|entry| Entry { withdrawn: true, ..entry })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_takes_known_options_and_names_any_other() {
        assert_eq!(options("true"), Ok(Some(Map::new())));
        assert_eq!(options("False"), Ok(None));
        let expected = [("parallel", "2"), ("terminate", "true")].map(|(name, value)| (name.into(), value.into()));
        assert_eq!(options("terminate, parallel=2"), Ok(Some(expected.into())));
        for wrong in ["terminate=false", "parallel=0", "timeout=soon", "termnate"] {
            assert!(options(wrong).unwrap_err().contains(wrong));
        }
    }
}
