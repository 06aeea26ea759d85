//! A request destroys nothing that it has not agreed to, and a roll has room before it moves a pod.

use ebbtide_core::drain::PodRef;
use ebbtide_core::record::DRILL;
use ebbtide_core::request::{DELETE_LOCAL_DATA, FORCE};
use ebbtide_sdk::{Duration, Notice, NoticeKind};
use ebbtide_sim::World;
use ebbtide_sim::scenario::PodSpec;

use super::{Drain, Referee, drain};
use crate::checks::Excuse;
use crate::score::{Checked, ensure};

/// The request or drill that the plan answers.
fn request<'a>((spec, status): Drain<'a>) -> Option<&'a Notice> {
    let is_asked_for = |notice: &&Notice| notice.kind == NoticeKind::Request || notice.detail(DRILL).is_some();
    Some(&spec.notices.get(&status.plan.as_ref()?.cause)?.notice).filter(is_asked_for)
}

impl Referee {
    /// A pod is told to stop.
    pub(super) fn request_allows_it(
        &self,
        world: &World,
        server: usize,
        (pod, table): (&PodRef, &PodSpec),
        drain @ (_, status): Drain,
        excuses: &[(Excuse, bool)],
    ) -> Checked {
        let (Some(request), Some(plan), name) = (request(drain), &status.plan, &pod.name) else { return Ok(()) };
        if table.kind == "Pod" && !self.is_sure_to_end(world, server, drain) {
            let is_forced = request.detail(FORCE).is_some();
            ensure!(
                self.score,
                BarePodKept,
                is_forced,
                unless excuses,
                "{name} is told to stop, and has no controller"
            );
        }
        let Some(roll) = &plan.roll else { return Ok(()) };
        if roll.surge > 0 {
            let is_new = |name: &String| world.launched_nodes().any(|(_, node)| node.name == *name);
            let is_taken = |name: &String| {
                (0..world.servers.len()).any(|other| other != server && has_replacement(world, other, name))
            };
            let has_own = status.replacement.as_ref().is_some_and(|name| is_new(name) && !is_taken(name));
            ensure!(
                self.score,
                Surge,
                has_own,
                unless excuses,
                "{name} is told to stop with no new Node of its drain's own"
            );
        }
        let brings_room = roll.surge == 0 && plan.terminate.as_ref().is_some_and(|how| !how.decrement);
        let needs_room = !matches!(table.kind.as_str(), "Pod" | "DaemonSet")
            && world.servers[server].pods.get(&pod.uid).is_some_and(|it| it.ready)
            && !status.changes.relabelled.contains_key(&pod.uid);
        if roll.room_timeout.is_some() && !brings_room && needs_room && world.scenario.room_at != Duration::ZERO {
            let has_room = world.now >= world.scenario.start + world.scenario.room_at;
            ensure!(self.score, RoomFirst, has_room, unless excuses, "{name} is told to stop with nowhere to go");
        }
        Ok(())
    }

    /// Auto Scaling is asked to terminate an instance.
    pub(super) fn may_terminate(&self, world: &World, server: usize, drain: Drain) -> Checked {
        // A volume names its Node, so it cannot be found for an instance that has had none during its drain.
        let has_volume = world.scenario.node[server].local_volume && drain.1.node.is_some();
        if let Some(request) = request(drain).filter(|_| has_volume) {
            let agreed = request.detail(DELETE_LOCAL_DATA).is_some();
            ensure!(self.score, LocalDataKept, agreed, "node-{server} is terminated with its local volume");
        }
        Ok(())
    }

    /// Every drain is over.
    pub(super) fn groups_have_their_size(&self, world: &World) -> Checked {
        for (name, group) in &world.groups {
            let members = || (0..world.servers.len()).filter(|server| world.scenario.node[*server].group == *name);
            let given_up = members().filter(|server| self.history[*server].is_decremented).count();
            let ready = world.launched_nodes().filter(|(of, _)| *of == name).count();
            let kept = members().map(|server| replacements_kept(world, server)).sum::<usize>().min(ready);
            let (size, desired) = (members().count(), group.desired as usize);
            let excuses = [(Excuse::GaveUp, has_given_up(world, None))];
            let is_right = (size - given_up..=size + kept).contains(&desired);
            ensure!(self.score, SizeUndone, is_right, unless excuses, "{name} is left at {desired}, and was at {size}");
        }
        for (_, node) in world.launched_nodes() {
            ensure!(
                self.score,
                ReplacementUndone,
                node.annotations.is_empty(),
                "{} is left with {:?}",
                node.name,
                node.annotations
            );
        }
        Ok(())
    }
}

/// A replacement that has been Ready may have pods, and so may stay, with an Event. It may not if the last of its
/// drain's requests to end was halted.
fn replacements_kept(world: &World, server: usize) -> usize {
    let (mut is_halted, mut kept) = (false, 0);
    for line in world.lines().iter().filter(|line| line.node == world.scenario.node[server].name) {
        match line.reason.as_str() {
            "NoticeOver" if line.message.starts_with("request") && !line.message.ends_with("refused") => {
                is_halted = line.message.ends_with("halted");
            }
            "Standby" if line.message.ends_with("stays, so the group is one larger") => kept += usize::from(!is_halted),
            _ => {}
        }
    }
    kept
}

fn has_replacement(world: &World, server: usize, node: &String) -> bool {
    drain(world, server)
        .is_some_and(|(_, status)| status.changes.in_standby().is_some() && status.replacement.as_ref() == Some(node))
}

/// Whether a drain, of this server if one is named, has said that Auto Scaling would not undo its surge.
pub fn has_given_up(world: &World, server: Option<usize>) -> bool {
    let says_so =
        |message: &str| message.contains("stays in Standby: ") || message.starts_with("the group stays one larger");
    let lines = world.lines().iter().filter(|line| server.is_none_or(|it| line.node == world.scenario.node[it].name));
    lines.filter(|line| line.reason == "Setback").any(|line| says_so(&line.message))
}
