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

use crate::daemon::Daemon;

/// Runs the sources that look for notices, rather than being sent them, for as long as this is polled.
pub async fn run_as_leader(daemon: &Arc<Daemon>) {
    let config = &daemon.config;
    let mut sources = vec![annotations::run(daemon).boxed()];
    if let Some(aws) = &daemon.aws {
        sources.extend(config.poll.as_ref().map(|poll| poll::run(daemon, aws, poll).boxed()));
        sources.extend(config.reaper.as_ref().map(|reaper| reaper::run(daemon, aws, reaper).boxed()));
        sources.extend((!config.dry_run).then(|| identify::run(daemon, aws).boxed()));
    }
    join_all(sources).await;
}
