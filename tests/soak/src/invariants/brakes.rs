//! Doing no harm: the pause, the ceiling, failing policies, false notices and reloads.

use ebbtide_core::drain::{Ceiling, ClusterView, Effect, Mark, State};
use ebbtide_core::record::{Spec, Status};
use ebbtide_sdk::{Duration, Fate, Notice, NoticeKind, Plan, Time};
use ebbtide_sim::World;
use ebbtide_sim::world::Call;

use super::{Checked, REACTION, Referee, drain, ensure, live};

/// A hook is answered this long before heartbeats stop helping.
const HOOK_MARGIN: Duration = Duration::seconds(30);

/// Whether an end at this time is near enough for haste.
fn is_near(end: Time, world: &World, status: &Status) -> bool {
    world.now + status.plan.as_ref().map(|plan| plan.haste).unwrap_or_default().max(Duration::minutes(2)) >= end
}

fn only_launches(drain: (&Spec, &Status)) -> bool {
    live(drain).all(|notice| notice.kind == NoticeKind::LaunchHook)
}

impl Referee {
    pub(super) fn is_sure_to_end(&self, world: &World, server: usize, drain: (&Spec, &Status)) -> bool {
        use NoticeKind::*;
        let ends = |notice: &Notice| match notice.kind {
            Maintenance => notice.fate != Fate::Reboot && notice.deadline.is_some_and(|at| is_near(at, world, drain.1)),
            ref kind => matches!(kind, Spot | CapacityReclaim | TerminationHook | Stopping | Terminated),
        };
        self.0[server].down.is_some() || live(drain).any(ends)
    }

    /// Whether AWS is about to act, and no hook of ours can make it wait.
    fn is_imminent(&self, world: &World, server: usize, drain: (&Spec, &Status)) -> bool {
        let presses = |notice: &Notice| match (&notice.kind, world.servers[server].hooks.get(&notice.key)) {
            (_, Some(hook)) => !hook.waiting || hook.foreign || is_near(hook.limit - HOOK_MARGIN, world, drain.1),
            (NoticeKind::TerminationHook | NoticeKind::Stopping | NoticeKind::Terminated, None) => true,
            _ => notice.deadline.is_some_and(|at| is_near(at, world, drain.1)),
        };
        self.0[server].down.is_some() || live(drain).any(presses)
    }

    fn is_paused(&self, world: &World, server: usize, drain: (&Spec, &Status)) -> bool {
        let pause = world.brakes().pause.filter(|pause| pause.is_in_force(world.now));
        pause.is_some_and(|pause| pause.all || !self.is_imminent(world, server, drain))
    }

    /// Looks at a call that has just left, if it takes the node further out of service.
    pub(super) fn does_no_harm(&self, world: &World, call: &Call, (spec, status): (&Spec, &Status)) -> Checked {
        let (server, task, history) = (call.server, &call.task, &self.0[call.server]);
        let harms = match &call.effect {
            Effect::Evict { .. } | Effect::Delete { .. } | Effect::Deregister(_) | Effect::Terminate(_) => true,
            Effect::RemoveLabels { .. } => true,
            Effect::Mark { add, .. } => add.contains(&Mark::Cordon),
            Effect::Answer { key, .. } => world.servers[server].hooks.get(key).is_some_and(|hook| !hook.launching),
            _ => false,
        };
        let paused = harms && self.is_paused(world, server, (spec, status));
        ensure!(!paused, "pause-holds", "node-{server} sends {task:?} during a pause");
        if let Effect::Evict { .. } | Effect::Delete { .. } = call.effect {
            ensure!(
                self.1.made(status),
                "reloads-reach",
                "node-{server} sends {task:?} on a plan from before the reload"
            );
            let first = history.asked.is_empty() && history.terminated.is_none() && !history.policy_failed;
            // An answer that is under way may be ending the instance.
            let first = first && history.answered.iter().all(|key| key.starts_with("launch"));
            let wanted = live((spec, status))
                .any(|notice| !self.1.ignores(&notice.kind) || status.notices[&notice.key].hook_closed.is_some());
            ensure!(
                wanted || !first,
                "reloads-reach",
                "node-{server} begins to move pods for a notice that is now ignored"
            );
        }
        let bypasses = matches!(call.effect, Effect::Delete { .. });
        ensure!(!bypasses || history.bypass_granted, "failures-never-escalate", "no good plan allows {task:?}");
        Ok(())
    }

    /// Looks at a machine that has just stepped.
    pub(super) fn holds_back(&mut self, world: &World, server: usize, drain: (&Spec, &Status)) -> Checked {
        let (it, status) = (&world.servers[server], drain.1);
        let ready = it.node.as_ref().is_some_and(|node| node.ready);
        self.0[server].silent |= !ready;
        let claim = live(drain).find(|notice| matches!(notice.kind, NoticeKind::Stopping | NoticeKind::Terminated));
        let plausible = self.0[server].silent || self.0[server].down.is_some();
        ensure!(claim.is_none() || plausible, "claims-borne-out", "{:?} is believed", claim.map(|notice| &notice.key));

        let open = State::of(status).is_open();
        let Some(plan) = status.plan.as_ref().filter(|_| open && live(drain).next().is_some()) else {
            self.0[server].out = status.marks.cordon || !status.targets.is_empty();
            return Ok(());
        };
        let stale = self.calm(world, server) > REACTION && !self.1.made(status);
        ensure!(!stale, "reloads-reach", "node-{server} still has a plan from before the reload");
        let out = plan.marks.cordon && (status.times.started.is_some() || status.marks.cordon);
        let was_out = std::mem::replace(&mut self.0[server].out, out);
        let starts = status.times.started == Some(world.now) && self.0[server].checked.0 != status.times.started;
        if !starts || only_launches(drain) || status.moved && status.pods_left == 0 {
            return Ok(());
        }
        ensure!(!self.is_paused(world, server, drain), "pause-holds", "node-{server} starts during a pause");
        if self.is_sure_to_end(world, server, drain) {
            return Ok(());
        }
        let planned = self.0[server].planned || self.is_imminent(world, server, drain);
        ensure!(planned, "failures-never-escalate", "node-{server} starts, and has never had a good plan");
        let requested = live(drain).any(|notice| notice.kind == NoticeKind::Request);
        if !out || requested || was_out || !status.targets.is_empty() { Ok(()) } else { has_room(world, server, plan) }
    }
}

fn has_room(world: &World, server: usize, plan: &Plan) -> Checked {
    let share = |percent: u32| (world.fleet_size() * percent / 100).max(1);
    let limit = match world.scenario.max_out_of_service {
        Some(Ceiling::Count(count)) => count,
        Some(Ceiling::Percent(percent)) => share(percent),
        None => share(20).max(plan.groups.get("share").map_or(0, |group| group.limit)),
    };
    let is_out = |other: &usize| {
        let cordoned = world.servers[*other].node.as_ref().is_some_and(|node| node.cordoned);
        let ours =
            drain(world, *other).is_some_and(|(_, status)| status.marks.cordon && status.times.settled.is_none());
        *other != server && cordoned && ours
    };
    let out = (0..world.servers.len()).filter(is_out).count();
    ensure!(out < limit as usize, "under-the-ceiling", "node-{server} starts with {out} out of service, of {limit}");
    Ok(())
}

/// The policies that are loaded now.
pub struct Loaded {
    pub digest: String,
    pub settings: toml::Table,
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
