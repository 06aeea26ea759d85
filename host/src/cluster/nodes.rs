//! All Nodes: their cache, and patching and deleting them.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ebbtide_core::drain::Seen;
use ebbtide_core::packed::Pool;
use ebbtide_core::record::Mark;
use ebbtide_sdk::{Taint, Time};
use http::Method;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::{Api, ApiError, Lane, tolerating};
use super::cache::{Cache, Change, Scope};
use super::node::{CachedNode, NodeObject, RawTaint};
use super::object::escaped;
use crate::record::NodeRef;

const PATH: &str = "/api/v1/nodes";
/// How long [`Nodes::refresh`] waits for the lists of earlier callers. Two lists of 5,000 Nodes fit into it.
const SHARED_LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// How many deleted Nodes are remembered: more than can go while one reply is on its way.
const RECENTLY_DELETED: usize = 1_024;

/// Creation times are whole seconds.
fn second(time: Time) -> u64 {
    time.unix_millis() / 1_000
}

/// All Nodes, by name, by instance and by age.
pub struct Nodes {
    pub mirror: Cache<CachedNode>,
    names: Arc<Mutex<HashMap<String, Vec<String>>>>,
    /// The second in which each Node was created, and its name.
    by_age: Arc<Mutex<BTreeSet<(u64, String)>>>,
    /// The UIDs of the Nodes that were deleted last, so that a late reply does not bring one back.
    deleted: Arc<Mutex<VecDeque<String>>>,
    /// When the latest list that [`Self::refresh`] completed had begun. It is locked during such a list.
    listed: tokio::sync::Mutex<Option<Instant>>,
    id_label: Option<String>,
    labels: Mutex<Pool>,
    able_to_take_pods: Arc<AtomicU32>,
}

impl Nodes {
    /// `changed` hears of the instance whose Node changed, or of `None` when it may be any.
    pub fn new(id_label: Option<String>, changed: impl Fn(Option<&str>) + Send + Sync + 'static) -> Self {
        let names: Arc<Mutex<HashMap<String, Vec<String>>>> = Arc::default();
        let deleted: Arc<Mutex<VecDeque<String>>> = Arc::default();
        let by_age: Arc<Mutex<BTreeSet<(u64, String)>>> = Arc::default();
        let (index, ages, gone) = (names.clone(), by_age.clone(), deleted.clone());
        let able_to_take_pods: Arc<AtomicU32> = Arc::default();
        let able = able_to_take_pods.clone();
        let cache = Cache::new(move |change: Change<CachedNode>| {
            let Change::Item { old, new } = change else { return changed(None) };
            match [old, new].map(|it| it.is_some_and(|it| it.can_take_pods)) {
                [false, true] => _ = able.fetch_add(1, Ordering::Relaxed),
                [true, false] => _ = able.fetch_sub(1, Ordering::Relaxed),
                _ => {}
            }
            if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
                let mut gone = gone.lock();
                gone.truncate(RECENTLY_DELETED - 1);
                gone.push_front(old.uid.clone());
            }
            let [was, is] = [old, new].map(|it| it.map(|it| (second(it.created), it.name.clone())));
            if was != is {
                let mut ages = ages.lock();
                was.inspect(|was| _ = ages.remove(was));
                ages.extend(is);
            }
            let [old, new] = [old, new].map(|member| member.map(|it| (it.drain_name(), it.name.clone())));
            if old != new {
                let mut index = index.lock();
                if let Some((id, name)) = &old {
                    let left = index.entry(id.clone()).or_default();
                    left.retain(|other| other != name);
                    if left.is_empty() {
                        index.remove(id);
                    }
                }
                if let Some((id, name)) = &new {
                    index.entry(id.clone()).or_insert_with(|| Vec::with_capacity(1)).push(name.clone());
                }
                drop(index);
                old.iter().for_each(|(id, _)| changed(Some(id)));
            }
            changed(Some(new.as_ref().map_or("", |(id, _)| id)));
        });
        Self {
            mirror: cache,
            names,
            by_age,
            deleted,
            listed: None.into(),
            id_label,
            labels: Mutex::default(),
            able_to_take_pods,
        }
    }

    /// How many Nodes can take pods, with those that could until a drain cordoned them.
    pub fn able_to_take_pods(&self) -> u32 {
        self.able_to_take_pods.load(Ordering::Relaxed)
    }

    pub async fn follow(&self, api: &Api) {
        self.mirror.follow(api, Scope::all(PATH), |object| self.convert(object)).await;
    }

    fn convert(&self, object: NodeObject) -> CachedNode {
        let mut node = CachedNode::new(object, self.id_label.as_deref());
        self.labels.lock().share(&mut node.labels);
        node
    }

    /// The instance's Node. Of several, as after a change of host name, it is the one in use.
    pub fn of(&self, instance: &str) -> Seen<Arc<CachedNode>> {
        let names = self.names.lock().get(instance).cloned().unwrap_or_default();
        let members = names.iter().filter_map(|name| self.mirror.get(name));
        let own = members.filter(|member| member.drain_name() == instance);
        match own.max_by_key(|member| (member.created, member.ready)) {
            Some(member) => Seen::Present(member),
            None if self.mirror.is_synced() => Seen::Absent,
            None => Seen::Unknown,
        }
    }

    /// The Nodes that were created in this second or later, oldest first.
    pub fn created_since(&self, time: Time) -> Vec<Arc<CachedNode>> {
        let recent: Vec<_> = self.by_age.lock().range((second(time), String::new())..).cloned().collect();
        recent.iter().filter_map(|(_, name)| self.mirror.get(name)).collect()
    }

    /// Reads from the API server whether the instance has a Node, and which, and updates the cache with the answer.
    ///
    /// A known Node costs one read. Nodes cannot be selected by instance, so to say that there is none takes a list of
    /// all, which the callers that are waiting share.
    pub async fn refresh(&self, api: &Api, lane: Lane, instance: &str) -> Result<Option<Arc<CachedNode>>, ApiError> {
        let asked = Instant::now();
        let names = self.names.lock().get(instance).cloned().unwrap_or_default();
        for name in names {
            let known = self.mirror.get(&name);
            match tolerating(&[404], api.get(lane, &format!("{PATH}/{name}")).await)? {
                Some(found) => self.cache_reply(found),
                // Otherwise the watch has meanwhile brought a later Node of that name.
                None if self.mirror.get(&name) == known => self.mirror.remove(&name),
                None => {}
            }
        }
        if self.of(instance).present().is_none() {
            let listed = tokio::time::timeout(SHARED_LIST_TIMEOUT, self.listed.lock()).await;
            let mut listed = listed.map_err(|_| ApiError::unanswered("the Nodes were not listed in time"))?;
            if *listed < Some(asked) {
                let (began, scope) = (Instant::now(), Scope { lane, ..Scope::all(PATH) });
                scope.list(api, None, |found| self.cache_reply(found)).await?;
                *listed = Some(began);
            }
        }
        Ok(self.of(instance).present())
    }

    /// Reads one Node afresh, and updates the cache with it.
    pub async fn read(&self, api: &Api, lane: Lane, name: &str) -> Result<Option<Arc<CachedNode>>, ApiError> {
        let found = tolerating(&[404], api.get(lane, &format!("{PATH}/{}", escaped(name))).await)?;
        Ok(found.map(|found| self.cache_reply(found)).and_then(|()| self.mirror.get(name)))
    }

    fn cache_reply(&self, found: NodeObject) {
        if !self.deleted.lock().contains(&found.metadata.uid) {
            let (name, version) = (found.metadata.name.clone(), found.metadata.resource_version.clone());
            self.mirror.insert_reply(&name, &version, self.convert(found));
        }
    }

    /// Adds and removes marks in one patch, which fails if the Node has another UID.
    pub async fn mark(
        &self,
        api: &Api,
        lane: Lane,
        node: &NodeRef,
        add: &[Mark],
        remove: &[Mark],
    ) -> Result<(), ApiError> {
        let path = format!("{PATH}/{}", node.name);
        let mut patch = json!({"metadata": {"uid": node.uid}});
        let changes = || remove.iter().map(|mark| (mark, false)).chain(add.iter().map(|mark| (mark, true)));
        for (mark, present) in changes() {
            let value = |text: &str| if present { json!(text) } else { Value::Null };
            match mark {
                Mark::Cordon => patch["spec"]["unschedulable"] = json!(present.then_some(true)),
                Mark::Label(key, text) => patch["metadata"]["labels"][key] = value(text),
                Mark::Annotation(key, text) => patch["metadata"]["annotations"][key] = value(text),
                Mark::Taint(..) => {}
            }
        }
        if changes().any(|(mark, _)| matches!(mark, Mark::Taint(..))) {
            // Taints are one list, so it is replaced whole, and only if nobody else has changed it meanwhile.
            let current: NodeObject = api.get(lane, &path).await?;
            let mut taints = current.spec.taints;
            for (mark, present) in changes() {
                let Mark::Taint(key, Taint { value, effect }) = mark else { continue };
                taints.retain(|taint| taint.key != *key || taint.effect != *effect);
                let taint =
                    RawTaint { key: key.clone(), value: value.clone(), effect: effect.clone(), time_added: None };
                taints.extend(present.then_some(taint));
            }
            patch["spec"]["taints"] = json!(taints);
            patch["metadata"]["resourceVersion"] = json!(current.metadata.resource_version);
        }
        self.cache_reply(api.call(lane, Method::PATCH, &path, &patch).await?);
        Ok(())
    }
}

/// Deletes the Node with this UID, and not a later one of the same name.
pub async fn delete(api: &Api, lane: Lane, node: &NodeRef) -> Result<(), ApiError> {
    let (path, options) = (format!("{PATH}/{}", node.name), json!({"preconditions": {"uid": node.uid}}));
    tolerating(&[404, 409], api.call::<IgnoredAny>(lane, Method::DELETE, &path, &options).await).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::from_timestamp;
    use crate::cluster::node::LEAVING_LABEL;
    use crate::cluster::scheduling::HOSTNAME;

    #[test]
    fn a_cached_node_comes_back_whole_though_its_labels_are_shared() {
        let nodes = Nodes::new(None, |_| {});
        for name in ["a", "b"] {
            let labels = json!({HOSTNAME: name, "team": "shop"});
            let object = json!({
                "metadata": {
                    "name": name, "uid": name, "creationTimestamp": "2026-01-01T00:00:20Z",
                    "labels": labels, "annotations": {"note": "\"é\"\n"},
                },
                "spec": {"unschedulable": true, "taints": [{"key": "new", "effect": "NoSuchEffect"}]},
                "status": {"conditions": [{"type": "Ready", "status": "Unknown"}], "nodeInfo": {"bootID": "boot"}},
            });
            let expected = json!({
                "name": name, "uid": name, "created": "2026-01-01T00:00:20.000Z", "labels": labels,
                "annotations": {"note": "\"é\"\n"}, "taints": {"new": {"value": "", "effect": "NoSuchEffect"}},
                "cordoned": true, "ready": false, "unreachable": true, "bootId": "boot",
            });
            assert_eq!(json!(nodes.convert(serde_json::from_value(object).unwrap()).node()), expected);
        }
    }

    #[test]
    fn recent_nodes_are_found_by_the_second_until_they_are_deleted_or_replaced() {
        let nodes = Nodes::new(None, |_| {});
        let put = |name: &str, second: u8| {
            let metadata = json!({"name": name, "creationTimestamp": format!("2026-01-01T00:00:{second}Z")});
            let object = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            nodes.mirror.insert(name, "1", CachedNode::new(object, None));
        };
        for (name, second) in [("old", 19), ("same", 20), ("gone", 21), ("again", 22), ("again", 23)] {
            put(name, second);
        }
        nodes.mirror.remove("gone");

        let found = nodes.created_since(from_timestamp("2026-01-01T00:00:20.9Z".parse().unwrap()));
        assert_eq!(Vec::from_iter(found.iter().map(|it| &it.name)), ["same", "again"]);
        assert_eq!(nodes.by_age.lock().len(), 3);
    }

    #[test]
    fn only_nodes_that_can_take_pods_are_counted_and_those_that_a_drain_has_closed() {
        let taint = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
        let cases = [
            (json!({}), 1),
            (taint("dedicated"), 1),
            (json!({"spec": {"unschedulable": true}, "metadata": {"labels": {LEAVING_LABEL: "maintenance"}}}), 1),
            (json!({"spec": {"unschedulable": true}}), 0),
            (json!({"status": {"conditions": []}}), 0),
            (json!({"spec": {"providerID": "aws:///us-east-1a/f00/fargate-ip-10-0-0-1"}}), 0),
            (json!({"metadata": {"labels": {"eks.amazonaws.com/compute-type": "fargate"}}}), 0),
            (taint("node-role.kubernetes.io/control-plane"), 0),
        ];
        let nodes = Nodes::new(None, |_| {});
        for (change, count) in cases {
            let mut object = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
            json_patch::merge(&mut object, &change);
            nodes.mirror.insert("node", "1", CachedNode::new(serde_json::from_value(object).unwrap(), None));
            assert_eq!(nodes.able_to_take_pods(), count, "{change}");
        }
    }
}
