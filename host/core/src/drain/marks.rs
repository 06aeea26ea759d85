//! Marks on the Node. Each is recorded before it is made, and only recorded ones are ever removed.

use ebbtide_sdk::{Duration, Marks, Node, Plan, Taint, TaintEffect};

use super::step::Step;
use super::{Effect, Reason, Seen, Task};

/// Makes controllers take a node out of their load balancers.
pub const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Makes Kubernetes force a dead node's pods and volumes off it.
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// Between patches, so that a controller that keeps removing a mark does not set off a race.
const REST: Duration = Duration::millis(100);

/// One mark.
#[derive(Clone, Debug, PartialEq)]
pub enum Mark {
    Cordon,
    Label(String, String),
    Annotation(String, String),
    Taint(String, Taint),
}

impl Mark {
    pub(super) fn all(marks: &Marks) -> Vec<Self> {
        let labels = marks.labels.iter().map(|(key, value)| Self::Label(key.clone(), value.clone()));
        let annotations = marks.annotations.iter().map(|(key, value)| Self::Annotation(key.clone(), value.clone()));
        let taints = marks.taints.iter().map(|(key, taint)| Self::Taint(key.clone(), taint.clone()));
        marks.cordon.then_some(Self::Cordon).into_iter().chain(labels).chain(annotations).chain(taints).collect()
    }

    /// `None` if the Node lacks its key, else whether the value is the same.
    fn on(&self, node: &Node) -> Option<bool> {
        match self {
            Self::Cordon => node.cordoned.then_some(true),
            Self::Label(key, value) => node.labels.get(key).map(|found| found == value),
            Self::Annotation(key, value) => node.annotations.get(key).map(|found| found == value),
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

impl Step<'_> {
    /// Puts on the plan's marks, and the host's own where their time has come.
    pub fn mark_as_planned(&mut self, plan: &Plan) {
        let mut wanted = plan.marks.clone();
        let status = &self.machine.status;
        if plan.load_balancers.exclude && (self.machine.memory.excluding.is_some() || status.times.excluded.is_some()) {
            wanted.labels.insert(EXCLUDE_LABEL.into(), "true".into());
        }
        let unchanged = self.state().is_none() && status.marks.taints.contains_key(OUT_OF_SERVICE_TAINT);
        if plan.out_of_service && (self.is_off() || unchanged) {
            wanted.taints.insert(OUT_OF_SERVICE_TAINT.into(), Taint::new("nodeshutdown", TaintEffect::NoExecute));
        }
        self.mark(&wanted);
        let Some(node) = self.node().filter(|_| plan.marks.cordon) else { return };
        self.uncordoned = !node.cordoned && self.failures(&Task::Mark) == 0 && self.failures(&Task::Store) == 0;
        if node.cordoned && !self.machine.status.is("Cordoned") {
            self.set_condition("Cordoned", true, "Cordoned");
            // Somebody may be waiting for this before letting a held drain go.
            self.machine.store_soon |= self.machine.status.times.started.is_none();
            let by = if self.machine.status.marks.cordon { "cordoned" } else { "already cordoned by somebody else" };
            self.report(Reason::Cordoned, by.into());
        }
    }

    /// Works towards a Node with these marks and none of our others. True once it is so, or the Node is gone.
    pub fn mark(&mut self, wanted: &Marks) -> bool {
        let (Some(node), Some(pinned)) = (self.node(), self.machine.status.node.clone()) else {
            if self.view.node == Seen::Absent {
                self.machine.status.marks = Marks::default();
            }
            return self.view.node == Seen::Absent || self.machine.status.marks == *wanted;
        };
        if self.machine.tasks.get(&Task::Mark).under_way {
            return false;
        }
        let (wanted, recorded) = (Mark::all(wanted), Mark::all(&self.machine.status.marks));
        let mut remove = Vec::new();
        for mark in recorded.into_iter().filter(|mark| !wanted.contains(mark)) {
            // A mark that the Node seems to lack is removed all the same: its patch may have landed unseen.
            match mark.on(node) {
                Some(false) => mark.set(&mut self.machine.status.marks, false),
                _ => remove.push(mark),
            }
        }
        // Removals go first and alone, so that a key is never on record with a value other than the Node's.
        let add: Vec<Mark> = wanted.into_iter().filter(|mark| remove.is_empty() && mark.on(node).is_none()).collect();
        if add.is_empty() && remove.is_empty() {
            // A patch that seemed to fail may have landed, and no further one would clear its failure.
            if self.failures(&Task::Mark) > 0 {
                self.machine.tasks.forget(|task| *task == Task::Mark);
                self.machine.status.setbacks.remove("mark");
            }
            return true;
        }
        for mark in &add {
            mark.clone().set(&mut self.machine.status.marks, true);
        }
        let stored = &self.machine.stored;
        let on_record = Mark::all(&stored.marks);
        let same_node = stored.node.as_ref().is_some_and(|stored| stored.uid == pinned.uid);
        if self.is_stored(same_node && add.iter().all(|mark| on_record.contains(mark))) && self.may_start(&Task::Mark) {
            self.machine.memory.unmarking = remove.clone();
            self.start(Task::Mark, Effect::Mark { node: pinned, add, remove });
        }
        false
    }

    pub fn marked(&mut self) {
        let removed = std::mem::take(&mut self.machine.memory.unmarking);
        if removed.is_empty() {
            self.machine.tasks.schedule(Task::Mark, self.now + REST);
        }
        for mark in removed {
            mark.set(&mut self.machine.status.marks, false);
        }
    }
}
