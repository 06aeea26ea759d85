//! Runs of actions: starting each once, and holding a stage for the blocking ones.

use ebbtide_sdk::{Duration, OnFailure, Plan, Pod, Run, RunResult, Stage, Time};

use super::{Role, Step};
use crate::check;
use crate::drain::limits::Limits;
use crate::drain::lookups::Shown;
use crate::drain::wait::Wait;
use crate::drain::{Context, Effect, Outcome, Reason, RunOrder, State, Task, briefing, hooks, overrides, recovery};
use crate::record::{Phase, RunStatus};

/// A policy that asks again and again cannot call its action more often than this.
const LEAST_INTERVAL: Duration = Duration::seconds(1);
/// Bounds the Drain's size, should a policy keep inventing names.
const MAX_RUNS: usize = check::ENTRIES;
/// Of the reply to a run for one pod. There can be hundreds of those.
const POD_REPLY_BYTES: usize = 512;
/// How long `done` waits for the workloads to be back, so that its event can say what the drain has cost.
const DONE_TIMEOUT: Duration = Duration::seconds(30);

/// Picks up the runs that an earlier leader began at stages that are past. It also hears how every run went.
#[derive(Debug, Default)]
pub struct Resume {
    /// The blocking runs that have got an answer, which the policies may yet take for a no.
    answered: Vec<String>,
}

impl Step for Resume {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        for name in std::mem::take(&mut self.answered) {
            let Some(begun) = cx.status.runs.get(&name) else { continue };
            let run = format!("run {name} of action {} at {}", begun.action, begun.stage);
            if plan.runs.get(&name).is_none_or(|run| run.repeat <= begun.repeat) {
                cx.report(Reason::ActionSucceeded, format!("{run} succeeded"));
            } else if begun.repeat == 0 {
                cx.report(Reason::ActionRepeated, format!("{run} was answered, and the policies ask it again"));
            }
        }
        resume(plan, cx);
        None
    }

    /// The pods are watched for the runs that come before a drain starts, and after it has been undone.
    fn declare_needs(&self, cx: &mut Context) {
        let is_next = |run: &Run| match cx.state() {
            State::Planning => run.stage == Stage::Received,
            State::Restoring => matches!(run.stage, Stage::Done | Stage::Failed),
            _ => false,
        };
        cx.out.needs.pods |= cx.status.plan.iter().flat_map(|plan| plan.runs.values()).any(is_next);
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        let Task::Run(name) = task else { return };
        let Some(begun) = cx.status.runs.get_mut(name) else { return };
        cx.writer.hurry();
        match outcome {
            Outcome::Handle(handle) => begun.handle = Some(handle.clone()),
            Outcome::Ran(result) => {
                let (reason, how) = match result.ok {
                    true => (Reason::ActionSucceeded, "succeeded".into()),
                    false => (Reason::ActionFailed, format!("failed: {}", result.error)),
                };
                let message = format!("run {name} of action {} at {} {how}", begun.action, begun.stage);
                let run = cx.status.plan.as_ref().and_then(|plan| plan.runs.get(name));
                let mut result = RunResult { repeat: begun.repeat, finished: cx.now, ..result.clone() };
                if is_for_a_pod(&begun.stage) {
                    result.body.truncate(result.body.floor_char_boundary(POD_REPLY_BYTES));
                }
                let (ok, before) = (result.ok, begun.result.replace(result));
                if ok
                    && run.is_some_and(|run| run.blocking)
                    && cx.status.times.finished.is_none()
                    && cx.state().is_open()
                {
                    self.answered.push(name.clone());
                } else if before.is_none_or(|before| before.ok != ok) {
                    cx.report(reason, message);
                }
            }
            _ => {}
        }
    }
}

#[derive(Debug, Default)]
pub struct Received;

impl Step for Received {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let planned = cx.status.times.planned.unwrap_or(cx.now);
        run_stage(plan, &Stage::Received, Limits::of(plan, cx).first_call().min(planned + plan.timeout), cx)
    }
}

#[derive(Debug, Default)]
pub struct PreDrain;

impl Step for PreDrain {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        plan.evict.then(|| run_stage(plan, &Stage::PreDrain, Time::MAX, cx))?
    }
}

fn is_for_a_pod(stage: &Stage) -> bool {
    matches!(stage, Stage::PreEvict | Stage::PostEvict)
}

/// The runs that come before this pod's eviction.
pub fn pre_evict<'p>(plan: &'p Plan, pod: &Pod) -> Vec<(&'p String, &'p Run)> {
    let runs = plan.runs.iter().filter(|(_, run)| run.stage == Stage::PreEvict);
    runs.filter(|(_, run)| run.pod.as_ref().is_some_and(|key| *key == pod.key())).collect()
}

/// Starts the runs, and names a blocking one that has not ended.
pub fn await_runs<'p>(runs: impl IntoIterator<Item = (&'p String, &'p Run)>, cx: &mut Context) -> Option<String> {
    let mut holder = None;
    for (name, run) in runs {
        if !await_run(name, run, cx) && is_blocking(name, run, cx) {
            holder.get_or_insert_with(|| name.clone());
        }
    }
    holder
}

#[derive(Debug, Default)]
pub struct PostEvict;

impl Step for PostEvict {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let has_gone = |key: &String| cx.status.pods.values().any(|pod| pod.gone && pod.key() == *key);
        let due =
            plan.runs.iter().filter(|(_, run)| run.stage == Stage::PostEvict && run.pod.as_ref().is_some_and(has_gone));
        await_runs(Vec::from_iter(due), cx).map(Wait::Action)
    }
}

#[derive(Debug, Default)]
pub struct PostDrain;

impl Step for PostDrain {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let due = plan.evict && cx.status.times.emptied.is_some() && cx.first_wait(&[Role::Optional]).is_none();
        due.then(|| run_stage(plan, &Stage::PostDrain, Time::MAX, cx))?
    }
}

#[derive(Debug, Default)]
pub struct PreRelease;

impl Step for PreRelease {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        // These runs get their own timeout even after the drain's, but never past AWS's.
        let (limits, drained) = (Limits::of(plan, cx), cx.status.times.drained.unwrap_or(cx.now));
        let longest = plan.runs.values().map(|run| run.timeout).max().unwrap_or_default();
        let limit = limits.hard.min(limits.soft.max(drained + longest));
        (plan.evict || hooks::any_open(cx)).then(|| run_stage(plan, &Stage::PreRelease, limit, cx))?
    }
}

#[derive(Debug, Default)]
pub struct Final;

impl Step for Final {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let finished = cx.status.times.finished.filter(|_| cx.state().is_finished())?;
        let has_done = cx.status.phase != Phase::Failed && plan.runs.values().any(|run| run.stage == Stage::Done);
        if has_done && recovery::first_short(cx).is_some() && !cx.await_time(finished + DONE_TIMEOUT) {
            resume(plan, cx);
        } else {
            run_final_stage(plan, cx);
        }
        None
    }
}

/// Runs `done` or `failed`. A drain that was cancelled before anything happened has nothing to wind up.
pub fn run_final_stage(plan: &Plan, cx: &mut Context) {
    let has_failed = cx.status.phase == Phase::Failed;
    if has_failed || cx.status.times.started.is_some() || !cx.status.runs.is_empty() {
        let stage = if has_failed { Stage::Failed } else { Stage::Done };
        run_stage(plan, &stage, cx.now, cx);
        resume(plan, cx);
    }
}

/// Starts the stage's runs, and names a blocking one that holds the stage. None does past `limit`.
fn run_stage(plan: &Plan, stage: &Stage, limit: Time, cx: &mut Context) -> Option<Wait> {
    let holder = await_runs(plan.runs.iter().filter(|(_, run)| run.stage == *stage), cx)?;
    (!cx.await_time(limit)).then_some(Wait::Action(holder))
}

fn is_blocking(name: &str, run: &Run, cx: &Context) -> bool {
    run.blocking && !overrides::is_run_let_go(name, cx)
}

fn resume(plan: &Plan, cx: &mut Context) {
    for (name, run) in &plan.runs {
        if cx.status.runs.get(name).is_some_and(|begun| begun.outcome().is_none()) {
            await_run(name, run, cx);
        }
    }
}

/// Starts the run if it is due. True once it has ended, and its failure, if any, holds nothing back.
fn await_run(name: &str, run: &Run, cx: &mut Context) -> bool {
    if cx.tasks.get(&Task::Run(name.into())).under_way {
        return false;
    }
    match cx.status.runs.get(name).cloned() {
        None if is_full(run, cx) => return true,
        Some(begun) if begun.outcome().is_none() => call(name, run, begun, cx),
        Some(begun) if run.repeat <= begun.repeat => return await_after_failure(name, run, &begun, cx),
        earlier => {
            let result = earlier.and_then(|earlier| earlier.result);
            let rested = result.as_ref().map(|result| result.finished + LEAST_INTERVAL);
            if cx.await_time(run.not_before.max(rested).unwrap_or_default()) && !lacks_pods(run, cx) {
                let (action, stage) = (run.action.clone(), run.stage.clone());
                let begun = RunStatus { action, stage, repeat: run.repeat, started: cx.now, handle: None, result };
                cx.status.runs.insert(name.into(), begun.clone());
                cx.writer.hurry();
                call(name, run, begun, cx);
            }
        }
    }
    false
}

/// Whether the run is about the node's pods, and they have yet to be listed. The stages that only tell of the drain go
/// ahead without them, since the API server may be what has failed.
fn lacks_pods(run: &Run, cx: &Context) -> bool {
    let needs_them = matches!(run.stage, Stage::PreDrain | Stage::PreEvict | Stage::PostEvict | Stage::PostDrain);
    needs_them && briefing::lacks_pods(cx)
}

fn is_full(run: &Run, cx: &Context) -> bool {
    let alike = cx.status.runs.values().filter(|begun| is_for_a_pod(&begun.stage) == run.pod.is_some());
    alike.count() >= if run.pod.is_some() { check::POD_RUNS } else { MAX_RUNS }
}

/// Applies `on_failure` to a run that has ended. True unless it holds the drain.
fn await_after_failure(name: &str, run: &Run, begun: &RunStatus, cx: &mut Context) -> bool {
    let Some(failed) = begun.outcome().filter(|result| !result.ok && is_blocking(name, run, cx)) else { return true };
    if run.on_failure == OnFailure::Fail && cx.status.times.finished.is_none() && cx.status.failure.is_none() {
        cx.status.failure = Some(format!("run {name} failed: {}", failed.error));
        // Another run may hold this stage, and must not hold a drain that has failed.
        cx.step_again();
    }
    run.on_failure != OnFailure::Hold || cx.await_time(begun.started + run.timeout)
}

fn call(name: &str, run: &Run, begun: RunStatus, cx: &mut Context) {
    let status = &*cx.status;
    let cause = status.plan.as_ref().and_then(|plan| cx.view.spec.notices.get(&plan.cause));
    let (drain, unread) = briefing::describe(&Shown::default(), cx);
    let order = RunOrder {
        key: format!("{}/{name}/{}", status.round, begun.repeat),
        name: name.into(),
        run: Run { repeat: begun.repeat, ..run.clone() },
        until: begun.started + run.timeout,
        resume: begun.handle,
        drain,
        pods_unknown: unread.pods,
        cause: cause.map(|entry| entry.notice.clone()),
        phase: status.phase,
        message: status.message.clone(),
        workloads: status.costs(cx.now),
    };
    cx.start(Task::Run(name.into()), Effect::Run(Box::new(order)));
}
