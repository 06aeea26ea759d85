//! What holds a drain back: the pause, the ceiling, failing policies, false notices and reloads.

use ebbtide_core::drain::{Ceiling, ClusterView, Effect, Task};
use ebbtide_core::record::Status;
use ebbtide_core::record::{Mark, State};
use ebbtide_sdk::{NoticeKind, Time};
use ebbtide_sim::World;
use ebbtide_sim::world::Call;

use super::drainers::is_overtaken;
use super::{Drain, REACTION, RECOVERY, Referee, drain, live};
use crate::checks::{Check, Excuse};
use crate::score::{Checked, ensure};
use crate::theirs::Theirs;

impl Referee {
    /// Checks that no pause is in force, from the first one on.
    fn is_not_paused(
        &self,
        world: &World,
        server: usize,
        drain: Drain,
        check: Check,
        what: impl Fn() -> String,
    ) -> Checked {
        let Some(pause) = world.brakes().pause else { return Ok(()) };
        let excuses = [(Excuse::Imminent, !pause.all && self.is_imminent(world, server, drain))];
        self.score
            .hold(check, !pause.is_in_force(world.now), &excuses, || format!("node-{server} {} in a pause", what()))
    }

    /// Looks at a call that has just left, if it takes the node further out of service.
    pub(super) fn heeds_the_brakes(&self, world: &World, call: &Call, drain @ (_, status): Drain) -> Checked {
        let (server, task, history) = (call.server, &call.task, &self.history[call.server]);
        let harms = match &call.effect {
            Effect::Evict { .. } | Effect::Delete { .. } | Effect::Deregister(_) => true,
            Effect::Terminate(_) => *task == Task::Terminate,
            Effect::RemoveLabels { .. } | Effect::EnterStandby => true,
            Effect::Mark { add, .. } => add.contains(&Mark::Cordon),
            Effect::Answer { key, .. } => world.servers[server].hooks.get(key).is_some_and(|hook| !hook.launching),
            _ => false,
        };
        if harms {
            self.is_not_paused(world, server, drain, Check::PauseHoldsCalls, || format!("sends {task:?}"))?;
        }
        if matches!(call.effect, Effect::Evict { .. } | Effect::Delete { .. }) && self.policies.is_reloaded {
            ensure!(
                self.score,
                StopsOnNewPlan,
                self.policies.made(status),
                "node-{server} sends {task:?} on an old plan"
            );
            // An answer that is under way may be ending the instance.
            let is_ending =
                history.terminated.is_some() || history.answered.iter().any(|key| !key.starts_with("launch"));
            if history.asked.is_empty() && !is_ending {
                let is_closed = |key: &String| status.notices[key].hook_closed.is_some();
                let wanted = live(drain).any(|notice| !self.policies.ignores(&notice.kind) || is_closed(&notice.key));
                ensure!(
                    self.score,
                    IgnoredAfterReload,
                    wanted,
                    "node-{server} begins to move pods for an ignored notice"
                );
            }
        }
        Ok(())
    }

    /// Looks at a machine that has just stepped.
    pub(super) fn holds_back(&mut self, world: &World, server: usize, drain @ (_, status): Drain) -> Checked {
        for claim in live(drain).filter(|notice| matches!(notice.kind, NoticeKind::Stopping | NoticeKind::Terminated)) {
            let history = &mut self.history[server];
            if history.believed.insert(claim.key.clone()) {
                let plausible = world.now <= history.silent + RECOVERY || history.down.is_some();
                ensure!(self.score, ClaimsBorneOut, plausible, "{} is believed", claim.key);
            }
        }
        let open = State::of(status).is_open();
        let Some(plan) = status.plan.as_ref().filter(|_| open && live(drain).next().is_some()) else {
            self.history[server].out = status.changes.marks.cordon || !status.changes.targets.is_empty();
            return Ok(());
        };
        if self.policies.is_reloaded && self.calm(world, server) > REACTION {
            ensure!(self.score, Replans, self.policies.made(status), "node-{server} has a plan from before the reload");
        }
        let history = &mut self.history[server];
        let out = plan.marks.cordon && (status.times.started.is_some() || status.changes.marks.cordon);
        let was_out = std::mem::replace(&mut history.out, out);
        let starts = status.times.started == Some(world.now) && history.checked.0 != status.times.started;
        let only_launches = live(drain).all(|notice| notice.kind == NoticeKind::LaunchHook);
        if !starts || only_launches || status.roster.moved && status.roster.pods_left == 0 {
            return Ok(());
        }
        self.is_not_paused(world, server, drain, Check::PauseHoldsStart, || "starts".into())?;
        let history = &self.history[server];
        if history.policy_failed != Time::default() {
            let excuses = [(Excuse::Imminent, self.is_imminent(world, server, drain))];
            ensure!(
                self.score,
                StartsPlanned,
                history.round.planned,
                unless excuses,
                "node-{server} starts with no good plan"
            );
        }
        let requested = live(drain).any(|notice| notice.kind == NoticeKind::Request);
        if !out
            || self.is_sure_to_end(world, server, drain)
            || requested
            || is_overtaken(world, drain)
            || was_out
            || !status.changes.targets.is_empty()
        {
            Ok(())
        } else {
            self.has_room(world, server)
        }
    }

    fn has_room(&self, world: &World, server: usize) -> Checked {
        let share = |percent: u32| (world.fleet_size() * percent / 100).max(1);
        let limit = match world.scenario.max_out_of_service {
            Some(Ceiling::Count(count)) => count,
            Some(Ceiling::Percent(percent)) => share(percent),
            None => share(20),
        };
        let is_out = |other: &usize| {
            let cordoned = world.servers[*other].node.as_ref().is_some_and(|node| node.cordoned);
            let ours = drain(world, *other)
                .is_some_and(|(_, status)| status.changes.marks.cordon && status.times.settled.is_none());
            *other != server && cordoned && ours
        };
        let out = (0..world.servers.len()).filter(is_out).count();
        ensure!(
            self.score,
            UnderTheCeiling,
            out < limit as usize,
            "node-{server} starts with {out} out of service, of {limit}"
        );
        Ok(())
    }
}

/// The policies that are loaded now.
pub struct Loaded {
    pub digest: String,
    pub settings: toml::Table,
    pub theirs: Theirs,
    /// They are not the ones that the run began with.
    pub is_reloaded: bool,
}

impl Loaded {
    fn made(&self, status: &Status) -> bool {
        status.policies.first().is_some_and(|author| author.digest == self.digest)
    }

    fn ignores(&self, kind: &NoticeKind) -> bool {
        let action = self.settings.get("notice").and_then(|kinds| kinds.get(kind.as_str())?.get("action")?.as_str());
        action.map_or(matches!(kind, NoticeKind::Rebalance | NoticeKind::HealthIssue), |action| action == "ignore")
    }
}
