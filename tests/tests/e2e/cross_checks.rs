//! Our work, checked by tools that others wrote. `make cross-check` installs those, and runs these on Kubernetes 1.29.

use std::fs;

use ebbtide_tests::*;

use crate::agent::{reported, start_at};
use crate::install::install;
use crate::packaging::{ebbtide, run};
use crate::parsers::samples;

/// With hooks and rules, without either, and with a chosen role and the longest names.
fn enrolments() -> [String; 3] {
    [
        "--cluster a.example.com --group web,data".into(),
        "--queue-name bare --no-events".into(),
        format!("--queue-name {} --group web --notification-role-name notify", "q".repeat(80)),
    ]
}

async fn template(flags: &str, format: &str) -> String {
    ebbtide(&format!("enroll {flags} --print {format}").split(' ').collect::<Vec<_>>()).await.ok()
}

#[tokio::test]
#[ignore = "run by `make cross-check`"]
async fn cfn_lint_accepts_the_templates() {
    let (dir, mut files) = (tempfile::tempdir().unwrap(), Vec::new());
    for (number, flags) in enrolments().iter().enumerate() {
        files.push(format!("{}/{number}.json", dir.path().display()));
        fs::write(&files[number], template(flags, "cloudformation").await).unwrap();
    }
    run(tool("cfn-lint"), &files.iter().map(String::as_str).collect::<Vec<_>>()).await.ok();
}

#[tokio::test]
#[ignore = "run by `make cross-check`"]
async fn terraform_accepts_the_modules_with_each_kind_of_identity() {
    let (dir, mut calls) = (tempfile::tempdir().unwrap(), String::new());
    let odd_names = "--cluster prod --group ${x}\"\u{7f}\u{9b}%{y}".to_owned();
    let modules = enrolments().into_iter().chain([odd_names]).zip(["pod-identity", "irsa", "none", "none"]);
    for (number, (flags, identity)) in modules.enumerate() {
        fs::create_dir(dir.path().join(number.to_string())).unwrap();
        fs::write(dir.path().join(format!("{number}/main.tf")), template(&flags, "terraform").await).unwrap();
        calls += &format!(
            "module \"m{number}\" {{\n  source           = \"./{number}\"\n  ebbtide_identity = \"{identity}\"\n}}\n"
        );
    }
    fs::write(dir.path().join("main.tf"), calls).unwrap();

    let plugins = format!("-plugin-dir={}", cache().join("terraform/plugins").display());
    for args in [&["fmt", "-check", "-diff", "-recursive"][..], &["init", "-backend=false", &plugins], &["validate"]] {
        let mut terraform = command(tool("terraform"));
        terraform.args(args).current_dir(&dir).env("CHECKPOINT_DISABLE", "1").env("AWS_EC2_METADATA_DISABLED", "true");
        Process::start("terraform", terraform, dir.path()).finished().await.ok();
    }
}

#[tokio::test]
#[ignore = "run by `make cross-check`"]
async fn parliament_finds_no_unknown_action_and_no_resource_that_cannot_match() {
    let (dir, policies) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let config = dir.path().join("ebbtide.toml");
    let everything = "cluster = 'prod'\nallow.terminate = true\nactions.flush = {type = 'ssm', document = 'Flush'}\n\
                      queue = [{url = 'https://sqs.us-east-1.amazonaws.com/123456789012/q'}]";
    fs::write(&config, everything).unwrap();
    let policy = ebbtide(&["iam-policy", "--config", config.to_str().unwrap(), "--group", "prod-*"]).await.ok();
    let with_doctor = ebbtide(&["iam-policy", "--config", config.to_str().unwrap(), "--doctor"]).await.ok();
    let stack: Value = template(&enrolments()[0], "cloudformation").await.parse().unwrap();
    let mut of_hooks = stack["Resources"]["HookRole"]["Properties"]["Policies"][0]["PolicyDocument"].clone();
    of_hooks["Statement"][0]["Resource"] = json!("arn:aws:sqs:us-east-1:123456789012:q");
    for (name, text) in [("daemon", policy), ("doctor", with_doctor), ("hooks", of_hooks.to_string())] {
        fs::write(policies.path().join(format!("{name}.json")), text).unwrap();
    }

    let found = run(tool("parliament"), &["--directory", policies.path().to_str().unwrap(), "--json"]).await;

    let findings: Vec<Value> = found.stdout.lines().map(|line| line.parse().unwrap()).collect();
    // Doctor does not know beforehand which roles and topics it will have to read.
    let [only] = &findings[..] else { panic!("{found:?}") };
    assert!(only["issue"] == "RESOURCE_STAR" && only["location"].to_string().contains("doctor.json"), "{only}");
}

#[tokio::test]
#[ignore = "run by `make cross-check`"]
async fn the_agent_reads_every_notice_of_the_metadata_mock_of_aws() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    // Left open, the mock's times move with every request.
    let spot = json!({"time": "2031-05-06T07:08:09Z", "rebalance-rec-time": "2031-05-06T07:00:00Z"});
    let config = json!({"metadata": {"values": {"instance-id": node.id}}, "spot": spot});
    let (port, mut mock) = (Port::free(), stack.command(tool("ec2-metadata-mock")));
    mock.args(["--imdsv2", "--hostname", "127.0.0.1", "--port", &port.number.to_string(), "--config-file"]);
    mock.arg(stack.write("mock.json", config.to_string()));
    let _mock = Process::start("metadata-mock", mock, stack.dir());

    let _agent = start_at(&stack, &node, &port.url(), stack.cluster.admin_token());

    let report = reported(&stack, &node, &["termination-hook", "maintenance", "rebalance", "spot"]).await;
    assert_eq!(report[3].notice.deadline, Some("2031-05-06T07:08:09Z".parse().unwrap()));
    assert!(report[1].notice.deadline.is_some() && report[1].notice.window_end > report[1].notice.deadline);

    for (number, (name, document)) in samples("imds-maintenance").into_iter().enumerate() {
        let node = stack.node(format!("sample-{number}").as_str()).await;
        let imds = Imds::start(&node);
        imds.set("events/maintenance/scheduled", document);
        let _agent = start_at(&stack, &node, &imds.url(), stack.cluster.admin_token());
        assert!(reported(&stack, &node, &["maintenance"]).await[0].notice.deadline.is_some(), "{name}");
    }
}

#[tokio::test]
#[ignore = "run by `make cross-check`"]
async fn the_chart_installs_and_a_node_is_drained_on_the_oldest_kubernetes() {
    let stack = Stack::start().await;
    let version: Value = stack.cluster.kubectl(&["get", "--raw", "/version"]).await.ok().parse().unwrap();
    assert!(version["gitVersion"].as_str().unwrap().starts_with("v1.29."), "{version}");
    let (config, token) = install(&stack, json!({"agent": {"enabled": true, "admissionPolicy": false}})).await;
    let [leaving, staying] = [stack.node("leaving").await, stack.node("staying").await];
    stack.cluster.deployment(Pod::new("web").prefers(&leaving), 2).await;
    stack.cluster.budget("web", "web", 1).await;
    stack.aws.add_balancer(Balancer::target_group("front").target(&leaving.id).target(&staying.id));
    let _daemon = stack.daemon().without("policy").config(&config).token(&token).start().await;

    stack.aws.scale_in(&leaving.id);

    assert_eq!(stack.aws.hook_ended(&leaving.id, HOOK).await.ending, Some(Ending::Continue));
    stack.phase(&leaving.id, "Completed").await;
    assert!(stack.cluster.when("web-*", Change::Stopped).is_some());
    assert!(stack.cluster.pods_on(&leaving).await.iter().all(|pod| pod["metadata"]["namespace"] == NAMESPACE));
    assert_eq!(stack.aws.registrations(&leaving.id), []);
    stack.cluster.gone("nodes/leaving").await;
}
