//! What must be so once nothing more happens.

use ebbtide_core::drain::Fleet;
use ebbtide_core::record::{Phase, Spec, Status};
use ebbtide_sdk::{InstanceState, Notice, NoticeKind};
use ebbtide_sim::World;
use ebbtide_sim::story::Line;

use super::rolls::has_given_up;
use super::{Referee, has_failed_by_a_run, is_policy_failing, live};
use crate::checks::Excuse;
use crate::score::{Checked, ensure};

impl Referee {
    /// The world has stopped, which it also does for a run that goes in circles.
    pub fn ended(&self, world: &World) -> Checked {
        let states = || Vec::from_iter(world.servers.iter().map(|it| it.status().map(|it| (it.phase, &it.message))));
        ensure!(self.score, RunEnds, world.is_at_rest(), "the Drains are {:?}", states());
        Ok(())
    }

    /// Every notice has had its drain, and every node without one is as it was.
    pub fn at_rest(&self, world: &World) -> Checked {
        for (server, it) in world.servers.iter().enumerate() {
            if let Some((spec, _)) = &it.drain {
                ensure!(
                    self.score,
                    DeletedDrainGoes,
                    spec.deleted.is_none(),
                    "the deleted Drain of node-{server} stays"
                );
            }
            match it.drain.as_ref().map(|(spec, status)| (spec, status)) {
                Some(drain) if live(drain).next().is_some() => self.out_of_service(world, server, drain)?,
                _ if world.is_running(server) => self.in_service(world, server)?,
                _ => {}
            }
        }
        self.no_pod_is_left_over(world)
    }

    fn out_of_service(&self, world: &World, server: usize, (spec, status): (&Spec, &Status)) -> Checked {
        let (it, history) = (&world.servers[server], &self.history[server]);
        ensure!(
            self.score,
            NoticesSeen,
            spec.notices.keys().eq(status.notices.keys()),
            "node-{server} has not seen one"
        );
        ensure!(
            self.score,
            NotCancelled,
            status.phase != Phase::Cancelled,
            "node-{server} is cancelled with one in force"
        );
        let exists = it.instance.state != InstanceState::Terminated;
        ensure!(self.score, DrainGoesWithInstance, exists, "node-{server} is gone, its Drain is not");
        let Some(node) = it.node.as_ref().filter(|node| node.ready) else { return Ok(()) };
        // A node that another tool has emptied stays out of service for as long as that tool's cordon is on.
        let is_theirs =
            |notice: &Notice| notice.kind == NoticeKind::Eviction && node.cordoned && !status.changes.marks.cordon;
        let lasting = live((spec, status)).find(|notice| notice.kind != NoticeKind::Request && !is_theirs(notice));
        ensure!(
            self.score,
            NoticesEnd,
            lasting.is_none(),
            "node-{server} is up, and {:?} is in force",
            lasting.map(|it| &it.key)
        );
        if status.phase != Phase::Failed {
            let excuses = [(Excuse::PolicyFailing, status.provisional)];
            ensure!(self.score, StaysCordoned, node.cordoned, unless excuses, "node-{server} is not cordoned");
        }
        // An operator's latest word counts, however the request before it ended.
        let Some(latest) = live((spec, status)).max_by_key(|notice| notice.time) else { return Ok(()) };
        let tied = live((spec, status)).filter(|notice| notice.time == latest.time).count() > 1;
        if latest.detail("terminate").is_some() && status.is("Drained") && !tied {
            let asked = history.terminated >= Some(latest.time);
            // With a policy failing, a plan from before the request may stand.
            let excuses =
                [(Excuse::RunFailed, has_failed_by_a_run(status)), (Excuse::PolicyFailing, is_policy_failing(status))];
            ensure!(self.score, TerminationAsked, asked, unless excuses, "nobody asks to terminate node-{server}");
            let is_said = status.phase == Phase::Failed || it.instance.launched > latest.time;
            ensure!(
                self.score,
                TerminationFailed,
                is_said,
                unless excuses,
                "node-{server} runs on, and its Drain does not say so"
            );
        }
        Ok(())
    }

    fn in_service(&self, world: &World, server: usize) -> Checked {
        let (it, before) = (&world.servers[server], &world.scenario.node[server]);
        let Some(node) = &it.node else { return Ok(()) };
        let mut labels = node.labels.clone();
        labels.remove("topology.kubernetes.io/zone");
        let as_it_was = node.cordoned == (before.cordoned || it.has_their_cordon)
            && labels == before.labels
            && node.taints.is_empty();
        ensure!(self.score, MarksUndone, as_it_was, "node-{server} is left as {node:?}");
        if world.lines().iter().any(|line| line.node == before.name && line.reason == "Standby") {
            let excuses = [(Excuse::GaveUp, has_given_up(world, Some(server)))];
            ensure!(self.score, StandbyUndone, !it.is_in_standby(), unless excuses, "node-{server} is left in Standby");
        }
        for name in world.scenario.balancer.iter().map(|balancer| &balancer.name) {
            let given_up = |line: &Line| {
                line.node == before.name
                    && line.message.starts_with("gave up registering")
                    && line.message.contains(name)
            };
            let excuses = [
                (Excuse::NeverComesBack, self.history[server].unrecorded.contains(name)),
                (Excuse::GaveUp, it.is_in_standby()),
                (Excuse::DrainDeleted, world.lines().iter().any(given_up)),
            ];
            let is_in = it.targets.get(name) == Some(&None);
            ensure!(self.score, TargetsUndone, is_in, unless excuses, "node-{server} is left out of {name}");
        }
        Ok(())
    }

    /// After an operator has cancelled every drain, nothing is left of any.
    pub fn all_cancelled(&self, world: &World) -> Checked {
        let left = world.servers.iter().position(|it| it.drain.is_some());
        ensure!(self.score, CancelledDrainsGo, left.is_none(), "the Drain of {left:?} stays");
        let fleet = world.leader.as_ref().map(|leader| format!("{:?}", leader.fleet));
        let is_empty = fleet == Some(format!("{:?}", Fleet::default()));
        ensure!(self.score, FleetIsEmpty, is_empty, "the leader keeps {fleet:?}");
        self.groups_have_their_size(world)
    }
}
