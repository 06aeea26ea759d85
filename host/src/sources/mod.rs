//! Where notices come from. Every source yields [`Entry`](crate::record::Entry) values.

pub mod agent;
mod annotations;
mod identify;
mod intake;
pub mod message;
mod poll;
pub mod queue;
mod reaper;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;

pub use self::intake::{Adapters, AwsAdapters, Intake, Verdict};

/// Runs the sources that look for notices, rather than being sent them, for as long as this is polled.
pub async fn run_as_leader(intake: &Arc<impl Intake>) {
    let Adapters { config, aws, .. } = intake.adapters();
    let mut sources = vec![annotations::run(intake).boxed()];
    if let Some(aws) = aws {
        sources.extend(config.poll.as_ref().map(|poll| poll::run(intake, aws, poll).boxed()));
        sources.extend(config.reaper.as_ref().map(|reaper| reaper::run(intake, aws, reaper).boxed()));
        sources.extend((!config.dry_run).then(|| identify::run(intake.adapters(), aws).boxed()));
    }
    join_all(sources).await;
}
