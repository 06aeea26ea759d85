//! No pod is left without its controller: one that is relabelled is on record, and is so only while its drain moves pods.

use ebbtide_core::record::State;
use ebbtide_sim::World;
use ebbtide_sim::scenario::Read;

use super::{REACTION, Referee, drain, is_held};
use crate::checks::Excuse;
use crate::score::{Checked, ensure};

impl Referee {
    pub(super) fn pods_keep_their_controllers(&mut self, world: &World) -> Checked {
        for (server, it) in world.servers.iter().enumerate() {
            let orphans = world.replicated.values().flat_map(|it| it.relabelled.keys());
            let Some(first) = orphans.clone().find_map(|uid| it.pods.get(uid)) else {
                self.history[server].unwanted = None;
                continue;
            };
            let is_recorded =
                |uid: &String| it.status().is_some_and(|status| status.changes.relabelled.contains_key(uid));
            let lost = orphans.clone().find(|uid| it.pods.contains_key(*uid) && !is_recorded(uid));
            ensure!(self.score, OrphanOnRecord, lost.is_none(), "no Drain knows that {lost:?} is relabelled");

            let status = drain(world, server).map(|(_, status)| status).or(it.status());
            let is_moving = status.is_some_and(|it| State::of(it) == State::Draining && !is_held(it));
            // Its successor may be the only one that takes traffic, and that cannot be told without its workload.
            let is_returning = |uid: &String| {
                let record = it.status().and_then(|status| status.changes.relabelled.get(uid));
                record.is_some_and(|it| it.returning.is_some())
                    && world.replicated.values().all(|it| !it.is_withdrawn(uid))
            };
            let keeps_successors = world.read_fault(Read::Workloads).is_some_and(|fault| !fault.denied)
                && orphans.filter(|uid| it.pods.contains_key(*uid)).all(is_returning);
            let unwanted = &mut self.history[server].unwanted;
            *unwanted = (!is_moving && !keeps_successors).then(|| unwanted.unwrap_or(world.now));
            if let Some(since) = *unwanted {
                let (is_fresh, excuses) =
                    (world.now <= since + REACTION, [(Excuse::Recovering, self.is_recovering(world, server))]);
                ensure!(
                    self.score,
                    OrphanRestored,
                    is_fresh,
                    unless excuses,
                    "{} stays relabelled for nothing",
                    first.name
                );
            }
        }
        Ok(())
    }

    pub(super) fn no_pod_is_left_over(&self, world: &World) -> Checked {
        for (key, it) in world.replicated.iter().filter(|_| world.scenario.relabel_pods) {
            ensure!(self.score, NoOrphanLeft, it.relabelled.is_empty(), "{key} is left with {:?}", it.relabelled);
            let (pods, wanted) = (it.seen.members.len(), it.seen.wanted as usize);
            ensure!(self.score, NoSparePod, pods <= wanted, "{key} is left with {pods} pods, and wants {wanted}");
        }
        Ok(())
    }
}
