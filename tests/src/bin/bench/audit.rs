//! `ebbtide audit` of a large cluster, node by node and for one zone.
//!
//! An audit only lists, so a loopback server hands it pages that were made beforehand. An API server would take minutes
//! to fill, and would then share the processor with what is measured.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Bytes;
use axum::http::Uri;
use ebbtide_tests::*;

use crate::contender::EBBTIDE;
use crate::fleet;
use crate::results::{Measure, Results};

pub const USUAL: usize = 1_000;
const PODS_PER_NODE: usize = 30;
const DAEMON_SETS: usize = 3;
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
const NAMESPACES: usize = 50;
/// The sizes of the workloads, over and over. The first workload has a pod for every second node instead.
const REPLICAS: [usize; 9] = [1, 2, 3, 3, 4, 6, 6, 12, 30];
/// What the client asks for.
const PAGE: usize = 500;

/// Which nodes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub nodes: usize,
    pub zone: bool,
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Audit of {} nodes, {}", self.nodes, if self.zone { "one zone at once" } else { "each by itself" })
    }
}

/// As JSON, by resource.
#[derive(Default)]
struct Objects(HashMap<&'static str, Vec<String>>);

impl Objects {
    fn add(&mut self, resource: &'static str, object: Value) {
        self.0.entry(resource).or_default().push(object.to_string());
    }

    fn add_pod(&mut self, template: &Pod, name: &str, node: &Node) {
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let patch = json!({"metadata": {"name": name, "uid": name}, "status": status});
        self.add("pods", template.clone().on(node).with(patch).object());
    }

    /// One in seven is a StatefulSet with volumes, two in three have a budget, and every second one has a `preStop`.
    fn add_workload(&mut self, number: usize, places: &[&Node]) {
        let (app, namespace) = (format!("app-{number}"), format!("team-{}", number % NAMESPACES));
        let (metadata, labels) = (json!({"name": app, "namespace": namespace}), json!({"app": app}));
        let (selector, is_stateful) = (json!({"matchLabels": labels}), number % 7 == 6);
        let template = if is_stateful { owned_by("StatefulSet", &app) } else { fleet::pod(&app, number) };
        let mut containers = template.object()["spec"]["containers"].take();
        if number.is_multiple_of(2) {
            containers[0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 20}}});
        }
        let template = template.namespace(&namespace).with(json!({"spec": {"containers": containers}}));
        for (replica, node) in places.iter().enumerate() {
            let name = format!("{app}-{replica}");
            if is_stateful {
                let claim = json!({"namespace": namespace, "name": name});
                let zone =
                    json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [node.instance.zone]});
                let reach = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}});
                let spec = json!({"claimRef": claim, "accessModes": ["ReadWriteOnce"], "nodeAffinity": reach});
                self.add("persistentvolumes", json!({"metadata": {"name": name}, "spec": spec}));
                self.add_pod(&template.clone().volume(&name), &name, node);
            } else {
                self.add_pod(&template, &name, node);
            }
        }
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%", "maxSurge": "25%"}});
        let spec = json!({"replicas": places.len(), "selector": selector, "strategy": strategy, "template": template.object()});
        self.add(if is_stateful { "statefulsets" } else { "deployments" }, json!({"metadata": metadata, "spec": spec}));
        self.add("services", json!({"metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 80}]}}));
        if !(number / REPLICAS.len()).is_multiple_of(3) {
            let allowed = if number.is_multiple_of(101) { 0 } else { places.len().div_ceil(4) };
            let (spec, status) =
                (json!({"maxUnavailable": allowed, "selector": selector}), json!({"disruptionsAllowed": allowed}));
            self.add("poddisruptionbudgets", json!({"metadata": metadata, "spec": spec, "status": status}));
        }
    }

    fn of_cluster(size: usize) -> Self {
        let mut objects = Self::default();
        // With a daemon, the policies and the machine run for every node, which is the harder case.
        let powers = json!({"terminate": false, "protection": {"relabelPods": true, "webhook": true}}).to_string();
        let metadata =
            json!({"name": "ebbtide", "namespace": NAMESPACE, "annotations": {"ebbtide.dev/powers": powers}});
        objects.add("leases", json!({"metadata": metadata, "spec": {"renewTime": "2099-01-01T00:00:00.000000Z"}}));
        let zoned = |number| fleet::node().zone(ZONES[number % ZONES.len()]);
        let nodes = Vec::from_iter((0..size).map(zoned));
        nodes.iter().for_each(|node| objects.add("nodes", node.object()));
        for agent in (0..DAEMON_SETS).map(|number| format!("agent-{number}")) {
            let template = owned_by("DaemonSet", &agent);
            nodes.iter().for_each(|node| objects.add_pod(&template, &format!("{agent}-{}", node.id), node));
        }
        let mut places = Vec::from_iter(nodes.iter().cycle().take(size * (PODS_PER_NODE - DAEMON_SETS)));
        fastrand::Rng::with_seed(1).shuffle(&mut places);
        for (number, replicas) in [size / 2].into_iter().chain(REPLICAS.into_iter().cycle()).enumerate() {
            if places.is_empty() {
                break;
            }
            objects.add_workload(number, &places.split_off(places.len().saturating_sub(replicas)));
        }
        objects
    }

    /// The page that a request asks for. One without a limit gets all.
    fn page(&self, uri: &Uri) -> Bytes {
        let items =
            uri.path().rsplit('/').next().and_then(|resource| self.0.get(resource)).map_or(&[][..], Vec::as_slice);
        let query = uri.query().unwrap_or_default();
        let from = query.split('&').find_map(|it| it.strip_prefix("continue=")?.parse().ok()).unwrap_or(0);
        let to = if query.contains("limit=") { items.len().min(from + PAGE) } else { items.len() };
        let metadata =
            json!({"resourceVersion": "1", "continue": if to < items.len() { to.to_string() } else { String::new() }});
        format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, items[from..to].join(",")).into()
    }
}

fn owned_by(kind: &str, name: &str) -> Pod {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
    fleet::template(name).with(json!({"metadata": {"ownerReferences": [owner]}}))
}

/// The most that it has held so far. `None` once it has ended.
fn peak_megabytes(process: &Process) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kilobytes.trim().parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// Leaves each audit's page in `out`.
pub async fn run(results: &Results, rounds: usize, largest: usize, out: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(out)?;
    for nodes in [largest / 10, largest] {
        let (objects, dir) = (Arc::new(Objects::of_cluster(nodes)), tempfile::tempdir()?);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let kubeconfig = json!({
            "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        });
        std::fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string())?;
        let router = axum::Router::new().fallback(move |uri: Uri| std::future::ready(objects.page(&uri)));
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        for scope in (0..rounds).flat_map(|_| [false, true]).map(|zone| Scope { nodes, zone }) {
            let page = measure(results, scope, dir.path()).await;
            std::fs::write(out.join(format!("audit-{nodes}{}.html", if scope.zone { "-zone" } else { "" })), page)?;
        }
        server.abort();
    }
    Ok(())
}

async fn measure(results: &Results, scope: Scope, dir: &Path) -> String {
    let mut command = command(binary());
    command.current_dir(dir).env_clear().args(["audit", "--kubeconfig", "kubeconfig", "--output", "html"]);
    command.args(scope.zone.then_some(["--zone", ZONES[0]]).into_iter().flatten());
    let (began, mut peak) = (Instant::now(), 0.0);
    let process = Process::start("audit", command, dir);
    while process.is_running() {
        peak = peak_megabytes(&process).unwrap_or(peak);
        tokio::time::sleep(millis(10)).await;
    }
    results.add(EBBTIDE, Measure::AuditTime(scope), began.elapsed().as_secs_f64());
    results.add(EBBTIDE, Measure::AuditMemory(scope), peak);
    let output = process.finished().await;
    assert!(!output.stderr.contains("warning"), "{}", output.stderr);
    output.ok()
}
