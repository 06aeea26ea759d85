//! One Deployment, ReplicaSet or StatefulSet, with its pods on all nodes.

use std::sync::Arc;

use ebbtide_core::drain::{Lookup, Member, Workload};
use ebbtide_sdk::{Controller, Duration};
use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::Selector;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;

use super::api::Api;
use super::cache::{Cache, Change, Scope};
use super::object::{Object, escaped};
use super::on_demand::{LANE, Wakers, Watched};
use super::{pods, relabel};
use crate::clock::from_timestamp;

/// Kubernetes' default for a rolling update's `maxUnavailable` and `maxSurge`, in percent.
const USUAL_SHARE: u32 = 25;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    replicas: u32,
    min_ready_seconds: u32,
    selector: LabelSelector,
    template: Object,
    /// Only a Deployment has one.
    strategy: Strategy,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    rolling_update: Option<RollingUpdate>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_unavailable: Option<IntOrString>,
    max_surge: Option<IntOrString>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: String,
    status: String,
    reason: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<PodCondition>,
}

/// A count, or a share of `replicas` in hundredths of a pod.
fn hundredths(value: Option<&IntOrString>, replicas: u32) -> u32 {
    match value {
        Some(IntOrString::Int(count)) => count.unsigned_abs().saturating_mul(100),
        Some(IntOrString::String(share)) => replicas.saturating_mul(share.trim_end_matches('%').parse().unwrap_or(0)),
        None => replicas.saturating_mul(USUAL_SHARE),
    }
}

impl Spec {
    /// The workload of this kind, without its pods.
    pub fn describe(&self, kind: &str) -> Workload {
        let (rolling, selector) = (self.strategy.rolling_update.as_ref(), &self.selector);
        let max_surge = rolling.map_or(0, |it| hundredths(it.max_surge.as_ref(), self.replicas).div_ceil(100));
        let max_unavailable = hundredths(rolling.and_then(|it| it.max_unavailable.as_ref()), self.replicas) / 100;
        let by_expression = selector.match_expressions.iter().flatten().map(|expression| &expression.key);
        Workload {
            origin: Default::default(),
            wanted: self.replicas,
            max_unavailable: if kind == "StatefulSet" { 1 } else { max_unavailable },
            max_surge,
            min_ready: Duration::seconds(self.min_ready_seconds.into()),
            selector_keys: selector
                .match_labels
                .iter()
                .flat_map(|it| it.keys())
                .chain(by_expression)
                .cloned()
                .collect(),
            labels: self.template.metadata.labels.clone(),
            members: Default::default(),
        }
    }
}

impl PodStatus {
    fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }

    fn is_unschedulable(&self) -> bool {
        self.condition("PodScheduled").is_some_and(|scheduled| scheduled.reason == "Unschedulable")
    }

    fn trouble(&self) -> String {
        let waiting = self.container_statuses.iter().find_map(|container| container.state.waiting.as_ref());
        match waiting {
            _ if self.is_unschedulable() => "is Pending: no node has room".into(),
            Some(waiting) => format!("is not Ready: {}", waiting.reason),
            _ if self.phase == "Pending" => "is Pending".into(),
            _ => "is not Ready yet".into(),
        }
    }
}

/// The pod's UID and state, if it belongs to this controller and is not ending.
fn member(
    owner: &Controller,
    Object { mut metadata, spec, status }: Object<PodSpec, PodStatus>,
) -> Option<(String, Member)> {
    relabel::show_as_before(&mut metadata);
    let ending = metadata.deletion_timestamp.is_some() || matches!(status.phase.as_str(), "Succeeded" | "Failed");
    if ending || pods::controller(&metadata).as_ref() != Some(owner) {
        return None;
    }
    let ready = status.condition("Ready").filter(|condition| condition.status == "True");
    let member = Member {
        name: metadata.name,
        node: spec.node_name,
        created: metadata.creation_timestamp.map(from_timestamp).unwrap_or_default(),
        ready_since: ready.map(|ready| ready.last_transition_time.map(from_timestamp).unwrap_or_default()),
        trouble: if ready.is_some() { String::new() } else { status.trouble() },
        unschedulable: status.is_unschedulable(),
    };
    Some((metadata.uid, member))
}

/// A workload, by `NAMESPACE/KIND/NAME`.
pub struct WatchedWorkload {
    namespace: String,
    owner: Controller,
    /// It without its pods, and its selector. `None` while it is being deleted.
    object: Cache<Option<(Workload, String)>>,
    pods: Cache<Option<(String, Member)>>,
    /// The selector that its pods are to be watched by.
    selector: watch::Sender<Option<String>>,
    whole: Arc<Mutex<Arc<Workload>>>,
}

impl Watched for WatchedWorkload {
    fn new(key: &str, changed: Wakers) -> Self {
        let mut parts = key.splitn(3, '/').map(String::from);
        let [namespace, kind, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let (whole, selector) = (Arc::<Mutex<Arc<Workload>>>::default(), watch::Sender::new(None));
        let (shared, selecting, wakers) = (whole.clone(), selector.clone(), changed.clone());
        let object = Cache::new(move |change: Change<Option<(Workload, String)>>| {
            if let Change::Item { new, .. } = change {
                let (described, selector) = new.cloned().flatten().unzip();
                let mut whole = shared.lock();
                let whole = Arc::make_mut(&mut whole);
                *whole = Workload { members: std::mem::take(&mut whole.members), ..described.unwrap_or_default() };
                selecting.send_if_modified(|old| std::mem::replace(old, selector) != *old);
            }
            wakers.wake();
        });
        let shared = whole.clone();
        let pods = Cache::new(move |change: Change<Option<(String, Member)>>| {
            if let Change::Item { old, new } = change {
                let mut whole = shared.lock();
                let members = &mut Arc::make_mut(&mut whole).members;
                if let Some(Some((uid, _))) = old {
                    members.remove(uid);
                }
                members.extend(new.cloned().flatten());
            }
            changed.wake();
        });
        Self { namespace, owner: Controller { kind, name }, object, pods, selector, whole }
    }

    fn follow<'a>(&'a self, api: &'a Api) -> BoxFuture<'a, ()> {
        let (namespace, Controller { kind, name }) = (escaped(&self.namespace).to_string(), &self.owner);
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{}s", kind.to_lowercase());
        let scope = Scope { path, field_selector: format!("metadata.name={name}"), cached: true, lane: LANE };
        let object = self.object.follow_calmly(api, scope, move |Object { metadata, spec, .. }: Object<Spec>| {
            let selector =
                Selector::try_from(spec.selector.clone()).ok().filter(|_| metadata.deletion_timestamp.is_none());
            Some((spec.describe(kind), selector?.to_string()))
        });
        let pods = async move {
            let mut selectors = self.selector.subscribe();
            loop {
                let selector = selectors.borrow_and_update().clone();
                let watch = async {
                    let Some(selector) = selector else { return std::future::pending().await };
                    let path = format!("/api/v1/namespaces/{namespace}/pods?labelSelector={}", escaped(&selector));
                    let scope = Scope { path, field_selector: String::new(), cached: true, lane: LANE };
                    self.pods.follow_calmly(api, scope, |pod| member(&self.owner, pod)).await;
                };
                tokio::select! {
                    () = watch => {}
                    _ = selectors.changed() => self.pods.set_state(super::cache::State::NotListed),
                }
            }
        };
        futures::future::join(object, pods).map(|((), ())| ()).boxed()
    }
}

impl WatchedWorkload {
    pub fn get(&self) -> Lookup<Option<Arc<Workload>>> {
        match self.object.look_up(|| self.selector.borrow().is_some()) {
            Lookup::Loaded(true) => self.pods.look_up(|| Some(self.whole.lock().clone())),
            Lookup::Loaded(false) => Lookup::Loaded(None),
            Lookup::Loading => Lookup::Loading,
            Lookup::Denied => Lookup::Denied,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_strategy_is_resolved_as_its_controller_rounds_it() {
        let rolling = |unavailable: Value, surge: Value| json!({"rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": surge}});
        for (kind, replicas, strategy, expected) in [
            ("Deployment", 3, rolling("25%".into(), "25%".into()), (0, 1)),
            ("Deployment", 10, rolling("25%".into(), "25%".into()), (2, 3)),
            ("Deployment", 10, rolling(4.into(), 0.into()), (4, 0)),
            ("Deployment", 8, json!({"type": "Recreate"}), (2, 0)),
            ("ReplicaSet", 8, json!({}), (2, 0)),
            ("StatefulSet", 8, json!({}), (1, 0)),
        ] {
            let spec: Spec = serde_json::from_value(json!({"replicas": replicas, "strategy": strategy})).unwrap();
            let workload = spec.describe(kind);
            assert_eq!((workload.max_unavailable, workload.max_surge), expected, "{kind} {replicas} {strategy}");
        }
    }
}
