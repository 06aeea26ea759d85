//! What runs in a cluster: workloads with real controllers for a storm, and objects at rest for a large idle cluster.

use std::time::Duration;

use ebbtide_tests::*;
use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::rig::Rig;
use crate::{fleet, storm};

/// The pods of a node that have to leave it: all but the DaemonSet's. One has a volume, and the rest are Deployments'.
const MOVING: usize = storm::PODS - 1;
const AGENT: &str = "agent";
const DATABASE: &str = "db-";
const REPLICAS: usize = 6;
const MIN_AVAILABLE: u32 = 4;
const START_UP: Duration = secs(1);
/// From a pod's end to its volume's detachment.
const DETACH: Duration = secs(3);
/// Claims for each node that no pod uses. A wait for a volume must not pay for them.
const OTHER_CLAIMS: usize = 10;
/// One spare node has room for the pods of this many.
const SPARE_EVERY: usize = 4;

/// Of a cluster at rest: 5,000 nodes have 50,000 pods and 2,000 budgets.
const RESTING_PODS: usize = 10;
const PODS_PER_BUDGET: usize = 25;

/// Calls at once, enough to keep the API server busy.
const CREATORS: usize = 16;

/// Whether this happened to a pod that a drain moves.
pub fn moves(pod: &Happening) -> bool {
    !pod.name.starts_with(AGENT)
}

async fn for_each<T>(items: impl IntoIterator<Item = T>, work: impl AsyncFn(T)) {
    stream::iter(items).for_each_concurrent(CREATORS, |item| work(item)).await;
}

/// Creates an object without starting its controller.
async fn store(rig: &Rig, collection: &str, object: Value) {
    let (status, reply) = rig.cluster.call("POST", collection, &object).await;
    assert_eq!(status, 201, "{collection}: {reply}");
}

/// Fills the nodes through the real controllers and scheduler, and then adds spare nodes for the successors.
pub async fn deploy(rig: &mut Rig) {
    let (count, cluster) = (rig.nodes.len(), &rig.cluster);
    for_each(rig.nodes.iter().enumerate(), async |(place, node): (usize, &Node)| {
        let name = format!("{DATABASE}{place}");
        cluster.volume(&name, node).await;
        cluster.stateful_set(fleet::template(&name).volume(&name).prefers(node).starts_after(START_UP), 1).await;
    })
    .await;
    for_each(0..count * OTHER_CLAIMS, async |number| {
        let (name, size) = (format!("archive-{number}"), json!({"requests": {"storage": "1Gi"}}));
        let spec = json!({"volumeName": name, "accessModes": ["ReadWriteOnce"], "resources": size});
        store(rig, "persistentvolumeclaims", json!({"metadata": {"name": name}, "spec": spec})).await;
    })
    .await;
    for_each(0..count * (MOVING - 1) / REPLICAS, async |number| {
        let name = format!("app-{number}");
        cluster.deployment(fleet::template(&name).starts_after(START_UP), REPLICAS as u32).await;
        // Two in three have a budget.
        if number % 3 != 0 {
            cluster.budget(&name, &name, MIN_AVAILABLE).await;
        }
    })
    .await;
    rig.grow_to(count + count.div_ceil(SPARE_EVERY)).await;
    rig.cluster.daemon_set(fleet::template(AGENT)).await;
}

/// Plays the attach controller for ever: each volume leaves its node a while after its pod has.
pub async fn move_volumes(rig: &Rig) {
    let mut handled = 0;
    loop {
        let gone = rig.cluster.all(Change::Gone);
        for pod in gone[handled..].iter().take_while(|pod| pod.at.elapsed() >= DETACH) {
            handled += 1;
            if let Some(volume) = pod.name.strip_suffix("-0").filter(|name| name.starts_with(DATABASE)) {
                // It is gone already if the pod has moved before.
                rig.cluster.call("DELETE", &format!("volumeattachments/{volume}"), &Value::Null).await;
            }
        }
        sleep(millis(250)).await;
    }
}

/// Adds nodes until there are this many, with their pods and budgets. No controller runs.
pub async fn grow_at_rest(rig: &mut Rig, count: usize) {
    let pods = rig.nodes.len() * RESTING_PODS..count * RESTING_PODS;
    rig.grow_to(count).await;
    for_each(pods, async |number| {
        let app = number / PODS_PER_BUDGET;
        let pod = fleet::pod(&format!("app-{app}-7d9f8b6c5d-{number:05}"), app).on(&rig.nodes[number / RESTING_PODS]);
        store(rig, "pods", pod.object()).await;
        if number.is_multiple_of(PODS_PER_BUDGET) {
            let name = format!("app-{app}");
            let spec = json!({"maxUnavailable": "10%", "selector": {"matchLabels": {"app": name}}});
            store(rig, "poddisruptionbudgets", json!({"metadata": {"name": name}, "spec": spec})).await;
        }
    })
    .await;
}
