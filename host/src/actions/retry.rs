//! The pauses between attempts, and between looks at something that runs elsewhere.

use std::time::Duration;

use backon::BackoffBuilder;
use ebbtide_sdk::{OnFailure, Run};

use crate::retry;

/// How often a failed attempt may be tried again.
pub fn allowed(run: &Run) -> u32 {
    if run.on_failure == OnFailure::Hold { u32::MAX } else { run.retries }
}

/// One pause for each retry. The first three fit well inside a spot warning; jitter keeps a fleet's retries apart.
pub fn pauses(run: &Run) -> impl Iterator<Item = Duration> + use<> {
    let pauses = retry::up_to(Duration::from_secs(30)).with_min_delay(Duration::from_millis(500));
    pauses.with_max_times(allowed(run) as usize).build()
}

/// Waits before the next look at a Job or a command: briefly at first, as most are short, and then for long enough
/// that a hundred drains stay inside API rate limits.
pub async fn before_look(looks: u32) {
    tokio::time::sleep(Duration::from_millis(250) * looks.saturating_add(1).min(12)).await;
}
