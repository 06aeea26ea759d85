//! Another tool's evictions: what the webhook adds to one that it admits, and whether it keeps up with a storm of them.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ebbtide_tests::*;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::Scenario;
use crate::contender::Contender;
use crate::results::{Measure, Results, quantile};
use crate::rig::{Rig, SETTLE, administrator};
use crate::storm::PODS;

/// These stay in service, so that the webhook admits their pods' evictions at once.
const STAYING_NODES: usize = 10;
/// kubectl's.
const RETRY_INTERVAL: Duration = secs(5);
const LIMIT: Duration = secs(200);

pub async fn run(contender: &Contender, results: &Results, nodes: usize) {
    let mut rig = Rig::start(Scenario::Evictions).await;
    rig.grow_to(STAYING_NODES + nodes).await;
    rig.fill(PODS, |_, _, pod| pod).await;
    let running = contender.start(&rig).await;
    // As cluster-autoscaler's and Karpenter's, its requests have the priority level `workload-high`.
    let drainer = rig.cluster.with_token(&administrator(&rig, "kube-system", "drainer").await);
    sleep(SETTLE).await;
    let add = |measure, value| results.add(&contender.name, measure, value);
    let (staying, leaving) = rig.nodes.split_at(STAYING_NODES);

    // The API server calls no webhook for an eviction that has ebbtide's own label.
    let mut samples = [Vec::new(), Vec::new()];
    for (place, pod) in staying.iter().flat_map(|node| &rig.pods[&node.name]).enumerate() {
        let labels = if place % 2 == 0 { json!({"ebbtide.dev/own": "true"}) } else { Value::Null };
        let began = Instant::now();
        assert_eq!(evict(&drainer, pod, &labels).await, None);
        samples[place % 2].push(1_000.0 * began.elapsed().as_secs_f64());
        // The pod's removal is over before the next is timed.
        sleep(millis(50)).await;
    }
    add(Measure::PlainEviction, quantile(&samples[0], 0.5));
    add(Measure::AdmittedEviction, quantile(&samples[1], 0.5));

    let (began, busy) = (Instant::now(), Cell::new(0));
    let insist = async |pod: &String| {
        while let Some(refusal) = evict(&drainer, pod, &Value::Null).await {
            busy.update(|count| count + u32::from(refusal.contains("has not had time")));
            sleep(RETRY_INTERVAL).await;
        }
    };
    let drain = async |node: &Node| {
        rig.cluster.patch(&format!("nodes/{}", node.name), json!({"spec": {"unschedulable": true}})).await;
        join_all(rig.pods[&node.name].iter().map(insist)).await;
    };
    let ended = timeout(LIMIT, join_all(leaving.iter().map(drain))).await;
    add(Measure::AllEvicted(nodes), ended.map_or(f64::INFINITY, |_| began.elapsed().as_secs_f64()));
    add(Measure::TurnedAway(nodes), busy.get().into());
    let unchecked = running.metric(r#"ebbtide_evictions_total{drainer="none",answer="unchecked"}"#).await;
    let (unchecked, unanswered) = (unchecked.unwrap_or_default(), failed_open(&rig).await);
    eprintln!("{}: {unchecked} evictions were admitted unchecked, and {unanswered} got no answer", contender.name);
    add(Measure::FailedOpen(nodes), unchecked + unanswered);
}

/// The refusal, if there is one.
async fn evict(api: &Api, pod: &str, labels: &Value) -> Option<String> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod, "labels": labels}});
    let (status, reply) = api.call("POST", &format!("pods/{pod}/eviction"), &eviction).await;
    (!matches!(status, 201 | 404)).then(|| reply.to_string())
}

/// How many calls of the webhook the API server has given up.
async fn failed_open(rig: &Rig) -> f64 {
    let (_, metrics) = rig.cluster.call("GET", "/metrics", &Value::Null).await;
    let lines = metrics.as_str().expect("metrics as text").lines();
    let counts = lines.filter(|line| line.starts_with("apiserver_admission_webhook_fail_open_count"));
    counts.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() + 0.0
}
