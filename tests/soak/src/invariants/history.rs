//! What the referee remembers of each server. What excuses anything is a time, and never a flag that stays set.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::drain::Outcome;
use ebbtide_core::record::State;
use ebbtide_sdk::{Duration, Fate, Time};
use ebbtide_sim::World;
use ebbtide_sim::world::{Call, Event};

use super::{RECOVERY, Referee, drain, is_policy_failing};
use crate::faults::{HOP, LAG};

/// A machine looks at its instance every minute, so it may take this long to learn that it is back.
const NOTICING: Duration = Duration::seconds(90);

#[derive(Clone, Default)]
pub struct History {
    /// When the last fault, or news that a machine needs a moment for, was over.
    pub disturbed: Time,
    /// The same for faults alone, without calls that were merely slow.
    pub failed: Time,
    /// When a notice last reached a replica.
    pub delivered: Time,
    /// When the last pause ends.
    pub resumes: Time,
    /// When somebody last uncordoned, deleted or registered it.
    pub meddled: Time,
    /// When its Node was last missing or not Ready.
    pub silent: Time,
    /// When a policy was last failing.
    pub policy_failed: Time,
    /// When it went down, until it is back and the machine can know.
    pub down: Option<Time>,
    back: Option<Time>,
    /// When Auto Scaling was last asked to terminate it.
    pub terminated: Option<Time>,
    /// That was with a decrement.
    pub is_decremented: bool,
    /// Since when it has had our cordon although no drain is near.
    pub idle: Option<Time>,
    /// Since when its drain has been running, with nothing holding it.
    pub moving: Option<Time>,
    /// Since when its drain has had no use for a relabelled pod.
    pub unwanted: Option<Time>,
    /// When each of its pods landed, by UID.
    pub landed: BTreeMap<String, Time>,
    /// Since when each has been out of its Services, or had its runs, ahead of its eviction.
    pub preparing: BTreeMap<String, Time>,
    /// When each was told to stop.
    pub stopped: BTreeMap<String, Time>,
    /// When each pod's eviction was first asked for, by UID.
    pub asked: BTreeMap<String, Time>,
    /// When a machine was first shown each extension, by its key.
    pub extended: BTreeMap<String, Time>,
    /// The hooks that an answer has been sent for, by notice key.
    pub answered: BTreeSet<String>,
    /// The notices that it is down which the machine has believed, by key.
    pub believed: BTreeSet<String>,
    /// The balancers that it left without a record, being sure to terminate. After a crash that cannot be undone.
    pub unrecorded: BTreeSet<String>,
    /// The `started` and `drained` times that have been checked.
    pub checked: (Option<Time>, Option<Time>),
    /// The `finished` time that has been checked.
    pub finished: Option<Time>,
    /// It was out of service at its machine's last step.
    pub out: bool,
    pub round: Round,
}

/// What counts for one round of a drain, and for no later one.
#[derive(Clone, Default)]
pub struct Round {
    number: u32,
    /// When its first drain started.
    pub started: Option<Time>,
    /// When each run was first called, by its name.
    pub runs: BTreeMap<String, Time>,
    /// The claims of the pods that have been evicted, and that nothing keeps from going.
    pub awaited: BTreeSet<String>,
    /// It has had a plan in which no policy failed, and one of those that bypasses budgets.
    pub planned: bool,
    pub bypass_granted: bool,
}

impl History {
    pub fn is_meddled_with(&self, now: Time) -> bool {
        now < self.meddled + RECOVERY
    }

    /// Whether the pod has landed so lately that the watch may not show it.
    pub fn has_just_landed(&self, uid: &str, now: Time) -> bool {
        self.landed.get(uid).is_some_and(|at| now <= *at + LAG)
    }
}

/// Whether the event takes an instance down.
pub fn goes_down(world: &World, event: &Event) -> bool {
    matches!(event, Event::Down(server, since, fate, _)
        if *since >= world.servers[*server].instance.launched && *fate != Fate::Unknown)
}

impl Referee {
    pub(super) fn disturb(&mut self, server: Option<usize>, until: Time) {
        let histories = self.history.iter_mut().enumerate().filter(|(index, _)| server.is_none_or(|it| it == *index));
        histories.for_each(|(_, history)| history.disturbed = history.disturbed.max(until));
    }

    /// For how long the machine has had all that it needs.
    pub(super) fn calm(&self, world: &World, server: usize) -> Duration {
        if world.blind || world.leader.is_none() { Duration::ZERO } else { world.now - self.history[server].disturbed }
    }

    /// Whether a call has failed or been slow of late, so that the machine may not know what its calls have done.
    pub(super) fn is_recovering(&self, world: &World, server: usize) -> bool {
        self.calm(world, server) == Duration::ZERO
    }

    /// Takes in an event that is about to happen.
    pub(super) fn remember(&mut self, world: &World, event: &Event) {
        let now = world.now;
        for (it, history) in world.servers.iter().zip(&mut self.history) {
            if !it.node.as_ref().is_some_and(|node| node.ready) {
                history.silent = now;
            }
            if it.drain.is_none() {
                history.round = Round::default();
            }
        }
        match *event {
            // The first leader takes over from nobody.
            Event::Elect if now == world.scenario.start => {}
            Event::Crash(_) | Event::Elect | Event::Blind(_) => {
                self.disturb(None, now + RECOVERY);
                self.history.iter_mut().for_each(|history| history.failed = now + RECOVERY);
            }
            Event::Pause(ref pause) => {
                let until = pause.until.unwrap_or(Time::MAX);
                self.history.iter_mut().for_each(|history| history.resumes = until);
                // Any other pause must not cost a spot warning its time.
                self.disturb(None, if pause.all { until } else { Time::default() });
            }
            Event::Reply(server, _, _, Outcome::Planned(ref decision)) if decision.failure().is_none() => {
                self.history[server].round.planned = true;
                self.history[server].round.bypass_granted |= decision.answer.bypass_budgets;
            }
            Event::RemoveNode(server)
            | Event::Reregister(server, _)
            | Event::Join(server)
            | Event::Uncordon(server) => {
                self.disturb(Some(server), now + RECOVERY);
                self.history[server].meddled = now;
            }
            Event::Deliver(server, _) => {
                self.disturb(Some(server), now);
                self.history[server].delivered = now;
            }
            Event::Cancel(server)
            | Event::DeleteDrain(server)
            | Event::LetGo(server, ..)
            | Event::Extend(server, _) => self.disturb(Some(server), now),
            Event::Down(server, ..) if goes_down(world, event) => {
                let history = &mut self.history[server];
                (history.down, history.back) = (history.down.or(Some(now)), None);
            }
            Event::Up(server) if world.servers[server].instance.state.as_str() != "terminated" => {
                self.history[server].back = Some(now)
            }
            _ => {}
        }
    }

    /// Notes the pods that have just landed, or been told to stop.
    pub(super) fn remember_pods(&mut self, world: &World) {
        for (it, history) in world.servers.iter().zip(&mut self.history) {
            for (uid, pod) in &it.pods {
                if pod.stops_by.is_some() && !history.stopped.contains_key(uid) {
                    history.stopped.insert(uid.clone(), world.now);
                }
                if !history.landed.contains_key(uid) {
                    history.landed.insert(uid.clone(), world.now);
                }
            }
        }
    }

    /// Takes in a call that has just left.
    pub(super) fn remember_call(&mut self, world: &World, Call { server, passage, .. }: &Call) {
        if !passage.lands || !passage.answered || passage.there.max(passage.back) > HOP {
            self.disturb(Some(*server), world.now + RECOVERY);
        }
        if !passage.lands || !passage.answered {
            let history = &mut self.history[*server];
            history.failed = history.failed.max(world.now + passage.there + passage.back + RECOVERY);
        }
    }

    /// Takes in a machine's status, ahead of the calls of its step.
    pub fn remember_step(&mut self, world: &World, server: usize) {
        let Some((spec, status)) = drain(world, server) else { return };
        let (calm, history) = (self.calm(world, server), &mut self.history[server]);
        // A new leader may be a round behind, if the last one could not store its start.
        if status.round > history.round.number {
            history.round = Round { number: status.round, ..Round::default() };
        }
        history.round.started = history.round.started.or(status.times.started);
        for key in spec.extend.keys() {
            history.extended.entry(key.clone()).or_insert(world.now);
        }
        if is_policy_failing(status) {
            history.policy_failed = world.now;
        }
        if history.back.take_if(|back| calm.min(world.now - *back) > NOTICING).is_some() {
            history.down = None;
        }
        let is_moving = State::of(status) == State::Draining && status.times.paused.is_none();
        history.moving = is_moving.then(|| history.moving.unwrap_or(world.now));
        self.note_departures(world, server, status);
    }
}
