//! The Kubernetes API as plain JSON.

use reqwest::Method;
use serde_json::{Value, json};

use super::servers::KEYS;
use crate::{PATIENCE, eventually, http_client};

/// For each API prefix: its namespaced resources, then its cluster-scoped ones.
const RESOURCES: &[(&str, &str, &str)] = &[
    (
        "api/v1",
        "pods events configmaps secrets services serviceaccounts persistentvolumeclaims resourcequotas",
        "nodes namespaces persistentvolumes",
    ),
    ("apis/apps/v1", "deployments replicasets daemonsets statefulsets", ""),
    ("apis/batch/v1", "jobs", ""),
    ("apis/autoscaling/v2", "horizontalpodautoscalers", ""),
    ("apis/discovery.k8s.io/v1", "endpointslices", ""),
    ("apis/networking.k8s.io/v1", "networkpolicies", ""),
    ("apis/policy/v1", "poddisruptionbudgets", ""),
    ("apis/coordination.k8s.io/v1", "leases", ""),
    ("apis/storage.k8s.io/v1", "", "volumeattachments"),
    ("apis/scheduling.k8s.io/v1", "", "priorityclasses"),
    ("apis/rbac.authorization.k8s.io/v1", "roles rolebindings", "clusterroles clusterrolebindings"),
    ("apis/apiextensions.k8s.io/v1", "", "customresourcedefinitions"),
    (
        "apis/admissionregistration.k8s.io/v1",
        "",
        "validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations",
    ),
    ("apis/ebbtide.dev/v1", "", "drains"),
];

/// A client of the API server. Objects are named `nodes/a`, `pods/web` (in `default`), `kube-system:pods/dns`,
/// `*:events` (all namespaces), `pods?labelSelector=app=web`, `pods/web/eviction`, or by a full path.
#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    url: String,
    token: String,
}

fn path(name: &str) -> String {
    if name.starts_with('/') {
        return name.into();
    }
    let (namespace, rest) =
        name.split_once(':').filter(|(head, _)| !head.contains(['/', '?'])).unwrap_or(("default", name));
    let resource = rest.split(['/', '?']).next().unwrap_or_default();
    let lists = |list: &str| list.split(' ').any(|known| known == resource);
    match RESOURCES.iter().find(|(_, namespaced, global)| lists(namespaced) || lists(global)) {
        Some((prefix, namespaced, _)) if lists(namespaced) && namespace != "*" => {
            format!("/{prefix}/namespaces/{namespace}/{rest}")
        }
        Some((prefix, ..)) => format!("/{prefix}/{rest}"),
        None => panic!("unknown resource `{resource}`: give its full path"),
    }
}

/// The collection that an object belongs in, such as `default:pods`.
pub(super) fn collection(object: &Value) -> String {
    let kind = object["kind"].as_str().expect("an object with a kind").to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    format!("{}:{plural}", object["metadata"]["namespace"].as_str().unwrap_or("default"))
}

impl Api {
    pub(super) fn new(url: &str, token: &str) -> Self {
        Self { http: http_client(Some(&KEYS.certificate)), url: url.into(), token: token.into() }
    }

    /// A client with another identity.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    pub(super) fn request(&self, method: Method, name: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{}", self.url, path(name))).bearer_auth(&self.token)
    }

    /// Any request, returning status and body without judging them. The status is 0 if the server was not reached.
    /// A `PATCH` is a JSON merge patch, and a null body is left out.
    pub async fn call(&self, method: &str, name: &str, body: &Value) -> (u16, Value) {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let mut request = self.request(method.parse().expect("an HTTP method"), name).timeout(PATIENCE);
        if !body.is_null() {
            request = request.header("content-type", kind).body(body.to_string());
        }
        let reply = async {
            let response = request.send().await?;
            reqwest::Result::Ok((response.status().as_u16(), response.text().await?))
        };
        let (status, text) = reply.await.unwrap_or_else(|error| (0, format!("{error:?}")));
        (status, serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    pub(super) async fn must(&self, method: &str, name: &str, body: &Value) -> Value {
        let (status, reply) = self.call(method, name, body).await;
        assert!((200..300).contains(&status), "{method} {name} gave {status}: {reply}");
        reply
    }

    /// An object that must exist.
    pub async fn get(&self, name: &str) -> Value {
        self.must("GET", name, &Value::Null).await
    }

    /// An object, or `None` if the server says that there is none.
    pub async fn find(&self, name: &str) -> Option<Value> {
        match self.call("GET", name, &Value::Null).await {
            (200, object) => Some(object),
            (404, _) => None,
            (status, reply) => panic!("GET {name} gave {status}: {reply}"),
        }
    }

    /// The objects of a collection.
    pub async fn list(&self, name: &str) -> Vec<Value> {
        serde_json::from_value(self.get(name).await["items"].take()).unwrap_or_default()
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, name: &str, patch: Value) -> Value {
        self.must("PATCH", name, &patch).await
    }

    /// Starts an ordinary deletion.
    pub async fn delete(&self, name: &str) {
        self.must("DELETE", name, &Value::Null).await;
    }

    /// Asks to evict a pod (`pods/web`), and returns the status: 201, or 429 if a budget forbids it.
    pub async fn evict(&self, pod: &str) -> u16 {
        let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.rsplit('/').next()}});
        self.call("POST", &format!("{pod}/eviction"), &body).await.0
    }

    /// Waits until an object exists and passes `test`, and returns it.
    pub async fn until(&self, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{name} reaches the expected state"), || async {
            let (status, mut object) = self.call("GET", name, &Value::Null).await;
            if status == 200 && test(&object) {
                return Ok(object);
            }
            object.pointer_mut("/metadata/managedFields").map(Value::take);
            Err(anyhow::Error::msg(object))
        })
        .await
    }

    /// Waits until there is no such object.
    pub async fn gone(&self, name: &str) {
        eventually(&format!("{name} is gone"), || async { self.call("GET", name, &Value::Null).await.0 == 404 }).await;
    }
}

/// Whether an object's `status.conditions` has this one as `True`.
pub fn has_condition(object: &Value, kind: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
}

/// The string at a JSON pointer, or an empty one.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// Applies a JSON merge patch in place.
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in patch {
        if value.is_null() {
            target.as_object_mut().and_then(|fields| fields.remove(&key));
        } else {
            merge(&mut target[key], value);
        }
    }
}
