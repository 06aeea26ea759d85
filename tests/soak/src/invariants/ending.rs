//! What must be so once nothing more happens.

use ebbtide_core::drain::Fleet;
use ebbtide_core::record::{Phase, Spec, Status};
use ebbtide_sdk::{InstanceState, NoticeKind};
use ebbtide_sim::World;
use ebbtide_sim::story::Line;

use super::{Checked, Referee, ensure, live};

impl Referee {
    /// The world has stopped, which it also does for a run that goes in circles.
    pub fn ended(&self, world: &World) -> Checked {
        let states = || Vec::from_iter(world.servers.iter().map(|it| it.status().map(|it| (it.phase, &it.message))));
        ensure!(world.is_at_rest(), "every-run-ends", "the Drains are {:?}", states());
        Ok(())
    }

    /// Every notice has had its drain, and every node without one is as it was.
    pub fn at_rest(&self, world: &World) -> Checked {
        for (server, it) in world.servers.iter().enumerate() {
            let deleted = it.drain.as_ref().is_some_and(|(spec, _)| spec.deleted.is_some());
            ensure!(!deleted, "drains-go", "the Drain of node-{server} has been deleted, and stays");
            match it.drain.as_ref().map(|(spec, status)| (spec, status)) {
                Some(drain) if live(drain).next().is_some() => self.out_of_service(world, server, drain)?,
                _ if world.is_running(server) => self.in_service(world, server)?,
                _ => {}
            }
        }
        ensure!(world.surges.is_empty(), "undone", "{:?} stay scaled up", world.surges.keys());
        super::workloads::none_is_left_over(world)
    }

    fn out_of_service(&self, world: &World, server: usize, (spec, status): (&Spec, &Status)) -> Checked {
        let (it, history) = (&world.servers[server], &self.0[server]);
        ensure!(spec.notices.keys().eq(status.notices.keys()), "no-notice-lost", "node-{server} has not seen one");
        ensure!(status.phase != Phase::Cancelled, "no-notice-lost", "node-{server} is cancelled with one in force");
        ensure!(it.instance.state != InstanceState::Terminated, "drains-go", "node-{server} is gone, its Drain is not");
        let Some(node) = it.node.as_ref().filter(|node| node.ready) else { return Ok(()) };
        let lasting = live((spec, status)).find(|notice| notice.kind != NoticeKind::Request);
        ensure!(lasting.is_none(), "undone", "node-{server} is up, and {:?} is in force", lasting.map(|it| &it.key));
        ensure!(
            node.cordoned || status.phase == Phase::Failed || status.provisional,
            "no-notice-lost",
            "node-{server} is not cordoned"
        );
        // An operator's latest word counts, however the request before it ended.
        let Some(latest) = live((spec, status)).max_by_key(|notice| notice.time) else { return Ok(()) };
        let tied = live((spec, status)).filter(|notice| notice.time == latest.time).count() > 1;
        if latest.detail("terminate").is_some() && status.is("Drained") && !tied {
            let asked = history.terminated >= Some(latest.time);
            let hindered = status.failure.as_ref().is_some_and(|why| why.starts_with("run "));
            // With a policy failing, a plan from before the request may stand.
            if history.policy_failed && !asked {
                return Ok(());
            }
            ensure!(asked || hindered, "requests-carried-out", "nobody asks to terminate node-{server}");
            let failed = status.phase == Phase::Failed || history.down.is_some();
            ensure!(failed, "requests-carried-out", "node-{server} is not terminated, and its Drain does not say so");
        }
        Ok(())
    }

    fn in_service(&self, world: &World, server: usize) -> Checked {
        let (it, before) = (&world.servers[server], &world.scenario.node[server]);
        let Some(node) = &it.node else { return Ok(()) };
        let mut labels = node.labels.clone();
        labels.remove("topology.kubernetes.io/zone");
        let as_it_was = node.cordoned == before.cordoned && labels == before.labels && node.taints.is_empty();
        ensure!(as_it_was, "undone", "node-{server} is left as {node:?}");
        ensure!(it.lifecycle != "Standby", "undone", "node-{server} is left in Standby");
        let out = world.scenario.balancer.iter().find(|balancer| it.targets.get(&balancer.name) != Some(&None));
        // A Drain that has been deleted does not wait for a stopped instance to run again.
        let given_up = |line: &Line| line.node == before.name && line.message.starts_with("gave up registering");
        let out = out.filter(|_| !self.0[server].unrecorded && !world.lines().iter().any(given_up));
        ensure!(out.is_none(), "undone", "node-{server} is left out of {:?}", out.map(|balancer| &balancer.name));
        Ok(())
    }

    /// After an operator has cancelled every drain, nothing is left of any.
    pub fn all_cancelled(&self, world: &World) -> Checked {
        let left = world.servers.iter().position(|it| it.drain.is_some());
        ensure!(left.is_none(), "drains-go", "the Drain of {left:?} stays");
        let fleet = world.leader.as_ref().map(|leader| format!("{:?}", leader.fleet));
        ensure!(fleet == Some(format!("{:?}", Fleet::default())), "drains-go", "the leader keeps {fleet:?}");
        Ok(())
    }
}
