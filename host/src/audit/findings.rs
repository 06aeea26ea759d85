//! From what happened to a workload's pods to a verdict, its causes and their fixes.

use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, NoticeKind, Time};
use serde::Serialize;

use super::room::Stranded;
use super::snapshot::PlacedPod;
use ebbtide_sim::story::{Bar, Ending};

/// What a spot warning leaves a pod that is told to stop at once.
pub const SPOT_WARNING: Duration = Duration::minutes(2);
/// A pod that a policy has held for this long goes only because the drain's time is up.
const HELD_FOR_GOOD: Duration = Duration::minutes(15);

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// It loses no more pods than its own rolling update would
    #[default]
    #[value(hide = true)]
    Safe,
    /// It keeps a Ready pod, but loses more than that, or requests, or a pod's grace
    Degraded,
    /// It has no Ready pod for a while
    Down,
    /// Its eviction is refused until the drain's time is up
    Blocked,
}

/// In the order in which to mend them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    TwoBudgets,
    BudgetAllowsNothing,
    HeldByPolicy,
    NoController,
    LocalVolume,
    NoRoom,
    SingleReplica,
    ReplicasTogether,
    LongGrace,
    NoPreStop,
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
            Self::HeldByPolicy => {
                "See why with `ebbtide simulate --node`. The hold may lift by itself in a real drain."
            }
            Self::NoController => "Run it under a Deployment, StatefulSet or Job, so that it is started again.",
            Self::LocalVolume => "Use a network volume such as EBS, or keep it on nodes that are not replaced.",
            Self::NoRoom => {
                "Keep spare capacity that it can use, loosen its node selector or affinity, or roll with --surge."
            }
            Self::SingleReplica => {
                "Run two or more replicas. For a Deployment, allow.relabel_pods starts a successor first."
            }
            Self::ReplicasTogether => "Spread its pods over nodes and zones with topologySpreadConstraints.",
            Self::LongGrace => "Bring terminationGracePeriodSeconds under 110, or keep it off spot instances.",
            Self::NoPreStop => {
                "Add a preStop sleep of 20 s or so, or set allow.relabel_pods to take its traffic away first."
            }
        }
    }
}

/// When a pod's eviction was first tried.
pub fn asked(bar: &Bar) -> Option<Time> {
    bar.refused.or(bar.start)
}

/// How many of its `ready` pods the workload of this one may lack at a time.
fn may_lack(PlacedPod { pod, budget, .. }: &PlacedPod, strategy: Option<(u32, u32)>, ready: u32) -> u32 {
    let count = match (budget, strategy) {
        (Some((allowed, _)), _) => *allowed,
        _ if ebbtide_core::drain::Workload::is_stateful(pod) => 1,
        (None, Some((max_unavailable, _))) => max_unavailable,
        (None, None) => ready / 4,
    };
    count.max(1)
}

/// One workload in one run.
pub struct Seen<'a> {
    pub notice: &'a NoticeKind,
    pub start: Time,
    /// When the first pod of any workload was [asked] to go.
    pub first_asked: Option<Time>,
    /// Its pods on the leaving nodes.
    pub pods: Vec<(&'a PlacedPod, &'a Bar, Option<Stranded>)>,
    /// How many Ready pods it has on other nodes.
    pub elsewhere: u32,
    /// Its fewest Ready pods and its time without one, if it is of a kind that the model follows.
    pub modelled: Option<(u32, Duration)>,
    pub strategy: Option<(u32, u32)>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub verdict: Verdict,
    /// Each with its particulars.
    pub causes: BTreeMap<Cause, String>,
    pub notice: NoticeKind,
    pub ready: u32,
    pub lowest_ready: u32,
    /// `None` if it stays down until somebody helps.
    pub down: Option<Duration>,
    /// How many of its pods are on the leaving nodes.
    pub here: u32,
    /// Whether it waited for no other workload.
    pub goes_first: bool,
    /// Its verdict if pods could be relabelled.
    pub with_relabelling: Verdict,
}

impl Finding {
    /// `None` if none of its pods had to move.
    pub fn of(seen: &Seen) -> Option<Self> {
        let (first, here) = (seen.pods.first()?.0, seen.pods.len() as u32);
        let ready = here + seen.elsewhere;
        let at_a_time = may_lack(first, seen.strategy, ready);
        let lost = first.budget.map_or(here, |_| here.min(at_a_time));
        let (lowest_ready, down) = seen.modelled.unwrap_or((ready - lost, Duration::ZERO));
        let mut it = Self {
            verdict: Verdict::Safe,
            causes: BTreeMap::new(),
            notice: seen.notice.clone(),
            ready,
            lowest_ready,
            down: Some(down),
            here,
            goes_first: seen.pods.iter().any(|(_, bar, _)| asked(bar) == seen.first_asked),
            with_relabelling: Verdict::Safe,
        };
        for (placed, bar, stranded) in &seen.pods {
            it.judge_pod(seen, placed, bar, *stranded);
        }
        let verdict = if lowest_ready == 0 { Verdict::Down } else { Verdict::Degraded };
        // A pod that runs to completion serves nobody, and its controller runs it again.
        let dips = lowest_ready < ready && first.pod.is_replicated();
        if dips && ready == 1 {
            it.add(verdict, Cause::SingleReplica, "it has one Ready replica".into());
        } else if dips && (seen.elsewhere == 0 || lowest_ready < ready.saturating_sub(at_a_time)) {
            it.add(verdict, Cause::ReplicasTogether, format!("{here} of its {ready} replicas go together"));
        }
        let lasts =
            [Cause::NoController, Cause::LocalVolume, Cause::NoRoom].iter().any(|cause| it.causes.contains_key(cause));
        it.down = it.down.filter(|down| lowest_ready > 0 || !lasts && *down != Duration::ZERO);
        it.with_relabelling = it.verdict;
        Some(it)
    }

    fn judge_pod(
        &mut self,
        seen: &Seen,
        PlacedPod { pod, budget, service, .. }: &PlacedPod,
        bar: &Bar,
        stranded: Option<Stranded>,
    ) {
        // A spot warning leaves no time to wait for a budget that is merely slow.
        let is_patient = *seen.notice != NoticeKind::Spot;
        let refused = bar.refused.is_some() && bar.outcome != Ending::Evicted;
        let unasked = bar.start.is_none() && !bar.stays && bar.refused.is_none();
        let held = bar.held.as_ref().filter(|_| bar.start.is_none_or(|start| start - seen.start >= HELD_FOR_GOOD));
        let budgets = pod.budgets.join(" and ");
        match budget {
            Some(_) if refused && pod.budgets.len() > 1 => {
                self.add(Verdict::Blocked, Cause::TwoBudgets, format!("the budgets {budgets} both select it"));
            }
            Some((0, _)) if refused => {
                self.add(
                    Verdict::Blocked,
                    Cause::BudgetAllowsNothing,
                    format!("the budget {budgets} allows no disruption"),
                );
            }
            Some(_) if refused && is_patient => self.verdict = Verdict::Blocked,
            _ if is_patient
                && (held.is_some() || unasked && seen.pods.iter().all(|(_, _, stranded)| stranded.is_none())) =>
            {
                let reason = held.map_or("its drain does not come to it", String::as_str);
                self.add(Verdict::Blocked, Cause::HeldByPolicy, format!("it is held: {reason}"));
            }
            _ => {}
        }
        match stranded {
            _ if pod.controller.is_none() => {
                self.add(Verdict::Down, Cause::NoController, "nothing starts it again".into())
            }
            Some(Stranded::LocalVolume) => {
                self.add(Verdict::Degraded, Cause::LocalVolume, "its volume is on the node".into())
            }
            Some(Stranded::NoRoom) => self.add(Verdict::Degraded, Cause::NoRoom, "no other node can take it".into()),
            None => {}
        }
        if bar.outcome == Ending::Killed && pod.grace >= SPOT_WARNING {
            self.add(Verdict::Degraded, Cause::LongGrace, format!("its grace of {} is cut short", pod.grace));
        }
        if service.is_some() && !pod.pre_stop && !bar.withdrawn && bar.start.is_some() {
            self.add(
                Verdict::Degraded,
                Cause::NoPreStop,
                "it has no preStop, and stops while requests still come".into(),
            );
        }
    }

    fn add(&mut self, verdict: Verdict, cause: Cause, particulars: String) {
        self.verdict = self.verdict.max(verdict);
        self.causes.entry(cause).or_insert(particulars);
    }

    /// Whether it is worth a second run to see what relabelling would do.
    pub fn may_yield_to_relabelling(&self) -> bool {
        use Cause::{BudgetAllowsNothing, NoPreStop, ReplicasTogether, SingleReplica};
        self.causes
            .keys()
            .any(|cause| matches!(cause, BudgetAllowsNothing | SingleReplica | ReplicasTogether | NoPreStop))
    }

    /// Two findings about a workload that agree in this are taken to gain the same from relabelling.
    pub fn situation(&self) -> (String, u32, bool, Verdict, Vec<Cause>) {
        (self.notice.to_string(), self.here, self.goes_first, self.verdict, self.causes.keys().copied().collect())
    }

    /// Becomes the worse of the two, with the causes of both.
    pub fn absorb(&mut self, mut other: Self) {
        let harm = |it: &Self| (it.verdict, it.ready - it.lowest_ready.min(it.ready), it.down.is_none(), it.down);
        if harm(&other) > harm(self) {
            std::mem::swap(self, &mut other);
        }
        self.with_relabelling = self.with_relabelling.max(other.with_relabelling);
        other.causes.append(&mut self.causes);
        self.causes = other.causes;
    }
}
