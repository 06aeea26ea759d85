//! The floor: a client that is told beforehand what is on each node, and makes only the calls that nobody can avoid.
//! It stores nothing, decides nothing and keeps no hook alive.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use ebbtide_tests::{Lines, Value, http_client, json, secs};
use futures::future::try_join_all;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::rig::Rig;

/// Calls at once, of cordons and of evictions. More gain nothing: the API server is then the limit.
const WIDTH: usize = 32;
const PODS: &str = "/api/v1/namespaces/default/pods";

#[derive(Serialize, Deserialize)]
pub struct Briefing {
    server: String,
    certificate: String,
    token: String,
    queue: String,
    /// Each instance's Node and pods.
    nodes: HashMap<String, (String, Vec<String>)>,
}

impl Briefing {
    pub fn of(rig: &Rig) -> Self {
        let pods = |node: &String| rig.pods.get(node).cloned().unwrap_or_default();
        Self {
            server: rig.cluster.url(),
            certificate: rig.certificate(),
            token: rig.token.clone(),
            queue: rig.aws.queue_url(ebbtide_tests::QUEUE),
            nodes: rig.nodes.iter().map(|node| (node.id.clone(), (node.name.clone(), pods(&node.name)))).collect(),
        }
    }
}

struct Floor {
    briefing: Briefing,
    http: reqwest::Client,
    scaling: aws_sdk_autoscaling::Client,
    cordons: Semaphore,
    evictions: Semaphore,
    /// How many pods each Node has left.
    left: HashMap<String, watch::Sender<usize>>,
}

pub async fn run(briefing: &Path) -> anyhow::Result<()> {
    let briefing: Briefing = serde_json::from_slice(&std::fs::read(briefing)?)?;
    let sdk = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let floor = Arc::new(Floor {
        http: http_client(Some(&briefing.certificate)),
        scaling: aws_sdk_autoscaling::Client::new(&sdk),
        cordons: Semaphore::new(WIDTH),
        evictions: Semaphore::new(WIDTH),
        left: briefing.nodes.values().map(|(node, pods)| (node.clone(), watch::Sender::new(pods.len()))).collect(),
        briefing,
    });
    let list: Value = floor.request(Method::GET, &format!("{PODS}?limit=1")).send().await?.json().await?;
    let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
    let events = floor.request(Method::GET, &format!("{PODS}?watch=true&resourceVersion={version}")).send().await?;
    let mut tasks = JoinSet::new();
    tasks.spawn(floor.clone().count_departures(Lines::new(events)));
    let sqs = aws_sdk_sqs::Client::new(&sdk);
    loop {
        let receive = sqs.receive_message().queue_url(&floor.briefing.queue).max_number_of_messages(10);
        for message in receive.wait_time_seconds(20).visibility_timeout(3_600).send().await?.messages() {
            tasks.spawn(floor.clone().drain(message.body().unwrap_or_default().parse()?));
        }
        while let Some(ended) = tasks.try_join_next() {
            ended??;
        }
    }
}

impl Floor {
    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.briefing.server)).bearer_auth(&self.briefing.token)
    }

    async fn count_departures(self: Arc<Self>, mut events: Lines) -> anyhow::Result<()> {
        while let Some(line) = events.next().await {
            if line.starts_with(br#"{"type":"DELETED""#) {
                let event: Value = serde_json::from_slice(&line)?;
                let node = event["object"]["spec"]["nodeName"].as_str().unwrap_or_default();
                self.left[node].send_modify(|left| *left -= 1);
            }
        }
        anyhow::bail!("the watch of the pods ended")
    }

    async fn drain(self: Arc<Self>, message: Value) -> anyhow::Result<()> {
        let text = |key: &str| message[key].as_str();
        let id = text("EC2InstanceId").or(message["detail"]["instance-id"].as_str()).unwrap_or_default();
        let (node, pods) = &self.briefing.nodes[id];
        let cordon = self.request(Method::PATCH, &format!("/api/v1/nodes/{node}"));
        let cordon = cordon.header("content-type", "application/merge-patch+json");
        insist(&self.cordons, cordon.body(r#"{"spec": {"unschedulable": true}}"#)).await?;
        let mut evictions = pods.iter().map(|pod| {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
            insist(&self.evictions, self.request(Method::POST, &format!("{PODS}/{pod}/eviction")).json(&eviction))
        });
        // The first goes alone, so that it does not share the API server with the rest.
        try_join_all(evictions.next()).await?;
        try_join_all(evictions).await?;
        self.left[node].subscribe().wait_for(|left| *left == 0).await?;
        if let Some((hook, group)) = text("LifecycleHookName").zip(text("AutoScalingGroupName")) {
            let complete = self.scaling.complete_lifecycle_action().instance_id(id).lifecycle_action_result("CONTINUE");
            complete.lifecycle_hook_name(hook).auto_scaling_group_name(group).send().await?;
        }
        Ok(())
    }
}

/// Sends a request until it is accepted, with `kubectl drain`'s pause after a 429.
async fn insist(turns: &Semaphore, request: reqwest::RequestBuilder) -> anyhow::Result<()> {
    loop {
        let turn = turns.acquire().await?;
        let response = request.try_clone().expect("a plain body").send().await?;
        if response.status() != 429 {
            response.error_for_status()?.bytes().await?;
            return Ok(());
        }
        drop(turn);
        sleep(secs(5)).await;
    }
}
