//! Pods, and the workloads, budgets and volumes around them.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::kubelet::{PLAY_ANNOTATION, Play, status_patch};
use super::{Cluster, Node, has_condition, merge};

/// Describes a bare pod, or the template of a workload of the same name. It is labelled `app=NAME`.
#[derive(Clone, Debug)]
pub struct Pod {
    object: Value,
    play: Play,
}

impl Pod {
    /// A pod in `default` that the scheduler will place, with the usual 30 s of grace.
    pub fn new(name: &str) -> Self {
        let object = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
            "spec": {"containers": [{"name": "main", "image": "app"}]},
        });
        Self { object, play: Play::default() }
    }

    /// Changes anything about the Pod object, as a JSON merge patch.
    pub fn with(mut self, patch: Value) -> Self {
        merge(&mut self.object, patch);
        self
    }

    /// Binds it to a node, past the scheduler. A workload's replacements come back there: see [`Self::prefers`].
    pub fn on(self, node: &Node) -> Self {
        self.with(json!({"spec": {"nodeName": node.name}}))
    }

    /// Has the scheduler put it on this node while that is schedulable, and elsewhere afterwards.
    pub fn prefers(self, node: &Node) -> Self {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]});
        let wish = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
        self.with(json!({"spec": {"affinity": {"nodeAffinity": wish}}}))
    }

    /// Puts it in a namespace, which must exist.
    pub fn namespace(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    /// Adds or replaces a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Names a controller that does not run, such as an operator's object. The test has to make any successor.
    pub fn controlled_by(self, api_version: &str, kind: &str, name: &str) -> Self {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
        self.with(json!({"metadata": {"ownerReferences": [owner]}}))
    }

    /// Adds an annotation.
    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Sets `terminationGracePeriodSeconds`.
    pub fn grace(self, seconds: u64) -> Self {
        self.with(json!({"spec": {"terminationGracePeriodSeconds": seconds}}))
    }

    /// Gives it the priority class `system-cluster-critical`.
    pub fn critical(self) -> Self {
        self.with(json!({"spec": {"priorityClassName": "system-cluster-critical"}}))
    }

    /// Tolerates every taint, the cordon's included.
    pub fn tolerates_everything(self) -> Self {
        self.with(json!({"spec": {"tolerations": [{"operator": "Exists"}]}}))
    }

    /// Adds a finalizer that nothing removes.
    pub fn stuck(self) -> Self {
        self.with(json!({"metadata": {"finalizers": ["example.com/stuck"]}}))
    }

    /// Mounts the claim made by [`Cluster::volume`].
    pub fn volume(self, claim: &str) -> Self {
        self.with(json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}}))
    }

    /// Takes this long to start.
    pub fn starts_after(mut self, time: Duration) -> Self {
        self.play.starts_after = time;
        self
    }

    /// Takes this long to stop, or its grace if that is shorter.
    pub fn stops_after(mut self, time: Duration) -> Self {
        self.play.stops_after = time;
        self
    }

    /// Never stops until the test calls [`Cluster::remove_pod`], or an hour of grace has passed.
    pub fn lingers(self) -> Self {
        self.grace(3600).stops_after(Duration::from_secs(3600))
    }

    /// Runs without becoming Ready.
    pub fn never_ready(mut self) -> Self {
        self.play.never_ready = true;
        self
    }

    /// Exits by itself with `code`.
    pub fn exits(mut self, after: Duration, code: i32) -> Self {
        self.play.exits = Some((after, code));
        self
    }

    /// The Pod object.
    pub fn object(&self) -> Value {
        self.clone().annotation(PLAY_ANNOTATION, &json!(self.play).to_string()).object
    }

    /// A workload with this pod as its template.
    fn workload(&self, api_version: &str, kind: &str, spec: Value) -> Value {
        let mut pod = self.object();
        let metadata = json!({"name": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"]});
        merge(&mut pod["metadata"], json!({"name": null, "namespace": null}));
        let mut workload = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": {
            "selector": {"matchLabels": {"app": pod["metadata"]["labels"]["app"]}},
            "template": {"metadata": pod["metadata"], "spec": pod["spec"]},
        }});
        merge(&mut workload["spec"], spec);
        workload
    }
}

impl Cluster {
    /// Creates an object, and waits until it passes `test`.
    async fn settle(&self, object: Value, test: impl Fn(&Value) -> bool) -> Value {
        let name = format!("{}/{}", super::api::collection(&object), object["metadata"]["name"].as_str().unwrap());
        self.create(object).await;
        self.until(&name, test).await
    }

    /// Creates a bare pod and waits until it has started. To not wait, `create(pod.object())`.
    pub async fn pod(&self, pod: Pod) -> Value {
        self.settle(pod.object(), |pod| pod["status"]["phase"] != "Pending").await
    }

    /// Creates many bare pods, and waits until they have started.
    pub async fn pods(&self, pods: impl IntoIterator<Item = Pod>) {
        let creations = stream::iter(pods).map(|pod| self.create(pod.object())).buffer_unordered(super::CREATORS);
        let uids: std::collections::HashSet<_> = creations.map(|mut pod| pod["metadata"]["uid"].take()).collect().await;
        crate::within(crate::PATIENCE * 5, "the pods start", || async {
            let pending = self.list("*:pods?fieldSelector=status.phase=Pending").await;
            !pending.iter().any(|pod| uids.contains(&pod["metadata"]["uid"]))
        })
        .await;
    }

    /// Creates a Deployment, and waits until its pods are Ready (or exist, if they never will be).
    pub async fn deployment(&self, template: Pod, replicas: u32) -> Value {
        self.replicated("Deployment", template, replicas, json!({})).await
    }

    /// Creates a StatefulSet, and waits likewise. Its pods are `NAME-0` and so on.
    pub async fn stateful_set(&self, template: Pod, replicas: u32) -> Value {
        self.replicated("StatefulSet", template, replicas, json!({"podManagementPolicy": "Parallel"})).await
    }

    async fn replicated(&self, kind: &str, template: Pod, replicas: u32, mut spec: Value) -> Value {
        spec["replicas"] = replicas.into();
        let count = if template.play.never_ready { "replicas" } else { "readyReplicas" };
        let done = |set: &Value| set["status"][count].as_u64().unwrap_or(0) == u64::from(replicas);
        self.settle(template.workload("apps/v1", kind, spec), done).await
    }

    /// Creates a DaemonSet, and waits until it is Ready on the nodes that there are, of which it needs one.
    pub async fn daemon_set(&self, template: Pod) -> Value {
        self.settle(template.workload("apps/v1", "DaemonSet", json!({})), |set| {
            set["status"]["numberReady"] != 0 && set["status"]["numberReady"] == set["status"]["desiredNumberScheduled"]
        })
        .await
    }

    /// Creates a Job, and waits until its pod has started. That runs until it [`Pod::exits`] or [`Self::finish_pod`].
    pub async fn job(&self, template: Pod) -> Value {
        let spec = json!({"selector": null, "backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never"}}});
        self.settle(template.workload("batch/v1", "Job", spec), |job| {
            job["status"]["ready"] == 1 || has_condition(job, "Complete") || has_condition(job, "Failed")
        })
        .await
    }

    /// Creates a PodDisruptionBudget over the pods labelled `app=APP` in `default`, and waits until it is in force.
    pub async fn budget(&self, name: &str, app: &str, min_available: u32) -> Value {
        let budget = json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name},
            "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
        });
        self.settle(budget, |budget| budget["status"]["observedGeneration"] == 1).await
    }

    /// Creates a bound claim in `default`, its volume, and its attachment to `node`, all called `name`.
    /// It stays attached until the test deletes `volumeattachments/NAME`.
    pub async fn volume(&self, name: &str, node: &Node) {
        let driver = "ebs.csi.aws.com";
        self.bind(name, json!({"csi": {"driver": driver, "volumeHandle": name}})).await;
        let spec = json!({"attacher": driver, "nodeName": node.name, "source": {"persistentVolumeName": name}});
        let (api_version, metadata) = ("storage.k8s.io/v1", json!({"name": name}));
        self.create(json!({"apiVersion": api_version, "kind": "VolumeAttachment", "metadata": metadata, "spec": spec}))
            .await;
        self.patch(&format!("volumeattachments/{name}/status"), json!({"status": {"attached": true}})).await;
    }

    /// Creates a bound claim in `default` and its volume, both called `name`, which only nodes with this label can reach.
    /// By `kubernetes.io/hostname` it is a local volume, and otherwise one of EBS.
    pub async fn volume_at(&self, name: &str, key: &str, value: &str) {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
        let mut volume = match key {
            "kubernetes.io/hostname" => json!({"local": {"path": "/mnt/disk"}}),
            _ => json!({"csi": {"driver": "ebs.csi.aws.com", "volumeHandle": name}}),
        };
        volume["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [term]}});
        self.bind(name, volume).await;
    }

    /// Creates a volume with this spec, and its bound claim.
    async fn bind(&self, name: &str, mut volume: Value) {
        let (size, modes) = (json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
        let reference = json!({"namespace": "default", "name": name});
        merge(&mut volume, json!({"capacity": size, "accessModes": modes, "claimRef": reference}));
        let metadata = json!({"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        let claim = json!({"volumeName": name, "accessModes": modes, "resources": {"requests": size}});
        for (kind, spec) in [("PersistentVolume", volume), ("PersistentVolumeClaim", claim)] {
            self.create(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})).await;
            self.patch(&format!("{}s/{name}/status", kind.to_lowercase()), json!({"status": {"phase": "Bound"}})).await;
        }
    }

    /// Sets how pods of an image behave when they were not made from a [`Pod`], such as those of the daemon's Jobs.
    /// Without this, a Job's pod succeeds at once.
    pub fn play_image(&self, image: &str, play: Play) {
        self.kubelet.images.lock().insert(image.into(), play);
    }

    /// Makes a running pod (`pods/web`) exit with `code` now.
    pub async fn finish_pod(&self, pod: &str, code: i32) {
        self.patch(&format!("{pod}/status"), status_patch(&self.get(pod).await, false, Some(code))).await;
    }

    /// Waits until a pod (`pods/web`) runs, and then has its readiness probe pass or fail.
    pub async fn set_pod_ready(&self, pod: &str, ready: bool) {
        let running = self.until(pod, |it| it["status"]["phase"] == "Running").await;
        self.patch(&format!("{pod}/status"), status_patch(&running, ready, None)).await;
    }

    /// Removes a pod (`pods/web`) now, as its kubelet does when it has stopped.
    pub async fn remove_pod(&self, pod: &str) {
        self.delete(&format!("{pod}?gracePeriodSeconds=0")).await;
    }

    /// The pods on a node, in all namespaces.
    pub async fn pods_on(&self, node: &Node) -> Vec<Value> {
        self.list(&format!("*:pods?fieldSelector=spec.nodeName={}", node.name)).await
    }
}
