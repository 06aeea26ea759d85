//! Other tools' evictions: who drains a node, which pods it has asked for, and for how long it can be kept waiting.

use ebbtide_sdk::{Duration, Node, Notice, NoticeKind, Time};

use super::plain::stored;

/// The details of an `eviction` notice: its [`Drainer`], and the user that the API server has named.
pub const DRAINER: &str = "drainer";
pub const USER: &str = "user";
/// Present if the webhook only reports.
pub const REPORT: &str = "report";
/// The reason of the plan then.
pub const ONLY_REPORTED: &str = "eviction: only reported";
/// Karpenter's version, if that is too old to read [`DO_NOT_DISRUPT`] as a duration.
pub const OLD_KARPENTER: &str = "old-karpenter";
/// The deadline of the node's NodeClaim. Karpenter deletes each pod its whole grace before that.
pub const CLAIM_DEADLINE: &str = "claim-deadline";

/// Karpenter buys no room for a pod that has this annotation.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// How long a pod is held until a plan says otherwise. kOps gives up after 15 minutes.
pub(crate) const USUAL_HOLD: Duration = Duration::minutes(10);
/// No plan holds a pod for longer.
pub(crate) const LONGEST_HOLD: Duration = Duration::hours(2);
/// cluster-autoscaler gives a pod up after two minutes, and tries every 10 s.
const AUTOSCALER_HOLD: Duration = Duration::seconds(100);
/// EKS gives a node up after this long, or after 20 tries of one pod.
pub(crate) const EKS_ATTEMPT: Duration = Duration::minutes(15);
const EKS_HOLD: Duration = Duration::minutes(10);
const EKS_REFUSALS: u32 = 15;
/// Tries that come faster than this are taken for the start of a back-off.
const LEAST_RETRY_INTERVAL: Duration = Duration::seconds(5);
/// What a drainer is left for its next try, before it would lose the pod.
pub(crate) const RETRY_TIME: Duration = Duration::seconds(10);

/// A tool that drains nodes through the Eviction API. Each variant's comment is its stored name.
#[derive(Clone, Copy, Debug, PartialEq, displaydoc::Display)]
pub enum Drainer {
    /// karpenter
    Karpenter,
    /// cluster-autoscaler
    Autoscaler,
    /// eks
    Eks,
    /// kubectl
    Kubectl,
    /// other
    Other,
}

impl Drainer {
    pub const ALL: [Self; 5] = [Self::Karpenter, Self::Autoscaler, Self::Eks, Self::Kubectl, Self::Other];

    /// Who is draining this Node, if anybody is. A cordon does not say, so there the user has to.
    pub fn on(node: &Node, user: &str) -> Option<Self> {
        let by_user = match user {
            "eks:node-manager" => Self::Eks,
            _ if user.starts_with("system:") && user != "system:admin" => Self::Other,
            _ => Self::Kubectl,
        };
        [Self::Karpenter, Self::Autoscaler, by_user].into_iter().find(|it| it.has_marked(node))
    }

    /// That of an `eviction` notice.
    pub fn of(notice: &Notice) -> Self {
        let name = notice.detail(DRAINER).unwrap_or_default();
        Self::ALL.into_iter().find(|it| it.to_string() == name).unwrap_or(Self::Other)
    }

    /// The key of the taint that it puts on a Node for just as long as it drains that.
    pub fn taint(self) -> Option<&'static str> {
        match self {
            Self::Karpenter => Some("karpenter.sh/disrupted"),
            Self::Autoscaler => Some("ToBeDeletedByClusterAutoscaler"),
            Self::Eks | Self::Kubectl | Self::Other => None,
        }
    }

    pub fn has_marked(self, node: &Node) -> bool {
        match self.taint() {
            Some(key) => node.taints.contains_key(key),
            None => node.cordoned || self == Self::Eks && node.taints.contains_key("eks.amazonaws.com/nodegroup"),
        }
    }

    /// It has stopped asking for a pod once none of its tries has been recorded for this long. The slowest known tool
    /// tries every 20 s. How often EKS does is not known.
    pub fn longest_silence(self) -> Duration {
        if self == Self::Eks { Duration::minutes(3) } else { Duration::seconds(45) }
    }

    /// How often it may be refused one pod, if it counts.
    pub(crate) fn most_refusals(self) -> Option<u32> {
        (self == Self::Eks).then_some(EKS_REFUSALS)
    }
}

/// Whether the Node is cordoned, or has a drainer's taint.
pub fn is_leaving(node: &Node) -> bool {
    Drainer::on(node, "").is_some()
}

stored! {
    /// A drainer's tries to evict one pod.
    pub struct Ask {
        /// The key of the drainer's notice.
        pub notice: String,
        pub namespace: String,
        pub name: String,
        /// Its first try, and a recent one.
        pub since: Time,
        pub last: Time,
        ..
        /// The workload that it served, as `NAMESPACE/KIND/NAME`. The pod may be gone before the leader sees it.
        pub workload: Option<String>,
        /// What counts of its holds under drainers that gave up. Otherwise one that gives up early would never get it.
        pub held_before: Duration,
        /// Counted only for a drainer that counts them itself.
        pub refusals: u32,
        /// How many of those came before `since`.
        pub refused_before: u32,
    }
}

impl Ask {
    /// When its drainer counts as having stopped asking.
    pub fn lapses(&self, notice: &Notice) -> Time {
        self.last + Drainer::of(notice).longest_silence()
    }

    /// When the hold ends, whatever else happens. `longest` is the drain's own limit, and `grace` the pod's.
    pub fn hold_ends(&self, notice: &Notice, longest: Duration, grace: Duration) -> Time {
        let claim = notice.detail(CLAIM_DEADLINE).and_then(|deadline| deadline.parse::<Time>().ok());
        let by_drainer = match Drainer::of(notice) {
            Drainer::Autoscaler => self.since + AUTOSCALER_HOLD,
            Drainer::Eks => (notice.time + EKS_HOLD).min(self.last_refusal(EKS_REFUSALS)),
            Drainer::Karpenter => claim.map_or(Time::MAX, |deadline| deadline - (grace + RETRY_TIME)),
            Drainer::Kubectl | Drainer::Other => Time::MAX,
        };
        by_drainer.min(self.since + (longest - self.held_before))
    }

    /// When it will have been refused this often, at the rate so far.
    fn last_refusal(&self, most: u32) -> Time {
        let intervals = self.refusals.saturating_sub(self.refused_before).saturating_sub(1);
        let Some(interval) = (self.last - self.since).as_millis().checked_div(intervals.into()) else {
            return Time::MAX;
        };
        let left = u64::from(most.saturating_sub(self.refusals));
        self.last + Duration::millis(interval.max(LEAST_RETRY_INTERVAL.as_millis()).saturating_mul(left))
    }
}

/// Whether a plan with a cause of this kind only helps another tool's drain.
pub(crate) fn is_foreign(cause: &str) -> bool {
    cause == NoticeKind::Eviction.as_str()
}
