//! The labels by which pods are let in or shut out: by NetworkPolicies, and by other projects' kinds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use backon::Retryable;
use ebbtide_core::drain::Lookup;
use ebbtide_sdk::{Map, Pod, Query};
use futures::FutureExt;
use futures::future::{BoxFuture, join, join_all, try_join_all};
use k8s_openapi::api::networking::v1::NetworkPolicySpec;
use parking_lot::Mutex;
use serde_json::Value;

use super::api::{Api, ApiError, Lane, tolerating};
use super::cache::{Cache, Scope};
use super::lookups::{Whole, locate};
use super::object::Object;
use super::on_demand::{Wakers, Watched};
use crate::retry;

const PATH: &str = "/apis/networking.k8s.io/v1/networkpolicies";
const OWN_KIND: &str = "a NetworkPolicy";
/// Other projects' kinds that decide a pod's traffic by its labels, by API group. The chart's role names them too.
const FOREIGN_KINDS: [(&str, &str); 10] = [
    ("cilium.io", "ciliumnetworkpolicies ciliumclusterwidenetworkpolicies ciliumegressgatewaypolicies"),
    ("crd.antrea.io", "networkpolicies clusternetworkpolicies groups clustergroups"),
    ("crd.projectcalico.org", "networkpolicies globalnetworkpolicies"),
    ("extensions.istio.io", "wasmplugins"),
    ("networking.istio.io", "sidecars envoyfilters gateways destinationrules"),
    ("networking.k8s.aws", "clusternetworkpolicies applicationnetworkpolicies"),
    ("policy.linkerd.io", "servers"),
    ("policy.networking.k8s.io", "adminnetworkpolicies baselineadminnetworkpolicies clusternetworkpolicies"),
    ("security.istio.io", "authorizationpolicies peerauthentications requestauthentications"),
    ("vpcresources.k8s.aws", "securitygrouppolicies"),
];
/// A kind that has failed at this many looks in a row, a second apart, while NetworkPolicies could be read, is broken, as when
/// its conversion webhook has gone.
const BROKEN_AFTER: u32 = 10;
/// Between looks at which of them are installed.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);

/// A label that a policy selects on, for its own pods or for their peers.
#[derive(Debug, PartialEq)]
struct Mention {
    /// `None` if it may be about any.
    namespace: Option<String>,
    key: String,
    /// `None` for an expression.
    value: Option<String>,
}

fn mentions(Object { metadata, spec, .. }: Object<NetworkPolicySpec>) -> Vec<Mention> {
    let from = spec.ingress.into_iter().flatten().flat_map(|rule| rule.from);
    let peers = from.chain(spec.egress.into_iter().flatten().flat_map(|rule| rule.to)).flatten();
    let selectors =
        peers.map(|peer| (peer.pod_selector, peer.namespace_selector.is_none())).chain([(spec.pod_selector, true)]);
    let mut mentions = Vec::new();
    for (selector, is_local) in selectors {
        let selector = selector.unwrap_or_default();
        let exact = selector.match_labels.into_iter().flatten().map(|(key, value)| (key, Some(value)));
        let loose = selector.match_expressions.into_iter().flatten().map(|expression| (expression.key, None));
        let namespace = || is_local.then(|| metadata.namespace.clone());
        mentions.extend(exact.chain(loose).map(|(key, value)| Mention { namespace: namespace(), key, value }));
    }
    mentions
}

/// Whatever might be a label anywhere in another project's policy, in whichever namespace. Each has selectors of its own
/// form, such as Cilium's `k8s:app: web` or Calico's `app == "web"`, and to find too many only costs a pod a step.
fn possible_mentions(part: &Value, found: &mut Vec<Mention>) {
    match part {
        Value::String(text) => found.extend(keys_in(text, None)),
        Value::Array(items) => items.iter().for_each(|item| possible_mentions(item, found)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match (name.as_str(), field.as_object()) {
                    ("metadata" | "status" | "description" | "values", _) => {}
                    ("matchLabels" | "labels", Some(labels)) => {
                        found.extend(labels.iter().flat_map(|(key, value)| keys_in(key, value.as_str())));
                    }
                    _ => {
                        found.extend(field.as_str().into_iter().flat_map(|value| keys_in(name, Some(value))));
                        possible_mentions(field, found);
                    }
                }
            }
        }
        _ => {}
    }
}

fn keys_in(text: &str, value: Option<&str>) -> impl Iterator<Item = Mention> {
    let words = text.split(|it: char| !it.is_alphanumeric() && !"./-_".contains(it)).filter(|word| !word.is_empty());
    let keys = words.flat_map(|word| [Some(word), word.strip_prefix("k8s."), word.strip_prefix("any.")]).flatten();
    keys.map(move |key| Mention { namespace: None, key: key.into(), value: value.map(String::from) })
}

impl Mention {
    fn is_about(&self, pod: &Pod) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
            && pod.labels.get(&self.key).is_some_and(|own| self.value.as_ref().is_none_or(|value| value == own))
    }
}

/// The foreign kinds that the API server has, each as `RESOURCE.GROUP` with its path.
pub async fn installed(api: &Api, lane: Lane) -> Result<Vec<(String, String)>, ApiError> {
    let served: Value = api.get(lane, "/apis").await?;
    let is_served = |group: &str| served["groups"].as_array().into_iter().flatten().any(|it| it["name"] == group);
    let groups = FOREIGN_KINDS.into_iter().filter(|(group, _)| is_served(group));
    let kinds = groups.flat_map(|(group, resources)| resources.split(' ').map(move |it| format!("{it}.{group}")));
    let found = try_join_all(Vec::from_iter(kinds).into_iter().map(async |kind| {
        let query = Query { kind, ..Query::default() };
        Ok(tolerating(&[404], locate(api, lane, &query).await)?.map(|scope| (query.kind, scope.path)))
    }));
    found.await.map(|found| found.into_iter().flatten().collect())
}

/// The same as [`NetworkPolicies`], read once.
pub struct ListedPolicies(Vec<(String, Vec<Mention>)>);

impl ListedPolicies {
    pub async fn read(api: &Api) -> Result<Self, ApiError> {
        let mut own = Vec::new();
        Scope::all(PATH).list(api, None, |policy| own.extend(mentions(policy))).await?;
        let mut by_kind = vec![(OWN_KIND.into(), own)];
        for (kind, path) in installed(api, Lane::Background).await? {
            let mut found = Vec::new();
            Scope::all(&path).list(api, None, |object: Value| possible_mentions(&object, &mut found)).await?;
            by_kind.push((kind, found));
        }
        Ok(Self(by_kind))
    }

    /// As [`NetworkPolicies::keys`].
    pub fn keys(&self, pod: &Pod) -> Map {
        let all = self.0.iter().flat_map(|(kind, mentions)| mentions.iter().map(move |it| (it, kind)));
        all.filter(|(it, _)| it.is_about(pod)).map(|(it, kind)| (it.key.clone(), kind.clone())).collect()
    }
}

/// The policies of all namespaces, since one of any can let a pod in by its labels.
pub struct NetworkPolicies {
    own: Cache<Vec<Mention>>,
    /// By kind. `None` until it is known which are installed.
    foreign: Mutex<Option<Arc<[ForeignKind]>>>,
    changed: Wakers,
}

struct ForeignKind {
    /// As `RESOURCE.GROUP`.
    name: String,
    cache: Cache<Vec<Mention>>,
    failures: AtomicU32,
}

fn cache(changed: &Wakers) -> Cache<Vec<Mention>> {
    let changed = changed.clone();
    Cache::new(move |_| changed.wake())
}

fn scope(path: &str) -> Scope {
    Scope { cached: true, lane: Lane::Shared, ..Scope::all(path) }
}

impl Watched for NetworkPolicies {
    fn new(_: &str, changed: Wakers) -> Self {
        Self { own: cache(&changed), foreign: Mutex::default(), changed }
    }

    fn follow<'a>(&'a self, api: &'a Api) -> BoxFuture<'a, ()> {
        let own = self.own.follow_calmly(api, scope(PATH), mentions);
        join(own, self.follow_foreign(api)).map(drop).boxed()
    }
}

impl NetworkPolicies {
    async fn follow_foreign(&self, api: &Api) {
        let discover = || (|| installed(api, Lane::Shared)).retry(retry::up_to(Duration::from_secs(5)));
        while let Ok(kinds) = discover().await {
            let new = |(name, _): &(String, _)| ForeignKind {
                name: name.clone(),
                cache: cache(&self.changed),
                failures: 0.into(),
            };
            let caches: Arc<[_]> = kinds.iter().map(new).collect();
            *self.foreign.lock() = Some(caches.clone());
            self.changed.wake();
            let read = |Whole(_, object)| {
                let mut found = Vec::new();
                possible_mentions(&object, &mut found);
                found
            };
            let watches =
                caches.iter().zip(&kinds).map(|(it, (_, path))| it.cache.follow_calmly(api, scope(path), read));
            let watches = join(join_all(Vec::from_iter(watches)), self.count_failures(&caches));
            let others_are_installed = async {
                while tokio::time::sleep(DISCOVERY_INTERVAL).then(|()| discover()).await.is_ok_and(|now| now == kinds) {
                }
            };
            tokio::select! {
                _ = watches => {}
                () = others_are_installed => {}
            }
        }
    }

    /// It never returns.
    async fn count_failures(&self, kinds: &[ForeignKind]) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            for ForeignKind { cache, failures, .. } in kinds {
                if !cache.has_failed() || !self.own.is_synced() {
                    failures.store(0, Ordering::Relaxed);
                } else if failures.fetch_add(1, Ordering::Relaxed) + 1 == BROKEN_AFTER {
                    self.changed.wake();
                }
            }
        }
    }

    /// The keys of the pod's labels that any of them may select on, each with the kind.
    pub fn keys(&self, pod: &Pod) -> Lookup<Map> {
        let keys_of = |cache: &Cache<Vec<Mention>>, kind: &str| {
            let all = cache.all();
            let about_it = all.iter().flat_map(|it| it.iter()).filter(|it| it.is_about(pod));
            Map::from_iter(about_it.map(|it| (it.key.clone(), kind.into())))
        };
        let (mut keys, Some(foreign)) = (Map::new(), self.foreign.lock().clone()) else { return Lookup::Loading };
        for ForeignKind { name, cache, failures } in foreign.iter() {
            let why = match cache.look_up(|| keys_of(cache, name)) {
                Lookup::Loaded(found) => {
                    keys.extend(found);
                    continue;
                }
                Lookup::Denied => "RBAC does not let ebbtide read".into(),
                Lookup::Loading if failures.load(Ordering::Relaxed) < BROKEN_AFTER => return Lookup::Loading,
                Lookup::Loading => format!("cannot be read: {}", cache.problem().unwrap_or_default()),
            };
            keys.extend(pod.labels.keys().map(|key| (key.clone(), format!("{name}, which {why}"))));
        }
        self.own.look_up(|| keys.into_iter().chain(keys_of(&self.own, OWN_KIND)).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_is_about_a_label_of_its_own_pods_and_of_their_peers_in_any_namespace_that_it_names() {
        let selector = |key: &str| json!({"matchLabels": {key: "yes"}});
        let policy = json!({"metadata": {"namespace": "bank"}, "spec": {
            "podSelector": selector("own"),
            "ingress": [{"from": [{"podSelector": selector("near")}, {"podSelector": selector("far"), "namespaceSelector": {}}]}],
            "egress": [{"to": [{"podSelector": {"matchExpressions": [{"key": "any", "operator": "Exists"}]}}]}],
        }});
        let found = mentions(serde_json::from_value(policy).unwrap());
        let keys = |name: &str, value: &str| {
            let pod =
                ["own", "near", "far", "any"].iter().fold(Pod::named(name), |pod, key| pod.with_label(key, value));
            Vec::from_iter(found.iter().filter(|it| it.is_about(&pod)).map(|it| it.key.as_str()))
        };

        assert_eq!(keys("bank/a", "yes"), ["near", "far", "any", "own"]);
        assert_eq!(keys("bank/a", "no"), ["any"]);
        assert_eq!(keys("shop/a", "yes"), ["far"]);
    }

    #[test]
    fn the_charts_role_may_read_each_foreign_kind() {
        let manifests = include_str!("../../../config/manifests.yaml").replace("\n    resources", ", resources");
        for (group, resources) in FOREIGN_KINDS {
            let rule = format!("apiGroups: [{group}], resources: [{}]", resources.replace(' ', ", "));
            assert!(manifests.contains(&rule), "{rule}");
        }
    }

    #[test]
    fn another_projects_policy_is_about_any_label_that_it_might_name() {
        let pod = Pod::named("shop/web").with_label("app", "web").with_label("example.com/tier", "front");
        for (spec, expected) in [
            (json!({"endpointSelector": {"matchLabels": {"k8s:app": "web"}}}), vec!["app"]),
            (json!([{"ingress": [{"fromEndpoints": [{"matchLabels": {"any.app": "web"}}]}]}]), vec!["app"]),
            (json!({"selector": {"app": "web"}}), vec!["app"]),
            (json!({"workloadSelector": {"labels": {"app": "api", "role": "app"}}}), vec![]),
            (
                json!({"podSelector": {"matchExpressions": [{"key": "app", "values": ["example.com/tier"]}]}}),
                vec!["app"],
            ),
            (json!({"selector": "has(example.com/tier)&&app in {'a'}"}), vec!["example.com/tier", "app"]),
            (json!({"selector": "myapp == 'web'", "description": "for the app"}), vec![]),
        ] {
            let mut found = Vec::new();
            possible_mentions(&json!({"metadata": {"labels": {"app": "web"}}, "spec": spec}), &mut found);
            assert_eq!(
                Vec::from_iter(found.iter().filter(|it| it.is_about(&pod)).map(|it| &it.key)),
                expected,
                "{spec}"
            );
        }
    }
}
