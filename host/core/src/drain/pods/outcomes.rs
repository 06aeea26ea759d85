//! What the outcome of a call means for its pod, and for the pod's workload.

use std::collections::BTreeMap;

use super::blocker::Step;
use super::departure::Departure;
use super::mover::Mover;
use super::relabel;
use crate::drain::base::{Outcome, Reason, Task, Workload};

/// How often a relabelling may fail before its pod goes without. Giving up costs an outage, and takes back a successor
/// that is on its way, so this outlasts a stall of the API server or a lapse of the Lease.
const MOST_FAILURES: u32 = 20;

/// True if a pod has been told to stop. `all` is by UID.
pub fn finish(all: &mut BTreeMap<String, Box<Departure>>, task: &Task, outcome: &Outcome, mover: &mut Mover) -> bool {
    let (facts, has_stopped) = (mover.facts, mover.memory.evictions.finish(task, outcome, mover.facts, mover.out));
    let (Task::Evict(uid)
    | Task::Delete(uid)
    | Task::Replace(uid)
    | Task::Withdraw(uid)
    | Task::RestoreTraffic(uid)
    | Task::RestoreLabels(uid)) = task
    else {
        return false;
    };
    let (pod, mut departure) = (facts.pods().and_then(|pods| pods.get(uid)), all.get_mut(uid));
    departure.iter_mut().for_each(|it| it.has_changed = true);
    let (key, record) = (pod.and_then(|pod| Workload::key_of(pod)), mover.relabelled.get_mut(uid));
    let mut release = || key.iter().for_each(|key| mover.workloads.pacing.release(facts.instance_id, key, uid));
    let step = if matches!(task, Task::Withdraw(_)) { Step::TrafficFirst } else { Step::ReplaceFirst };
    match (task, outcome) {
        (Task::RestoreLabels(_), Outcome::Done) => {
            release();
            departure.into_iter().for_each(|it| it.relabelled_at = None);
            relabel::strike_out(uid, mover.relabelled, mover.out);
        }
        (Task::Replace(_) | Task::Withdraw(_), Outcome::Done | Outcome::Gone) => {
            let Some((record, pod)) = record.zip(pod) else { return false };
            departure.iter_mut().for_each(|it| it.relabelled_at = Some(facts.now));
            let message = if step == Step::TrafficFirst {
                record.withdrawn_at = record.withdrawn.then_some(facts.now);
                format!("took {} out of its Services, ahead of its eviction", pod.key())
            } else {
                format!("took {} from its ReplicaSet, so that its successor starts first", pod.key())
            };
            // What ruled the step out earlier no longer does.
            departure.map(|it| step.cause(&mut it.skipped).take());
            mover.roster.pod_mut(uid).map(|it| step.cause(&mut it.skipped).take());
            if matches!(outcome, Outcome::Done) {
                mover.out.report_on(Some((&**pod).into()), Reason::Relabelled, message);
            }
        }
        (Task::Replace(_) | Task::Withdraw(_), Outcome::Refused(cause)) => {
            // Only this step is skipped. A successor that has been started stays.
            if let Some(record) = record.filter(|_| step == Step::TrafficFirst) {
                (record.withdrawn, record.budgets) = (false, Vec::new());
                release();
            }
            departure.into_iter().for_each(|it| give_up(it, step, cause, mover));
        }
        (Task::Replace(_) | Task::Withdraw(_), Outcome::Failed(cause))
            if mover.out.tasks.failures(task) >= MOST_FAILURES =>
        {
            if let Some(it) = departure {
                it.skips_successor = true;
                give_up(it, step, cause, mover);
            }
        }
        (Task::RestoreTraffic(_), Outcome::Done) => {
            let Some(pod) = record.map(|record| relabel::pod_of(uid, record)) else { return false };
            let message = format!("put {} back into its Services", pod.key());
            mover.out.report_on(Some(pod), Reason::Relabelled, message);
        }
        (Task::Replace(_) | Task::Withdraw(_) | Task::RestoreTraffic(_) | Task::RestoreLabels(_), _) => {}
        (_, Outcome::Done) => key.iter().for_each(|key| {
            mover.workloads.confirm(key, uid);
            // Before a pod leaves its Services, it waits for every eviction of its workload to be over.
            if facts.cluster.may_relabel() {
                mover.workloads.pacing.wake_waiters(key);
            }
        }),
        (_, Outcome::Refused(cause)) if record.is_some_and(|it| it.withdrawn) => {
            departure.into_iter().for_each(|it| give_up(it, Step::TrafficFirst, cause, mover));
        }
        (_, Outcome::Refused(_)) => {
            key.iter().for_each(|key| mover.workloads.pacing.release_running(facts.instance_id, key, uid));
        }
        (_, Outcome::NotYet) => release(),
        _ => {}
    }
    has_stopped
}

fn give_up(it: &mut Departure, step: Step, cause: &str, mover: &mut Mover) {
    *(if step == Step::ReplaceFirst { &mut it.skips_successor } else { &mut it.skips_traffic_first }) = true;
    mover.skip(it, step, cause);
}
