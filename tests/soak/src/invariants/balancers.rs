//! A load balancer keeps a healthy target. Each deregistration from one that has only the scenario's nodes is judged.

use std::collections::BTreeMap;

use ebbtide_core::drain::Task;
use ebbtide_core::record::TargetRef;
use ebbtide_sdk::{Duration, Fate, InstanceState, Notice, Time};
use ebbtide_sim::World;
use ebbtide_sim::scenario::{PodSpec, ServiceKind};
use ebbtide_sim::world::Call;

use super::{Drain, MARGIN, Referee, ends, table};
use crate::checks::{Check, Excuse};
use crate::score::{Checked, ensure};

/// A node leaves its balancers this long before its end and the margin, whatever else it waits for.
const LAST_MOMENT: Duration = Duration::seconds(20);
/// How old the health that a machine goes by may be: it is read every 2 s, and a read takes its time.
const READ_AGE: Duration = Duration::seconds(3);

pub struct Targets {
    /// By balancer and server: whether it was registered after the last event, and whether it was healthy.
    before: Vec<Vec<(bool, bool)>>,
    /// When a target last turned unhealthy while it was registered.
    lost: Time,
    /// What was so when each call was sent that may take a target out, by its number.
    orders: BTreeMap<u64, Vec<(Excuse, bool)>>,
}

impl Targets {
    pub fn new(world: &World) -> Self {
        let targets = |name: &str| (0..world.servers.len()).map(|server| standing(world, server, name)).collect();
        let before = world.scenario.balancer.iter().map(|it| targets(&it.name)).collect();
        Self { before, lost: Time::default(), orders: BTreeMap::new() }
    }
}

fn standing(world: &World, server: usize, balancer: &str) -> (bool, bool) {
    (world.servers[server].targets.get(balancer) == Some(&None), world.is_healthy_in(server, balancer))
}

impl Referee {
    /// Looks at a deregistration that has just left.
    pub(super) fn may_leave(&mut self, world: &World, call: &Call, target: &TargetRef, drain: Drain) -> Checked {
        let (server, name, status) = (call.server, &target.balancer, drain.1);
        let Some(plan) = &status.plan else { return Ok(()) };
        let is_local = |spec: &&PodSpec| spec.service == ServiceKind::Local;
        let is_here = |spec: &PodSpec| {
            let mut running = world.servers[server].pods.values().filter(|pod| !pod.finished);
            running.any(|pod| table(world, server, &pod.uid).is_some_and(|it| it.name == spec.name))
        };
        let mut local = world.scenario.pod.iter().filter(is_local).peekable();
        // A pod that takes traffic on the node waits for the balancer, so the node's pods cannot go first.
        // So does the last pod that another tool asks for.
        let has_waiter = local.peek().is_some() || !drain.0.evictions.is_empty();
        let since = if has_waiter { self.history[server].round.started } else { status.times.emptied };
        let is_late = ends::is_forced(drain) && world.now + LAST_MOMENT + MARGIN >= self.end(world, server, drain);
        let excuses = vec![
            (Excuse::LastMoment, is_late),
            (
                Excuse::WaitedAsPlanned,
                since.is_some_and(|at| world.now >= at + plan.load_balancers.last_target_timeout),
            ),
            (Excuse::NoLocalPod, local.any(|spec| !is_here(spec))),
            (Excuse::NotSeenYet, world.now <= self.history[server].silent + READ_AGE),
        ];
        self.balancers.orders.insert(call.number, excuses);
        if world.scenario.balancer.iter().any(|it| it.name == *name && it.group_health_check) {
            let ends = self.is_sure_to_end(world, server, drain);
            ensure!(self.score, HealthChecked, ends, "node-{server} may come back, and leaves {name}, which judges it");
        }
        Ok(())
    }

    /// Standby takes an instance out of the load balancers of its group.
    pub(super) fn note_standby(&mut self, world: &World, call: &Call) {
        let is_new = world.now <= self.history[call.server].silent + READ_AGE;
        self.balancers.orders.insert(call.number, vec![(Excuse::NotSeenYet, is_new)]);
    }

    pub(super) fn balancers_keep_a_target(&mut self, world: &World, landed: Option<&Call>) -> Checked {
        let order = landed.and_then(|call| Some((call, self.balancers.orders.remove(&call.number)?)));
        for (index, balancer) in world.scenario.balancer.iter().enumerate() {
            let name = &balancer.name;
            for server in 0..world.servers.len() {
                let now @ (is_in, is_healthy) = standing(world, server, name);
                let (was_in, was_healthy) = std::mem::replace(&mut self.balancers.before[index][server], now);
                if was_healthy && !is_healthy && is_in {
                    self.balancers.lost = world.now;
                }
                if !was_in || is_in || world.servers[server].instance.state != InstanceState::Running {
                    continue;
                }
                if landed.is_none() {
                    let is_final = terminations(world, server).next().is_some();
                    ensure!(self.score, FinalInOutage, is_final, "node-{server} may come back, and leaves {name}");
                    self.history[server].unrecorded.insert(name.clone());
                }
                if !was_healthy || balancer.other_targets > 0 {
                    continue;
                }
                let (check, sent, mut excuses) = match (&order, landed) {
                    (Some((call, excuses)), _) if call.task == Task::EnterStandby => {
                        (Check::LastInStandby, call.sent, excuses.clone())
                    }
                    (Some((call, excuses)), _) => (Check::LastTarget, call.sent, excuses.clone()),
                    (None, _) => {
                        (Check::LastInOutage, world.now, vec![(Excuse::LastMoment, is_about_to_end(world, server))])
                    }
                };
                excuses.push((Excuse::TargetJustLost, sent <= self.balancers.lost + READ_AGE));
                let has_target = world.other_targets(balancer) > 0
                    || (0..world.servers.len()).any(|other| world.is_healthy_in(other, name));
                self.score
                    .hold(check, has_target, &excuses, || format!("node-{server} leaves {name} with no target"))?;
            }
        }
        Ok(())
    }
}

/// The notices that the instance will be terminated, among those that a replica has, on record or not.
fn terminations(world: &World, server: usize) -> impl Iterator<Item = &Notice> {
    let it = &world.servers[server];
    let entries = it.drain.iter().flat_map(|(spec, _)| spec.notices.values()).chain(it.unrecorded.values());
    entries.map(|entry| &entry.notice).filter(|notice| notice.fate == Fate::Terminate)
}

fn is_about_to_end(world: &World, server: usize) -> bool {
    terminations(world, server).any(|notice| notice.deadline.is_some_and(|end| world.now + LAST_MOMENT >= end))
}
