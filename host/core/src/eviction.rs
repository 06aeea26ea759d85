//! What the webhook says to another tool's eviction. Any replica answers from its copy of the Drain, so no hold needs a
//! leader or a call to end.

use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Map, Node, Notice, NoticeKind, Pod, Source, Time};
use ebbtide_text::brief;
use serde_json::{Value, json};

use crate::record::{Ask, DRAINER, Drainer, EKS_ATTEMPT, Entry, Over, REPORT, RETRY_TIME, Spec, Status, USER};
use crate::view::Workload;

/// How old the recorded time of a pod's last try may get. Each write costs as much as an eviction.
pub const RECORD_INTERVAL: Duration = Duration::seconds(10);
/// These bound the Drain's size. A kubelet runs fewer pods.
const MAX_ASKS: usize = 1_000;
const KEEP_ASKS: Duration = Duration::hours(1);
const USER_BYTES: usize = 200;
/// Before the instance ends, a pod is left its grace up to this.
const LEAST_GRACE: Duration = Duration::seconds(30);
/// How much of one attempt at a drain counts against the next. Whoever mends the cause and tries again has time left.
const MOST_CARRIED_OVER: Duration = Duration::minutes(2);

/// A node's Drain. One that has none has an empty one.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub spec: &'a Spec,
    pub status: &'a Status,
}

/// What comes of one try.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// What the pod waits for. Without this, the eviction is admitted.
    pub refusal: Option<String>,
    /// The try, as the Drain is to have it.
    pub ask: Option<Ask>,
}

/// Whether holding the pod could do it any good.
pub fn can_help(pod: &Pod) -> bool {
    let is_ebbtide = pod.has_label("app.kubernetes.io/name", "ebbtide");
    pod.stops_by.is_none() && !pod.finished && !pod.mirror && !is_ebbtide
}

/// Who is draining the Node. Nobody counts as doing so while its kubelet is silent, since its pods serve no longer.
pub fn drainer(node: &Node, user: &str) -> Option<Drainer> {
    Drainer::on(node, user).filter(|_| !node.unreachable)
}

impl Record<'_> {
    fn over(&self, key: &str) -> Option<&str> {
        self.status.notices.get(key)?.over.as_deref()
    }

    fn is_called_off(&self, key: &str) -> bool {
        [Over::Cancelled, Over::Ignored].iter().any(|why| self.over(key) == Some(&why.to_string()))
    }

    /// The drainer's notice that is in force, or else a new one. All replicas give that the same key. One that has been
    /// called off stands for as long as its drainer keeps asking.
    pub fn notice(&self, instance: &str, drainer: Drainer, user: &str, reports: bool, now: Time) -> Entry {
        let prefix = format!("eviction-{drainer}-");
        let latest = self.spec.notices.keys().filter_map(|key| key.strip_prefix(&prefix)?.parse::<u32>().ok()).max();
        let [key, next] = [0, 1].map(|step| format!("{prefix}{}", latest.unwrap_or(0).saturating_add(step)));
        let is_asking =
            |it: &Entry| self.spec.evictions.values().any(|ask| ask.notice == key && now < ask.lapses(&it.notice));
        let stands =
            |it: &&Entry| !it.withdrawn && self.over(&key).is_none() || self.is_called_off(&key) && is_asking(it);
        if let Some(entry) = self.spec.notices.get(&key).filter(stands) {
            return entry.clone();
        }
        let mut details = Map::from([(DRAINER.into(), drainer.to_string()), (USER.into(), brief(user, USER_BYTES))]);
        details.extend(reports.then(|| (REPORT.into(), "true".into())));
        let (instance_id, kind, source) = (instance.into(), NoticeKind::Eviction, Source::Webhook);
        Notice { key: next, instance_id, kind, source, time: now, details, ..Notice::default() }.into()
    }

    /// `unrecorded` is the pod's last try as this replica has seen it, which the Drain may not have yet.
    pub fn answer(&self, pod: &Pod, notice: &Notice, unrecorded: Option<&Ask>, now: Time) -> Answer {
        let known = self.spec.evictions.get(&pod.uid).into_iter().chain(unrecorded).max_by_key(|ask| ask.last);
        let is_recent = known.is_some_and(|ask| now < ask.lapses(notice));
        if self.spec.deleted.is_some() || known.is_none() && self.spec.evictions.len() >= MAX_ASKS {
            return Answer::default();
        }

        let under_way = known.filter(|ask| is_recent && self.over(&ask.notice).is_none());
        let mut ask = under_way.cloned().unwrap_or_else(|| {
            let is_given_back = |ask: &Ask| self.over(&ask.notice) == Some(&Over::GivenBack.to_string());
            let given_up = known
                .filter(|ask| now < ask.last + KEEP_ASKS && !is_given_back(ask) && !self.is_called_off(&ask.notice));
            let held =
                given_up.map(|ask| ask.held_before + (ask.lapses(notice).min(now) - ask.since).min(MOST_CARRIED_OVER));
            let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
            // It may only have gone unheard, as in a pause, and then it has counted on.
            let refusals = given_up.filter(|ask| now < ask.since + EKS_ATTEMPT).map_or(0, |ask| ask.refusals);
            let (held_before, refused_before) = (held.unwrap_or_default(), refusals);
            Ask { namespace, name, since: now, held_before, refusals, refused_before, ..Ask::default() }
        });
        (ask.notice, ask.last) = (notice.key.clone(), now);
        ask.workload = Workload::key_of(pod).filter(|_| pod.ready);

        // A clearance counts only while the drainer keeps asking. After that, its place in the pace may be another's.
        let is_cleared = under_way.is_some() && self.status.roster.cleared.contains_key(&pod.uid);
        let (ends, most) = (self.hold_ends(pod, &ask, notice), Drainer::of(notice).most_refusals());
        // What has been read of the pod may be old.
        let has_stopped = self.status.roster.pods.get(&pod.uid).is_some_and(|it| it.stopped);
        let may_go = is_cleared || has_stopped || ends <= now || most.is_some_and(|most| ask.refusals >= most);
        let refusal = (!may_go && notice.detail(REPORT).is_none() && !self.is_called_off(&notice.key)).then(|| {
            ask.refusals += u32::from(most.is_some());
            let left = Duration::seconds((ends - now).as_millis().div_ceil(1_000));
            format!("ebbtide holds {} for up to {left}: {}", pod.key(), self.cause(pod))
        });
        Answer { refusal, ask: Some(ask) }
    }

    fn hold_ends(&self, pod: &Pod, ask: &Ask, notice: &Notice) -> Time {
        use NoticeKind::{CapacityReclaim, Eviction, Spot};
        let standing =
            self.spec.notices.iter().filter(|(key, it)| !it.ignored && !it.withdrawn && self.over(key).is_none());
        let warnings = standing.map(|(_, it)| &it.notice).chain([notice]);
        let deadlines =
            warnings.filter(|it| matches!(it.kind, Spot | CapacityReclaim | Eviction)).filter_map(|it| it.deadline);
        let last_moments = deadlines.map(|deadline| deadline - (pod.grace.min(LEAST_GRACE) + RETRY_TIME));
        last_moments.fold(ask.hold_ends(notice, self.status.longest_hold(), pod.grace), Time::min)
    }

    fn cause(&self, pod: &Pod) -> String {
        let status = self.status;
        let own =
            status.roster.pods.get(&pod.uid).and_then(|it| it.waits_for.as_ref()).filter(|it| it.reason != "Node");
        match (own, &status.failure) {
            _ if status.times.planned.is_none() || status.times.restoring.is_some() => {
                "its move is being planned".into()
            }
            (_, Some(failure)) if status.times.finished.is_some() => format!("the drain has failed: {failure}"),
            (Some(waiting), _) if status.held_by().is_none() => waiting.message.clone(),
            _ => format!("its node's drain is {}: {}", status.phase, status.message),
        }
    }

    /// The merge patch of `spec.evictions` that takes these tries in, by UID, if the leader has to hear of any.
    pub fn patch(&self, asks: &BTreeMap<String, Ask>, now: Time) -> Option<Value> {
        let is_news = |(uid, ask): (&String, &Ask)| {
            self.spec.evictions.get(uid).is_none_or(|old| {
                let differs = (&old.notice, old.refusals) != (&ask.notice, ask.refusals) || old.last < ask.since;
                old.last < ask.last && (differs || old.last + RECORD_INTERVAL <= ask.last)
            })
        };
        asks.iter().any(is_news).then(|| {
            let stale = self.spec.evictions.iter().filter(|(_, ask)| ask.last + KEEP_ASKS < now);
            let mut patch: Value = stale.map(|(uid, _)| (uid, Value::Null)).collect();
            let is_later =
                |(uid, ask): &(&String, &Ask)| self.spec.evictions.get(*uid).is_none_or(|it| it.last < ask.last);
            for (uid, ask) in asks.iter().filter(is_later) {
                // A field at its default is left out, and has to replace what is stored all the same.
                patch[uid] = json!({"workload": null, "heldBefore": null, "refusals": null, "refusedBefore": null});
                json!(ask).as_object().into_iter().flatten().for_each(|(key, value)| patch[uid][key] = value.clone());
            }
            patch
        })
    }
}
