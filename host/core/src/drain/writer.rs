//! Writing the status: at once if a change waits for its record, and otherwise at intervals.

use ebbtide_sdk::{Duration, Time};

use super::{Context, Effect, Mark, Outcome, Task};
use crate::record::Status;

/// The least and the most time between writes of mere progress.
const PROGRESS_INTERVAL: (Duration, Duration) = (Duration::seconds(2), Duration::seconds(30));
/// Within those, all drains together write it once in this many milliseconds: each write costs as much as an eviction.
const PROGRESS_SPACING: u64 = 150;

#[derive(Debug)]
pub struct Writer {
    stored: Status,
    /// The status on its way to the API server.
    sent: Option<Status>,
    /// When the last write began, or else this machine's first step.
    last_write: Option<Time>,
    hurried: bool,
}

impl Writer {
    pub fn new(stored: Status) -> Self {
        Self { stored, sent: None, last_write: None, hurried: false }
    }

    /// The status as the API server is sure to have it. Nothing is changed that this does not name.
    pub fn stored(&self) -> &Status {
        &self.stored
    }

    /// Has the next write made without delay.
    pub fn hurry(&mut self) {
        self.hurried = true;
    }

    /// A write may land without our hearing of it. Until we do, only what both statuses name is sure to be on record.
    fn keep_common_part(&mut self, sent: &Status) {
        let (stored, kept) = (&mut self.stored, Mark::all(&sent.marks));
        for mark in Mark::all(&stored.marks).into_iter().filter(|mark| !kept.contains(mark)) {
            mark.set(&mut stored.marks, false);
        }
        stored.targets.retain(|target| sent.targets.contains(target));
        stored.relabelled.retain(|uid, _| sent.relabelled.contains_key(uid));
        stored.relabelled.iter_mut().for_each(|(uid, record)| record.withdrawn &= sent.relabelled[uid].withdrawn);
        stored.standby.take_if(|_| sent.standby.is_none());
        if let Some((stored, sent)) = stored.standby.as_mut().zip(sent.standby.as_ref()) {
            stored.protected.take_if(|node| sent.protected.as_ref() != Some(node));
            stored.leaving.take_if(|_| sent.leaving.is_none());
        }
        // It now differs from the machine's status, which is therefore written again if this write fails.
        stored.revision = sent.revision;
    }
}

pub fn write(cx: &mut Context) {
    let last_write = *cx.writer.last_write.get_or_insert(cx.now);
    if *cx.status == cx.writer.stored {
        cx.writer.hurried = false;
        return;
    }
    let interval = Duration::millis(PROGRESS_SPACING * cx.fleet.draining() as u64);
    let due = last_write + interval.clamp(PROGRESS_INTERVAL.0, PROGRESS_INTERVAL.1);
    if (cx.writer.hurried || cx.await_time(due)) && cx.await_task(&Task::Store) {
        let mut status = cx.status.clone();
        status.revision += 1;
        cx.writer.keep_common_part(&status);
        (cx.writer.sent, cx.writer.hurried, cx.writer.last_write) = (Some(status.clone()), false, Some(cx.now));
        cx.start(Task::Store, Effect::Store(Box::new(status)));
    }
}

pub fn finish(outcome: &Outcome, cx: &mut Context) {
    match (cx.writer.sent.take(), outcome) {
        (Some(status), Outcome::Done) => {
            cx.status.revision = status.revision;
            cx.writer.stored = status;
        }
        _ => cx.writer.hurry(),
    }
}
