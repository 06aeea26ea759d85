//! Nodes and pods of the size that a real cluster's have.

use ebbtide_tests::*;

fn digest() -> String {
    format!("sha256:{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..))
}

/// About 15 KB of JSON: a managed node group's labels, and the 50 images that a kubelet reports.
pub fn node() -> Node {
    let instance = Instance::new().tag("Name", "workers").tag("eks:cluster-name", CLUSTER).tag("team", "platform");
    let instance =
        instance.tag("eks:nodegroup-name", "workers").tag("aws:ec2launchtemplate:id", "lt-0123456789abcdef0");
    let images = (0..50).map(|number| {
        let image = format!("registry.example.com/platform/service-{number}");
        json!({"names": [format!("{image}@{}", digest()), format!("{image}:v1.42.{number}")], "sizeBytes": 91_234_567})
    });
    let (name, drivers) = (instance.dns_name(), json!({"ebs.csi.aws.com": instance.id}).to_string());
    let object = json!({
        "metadata": {
            "labels": {
                "beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/instance-type": "m6i.large",
                "beta.kubernetes.io/os": "linux", "eks.amazonaws.com/capacityType": "SPOT",
                "eks.amazonaws.com/nodegroup": "workers", "eks.amazonaws.com/nodegroup-image": "ami-0123456789abcdef0",
                "eks.amazonaws.com/sourceLaunchTemplateId": "lt-0123456789abcdef0",
                "eks.amazonaws.com/sourceLaunchTemplateVersion": "7",
                "failure-domain.beta.kubernetes.io/region": REGION, "failure-domain.beta.kubernetes.io/zone": instance.zone,
                "k8s.io/cloud-provider-aws": "5f4dcc3b5aa765d61d8327deb882cf99", "kubernetes.io/arch": "amd64",
                "topology.ebs.csi.aws.com/zone": instance.zone, "topology.k8s.aws/zone-id": "use1-az1", "team": "platform",
            },
            "annotations": {
                "alpha.kubernetes.io/provided-node-ip": instance.ip, "csi.volume.kubernetes.io/nodeid": drivers,
                "node.alpha.kubernetes.io/ttl": "60", "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "status": {
            "images": images.collect::<Vec<_>>(),
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "nodeInfo": {
                "architecture": "amd64", "bootID": digest()[7..43], "containerRuntimeVersion": "containerd://2.1.4",
                "kernelVersion": "6.12.40", "kubeletVersion": "v1.34.3", "machineID": digest()[7..39],
                "operatingSystem": "linux", "osImage": "Amazon Linux 2023", "systemUUID": digest()[7..43],
            },
        },
    });
    Node::on(&name, instance).with(object)
}

/// The part of a pod that keeps it from any node that has another of its app.
pub fn apart(app: &str) -> Value {
    let apart = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"});
    json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}})
}

/// A Deployment's pod. Its ReplicaSet need not exist.
pub fn pod(name: &str, number: usize) -> Pod {
    let app = format!("app-{number}");
    template(&app).with(json!({"metadata": {
        "name": name,
        "labels": {"pod-template-hash": "7d9f8b6c5d"},
        "ownerReferences": [{
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-7d9f8b6c5d"),
            "uid": format!("00000000-0000-4000-8000-{number:012}"), "controller": true,
        }],
    }}))
}

/// A workload's template, with the usual labels, annotations, environment and probe.
pub fn template(app: &str) -> Pod {
    let env =
        (0..8).map(|it| json!({"name": format!("SERVICE_{it}_URL"), "value": format!("http://service-{it}:8080")}));
    Pod::new(app).with(json!({
        "metadata": {
            "labels": {
                "app": app, "app.kubernetes.io/name": app, "app.kubernetes.io/instance": format!("{app}-prod"),
                "app.kubernetes.io/version": "1.42.0", "app.kubernetes.io/managed-by": "Helm",
            },
            "annotations": {"checksum/config": digest(), "prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
        },
        "spec": {"containers": [{
            "name": "main", "image": format!("registry.example.com/platform/{app}:v1.42.0"),
            "env": env.collect::<Vec<_>>(), "ports": [{"name": "http", "containerPort": 8080}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
        }]},
    }))
}
