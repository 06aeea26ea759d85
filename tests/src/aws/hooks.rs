//! Lifecycle hooks: firing them, keeping them alive, and what follows when they end.

use std::time::{Duration, Instant};

use super::{Aws, Instance, QUEUE, State, notices, uuid};
use crate::{eventually, secs};

/// How a hook's message travels, and to which queue.
#[derive(Clone, Debug)]
pub enum Route {
    /// The queue is the hook's own target.
    Direct(String),
    /// The hook's target is a topic that the queue subscribes to.
    Sns(String),
    /// The hook has no target, and a rule forwards its event.
    EventBridge(String),
    /// No message is sent.
    Nowhere,
}

/// Describes a lifecycle hook.
#[derive(Clone, Debug)]
pub struct Hook {
    pub(super) name: String,
    pub(super) launch: bool,
    pub(super) heartbeat: Duration,
    pub(super) default_result: &'static str,
    pub(super) route: Route,
    pub(super) role: Option<String>,
}

impl Hook {
    /// A termination hook that targets the usual queue, and is abandoned after 300 s without a heartbeat.
    pub fn terminate(name: &str) -> Self {
        let route = Route::Direct(QUEUE.into());
        Self { name: name.into(), launch: false, heartbeat: secs(300), default_result: "ABANDON", route, role: None }
    }

    /// A launch hook, otherwise the same.
    pub fn launch(name: &str) -> Self {
        Self { launch: true, ..Self::terminate(name) }
    }

    /// Sets the heartbeat timeout. Unlike AWS, the stand-in takes less than 30 s, to keep tests short.
    pub fn heartbeat(self, seconds: u64) -> Self {
        Self { heartbeat: secs(seconds), ..self }
    }

    /// Makes `CONTINUE` the result of a timeout.
    pub fn continues(self) -> Self {
        Self { default_result: "CONTINUE", ..self }
    }

    /// Sends its message another way.
    pub fn route(self, route: Route) -> Self {
        Self { route, ..self }
    }

    pub(super) fn transition(&self) -> &'static str {
        if self.launch { "autoscaling:EC2_INSTANCE_LAUNCHING" } else { "autoscaling:EC2_INSTANCE_TERMINATING" }
    }

    /// No heartbeat extends an action beyond this.
    pub(super) fn global_timeout(&self) -> Duration {
        (self.heartbeat * 100).min(secs(48 * 3600))
    }
}

/// How a lifecycle action ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It was completed with `CONTINUE`.
    Continue,
    /// It was completed with `ABANDON`.
    Abandon,
    /// Its heartbeat or global timeout ran out.
    Expired,
    /// The instance went, or another hook was abandoned.
    CutShort,
}

/// One firing of a hook for one instance.
#[derive(Clone, Debug)]
pub struct LifecycleAction {
    /// The instance's id.
    pub instance: String,
    /// The group's name.
    pub group: String,
    /// The hook's name.
    pub hook: String,
    /// The token in its message.
    pub token: String,
    /// When it fired.
    pub fired: Instant,
    /// When each heartbeat came.
    pub heartbeats: Vec<Instant>,
    /// How it ended; `None` while it waits.
    pub ending: Option<Ending>,
    /// When it ended.
    pub ended: Option<Instant>,
    pub(super) settings: Hook,
    pub(super) passage: Passage,
}

impl LifecycleAction {
    fn expiry(&self) -> Instant {
        let beat = *self.heartbeats.last().unwrap_or(&self.fired);
        (beat + self.settings.heartbeat).min(self.fired + self.settings.global_timeout())
    }
}

/// A move of an instance: its origin and destination.
pub(super) type Passage = (&'static str, &'static str);

pub(super) const TERMINATION: Passage = ("AutoScalingGroup", "EC2");
pub(super) const LAUNCH: Passage = ("EC2", "AutoScalingGroup");
const TO_POOL: Passage = ("AutoScalingGroup", "WarmPool");

impl State {
    /// Starts a move, and fires the hooks that it waits for.
    pub(super) fn fire(&mut self, id: &str, passage: Passage, notify: bool) {
        let instance = self.instances.get_mut(id).unwrap_or_else(|| panic!("no instance {id}"));
        let group = instance.member_of().unwrap_or_else(|| panic!("{id} is in no group")).to_owned();
        instance.lifecycle = match passage {
            TERMINATION => "Terminating:Wait",
            TO_POOL => "Warmed:Pending:Wait",
            _ => "Pending:Wait",
        };
        let launch = passage.1 == "AutoScalingGroup";
        let hooks: Vec<_> = self.groups[&group].iter().filter(|hook| hook.launch == launch).cloned().collect();
        if hooks.is_empty() {
            self.arrive(id, passage, false);
        }
        for settings in hooks {
            let action = LifecycleAction {
                instance: id.into(),
                group: group.clone(),
                hook: settings.name.clone(),
                token: uuid(),
                fired: Instant::now(),
                heartbeats: Vec::new(),
                ending: None,
                ended: None,
                settings,
                passage,
            };
            if let Some((queue, message)) = notices::lifecycle(&action).filter(|_| notify) {
                self.send(queue, message.to_string());
            }
            self.waiting.push(action);
        }
    }

    fn arrive(&mut self, id: &str, passage: Passage, abandoned: bool) {
        let Some(instance) = self.instances.get_mut(id) else { return };
        if abandoned || passage == TERMINATION {
            instance.lifecycle = "Terminating:Proceed";
            self.shut_down(id);
        } else if passage == TO_POOL {
            instance.lifecycle = "Warmed:Stopped";
            self.set_state(id, "stopped");
        } else {
            instance.lifecycle = "InService";
        }
    }

    pub(super) fn end_action(&mut self, index: usize, ending: Ending) {
        let mut action = self.waiting.remove(index);
        let expired = ending == Ending::Expired;
        (action.ending, action.ended) = (Some(ending), Some(if expired { action.expiry() } else { Instant::now() }));
        let abandoned = ending == Ending::Abandon || (expired && action.settings.default_result == "ABANDON");
        let (id, passage) = (action.instance.clone(), action.passage);
        self.ended.push(action);
        if abandoned {
            self.drop_actions(&id);
        }
        if !self.waiting.iter().any(|other| other.instance == id) {
            self.arrive(&id, passage, abandoned);
        }
    }

    pub(super) fn drop_actions(&mut self, id: &str) {
        let dropped = self.waiting.extract_if(.., |action| action.instance == id);
        let (ending, ended) = (Some(Ending::CutShort), Some(Instant::now()));
        self.ended.extend(dropped.map(|action| LifecycleAction { ending, ended, ..action }));
    }

    pub(super) fn expire_actions(&mut self) {
        let now = Instant::now();
        while let Some(index) = self.waiting.iter().position(|action| action.expiry() <= now) {
            self.end_action(index, Ending::Expired);
        }
    }
}

impl Aws {
    /// Adds a hook to a group, or replaces the one of that name. The group is created if need be.
    pub fn put_hook(&self, group: &str, hook: Hook) {
        self.remove_hook(group, &hook.name);
        self.state().groups.entry(group.into()).or_default().push(hook);
    }

    /// Removes a hook from a group.
    pub fn remove_hook(&self, group: &str, name: &str) {
        self.state().groups.entry(group.into()).or_default().retain(|hook| hook.name != name);
    }

    /// Scales an instance in: its group's termination hooks fire, and it is terminated once they have ended.
    pub fn scale_in(&self, id: &str) {
        self.state().fire(id, TERMINATION, true);
    }

    /// The same, but the messages are lost. [`Self::send_fixture`] can then send one in any form.
    pub fn scale_in_silently(&self, id: &str) {
        self.state().fire(id, TERMINATION, false);
    }

    /// Scales an instance in to the warm pool, where it is stopped once the hooks have ended.
    pub fn to_warm_pool(&self, id: &str) {
        self.state().fire(id, TO_POOL, true);
    }

    /// Starts an instance from the warm pool, through its group's launch hooks.
    pub fn from_warm_pool(&self, id: &str) {
        let mut state = self.state();
        state.set_state(id, "running");
        state.fire(id, ("WarmPool", "AutoScalingGroup"), true);
    }

    /// Launches an instance now, through its group's launch hooks. Its Node comes with `Cluster::join`.
    pub fn launch(&self, instance: &Instance) {
        self.add_instance(Instance { launched: jiff::Timestamp::now(), ..instance.clone() });
        self.state().fire(&instance.id, LAUNCH, true);
    }

    /// Makes an instance's waiting actions time out now.
    pub fn expire_hooks(&self, id: &str) {
        let mut state = self.state();
        while let Some(index) = state.waiting.iter().position(|action| action.instance == id) {
            state.waiting[index].settings.heartbeat = Duration::ZERO;
            state.end_action(index, Ending::Expired);
        }
    }

    /// Every lifecycle action so far: the ended ones in order of ending, then the waiting ones.
    pub fn actions(&self) -> Vec<LifecycleAction> {
        let state = self.state();
        state.ended.iter().chain(&state.waiting).cloned().collect()
    }

    /// The latest firing of a hook for an instance. Panics if there has been none.
    pub fn action(&self, id: &str, hook: &str) -> LifecycleAction {
        self.latest_action(id, hook).unwrap_or_else(|| panic!("{hook} has not fired for {id}"))
    }

    pub(super) fn latest_action(&self, id: &str, hook: &str) -> Option<LifecycleAction> {
        let state = self.state();
        state.ended.iter().chain(&state.waiting).rfind(|action| action.instance == id && action.hook == hook).cloned()
    }

    /// Whether the usual hook is holding an instance.
    pub fn is_held(&self, id: &str) -> bool {
        self.latest_action(id, super::HOOK).is_some_and(|action| action.ending.is_none())
    }

    /// Waits until the latest firing of a hook for an instance has ended, in any way.
    pub async fn hook_ended(&self, id: &str, hook: &str) -> LifecycleAction {
        let ended = || async { self.latest_action(id, hook).filter(|action| action.ending.is_some()) };
        eventually(&format!("hook {hook} of {id} ends"), ended).await
    }

    /// Waits until the usual hook has ended, asserts that it was with `CONTINUE`, and returns when.
    pub async fn released(&self, id: &str) -> Instant {
        let action = self.hook_ended(id, super::HOOK).await;
        assert_eq!(action.ending, Some(Ending::Continue), "how the hook of {id} ended");
        action.ended.expect("it has ended")
    }
}
