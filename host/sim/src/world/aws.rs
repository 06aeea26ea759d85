//! What EC2, Auto Scaling and the load balancers do.

use ebbtide_sdk::{Duration, Fate, HookResult, InstanceState, NoticeKind, Target};

use super::{Event, Hook, World};
use crate::scenario::{BalancerSpec, NoticeSpec, applies};
use crate::story::{Bar, Ending, Kind};
use ebbtide_core::drain::Outcome;

/// From `stopping` or `shutting-down` to the final state.
const SHUTDOWN: Duration = Duration::seconds(20);
/// From the end of the last hook to Auto Scaling's next move.
const AFTER_HOOK: Duration = Duration::seconds(2);
/// From power-on to a Ready Node.
const BOOT: Duration = Duration::seconds(40);
/// Auto Scaling's limits on a hook's life.
const HEARTBEATS: u64 = 100;
const LONGEST_HOOK: Duration = Duration::hours(48);
/// Every target is on this port.
pub(super) const PORT: u16 = 80;

impl World {
    /// Whether the instance is up, as far as EC2 is concerned.
    pub fn is_running(&self, server: usize) -> bool {
        self.servers[server].instance.state == InstanceState::Running
    }

    fn set_state(&mut self, server: usize, state: InstanceState) {
        self.log(Some(server), "Instance", format!("is {state}"));
        self.servers[server].instance.state = state;
        if self.state_changes {
            self.announce_state(server);
        }
    }

    pub(super) fn go_down(&mut self, server: usize, fate: &Fate, back_after: Option<Duration>) {
        use InstanceState::{Running, ShuttingDown, Stopped, Stopping};
        match (fate, &self.servers[server].instance.state) {
            (Fate::Terminate, Running | Stopping | Stopped) => self.set_state(server, ShuttingDown),
            (Fate::Stop, Running) => self.set_state(server, Stopping),
            (Fate::Reboot, Running) => drop(self.log(Some(server), "Instance", "reboots".into())),
            _ => return,
        }
        self.after(SHUTDOWN, Event::Off(server));
        match (fate, back_after) {
            (Fate::Reboot, _) => self.after(BOOT, Event::Up(server)),
            (Fate::Stop, Some(span)) => self.after(SHUTDOWN + span, Event::Up(server)),
            _ => {}
        }
        if let Some(node) = &mut self.servers[server].node {
            (node.ready, node.unreachable) = (false, true);
        }
        self.kill_pods(server);
        self.node_changed(server);
    }

    pub(super) fn power_off(&mut self, server: usize) {
        match self.servers[server].instance.state {
            InstanceState::Stopping => self.set_state(server, InstanceState::Stopped),
            InstanceState::ShuttingDown => {
                self.set_state(server, InstanceState::Terminated);
                for key in self.servers[server].hooks.keys().cloned().collect::<Vec<_>>() {
                    self.close_hook(server, &key, Ending::Expired);
                }
                for balancer in self.servers[server].targets.keys().cloned().collect::<Vec<_>>() {
                    self.drop_target(server, &balancer);
                }
            }
            _ => {}
        }
    }

    pub(super) fn come_back(&mut self, server: usize) {
        match self.servers[server].instance.state {
            InstanceState::Stopped => {
                self.servers[server].instance.launched = self.now;
                self.set_state(server, InstanceState::Running);
            }
            InstanceState::Running => drop(self.log(Some(server), "Instance", "has rebooted".into())),
            _ => return,
        }
        let boot_id = format!("boot-{}", self.number());
        let it = &mut self.servers[server];
        let relaunched = it.lifecycle == "Terminating:Proceed";
        if relaunched {
            it.lifecycle = "InService";
        }
        it.node.iter_mut().for_each(|node| node.boot_id.clone_from(&boot_id));
        self.join(server);
        self.set_ready(server);
        self.restart_pods(server);
        if relaunched && self.groups.contains_key(&self.scenario.node[server].group) {
            self.attach(server);
        }
        let name = &self.servers[server].story.name;
        let launch =
            self.scenario.notice.iter().find(|it| it.kind == NoticeKind::LaunchHook && applies(&it.node, name));
        if let Some(launch) = launch.filter(|_| relaunched).cloned() {
            self.issue_as(server, &launch);
        }
    }

    pub(super) fn open_hook(&mut self, server: usize, key: &str, name: &str, spec: &NoticeSpec, fate: Fate) {
        let (timeout, launching) = (spec.heartbeat_timeout, spec.kind == NoticeKind::LaunchHook);
        let limit = self.now + Duration::millis(timeout.as_millis().saturating_mul(HEARTBEATS)).min(LONGEST_HOOK);
        let lapses = Some(self.now + timeout);
        let (foreign, back_after) = (spec.foreign, spec.back_after);
        let (name, opened) = (name.into(), self.now);
        let hook = Hook { waiting: true, launching, foreign, lapses, limit, name, opened, timeout, fate, back_after };
        let it = &mut self.servers[server];
        it.lifecycle = if launching { "Pending:Wait" } else { "Terminating:Wait" };
        // A launch that is overtaken goes where the termination goes.
        it.hooks.values_mut().filter(|_| !launching).for_each(|other| other.fate.clone_from(&hook.fate));
        it.hooks.insert(key.into(), hook);
        let bar = Bar::new(Kind::Hook, spec.kind.as_str(), Some(self.now), Ending::Waiting);
        it.bars.insert((Kind::Hook, key.into()), bar);
        self.after(timeout, Event::HookTimeout(server, key.into()));
    }

    /// A heartbeat. False if the hook does not wait.
    pub(super) fn extend_hook(&mut self, server: usize, key: &str) -> bool {
        let hook = self.servers[server].hooks.get_mut(key).filter(|hook| hook.waiting);
        hook.map(|hook| hook.lapses = Some(self.now + hook.timeout)).is_some()
    }

    /// Whether this is the moment at which the hook expires.
    pub fn expires_now(&self, server: usize, key: &str) -> bool {
        let due = |hook: &Hook| hook.waiting && hook.lapses.unwrap_or(hook.limit).min(hook.limit) <= self.now;
        self.servers[server].hooks.get(key).is_some_and(due)
    }

    pub(super) fn time_out(&mut self, server: usize, key: &str) {
        if self.expires_now(server, key) {
            self.log(Some(server), "Hook", "expires".into()).warning = true;
            self.close_hook(server, key, Ending::Expired);
        } else if let Some(hook) = self.servers[server].hooks.get(key).filter(|hook| hook.waiting) {
            self.at(hook.lapses.unwrap_or(hook.limit).min(hook.limit), Event::HookTimeout(server, key.into()));
        }
    }

    pub(super) fn answer_hook(&mut self, server: usize, key: &str, result: &HookResult) -> Outcome {
        let ending = if *result == HookResult::Abandon { Ending::Abandon } else { Ending::Continue };
        if self.close_hook(server, key, ending) {
            return Outcome::Done;
        }
        let enrolment = Ok(Some(self.enrolment(server)));
        let heartbeat = self.servers[server].heartbeats.get_mut(key);
        heartbeat.map_or(Outcome::NotYet, |running| running.machine.answer_denied(&enrolment, self.now))
    }

    /// False if it was not waiting.
    fn close_hook(&mut self, server: usize, key: &str, ending: Ending) -> bool {
        let it = &mut self.servers[server];
        let Some(hook) = it.hooks.get_mut(key).filter(|hook| hook.waiting) else { return false };
        hook.waiting = false;
        let fate = if hook.launching && ending != Ending::Continue { Fate::Terminate } else { hook.fate.clone() };
        let back_after = hook.back_after;
        if let Some(bar) = it.bar(Kind::Hook, key) {
            (bar.end, bar.outcome) = (Some(self.now), ending);
        }
        if it.hooks.values().all(|hook| !hook.waiting) {
            it.lifecycle = if fate == Fate::Unknown { "InService" } else { "Terminating:Proceed" };
            self.after(AFTER_HOOK, Event::Down(server, self.now, fate, back_after));
        }
        true
    }

    /// Whether the instance is a healthy target of the balancer of this name.
    pub fn is_healthy_in(&self, server: usize, name: &str) -> bool {
        let it = &self.servers[server];
        it.targets.get(name) == Some(&None) && it.node.as_ref().is_some_and(|node| node.ready)
    }

    /// The balancer's healthy targets beside the scenario's nodes.
    pub fn other_targets(&self, balancer: &BalancerSpec) -> u32 {
        u32::from(balancer.other_targets)
            + if balancer.is_attached() { self.launched_nodes().count() as u32 } else { 0 }
    }

    /// The instance's places in the load balancers, as they are now.
    pub(super) fn targets(&self, server: usize) -> Vec<Target> {
        let places = self.scenario.balancer.iter().filter_map(|balancer| {
            let draining = self.servers[server].targets.get(&balancer.name)?.is_some();
            let others =
                (0..self.servers.len()).filter(|other| *other != server && self.is_healthy_in(*other, &balancer.name));
            Some(Target {
                balancer: balancer.name.clone(),
                port: Some(PORT),
                draining,
                healthy: self.is_healthy_in(server, &balancer.name),
                healthy_others: others.count() as u32 + self.other_targets(balancer),
                ..Target::default()
            })
        });
        places.collect()
    }

    pub(super) fn deregister(&mut self, server: usize, name: &str) {
        let delay = self.scenario.balancer.iter().find(|balancer| balancer.name == name).map(|found| found.delay);
        let it = &mut self.servers[server];
        let (Some(delay), Some(drained @ None)) = (delay, it.targets.get_mut(name)) else { return };
        *drained = Some(self.now + delay);
        let bar = Bar::new(Kind::Balancer, name, Some(self.now), Ending::Deregistered);
        it.bars.insert((Kind::Balancer, name.into()), bar);
        self.after(delay, Event::TargetDrained(server, name.into()));
    }

    /// ELB takes only a running instance.
    pub(super) fn register(&mut self, server: usize, name: &str) {
        if self.is_running(server) {
            self.end_bar(server, Kind::Balancer, name);
            self.servers[server].targets.insert(name.into(), None);
            self.log(Some(server), "Balancer", format!("{name} has it registered again"));
            self.targets_changed(server);
        }
    }

    pub(super) fn target_drained(&mut self, server: usize, name: &str) {
        if self.servers[server].targets.get(name) == Some(&Some(self.now)) {
            self.drop_target(server, name);
        }
    }

    fn drop_target(&mut self, server: usize, name: &str) {
        self.servers[server].targets.remove(name);
        self.end_bar(server, Kind::Balancer, name);
        self.targets_changed(server);
    }

    pub(super) fn end_bar(&mut self, server: usize, kind: Kind, id: &str) {
        if let Some(bar) = self.servers[server].bar(kind, id) {
            bar.end.get_or_insert(self.now);
        }
    }
}
