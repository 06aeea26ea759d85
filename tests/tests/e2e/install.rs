//! The chart on a real API server, and the daemon under the rights that the chart and `iam-policy` give it.

use std::collections::BTreeSet;

use ebbtide_tests::*;

use crate::packaging::{documents, read};

/// Installs the chart, and returns the config that it rendered and its ServiceAccount's token.
pub async fn install(stack: &Stack, mut values: Value) -> (String, String) {
    // No pod stands behind the webhook's Service here, and its address is not on loopback.
    let webhook = json!({"enabled": values["config"]["eviction_webhook"]["url"].is_string()});
    merge(&mut values, json!({"evictionWebhook": webhook, "cluster": CLUSTER, "queueUrl": stack.aws.queue_url(QUEUE)}));
    let (chart, file) = (root().join("config/chart"), stack.write("values.json", values.to_string()));
    let (chart, file) = (chart.to_str().unwrap(), file.to_str().unwrap());
    stack.cluster.helm(&["upgrade", "--install", "ebbtide", chart, "-n", NAMESPACE, "-f", file]).await.ok();
    let config = stack.cluster.get(&format!("{NAMESPACE}:configmaps/ebbtide")).await;
    (config["data"]["ebbtide.toml"].as_str().unwrap().into(), stack.cluster.token(NAMESPACE, "ebbtide", None).await)
}

/// Waits until the admission policies that have been created so far are in force, as one more then is.
pub async fn await_admission_rules(stack: &Stack) {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
    let refuses = json!({"expression": "object.metadata.name != 'probe'"});
    for (kind, spec) in [
        ("ValidatingAdmissionPolicy", json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [refuses]})),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": "probe", "validationActions": ["Deny"]})),
    ] {
        let (version, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": "probe"}));
        stack.cluster.create(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})).await;
    }
    let probe = json!({"metadata": {"name": "probe"}});
    let is_refused = || async { stack.cluster.call("POST", "secrets?dryRun=All", &probe).await.0 == 422 };
    eventually("the admission policies are in force", is_refused).await;
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

#[tokio::test]
async fn the_installed_rights_are_enough_for_every_feature() {
    let stack = Stack::start().await;
    let config = json!({
        "poll": {"interval": "1s"},
        "reaper": {"interval": "1s"},
        "allow": {"terminate": true},
        "actions": {"job": {"type": "job", "image": "chore"}, "script": {"type": "ssm", "document": "Flush"}},
    });
    let run = |action| json!({"stage": "post-drain", "action": action, "blocking": true, "notices": ["spot"]});
    let settings = json!({
        "notice": {"spot": {"terminate_early": true}},
        "run": {"job": run("job"), "script": run("script")},
    });
    let (config, token) = install(&stack, json!({"config": config, "settings": settings})).await;
    let [spot, asked, spare] = [stack.node("spot").await, stack.node("asked").await, stack.node("spare").await];
    stack.cluster.play_image("chore", Play::exits(millis(100), 0));
    stack.cluster.pod(Pod::new("web").on(&spot).lingers()).await;
    stack.aws.put_hook(GROUP, Hook::terminate(HOOK).heartbeat(30));
    stack.cluster.deployment(Pod::new("single").prefers(&asked), 1).await;
    for balancer in [Balancer::target_group("front"), Balancer::classic("old")] {
        stack.aws.add_balancer(balancer.delay(3).target(&spot.id).target(&asked.id).target(&spare.id));
    }
    let launch = stack.daemon().without("policy").config(&config).token(&token);
    let policy = stack.cli(&["iam-policy", "--config", launch.config_file().to_str().unwrap()]).await.ok();
    let policy: Value = serde_json::from_str(&policy).unwrap();
    let daemon = launch.start().await;
    let prometheus = Prometheus::scraping(&stack, &daemon);

    stack.aws.spot_warning(&spot.id);
    let request = |value: Value| json!({"metadata": {"annotations": {"ebbtide.dev/drain": value}}});
    stack.cluster.patch("nodes/asked", request(json!("true"))).await;
    stack.aws.called("autoscaling:RecordLifecycleActionHeartbeat", &spot.id).await;
    stack.cluster.remove_pod("pods/web").await;
    stack.aws.released(&spot.id).await;
    let runs = &stack.phase(&spot.id, "Completed").await["status"]["runs"];
    assert_eq!(runs.to_string().matches(r#""ok":true"#).count(), 2, "{runs}");
    stack.cluster.gone("nodes/spot").await;
    stack.phase(&asked.id, "Completed").await;
    stack.cluster.patch("nodes/asked", request(Value::Null)).await;
    stack.aws.called("elbv2:RegisterTargets", &asked.id).await;
    stack.aws.called("elb:RegisterInstances*", &asked.id).await;
    stack.cluster.until("nodes/asked", |node| node["spec"]["unschedulable"] != true).await;
    // No replacement comes, so the instance leaves Standby again.
    stack.cli(&["drain", "spare", "--terminate", "--timeout", "3s"]).await.failed();

    let requests = stack.cluster.proxy.requests("*");
    let forbidden: Vec<_> = requests.iter().filter(|it| it.status == Some(403)).map(|it| (it.verb, &it.path)).collect();
    assert_eq!(forbidden, []);
    assert!(requests.iter().any(|it| it.verb == "patch" && it.path.contains("/pods/single-")));

    let mut calls = stack.aws.calls("*");
    // The command line asks this with the operator's credentials.
    calls.retain(|call| call.name != "iam:SimulatePrincipalPolicy");
    let denied: BTreeSet<_> = calls.iter().filter(|call| !call.is_allowed_by(&policy)).map(|call| &call.name).collect();
    assert!(denied.is_empty(), "iam-policy does not allow {denied:?}");
    let made: BTreeSet<_> = calls.iter().map(Call::action).collect();
    // What stands behind ELB's calls is used by AWS itself.
    let own = |statement: &&Value| !statement["Sid"].as_str().unwrap().starts_with("Behind");
    let granted = policy["Statement"].as_array().unwrap().iter().filter(own).flat_map(|it| strings(&it["Action"]));
    // These are made only when a message has to wait, a document has several steps, a command is given up on, or a
    // target is seen while it drains.
    let rare = [
        "sqs:ChangeMessageVisibility",
        "ssm:ListCommandInvocations",
        "ssm:CancelCommand",
        "elasticloadbalancing:DescribeTargetGroupAttributes",
        "elasticloadbalancing:DescribeLoadBalancerAttributes",
    ];
    let unused: Vec<_> = granted.filter(|action| !made.contains(*action) && !rare.contains(action)).collect();
    assert!(unused.is_empty(), "iam-policy grants {unused:?} for nothing");

    stack.cli(&["pause"]).await.ok();
    let dashboard: Value = serde_json::from_str(&read("config/chart/files/dashboard.json")).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"].as_str().unwrap().replace("$job", "ebbtide");
        prometheus.finds(&query.replace("$__rate_interval", "5m").replace("$__range", "1h")).await;
    }
    for rule in documents(&read("config/chart/files/alerts.yaml"))[0]["groups"][0]["rules"].as_array().unwrap() {
        let words = rule["expr"].as_str().unwrap().split([' ', '(', ')', '[', '\n']);
        for selector in words.filter(|word| word.starts_with("ebbtide_")) {
            prometheus.finds(selector).await;
        }
    }
}

#[tokio::test]
async fn the_plain_manifests_apply_under_the_restricted_standard() {
    let cluster = Cluster::start().await;
    let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
    cluster
        .create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}))
        .await;
    let manifests = root().join("config/manifests.yaml");

    cluster.kubectl(&["apply", "--server-side", "--warnings-as-errors", "-f", manifests.to_str().unwrap()]).await.ok();

    let may = async |what: &str| {
        let line = format!("auth can-i {what} -n {NAMESPACE} --as system:serviceaccount:{NAMESPACE}:ebbtide");
        cluster.kubectl(&line.split(' ').collect::<Vec<_>>()).await.stdout.trim() == "yes"
    };
    assert!(may("list configmaps/ebbtide-policies").await);
    for unneeded in ["create jobs", "patch deployments", "list configmaps", "get secrets", "patch leases/other"] {
        assert!(!may(unneeded).await, "the plain install may {unneeded}");
    }
}

/// A real Prometheus that scrapes one daemon.
struct Prometheus {
    _process: Process,
    port: Port,
}

impl Prometheus {
    fn scraping(stack: &Stack, daemon: &Daemon) -> Self {
        let targets = json!([{"targets": [daemon.url().trim_start_matches("http://")]}]);
        let config =
            json!({"scrape_configs": [{"job_name": "ebbtide", "scrape_interval": "1s", "static_configs": targets}]});
        let (port, mut command) = (Port::free(), stack.command(tool("prometheus")));
        command.arg("--config.file").arg(stack.write("prometheus.yaml", config.to_string()));
        command.arg("--storage.tsdb.path=series").arg(format!("--web.listen-address=127.0.0.1:{}", port.number));
        Self { _process: Process::start("prometheus", command, stack.dir()), port }
    }

    /// Waits until the query gives at least one series.
    async fn finds(&self, query: &str) {
        let client = http_client(None);
        eventually(&format!("Prometheus has an answer to {query}"), || async {
            let request = client.get(self.port.url() + "/api/v1/query").query(&[("query", query)]);
            let reply = request.send().await.map_err(|error| error.to_string())?.text().await.unwrap_or_default();
            if reply.contains(r#""value":"#) { Ok(()) } else { Err(reply) }
        })
        .await;
    }
}
