//! What AWS or an operator has said about an instance.

use crate::shapes::is_default;
use crate::{Map, Time};

words! {
    /// What a notice is about.
    pub enum NoticeKind {
        /// An operator asked for a drain.
        Request = "request",
        /// EC2 is taking a spot instance back.
        Spot = "spot",
        /// EC2 is taking back reserved capacity.
        CapacityReclaim = "capacity-reclaim",
        /// Auto Scaling is taking the instance out of its group.
        TerminationHook = "termination-hook",
        /// Auto Scaling is putting the instance into service.
        LaunchHook = "launch-hook",
        /// The risk of a spot interruption has risen. Nothing may come of it.
        Rebalance = "rebalance",
        /// AWS has scheduled a reboot, stop or retirement.
        Maintenance = "maintenance",
        /// AWS reports an ongoing problem with the instance.
        HealthIssue = "health-issue",
        /// The instance is stopping or has stopped.
        Stopping = "stopping",
        /// The instance is shutting down or has terminated.
        Terminated = "terminated",
        /// The instance is running, perhaps again.
        Running = "running",
        /// Another tool, such as Karpenter or `kubectl drain`, has asked to evict a pod from a node that it is draining.
        Eviction = "eviction",
    }
}

words! {
    /// What will become of the instance. Not every "termination" ends it.
    pub enum Fate {
        /// It may well carry on.
        Unknown = "unknown",
        /// It ends for good.
        Terminate = "terminate",
        /// It stops, hibernates or goes to a warm pool, and may come back.
        Stop = "stop",
        /// It restarts in place.
        Reboot = "reboot",
    }
}

words! {
    /// How a notice reached ebbtide.
    pub enum Source {
        /// `ebbtide drain`, or an annotation on the Node.
        Operator = "operator",
        /// An SQS queue.
        Queue = "queue",
        /// `ebbtide agent`, from the instance metadata service.
        Agent = "agent",
        /// Polling Auto Scaling.
        Poll = "poll",
        /// The reaper, which found the instance gone.
        Reaper = "reaper",
        /// The eviction webhook.
        Webhook = "webhook",
    }
}

words! {
    /// What Auto Scaling says of a hook.
    pub enum HookState {
        /// Not known yet.
        Checking = "checking",
        /// It is ours, and waits for our answer.
        Waiting = "waiting",
        /// It is somebody else's to answer.
        Foreign = "foreign",
        /// Auto Scaling had no such action, although the notice was fresh.
        Unrecognised = "unrecognised",
        /// It expired, or somebody else answered it.
        Gone = "gone",
        /// We answered it.
        Answered = "answered",
    }
}

record! {
    /// One piece of news about one instance, whichever source it came from.
    #[derive(Default)]
    pub struct Notice {
        /// The same for every copy of this news, and unique among the instance's notices.
        pub key: String,
        /// The EC2 instance id.
        pub instance_id: String,
        /// What it is about.
        pub kind: NoticeKind,
        /// How it came.
        pub source: Source,
        /// When it was issued, which may be well before it arrived.
        pub time: Time,
        /// What will become of the instance.
        pub fate: Fate,
        /// When AWS will act, whatever we do.
        #[serde(skip_serializing_if = "is_default")]
        pub deadline: Option<Time>,
        /// The end of a maintenance window.
        #[serde(skip_serializing_if = "is_default")]
        pub window_end: Option<Time>,
        /// The lifecycle hook that waits, if one does.
        #[serde(skip_serializing_if = "is_default")]
        pub hook: Option<Hook>,
        /// The AWS account, where the source says.
        #[serde(skip_serializing_if = "is_default")]
        pub account: Option<String>,
        /// The AWS region, where the source says.
        #[serde(skip_serializing_if = "is_default")]
        pub region: Option<String>,
        /// The rest: `code` of a Health event, `state` of a state change, `action` of a spot warning, a request's
        /// options, and `drainer` and `user` of an eviction.
        #[serde(skip_serializing_if = "is_default")]
        pub details: Map,
    }

    /// An Auto Scaling lifecycle action.
    #[derive(Default)]
    pub struct Hook {
        /// The hook's name.
        pub name: String,
        /// The Auto Scaling group.
        pub group: String,
        /// Where the instance comes from: `EC2`, `AutoScalingGroup` or `WarmPool`.
        #[serde(skip_serializing_if = "is_default")]
        pub origin: Option<String>,
        /// Where it goes, in the same words.
        #[serde(skip_serializing_if = "is_default")]
        pub destination: Option<String>,
        /// The hook's `NotificationMetadata`.
        #[serde(skip_serializing_if = "is_default")]
        pub metadata: Option<String>,
        /// What Auto Scaling says of it.
        #[serde(skip_serializing_if = "is_default")]
        pub state: HookState,
    }
}

impl Notice {
    /// One of [`Notice::details`].
    pub fn detail(&self, name: &str) -> Option<&str> {
        self.details.get(name).map(String::as_str)
    }
}
