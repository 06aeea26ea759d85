//! Effects: their way to the outside, what they do there, and their reply's way back.

use ebbtide_sdk::{Duration, Node, RunResult};

use super::{Event, World};
use crate::story::{Bar, Ending, Kind};
use ebbtide_core::drain::{Effect, Outcome, RunOrder, Task};
use ebbtide_core::fence::{Fence, Refusal};
use ebbtide_core::preconditions;
use ebbtide_core::record::{Entry, Mark, NodeRef, Status};
use ebbtide_core::request::LocalVolume;

/// Each way, to an API server or to AWS in the same region.
const HOP: Duration = Duration::millis(10);

/// What lies between the daemon and the rest of the world. By default, nothing goes wrong there.
pub trait Network {
    /// How a call fares.
    fn passage(&mut self, _task: &Task) -> Passage {
        Passage { there: HOP, back: HOP, lands: true, answered: true }
    }

    /// How far behind a pod watch is.
    fn lag(&mut self) -> Duration {
        HOP
    }

    /// Whether EC2, being eventually consistent, denies an instance this time.
    fn denies_instance(&mut self) -> bool {
        false
    }

    /// When the copies of a notice arrive.
    fn deliveries(&mut self, _entry: &Entry) -> Vec<Duration> {
        vec![Duration::ZERO]
    }
}

/// The network of `ebbtide simulate`.
pub struct Calm;

impl Network for Calm {}

/// How one call fares.
#[derive(Clone, Copy, Debug)]
pub struct Passage {
    pub there: Duration,
    pub back: Duration,
    /// Whether it takes effect.
    pub lands: bool,
    /// Whether the caller learns of that. If not, it sees a failure.
    pub answered: bool,
}

/// An effect on its way.
#[derive(Clone, Debug)]
pub struct Call {
    /// Rises with each call.
    pub number: u64,
    pub server: usize,
    pub driver: u64,
    pub task: Task,
    pub effect: Effect,
    pub passage: Passage,
    /// When the machine asked for it.
    pub sent: ebbtide_sdk::Time,
}

impl World {
    pub(super) fn call(&mut self, server: usize, driver: u64, task: Task, effect: Effect) {
        let (number, passage) = (self.number(), self.passage(server, &task));
        let call = Call { number, server, driver, task, effect, passage, sent: self.now };
        self.after(passage.there, Event::Land(Box::new(call)));
    }

    /// The calls that are on their way out.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.agenda.values().filter_map(|event| if let Event::Land(call) = event { Some(&**call) } else { None })
    }

    /// Whether a call takes effect if it lands now. One that was already on the wire outlives its sender.
    pub fn takes_effect(&self, call: &Call) -> bool {
        use Task::*;
        let outside = matches!(
            call.task,
            Plan | Admit(_)
                | HealthChecks
                | EnterStandby
                | ExitStandby
                | CheckGroup
                | ReadGroup
                | Shrink
                | LeaveGroup
                | Deregister(_)
                | Register(_)
                | Answer(_)
                | Run(_)
                | Inspect
                | Terminate
        );
        let awaited = self.driver(call.server).is_some_and(|driver| driver.id == call.driver);
        call.passage.lands && (outside || !self.blind) && (awaited || self.now <= call.sent + HOP + HOP)
    }

    pub(super) fn land(&mut self, call: Call) {
        let lands = self.takes_effect(&call);
        let Call { server, driver, task, effect, passage, .. } = call;
        let (outcome, takes) = match effect {
            Effect::Run(order) => self.run_action(server, &order, lands && passage.answered),
            Effect::Store(status) if lands => (self.store(server, driver, Status::clone(&status)), Duration::ZERO),
            effect if lands => (self.perform(server, effect), Duration::ZERO),
            _ => (Outcome::Failed("no connection".into()), Duration::ZERO),
        };
        let lost = lands && !passage.answered && !matches!(task, Task::Run(_));
        let outcome = if lost { Outcome::Failed("timed out".into()) } else { outcome };
        self.after(takes + passage.back, Event::Reply(server, driver, task, outcome));
    }

    fn perform(&mut self, server: usize, effect: Effect) -> Outcome {
        let it = &mut self.servers[server];
        match effect {
            Effect::Plan(drain) => {
                let (decision, lines) = self.policies.plan_logged(&drain);
                self.log_policies(server, lines);
                self.note_plan(server, &decision.answer);
                return Outcome::Planned(Box::new(decision));
            }
            Effect::Admit(arrival) => return Outcome::Admitted(Box::new(self.policies.admit(&arrival))),
            // A machine sees the Node without delay.
            Effect::ReadNode | Effect::Account(..) | Effect::ReadJob(_) => {}
            Effect::Annotate { pod, from, to } => match to.keys().find_map(|key| self.policies.refuses_annotation(key))
            {
                Some(cause) => return Outcome::Refused(cause),
                None => self.annotate(server, &pod.uid, &from, &to),
            },
            Effect::ReadGroup(_) => return Outcome::Group(Some(Box::new(self.group_of(server)))),
            Effect::Shrink { group, surplus } => return self.shrink(&group, &surplus),
            Effect::EnterStandby => return self.enter_standby(server).err().unwrap_or(Outcome::Done),
            Effect::ExitStandby => return self.exit_standby(server).err().unwrap_or(Outcome::Done),
            Effect::ListLocalVolumes { node } => {
                let volume = LocalVolume { name: format!("local-{node}"), claim: format!("default/data-{node}") };
                return Outcome::LocalVolumes(Vec::from_iter(
                    self.scenario.node[server].local_volume.then_some(volume),
                ));
            }
            Effect::FindRoom { pods, .. } => {
                let is_full = self.now < self.scenario.start + self.scenario.room_at;
                let stranded = pods.into_iter().filter(|uid| is_full || self.scenario.pod[self.table_of(uid)].no_room);
                return Outcome::Stranded(stranded.map(|uid| (uid, "no node has room".into())).collect());
            }
            Effect::HealthChecks { .. } => {
                let checked = self.scenario.balancer.iter().filter(|balancer| balancer.group_health_check);
                return Outcome::Listed(checked.map(|balancer| balancer.name.clone()).collect());
            }
            Effect::Finalizer(present) => {
                let Some((spec, status)) = &mut it.drain else { return Outcome::Done };
                if !present && !spec.notices.keys().eq(status.notices.keys()) {
                    return Outcome::Failed("the Drain has changed".into());
                }
                spec.finalizer = present;
                self.collect_drain(server);
            }
            Effect::Mark { node, add, remove } => self.patch(&node, add, remove),
            Effect::Evict { pod, grace } => return self.stop_pod(server, &pod.uid, grace, false),
            Effect::Delete { pod, grace } => return self.stop_pod(server, &pod.uid, grace, true),
            Effect::DryRunEviction(pod) => return self.refusal(server, &pod.uid).unwrap_or(Outcome::Done),
            Effect::RemoveLabels { pod, keys, .. } => return self.remove_labels(server, &pod.uid, keys),
            Effect::RestoreTraffic(pod) => return self.restore_traffic(server, &pod.uid),
            Effect::RestoreLabels(pod) => return self.restore_labels(server, &pod.uid),
            Effect::ReadPod(pod) if it.pods.get(&pod.uid).is_some_and(|pod| pod.stops_by.is_none()) => {
                return Outcome::Refused("it runs on".into());
            }
            Effect::ReadPod(_) => {}
            Effect::ListPods { .. } => return Outcome::Listed(it.pods.keys().cloned().collect()),
            Effect::Deregister(target) => self.deregister(server, &target.balancer),
            Effect::Register(target) => match preconditions::register(Some(&it.instance.state)) {
                Ok(()) => self.register(server, &target.balancer),
                Err(outcome) => return outcome,
            },
            Effect::Answer { key, result } => return self.answer_hook(server, &key, &result),
            Effect::Inspect { lifecycle } => {
                let lifecycle = lifecycle.then(|| it.lifecycle.into());
                let instance = (!self.network.denies_instance()).then(|| Box::new(it.instance.clone()));
                return Outcome::Inspected { instance, lifecycle };
            }
            Effect::Terminate(how) => return self.terminate(server, &how).err().unwrap_or(Outcome::Done),
            Effect::DeleteNode(node) if it.node.as_ref().is_some_and(|it| it.uid == node.uid) => {
                self.remove_node(server)
            }
            Effect::DeleteNode(_) | Effect::Run(_) | Effect::Store(_) => {}
            Effect::Forget => {
                let unchanged = |(spec, status): &mut (ebbtide_core::record::Spec, Status)| {
                    spec.notices.keys().eq(status.notices.keys()) && status.times.settled.is_some()
                };
                if it.drain.take_if(unchanged).is_none() && it.drain.is_some() {
                    return Outcome::Failed("the Drain has changed".into());
                }
                // The watch on Drains tells the leader, whatever becomes of the reply.
                self.drop_driver(server);
            }
        }
        Outcome::Done
    }

    /// [`Outcome::Refused`] if another leader has written the Drain.
    fn store(&mut self, server: usize, driver: u64, mut status: Status) -> Outcome {
        let it = &mut self.servers[server];
        let own = self.leader.as_mut().and_then(|leader| leader.drivers.get_mut(&server)).filter(|it| it.id == driver);
        // The write of a leader that has died was stamped when it was sent, and nobody sends it again.
        let mut orphaned =
            Fence::new(format!("driver-{driver}"), &Status { revision: status.revision - 1, ..Status::default() });
        let (alive, fence) = (own.is_some(), own.map_or(&mut orphaned, |driver| &mut driver.fence));
        loop {
            fence.stamp(&mut status);
            if it.status().is_some_and(|stored| stored.revision + 1 == status.revision) {
                break;
            }
            if !alive || fence.refused(it.status()) != Refusal::Behind {
                return Outcome::Refused("another write came first".into());
            }
        }
        it.note(&status);
        if let Some((_, stored)) = &mut it.drain {
            *stored = status;
        }
        self.sync_heartbeats(server);
        Outcome::Done
    }

    /// The Node may be another instance's, as a replacement's is.
    fn patch(&mut self, pinned: &NodeRef, add: Vec<Mark>, remove: Vec<Mark>) {
        let is_it = |node: &Option<Node>| node.as_ref().is_some_and(|node| node.uid == pinned.uid);
        if let Some(server) = self.servers.iter().position(|it| is_it(&it.node)) {
            self.servers[server].node.iter_mut().for_each(|node| Mark::patch(node, &add, &remove));
            self.node_changed(server);
        } else if let Some(index) = self.launched.iter().position(|it| is_it(&it.node)) {
            self.launched[index].node.iter_mut().for_each(|node| Mark::patch(node, &add, &remove));
            self.launched_patched(index);
        }
    }

    /// The result, and how long it takes to come. A run that a successor picks up ends when it would have.
    fn run_action(&mut self, server: usize, order: &RunOrder, reached: bool) -> (Outcome, Duration) {
        let spec = self.scenario.action.get(&order.run.action).cloned().unwrap_or_default();
        let earlier = self.servers[server].bars.iter_mut().filter(|((kind, key), bar)| {
            *kind == Kind::Action && *key != order.key && bar.name == order.name && order.run.repeat > 0
        });
        earlier.filter(|(_, bar)| bar.outcome == Ending::Succeeded).for_each(|(_, bar)| bar.outcome = Ending::Repeated);
        let begun = || Bar::new(Kind::Action, &order.name, Some(self.now), Ending::Waiting);
        let bar = self.servers[server].bars.entry((Kind::Action, order.key.clone())).or_insert_with(begun);
        let natural = bar.start.unwrap_or(self.now) + spec.takes;
        let error = match (natural > order.until, spec.fails || !reached) {
            (true, _) => "timed out",
            (false, true) => "the action failed",
            (false, false) => "",
        };
        let (ok, end) = (error.is_empty(), natural.min(order.until).max(self.now));
        (bar.end, bar.outcome) = (Some(end), if ok { Ending::Succeeded } else { Ending::Failed });
        bar.reason = format!("{}{}", order.run.stage, if order.run.blocking { ", blocking" } else { "" });
        let result = RunResult { ok, body: spec.body, error: error.into(), attempts: 1, ..RunResult::default() };
        (Outcome::Ran(result), end - self.now)
    }
}
