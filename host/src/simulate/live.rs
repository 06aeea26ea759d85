//! A scenario from a live cluster. It only reads.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use ebbtide_sdk::{Duration, Node, NoticeKind, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::scenario::{NodeSpec, NoticeSpec, PodSpec, Scenario};
use crate::clock;
use crate::cluster::api::{Api, Lane, tolerating};
use crate::cluster::nodes::{CachedNode, NodeObject};
use crate::cluster::object::{List, Object, escaped};
use crate::cluster::{pods, workloads};
use crate::text::{brief, nearest};

/// How long a volume is taken to need to detach, which no object tells.
const DETACH: Duration = Duration::seconds(10);

/// This Node, by name or instance id, as it is now, with a notice of this kind.
pub async fn scenario(client: kube::Client, wanted: &str, kind: NoticeKind) -> anyhow::Result<Scenario> {
    let api = Api::new(client, || false);
    let nodes: List<NodeObject> = api.get(Lane::Background, "/api/v1/nodes").await.context("cannot list nodes")?;
    let members: Vec<CachedNode> = nodes.items.into_iter().flatten().map(|node| CachedNode::new(node, None)).collect();
    let is_wanted = |it: &&CachedNode| it.node.name == wanted || it.instance_id.as_deref() == Some(wanted);
    let Some(CachedNode { node, .. }) = members.iter().find(is_wanted) else {
        let meant = nearest(wanted, members.iter().map(|member| member.node.name.as_str()));
        bail!(
            "there is no node {}{}",
            brief(wanted, 300),
            meant.map_or(String::new(), |it| format!("; did you mean {it}?"))
        );
    };
    let pods = pods::list(&api, Lane::Background, &node.name).await.context("cannot list pods")?;
    let budgets: List<PodDisruptionBudget> =
        api.get(Lane::Background, "/apis/policy/v1/poddisruptionbudgets").await.context("cannot list budgets")?;
    let budgets = budgets.items.unwrap_or_default();
    let mut pods: Vec<PodSpec> =
        pods.into_iter().filter(|pod| !pod.finished).map(|pod| describe_pod(pod, &budgets)).collect();
    describe_workloads(&api, &mut pods).await?;
    Ok(Scenario {
        start: clock::now(),
        other_nodes: members.len() as u32 - 1,
        node: vec![describe_node(node.clone())],
        notice: vec![NoticeSpec { kind, ..NoticeSpec::default() }],
        pod: pods,
        ..Scenario::default()
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    ready_replicas: usize,
}

/// Gives the pods their workloads' strategies, and the first of each the Ready pods on other nodes.
async fn describe_workloads(api: &Api, pods: &mut [PodSpec]) -> anyhow::Result<()> {
    for key in BTreeSet::from_iter(pods.iter().filter_map(PodSpec::workload)) {
        let mut members = Vec::from_iter(pods.iter_mut().filter(|pod| pod.workload().as_ref() == Some(&key)));
        let first = members[0].clone();
        let (namespace, name, kind) = (escaped(&first.namespace), escaped(first.owner()), &first.kind);
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{}s/{name}", kind.to_lowercase());
        let found = api.get::<Object<workloads::Spec, WorkloadStatus>>(Lane::Background, &path).await;
        let Some(found) = tolerating(&[403, 404], found).with_context(|| format!("cannot read {key}"))? else {
            continue;
        };
        let workload = found.spec.describe(kind);
        members[0].elsewhere = found.status.ready_replicas.saturating_sub(members.len()).try_into().unwrap_or(u16::MAX);
        for pod in members {
            (pod.max_unavailable, pod.max_surge) = (Some(workload.max_unavailable), Some(workload.max_surge));
        }
    }
    Ok(())
}

fn describe_node(node: Node) -> NodeSpec {
    let usual = NodeSpec::default();
    let zone = node.zone().map_or_else(|| usual.zone.clone(), String::from);
    let Node { name, labels, annotations, cordoned, .. } = node;
    NodeSpec { name, zone, labels, annotations, cordoned, ..usual }
}

fn describe_pod(pod: Pod, budgets: &[PodDisruptionBudget]) -> PodSpec {
    let selects = |budget: &&PodDisruptionBudget| {
        let selector = budget.spec.as_ref().and_then(|spec| Selector::try_from(spec.selector.clone()?).ok());
        budget.metadata.namespace.as_ref() == Some(&pod.namespace) && selector.is_some_and(|it| it.matches(&pod.labels))
    };
    let selecting: Vec<_> = budgets.iter().filter(selects).collect();
    let budget = match selecting[..] {
        [] => None,
        [budget] => Some(serde_json::json!(budget.status)["disruptionsAllowed"].as_u64().unwrap_or(0)),
        // The API server evicts no pod that has two.
        _ => Some(0),
    };
    let names: Vec<String> = selecting.iter().map(|budget| budget.name_any()).collect();
    let (kind, owner) = match pod.controller {
        _ if pod.mirror => ("Static".into(), None),
        Some(controller) => (controller.kind, Some(controller.name)),
        None => ("Pod".into(), None),
    };
    PodSpec {
        name: pod.name,
        namespace: pod.namespace,
        kind,
        owner,
        labels: pod.labels,
        annotations: pod.annotations,
        priority: pod.priority,
        grace: pod.grace,
        stops_in: pod.grace,
        pre_stop: pod.pre_stop,
        budget: budget.map(|allowed| allowed.try_into().unwrap_or(u16::MAX)),
        budget_name: budget.map(|_| names.join("+")),
        detaches_in: (!pod.claims.is_empty()).then_some(DETACH),
        ..PodSpec::default()
    }
}
