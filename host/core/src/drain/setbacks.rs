//! Calls that keep failing become setbacks, which people and policies can see.

use super::tasks::LASTING_FAILURES;
use super::{Context, Outcome, Reason, Task};
use crate::record::Subject;

/// Records a lasting failure of a task, and clears it again on success.
pub fn note(task: &Task, outcome: &Outcome, cx: &mut Context) {
    let subject = match task {
        Task::Mark => Subject::Mark,
        Task::ListPods => Subject::ListPods,
        Task::ReadNode => Subject::ReadNode,
        Task::HealthChecks => Subject::HealthChecks,
        Task::Deregister(_) => Subject::Deregister,
        Task::Register(_) => Subject::Register,
        Task::Replace(_) | Task::Withdraw(_) | Task::RestoreLabels(_) => Subject::Relabel,
        Task::Annotate(_) | Task::Unannotate(_) => Subject::Annotate,
        Task::EnterStandby | Task::ExitStandby | Task::LeaveGroup => Subject::Standby,
        Task::CheckGroup | Task::ReadGroup => Subject::Group,
        Task::Shrink | Task::Protect | Task::Unprotect | Task::DrainSurplus => Subject::Replacement,
        Task::ListLocalVolumes => Subject::LocalVolumes,
        Task::FindRoom => Subject::Room,
        Task::Answer(_) => Subject::AnswerHook,
        Task::Inspect => Subject::Inspect,
        Task::Terminate => Subject::Terminate,
        Task::DeleteNode => Subject::DeleteNode,
        Task::Store | Task::Plan | Task::Admit(_) | Task::Finalizer | Task::Forget | Task::Account(_) => return,
        // Their steps have more to say about them.
        Task::Evict(_) | Task::Rehearse(_) | Task::Delete(_) | Task::Run(_) => return,
    };
    // Their steps have more to say about a refusal, or it is none of ours to mend.
    let is_told = matches!(
        task,
        Task::Answer(_)
            | Task::HealthChecks
            | Task::EnterStandby
            | Task::CheckGroup
            | Task::ListLocalVolumes
            | Task::LeaveGroup
    );
    let error = match outcome {
        Outcome::Failed(_) if cx.tasks.failures(task) < LASTING_FAILURES => return,
        Outcome::Refused(error) if !is_told => error,
        Outcome::Failed(error) => error,
        _ => return drop(cx.status.clear_setback(subject)),
    };
    if cx.set_back(subject, error) {
        cx.report(Reason::Setback, format!("{}: {error}", subject.key()));
    }
}
