//! Marks on the Node. Each is recorded before it is made, and only recorded ones are ever removed.

use ebbtide_sdk::{Duration, Marks, Node};

use crate::drain::base::{Effect, Facts, LASTING_FAILURES, Outbox, Seen, Task, Wait};
use crate::record::{Mark, NodeRef};

/// Between patches, so that a controller that keeps removing a mark does not set off a race.
const PATCH_INTERVAL: Duration = Duration::millis(100);

/// `None` if the Node lacks the mark's key, and otherwise whether the value is the same.
fn is_on(mark: &Mark, node: &Node, facts: &Facts) -> Option<bool> {
    match mark {
        Mark::Cordon => node.cordoned.then_some(true),
        Mark::Label(key, value) => node.labels.get(key).map(|found| found == value),
        Mark::Annotation(key, value) => {
            let hidden = || facts.cluster.has_hidden_annotation(&node.name, key, value);
            node.annotations.get(key).map(|found| found == value).or_else(hidden)
        }
        Mark::Taint(key, taint) => node.taints.get(key).map(|found| found == taint),
    }
}

#[derive(Debug, Default)]
pub struct Marker {
    /// The marks that the patch under way takes off.
    removing: Vec<Mark>,
    /// The marks that have been put on record, and that no patch has been sent for.
    unsent: Vec<Mark>,
}

impl Marker {
    /// Works towards a Node with the `wanted` marks and no others of `ours`. True once it is so, or the Node is gone.
    /// `stored` is the Node that the stored status names.
    pub fn await_marks(
        &mut self,
        ours: &mut Marks,
        wanted: &Marks,
        stored: Option<&NodeRef>,
        pinned: Option<&NodeRef>,
        facts: &Facts,
        out: &mut Outbox,
    ) -> bool {
        let (Some(node), Some(pinned)) = (facts.node(), pinned) else {
            if facts.view.node == Seen::Absent {
                (*ours, self.unsent) = Default::default();
            }
            return facts.view.node == Seen::Absent || *ours == *wanted;
        };
        if out.tasks.is_under_way(&Task::Mark) {
            return false;
        }
        let wanted = Mark::all(wanted);
        // If the Node has one of these, that is somebody else's, such as the cordon of a tool that has just begun to drain.
        let is_moot = |mark: &mut Mark| !wanted.contains(mark) || is_on(mark, node, facts).is_some();
        self.unsent.extract_if(.., is_moot).for_each(|mark| mark.set(ours, false));
        let recorded = Mark::all(ours);
        let mut remove = Vec::new();
        for mark in recorded.iter().filter(|mark| !wanted.contains(mark)).cloned() {
            // A mark that the Node seems to lack is removed all the same: its patch may have landed unseen.
            match is_on(&mark, node, facts) {
                Some(false) => mark.set(ours, false),
                _ => remove.push(mark),
            }
        }
        // Removals go first and alone, so that a key is never on record with a value other than the Node's.
        let add: Vec<Mark> =
            wanted.into_iter().filter(|mark| remove.is_empty() && is_on(mark, node, facts).is_none()).collect();
        if add.is_empty() && remove.is_empty() {
            // A patch that seemed to fail may have landed, and no further one would clear its failure.
            if out.tasks.failures(&Task::Mark) > 0 {
                out.tasks.forget(|task| *task == Task::Mark);
                Task::Mark.subject().map(|subject| out.clear_setback(subject));
            }
            return true;
        }
        self.unsent.extend(add.iter().filter(|mark| !recorded.contains(mark)).cloned());
        add.iter().for_each(|mark| mark.clone().set(ours, true));
        let recorded = out.await_record(|changes| {
            let on_record = Mark::all(&changes.marks);
            stored.is_some_and(|node| node.uid == pinned.uid) && add.iter().all(|mark| on_record.contains(mark))
        });
        if recorded && out.await_task(&Task::Mark) {
            self.removing.clone_from(&remove);
            self.unsent.retain(|mark| !add.contains(mark));
            out.start(Task::Mark, Effect::Mark { node: pinned.clone(), add, remove });
        }
        false
    }

    /// The patch has landed.
    pub fn finish(&mut self, ours: &mut Marks, out: &mut Outbox) {
        if self.removing.is_empty() {
            out.tasks.schedule(Task::Mark, out.now + PATCH_INTERVAL);
        }
        self.removing.drain(..).for_each(|mark| mark.set(ours, false));
    }
}

/// Awaits the marks that are on their way to the Node, unless their patch keeps failing.
pub fn await_patch(ours: &Marks, facts: &Facts, out: &Outbox) -> Option<Wait> {
    let (patch, on_record) = (out.tasks.get(&Task::Mark), Mark::all(&out.recorded.marks));
    let unrecorded = Mark::all(ours).iter().any(|mark| !on_record.contains(mark));
    let pending = patch.under_way || unrecorded || (1..LASTING_FAILURES).contains(&patch.failures);
    (facts.node().is_some() && pending).then_some(Wait::Marks)
}
