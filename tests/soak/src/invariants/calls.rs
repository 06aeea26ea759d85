//! What a machine may ask for, checked as each call leaves.

use ebbtide_core::drain::{Effect, Mark, OUT_OF_SERVICE_TAINT, PodRef};
use ebbtide_core::record::{Spec, Status};
use ebbtide_sdk::{DeleteNode, Duration, Fate, HookResult, InstanceState, NoticeKind};
use ebbtide_sim::World;
use ebbtide_sim::scenario::PodSpec;
use ebbtide_sim::world::Call;

use super::{Checked, MARGIN, RECOVERY, Referee, drain, ensure, live, must_leave, table};
use crate::faults::HOP;

impl Referee {
    /// Looks at a call that has just left.
    pub fn sent(&mut self, world: &World, call: &Call) -> Checked {
        let (server, passage, it) = (call.server, call.passage, &world.servers[call.server]);
        if !passage.lands || !passage.answered || passage.there.max(passage.back) > HOP {
            self.disturb(Some(server), world.now + RECOVERY);
        }
        if !passage.lands || !passage.answered {
            self.0[server].failed = self.0[server].failed.max(world.now + passage.there + passage.back + RECOVERY);
        }
        let (Some((spec, status)), Some(stored)) = (drain(world, server), it.status()) else { return Ok(()) };
        self.does_no_harm(world, call, (spec, status))?;
        let terminates = live((spec, status)).any(|notice| notice.fate == Fate::Terminate);
        let ending = terminates || self.0[server].terminated.is_some();
        match &call.effect {
            Effect::Evict { pod, grace } => {
                self.may_stop(world, server, pod, *grace, (spec, status))?;
                let goes = table(world, server, &pod.uid).is_some_and(|it| !it.tolerates && it.kind != "DaemonSet");
                self.0[server]
                    .awaited
                    .extend(it.pods.get(&pod.uid).filter(|_| goes).into_iter().flat_map(|it| it.claims.clone()));
                self.0[server].asked.insert(pod.uid.clone());
                self.note_loss(world, server, pod);
            }
            Effect::RemoveLabels { pod, .. } => {
                ensure!(world.scenario.relabel_pods, "own-marks-only", "{} is relabelled without the switch", pod.name);
                let recorded = stored.relabelled.contains_key(&pod.uid);
                ensure!(recorded, "recorded-first", "{} is relabelled without a record", pod.name);
            }
            Effect::Delete { pod, grace } => {
                self.may_stop(world, server, pod, *grace, (spec, status))?;
                self.may_bypass(world, server, pod, (spec, status))?;
            }
            Effect::Mark { node, add, remove } => {
                let pinned = it.node.as_ref().is_some_and(|it| it.uid == node.uid);
                ensure!(pinned, "own-node-only", "node-{server} patches {node:?}");
                let mut with = stored.marks.clone();
                add.iter().for_each(|mark| mark.clone().set(&mut with, true));
                ensure!(with == stored.marks, "recorded-first", "node-{server} gets {add:?} without a record");
                let before = &world.scenario.node[server];
                for mark in add.iter().chain(remove) {
                    let theirs = match mark {
                        Mark::Cordon => before.cordoned,
                        Mark::Label(key, _) => before.labels.contains_key(key),
                        _ => false,
                    };
                    ensure!(!theirs, "own-marks-only", "node-{server} had {mark:?} from somebody else");
                }
                let fences = add.iter().any(|mark| matches!(mark, Mark::Taint(key, _) if key == OUT_OF_SERVICE_TAINT));
                ensure!(
                    !fences || self.0[server].down.is_some(),
                    "gone-means-gone",
                    "node-{server} is fenced while up"
                );
            }
            Effect::Deregister(target) => {
                self.may_leave(world, server, target, (spec, status))?;
                let recorded = stored.targets.contains(target);
                self.0[server].unrecorded |= !recorded;
                ensure!(recorded || ending, "recorded-first", "node-{server} leaves {target:?} without a record");
            }
            Effect::Surge { deployment, .. } => {
                ensure!(
                    stored.surges.contains(deployment),
                    "recorded-first",
                    "{deployment} is scaled without a record"
                );
            }
            Effect::Answer { key, result } => {
                may_answer(world, server, key, result, (spec, status))?;
                self.0[server].answered.insert(key.clone());
            }
            Effect::Run(order) => {
                self.0[server].runs.insert(order.name.clone());
                let done = stored.runs.get(&order.name).is_some_and(|run| run.outcome().is_some());
                ensure!(!done || stored.round != status.round, "runs-once", "node-{server} repeats {}", order.key);
            }
            Effect::Terminate(how) => {
                ensure!(how.early || status.is("Drained"), "drained-first", "node-{server} is terminated undrained");
                self.0[server].terminated = Some(world.now);
            }
            Effect::DeleteNode(_) => {
                let early = status.plan.as_ref().is_some_and(|plan| plan.delete_node == DeleteNode::AfterDrain);
                let gone = it.instance.state == InstanceState::Terminated || early && ending && status.is("Drained");
                ensure!(gone, "gone-means-gone", "node-{server} is deleted while {}", it.instance.state);
            }
            Effect::Store(new) => {
                let lone = spec.notices.len() == 1 && new.round == stored.round && !self.0[server].meddled;
                let kept = stored.times.started.is_none_or(|at| new.times.started == Some(at));
                // A reload that turns a cordon into a drain has it queue like any other.
                let lone = lone && stored.plan.as_ref().is_none_or(|plan| plan.evict);
                // So does one whose cordon a leader took off just before it died.
                let lone = lone && (stored.times.finished.is_none() || it.node.as_ref().is_none_or(|it| it.cordoned));
                ensure!(kept || !lone, "timers-stand", "node-{server} starts anew at {:?}", new.times.started);
            }
            Effect::Forget => {
                let wanted = status.plan.as_ref().is_some_and(|plan| plan.delete_node != DeleteNode::Never);
                let left = it.instance.state == InstanceState::Terminated && it.node.is_some();
                ensure!(
                    !(left && wanted && terminates),
                    "node-deleted",
                    "node-{server} outlives its instance and Drain"
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether a pod's grace and the margin only just fit before the earliest end that the drain can have.
    pub(super) fn is_short(&self, world: &World, server: usize, pod: &PodRef, spec: &Spec) -> bool {
        let annotated = |table: &PodSpec| table.annotations.get("ebbtide.dev/grace")?.parse().ok();
        let grace = table(world, server, &pod.uid).map(|it| annotated(it).unwrap_or(it.grace)).unwrap_or_default();
        world.now + grace + MARGIN >= self.earliest_end(world, server, spec)
    }

    fn may_stop(
        &self,
        world: &World,
        server: usize,
        pod: &PodRef,
        grace: Option<Duration>,
        (spec, status): (&Spec, &Status),
    ) -> Checked {
        let (name, table) = (&pod.name, table(world, server, &pod.uid));
        ensure!(table.is_some(), "own-node-only", "{name} has never been on node-{server}");
        let (Some(table), Some(plan)) = (table, &status.plan) else { return Ok(()) };
        let granted = plan.pods.get(&pod.key()).and_then(|how| how.grace).unwrap_or(table.grace);
        ensure!(grace.unwrap_or(table.grace) == granted, "full-grace", "{name} gets {grace:?} of its {granted}");
        let opted = |key: &str| table.annotations.get(&format!("ebbtide.dev/{key}")).map(String::as_str);
        let daemon = table.kind == "DaemonSet" && opted("evict").or(opted("wave")).is_none();
        let stays = table.kind == "Static" || daemon || opted("evict") == Some("false");
        ensure!(!stays, "staying-pods-stay", "{name} is told to stop");
        let drains = live((spec, status)).any(|notice| notice.kind != NoticeKind::LaunchHook);
        ensure!(drains, "only-for-a-notice", "{name} is told to stop with no notice in force");
        if self.is_short(world, server, pod, spec) || status.times.drained.is_some() {
            return Ok(());
        }
        // A StatefulSet's pod that has just landed has its predecessor's name, and the machine may not have seen it.
        let wave = |key: &str| plan.pods.get(key).filter(|how| !how.stay).map(|how| how.wave);
        let known = must_leave(world, server).filter(|other| other.ready);
        let own = wave(&format!("{}/{name}", pod.namespace));
        let ahead = known.into_iter().find(|other| wave(&other.key()).is_some_and(|wave| Some(wave) < own));
        let imposed = plan.pods.get(&pod.key()).is_some_and(|how| how.imposed_wave == Some(how.wave));
        let bars = world.servers[server].bars.values();
        let long_refused = bars.filter_map(|bar| bar.refused).any(|at| world.now >= at + Duration::seconds(20));
        let ahead = ahead.filter(|other| !(other.controlled_by("StatefulSet") || imposed && long_refused));
        ensure!(ahead.is_none(), "waves-in-order", "{name} is told to stop before {:?}", ahead.map(|pod| &pod.name));
        self.can_be_spared(world, server, pod, (spec, status))?;
        self.its_turn(world, server, pod, (spec, status))
    }

    fn may_bypass(&self, world: &World, server: usize, pod: &PodRef, (spec, status): (&Spec, &Status)) -> Checked {
        use NoticeKind::*;
        let name = &pod.name;
        let forced =
            live((spec, status)).any(|it| matches!(it.kind, Spot | CapacityReclaim | TerminationHook | Maintenance));
        ensure!(forced, "budgets-respected", "{name} is deleted although AWS takes nothing");
        ensure!(self.0[server].asked.contains(&pod.uid), "budgets-respected", "{name} is deleted without an eviction");
        ensure!(self.is_short(world, server, pod, spec), "budgets-respected", "{name} is deleted with time to spare");
        Ok(())
    }
}

fn may_answer(world: &World, server: usize, key: &str, result: &HookResult, drain: (&Spec, &Status)) -> Checked {
    let (spec, status) = drain;
    let entry = spec.notices.get(key).filter(|_| world.servers[server].hooks.get(key).is_some_and(|it| !it.foreign));
    ensure!(entry.is_some(), "own-hooks-only", "node-{server} answers {key}");
    if entry.is_some_and(|entry| entry.ignored) || status.notices.get(key).is_some_and(|seen| seen.ignored) {
        ensure!(*result == HookResult::Continue, "drained-first", "the ignored {key} is abandoned");
        return Ok(());
    }
    let planned = status
        .plan
        .as_ref()
        .map(|it| if status.failure.is_some() { &it.hook_result_on_failure } else { &it.hook_result });
    ensure!(planned == Some(result), "answers-as-planned", "{key} is answered with {result}");
    let seen = status.notices.get(key).map(|notice| notice.seen);
    ensure!(status.times.drained >= seen, "drained-first", "{key} is answered with no look at the node since it came");
    let terminates = entry.is_some_and(|entry| entry.notice.kind == NoticeKind::TerminationHook);
    let evicts = status.plan.as_ref().is_some_and(|plan| plan.evict);
    ensure!(evicts || !terminates, "drained-first", "{key} is answered by a plan that evicts nothing");
    Ok(())
}
