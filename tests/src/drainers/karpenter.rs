//! Karpenter's termination of one node, and its buying of room.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::{interval, sleep};

use super::{Run, path};
use crate::{Node, Stack, millis, secs};

const TAINT: &str = "karpenter.sh/disrupted";
const FIRST_PAUSE: Duration = millis(100);
const LONGEST_PAUSE: Duration = secs(10);
const LEAST_DRAIN_TIME: Duration = secs(5);
const BOOT_TIME: Duration = secs(3);

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// Whether its `do-not-disrupt` is in force. A duration counts from the pod's start.
fn is_protected(pod: &Value) -> bool {
    let Some(value) = pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"].as_str() else { return false };
    let ends =
        |span: SignedDuration| time(&pod["status"]["startTime"]).is_none_or(|start| Timestamp::now() < start + span);
    value == "true" || value.parse().is_ok_and(ends)
}

fn is_active(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
}

/// The deadline of the Node's NodeClaim, if it has both.
async fn deadline(run: &Run, node: &Value) -> Option<Timestamp> {
    let name = node["metadata"]["ownerReferences"][0]["name"].as_str()?;
    let claim = run.api.get(&format!("/apis/karpenter.sh/v1/nodeclaims/{name}")).await;
    time(&claim["metadata"]["annotations"]["karpenter.sh/nodeclaim-termination-timestamp"])
}

/// It queues pods each second, critical ones last, and does not look at a pod's annotation again once that is queued.
pub(super) async fn drain(run: &Run) -> Result<(), String> {
    let (name, began) = (format!("nodes/{}", run.node), Instant::now());
    let node = run.api.patch(&name, json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}})).await;
    run.api.delete(&name).await;
    let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": "karpenter"});
    run.taint(TAINT, json!({"metadata": {"labels": labels}})).await;

    let evict = async |pod: Value| {
        let mut pause = FIRST_PAUSE;
        while !run.evict(&pod, json!({"preconditions": {"uid": pod["metadata"]["uid"]}})).await {
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    };
    let (deadline, mut ticks) = (deadline(run, &node).await, interval(secs(1)));
    let (mut queue, mut queued) = (FuturesUnordered::new(), HashSet::new());
    loop {
        tokio::select! {
            Some(()) = queue.next() => continue,
            _ = ticks.tick() => {}
        }
        let mut pods = run.pods().await;
        if pods.is_empty() && began.elapsed() >= LEAST_DRAIN_TIME {
            run.api.patch(&name, json!({"metadata": {"finalizers": null}})).await;
            return Ok(());
        }
        for pod in pods.iter().filter(|pod| is_active(pod)) {
            let grace = secs(pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or_default());
            if deadline.is_some_and(|deadline| deadline - grace <= Timestamp::now()) {
                *run.log.lock() += &format!("deleting {}\n", path(pod));
                run.api.call("DELETE", &path(pod), &Value::Null).await;
            }
        }
        let is_critical =
            |pod: &Value| pod["spec"]["priorityClassName"].as_str().is_some_and(|it| it.starts_with("system-"));
        let only_critical = pods.iter().all(is_critical);
        pods.retain(|pod| is_active(pod) && !is_protected(pod) && (only_critical || !is_critical(pod)));
        queue.extend(pods.into_iter().filter(|pod| queued.insert(pod["metadata"]["uid"].to_string())).map(evict));
    }
}

impl Stack {
    /// Runs `work` while a played Karpenter buys nodes, `bought-N`, that have room for one pod each. It buys for the pods that
    /// have no node, and for those of the nodes that it is draining, unless they say `do-not-disrupt`. Also says how many.
    pub async fn provisioning<T>(&self, work: impl Future<Output = T>) -> (T, usize) {
        let bought = parking_lot::Mutex::new(Vec::<(Node, Instant)>::new());
        let provision = async {
            loop {
                sleep(secs(1)).await;
                let (nodes, pods) = tokio::join!(self.cluster.list("nodes"), self.cluster.list("*:pods"));
                let is_leaving = |name: &Value| {
                    nodes.iter().any(|node| {
                        node["metadata"]["name"] == *name && node["spec"]["taints"].to_string().contains(TAINT)
                    })
                };
                let needs_room =
                    |pod: &&Value| is_active(pod) && !(is_leaving(&pod["spec"]["nodeName"]) && is_protected(pod));
                let has_room = nodes.iter().filter(|node| !is_leaving(&node["metadata"]["name"])).count();
                for _ in has_room..pods.iter().filter(needs_room).count() {
                    let (name, room) = (format!("bought-{}", bought.lock().len()), json!({"pods": "1"}));
                    let booting =
                        json!({"spec": {"unschedulable": true}, "status": {"capacity": room, "allocatable": room}});
                    let node = self.node(Node::new(&name).with(booting)).await;
                    bought.lock().push((node, Instant::now()));
                }
                let up = Vec::from_iter(
                    bought.lock().iter().filter(|(_, at)| at.elapsed() >= BOOT_TIME).map(|it| it.0.name.clone()),
                );
                for name in up {
                    self.cluster.patch(&format!("nodes/{name}"), json!({"spec": {"unschedulable": null}})).await;
                }
            }
        };
        tokio::select! {
            result = work => (result, bought.lock().len()),
            () = provision => unreachable!("it buys for ever"),
        }
    }
}
