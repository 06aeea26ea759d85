//! Marks on the Node. Each is recorded before it is made, and only recorded ones are ever removed.

use ebbtide_sdk::{Duration, Marks, Node, Plan, Taint, TaintEffect};

use super::{Role, Step, last_target, spared};
use crate::drain::instance::Power;
use crate::drain::notices;
use crate::drain::tasks::LASTING_FAILURES;
use crate::drain::wait::Wait;
use crate::drain::{Context, Effect, Outcome, Reason, Seen, State, Task};
use crate::record::{ConditionType, Subject};

/// Makes controllers take a node out of their load balancers.
pub const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Makes Kubernetes force a dead node's pods and volumes off it.
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// Between patches, so that a controller that keeps removing a mark does not set off a race.
const PATCH_INTERVAL: Duration = Duration::millis(100);

/// One mark.
#[derive(Clone, Debug, PartialEq)]
pub enum Mark {
    Cordon,
    Label(String, String),
    Annotation(String, String),
    Taint(String, Taint),
}

impl Mark {
    pub(crate) fn all(marks: &Marks) -> Vec<Self> {
        let labels = marks.labels.iter().map(|(key, value)| Self::Label(key.clone(), value.clone()));
        let annotations = marks.annotations.iter().map(|(key, value)| Self::Annotation(key.clone(), value.clone()));
        let taints = marks.taints.iter().map(|(key, taint)| Self::Taint(key.clone(), taint.clone()));
        marks.cordon.then_some(Self::Cordon).into_iter().chain(labels).chain(annotations).chain(taints).collect()
    }

    /// `None` if the Node lacks its key, else whether the value is the same.
    fn on(&self, node: &Node, cx: &Context) -> Option<bool> {
        match self {
            Self::Cordon => node.cordoned.then_some(true),
            Self::Label(key, value) => node.labels.get(key).map(|found| found == value),
            Self::Annotation(key, value) => {
                let hidden = || cx.view.surroundings.has_hidden_annotation(&node.name, key, value);
                node.annotations.get(key).map(|found| found == value).or_else(hidden)
            }
            Self::Taint(key, taint) => node.taints.get(key).map(|found| found == taint),
        }
    }

    /// Adds it to a set of marks, or takes it out.
    pub fn set(self, marks: &mut Marks, present: bool) {
        fn set<V>(map: &mut std::collections::BTreeMap<String, V>, key: String, value: V, present: bool) {
            let _ = if present { map.insert(key, value) } else { map.remove(&key) };
        }
        match self {
            Self::Cordon => marks.cordon = present,
            Self::Label(key, value) => set(&mut marks.labels, key, value, present),
            Self::Annotation(key, value) => set(&mut marks.annotations, key, value, present),
            Self::Taint(key, taint) => set(&mut marks.taints, key, taint, present),
        }
    }
}

/// Whether the node is to be kept out of service in the round's present state.
pub fn are_due(plan: &Plan, cx: &Context) -> bool {
    match cx.state() {
        state if state.is_waiting() => {
            plan.mark_early && cx.first_wait(&[Role::Gate]).is_none() && !cx.status.has(ConditionType::Held)
        }
        // A drain that an action stopped before the cordon leaves the node alone.
        State::Finished(_) if cx.status.failure.is_some() => {
            cx.status.has(ConditionType::Cordoned) || notices::is_forced(cx)
        }
        _ => true,
    }
}

/// Puts on the plan's marks, and the host's own where their time has come.
#[derive(Debug, Default)]
pub struct Apply {
    /// The marks that the patch under way takes off.
    removing: Vec<Mark>,
}

impl Step for Apply {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        if !are_due(plan, cx) {
            return None;
        }
        self.await_marks(&wanted(plan, cx), cx);
        let node = cx.node().filter(|_| plan.marks.cordon)?;
        let failing = cx.tasks.failures(&Task::Mark) > 0 || cx.tasks.failures(&Task::Store) > 0;
        cx.cordon_pending = !node.cordoned && !failing;
        if node.cordoned && !cx.status.has(ConditionType::Cordoned) {
            cx.set_condition(ConditionType::Cordoned, true, "Cordoned");
            if cx.status.times.started.is_none() {
                // `ebbtide drain` waits for this before it lets a held drain go.
                cx.writer.hurry();
            }
            let by = if cx.status.marks.cordon { "cordoned" } else { "already cordoned by somebody else" };
            cx.report(Reason::Cordoned, by.into());
        }
        None
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        if let (Task::Mark, Outcome::Done) = (task, outcome) {
            if self.removing.is_empty() {
                cx.tasks.schedule(Task::Mark, cx.now + PATCH_INTERVAL);
            }
            self.removing.drain(..).for_each(|mark| mark.set(&mut cx.status.marks, false));
        }
    }

    /// Targets are registered only after this: controllers take out again a node that still has the label.
    fn undo(&mut self, cx: &mut Context) -> bool {
        self.await_marks(&Marks::default(), cx)
    }

    /// A patch may be under way when the next round opens.
    fn outlives_round(&self) -> bool {
        true
    }
}

/// Whether the Node gets the exclusion label, once the time for that has come.
pub fn is_to_be_excluded(plan: &Plan, cx: &Context) -> bool {
    // A controller would take a labelled node out of every load balancer, also where it is the last target.
    let kept = last_target::keeps_any(cx) && !cx.status.marks.labels.contains_key(EXCLUDE_LABEL);
    plan.load_balancers.exclude && !spared::guards_control_plane(cx) && !kept
}

fn wanted(plan: &Plan, cx: &Context) -> Marks {
    let mut wanted = plan.marks.clone();
    if is_to_be_excluded(plan, cx) && cx.shared.excluding.or(cx.status.times.excluded).is_some() {
        wanted.labels.insert(EXCLUDE_LABEL.into(), "true".into());
    }
    // A new leader keeps the taint until it has heard from EC2 itself.
    let inherited = cx.instance.state().is_none() && cx.status.marks.taints.contains_key(OUT_OF_SERVICE_TAINT);
    if plan.out_of_service && (cx.power() >= Power::Stopped || inherited) {
        wanted.taints.insert(OUT_OF_SERVICE_TAINT.into(), Taint::new("nodeshutdown", TaintEffect::NoExecute));
    }
    wanted
}

impl Apply {
    /// Works towards a Node with these marks and none of our others. True once it is so, or the Node is gone.
    fn await_marks(&mut self, wanted: &Marks, cx: &mut Context) -> bool {
        let (Some(node), Some(pinned)) = (cx.node(), cx.status.node.clone()) else {
            if cx.view.node == Seen::Absent {
                cx.status.marks = Marks::default();
            }
            return cx.view.node == Seen::Absent || cx.status.marks == *wanted;
        };
        if cx.tasks.get(&Task::Mark).under_way {
            return false;
        }
        let (wanted, recorded) = (Mark::all(wanted), Mark::all(&cx.status.marks));
        let mut remove = Vec::new();
        for mark in recorded.into_iter().filter(|mark| !wanted.contains(mark)) {
            // A mark that the Node seems to lack is removed all the same: its patch may have landed unseen.
            match mark.on(node, cx) {
                Some(false) => mark.set(&mut cx.status.marks, false),
                _ => remove.push(mark),
            }
        }
        // Removals go first and alone, so that a key is never on record with a value other than the Node's.
        let add: Vec<Mark> =
            wanted.into_iter().filter(|mark| remove.is_empty() && mark.on(node, cx).is_none()).collect();
        if add.is_empty() && remove.is_empty() {
            // A patch that seemed to fail may have landed, and no further one would clear its failure.
            if cx.tasks.failures(&Task::Mark) > 0 {
                cx.tasks.forget(|task| *task == Task::Mark);
                cx.status.clear_setback(Subject::Mark);
            }
            return true;
        }
        add.iter().for_each(|mark| mark.clone().set(&mut cx.status.marks, true));
        let recorded = cx.await_record(|stored| {
            let on_record = Mark::all(&stored.marks);
            stored.node.as_ref().is_some_and(|node| node.uid == pinned.uid)
                && add.iter().all(|mark| on_record.contains(mark))
        });
        if recorded && cx.await_task(&Task::Mark) {
            self.removing.clone_from(&remove);
            cx.start(Task::Mark, Effect::Mark { node: pinned, add, remove });
        }
        false
    }
}

/// Awaits the marks that are on their way to the Node, unless their patch keeps failing.
#[derive(Debug, Default)]
pub struct AwaitPatch;

impl Step for AwaitPatch {
    fn poll(&mut self, _: &Plan, cx: &mut Context) -> Option<Wait> {
        let (patch, on_record) = (cx.tasks.get(&Task::Mark), Mark::all(&cx.writer.stored().marks));
        let unrecorded = Mark::all(&cx.status.marks).iter().any(|mark| !on_record.contains(mark));
        let pending = patch.under_way || unrecorded || (1..LASTING_FAILURES).contains(&patch.failures);
        (cx.node().is_some() && pending).then_some(Wait::Marks)
    }
}
