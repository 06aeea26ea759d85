//! What the machine asks for, and what it is told in return. Every effect is safe to repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_sdk::{
    Admission, Arrival, Drain, Duration, HookResult, Instance, Map, Notice, Plan, Pod, Run, RunResult, Terminate, Time,
};

use crate::group::{ScalingGroup, Surplus};
use crate::record::{Account, Cost, Decision, Mark, NodeRef, Phase, Status, TargetRef, Uncounted};
use crate::report::Reason;
use crate::request::LocalVolume;

/// Names an effect while it is under way. No two with one name run together. A `String` is a pod's UID, unless it says
/// otherwise.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Store,
    Plan,
    Mark,
    Evict(String),
    Delete(String),
    ReadPod(String),
    ListPods,
    Deregister(TargetRef),
    Register(TargetRef),
    /// By notice key.
    Answer(String),
    /// By the run's name.
    Run(String),
    Inspect,
    Terminate,
    DeleteNode,
    Forget,
    /// By notice key.
    Admit(String),
    ReadNode,
    HealthChecks,
    Finalizer,
    DryRunEviction(String),
    /// Takes off the label that its ReplicaSet holds it by.
    Replace(String),
    /// Takes off that, and labels that its Services and budgets select it by.
    Withdraw(String),
    RestoreTraffic(String),
    RestoreLabels(String),
    Annotate(String),
    Unannotate(String),
    EnterStandby,
    ExitStandby,
    /// Reads the group for a request's checks.
    CheckGroup,
    /// Reads it for a surge.
    ReadGroup,
    Shrink,
    /// Takes an instance that has ended in Standby out of its group.
    LeaveGroup,
    /// Keeps cluster-autoscaler off the replacement's Node.
    Protect,
    Unprotect,
    /// Asks for the drain of the replacement's Node.
    DrainSurplus,
    ListLocalVolumes,
    FindRoom,
    /// By round.
    Account(u32),
    /// As that round gives way to the next. It does not wait for an earlier account, since there is no later chance.
    LastAccount(u32),
    /// By `NAMESPACE/Job/NAME`.
    ReadJob(String),
}

/// Something to do outside. Any of them but `Plan`, `Admit` and `Run` may end as [`Outcome::Failed`]; otherwise as
/// [`Outcome::Done`] unless it says so here. A pod, Node or target that is already gone is done.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Write the status, if the stored revision is the one before. If another leader has written, drop the machine.
    Store(Arc<Status>),
    /// Ask the policies. Ends as [`Outcome::Planned`].
    Plan(Box<Drain>),
    /// Patch the Node. By the time this is done, the view must show the patched Node.
    Mark {
        node: NodeRef,
        add: Vec<Mark>,
        remove: Vec<Mark>,
    },
    /// Evict a pod. Ends as [`Outcome::Refused`] if a budget, a webhook or the like says no.
    Evict {
        pod: PodRef,
        grace: Option<Duration>,
    },
    /// Delete a pod gracefully, past its budget.
    Delete {
        pod: PodRef,
        grace: Option<Duration>,
    },
    /// Read a pod that may have been evicted, bypassing every cache. [`Outcome::Refused`] if it has not been told to stop.
    ReadPod(PodRef),
    /// List the Node's pods, bypassing every cache. Ends as [`Outcome::Listed`].
    ListPods {
        node: String,
    },
    /// By the time this is done, the view must show the target as draining or gone.
    Deregister(TargetRef),
    Register(TargetRef),
    /// Complete a hook. [`Outcome::Refused`] if it turns out to be gone.
    Answer {
        key: String,
        result: HookResult,
    },
    /// Call an action. May give [`Outcome::Handle`] on the way, and ends as [`Outcome::Ran`].
    Run(Box<RunOrder>),
    /// Ask EC2 about the instance, and Auto Scaling too if `lifecycle` is set. Ends as [`Outcome::Inspected`].
    Inspect {
        lifecycle: bool,
    },
    /// Have Auto Scaling terminate the instance. [`Outcome::NotYet`] while it is moving the instance;
    /// [`Outcome::Refused`] if that is not allowed, possible or safe.
    Terminate(Terminate),
    DeleteNode(NodeRef),
    /// Delete the Drain, unless it has changed. When that is done, drop the machine.
    Forget,
    /// Ask the policies about a notice once more. Ends as [`Outcome::Admitted`].
    Admit(Box<Arrival>),
    /// Ask the API server which Node the instance has, if any. By the time this is done, the view must show the answer.
    ReadNode,
    /// Ask Auto Scaling for the load balancers whose health checks can have the instance replaced. `group` is its group,
    /// if that is known. Ends as [`Outcome::Listed`], or as [`Outcome::Refused`] if IAM does not allow it.
    HealthChecks {
        group: Option<String>,
    },
    /// Add our finalizer to the Drain, or remove it unless the Drain has changed. By the time this is done, the view must
    /// show it.
    Finalizer(bool),
    /// Ask for a pod's eviction as a dry run. Ends as [`Effect::Evict`] does.
    DryRunEviction(PodRef),
    /// Take these labels off a pod, note them on it, and hand it from its ReplicaSet to its Deployment. The view goes on
    /// showing the pod as it was. [`Outcome::Refused`] if that is not allowed, or a quota has no room for its successor.
    RemoveLabels {
        pod: PodRef,
        keys: Vec<String>,
        /// A pod that stays in the budgets that this one leaves. They count again only when such a pod changes.
        sibling: Option<PodRef>,
        /// Until when Karpenter is to buy no room for the pod. The same patch tells it so.
        keep_karpenter_off: Option<Time>,
    },
    /// Put back the labels that are noted on the pod, but for the one that its ReplicaSet holds it by.
    /// [`Outcome::Refused`] if that is not allowed.
    RestoreTraffic(PodRef),
    /// Put back whatever labels are noted on the pod. [`Outcome::NotYet`] until its ReplicaSet has it again. If that is
    /// gone, delete the pod, as Kubernetes would have. [`Outcome::Refused`] if that is not allowed.
    RestoreLabels(PodRef),
    /// For each key of either map: if the pod's annotation is as `from` has it, make it as `to` has it.
    /// [`Outcome::Refused`] if that is not allowed.
    Annotate {
        pod: PodRef,
        from: Map,
        to: Map,
    },
    /// Put the instance in Standby, and have it replaced. [`Outcome::Refused`] if that is not allowed or possible.
    EnterStandby,
    /// Take it out again, which raises its group's desired capacity by one. [`Outcome::NotYet`] while it is entering;
    /// [`Outcome::Refused`] as above.
    ExitStandby,
    /// Describe the instance's group, whose name is given if it is known. Ends as [`Outcome::Group`], or as
    /// [`Outcome::Refused`] if IAM or the config does not allow a roll.
    ReadGroup(Option<String>),
    /// Lower the group's desired capacity by one, by closing an open place or by terminating this instance.
    /// [`Outcome::NotYet`] if the place has been filled meanwhile; [`Outcome::Refused`] as above.
    Shrink {
        group: String,
        surplus: Surplus,
    },
    /// List the PersistentVolumes whose data is on this Node. Ends as [`Outcome::LocalVolumes`], or as
    /// [`Outcome::Refused`] if RBAC does not allow it.
    ListLocalVolumes {
        node: String,
    },
    /// Find out whether the other Nodes can take these pods of this one, by UID, all together. Ends as
    /// [`Outcome::Stranded`].
    FindRoom {
        node: String,
        pods: BTreeSet<String>,
    },
    /// Give a round's account to the log and the history, and what is new in it to the metrics.
    Account(Box<Account>, Uncounted),
    /// Read the Job of this `NAMESPACE/Job/NAME`. Ends as [`Outcome::JobFailed`] or [`Outcome::Done`], or as
    /// [`Outcome::Refused`] if it has gone or RBAC does not allow it.
    ReadJob(String),
}

/// How an effect went.
#[derive(Clone, Debug)]
pub enum Outcome {
    Done,
    /// It may or may not have taken effect.
    Failed(String),
    /// It was understood and turned down.
    Refused(String),
    /// The pod whose labels were to change has gone or is terminating, so there was nothing to do.
    Gone,
    /// Ask again shortly.
    NotYet,
    Planned(Box<Decision<Plan>>),
    Admitted(Box<Decision<Admission>>),
    /// The UIDs of the Node's pods, or the names of load balancers.
    Listed(Vec<String>),
    /// What a successor needs to pick the run up. The run goes on.
    Handle(String),
    Ran(RunResult),
    /// `None` if the instance is in no group.
    Group(Option<Box<ScalingGroup>>),
    LocalVolumes(Vec<LocalVolume>),
    /// With the cause that the Job gives.
    JobFailed(String),
    /// The pods that no Node can take, by UID, each with the cause.
    Stranded(BTreeMap<String, String>),
    /// `instance` is `None` if EC2 does not know it; `lifecycle` is Auto Scaling's state for it.
    Inspected {
        instance: Option<Box<Instance>>,
        lifecycle: Option<String>,
    },
}

/// Something worth telling people.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub reason: Reason,
    pub message: String,
    /// The pod that it is about, if not the Node.
    pub pod: Option<PodRef>,
}

/// One pod and no later namesake.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl PodRef {
    /// As [`Pod::key`].
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl From<&Pod> for PodRef {
    fn from(pod: &Pod) -> Self {
        Self { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
    }
}

/// A run, with all that its action may tell of the drain.
#[derive(Clone, Debug)]
pub struct RunOrder {
    /// The same across re-planning and failover; different for each round, run and repeat of one Drain.
    pub key: String,
    pub name: String,
    pub run: Run,
    pub until: Time,
    pub resume: Option<String>,
    pub drain: Drain,
    /// The node's pods could not be listed, so `drain` has none.
    pub pods_unknown: bool,
    pub cause: Option<Notice>,
    pub phase: Phase,
    pub message: String,
    /// What the round has cost so far.
    pub workloads: Vec<Cost>,
}
