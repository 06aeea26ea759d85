//! How far a drain must have come, and when it may start.

use ebbtide_core::record::Status;
use ebbtide_sdk::{Duration, NoticeKind, Plan, Stage, Time};
use ebbtide_sim::World;
use ebbtide_sim::story::Kind;

use super::drainers::is_overtaken;
use super::ends::LEAST_GRACE;
use super::{
    Drain, MARGIN, REACTION, RECOVERY, Referee, drain, ends, is_held, is_let_go, is_policy_failing, live, must_leave,
};
use crate::cast::OWN_POD;
use crate::checks::{Check, Excuse};
use crate::score::{Checked, ensure};

/// What may follow a drain's end: the last evictions, a pre-release run and the answer.
const WINDING_UP: Duration = Duration::seconds(100);
/// How long undoing waits for ELB to take a stopped instance.
const UNDOING: Duration = Duration::minutes(5);
/// A node is not kept out of service for a drain that starts later than this.
const FAR_OFF: Duration = Duration::minutes(30);

impl Referee {
    /// Looks at a machine that has just stepped.
    pub fn stepped(&mut self, world: &World, server: usize) -> Checked {
        let (Some(drain @ (_, status)), Some(driver)) = (drain(world, server), world.driver(server)) else {
            return Ok(());
        };
        let taken_up =
            |key: &&String| status.notices.contains_key(*key) && !self.history[server].answered.contains(*key);
        let waiting =
            world.servers[server].hooks.iter().filter(|(_, hook)| hook.waiting && !hook.foreign).map(|(key, _)| key);
        for key in waiting.filter(taken_up) {
            ensure!(
                self.score,
                HooksKeptAlive,
                driver.needs.hooks.contains(key),
                "nobody keeps {key} of node-{server}"
            );
        }
        self.holds_back(world, server, drain)?;
        let (Some(plan), times) = (&status.plan, &status.times) else { return Ok(()) };
        let (started, drained) = std::mem::replace(&mut self.history[server].checked, (times.started, times.drained));
        if times.started != started && times.started == Some(world.now) {
            self.started(world, server, plan, drain)?;
        }
        if times.drained != drained && times.drained == Some(world.now) {
            self.drained(world, server, plan, drain)?;
        }
        let finished = std::mem::replace(&mut self.history[server].finished, times.finished);
        if times.finished != finished && times.finished == Some(world.now) && times.restoring.is_none() {
            self.wound_up(world, server, drain)?;
        }
        let far_off = live(drain).all(|notice| notice.deadline.is_some_and(|at| at > world.now + FAR_OFF));
        let since = &mut self.history[server].idle;
        *since =
            (far_off && world.is_running(server) && !is_policy_failing(status)).then(|| since.unwrap_or(world.now));
        self.is_not_late(world, server, plan, drain)
    }

    fn is_not_late(&self, world: &World, server: usize, plan: &Plan, drain @ (_, status): Drain) -> Checked {
        let (history, times) = (&self.history[server], &status.times);
        let free = self.calm(world, server).min(world.now - history.resumes);
        if free <= REACTION {
            return Ok(());
        }
        if times.finished.is_some() && times.restoring.is_none() {
            if !world.servers[server].hooks.is_empty() {
                let left = world.driver(server).and_then(|driver| driver.needs.hooks.first());
                ensure!(
                    self.score,
                    HookAnsweredAtEnd,
                    left.is_none(),
                    "{left:?} waits although node-{server}'s drain has ended"
                );
            }
            if status.failure.is_none() && times.finished < Some(world.now - Duration::seconds(30)) {
                self.runs_have_begun(world, server, drain, &[Stage::Done])?;
            }
        }
        let is_moving = plan.evict && history.moving.is_some_and(|since| world.now > since + REACTION);
        for pod in must_leave(world, server).filter(|pod| is_moving && is_let_go(&pod.key(), drain)) {
            let is_new = history.landed.get(&pod.uid).is_some_and(|at| world.now <= *at + REACTION);
            let (name, excuses) = (&pod.name, [(Excuse::NotSeenYet, is_new)]);
            // In another tool's drain, it goes when that tool asks and its budget allows.
            let is_asked = drain.0.evictions.get(&pod.uid).is_some_and(|ask| world.now < ask.last + REACTION);
            let is_tried = status.changes.relabelled.contains_key(&pod.uid) && history.asked.contains_key(&pod.uid);
            let is_free =
                status.is_foreign() && (status.roster.cleared.contains_key(&pod.uid) || is_tried || !is_asked);
            ensure!(self.score, LetGoGoes, pod.stops_by.is_some() || is_free, unless excuses, "{name} is let go, and runs on");
        }
        if free <= WINDING_UP {
            return Ok(());
        }
        // A drain can begin after its deadline.
        let end = status.deadline.map(|end| end.max(times.started.unwrap_or(end)));
        if let Some(end) = times.restoring.map(|since| since + UNDOING).or(end).filter(|_| times.finished.is_none()) {
            let excuses = [
                (Excuse::OwnPod, times.drained.is_some() && plan.pods.keys().any(|key| key.ends_with(OWN_POD))),
                // The ceiling holds a reboot's drain whether or not its window has opened.
                (Excuse::Held, status.conditions.iter().any(|it| it.r#type == "Held" && it.reason == "Ceiling")),
            ];
            let in_time = world.now <= end + WINDING_UP;
            ensure!(self.score, WaitEnds, in_time, unless excuses, "node-{server} is past its end, {}", status.message);
        }
        if history.idle.is_some_and(|since| world.now > since + REACTION) {
            ensure!(self.score, NotIdle, !status.changes.marks.cordon, "node-{server} stays cordoned with nothing due");
        }
        Ok(())
    }

    fn started(&self, world: &World, server: usize, plan: &Plan, drain: Drain) -> Checked {
        if drain.1.failure.is_some() {
            return Ok(());
        }
        let excuses =
            [(Excuse::Imminent, ends::is_near(self.deadline(world, server, drain) - RECOVERY, world, drain.1))];
        let is_due = plan.start_at.is_none_or(|at| at <= world.now);
        ensure!(self.score, StartsOnTime, is_due, unless excuses, "node-{server} starts before its time");
        // A node that has been emptied keeps the place that it has, whatever groups a further notice brings.
        if drain.1.roster.moved && drain.1.roster.pods_left == 0 || is_overtaken(world, drain) {
            return Ok(());
        }
        for (name, group) in plan.groups.iter().filter(|(_, group)| (group.limit as usize) < world.servers.len()) {
            let holds = |status: &Status| {
                let member = status.plan.as_ref().is_some_and(|plan| plan.groups.contains_key(name));
                // One that began in this very moment, or under another plan, took no place that was this one's.
                let first = status.times.started < drain.1.times.queued;
                let stalled = status.journal.setbacks.contains_key("register");
                let yielded = status.times.yielded.is_some();
                member
                    && first
                    && !stalled
                    && !yielded
                    && status.times.started.is_some()
                    && status.times.finished.is_none()
            };
            let others = (0..world.servers.len()).filter_map(|other| world.driver(other));
            let taken = others.filter(|driver| holds(driver.machine.status())).count();
            let has_room = taken < group.limit as usize;
            ensure!(
                self.score,
                Turns,
                has_room,
                unless excuses,
                "node-{server} starts beside {taken} others in {name}"
            );
        }
        Ok(())
    }

    pub(super) fn hook_timeout(&self, world: &World, server: usize, key: &str) -> Checked {
        let it = &world.servers[server];
        let Some(((spec, status), hook)) = it.drain.as_ref().zip(it.hooks.get(key)) else { return Ok(()) };
        let Some(entry) = spec.notices.get(key).filter(|_| hook.waiting && !hook.foreign) else { return Ok(()) };
        let (is_spent, is_ignored) =
            (hook.limit <= world.now, entry.ignored || status.notices.get(key).is_some_and(|it| it.ignored));
        let excuses = [
            // Heartbeats stop helping at some point, and the answer may have been failing until then.
            (Excuse::Recovering, is_spent && self.calm(world, server) < WINDING_UP),
            // Its notice can come too late for a first heartbeat.
            (Excuse::NotSeenYet, world.now < self.history[server].delivered + Duration::seconds(1)),
            // An ignored hook is no reason to move pods while their drain is held, so it is kept for as long as it lasts.
            (Excuse::Held, is_spent && is_held(status) && is_ignored),
        ];
        ensure!(
            self.score,
            HookNeverExpires,
            !world.expires_now(server, key),
            unless excuses,
            "{key} of node-{server} expires"
        );
        Ok(())
    }

    /// AWS takes the instance. Each pod was told to stop in time for its grace, or as soon as that could be done.
    pub(super) fn going_down(&self, world: &World, server: usize) -> Checked {
        let Some(drain) = drain(world, server).filter(|_| self.calm(world, server) > REACTION) else { return Ok(()) };
        let reclaims = |it: &ebbtide_sdk::Notice| {
            matches!(it.kind, NoticeKind::Spot | NoticeKind::CapacityReclaim) && it.deadline == Some(world.now)
        };
        if !live(drain).any(reclaims) {
            return Ok(());
        }
        let history = &self.history[server];
        let check =
            if history.policy_failed == Time::default() { Check::DeadlineWins } else { Check::DeadlineAfterFailure };
        let gone = history
            .asked
            .keys()
            .filter(|uid| !world.servers[server].pods.contains_key(*uid) && history.stopped.contains_key(*uid));
        for uid in must_leave(world, server).map(|pod| &pod.uid).chain(gone) {
            let (Some(bar), Some(table)) =
                (world.servers[server].bars.get(&(Kind::Pod, uid.clone())), super::table(world, server, uid))
            else {
                continue;
            };
            let landed = history.landed.get(uid).copied().unwrap_or_default();
            // A grace that did not fit when the drain began yields to the pod's workload and budget.
            let began = drain.1.times.started.max(drain.1.notices.values().map(|it| it.seen).max()).unwrap_or_default();
            let grace = drain.1.plan.as_ref().and_then(|plan| plan.pods.get(&bar.name)?.grace).unwrap_or(table.grace);
            let span = if began + grace + MARGIN <= world.now { grace } else { grace.min(LEAST_GRACE) };
            let due = (world.now - span - MARGIN).max(history.disturbed).max(landed) + REACTION;
            if due >= world.now {
                continue;
            }
            // A failing policy takes the bypass away, but not the eviction.
            let is_refused = bar.refused.is_some_and(|at| at <= due) && history.policy_failed + REACTION >= due;
            let told = history.stopped.get(uid);
            let detail = || format!("{} is told to stop at {:?}", bar.name, told);
            self.score.hold(
                check,
                told.is_some_and(|told| *told <= due),
                &[(Excuse::PolicyFailing, is_refused)],
                detail,
            )?;
        }
        Ok(())
    }
}
