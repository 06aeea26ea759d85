//! `ebbtide doctor`.

use ebbtide_tests::*;

use crate::install::install;

/// Asserts that a finding of this level holds `text`, and that a fix follows it.
#[track_caller]
fn assert_found(report: &str, level: &str, text: &str) {
    let mut lines = report.lines().skip_while(|line| !(line.starts_with(level) && line.contains(text)));
    assert!(lines.nth(1).is_some_and(|line| line.contains("fix: ")), "no {level} about `{text}` in:\n{report}");
}

#[tokio::test]
async fn doctor_passes_a_sound_install_and_names_each_fault_with_its_fix() {
    let stack = Stack::start().await;
    stack.node("a").await;
    let bare = stack.daemon().config_file();
    let report = stack.cli(&["doctor", "--config", bare.to_str().unwrap()]).await.failed();
    assert_found(&report, "FAIL", "drains.ebbtide.dev is not installed");

    let (config, token) = install(&stack, json!({})).await;
    stack.install_crd().await;
    let file = stack.write("ebbtide.toml", &config);
    let line = ["doctor", "--config", file.to_str().unwrap()];
    let policy = stack.cli(&["iam-policy", "--config", line[2], "--group", "demo-*"]).await.ok();
    stack.aws.attach_policy(serde_json::from_str(&policy).unwrap());
    let in_pod = || async {
        let mut doctor = stack.command(binary());
        doctor.args(line).env("KUBECONFIG", stack.cluster.kubeconfig_for(&stack.cluster.proxy.url(), &token));
        Process::start("doctor", doctor, stack.dir()).finished().await
    };
    let report = in_pod().await.ok();
    assert!(!report.contains("warn  rbac"), "{report}");
    for passed in ["the caller has all", "may make every call", "protects demo-workers", "covered: 1 of 1"] {
        assert!(report.contains(passed), "`{passed}` is not in:\n{report}");
    }

    let mut without: Value = serde_json::from_str(&policy).unwrap();
    without["Statement"].as_array_mut().unwrap().retain(|it| !it["Sid"].as_str().unwrap().starts_with("Behind"));
    stack.aws.attach_policy(without);
    assert_found(&in_pod().await.ok(), "warn", "ec2:DescribeSubnets");

    let mut older: Value = serde_json::from_str(&policy).unwrap();
    older["Statement"].as_array_mut().unwrap().retain(|it| it["Sid"] != "FindHealthChecks");
    stack.aws.attach_policy(older);
    assert_found(&in_pod().await.ok(), "warn", "DescribeAutoScalingGroups: a node of a group with ELB health checks");

    let mut older: Value = serde_json::from_str(&policy).unwrap();
    for statement in older["Statement"].as_array_mut().unwrap() {
        statement["Action"].as_array_mut().unwrap().retain(|it| !it.to_string().contains("LoadBalancerAttributes"));
    }
    stack.aws.attach_policy(older);
    assert_found(&in_pod().await.stdout, "warn", "DescribeLoadBalancerAttributes: a zone's only target stays");

    let mut barred: Value = serde_json::from_str(&policy).unwrap();
    barred["BarredByOrganisation"] = "ec2:DescribeInstances".into();
    stack.aws.attach_policy(barred);
    stack.aws.set_queue_attribute(QUEUE, "KmsMasterKeyId", "alias/ours");
    stack.write("ebbtide.toml", format!("{config}aws = {{account = '999999999999'}}"));
    let report = in_pod().await.stdout;
    assert_found(&report, "warn", "999999999999");
    stack.write("ebbtide.toml", &config);
    let report = in_pod().await.ok();
    assert_found(&report, "warn", "a service control policy may forbid ec2:DescribeInstances");
    assert_found(&report, "warn", "a KMS key of yours");

    stack.node(Node::on("unhooked", Instance::new().group("batch").untag("kubernetes.io/*"))).await;
    stack.aws.put_hook("batch", Hook::launch("boot"));
    stack.node(Node::on("managed", Instance::new().group("eks-ng"))).await;
    stack.aws.put_hook("eks-ng", Hook::terminate("Terminate-LC-Hook"));
    stack.node(Node::on("nameless", Instance::new().untag("*cluster*")).provider_id("")).await;
    stack.node(Node::new("foreign").label("karpenter.sh/nodepool", "default")).await;
    stack.aws.set_queue_attribute(QUEUE, "MessageRetentionPeriod", "300");
    stack.aws.set_queue_attribute(
        QUEUE,
        "RedrivePolicy",
        r#"{"deadLetterTargetArn": "dead", "maxReceiveCount": "50"}"#,
    );
    let wider = config.replace("[{url", "[{url = \"http://127.0.0.1/123456789012/lost\"}, {shared = true, url");
    stack.write("ebbtide.toml", wider.replace("allow = {", "allow = {terminate = true, read = ['jobs.batch'], "));
    let report = stack.cli(&line).await.failed();
    assert_found(&report, "FAIL", "ebbtide/ebbtide may not list jobs, watch jobs");
    assert_found(&report, "FAIL", "/lost: ");
    assert_found(&report, "FAIL", "after 50 receives");
    assert_found(&report, "FAIL", "batch has no termination hook");
    assert!(report.contains("eks-ng has only EKS's own hook"), "{report}");
    assert_found(&report, "FAIL", "autoscaling:TerminateInstanceInAutoScalingGroup");
    assert_found(&report, "FAIL", "no instance is known for nameless");
    assert_found(&report, "warn", "retention of 5m");
    assert_found(&report, "warn", "foreign");

    stack.write("ebbtide.toml", &config);
    let typo = json!({"data": {"default.toml": "delete_nod = 'never'"}});
    stack.cluster.patch(&format!("{NAMESPACE}:configmaps/ebbtide-policies"), typo).await;
    for pattern in ["iam:*", "sqs:*", "elb:*"] {
        stack.aws.fail(pattern, Fault::error(403, "AccessDenied"));
    }
    let report = in_pod().await.failed();
    assert_found(&report, "FAIL", "default.toml:1: delete_nod");
    assert_found(&report, "FAIL", "may not call elasticloadbalancing:DescribeLoadBalancers");
    assert_found(&report, "warn", "cannot check ebbtide");

    assert!(
        stack.aws.writes().iter().all(|call| !call.name.starts_with("autoscaling") && !call.name.starts_with("sqs"))
    );
    assert!(stack.cluster.proxy.writes().iter().all(|request| request.path.contains("accessreviews")));
}

/// The report on the stand-in's account, with no cluster to reach.
async fn examine(aws: &Aws, queue: &str, flags: &[&str]) -> String {
    let dir = tempfile::tempdir().unwrap();
    let config = format!("cluster = '{CLUSTER}'\nqueue = [{{url = '{}'}}]", aws.queue_url(queue));
    std::fs::write(dir.path().join("ebbtide.toml"), config).unwrap();
    let mut doctor = command(binary());
    doctor.args(["doctor", "--config", "ebbtide.toml"]).args(flags).current_dir(&dir);
    doctor.env_clear().env("HOME", dir.path()).envs(aws.environment());
    Process::start("doctor", doctor, dir.path()).finished().await.stdout
}

fn account() -> Aws {
    let aws = Aws::start();
    aws.throttles(false);
    aws.add_instance(Instance::new());
    aws
}

#[tokio::test]
async fn a_hook_passes_only_if_its_target_or_a_rule_brings_it_to_the_queue() {
    let aws = account();
    let report = async || examine(&aws, QUEUE, &[]).await;
    let assert_protected = async || {
        let report = report().await;
        assert!(report.contains("hook protects demo-workers"), "{report}");
    };
    let let_in = |service: &str, source: &str| {
        let condition = json!({"ArnLike": {"aws:SourceArn": source}});
        let statement =
            json!({"Effect": "Allow", "Principal": {"Service": service}, "Action": "sqs:*", "Condition": condition});
        aws.set_queue_attribute(QUEUE, "Policy", &json!({"Statement": [statement]}).to_string());
    };
    assert_protected().await;

    aws.put_hook(GROUP, Hook::terminate(HOOK).route(Route::Nowhere));
    assert_found(&report().await, "FAIL", "has no target, and no EventBridge rule routes it");
    let pattern =
        |prefix| json!({"source": ["aws.autoscaling"], "detail": {"AutoScalingGroupName": [{"prefix": prefix}]}});
    aws.put_rule("hooks", pattern("demo-"), "ENABLED");
    let_in("events.amazonaws.com", "*:rule/other");
    assert_found(&report().await, "FAIL", "does not let the rule hooks write");
    let_in("events.amazonaws.com", "*:rule/hooks");
    assert_protected().await;
    assert_found(&report().await, "warn", "spot warnings");
    let denied = aws.fail("events:DescribeRule", Fault::error(400, "AccessDeniedException"));
    assert_found(&report().await, "warn", "whether a rule routes it");
    denied.clear();
    aws.put_rule("hooks", pattern("demo-"), "ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS");
    assert_protected().await;
    for (prefix, state) in [("demo-", "DISABLED"), ("other-", "ENABLED")] {
        aws.put_rule("hooks", pattern(prefix), state);
        assert_found(&report().await, "FAIL", "no EventBridge rule routes it");
    }

    aws.put_hook(GROUP, Hook::terminate(HOOK).route(Route::Direct("other".into())));
    assert_found(&report().await, "FAIL", "writes to another queue");
    aws.put_hook(GROUP, Hook::terminate(HOOK).route(Route::Sns("other".into())));
    assert_found(&report().await, "FAIL", "none of ebbtide's queues subscribes");
    aws.put_hook(GROUP, Hook::terminate(HOOK).route(Route::Sns(QUEUE.into())));
    assert_found(&report().await, "FAIL", "policy does not let in");
    let_in("sns.amazonaws.com", "arn:aws:sns:*");
    assert_protected().await;
}

#[tokio::test]
async fn a_broken_role_a_silent_service_and_a_fifo_queue_each_fail() {
    let aws = account();
    aws.put_role("hooks", "autoscaling.amazonaws.com", "sns:Publish");
    assert_found(&examine(&aws, QUEUE, &[]).await, "FAIL", "may not call sqs:SendMessage");
    aws.put_role("hooks", "ec2.amazonaws.com", "*");
    assert_found(&examine(&aws, QUEUE, &[]).await, "FAIL", "does not trust autoscaling");

    aws.delete_role("hooks");
    aws.delete_role("typo");
    aws.fail("elbv2:*", Fault::lose_reply());
    let report = examine(&aws, QUEUE, &["--role-arn", "arn:aws:iam::123456789012:role/typo"]).await;
    assert_found(&report, "FAIL", "has a role that is gone");
    assert_found(&report, "FAIL", "role/typo does not exist");
    assert_found(&report, "FAIL", "DescribeTargetGroups does not work");

    aws.heal();
    aws.add_queue("ordered.fifo");
    assert_found(&examine(&aws, "ordered.fifo", &[]).await, "FAIL", "is a FIFO queue");
}

#[tokio::test]
async fn another_handler_fails_and_an_optional_permission_only_warns() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let (config, _) = install(&stack, json!({})).await;
    stack.install_crd().await;
    let mut role =
        stack.cluster.kubectl(&["get", "clusterrole", "ebbtide", "-o", "json"]).await.ok().parse::<Value>().unwrap();
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["pods/status"]));
    stack.cluster.kubectl(&["replace", "-f", stack.write("role.json", role.to_string()).to_str().unwrap()]).await.ok();
    let without_backup = r#"[{"op": "test", "path": "/rules/2/resources/0", "value": "configmaps"}, {"op": "remove", "path": "/rules/2"}]"#;
    stack
        .cluster
        .kubectl(&["patch", "role", "ebbtide", "-n", NAMESPACE, "--type=json", "-p", without_backup])
        .await
        .ok();
    let running = |name: &str, image: &str| {
        Pod::new(name).on(&node).with(json!({"spec": {"containers": [{"name": "lifecycle-manager", "image": image}]}}))
    };
    stack.cluster.pod(running("swapped", "example.com/ebbtide:1")).await;
    let file = stack.write("ebbtide.toml", config);
    let line = ["doctor", "--config", file.to_str().unwrap()];

    let report = stack.cli(&line).await.ok();
    assert_found(&report, "warn", "patch pods/status: a pod that is deleted");
    assert_found(&report, "warn", "patch configmaps in ebbtide: a pod that starts");

    stack.cluster.pod(running("old", "example.com/aws-node-termination-handler:v1")).await;
    assert_found(&stack.cli(&line).await.failed(), "FAIL", "is running: Pod old in default");
}
