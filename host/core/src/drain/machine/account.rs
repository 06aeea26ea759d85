//! What a round has cost, for the log, the metrics and the history.

use std::collections::BTreeSet;

use ebbtide_sdk::Plan;
use ebbtide_text::brief;

use super::step::Step;
use crate::drain::base::{Effect, LASTING_FAILURES, Outcome, Reason, Task, Workload};
use crate::record::{Account, Drainer};
use crate::view::short_name;

/// Bounds the Drain's size.
const CAUSE_BYTES: usize = 200;

impl Step<'_> {
    /// Gives the account once the round `has_ended`, and again whenever there is more to tell. True once nothing is owed.
    pub fn await_account(&mut self, has_ended: bool) -> bool {
        if self.out.has_news && self.status.accounted {
            (self.status.accounted, self.status.counted) = (false, true);
        }
        let has_jobs = self.await_jobs();
        if has_ended && has_jobs {
            self.give_account(Task::Account(self.status.round));
        }
        has_ended && has_jobs && !self.out.tasks.is_under_way(&Task::Account(self.status.round))
    }

    pub fn give_last_account(&mut self) {
        let round = self.status.round;
        self.give_account(if self.out.has_news { Task::LastAccount(round) } else { Task::Account(round) });
    }

    /// Says what the round has cost, unless that has been said or there is nothing to say.
    fn give_account(&mut self, task: Task) {
        let (status, facts) = (&mut *self.status, &self.facts);
        if status.accounted && !self.out.has_news || !self.out.await_task(&task) {
            return;
        }
        std::mem::swap(&mut status.journal, &mut self.out.journal);
        let account = status.has_account().then(|| Account::of(facts.instance_id, facts.view.spec, status, facts.now));
        std::mem::swap(&mut status.journal, &mut self.out.journal);
        if let Some(account) = account {
            self.out.has_news = false;
            self.out.start(task, Effect::Account(Box::new(account), status.count(facts.now)));
        }
    }

    /// Reads each Job as soon as its pods have gone, before it can fail by itself or be deleted. One that cannot be read stays
    /// on record as not known.
    fn await_jobs(&mut self) -> bool {
        let mut has_all = self.facts.times.drained.or(self.facts.times.restoring).is_some();
        let leaving = if has_all { BTreeSet::new() } else { self.status.jobs_with(|pod| !pod.gone) };
        // A retry may land on the node, and be stopped too.
        self.status.jobs.retain(|key, failure| !failure.is_empty() || !leaving.contains(key));
        let is_due = |key: &String| !self.status.jobs.contains_key(key) && !leaving.contains(key);
        for key in Vec::from_iter(self.status.interrupted_jobs().into_iter().filter(is_due)) {
            let (task, effect) = (Task::ReadJob(key.clone()), Effect::ReadJob(key));
            let tried = self.out.tasks.get(&task);
            if !tried.refused && tried.failures < LASTING_FAILURES {
                has_all = false;
                self.out.start(task, effect);
            }
        }
        has_all
    }

    pub fn note_job(&mut self, key: &str, outcome: Outcome) {
        // The answer may have been asked for by the round before.
        if !self.status.interrupted_jobs().contains(key) {
            return;
        }
        match outcome {
            Outcome::JobFailed(cause) => {
                self.out.report(Reason::JobFailed, format!("the Job {} has failed: {cause}", short_name(key)));
                self.status.jobs.insert(key.into(), brief(&cause, CAUSE_BYTES));
            }
            Outcome::Done => drop(self.status.jobs.insert(key.into(), String::new())),
            _ => {}
        }
    }

    /// The node ends with pods that the draining tool has not asked for, and their workloads lose them.
    pub fn count_unasked(&mut self) {
        let running = self.facts.each_pod().filter(|pod| pod.stops_by.is_none() && pod.ready);
        let lost = Vec::from_iter(running.filter_map(|pod| Some((Workload::key_of(pod)?, &pod.uid))));
        let (now, batch) = (self.facts.now, self.memory.round.planner.batch());
        let (mut workloads, out) = self.workloads();
        lost.iter().for_each(|(key, uid)| workloads.count_lost(key, uid, now, batch, out));
    }

    /// Says so if another tool has been at the node, and none of its evictions has come by us.
    pub fn note_unseen_drainer(&mut self, plan: &Plan) {
        let status = &*self.status;
        let Some(node) = self.facts.node().filter(|_| plan.evict && status.drainer.is_none()) else { return };
        let what = match Drainer::on(node, "") {
            Some(tool) if tool.taint().is_some() => format!("{tool} was draining the node already"),
            Some(_) if !status.changes.marks.cordon && status.roster.pods.is_empty() => {
                "the node was cordoned and empty already".into()
            }
            _ => return,
        };
        self.out.report_once(Reason::NotFollowed, format!("{what}; what that has cost is not known"));
    }
}
