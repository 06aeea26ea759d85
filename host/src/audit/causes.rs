//! The audit's words: verdicts, their causes, and the fixes.

use serde::Serialize;

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// It loses no more pods than its own rolling update would
    #[default]
    #[value(hide = true)]
    Safe,
    /// No harm was found, but some could not be ruled out
    Unknown,
    /// It keeps a Ready pod, but loses more than that, or requests, or a pod's grace
    Degraded,
    /// It has no Ready pod for a while
    Down,
    /// Its eviction is refused until the drain's time is up
    Blocked,
}

/// In the order in which to mend them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    TwoBudgets,
    BudgetAllowsNothing,
    OperatorBudget,
    DoNotDisrupt,
    HeldByPolicy,
    NoController,
    JobFails,
    LocalVolume,
    NoRoom,
    ReplicasNotReady,
    SingleReplica,
    SoleEndpoint,
    ReplicasTogether,
    LongGrace,
    NoPreStop,
    LocalTraffic,
    NotJudged,
    LocalData,
}

/// A verdict or a cause as it stands in JSON.
pub fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

impl Cause {
    pub fn fix(self) -> &'static str {
        match self {
            Self::TwoBudgets => {
                "Have only one PodDisruptionBudget select its pods: Kubernetes evicts no pod that has two."
            }
            Self::BudgetAllowsNothing => {
                "Set the budget to maxUnavailable: 1, or run more Ready replicas than minAvailable."
            }
            Self::OperatorBudget => {
                "Leave the budget to its operator, which needs a second instance to hand over to. If a drain shows that it does, accept this."
            }
            Self::DoNotDisrupt => "Take karpenter.sh/do-not-disrupt off its pods, or keep them on nodes that stay.",
            Self::JobFails => {
                "Give the Job a podFailurePolicy that ignores DisruptionTarget, or raise its backoffLimit."
            }
            Self::ReplicasNotReady => "Get its other replicas Ready: a drain keeps the last one, and a majority.",
            Self::SoleEndpoint => "Have another pod take over before this one goes, by a pre-evict action or a policy.",
            Self::LocalTraffic => {
                "Run it on several nodes with a preStop that outlasts the health check, or use ip targets."
            }
            Self::NotJudged => "Give the audit the right that it lacks, or try a drain and accept this.",
            Self::LocalData => "None is needed for scratch data. Keep anything else on a network volume.",
            Self::HeldByPolicy => {
                "See why with `ebbtide simulate --node`. The hold may lift by itself in a real drain."
            }
            Self::NoController => "Run it under a Deployment, StatefulSet or Job, so that it is started again.",
            Self::LocalVolume => "Use a network volume such as EBS, or keep it on nodes that are not replaced.",
            Self::NoRoom => {
                "Keep spare capacity that it can use, loosen its node selector or affinity, or use `ebbtide drain --surge`."
            }
            Self::SingleReplica => "Run two or more replicas. For a Deployment, ebbtide can start a successor first.",
            Self::ReplicasTogether => "Spread its pods over nodes and zones with topologySpreadConstraints.",
            Self::LongGrace => "Bring terminationGracePeriodSeconds under 110, or keep it off spot instances.",
            Self::NoPreStop => "Add a preStop sleep of 20 s or so, or let ebbtide take its traffic away first.",
        }
    }
}

/// What one cause does.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Harm {
    /// If it is not `certain`, the worst that it may come to.
    pub verdict: Verdict,
    pub certain: bool,
    pub detail: String,
}

impl Harm {
    /// What it makes of its workload's verdict.
    pub fn known(&self) -> Verdict {
        if self.certain { self.verdict } else { Verdict::Unknown }
    }
}
