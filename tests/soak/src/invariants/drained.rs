//! What must be so when a machine stops waiting: because nothing is left, or because time is up.

use ebbtide_sdk::{Duration, Plan, Stage};
use ebbtide_sim::World;
use ebbtide_sim::story::Kind;

use super::{Drain, MARGIN, REACTION, Referee, has_failed_by_a_run, is_let_go, must_leave};
use crate::checks::{Check, Excuse};
use crate::score::{Checked, ensure};

/// How long the index of load balancers may take to show a registration.
const SCAN: Duration = Duration::seconds(1);

impl Referee {
    pub(super) fn drained(&self, world: &World, server: usize, plan: &Plan, drain @ (_, status): Drain) -> Checked {
        let (it, history, end) = (&world.servers[server], &self.history[server], self.end(world, server, drain));
        if !status.is("Drained") {
            let ready = it.node.as_ref().is_some_and(|node| node.ready);
            // Neither waits for the drain's time: a request that is refused, or a roll, which has timeouts of its own.
            let halts =
                |why: &String| why.starts_with("refused: ") || plan.roll.is_some() && !why.starts_with("time ran out");
            let has_halted = status.failure.as_ref().is_some_and(halts);
            if let Some(why) = status.failure.as_ref().filter(|why| why.contains(" has waited ")) {
                let (since, timeout) = match why.contains("for a turn") {
                    true => (status.times.planned, plan.queue_timeout),
                    false => (status.times.started, plan.workload_timeout),
                };
                let is_due = since.is_some_and(|since| world.now >= since + timeout);
                ensure!(self.score, GivesUpWaiting, is_due, "node-{server} fails early: {why}");
            } else if (plan.evict || plan.await_ready && !ready) && !has_halted {
                let check = if self.extension(server, drain) == Duration::ZERO {
                    Check::GivesUpInTime
                } else {
                    Check::GivesUpExtended
                };
                let excuses = [(Excuse::RunFailed, has_failed_by_a_run(status))];
                self.score
                    .hold(check, world.now >= end, &excuses, || format!("node-{server} gives up with time left"))?;
            }
            return Ok(());
        }
        if world.lines().iter().any(|line| line.reason == "Kubernetes") {
            ensure!(
                self.score,
                DrainedInSight,
                !world.blind,
                "node-{server} counts as drained while nothing can be read"
            );
        }
        if let Some(node) = &it.node {
            // Pods can go on landing on a node that cannot be cordoned.
            let waited = status.times.started.is_some_and(|at| world.now >= at + REACTION);
            let excuses = [
                (Excuse::LastMoment, world.now + MARGIN >= end),
                (Excuse::Recovering, waited && self.is_recovering(world, server)),
            ];
            // Another tool's node is that tool's to close.
            if !status.is_foreign() {
                ensure!(self.score, DrainedIsClosed, node.cordoned, unless excuses, "node-{server} is open to new pods");
            }
            // A pod on a dead node is not seen to stop.
            let left =
                must_leave(world, server).find(|pod| pod.stops_by.is_none_or(|at| world.now < at && !node.unreachable));
            let is_new = !node.cordoned && left.is_some_and(|pod| history.has_just_landed(&pod.uid, world.now));
            let check =
                if history.meddled == Default::default() { Check::DrainedOfPods } else { Check::DrainedAfterMeddling };
            let detail = || format!("node-{server} still has {:?}", left.map(|pod| &pod.name));
            self.score.hold(check, left.is_none(), &[(Excuse::NotSeenYet, is_new)], detail)?;
        }
        let time_is_up = (Excuse::TimeIsUp, world.now >= end);
        for balancer in world.scenario.balancer.iter().filter(|balancer| !balancer.group_health_check) {
            let excuses = [time_is_up, (Excuse::Meddling, world.now <= history.meddled + SCAN)];
            let (name, has_left) = (&balancer.name, !it.targets.contains_key(&balancer.name));
            ensure!(self.score, DrainedOfTargets, has_left, unless excuses, "node-{server} is still in {name}");
        }
        self.volumes_have_left(world, server, plan, drain)?;
        if !time_is_up.1 {
            self.runs_have_begun(
                world,
                server,
                drain,
                &[Stage::Received, Stage::PreDrain, Stage::PostEvict, Stage::PostDrain],
            )?;
        }
        let has_gone = |key: &String| status.roster.pods.values().any(|pod| pod.gone && pod.key() == *key);
        self.runs_have_ended(world, server, drain, &[time_is_up], |run| match run.stage {
            Stage::PostEvict => run.pod.as_ref().is_some_and(has_gone),
            _ => matches!(run.stage, Stage::PreDrain | Stage::PostDrain),
        })
    }

    fn volumes_have_left(&self, world: &World, server: usize, plan: &Plan, drain: Drain) -> Checked {
        let (it, emptied) = (&world.servers[server], drain.1.times.emptied.unwrap_or(world.now));
        let excuses = [
            (Excuse::TimeIsUp, world.now >= self.end(world, server, drain)),
            (Excuse::WaitedAsPlanned, world.now >= emptied + plan.volume_timeout),
        ];
        for name in self.history[server].round.awaited.iter().filter(|_| it.node.is_some()) {
            let is_used = it.pods.values().any(|pod| !pod.finished && pod.claims.contains(name));
            // The watch may not yet show that a pod has gone which the drain did not wait for.
            let mut bars =
                it.bars.iter().filter(|((kind, _), bar)| *kind == Kind::Volume && bar.start <= Some(emptied));
            if let Some(((_, claim), _)) = bars.find(|((_, claim), _)| claim.ends_with(&format!("/{name}")) && !is_used)
            {
                let owner = claim.replacen("/data-", "/", 1);
                let excuses = [&excuses[..], &[(Excuse::LetGo, is_let_go(&owner, drain))]].concat();
                let is_detached = !it.attached.contains(claim);
                ensure!(
                    self.score,
                    Volumes,
                    is_detached,
                    unless excuses,
                    "node-{server} is drained with {claim} attached"
                );
            }
        }
        Ok(())
    }
}
