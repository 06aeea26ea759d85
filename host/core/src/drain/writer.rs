//! Writing the status: at once if a change waits for its record, and otherwise at intervals.

use std::sync::Arc;

use ebbtide_sdk::{Duration, Time};

use crate::drain::base::{Effect, Outbox, Outcome, Task};
use crate::record::Status;

/// The least and the most time between writes of mere progress.
const PROGRESS_INTERVAL: (Duration, Duration) = (Duration::seconds(2), Duration::seconds(30));
/// Within those, all drains together write it once in this many milliseconds: each write costs as much as an eviction.
const PROGRESS_SPACING: u64 = 150;

#[derive(Debug)]
pub struct Writer {
    /// The status as the API server last took it.
    pub stored: Status,
    /// The status on its way there.
    sent: Option<Arc<Status>>,
    /// When the last write began, or else this machine's first step.
    last_write: Option<Time>,
}

impl Writer {
    pub fn new(stored: Status) -> Self {
        Self { stored, sent: None, last_write: None }
    }

    /// `draining` is how many drains are running.
    pub fn write(&mut self, status: &Status, draining: usize, out: &mut Outbox) {
        let last_write = *self.last_write.get_or_insert(out.now);
        if *status == self.stored {
            out.is_hurried = false;
            return;
        }
        let interval = Duration::millis(PROGRESS_SPACING * draining as u64);
        let due = last_write + interval.clamp(PROGRESS_INTERVAL.0, PROGRESS_INTERVAL.1);
        if (out.is_hurried || out.await_time(due)) && out.await_task(&Task::Store) {
            let status = Arc::new(Status { revision: status.revision + 1, ..status.clone() });
            // A write may land without our hearing of it. Until we do, only what both statuses name is sure to be on record.
            out.recorded.keep_common(&status.changes);
            // It now differs from the machine's status, which is therefore written again if this write fails.
            self.stored.revision = status.revision;
            (self.sent, self.last_write, out.is_hurried) = (Some(status.clone()), Some(out.now), false);
            out.start(Task::Store, Effect::Store(status));
        }
    }

    pub fn finish(&mut self, outcome: &Outcome, revision: &mut u64, out: &mut Outbox) {
        match (self.sent.take(), outcome) {
            (Some(status), Outcome::Done) => {
                (*revision, out.recorded) = (status.revision, status.changes.clone());
                self.stored = Arc::unwrap_or_clone(status);
            }
            _ => out.hurry(),
        }
    }
}
