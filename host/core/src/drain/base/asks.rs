//! What other tools have asked for on this node, and so which pods leave it.

use ebbtide_sdk::{Duration, Notice, NoticeKind, Plan, Pod, PodPlan, Time};

use super::facts::{Facts, UNNAMED, pod_plan};
use crate::notice::InForce;
use crate::record::{Ask, Drainer, REPORT};

/// The replica that recorded a notice has read the Node afresh, and the leader's cache may be this far behind.
pub const MARK_LAG: Duration = Duration::seconds(3);
/// A drainer asks for its pods all at once, and word of them trickles in. It is over once none has come for this long.
const GATHERING_TIME: Duration = Duration::seconds(2);

impl<'a> Facts<'a> {
    /// Whether the plan only helps another tool's drain.
    pub fn is_foreign(&self) -> bool {
        self.cause == NoticeKind::Eviction
    }

    /// Whether it only records what that costs.
    pub fn only_reports(&self) -> bool {
        let is_cause = |it: &&InForce| self.plan.as_ref().is_some_and(|plan| plan.cause == *it.key);
        self.is_foreign() && self.notices.iter().find(is_cause).is_some_and(|it| it.notice.detail(REPORT).is_some())
    }

    /// Whether the drainer of this notice has taken its cordon or its taint off the Node.
    pub fn is_given_back(&self, notice: &Notice, seen: Time) -> bool {
        seen + MARK_LAG <= self.now && self.node().is_some_and(|node| !Drainer::of(notice).has_marked(node))
    }

    fn with_notice(&self, ask: &'a Ask) -> Option<(&'a Ask, &InForce<'a>)> {
        Some((ask, self.notices.iter().find(|it| *it.key == ask.notice)?))
    }

    /// The asks of the notices in force, by UID, whether or not their drainers still ask.
    pub fn all_asks(&self) -> impl Iterator<Item = (&'a String, &'a Ask, &'a Notice)> {
        let asks = self.view.spec.evictions.iter();
        asks.filter_map(|(uid, ask)| Some((uid, ask, self.with_notice(ask)?.1.notice)))
    }

    /// The same for one pod.
    pub fn ask(&self, uid: &str) -> Option<(&'a Ask, &'a Notice)> {
        self.with_notice(self.view.spec.evictions.get(uid)?).map(|(ask, it)| (ask, it.notice))
    }

    /// Whether a drainer still asks for the pod.
    pub fn is_asked(&self, uid: &str) -> bool {
        let found = self.view.spec.evictions.get(uid).and_then(|ask| self.with_notice(ask));
        found.is_some_and(|(ask, it)| self.now < ask.lapses(it.notice) && !self.is_given_back(it.notice, it.seen))
    }

    /// Karpenter's notice, if it has asked for the pod and is still at work. It does not ask again for a pod that we have
    /// annotated, so its silence says nothing.
    pub fn karpenter_wants(&self, uid: &str) -> Option<&'a Notice> {
        let (_, it) = self.with_notice(self.view.spec.evictions.get(uid)?)?;
        (Drainer::of(it.notice) == Drainer::Karpenter && !self.is_given_back(it.notice, it.seen)).then_some(it.notice)
    }

    /// Whether a drainer is after the pod, asking or not.
    pub fn is_wanted(&self, uid: &str) -> bool {
        self.is_asked(uid) || self.karpenter_wants(uid).is_some()
    }

    /// From when on the webhook admits the pod's eviction, whatever this drain waits for.
    pub fn hold_ends(&self, uid: &str) -> Time {
        let grace = self.pods().and_then(|pods| pods.get(uid)).map(|pod| pod.grace).unwrap_or_default();
        self.ask(uid).map_or(Time::MAX, |(ask, notice)| ask.hold_ends(notice, self.longest_hold, grace))
    }

    /// When half of its hold is over. The rest is for its successor.
    pub fn halfway(&self, uid: &str) -> Time {
        let half = |since: Time| since + Duration::millis((self.hold_ends(uid) - since).as_millis() / 2);
        self.ask(uid).map_or(Time::MAX, |(ask, _)| half(ask.since))
    }

    /// When the drain stops waiting for its turn and for the ceiling, because another tool is taking its pods anyway.
    pub fn overtaken_at(&self) -> Time {
        let held = self.all_asks().filter(|(uid, _, notice)| self.is_asked(uid) && notice.detail(REPORT).is_none());
        held.map(|(uid, ..)| self.halfway(uid)).min().unwrap_or(Time::MAX)
    }

    /// Every ask by UID, also of a notice that is over, with the time at which its drainer counts as having stopped.
    pub fn lapsing_asks(&self) -> impl Iterator<Item = (&'a String, &'a Ask, Time)> {
        let spec = self.view.spec;
        spec.evictions
            .iter()
            .filter_map(|(uid, ask)| Some((uid, ask, ask.lapses(&spec.notices.get(&ask.notice)?.notice))))
    }

    /// Until when more asks are to be expected.
    pub fn gathers_until(&self) -> Time {
        self.all_asks().map(|(_, ask, _)| ask.since + GATHERING_TIME).max().unwrap_or_default()
    }

    /// How the pod leaves, or `None` if it does not. Another tool takes the pods that it asks for, whatever the plan says,
    /// and in its drain no others leave. A move that has begun is seen through.
    pub fn departure<'p>(&self, plan: &'p Plan, pod: &Pod, is_relabelled: bool) -> Option<&'p PodPlan> {
        let is_asked = self.is_asked(&pod.uid) || is_relabelled && self.ask(&pod.uid).is_some();
        match pod_plan(plan, pod) {
            None if is_asked && plan.evict && !pod.finished => Some(plan.pods.get(&pod.key()).unwrap_or(&UNNAMED)),
            how => how.filter(|_| is_asked || pod.stops_by.is_some() || !self.is_foreign()),
        }
    }

    /// In another tool's drain, the pods that it has yet to ask for, or has stopped asking for. A successor that has landed
    /// here is none of them, since a drainer may have listed its pods once and for all.
    pub fn unasked<'p>(&self, plan: &'p Plan) -> impl Iterator<Item = &'p PodPlan> {
        let is_successor = |pod: &Pod| {
            self.ask(&pod.uid).is_none()
                && self.all_asks().any(|(_, ask, _)| ask.workload.is_some() && ask.workload == pod.workload())
        };
        let is_own = |pod: &Pod| self.view.settings.own_pod.as_ref() == Some(&pod.uid);
        let pods =
            self.each_pod().filter(|pod| self.is_foreign() && pod.stops_by.is_none() && !self.is_asked(&pod.uid));
        pods.filter(move |pod| !is_own(pod) && !is_successor(pod)).filter_map(|pod| pod_plan(plan, pod))
    }
}
