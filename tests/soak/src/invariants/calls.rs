//! What a machine may ask for, checked as each call leaves.

use ebbtide_core::drain::{Effect, PodRef, Task};
use ebbtide_core::record::{Mark, OUT_OF_SERVICE_TAINT};
use ebbtide_core::record::{NodeRef, Status};
use ebbtide_sdk::{DeleteNode, Duration, Fate, HookResult, InstanceState, NoticeKind};
use ebbtide_sim::World;
use ebbtide_sim::world::Call;

use super::{Drain, Referee, drain, ends, is_let_go, live, table};
use crate::checks::Excuse;
use crate::score::{Checked, ensure};

impl Referee {
    /// Looks at a call that has just left.
    pub fn sent(&mut self, world: &World, call: &Call) -> Checked {
        self.remember_call(world, call);
        let (server, it) = (call.server, &world.servers[call.server]);
        let (Some(drain @ (_, status)), Some(stored)) = (drain(world, server), it.status()) else { return Ok(()) };
        self.heeds_the_brakes(world, call, drain)?;
        if status.is_foreign() {
            self.leaves_it_to_the_drainer(world, call, drain)?;
        }
        let terminates = live(drain).any(|notice| notice.fate == Fate::Terminate);
        let ending = terminates || self.history[server].terminated.is_some() && status.times.terminated.is_some();
        let deletes_node = status.plan.as_ref().is_some_and(|plan| plan.delete_node != DeleteNode::Never);
        match &call.effect {
            Effect::Evict { pod, grace } => {
                self.may_stop(world, server, pod, *grace, drain)?;
                self.note_order(world, call, pod, drain);
                let goes = table(world, server, &pod.uid).is_some_and(|it| !it.tolerates && it.kind != "DaemonSet");
                let claims = it.pods.get(&pod.uid).filter(|_| goes).into_iter().flat_map(|it| it.claims.clone());
                self.history[server].round.awaited.extend(claims);
                self.history[server].asked.entry(pod.uid.clone()).or_insert(world.now);
            }
            Effect::Delete { pod, grace } => {
                self.may_stop(world, server, pod, *grace, drain)?;
                self.may_bypass(world, server, pod, drain)?;
                self.note_order(world, call, pod, drain);
            }
            Effect::RemoveLabels { pod, .. } => {
                let (name, record) = (&pod.name, stored.changes.relabelled.get(&pod.uid));
                let recorded = record.is_some_and(|it| it.withdrawn || !matches!(call.task, Task::Withdraw(_)));
                ensure!(
                    self.score,
                    RelabelAllowed,
                    world.scenario.relabel_pods,
                    "{name} is relabelled without the switch"
                );
                ensure!(self.score, RecordedRelabel, recorded, "{name} is relabelled without a record");
                self.note_order(world, call, pod, drain);
            }
            Effect::Mark { node, .. } if call.task != Task::Mark => {
                let is_launched = world.servers.iter().all(|it| it.story.name != node.name);
                ensure!(self.score, OwnReplacement, is_launched, "node-{server} patches {node:?} as its replacement");
            }
            Effect::EnterStandby => {
                ensure!(
                    self.score,
                    RecordedStandby,
                    stored.changes.standby.is_some(),
                    "node-{server} enters Standby unrecorded"
                );
                self.note_standby(world, call);
            }
            Effect::ExitStandby | Effect::Shrink { .. } => {
                let is_recorded = stored.changes.leaving_standby().is_some();
                ensure!(self.score, RecordedLeaving, is_recorded, "node-{server} resizes its group unrecorded");
            }
            Effect::Mark { node, add, remove } => self.may_mark(world, server, node, (add, remove), stored)?,
            Effect::Deregister(target) => {
                self.may_leave(world, call, target, drain)?;
                let (recorded, excuses) = (stored.changes.targets.contains(target), [(Excuse::NeverComesBack, ending)]);
                self.history[server].unrecorded.extend((!recorded).then(|| target.balancer.clone()));
                ensure!(
                    self.score,
                    RecordedTarget,
                    recorded,
                    unless excuses,
                    "node-{server} leaves {target:?} unrecorded"
                );
            }
            Effect::Answer { key, result } => {
                self.may_answer(world, server, key, result, drain)?;
                self.history[server].answered.insert(key.clone());
            }
            Effect::Run(order) => {
                self.history[server].round.runs.entry(order.name.clone()).or_insert(world.now);
                if let Some(run) = stored.runs.get(&order.name).filter(|_| stored.round == status.round) {
                    ensure!(self.score, RunsOnce, run.outcome().is_none(), "node-{server} repeats {}", order.key);
                }
            }
            Effect::Terminate(how) if call.task == Task::Terminate => {
                self.may_terminate(world, server, drain)?;
                self.history[server].is_decremented |= how.decrement;
                if !how.early {
                    ensure!(
                        self.score,
                        TerminatedDrained,
                        status.is("Drained"),
                        "node-{server} is terminated undrained"
                    );
                }
                self.history[server].terminated = Some(world.now);
            }
            Effect::DeleteNode(_) => {
                let early = status.plan.as_ref().is_some_and(|plan| plan.delete_node == DeleteNode::AfterDrain);
                let gone = it.instance.state == InstanceState::Terminated || early && ending && status.is("Drained");
                ensure!(self.score, DeletedWhenGone, gone, "node-{server} is deleted while {}", it.instance.state);
            }
            Effect::Store(new) => self.timers_stand(world, server, (stored, new), drain)?,
            Effect::Forget if it.instance.state == InstanceState::Terminated && terminates && deletes_node => {
                ensure!(self.score, NodeDeleted, it.node.is_none(), "node-{server} outlives its instance and Drain");
            }
            _ => {}
        }
        Ok(())
    }

    fn may_mark(
        &self,
        world: &World,
        server: usize,
        node: &NodeRef,
        (add, remove): (&[Mark], &[Mark]),
        stored: &Status,
    ) -> Checked {
        let pinned = world.servers[server].node.as_ref().is_some_and(|it| it.uid == node.uid);
        ensure!(self.score, OwnNode, pinned, "node-{server} patches {node:?}");
        for mark in add {
            let mut with = stored.changes.marks.clone();
            mark.clone().set(&mut with, true);
            ensure!(
                self.score,
                RecordedMark,
                with == stored.changes.marks,
                "node-{server} gets {mark:?} without a record"
            );
            if matches!(mark, Mark::Taint(key, _) if key == OUT_OF_SERVICE_TAINT) {
                ensure!(
                    self.score,
                    FencedWhenDown,
                    self.history[server].down.is_some(),
                    "node-{server} is fenced while up"
                );
            }
        }
        let before = &world.scenario.node[server];
        if before.cordoned || !before.labels.is_empty() {
            let theirs = add.iter().chain(remove).find(|mark| match mark {
                Mark::Cordon => before.cordoned,
                Mark::Label(key, _) => before.labels.contains_key(key),
                _ => false,
            });
            ensure!(self.score, OwnMarks, theirs.is_none(), "node-{server} had {theirs:?} from somebody else");
        }
        Ok(())
    }

    fn timers_stand(&self, world: &World, server: usize, (stored, new): (&Status, &Status), drain: Drain) -> Checked {
        let lone = drain.0.notices.len() == 1 && new.round == stored.round;
        // A reload that turns a cordon into a drain has it queue like any other.
        let lone = lone && stored.plan.as_ref().is_none_or(|plan| plan.evict);
        // So does a finished one whose cordon has come off, or whose Node is new.
        let is_cordoned = world.servers[server].node.as_ref().is_none_or(|it| it.cordoned);
        let lone = lone && (stored.times.finished.is_none() || is_cordoned);
        // Or one that another tool asks for a further pod of.
        let lone = lone && drain.0.evictions.values().all(|ask| stored.times.drained.is_none_or(|at| ask.last <= at));
        let joined = world.servers[server].node.as_ref().map(|node| node.created);
        let lone = lone && joined <= stored.times.started;
        if let Some(started) = stored.times.started.filter(|_| lone) {
            let (kept, now) = (new.times.started == Some(started), new.times.started);
            let excuses = [(Excuse::Meddling, self.history[server].is_meddled_with(world.now))];
            ensure!(self.score, TimersStand, kept, unless excuses, "node-{server} starts anew at {now:?}");
        }
        Ok(())
    }

    fn may_stop(&self, world: &World, server: usize, pod: &PodRef, grace: Option<Duration>, drain: Drain) -> Checked {
        let (name, table) = (&pod.name, table(world, server, &pod.uid));
        let has_been_here = self.history[server].landed.contains_key(&pod.uid);
        ensure!(self.score, OwnPods, has_been_here, "{name} has never been on node-{server}");
        let Some(table) = table else { return Ok(()) };
        let granted = ends::grace(world, server, pod, drain.1);
        ensure!(
            self.score,
            FullGrace,
            grace.unwrap_or(table.grace) == granted,
            "{name} gets {grace:?} of its {granted}"
        );
        let opted = |key: &str| table.annotations.get(&format!("ebbtide.dev/{key}")).map(String::as_str);
        let daemon = table.kind == "DaemonSet" && opted("evict").or(opted("wave")).is_none();
        let stays = table.kind == "Static" || daemon || opted("evict") == Some("false");
        let stays = stays && !drain.0.evictions.contains_key(&pod.uid);
        ensure!(self.score, StayingPods, !stays, "{name} is told to stop");
        let drains = live(drain).any(|notice| notice.kind != NoticeKind::LaunchHook);
        ensure!(self.score, ForANotice, drains, "{name} is told to stop with no notice in force");
        self.is_its_turn(world, server, (pod, table), drain)
    }

    fn may_bypass(&self, world: &World, server: usize, pod: &PodRef, drain: Drain) -> Checked {
        use NoticeKind::*;
        let (name, history, excuses) =
            (&pod.name, &self.history[server], [(Excuse::LetGo, is_let_go(&pod.key(), drain))]);
        let asked = history.asked.contains_key(&pod.uid);
        ensure!(self.score, BypassAfterEviction, asked, "{name} is deleted without an eviction");
        let forced = live(drain).any(|it| matches!(it.kind, Spot | CapacityReclaim | TerminationHook | Maintenance));
        ensure!(self.score, BypassIsForced, forced, unless excuses, "{name} is deleted although AWS takes nothing");
        let late = self.is_last_moment(world, server, pod, drain);
        ensure!(self.score, BypassIsLate, late, unless excuses, "{name} is deleted with time to spare");
        ensure!(
            self.score,
            BypassGranted,
            history.round.bypass_granted,
            unless excuses,
            "no good plan lets {name} be deleted"
        );
        Ok(())
    }

    fn may_answer(
        &self,
        world: &World,
        server: usize,
        key: &str,
        result: &HookResult,
        (spec, status): Drain,
    ) -> Checked {
        let entry =
            spec.notices.get(key).filter(|_| world.servers[server].hooks.get(key).is_some_and(|it| !it.foreign));
        ensure!(self.score, OwnHooks, entry.is_some(), "node-{server} answers {key}");
        if entry.is_some_and(|entry| entry.ignored) || status.notices.get(key).is_some_and(|seen| seen.ignored) {
            ensure!(
                self.score,
                IgnoredHookContinues,
                *result == HookResult::Continue,
                "the ignored {key} is abandoned"
            );
            return Ok(());
        }
        let plan = status.plan.as_ref();
        let planned =
            plan.map(|it| if status.failure.is_some() { &it.hook_result_on_failure } else { &it.hook_result });
        ensure!(self.score, AnswerAsPlanned, planned == Some(result), "{key} is answered with {result}");
        let has_looked = status.times.drained >= status.notices.get(key).map(|notice| notice.seen);
        ensure!(self.score, AnswerAfterALook, has_looked, "{key} is answered with no look at the node since it came");
        if entry.is_some_and(|entry| entry.notice.kind == NoticeKind::TerminationHook) {
            let evicts = plan.is_some_and(|plan| plan.evict);
            ensure!(self.score, AnswerEvicts, evicts, "{key} is answered by a plan that evicts nothing");
        }
        Ok(())
    }
}
