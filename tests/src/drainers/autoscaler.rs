//! cluster-autoscaler's scale-down of one node.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Run, owner, path};
use crate::secs;

const DELAY_AFTER_TAINT: Duration = secs(5);
const RETRY_INTERVAL: Duration = secs(10);
const MAX_EVICTION_TIME: Duration = secs(120);

/// It lists the pods once, and evicts them by name.
pub(super) async fn drain(run: &Run) -> Result<(), String> {
    run.taint("ToBeDeletedByClusterAutoscaler", json!({"spec": {"unschedulable": true}})).await;
    sleep(DELAY_AFTER_TAINT).await;
    let pods = run.pods().await;
    if let Some(pod) = pods.iter().find(|pod| matches!(owner(pod), "" | "Deployment")) {
        return Err(format!("{} is not replicated", path(pod)));
    }
    let evict = async |pod: &Value| {
        let tries = async {
            while !run.evict(pod, Value::Null).await {
                sleep(RETRY_INTERVAL).await;
            }
        };
        timeout(MAX_EVICTION_TIME, tries).await.map_err(|_| format!("failed to evict {} in time", path(pod)))
    };
    try_join_all(pods.iter().map(evict)).await?;
    let is_listed = |pod: &Value| pods.iter().any(|it| it["metadata"]["uid"] == pod["metadata"]["uid"]);
    while run.pods().await.iter().any(is_listed) {
        sleep(secs(1)).await;
    }
    Ok(())
}
