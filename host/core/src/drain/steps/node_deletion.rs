//! Deleting the Node object.

use ebbtide_sdk::{DeleteNode, Plan};

use super::{Step, release};
use crate::drain::instance::Power;
use crate::drain::notices::Outlook;
use crate::drain::wait::Wait;
use crate::drain::{Context, Effect, Outcome, Reason, Task};
use crate::record::ConditionType;

/// Whether there is a Node, and the plan wants it gone by now.
pub fn is_due(plan: &Plan, cx: &Context) -> bool {
    let gone = cx.power() == Power::Gone;
    cx.node().is_some()
        && match plan.delete_node {
            DeleteNode::AfterTermination => gone,
            DeleteNode::AfterDrain => gone || Outlook::of(cx).is_final() && cx.status.has(ConditionType::Drained),
            _ => false,
        }
}

#[derive(Debug, Default)]
pub struct Delete;

impl Step for Delete {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        if is_due(plan, cx) && release::is_result_stored(cx) && !cx.tasks.get(&Task::DeleteNode).done {
            cx.start(Task::DeleteNode, Effect::DeleteNode(cx.status.node.clone()?));
        }
        None
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        if let (Task::DeleteNode, Outcome::Done) = (task, outcome) {
            cx.report(Reason::NodeDeleted, "deleted the Node".into());
        }
    }
}
