//! Coming from lifecycle-manager or aws-node-termination-handler, with AWS left as it is.

use ebbtide_tests::*;

use crate::packaging::{documents, ebbtide, read, render};

fn input(name: &str) -> String {
    root().join(format!("tests/fixtures/peers/{name}.yaml")).display().to_string()
}

#[tokio::test]
async fn the_handlers_values_become_a_daemon_that_keeps_its_tag_taints_and_webhook() {
    let (stack, chat) = (Stack::start().await, Receiver::start());
    // The handler's usual set-up: a hook with no target, whose events a rule forwards, on a queue that forgets soon.
    stack.aws.put_hook(GROUP, Hook::terminate(HOOK).route(Route::EventBridge(QUEUE.into())).continues());
    stack.aws.set_queue_attribute(QUEUE, "MessageRetentionPeriod", "300");
    let tagged = |name| Node::on(name, Instance::new().tag("example.com/drain", ""));
    let (hooked, spot, other) = (stack.node(tagged("a")).await, stack.node(tagged("b")).await, stack.node("c").await);
    stack.cluster.pod(Pod::new("web").on(&hooked)).await;

    let (file, url) = (input("handler-values"), stack.aws.queue_url(QUEUE));
    let line = ["migrate", &file, "--cluster", CLUSTER, "--queue-url", &url, "--out", "."];
    let notes = stack.cli(&line).await.stderr;
    assert!(
        notes.contains("not carried over: kubernetesEventsExtraAnnotations\n") && notes.contains("workers:"),
        "{notes}"
    );
    assert!(stack.cli(&line).await.failed().contains("pass --force"));
    let written = |name: &str| std::fs::read_to_string(stack.dir().join(name)).unwrap();
    let installed = render(&documents(&written("values.yaml"))[0]).await.ok();
    for carried in ["role/drain", "key: webhookurl", "pool: system", "NO_PROXY", "drain_timeout = \"40m\""] {
        assert!(installed.contains(carried), "{carried} is not in {installed}");
    }
    let _daemon = stack.daemon().config(&written("ebbtide.toml")).env("WEBHOOK_URL", chat.url()).start().await;

    stack.aws.spot_warning(&other.id);
    stack.aws.scale_in(&hooked.id);
    stack.aws.released(&hooked.id).await;
    let text = format!("ASG_LIFECYCLE on a ({}) in {GROUP}", hooked.id);
    assert_eq!(chat.received(1).await[0].json(), json!({"text": text}));

    stack.aws.spot_warning(&spot.id);
    let taint = json!({"key": "aws-node-termination-handler/spot-itn", "effect": "PreferNoSchedule"});
    let has_taint = |node: &Value| {
        let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
        taints.any(|it| it["key"] == taint["key"] && it["effect"] == taint["effect"])
    };
    stack.cluster.until("nodes/b", has_taint).await;
    stack.aws.queue_emptied().await;
    assert!(!stack.cluster.is_cordoned(&other).await, "a node without the managed tag was drained");
}

#[tokio::test]
async fn lifecycle_managers_command_line_drains_from_its_queue_and_hook() {
    let stack = Stack::start().await;
    stack.install_crd().await;
    stack.aws.remove_hook(GROUP, HOOK);
    stack.aws.put_hook(GROUP, Hook::terminate("lifecycle-manager"));
    stack.aws.put_hook(GROUP, Hook::terminate("backup").route(Route::Nowhere));
    let node = stack.node("a").await;
    stack.cluster.pod(Pod::new("web").on(&node)).await;
    crate::steps::balance(&stack, Balancer::target_group("front"), [&node]);
    stack.aws.add_balancer(Balancer::classic("old").target(&node.id));

    let (port, kubeconfig) = (Port::free(), stack.cluster.kubeconfig());
    let mut serve = stack.command(binary());
    serve.env_remove("KUBECONFIG").args(["serve", "--region", REGION, "--queue-name", QUEUE, "--local-mode"]);
    serve.arg(kubeconfig).args(["--kubectl-path=/none", "--log-level=warning", "--with-deregister=true"]);
    serve.args(["--deregister-target-types=target-group", "--refresh-expired-credentials"]);
    serve.arg(format!("--listen=127.0.0.1:{}", port.number));
    let _daemon = Process::start("ebbtide", serve, stack.dir());
    stack.aws.scale_in(&node.id);

    assert_eq!(stack.aws.hook_ended(&node.id, "lifecycle-manager").await.ending, Some(Ending::Continue));
    assert_eq!(stack.aws.action(&node.id, "backup").ending, None, "somebody else's hook was answered");
    assert_eq!(stack.cluster.pods_on(&node).await, [Value::Null; 0]);
    assert_eq!(stack.aws.registrations(&node.id), [("old".into(), 80)]);
    let labels = &stack.cluster.node(&node).await["metadata"]["labels"];
    assert_eq!(labels["alpha.service-controller.kubernetes.io/exclude-balancer"], "true");

    // Its manifest names the queue the same way.
    let migrated = stack.cli(&["migrate", &input("manager-deployment"), "--cluster", CLUSTER]).await;
    assert!(migrated.stderr.contains("--newer-flag") && migrated.stderr.contains("--drain-interval"), "{migrated:?}");
    let values = documents(&migrated.ok()).remove(0);
    assert_eq!(values["config"]["queue"][0]["url"], stack.aws.queue_url(QUEUE));
    assert_eq!(values["config"]["load_balancers"], json!({"classic": false, "target_groups": true}));
    let hook = &values["settings"]["notice"]["termination-hook"];
    assert_eq!((&hook["drain_timeout"], &hook["bypass_budgets"]), (&json!("5m"), &json!(false)));
}

#[tokio::test]
async fn the_handlers_daemon_set_becomes_agents_and_names_what_is_lost() {
    let migrated = ebbtide(&["migrate", &input("handler-daemonset"), "--cluster", "prod"]).await;

    assert!(migrated.stderr.contains("WEBHOOK_TEMPLATE: has {{ .NodeName | upper }}"), "{migrated:?}");
    assert!(migrated.stderr.contains("METADATA_TRIES: not needed"), "{migrated:?}");
    let values = documents(&migrated.ok()).remove(0);
    let notices = json!({
        "all": {"pod_grace": "45s"},
        "maintenance": {"action": "ignore"},
        "rebalance": {"action": "cordon"},
        "termination-hook": {"action": "ignore"},
    });
    assert_eq!(values["settings"]["notice"], notices);
    assert!(render(&values).await.ok().contains("kind: DaemonSet"));
}

#[tokio::test]
async fn a_release_without_values_a_queue_in_a_secret_and_a_webhook_after_a_cordon_are_carried_over() {
    let (file, url) = (tempfile::NamedTempFile::new().unwrap(), "https://sqs.us-east-1.amazonaws.com/123456789012/q");
    let migrate = async |values: &str, flags: &[&str]| {
        std::fs::write(&file, values).unwrap();
        let line = [&["migrate", file.path().to_str().unwrap(), "--cluster", "prod"], flags].concat();
        documents(&ebbtide(&line).await.ok()).remove(0)
    };

    assert_eq!(migrate("null\n", &[]).await["agent"]["enabled"], true);
    let secret = "enableSqsTerminationDraining: true\nextraEnv: [{name: QUEUE_URL, valueFrom: {secretKeyRef: {}}}]";
    assert_eq!(migrate(secret, &["--queue-url", url]).await["config"]["queue"][0]["url"], url);
    let values = migrate("enableRebalanceMonitoring: true\nwebhookURL: https://chat.example.com/hook", &[]).await;
    assert_eq!(values["settings"]["run"]["notify-cordon"]["notices"], json!(["rebalance"]));
}

#[tokio::test]
async fn layered_values_and_a_pod_on_the_hosts_network_reach_the_rendered_chart() {
    let values = documents(&ebbtide(&["migrate", &input("handler-on-control-plane"), "--cluster", "prod"]).await.ok());
    let objects = documents(&render(&values[0]).await.ok());
    let deployment = &objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"];
    let pod = &deployment["template"]["spec"];
    assert_eq!(
        (&pod["hostNetwork"], &pod["nodeSelector"]["node-role.kubernetes.io/control-plane"]),
        (&json!(true), &json!(""))
    );
    assert_eq!((&deployment["replicas"], &deployment["strategy"]["rollingUpdate"]["maxSurge"]), (&json!(1), &json!(0)));

    let overlay = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&overlay, r#"managedTag: "a\x7f\x9bb""#).unwrap();
    let line = ["migrate", &input("handler-values"), overlay.path().to_str().unwrap(), "--cluster", "prod"];
    let printed = ebbtide(&line).await.ok();
    assert_eq!(documents(&printed)[0]["settings"]["required_tag"], "a\u{7f}\u{9b}b");
    assert!(!printed.contains(['\u{7f}', '\u{9b}']));
}

#[tokio::test]
async fn a_template_for_metadata_mode_is_filled_in_from_the_node() {
    let (stack, chat) = (Stack::start().await, Receiver::start());
    let node =
        Node::new("a").label("topology.kubernetes.io/region", "eu-north-1").label("kubernetes.io/hostname", "host");
    let node = stack.node(node).await;
    let values = json!({"webhookURL": chat.url(), "webhookTemplate": r#"["{{ .Region }}", "{{ .LocalHostname }}"]"#});
    stack.write("handler.yaml", values.to_string());
    stack.cli(&["migrate", "handler.yaml", "--cluster", CLUSTER, "--out", "."]).await.ok();
    let config = std::fs::read_to_string(stack.dir().join("ebbtide.toml")).unwrap();
    let _daemon = stack.daemon().without("queue").config(&config).start().await;

    crate::steps::request(&stack, &node).await;

    assert_eq!(chat.received(1).await[0].json(), json!(["eu-north-1", "host"]));
}

#[tokio::test]
async fn input_that_cannot_be_translated_is_refused_with_its_cause() {
    let manager = read("tests/fixtures/peers/manager-deployment.yaml");
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, cause) in [
        ("", "neither Helm values nor a manifest"),
        ("a: [", "is not YAML"),
        ("a:\u{a0}1\nb: 2", "line 1 holds the invisible character U+00A0"),
        (&manager.replace("kind: ", "knd: "), "has no `kind`"),
        ("kind: Service", "holds no Deployment or DaemonSet"),
        ("enableSqsTerminationDraining: true", "give it with --queue-url"),
        (&format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "is past a limit"),
        ("taintNode: maybe", "`maybe` is neither true nor false"),
        ("taintNode: true\nextraEnv: [{name: TAINT_EFFECT, value: Never}]", "taints"),
        ("extraEnv: [{name: MANAGED_TAG, valueFrom: {secretKeyRef: {}}}]", "MANAGED_TAG comes from valueFrom"),
        (&manager.replace("=100", "=soon"), "--drain-timeout"),
        (&manager.replace("name: REGION", "name: OTHER"), "needs a shell or a variable"),
        (&format!("{manager}---\n{manager}"), "holds 2 workloads"),
    ] {
        std::fs::write(&file, text).unwrap();
        let refusal = ebbtide(&["migrate", file.path().to_str().unwrap(), "--cluster", "prod"]).await.failed();
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}
