//! What has to come first, while there is time, before a pod is told to stop.

use ebbtide_core::drain::{Effect, PodRef};
use ebbtide_core::record::State;
use ebbtide_sdk::{Duration, Plan, Stage, Time};
use ebbtide_sim::World;
use ebbtide_sim::scenario::{PodSpec, Read};

use super::{Drain, Referee, drain, ends, is_held, is_let_go, is_policy_failing, must_leave};
use crate::cast::OWN_POD;
use crate::checks::{Check, Excuse};
use crate::score::{Checked, ensure};
use crate::theirs::{self, Holds};

/// How long pods wait for other nodes' cordons: if AWS is about to take theirs, and if not.
const BARRIER: (Duration, Duration) = (Duration::seconds(3), Duration::seconds(30));
const URGENT: Duration = Duration::minutes(4);
/// How long refused pods hold back a wave that nobody asked for.
const REFUSAL: Duration = Duration::seconds(20);

/// A pod that is told to stop.
struct Stop<'a> {
    server: usize,
    pod: &'a PodRef,
    drain: Drain<'a>,
    plan: &'a Plan,
    started: Time,
    /// What lets it go ahead of everything.
    excuses: [(Excuse, bool); 3],
}

impl Stop<'_> {
    fn excuses_and(&self, more: &[(Excuse, bool)]) -> Vec<(Excuse, bool)> {
        [&self.excuses, more].concat()
    }
}

impl Referee {
    pub(super) fn is_its_turn(
        &self,
        world: &World,
        server: usize,
        (pod, table): (&PodRef, &PodSpec),
        drain: Drain,
    ) -> Checked {
        let (Some(plan), Some(started)) = (&drain.1.plan, drain.1.times.started) else { return Ok(()) };
        let excuses = [
            (Excuse::LastMoment, self.is_last_moment(world, server, pod, drain)),
            (Excuse::LetGo, is_let_go(&pod.key(), drain)),
            (Excuse::OwnPod, table.name == OWN_POD && drain.1.times.drained.is_some()),
        ];
        // The runs ahead of a pod begin early enough for their timeout, and the pod then goes as soon as they are over.
        let span = ends::grace(world, server, pod, drain.1) + ends::preparation(pod, plan);
        let mut out_of_turn = excuses;
        out_of_turn[0].1 =
            world.now >= self.last_moment(world, server, span, drain).min(ends::hold(world, server, pod, drain).1);
        let stop = Stop { server, pod, drain, plan, started, excuses: out_of_turn };
        self.waves_are_in_order(world, &stop)?;
        self.has_waited(world, &stop)?;
        self.goes_alone(world, &stop)?;
        self.cordons_are_on(world, &stop)?;
        self.request_allows_it(world, server, (pod, table), drain, &excuses)?;
        self.is_not_held(world, &Stop { excuses, ..stop })?;
        self.runs_have_ended(world, server, drain, &excuses, |run| {
            run.stage == Stage::PreDrain || run.stage == Stage::PreEvict && run.pod == Some(pod.key())
        })
    }

    fn waves_are_in_order(&self, world: &World, stop: &Stop) -> Checked {
        let (it, plan) = (&world.servers[stop.server], stop.plan);
        let wave = |key: &str| plan.pods.get(key).filter(|how| !how.stay).map(|how| how.wave);
        let Some(own) = wave(&stop.pod.key()) else { return Ok(()) };
        let (asked, ends) = ends::hold(world, stop.server, stop.pod, stop.drain);
        let is_halfway = asked <= world.now && world.now - asked >= ends - world.now;
        let imposed = plan.pods.get(&stop.pod.key()).is_some_and(|how| how.imposed_wave == Some(how.wave));
        let refused =
            it.bars.values().filter(|bar| bar.start.is_none() || bar.start > Some(world.now - crate::faults::LAG));
        let long_refused = imposed && refused.filter_map(|bar| bar.refused).any(|at| world.now >= at + REFUSAL);
        // The pods that have gone are checked too, so that the count says how often one was ahead.
        let earlier = plan.pods.iter().filter(|(key, _)| wave(key).is_some_and(|wave| wave < own));
        let gone = stop.drain.1.roster.pods.values().map(|pod| pod.key());
        let keys = earlier.map(|(key, _)| key.clone()).chain(gone.filter(|key| !plan.pods.contains_key(key)));
        for key in keys {
            let left = must_leave(world, stop.server).find(|pod| pod.key() == key && wave(&key).is_some());
            // One that is past its grace, or on a dead node, is no longer waited for.
            let is_alive = it.node.as_ref().is_some_and(|node| !node.unreachable);
            let left = left.filter(|pod| pod.stops_by.is_none_or(|by| is_alive && world.now < by));
            // A pod that has begun to go is not stopped for one that has landed since.
            let history = &self.history[stop.server];
            let began = history.preparing.get(&stop.pod.uid).copied().unwrap_or(world.now);
            let is_new = left.is_some_and(|pod| history.has_just_landed(&pod.uid, began));
            let excuses = stop.excuses_and(&[
                (Excuse::NotSeenYet, is_new),
                (Excuse::LongRefused, long_refused),
                (Excuse::LastMoment, is_halfway),
            ]);
            let table = it.bars.values().find(|bar| bar.name == key).map(|bar| &bar.table);
            let is_member = world.scenario.pod.iter().any(|it| Some(&it.name) == table && it.kind == "StatefulSet");
            let check = if is_member { Check::WavesOfStatefulSets } else { Check::Waves };
            self.score
                .hold(check, left.is_none(), &excuses, || format!("{} is told to stop before {key}", stop.pod.name))?;
        }
        Ok(())
    }

    fn has_waited(&self, world: &World, stop: &Stop) -> Checked {
        let (name, plan, excuses) = (&stop.pod.name, stop.plan, stop.excuses);
        let how = plan.pods.get(&stop.pod.key()).cloned().unwrap_or_default();
        // One whose runs began in an earlier drain of this round has waited there.
        let has_begun = self.history[stop.server].preparing.get(&stop.pod.uid).is_some_and(|at| *at < stop.started);
        let waited = |span: Duration| has_begun || world.now >= stop.started + span;
        if how.wait != Duration::ZERO {
            ensure!(
                self.score,
                PodWait,
                waited(how.wait),
                unless excuses,
                "{name} is told to stop within {}",
                how.wait
            );
        }
        if plan.evict_after != Duration::ZERO {
            ensure!(
                self.score,
                Settling,
                waited(plan.evict_after),
                unless excuses,
                "{name} is told to stop in the settling time"
            );
        }
        if let Some(wanted) = &plan.replacement {
            let launched = world.launched_nodes().map(|(_, node)| node);
            let found = world
                .servers
                .iter()
                .filter_map(|it| it.node.as_ref())
                .chain(launched)
                .any(|node| node.created >= wanted.since);
            let found = stop.drain.1.replacement.is_some()
                && (found || self.history.iter().any(|it| it.meddled >= wanted.since));
            let excuses = stop.excuses_and(&[(Excuse::WaitedAsPlanned, waited(wanted.timeout))]);
            ensure!(self.score, Replacement, found, unless excuses, "{name} is told to stop with no new Node");
        }
        Ok(())
    }

    fn goes_alone(&self, world: &World, stop: &Stop) -> Checked {
        let (server, pod) = (stop.server, stop.pod);
        let serial = |pod: &PodRef| stop.plan.pods.get(&pod.key()).filter(|how| !how.stay)?.serial.as_ref();
        let Some(group) = serial(pod) else { return Ok(()) };
        let in_group = |other: &PodRef| other.uid != pod.uid && serial(other) == Some(group);
        let other = stopping(world, server).into_iter().find(in_group);
        // The other one may have jumped the queue in this very step.
        let excuses = stop.excuses_and(&[
            (Excuse::LastMoment, other.as_ref().is_some_and(|it| self.is_last_moment(world, server, it, stop.drain))),
            (Excuse::LetGo, other.as_ref().is_some_and(|it| is_let_go(&it.key(), stop.drain))),
            (Excuse::Recovering, self.is_recovering(world, server)),
        ]);
        ensure!(
            self.score,
            OneAtATime,
            other.is_none(),
            unless excuses,
            "{} is told to stop beside {other:?}",
            pod.name
        );
        Ok(())
    }

    fn cordons_are_on(&self, world: &World, stop: &Stop) -> Checked {
        let is_urgent = self.deadline(world, stop.server, stop.drain) <= world.now + URGENT;
        let barrier = if is_urgent { BARRIER.0 } else { BARRIER.1 };
        for (other, history) in self.history.iter().enumerate() {
            let (Some((_, status)), Some(node)) = (drain(world, other), &world.servers[other].node) else { continue };
            let cordons = status.plan.as_ref().is_some_and(|plan| plan.marks.cordon);
            if State::of(status) != State::Draining || is_held(status) || !cordons {
                continue;
            }
            let excuses = stop.excuses_and(&[
                (Excuse::WaitedAsPlanned, other != stop.server && world.now >= stop.started + barrier),
                (Excuse::Meddling, history.is_meddled_with(world.now)),
                (Excuse::Recovering, history.failed > world.now),
            ]);
            let check = if other == stop.server { Check::OwnCordon } else { Check::OtherCordons };
            let detail = || format!("{} is told to stop while node-{other} is open", stop.pod.name);
            self.score.hold(check, node.cordoned, &excuses, detail)?;
        }
        Ok(())
    }

    /// Goes by the freeze itself, and not by what the policy has been shown of it.
    fn is_not_held(&self, world: &World, stop: &Stop) -> Checked {
        let (check, status) = match &self.policies.theirs.holds {
            Some(Holds::Drain) => (Check::DrainHeld, stop.drain.1),
            Some(Holds::Pods) if self.policies.theirs.cares_about(&stop.pod.name) => (Check::PodHeld, stop.drain.1),
            _ => return Ok(()),
        };
        // A hold of one pod stands even then, if the policy can say so.
        let is_unread = world.read_fault(Read::LookUps).is_some() || world.blind;
        let yields = check == Check::DrainHeld || is_unread || is_policy_failing(status);
        let excuses =
            stop.excuses_and(&[(Excuse::Imminent, yields && self.is_imminent(world, stop.server, stop.drain))]);
        self.score.hold(check, !theirs::is_frozen(world), &excuses, || {
            format!("{} is told to stop in a freeze", stop.pod.name)
        })
    }
}

/// The server's pods that are within their grace, or whose eviction is on its way.
fn stopping(world: &World, server: usize) -> Vec<PodRef> {
    let it = &world.servers[server];
    let alive = it.node.as_ref().is_some_and(|node| !node.unreachable);
    let told =
        it.pods.values().filter(|pod| alive && !pod.finished && pod.stops_by > Some(world.now)).map(PodRef::from);
    let on_its_way = world.calls().filter(|call| call.server == server).filter_map(|call| match &call.effect {
        Effect::Evict { pod, .. } => Some(pod.clone()),
        _ => None,
    });
    told.chain(on_its_way).collect()
}
