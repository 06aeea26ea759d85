//! What a drain may say of itself, and how far it must have come.

use ebbtide_core::record::{Spec, Status};
use ebbtide_sdk::{Duration, Notice, NoticeKind, Plan, Stage};
use ebbtide_sim::World;
use ebbtide_sim::story::Kind;

use super::{Checked, MARGIN, REACTION, Referee, drain, ensure, live, must_leave};

/// What may follow a drain's end: the last evictions, a pre-release run and the answer.
const WINDING_UP: Duration = Duration::seconds(100);
/// How long undoing waits for ELB to take a stopped instance.
const UNDOING: Duration = Duration::minutes(5);
/// A node is not kept out of service for a drain that starts later than this.
const FAR_OFF: Duration = Duration::minutes(30);

impl Referee {
    /// Looks at a machine that has just stepped.
    pub fn stepped(&mut self, world: &World, server: usize) -> Checked {
        let (Some((spec, status)), Some(driver)) = (drain(world, server), world.driver(server)) else { return Ok(()) };
        let taken_up = |key: &&String| status.notices.contains_key(*key) && !self.0[server].answered.contains(*key);
        let waiting =
            world.servers[server].hooks.iter().filter(|(_, hook)| hook.waiting && !hook.foreign).map(|(key, _)| key);
        for key in waiting.filter(taken_up) {
            ensure!(driver.needs.hooks.contains(key), "hooks-kept-alive", "nobody keeps {key} of node-{server}");
        }
        self.holds_back(world, server, (spec, status))?;
        self.note_handover(world, server, (spec, status));
        let Some(plan) = &status.plan else { return Ok(()) };
        if status.setbacks.contains_key("policy") {
            self.0[server].policy_failed = true;
        }
        let times = &status.times;
        let (started, drained) = std::mem::replace(&mut self.0[server].checked, (times.started, times.drained));
        if times.started != started && times.started == Some(world.now) {
            self.started(world, server, plan, (spec, status))?;
        }
        if times.drained != drained && times.drained == Some(world.now) {
            self.drained(world, server, plan, (spec, status))?;
        }
        let finished = std::mem::replace(&mut self.0[server].finished, times.finished);
        if times.finished != finished && times.finished == Some(world.now) && times.restoring.is_none() {
            self.wound_up(world, server, plan, (spec, status))?;
        }
        let far_off = live((spec, status)).all(|notice| notice.deadline.is_some_and(|at| at > world.now + FAR_OFF));
        let idle = far_off && status.marks.cordon && world.is_running(server) && !self.0[server].policy_failed;
        let since = &mut self.0[server].idle;
        *since = idle.then(|| since.unwrap_or(world.now));
        let free = self.calm(world, server).min(world.now - self.0[server].resumes);
        if times.finished.is_some() && times.restoring.is_none() && free > REACTION {
            let left = driver.needs.hooks.first();
            ensure!(left.is_none(), "hooks-answered", "{left:?} waits although node-{server}'s drain has ended");
            if status.failure.is_none() && times.finished < Some(world.now - Duration::seconds(30)) {
                self.runs_have_begun(server, plan, &[Stage::Done])?;
            }
        }
        if free > WINDING_UP {
            // A drain can begin after its deadline.
            let end = status.deadline.map(|end| end.max(times.started.unwrap_or(end)));
            let end = times.restoring.map(|since| since + UNDOING).or(end);
            let overdue = end.is_some_and(|end| world.now > end + WINDING_UP) && times.finished.is_none();
            let last = plan.pods.keys().any(|key| key.ends_with(super::OWN_POD));
            // The ceiling holds a reboot's drain whether or not its window has opened.
            let held = status.conditions.iter().any(|it| it.r#type == "Held" && it.reason == "Ceiling");
            ensure!(!overdue || last || held, "every-wait-ends", "node-{server} is past its end, {}", status.message);
            let idle = self.0[server].idle.is_some_and(|since| world.now > since + REACTION);
            ensure!(!idle, "undone", "node-{server} stays cordoned with nothing due");
        }
        Ok(())
    }

    fn started(&self, world: &World, server: usize, plan: &Plan, drain: (&Spec, &Status)) -> Checked {
        let haste = plan.haste.max(Duration::minutes(2));
        let hooks = world.servers[server].hooks.values().map(|hook| if hook.waiting { hook.limit } else { world.now });
        let disguised =
            |it: &&Notice| it.kind == NoticeKind::TerminationHook && !world.servers[server].hooks.contains_key(&it.key);
        let hooks = hooks.chain(live(drain).filter(disguised).map(|notice| notice.time + Duration::minutes(2)));
        let ends = live(drain).filter_map(|notice| notice.deadline).chain(hooks).chain(self.0[server].down);
        if drain.1.failure.is_some() || ends.min().is_some_and(|end| world.now + haste + super::RECOVERY >= end) {
            return Ok(());
        }
        ensure!(plan.start_at.is_none_or(|at| at <= world.now), "turns-kept", "node-{server} starts before its time");
        // A node that has been emptied keeps the place that it has, whatever groups a further notice brings.
        if drain.1.moved && drain.1.pods_left == 0 {
            return Ok(());
        }
        for (name, group) in &plan.groups {
            let holds = |status: &Status| {
                let member = status.plan.as_ref().is_some_and(|plan| plan.groups.contains_key(name));
                // One that began in this very moment, or under another plan, took no place that was this one's.
                let first = status.times.started < drain.1.times.queued;
                let stalled = status.setbacks.contains_key("register");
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
            ensure!(taken < group.limit as usize, "turns-kept", "node-{server} starts beside {taken} others in {name}");
        }
        Ok(())
    }

    /// The machine has stopped waiting: because nothing is left, or because time is up.
    fn drained(&mut self, world: &World, server: usize, plan: &Plan, (spec, status): (&Spec, &Status)) -> Checked {
        let (it, time_is_up) = (&world.servers[server], world.now >= self.earliest_end(world, server, spec));
        if !status.is("Drained") {
            let ready = it.node.as_ref().is_some_and(|node| node.ready);
            let done = !plan.evict && (ready || !plan.await_ready);
            let excused = done || time_is_up || status.failure.as_ref().is_some_and(|why| why.starts_with("run "));
            ensure!(excused, "drained-first", "node-{server} gives up with time left");
            return Ok(());
        }
        ensure!(!world.blind, "gone-means-gone", "node-{server} counts as drained while nothing can be read");
        if it.node.as_ref().is_some_and(|node| !node.cordoned) {
            // Pods can go on landing on a node that cannot be cordoned.
            let waited = status.times.started.is_some_and(|at| world.now >= at + REACTION);
            let hurried = world.now + MARGIN >= self.earliest_end(world, server, spec);
            ensure!(waited || hurried, "drained-means-empty", "node-{server} is open to new pods");
            self.0[server].meddled = true;
        } else if it.node.is_some() && !self.0[server].meddled {
            let left = must_leave(world, server).find(|pod| pod.stops_by.is_none_or(|at| world.now < at));
            ensure!(left.is_none(), "drained-means-empty", "node-{server} still has {:?}", left.map(|pod| &pod.name));
        }
        if time_is_up || self.0[server].meddled {
            return Ok(());
        }
        let judges = |name: &String| world.scenario.balancer.iter().any(|it| it.name == *name && it.group_health_check);
        let spared = |name: &String| judges(name) || status.setbacks.contains_key("health-checks");
        let serving = it.targets.keys().find(|name| !spared(name));
        ensure!(serving.is_none(), "drained-means-empty", "node-{server} is still in {serving:?}");
        self.nothing_is_left(world, server, plan, status)
    }

    pub(super) fn hook_timeout(&self, world: &World, server: usize, key: &str) -> Checked {
        let it = &world.servers[server];
        let received = it.drain.as_ref().is_some_and(|(spec, _)| spec.notices.contains_key(key));
        if received && world.expires_now(server, key) && !it.hooks[key].foreign {
            // Heartbeats stop helping at some point, and the answer may have been failing until then.
            let excused = it.hooks[key].limit <= world.now && self.calm(world, server) < WINDING_UP;
            // Its notice can also come too late for a first heartbeat.
            let excused = excused || world.now < self.0[server].delivered + Duration::seconds(1);
            // An ignored hook is no reason to move pods while their drain is held, so it is kept for as long as it lasts.
            let is_held = |status: &Status| status.conditions.iter().any(|it| it.r#type == "Held");
            let is_ignored = |status: &Status| status.notices.get(key).is_some_and(|it| it.ignored);
            let never_wanted = it.drain.as_ref().is_some_and(|(spec, _)| spec.notices[key].ignored);
            let outlasted = it.hooks[key].limit <= world.now
                && it.status().is_some_and(|it| is_held(it) && (never_wanted || is_ignored(it)));
            ensure!(excused || outlasted, "hooks-answered", "{key} of node-{server} expires");
        }
        Ok(())
    }

    /// AWS takes the instance. Each pod was told to stop in time for its grace, or as soon as that could be done.
    pub(super) fn going_down(&self, world: &World, server: usize) -> Checked {
        let Some(drain) = drain(world, server).filter(|_| self.calm(world, server) > REACTION) else { return Ok(()) };
        let reclaimed = live(drain).any(|notice| {
            matches!(notice.kind, NoticeKind::Spot | NoticeKind::CapacityReclaim) && notice.deadline == Some(world.now)
        });
        // A failing policy takes the bypass away.
        if !reclaimed || self.0[server].policy_failed || self.0[server].meddled {
            return Ok(());
        }
        for pod in must_leave(world, server) {
            let told = world.servers[server].bars[&(Kind::Pod, pod.uid.clone())].start;
            let due = (world.now - pod.grace - MARGIN).max(self.0[server].disturbed) + REACTION;
            ensure!(told.is_some_and(|told| told <= due), "deadline-wins", "{} is told to stop at {told:?}", pod.name);
        }
        Ok(())
    }
}
