//! Everything that can happen, and who deals with it.

use std::collections::BTreeMap;

use ebbtide_core::drain::{CachedPod, Outcome, Task};
use ebbtide_core::record::{Entry, Pause};
use ebbtide_sdk::{Duration, Fate, Time};

use super::{Call, World};

/// A number that stands first is a server's index. A `u64` names a [`Driver`](super::Driver), and an event for one that
/// is no longer there is dropped.
#[derive(Clone, Debug)]
pub enum Event {
    /// AWS or an operator issues the scenario's notice of this index.
    Issue(usize, usize),
    /// A notice, or a copy of it, reaches a replica.
    Deliver(usize, Box<Entry>),
    /// An operator sets `spec.cancel`.
    Cancel(usize),
    /// Another tool goes over its pods again.
    RetryEvictions(usize),
    /// It tries to evict the pod of this UID.
    TryEviction(usize, String),
    /// The webhook's replica writes its notice and its tries to the Drain.
    RecordAsks(usize, Box<Entry>, super::drainers::Tries),
    Pause(Pause),
    /// An operator lets the first pod of the scenario's table of this index go, or the run of this name.
    LetGo(usize, Option<usize>, Option<String>),
    /// An operator gives the drain this much more time.
    Extend(usize, Duration),
    DeleteDrain(usize),
    Uncordon(usize),
    /// A pod of the scenario's table of this index lands on the Node, cordoned or not.
    Bind(usize, usize),
    /// The instance goes down, unless it has been launched anew since this time. If it only stops, it is back this long
    /// after.
    Down(usize, Time, Fate, Option<Duration>),
    Off(usize),
    Up(usize),
    Join(usize),
    Ready(usize),
    /// Something other than ebbtide deletes the Node.
    RemoveNode(usize),
    /// The hook of this notice key expires, if that is still its time.
    HookTimeout(usize, String),
    /// By pod UID.
    PodGone(usize, String),
    PodFinished(usize, String),
    /// The pod is Ready. Its server is `None` if it runs on one of the other nodes.
    PodReady(Option<usize>, String),
    /// By claim.
    Detach(usize, String),
    /// The delay of the balancer of this name is over.
    TargetDrained(usize, String),
    /// Something other than ebbtide registers the instance with the balancer of this name.
    Reregister(usize, String),

    /// The instance has finished entering Standby.
    InStandby(usize),
    /// The group of this name launches an instance, if it still has an open place.
    Launch(String),
    /// The Node of the launched instance of this index is Ready.
    LaunchedJoins(usize),
    /// It has been drained on request, and is terminated with a decrement.
    LaunchedEnds(usize),

    /// Does nothing. Whoever drives the world can set one to do something at that time.
    Cue(usize),
    /// An object of the scenario appears or goes, or a fault of a read begins or ends.
    Objects,

    /// The leader dies, and another takes over this long after.
    Crash(Duration),
    Elect,
    /// The Kubernetes API goes out of reach, or comes back.
    Blind(bool),
    Step(usize, u64),
    /// An effect reaches the outside.
    Land(Box<Call>),
    Reply(usize, u64, Task, Outcome),
    /// The pod watch of this number delivers.
    Pods(usize, u64, BTreeMap<String, CachedPod>),
    /// The heartbeat of this number, for the hook of this notice key, takes a step.
    CheckHook(usize, u64, String),
    /// The load balancer index reads.
    Scan(usize, u64),
}

impl Event {
    /// Whether it is a change in the world, rather than the daemon's own ticking.
    pub fn is_news(&self) -> bool {
        use Event::*;
        match self {
            Land(call) => call.task != Task::Inspect,
            Reply(_, _, task, _) => *task != Task::Inspect,
            other => !matches!(other, Step(..) | Pods(..) | CheckHook(..) | Scan(..) | HookTimeout(..)),
        }
    }
}

impl World {
    /// Makes an event happen now.
    pub fn handle(&mut self, event: Event) {
        let may_open_a_place = event.is_news() && !matches!(event, Event::Reply(..));
        match event {
            Event::Issue(server, notice) => self.issue(server, notice),
            Event::Deliver(server, entry) => self.deliver(server, *entry),
            Event::Cancel(server) => self.cancel(server),
            Event::RetryEvictions(server) => self.retry_evictions(server),
            Event::TryEviction(server, uid) => drop(self.try_eviction(server, &uid)),
            Event::RecordAsks(server, entry, asks) => self.record_asks(server, *entry, &asks),
            Event::Pause(pause) => self.set_pause(Some(pause)),
            Event::LetGo(server, table, run) => self.let_go(server, table, run),
            Event::Extend(server, time) => self.extend(server, time),
            Event::DeleteDrain(server) => self.delete_drain(server),
            Event::Uncordon(server) => self.uncordon(server),
            Event::Bind(server, table) if self.servers[server].node.is_some() => self.bind_pod(table, server),
            Event::Bind(..) => {}
            Event::Down(server, since, ..) if since < self.servers[server].instance.launched => {}
            Event::Down(server, _, fate, back_after) => self.go_down(server, &fate, back_after),
            Event::Off(server) => self.power_off(server),
            Event::Up(server) => self.come_back(server),
            Event::Join(server) => self.join(server),
            Event::Ready(server) => self.set_ready(server),
            Event::RemoveNode(server) => self.remove_node(server),
            Event::HookTimeout(server, key) => self.time_out(server, &key),
            Event::PodGone(server, uid) => self.remove_pod(server, &uid),
            Event::PodFinished(server, uid) => self.finish_pod(server, &uid),
            Event::PodReady(server, uid) => self.pod_ready(server, &uid),
            Event::Detach(server, claim) => self.detach(server, &claim),
            Event::TargetDrained(server, balancer) => self.target_drained(server, &balancer),
            Event::Reregister(server, balancer) => self.register(server, &balancer),
            Event::InStandby(server) => self.reach_standby(server),
            Event::Launch(group) => self.launch(group),
            Event::LaunchedJoins(index) => self.join_launched(index),
            Event::LaunchedEnds(index) => self.end_launched(index),
            Event::Cue(_) => {}
            Event::Objects => self.objects_changed(),
            Event::Crash(gap) => self.crash(gap),
            Event::Elect => self.elect(),
            Event::Blind(blind) => self.set_blind(blind),
            Event::Step(server, driver) => self.step(server, driver),
            Event::Land(call) => self.land(*call),
            Event::Reply(server, driver, task, outcome) => self.reply(server, driver, task, outcome),
            Event::Pods(server, watch, pods) => self.show_pods(server, watch, pods),
            Event::CheckHook(server, driver, key) => self.check_hook(server, driver, key),
            Event::Scan(server, driver) => self.scan(server, driver),
        }
        if may_open_a_place {
            self.fill_groups();
        }
    }
}
