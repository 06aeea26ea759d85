//! The second question: how does this node leave?

use std::collections::BTreeMap;

use crate::shapes::is_default;
use crate::{Duration, Map, Pod, PodPlan, Query, Run, Stage, Taint, Time};

words! {
    /// How a drain ends when its time is up and it is not done.
    pub enum OnTimeout {
        /// As `Failed`, naming what was left.
        Fail = "fail",
        /// As `Completed`.
        Complete = "complete",
    }
}

words! {
    /// The answer to a lifecycle hook.
    pub enum HookResult {
        /// Go on.
        Continue = "continue",
        /// Cuts a terminating instance's other hooks short, and terminates a launching one.
        Abandon = "abandon",
    }
}

words! {
    /// When the Node object is deleted.
    pub enum DeleteNode {
        /// Once EC2 confirms that the instance is terminated.
        AfterTermination = "after-termination",
        /// Once it is drained, if the instance is sure to end; else as [`Self::AfterTermination`].
        AfterDrain = "after-drain",
        /// Never.
        Never = "never",
    }
}

record! {
    /// How a node leaves. Spans count from the moment the drain gets its turn, so planning again resets no timer.
    ///
    /// A drain's *end* is the earliest of its `timeout`, AWS's deadline and the longest that a hook can be kept alive.
    pub struct Plan {
        /// The key of the notice that the plan answers.
        pub cause: String,
        /// Why the plan is as it is.
        pub reason: String,
        /// The drain asks for its turn at this time; by default at once.
        #[serde(skip_serializing_if = "is_default")]
        pub start_at: Option<Time>,
        /// The policies are asked again at this time.
        #[serde(skip_serializing_if = "is_default")]
        pub replan_at: Option<Time>,
        /// When each notice, by key, lapses if the instance is still up. With the last one, everything is undone.
        #[serde(skip_serializing_if = "is_default")]
        pub expire: BTreeMap<String, Time>,
        /// Among drains that wait for a turn, the highest goes first.
        pub priority: i32,
        /// The drain needs a place in each of these groups, which all drains share by name.
        #[serde(skip_serializing_if = "is_default")]
        pub groups: BTreeMap<String, Group>,
        /// A line for a turn that stands still for this long is a setback, and fails a drain that AWS does not force.
        pub queue_timeout: Duration,
        /// Keep the place in each group until the pods' workloads are available again.
        #[serde(skip_serializing_if = "is_default")]
        pub await_recovery: bool,
        /// Once every pod that may go has been refused for this long, give the turn to a drain that waits.
        #[serde(skip_serializing_if = "is_default")]
        pub yield_after: Option<Duration>,
        /// A pod's wait for its workload that outlasts this is a setback, and fails a drain that AWS does not force. It
        /// never lets the pod go. It is also the longest wait for a workload's recovery. At zero, no pod waits for one.
        pub workload_timeout: Duration,
        /// What is put on the Node.
        pub marks: Marks,
        /// Put the marks on at once, without waiting for `start_at` or a turn.
        pub mark_early: bool,
        /// How long the drain may take.
        pub timeout: Duration,
        /// How the drain ends if that is not enough.
        pub on_timeout: OnTimeout,
        /// How long before the end a pod's last moment may come: when its grace and `margin` only just fit. It then goes
        /// at once, whatever waves, waits and blocking runs say. Before AWS's deadline it is at least two minutes.
        /// A grace that does not fit yields to the pod's successor, pace, traffic and budget, down to 30 s.
        pub haste: Duration,
        /// Spare time between the end of that pod's grace and the end of the drain.
        pub margin: Duration,
        /// Whether a pod that cannot be evicted at its last moment is deleted, past its PodDisruptionBudget.
        pub bypass_budgets: bool,
        /// How long to wait for a Node that has not joined yet.
        pub await_node: Duration,
        /// Whether the drain lasts until the Node is Ready. For launch hooks.
        pub await_ready: bool,
        /// How the node leaves its load balancers.
        pub load_balancers: LoadBalancers,
        /// Whether pods are evicted at all.
        pub evict: bool,
        /// How long to wait before the first eviction.
        pub evict_after: Duration,
        /// How each pod leaves, by [`Pod::key`]. One that is not named goes in the normal wave, unless it is a
        /// DaemonSet's.
        #[serde(skip_serializing_if = "is_default")]
        pub pods: BTreeMap<String, PodPlan>,
        /// How long past its grace a terminating pod is still waited for.
        pub stop_slack: Duration,
        /// How long to wait for volumes to detach, once the pods have gone.
        pub volume_timeout: Duration,
        /// Hold evictions until a new Node is Ready.
        #[serde(skip_serializing_if = "is_default")]
        pub replacement: Option<Replacement>,
        /// Have Auto Scaling terminate the instance. The daemon's config has to allow it.
        #[serde(skip_serializing_if = "is_default")]
        pub terminate: Option<Terminate>,
        /// Calls of actions, by a name of the policy's choosing.
        #[serde(skip_serializing_if = "is_default")]
        pub runs: BTreeMap<String, Run>,
        /// The answer to hooks.
        pub hook_result: HookResult,
        /// The answer to hooks when the drain has failed.
        pub hook_result_on_failure: HookResult,
        /// When the Node is deleted.
        pub delete_node: DeleteNode,
        /// Taint the Node `node.kubernetes.io/out-of-service` once EC2 confirms that the instance is down.
        pub out_of_service: bool,
        /// While this gives a reason, the drain stops where it is, and so does its clock. It goes on all the same once AWS
        /// is about to act.
        #[serde(skip_serializing_if = "is_default")]
        pub hold: Option<String>,
        /// What the policies want to read: see [`Plan::look_up`].
        #[serde(skip_serializing_if = "is_default")]
        pub lookups: Vec<Query>,
        /// Changes to [`Drain::memory`](crate::Drain::memory). An empty value removes its key.
        #[serde(skip_serializing_if = "is_default")]
        pub memory: Map,
        /// Ask again whenever a pod becomes Ready or leaves, or a successor or another drain changes. A hold does the same.
        #[serde(skip_serializing_if = "is_default")]
        pub follow: bool,
        /// The drain is one of several that an operator has asked for together.
        #[serde(skip_serializing_if = "is_default")]
        pub roll: Option<Roll>,
    }

    /// A drain's part in a roll.
    #[derive(Default)]
    pub struct Roll {
        /// The one of [`Plan::groups`] that the roll's drains share.
        pub group: String,
        /// Of two drains with the same priority, the lower goes first.
        pub order: u32,
        /// The drain does not run beside one of the roll that has another value here.
        #[serde(skip_serializing_if = "is_default")]
        pub zone: String,
        /// Once this many of the roll's drains have failed, requests that have moved no pod are called off. 0 is never.
        pub max_failures: u32,
        /// How many of the roll's instances may be in Standby, so that Auto Scaling launches their replacements. If this
        /// is not 0, nothing leaves the node until its replacement is Ready. The daemon's config has to allow `terminate`.
        pub surge: u32,
        /// Has no effect: a surge that cannot be had fails the drain.
        #[serde(skip_serializing_if = "is_default")]
        pub surge_optional: bool,
        /// The drain fails if its replacement is not Ready after this long.
        pub replacement_timeout: Duration,
        /// If this is set, no pod goes while its workload is short or one of the pods has no node to go to, except at
        /// its last moment. The drain fails instead: after this long for want of room, and otherwise after
        /// [`Plan::workload_timeout`]. At zero, room is not looked for.
        #[serde(skip_serializing_if = "is_default")]
        pub room_timeout: Option<Duration>,
    }

    /// A limit on drains that run together.
    #[derive(Default)]
    pub struct Group {
        /// The drain waits while the group holds this many.
        pub limit: u32,
        /// Keep the place until the node is restored or gone, not just until it is drained.
        pub while_out_of_service: bool,
    }

    /// Marks on a Node. A key that the Node already has is left as it is.
    #[derive(Default)]
    pub struct Marks {
        /// Whether it is cordoned.
        pub cordon: bool,
        /// Labels.
        #[serde(skip_serializing_if = "is_default")]
        pub labels: Map,
        /// Annotations.
        #[serde(skip_serializing_if = "is_default")]
        pub annotations: Map,
        /// Taints, by key.
        #[serde(skip_serializing_if = "is_default")]
        pub taints: BTreeMap<String, Taint>,
    }

    /// How a node leaves its load balancers.
    pub struct LoadBalancers {
        /// Label it `node.kubernetes.io/exclude-from-external-load-balancers`.
        pub exclude: bool,
        /// Deregister it from target groups and classic load balancers.
        pub deregister: bool,
        /// Do both only once the pods have gone.
        pub after_pods: bool,
        /// How long to wait for its targets to drain.
        pub timeout: Duration,
        /// Also wait for the evicted pods' addresses to leave `ip` target groups.
        pub pod_addresses: bool,
        /// Stay where it is the only healthy target: until another is healthy, or for this long once nothing else is
        /// left to wait for.
        #[serde(skip_serializing_if = "is_default")]
        pub last_target_timeout: Duration,
        /// Pods that take traffic on the node itself go this long after its deregistration.
        #[serde(skip_serializing_if = "is_default")]
        pub local_wait: Duration,
    }

    /// The Node that must be Ready before pods move. Each new Node counts for one drain.
    #[derive(Default)]
    pub struct Replacement {
        /// It was created at this time or later.
        pub since: Time,
        /// It has these labels.
        pub labels: Map,
        /// It is in this Auto Scaling group.
        pub group: Option<String>,
        /// How long to wait for it.
        pub timeout: Duration,
    }

    /// A call of `TerminateInstanceInAutoScalingGroup`.
    #[derive(Default)]
    pub struct Terminate {
        /// At the start, so that the replacement launches at once, instead of after the drain. Skipped unless the
        /// group has a termination hook of ours to hold the instance.
        pub early: bool,
        /// Shrink the group instead of replacing the instance.
        pub decrement: bool,
    }
}

/// The plan that the chain starts from: a plain drain that bypasses nothing.
impl Default for Plan {
    fn default() -> Self {
        Self {
            cause: String::new(),
            reason: String::new(),
            start_at: None,
            replan_at: None,
            expire: BTreeMap::new(),
            priority: 0,
            groups: BTreeMap::new(),
            queue_timeout: Duration::hours(24),
            await_recovery: false,
            yield_after: None,
            workload_timeout: Duration::minutes(10),
            marks: Marks { cordon: true, ..Marks::default() },
            mark_early: false,
            timeout: Duration::minutes(30),
            on_timeout: OnTimeout::Fail,
            haste: Duration::ZERO,
            margin: Duration::seconds(10),
            bypass_budgets: false,
            await_node: Duration::ZERO,
            await_ready: false,
            load_balancers: LoadBalancers::default(),
            evict: true,
            evict_after: Duration::ZERO,
            pods: BTreeMap::new(),
            stop_slack: Duration::seconds(30),
            volume_timeout: Duration::minutes(2),
            replacement: None,
            terminate: None,
            runs: BTreeMap::new(),
            hook_result: HookResult::Continue,
            hook_result_on_failure: HookResult::Continue,
            delete_node: DeleteNode::AfterTermination,
            out_of_service: false,
            hold: None,
            lookups: Vec::new(),
            memory: Map::new(),
            follow: false,
            roll: None,
        }
    }
}

impl Default for LoadBalancers {
    fn default() -> Self {
        Self {
            exclude: true,
            deregister: true,
            after_pods: false,
            // The longest deregistration delay that AWS allows.
            timeout: Duration::hours(1),
            pod_addresses: false,
            last_target_timeout: Duration::ZERO,
            local_wait: Duration::ZERO,
        }
    }
}

impl Plan {
    /// How this pod leaves, to read or change.
    pub fn pod(&mut self, pod: &Pod) -> &mut PodPlan {
        self.pods.entry(pod.key()).or_default()
    }

    /// Calls an action of the daemon's config, as a run of this name.
    pub fn run(&mut self, name: impl Into<String>, action: impl Into<String>) -> &mut Run {
        let run = self.runs.entry(name.into()).or_default();
        run.action = action.into();
        run
    }

    /// Calls an action just before this pod's eviction, which waits for it. The run's name is `ACTION/pre-evict/POD`.
    pub fn before(&mut self, pod: &Pod, action: &str) -> &mut Run {
        self.run_for(pod, action, Stage::PreEvict)
    }

    /// Calls an action once this pod has gone, and has the drain wait for it. The run's name is `ACTION/post-evict/POD`.
    pub fn after(&mut self, pod: &Pod, action: &str) -> &mut Run {
        self.run_for(pod, action, Stage::PostEvict)
    }

    fn run_for(&mut self, pod: &Pod, action: &str, stage: Stage) -> &mut Run {
        let run = self.run([action, "/", stage.as_str(), "/", &pod.key()].concat(), action);
        run.pod = Some(pod.key());
        run.at(stage).blocking()
    }

    /// See [`Plan::hold`](#structfield.hold).
    pub fn hold(&mut self, reason: impl Into<String>) -> &mut Self {
        self.hold = Some(reason.into());
        self
    }

    /// Keeps a value for later plans of this round, which [`Drain::recall`](crate::Drain::recall) it.
    pub fn remember(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.memory.insert(key.into(), value.into());
        self
    }

    /// Lets at most `limit` drains of this group run together. Once a pod has left, the drain keeps its place until its
    /// workloads are back, whether or not later plans name the group.
    pub fn limit(&mut self, group: impl Into<String>, limit: u32) -> &mut Group {
        let group = self.groups.entry(group.into()).or_default();
        group.limit = limit;
        group
    }

    /// Asks to plan again at this time, or sooner if another policy has asked for that.
    pub fn ask_again(&mut self, at: Time) -> &mut Self {
        self.replan_at = Some(self.replan_at.map_or(at, |earlier| earlier.min(at)));
        self
    }

    /// Says why.
    pub fn because(&mut self, reason: impl Into<String>) -> &mut Self {
        self.reason = reason.into();
        self
    }
}
