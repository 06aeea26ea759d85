//! Admitting a notice: the facts + the policies' answer → a ruling.

use ebbtide_sdk::{Admission, Arrival, Notice, NoticeKind, Owner, Source};

use crate::record::{Decision, Entry, REPORT, Spec, Status, merge};
use crate::view::Seen;

/// What becomes of a notice.
#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    /// It goes into its Drain as this entry.
    Record(Box<Entry>),
    /// It is ours, and its Drain says as much already.
    Duplicate,
    /// It is ours, but out of date.
    Stale(String),
    /// It is ours, and needs no record.
    Ignored(String),
    Another(String),
    /// Ask again later.
    CannotTell(String),
}

/// A ruling on which the policies were heard.
#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    pub ruling: Ruling,
    /// What people should be told, if a notice of ours is not acted on.
    pub ignored: Option<String>,
}

/// The daemon's own account and region, as far as they are known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Home<'a> {
    pub account: Option<&'a str>,
    pub region: Option<&'a str>,
}

/// The ruling, if it takes no policy to make it. `drain` is the instance's Drain.
pub fn screen(entry: &Entry, home: Home, drain: Option<(&Spec, &Status)>) -> Option<Ruling> {
    let Notice { key, account, region, .. } = &entry.notice;
    let differ = |theirs: &Option<String>, ours: Option<&str>| theirs.as_deref().zip(ours).is_some_and(|(a, b)| a != b);
    if differ(account, home.account) || differ(region, home.region) {
        return Some(Ruling::Another("it is for another account or region".into()));
    }
    let (spec, status) = drain?;
    if merge::is_duplicate(spec, status, entry) {
        return Some(Ruling::Duplicate);
    }
    // It revises or withdraws a notice that was admitted, and that admission stands.
    let known = spec.notices.get(key)?;
    Some(Ruling::Record(Box::new(Entry { ignored: known.ignored, ..entry.clone() })))
}

/// The ruling on a notice that has passed [`screen`]. `node` says whether a Node that `arrival` lacks is known to be
/// absent.
pub fn judge(
    mut entry: Entry,
    arrival: &Arrival,
    node: Seen<()>,
    drain: Option<(&Spec, &Status)>,
    Decision { answer: Admission { owner, act, reason }, authors }: Decision<Admission>,
) -> Judgement {
    let (notice, has_drain) = (&arrival.notice, drain.is_some());
    let is_warning = matches!(notice.kind, NoticeKind::Spot | NoticeKind::CapacityReclaim);
    let holds_pods = drain.is_some_and(|(spec, status)| {
        let cause = status.plan.as_ref().and_then(|plan| spec.notices.get(&plan.cause));
        status.is_foreign() && status.is_running() && cause.is_none_or(|it| it.notice.detail(REPORT).is_none())
    });
    let quietly = |ruling| Judgement { ruling, ignored: None };
    entry.ignored = match owner {
        Owner::Ours => !act,
        // We start no drain of such a node, but must not keep its pods until the instance is taken.
        _ if is_warning && holds_pods => false,
        // Its Node has gone since we took the instance on, and the tags may have too. Its hook is still ours to answer.
        _ if node == Seen::Absent && has_drain => notice.hook.is_none(),
        Owner::Another if node != Seen::Unknown => return quietly(Ruling::Another(reason)),
        // A message that is held holds up those behind it on a FIFO queue, so one that can start no drain is not.
        _ if !has_drain && is_idle(&entry, node) => return quietly(Ruling::Another(reason)),
        _ => return quietly(Ruling::CannotTell(reason)),
    };
    let started_since = arrival.instance.as_ref().is_some_and(|instance| instance.launched > notice.time);
    if started_since && !matches!(notice.kind, NoticeKind::Request | NoticeKind::LaunchHook | NoticeKind::Eviction) {
        return quietly(Ruling::Stale("the instance has been started since".into()));
    }
    // A withdrawal is kept only if it came from a queue, which may deliver what it withdraws later.
    if entry.withdrawn && (entry.ignored || notice.source != Source::Queue) {
        return quietly(Ruling::Ignored("it is withdrawn".into()));
    }
    let running = notice.kind == NoticeKind::Running;
    let ignored = (entry.ignored && !running).then(|| format!("{} notice ignored: {reason}", notice.kind));
    // An ignored notice is kept for its hook, or as evidence that the instance is back.
    if entry.ignored && notice.hook.is_none() && !(running && has_drain) {
        return Judgement { ruling: Ruling::Ignored(reason), ignored };
    }
    entry.admitted_by = authors;
    Judgement { ruling: Ruling::Record(Box::new(entry)), ignored }
}

/// Whether the notice can start no drain, whoever's it is.
fn is_idle(entry: &Entry, node: Seen<()>) -> bool {
    match entry.notice.kind {
        NoticeKind::Running => true,
        NoticeKind::Stopping | NoticeKind::Terminated | NoticeKind::Rebalance | NoticeKind::HealthIssue => {
            node == Seen::Absent
        }
        _ => false,
    }
}
