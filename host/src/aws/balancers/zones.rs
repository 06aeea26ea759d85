//! Finds out which zone each member is in. ELB does not say, and without cross-zone balancing it decides who can take over.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::Indexer;
use crate::aws::instances::Instances;

/// Look-ups that wait at once: one call's worth, so that a notice's own never queues behind them.
const LOOK_UPS: usize = 100;
/// How soon EC2 is asked again about an instance that it has not placed.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// By instance id, for those that have been asked about. `None` if no answer came.
pub type Zones = HashMap<Box<str>, Option<Box<str>>>;

pub async fn run(shared: Arc<Indexer>, instances: Arc<Instances>) {
    let [.., changed] = &shared.replan;
    let mut retry = Instant::now() + RETRY_INTERVAL;
    loop {
        if Instant::now() >= retry {
            shared.change(|index| index.forget_unanswered_zones());
            retry = Instant::now() + RETRY_INTERVAL;
        }
        let wanted = shared.index.lock().wanted_zones();
        if wanted.is_empty() {
            let _ = timeout_at(retry, changed.notified()).await;
            continue;
        }
        let (warm, cold): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|id| instances.warm(id).is_some());
        // The warm ones go by themselves, so that they never wait for EC2.
        let batch = if warm.is_empty() { &cold[..cold.len().min(LOOK_UPS)] } else { &warm[..] };
        let found = join_all(batch.iter().map(async |id| (id.clone(), zone(&instances, id).await))).await;
        shared.change(|index| index.record_zones(found));
    }
}

async fn zone(instances: &Instances, id: &str) -> Option<Box<str>> {
    let instance = match instances.warm(id) {
        Some(instance) => Arc::new(instance),
        None => instances.look_up(id).await.ok()??,
    };
    (!instance.zone.is_empty()).then(|| instance.zone.as_str().into())
}
