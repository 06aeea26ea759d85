//! Whose a lifecycle hook is, and where its instance stands.

use ebbtide_sdk::Duration;

/// The hooks that EKS puts on managed node groups, and answers itself.
pub const EKS_HOOKS: [&str; 2] = ["Terminate-LC-Hook", "Launch-LC-Hook"];

/// A lifecycle hook of a group.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub name: String,
    pub terminating: bool,
    /// The ARN that it notifies.
    pub target: String,
    pub heartbeat_timeout: Duration,
    pub global_timeout: Duration,
}

/// What the config says about whose a hook is.
#[derive(Clone, Debug, Default)]
pub struct Ownership {
    /// The names of our hooks, if the config lists them.
    pub names: Option<Vec<String>>,
    /// How the ARN of each of our queues ends: `:ACCOUNT:NAME`.
    pub queues: Vec<String>,
}

impl Ownership {
    /// Whether a hook is ours by its name alone, if the name decides it.
    pub fn by_name(&self, name: &str, terminating: bool) -> Option<bool> {
        match &self.names {
            Some(ours) => Some(ours.iter().any(|own| own == name)),
            None => (!terminating || EKS_HOOKS.contains(&name)).then_some(false),
        }
    }

    /// Whether a hook is ours, given all hooks of its group.
    pub fn is_ours(&self, hook: &Definition, all: &[Definition]) -> bool {
        let notifies_us = hook.target.contains(":sqs:") && self.queues.iter().any(|end| hook.target.ends_with(end));
        let only_one = all.iter().filter(|other| other.terminating).count() == 1;
        self.by_name(&hook.name, hook.terminating).unwrap_or(notifies_us || only_one)
    }
}

/// An instance's place in its group.
#[derive(Clone, Debug)]
pub struct Enrolment {
    pub instance_id: String,
    pub group: String,
    /// Such as `InService` or `Terminating:Wait`.
    pub state: String,
}

impl Enrolment {
    /// Whether its termination was abandoned, and it now runs on until somebody asks for that again.
    pub fn is_retained(&self) -> bool {
        self.state.ends_with(":Retained")
    }

    /// Whether some hook holds the instance.
    pub fn is_waiting(&self) -> bool {
        self.state.ends_with(":Wait")
    }

    /// Whether its hooks have ended, and Auto Scaling has not put it back in service.
    pub(super) fn is_past_hooks(&self) -> bool {
        self.state.ends_with(":Proceed") || self.state == "Terminated" || self.is_retained()
    }
}
