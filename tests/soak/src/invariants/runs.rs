//! Each stage's runs are called, and a blocking one holds its stage.

use ebbtide_sdk::{Run, Stage};
use ebbtide_sim::World;
use ebbtide_sim::story::Kind;

use super::{Drain, REACTION, Referee, is_let_go};
use crate::checks::{Check, Excuse};
use crate::score::Checked;

fn planned<'a>((_, status): Drain<'a>) -> impl Iterator<Item = (&'a String, &'a Run)> {
    status.plan.iter().flat_map(|plan| &plan.runs)
}

impl Referee {
    pub(super) fn runs_have_begun(&self, world: &World, server: usize, drain: Drain, stages: &[Stage]) -> Checked {
        let has_gone = |key: &String| drain.1.roster.pods.values().any(|pod| pod.gone && pod.key() == *key);
        let due =
            planned(drain).filter(|(_, run)| stages.contains(&run.stage) && run.pod.as_ref().is_none_or(has_gone));
        for (name, run) in due {
            let check = if run.pod.is_some() { Check::PodRunsHappen } else { Check::RunsHappen };
            let called = self.history[server].round.runs.contains_key(name);
            let round = format!("{}/", drain.1.round);
            let mut calls =
                world.servers[server].bars.iter().filter(|((kind, _), bar)| *kind == Kind::Action && bar.name == *name);
            let is_busy =
                calls.any(|((_, key), bar)| !key.starts_with(&round) && bar.end >= Some(world.now - REACTION));
            self.score.hold(check, called, &[(Excuse::EarlierRun, is_busy)], || {
                format!("node-{server} skips {name} at {}", run.stage)
            })?;
        }
        Ok(())
    }

    pub(super) fn runs_have_ended(
        &self,
        world: &World,
        server: usize,
        drain @ (_, status): Drain,
        excuses: &[(Excuse, bool)],
        is_due: impl Fn(&Run) -> bool,
    ) -> Checked {
        for (name, run) in planned(drain).filter(|(_, run)| run.blocking && is_due(run)) {
            let bar = world.servers[server].bars.get(&(Kind::Action, format!("{}/{name}/0", status.round)));
            let ended = bar.and_then(|bar| bar.end).is_some_and(|end| end <= world.now);
            // A call whose sender has died may never have landed, and then its successor finds its time up.
            let lapsed = status.runs.get(name).is_some_and(|begun| world.now >= begun.started + run.timeout);
            let excuses =
                [excuses, &[(Excuse::WaitedAsPlanned, lapsed), (Excuse::LetGo, is_let_go(name, drain))]].concat();
            let check = if run.pod.is_some() { Check::PodRunsBlock } else { Check::RunsBlock };
            self.score
                .hold(check, ended, &excuses, || format!("node-{server} goes on without {name} at {}", run.stage))?;
        }
        Ok(())
    }

    /// The drain has just finished.
    pub(super) fn wound_up(&self, world: &World, server: usize, drain @ (_, status): Drain) -> Checked {
        if status.failure.is_some() {
            return self.runs_have_begun(world, server, drain, &[Stage::Failed]);
        }
        if status.plan.as_ref().is_some_and(|plan| plan.evict) {
            let excuses = [(Excuse::TimeIsUp, world.now >= self.end(world, server, drain))];
            self.runs_have_ended(world, server, drain, &excuses, |run| run.stage == Stage::PreRelease)?;
        }
        // `done` may wait a while for the workloads, to tell what the drain has cost them.
        let mut followed = status.workloads.values().filter(|it| it.closed.is_none_or(|at| at == world.now));
        let awaited = followed.any(|record| record.last_left.is_some());
        self.runs_have_begun(world, server, drain, if awaited { &[] } else { &[Stage::Done] })
    }
}
