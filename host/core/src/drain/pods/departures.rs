//! All pods that have to leave one node. A step judges only those for which something has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_sdk::{Duration, Plan, Time};

use super::blocker::{Blocked, Blocker};
use super::departure::{Departure, PodState};
use super::line::Line;
use super::mover::{Memory, Mover};
use super::patience::{await_overdue, await_stuck, note_stop, report_end_of_hold, report_policy_hold};
use super::{clearing, gates, roster};
use crate::drain::base::{CachedPod, Facts, Task, Wait, claims};
use crate::fleet::{Demand, Pacing};
use crate::notice::Horizon;
use crate::record::Relabelled;

/// How long from its start a drain goes without a cordon before an empty node counts as drained all the same.
const FAILING_CORDON_TIMEOUT: Duration = Duration::seconds(20);
/// Bounds the Drain's size.
const MAX_BYPASS_TIMES: usize = 128;
/// How many pods a message names.
const NAMED: usize = 3;

/// The horizon, how many pods have been let go, the cordon, and for each ask whether it stands and when its hold ends.
type Basis = (Horizon, usize, bool, Vec<(bool, bool, Time)>);

#[derive(Debug, Default)]
pub struct Departures {
    /// By UID.
    pub all: BTreeMap<String, Box<Departure>>,
    /// Their UIDs by workload.
    by_workload: BTreeMap<String, Vec<String>>,
    /// What they were last updated from.
    basis: Option<(Arc<Plan>, Basis)>,
    /// Since when no kubelet has answered for the node.
    unreachable: Option<Time>,
    /// Since when nothing has been moving but refusals.
    pub blocked_since: Option<Time>,
    /// The plan's timeout has run out on a pod that waits for its last moment, so the drain lasts until AWS acts.
    pub outlasts_timeout: bool,
}

impl Departures {
    fn leaving(&self) -> impl Iterator<Item = &Departure> + Clone {
        self.all.values().map(|it| &**it).filter(|it| it.state != PodState::Stuck)
    }

    /// Moves whichever pods may go. While the drain waits for `hold`, only a deadline lets one. Also says whether a pod that
    /// is out of time may have yet to have its one try.
    pub fn await_empty(&mut self, plan: &Arc<Plan>, hold: Option<Wait>, mover: &mut Mover) -> (Option<Wait>, bool) {
        let Some(pods) = mover.facts.pods() else { return (Some(Wait::PodList), true) };
        let mut touched = self.follow(plan, pods, mover);
        let refusals = self.leaving().map(|it| (it, mover.memory.evictions.refused_since(&it.pod)));
        let mut line = Line::of(refusals, hold.is_some(), mover.drains, mover.out);
        let is_gathering = mover.facts.is_foreign() && !mover.out.await_time(mover.facts.gathers_until());
        if is_gathering {
            mover.facts.unasked(plan).for_each(|how| line.expect(how));
        }
        let has_moved = Line { room: line.room, ..mover.memory.line.clone() } != line;
        // A pod that waits for its workload has to give up its place in that line, and one that is ahead again may go.
        self.all
            .values_mut()
            .filter(|_| line.is_held != mover.memory.line.is_held)
            .for_each(|it| it.has_changed = true);
        mover.memory.line = line;

        let is_stale = |it: &Departure, mover: &Mover| it.is_stale(mover.facts.now, has_moved, mover.memory.line.room);
        let stale = Vec::from_iter(self.all.values().filter(|it| is_stale(it, mover)).map(|it| {
            // Otherwise pods whose evictions keep failing slowly could take all the room for good.
            let failures = if mover.memory.line.room < self.all.len() {
                mover.out.tasks.failures(&Task::Evict(it.pod.uid.clone()))
            } else {
                0
            };
            // A successor that has come up is for the pod that it was started for.
            (!mover.relabelled.contains_key(&it.pod.uid), failures, it.how.wave, it.pod.key(), it.pod.uid.clone())
        }));
        let stale = Vec::from_iter(BTreeSet::from_iter(stale).into_iter().map(|(.., uid)| uid));
        for it in stale.iter().map(|uid| &self.all[uid]).filter(|it| it.state < PodState::Terminating) {
            let Some(key) = &it.workload else { continue };
            let is_pinned = claims(&it.pod).any(|claim| mover.doomed.contains(&claim));
            mover.workloads.track(
                key,
                is_pinned,
                mover.planner.batch(),
                |key| !self.by_workload.contains_key(key),
                mover.out,
            );
            touched.insert(key.clone());
        }
        // A gate may go by how many pods are left.
        self.publish_demands(&touched, true, mover);
        for uid in &stale {
            // Those before it may have taken the room.
            if is_stale(&self.all[uid], mover) {
                self.judge(uid, plan, mover);
            }
        }
        self.publish_demands(&touched, false, mover);
        self.leaving().filter_map(|it| it.blocked.as_ref()).for_each(|blocked| _ = mover.out.await_time(blocked.until));

        mover.roster.pods_left = self.leaving().count() as u32;
        self.note_blockage(plan, mover);
        let Facts { now, horizon, .. } = mover.facts;
        let is_kept =
            |it: &Departure| it.last.availability != Time::MAX && it.blocker().is_some_and(Blocker::can_be_overdue);
        self.outlasts_timeout |= horizon.is_forced && horizon.soft <= *now && self.leaving().any(is_kept);
        if mover.roster.pods_left == 0 {
            if is_gathering || mover.facts.unasked(plan).next().is_some() {
                return (Some(Wait::Drainer), false);
            }
            let wait = await_proof(pods, hold.is_some(), mover);
            return (wait.clone(), wait.is_some());
        }
        (hold.or_else(|| Some(self.name_pods(mover))), self.leaving().any(|it| is_untried(it, mover)))
    }

    /// Takes in the pods, the plan and the workloads as they are now. Names the workloads that have lost a pod here.
    fn follow(&mut self, plan: &Arc<Plan>, pods: &BTreeMap<String, CachedPod>, mover: &mut Mover) -> BTreeSet<String> {
        let (facts, mut touched, mut lost) = (mover.facts, clearing::count_unseen(mover), Vec::new());
        mover.traffic.note_draining(facts);
        mover.memory.census.update(pods, facts.is_closed());
        for uid in mover.memory.evictions.follow(pods, &mut mover.roster.moved, mover.out) {
            let Some(it) = self.all.get_mut(&uid) else { continue };
            it.has_changed = true;
            it.workload.iter().for_each(|key| mover.workloads.pacing.release_running(facts.instance_id, key, &uid));
        }
        self.unreachable = facts.node().filter(|node| node.unreachable).map(|_| self.unreachable.unwrap_or(facts.now));
        let is_relabelled = |uid: &String| mover.relabelled.contains_key(uid);
        let asks = facts.all_asks().map(|(uid, ..)| (facts.is_asked(uid), is_relabelled(uid), facts.hold_ends(uid)));
        let rest = (facts.horizon.clone(), facts.view.spec.let_go.len(), facts.is_closed(), asks.collect());
        let old = self.basis.replace((plan.clone(), rest.clone()));
        let is_same = old.is_some_and(|old| Arc::ptr_eq(&old.0, plan) && old.1 == rest);
        let mut left = Vec::from_iter(self.all.keys().filter(|uid| !pods.contains_key(*uid)).cloned());
        for (uid, pod) in pods.iter().filter(|(uid, _)| facts.view.settings.own_pod.as_ref() != Some(uid)) {
            if is_same && self.all.get(uid).is_some_and(|it| it.pod.is_same(pod)) {
                continue;
            }
            let Some(how) = facts.departure(plan, pod, is_relabelled(uid)) else {
                left.extend(self.all.contains_key(uid).then(|| uid.clone()));
                continue;
            };
            let it = self.all.entry(uid.clone()).or_default();
            let before = it.workload.clone();
            it.update(pod, how, plan, facts);
            if let Some(key) = it.workload.as_ref().filter(|key| before.as_ref() != Some(key)) {
                self.by_workload.entry(key.clone()).or_default().push(uid.clone());
            }
            // A pod can lose its controller, or be adopted by another.
            lost.extend(before.filter(|key| it.workload.as_ref() != Some(key)).map(|key| (key, uid.clone())));
        }
        for it in left.iter().filter_map(|uid| self.all.remove(uid)) {
            mover.roster.bypass_at.remove(&it.pod.key());
            mover.roster.set_waiting(&it.pod.uid, None);
            it.waiting_since.map(|_| mover.out.clear_setback(&it.pod.key()));
            note_stop(&it, true, mover);
            lost.extend(it.workload.map(|key| (key, it.pod.uid.clone())));
        }
        for (key, uid) in lost {
            self.by_workload.get_mut(&key).into_iter().for_each(|uids| uids.retain(|other| *other != uid));
            if self.by_workload.get(&key).is_some_and(Vec::is_empty) {
                self.by_workload.remove(&key);
            }
            touched.insert(key);
        }
        let changed = std::mem::take(&mut mover.workloads.memory.changed);
        for uid in changed.iter().filter_map(|key| self.by_workload.get(key)).flatten() {
            self.all.get_mut(uid).into_iter().for_each(|it| it.has_changed |= !it.is_in_line());
        }
        mover.relabelled.keys().for_each(|uid| self.all.get_mut(uid).into_iter().for_each(|it| it.has_changed = true));
        let mut unrecorded = Vec::new();
        for it in self.all.values_mut() {
            if await_stuck(it, self.unreachable, plan, mover) || !it.has_changed {
                continue;
            }
            mover.find_state(it);
            note_stop(it, false, mover);
            roster::enter(&it.pod, &mut mover.roster.pods, mover.planner.batch(), facts);
            mover.roster.addresses.extend(it.pod.ip.clone().filter(|_| plan.load_balancers.pod_addresses));
            let Some(key) = it.workload.clone().filter(|_| it.state == PodState::Terminating) else { continue };
            unrecorded.extend((!mover.workloads.records.contains_key(&key)).then(|| (key.clone(), it.pod.uid.clone())));
            touched.insert(key);
        }
        // Another tool has evicted these. They are missing like any other.
        for (key, uid) in unrecorded {
            mover.workloads.pacing.join(facts.instance_id, &key);
            mover.workloads.pacing.ledgers.get_mut(&key).map(|ledger| ledger.take(facts.instance_id, &uid, facts.now));
            mover.workloads.track(&key, false, mover.planner.batch(), |_| false, mover.out);
        }
        touched
    }

    /// Asks the gates about one pod, acts on their answer, and puts that on record.
    fn judge(&mut self, uid: &str, plan: &Plan, mover: &mut Mover) {
        let (facts, Some(it)) = (mover.facts, self.all.get_mut(uid)) else { return };
        report_end_of_hold(it, mover);
        (it.has_changed, it.is_prepared, it.blocked) = (false, false, None);
        if it.state < PodState::Evicting {
            let had_begun = it.has_begun();
            // Its turn came under another plan, or for a drainer that has gone.
            if !mover.is_left_to_drainer(it) {
                mover.take_back(it);
            }
            let runs_at = if facts.is_pod_let_go(&it.pod) { Time::MAX } else { it.force_runs_at(facts) };
            if mover.out.await_time(runs_at) && mover.planner.has_seen(&it.pod) {
                mover.await_runs(it, plan);
            }
            let mut verdict = gates::judge(it, &mover.scene(plan));
            while mover.advance(it, &mut verdict, plan) {
                verdict = gates::judge(it, &mover.scene(plan));
            }
            // A new plan or a fresh read holds a pod for a moment, in which the drainer's next try must not be turned away.
            let is_momentary = |why: &Blocker| why.is_in_line() || matches!(why, Blocker::Loading(_));
            if verdict.as_ref().is_err_and(|it| !is_momentary(&it.why)) {
                mover.take_back(it);
            }
            mover.find_state(it);
            mover.memory.line.count(it);
            mover.memory.line.yet_to_begin -= usize::from(it.has_begun() && !had_begun);
            let overdue = await_overdue(it, verdict.as_ref().err(), plan, mover);
            // Whether a successor is given up depends on the pod's budget.
            mover.out.needs().surroundings |= mover.relabelled.contains_key(uid) && mover.planner.has_budget(&it.pod);
            let gives_up = gates::obstacle(it, &mover.scene(plan)).map_or(Time::MAX, |(_, at)| at);
            // Runs that have begun early are looked after at every step.
            let own = [overdue, gives_up, runs_at, it.last.order].into_iter().filter(|at| *at > facts.now).min();
            it.has_changed = runs_at <= facts.now;
            it.blocked = verdict.err().map(|Blocked { why, until }| why.until(until.min(own.unwrap_or(Time::MAX))));
            report_policy_hold(it, mover);
        }
        let key = it.pod.key();
        let is_refused = mover.out.tasks.get(&Task::Evict(uid.into())).refused;
        let may_be_bypassed = it.pod.stops_by.is_none() && (is_refused || mover.planner.has_budget(&it.pod));
        let bypass = facts.horizon.last_moments(it.grace()).budget;
        mover.roster.bypass_at.remove(&key);
        if may_be_bypassed && bypass != Time::MAX && mover.roster.bypass_at.len() < MAX_BYPASS_TIMES {
            mover.roster.bypass_at.insert(key.clone(), bypass);
        }
        let refusal = mover.memory.evictions.refused_since(&it.pod).and(mover.out.setback(&key));
        let cleared = (it.state == PodState::Cleared).then_some(Blocker::Cleared);
        let why = cleared.or(refusal.map(|cause| Blocker::Refused(cause.into()))).or(it.blocker().cloned());
        mover.roster.set_waiting(uid, why.as_ref().map(Into::into));
        it.forget_whole();
    }

    /// Tells the other drains what this one still wants of these workloads. While it `is_judging`, any of its pods may
    /// come to wait for what a later one does.
    fn publish_demands(&self, keys: &BTreeSet<String>, is_judging: bool, mover: &mut Mover) {
        for key in keys {
            let pods = self.by_workload.get(key).into_iter().flatten().map(|uid| &self.all[uid]);
            let mut pods = pods.filter(|it| it.state < PodState::Terminating);
            let count = pods.clone().count() as u32;
            let waiting = pods.clone().filter(|it| matches!(it.blocker(), Some(Blocker::Workload { .. })));
            let demand = Demand {
                is_waiting: is_judging && count > 1 || pods.any(|it| it.state < PodState::Evicting && !it.is_in_line()),
                pods: count,
                earliest: waiting.map(|it| it.latest_start(mover.facts)).min(),
            };
            mover.workloads.pacing.set_demand(mover.facts.instance_id, key, demand);
        }
    }

    /// No pod moves for now, so no other drain should wait for one.
    pub fn suspend(&mut self, pacing: &mut Pacing, facts: &Facts) {
        if self.basis.take().is_some() {
            self.by_workload.keys().for_each(|key| pacing.set_demand(facts.instance_id, key, Demand::default()));
        }
    }

    /// Whether the pod is still to leave the way that it is relabelled for.
    pub fn keeps_relabelled(&self, uid: &str, record: &Relabelled, mover: &Mover) -> bool {
        let (facts, Some(it)) = (mover.facts, self.all.get(uid)) else { return false };
        let withdraws = it.how.traffic_first != Duration::ZERO && !it.skips_traffic_first;
        // A new leader's first plan is made without the pods if they are slow to list.
        let is_wanted = if record.withdrawn { withdraws } else { it.how.replace_first && !it.skips_successor }
            || !mover.planner.has_seen(&it.pod);
        let is_held = matches!(it.blocker(), Some(Blocker::Held(_))) || facts.times.yielded.is_some();
        // With its drainer gone, a move is finished only if its successor is up, and its budget allows it.
        let is_abandoned = facts.is_foreign() && !facts.is_wanted(uid);
        let lacks_successor = matches!(it.blocker(), Some(Blocker::Workload { .. } | Blocker::Successor));
        let is_refused = mover.memory.evictions.refused_since(&it.pod).is_some();
        is_wanted && !is_held && !(is_abandoned && (lacks_successor || is_refused)) && facts.cluster.may_relabel()
    }

    /// The addresses whose `ip` target groups a gate may ask for. All are named at once, since each new one has every
    /// group read again.
    pub fn serving_addresses(&self, memory: &Memory) -> BTreeSet<String> {
        let is_judged = |it: &&Departure| it.state < PodState::Evicting && it.state != PodState::Unrouting;
        let pods = self.leaving().filter(|it| memory.target_groups && it.workload.is_some()).filter(is_judged);
        pods.filter_map(|it| it.pod.ip.clone()).collect()
    }

    fn note_blockage(&mut self, plan: &Plan, mover: &mut Mover) {
        let refused = |it: &Departure| mover.memory.evictions.refused_since(&it.pod);
        let moves = |it: &Departure| {
            refused(it).is_none()
                && (it.state >= PodState::Evicting || it.blocker().is_some_and(|why| !why.is_in_line()))
        };
        let refusal =
            self.leaving().filter_map(refused).max().filter(|_| !plan.groups.is_empty() && !self.leaving().any(moves));
        // The turn is kept until what this drain has moved is back. A budget that is closed for that opens by itself.
        let refusal = refusal.filter(|_| mover.workloads.await_successors(plan.workload_timeout, mover.out));
        self.blocked_since = refusal.map(|refusal| self.blocked_since.unwrap_or(mover.facts.now).max(refusal));
        if let Some((since, after)) = self.blocked_since.zip(plan.yield_after) {
            mover.out.await_time(since + after);
        }
    }

    /// Those that wait for more than their turn come first.
    fn name_pods(&self, mover: &Mover) -> Wait {
        let is_hindered = |it: &Departure| {
            it.blocker().is_some_and(|why| !why.is_in_line())
                || !mover.out.journal.setbacks.is_empty() && mover.out.setback(&it.pod.key()).is_some()
        };
        let mut pods = Vec::from_iter(
            self.leaving().map(|it| (!is_hindered(it), it.how.wave, &it.pod.namespace, &it.pod.name, &it.pod.uid)),
        );
        let count = pods.len();
        pods.select_nth_unstable(NAMED.min(count) - 1);
        pods.truncate(NAMED);
        pods.sort();
        let named = pods.into_iter().map(|(.., uid)| {
            let (it, key) = (&self.all[uid], self.all[uid].pod.key());
            let ours = it.blocker().filter(|why| !why.is_in_line()).map(Blocker::to_string);
            mover.out.setback(&key).or(ours.as_deref()).map_or(key.clone(), |cause| format!("{key} ({cause})"))
        });
        let more = if count > NAMED { format!(" and {} more", count - NAMED) } else { String::new() };
        Wait::Pods(format!("{} {}{more}", if count == 1 { "pod" } else { "pods" }, Vec::from_iter(named).join(", ")))
    }
}

/// Whether the pod is out of time, and has yet to have its one try.
fn is_untried(it: &Departure, mover: &Mover) -> bool {
    let (now, tasks) = (mover.facts.now, &mover.out.tasks);
    it.state < PodState::Terminating && it.last.order <= now && {
        let evict = tasks.get(&Task::Evict(it.pod.uid.clone()));
        if evict.refused && it.last.budget <= now {
            tasks.failures(&Task::Delete(it.pod.uid.clone())) == 0
        } else {
            evict.failures == 0
        }
    }
}

/// The watch shows no pod to move. Says why that does not count yet, if it does not.
fn await_proof(pods: &BTreeMap<String, CachedPod>, is_held: bool, mover: &mut Mover) -> Option<Wait> {
    let facts = mover.facts;
    // A DaemonSet's pod counts as staying until a plan says otherwise.
    if !pods.values().all(|pod| mover.planner.has_seen(pod)) {
        return Some(Wait::NewPods);
    }
    // Pods can still land on an empty node whose cordon is failing, so it is given a while to succeed.
    let gives_up = (facts.started + FAILING_CORDON_TIMEOUT).min(facts.horizon.force_at(Duration::ZERO));
    if !facts.is_closed() && !mover.out.await_time(gives_up) {
        return Some(Wait::Cordon);
    }
    (!mover.memory.census.await_complete(facts.is_closed() || !is_held, facts, mover.out)).then_some(Wait::PodList)
}
