//! The request for one node, and what has become of it.

use std::collections::HashSet;

use ebbtide_sdk::{Duration, NoticeKind, Time};
use k8s_openapi::api::core::v1::Node;

use crate::cli::operator::{self, Board};
use crate::clock;
use crate::record::{DrainObject, Entry, NodeRef, NoticeStatus, Phase, Status};

/// How long the end of an earlier drain may stand beside a new request before it counts as the answer. Planning again
/// takes milliseconds, but never reopens a drain that a graver notice has already finished.
const REPLAN: Duration = Duration::seconds(15);

#[derive(PartialEq)]
pub enum End {
    Drained,
    /// Its roll was halted before it came to this node.
    Untouched,
    Failed(String),
}

/// Something to tell of a request.
pub enum News {
    Line(Time, String),
    Warning(String),
}

pub struct Request {
    pub node: Node,
    id: String,
    /// The annotation's value, without `hold`.
    pub options: String,
    /// When the daemon was first seen to have the request.
    pub taken_up: Option<Time>,
    pub cordoned: bool,
    /// What it is doing, once it has its turn or a brake holds it.
    pub activity: Option<String>,
    pub end: Option<End>,
    /// Its roll has put the node back in service.
    pub given_back: bool,
    /// It is still there, and out of service.
    pub is_out: bool,
    /// Its replacement, which the daemon is draining so that the group has its size again.
    pub surplus: Option<NodeRef>,
    /// What has been told of its progress.
    told: HashSet<(Time, String)>,
}

impl Request {
    pub fn new(node: Node, batch: &str, place: usize, options: Vec<String>) -> Self {
        let id = format!("{batch}-{place}");
        let options = [vec![format!("id={id}"), format!("batch={batch}")], options].concat().join(",");
        Self { options, ..Self::made(node, id) }
    }

    /// One that has been made already.
    pub fn made(node: Node, id: String) -> Self {
        let (options, taken_up, cordoned, activity, end, given_back, is_out, surplus, told) = Default::default();
        Self { node, id, options, taken_up, cordoned, activity, end, given_back, is_out, surplus, told }
    }

    fn find<'a>(&self, board: &'a Board) -> Option<(&'a DrainObject, &'a String, &'a Entry)> {
        board.drains().find_map(|drain| {
            let ours = drain.spec.notices.iter().find(|(_, entry)| entry.notice.detail("id") == Some(&self.id));
            ours.map(|(key, entry)| (drain, key, entry))
        })
    }

    /// Notes how far the drain has come, and gives what is new.
    pub fn follow(&mut self, board: &Board) -> Vec<News> {
        let Some((drain, key, entry)) = self.find(board) else {
            self.end = self.taken_up.map(|_| End::Failed("its Drain was deleted".into()));
            return Vec::new();
        };
        if entry.ignored {
            let reason = entry.admitted_by.iter().rev().find(|author| !author.reason.is_empty());
            let reason = reason.map(|author| format!(" ({}: {})", author.name, author.reason)).unwrap_or_default();
            self.end = Some(End::Failed(format!("the policies chose not to drain it{reason}")));
            return Vec::new();
        }
        let status = &drain.status;
        let Some(notice) = status.notices.get(key) else { return Vec::new() };
        let taken_up = *self.taken_up.get_or_insert_with(clock::now);
        let of_earlier = notice.over.is_none() && (status.is("Restored") || status.times.finished < Some(notice.seen));
        self.cordoned = status.is("Cordoned");
        self.given_back = notice.is_halted();
        self.surplus = status.changes.surplus.clone().filter(|_| self.given_back);
        self.is_out = self.cordoned && (status.times.terminated.is_none() || status.failure.is_some());
        self.end = match () {
            // The next round opens within a minute, however long the last one's runs take.
            () if of_earlier && status.is("Restored") => None,
            () if of_earlier && clock::now() < taken_up + REPLAN => None,
            () => end(status, notice, entry.notice.detail("terminate").is_some()),
        };
        self.news(status, notice.seen)
    }

    fn news(&mut self, status: &Status, since: Time) -> Vec<News> {
        let mut news = Vec::new();
        for moment in status.journal.timeline.iter().filter(|moment| moment.time >= since) {
            if self.told.insert((moment.time, moment.message.clone())) {
                news.push(News::Line(moment.time, format!("{}: {}", moment.reason, moment.message)));
                news.extend((moment.reason == "Setback").then(|| News::Warning(moment.message.clone())));
            }
        }
        let activity = match status.phase {
            Phase::Completed => awaited(status).map(|name| format!("waiting for {name} to be back")),
            Phase::Pending | Phase::Scheduled | Phase::Queued if status.held_by().is_none() => None,
            phase => (!phase.is_final()).then(|| format!("{phase}: {}", status.message)),
        };
        if std::mem::replace(&mut self.activity, activity) != self.activity {
            news.extend(self.activity.clone().map(|text| News::Line(clock::now(), text)));
        }
        if self.end.is_some() {
            let down = status.costs(clock::now()).into_iter().filter(|cost| cost.was_down());
            news.extend(
                down.map(|it| {
                    News::Warning(format!("{}/{} was down: {}", it.namespace, it.name, operator::costs(&it)))
                }),
            );
        }
        news
    }
}

/// A workload that a roll waits for before it goes on.
fn awaited(status: &Status) -> Option<&String> {
    status.plan.as_ref().filter(|plan| plan.roll.is_some() && plan.await_recovery)?;
    status.open_workloads().find(|(_, record)| record.last_left.is_some()).map(|(key, _)| key)
}

fn end(status: &Status, notice: &NoticeStatus, terminate: bool) -> Option<End> {
    if let Some(cause) = &notice.refused {
        let is_undoing = status.times.restoring.is_some() && !status.is("Restored");
        let is_over = notice.over.is_some() && !is_undoing || status.roster.moved && status.phase.is_final();
        return is_over.then(|| End::Failed(format!("refused: {cause}")));
    }
    // The policies may have dropped the termination, or a graver notice may have brought a plan without one.
    let is_ended = status.times.terminated.is_some()
        || status.plan.as_ref().is_some_and(|plan| plan.terminate.is_some())
        || [NoticeKind::TerminationHook, NoticeKind::Terminated].iter().any(|kind| kind.as_str() == status.cause);
    let in_roll = status.plan.as_ref().is_some_and(|plan| plan.roll.is_some());
    let overdue = status.overdue_workload().filter(|(at, _)| in_roll && *at >= notice.seen);
    let given_back = if notice.is_halted() { "; the node is back in service" } else { "" };
    if status.should_roll_back(notice.seen) && !status.is("Restored") && status.cause == "request" {
        return None;
    }
    Some(match (status.phase, overdue) {
        (Phase::Completed | Phase::Cancelled, Some((_, trouble))) => {
            End::Failed(format!("drained, but {trouble}{given_back}"))
        }
        (Phase::Completed, None) if status.is("Drained") && terminate && !is_ended => End::Failed(format!(
            "drained, but not terminated: the plan for its {} notice does not do that",
            status.cause
        )),
        (Phase::Completed, None) if status.is("Drained") => awaited(status).is_none().then_some(End::Drained)?,
        (Phase::Cancelled, None) if notice.is_halted() => End::Untouched,
        (phase, _) if phase.is_final() => {
            let setbacks = status.journal.setbacks.iter().filter(|(_, why)| !status.message.contains(*why));
            let setbacks: String = setbacks.map(|(subject, why)| format!("; {subject}: {why}")).collect();
            End::Failed(format!("{phase}: {}{setbacks}{given_back}", status.message))
        }
        _ => return None,
    })
}
