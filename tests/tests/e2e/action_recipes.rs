//! The recipes of docs/guides/actions.md and the storage gate, run as they stand.

use std::fs;

use ebbtide_tests::*;

use crate::manual::{Page, chart_files};

/// The actions and the settings that the chart makes of the recipes that hold these words, with Datadog on loopback.
async fn recipes(stack: &Stack, datadog: &Receiver, words: &[&str]) -> [String; 2] {
    let page = Page::read("docs/guides/actions.md");
    let [config, settings] = chart_files(&Vec::from_iter(words.iter().map(|word| page.block("yaml", word)))).await;
    let actions = json!({"actions": toml::from_str::<Value>(&config).unwrap()["actions"]});
    let actions = toml::to_string(&actions)
        .unwrap()
        .replace("https://api.datadoghq.com", &datadog.url())
        .replace("/etc/ebbtide/secrets", stack.dir().to_str().unwrap());
    assert!(!actions.contains("https://"), "a recipe would leave this machine");
    [actions, settings]
}

#[tokio::test]
async fn the_four_recipes_of_the_manual_work() {
    let stack = Stack::start().await;
    let (node, _other) = (stack.node("a").await, stack.node("b").await);
    stack.cluster.start_controllers();
    stack.cluster.pod(Pod::new("web").on(&node)).await;
    stack.cluster.play_image("registry.example.com/inventory:1.4", Play { exits: None, ..Play::default() });
    stack.aws.script("AWS-RunShellScript", Script { stdout: "flushed".into(), ..Script::default() });
    stack.write("datadog-api-key", "api-key-1\n");
    stack.write("datadog-app-key", "app-key-1\n");
    let (slack, datadog) = (Receiver::start(), Receiver::start());
    let [config, settings] = recipes(&stack, &datadog, &["slack", "datadog", "inventory", "flush-logs"]).await;
    let launch = stack.daemon().config(&config).settings(&settings);
    let daemon = launch.env("SLACK_WEBHOOK_URL", slack.url() + "/services/T0/B0/x").start().await;
    assert_eq!(daemon.metric(r#"ebbtide_actions_total{action="slack",outcome="error"}"#).await, Some(0.0));
    stack.write("datadog-api-key", "api-key-2\n");

    stack.aws.scale_in(&node.id);

    let job_pod = stack.cluster.seen("ebbtide-update-inventory-*", Change::Ready).await;
    assert_eq!(job_pod.node, "b");
    let job_pod = format!("{NAMESPACE}:pods/{}", job_pod.name);
    let container = &stack.cluster.get(&job_pod).await["spec"]["containers"][0];
    assert!(container["env"].as_array().unwrap().contains(&json!({"name": "EBBTIDE_INSTANCE_ID", "value": node.id})));
    assert!(stack.cluster.when("web", Change::Stopped).is_some() && stack.aws.is_held(&node.id));
    assert!(stack.aws.commands().is_empty());
    stack.cluster.finish_pod(&job_pod, 0).await;
    let released = stack.aws.released(&node.id).await;

    let [message] = &slack.received(1).await[..] else { panic!("{:?}", slack.requests()) };
    assert_eq!(message.target, "/services/T0/B0/x");
    assert_eq!(message.json(), json!({"text": "a is leaving demo (termination-hook), with 1 pods to move"}));

    let [mute] = &datadog.requests()[..] else { panic!("{:?}", datadog.requests()) };
    assert_eq!(mute.target, format!("/api/v1/host/{}/mute", node.id));
    assert_eq!([mute.header("dd-api-key"), mute.header("dd-application-key")], ["api-key-2", "app-key-1"]);
    assert_eq!(mute.json(), json!({"message": "Drained by ebbtide", "override": true}));
    assert!(mute.at < stack.cluster.seen("web", Change::Deleting).await.at);

    let [command] = &stack.aws.commands()[..] else { panic!("{:?}", stack.aws.commands()) };
    assert_eq!(command.parameters, json!({"commands": ["/opt/bin/flush-logs --reason 'termination-hook'"]}));
    assert!(command.instance == node.id && command.sent < released);

    let drain = stack.phase(&node.id, "Completed").await;
    assert_eq!(drain["status"]["runs"]["flush-logs"]["result"]["body"], "flushed");
    daemon.metric_reaches(r#"ebbtide_actions_total{outcome="ok"}"#, 4.0).await;
    stack.event("a", "run update-inventory").await;
    let jobs = format!("{NAMESPACE}:jobs");
    eventually("the Job is cleaned up", || async { stack.cluster.list(&jobs).await.is_empty() }).await;
}

#[tokio::test]
async fn the_storage_gate_holds_pods_until_a_good_reply_says_that_no_last_copy_is_left() {
    let (mut cargo, target) = (wasm_cargo(), cache().join("wasm-target"));
    cargo.current_dir(root()).env("CARGO_TARGET_DIR", &target).args(["build", "-p", "storage-gate"]);
    let built = cargo.args(["--profile", "policy", "--target", "wasm32-unknown-unknown"]).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let module = fs::read(target.join("wasm32-unknown-unknown/policy/storage_gate.wasm")).unwrap();
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(Pod::new("db").on(&node)).await;
    let storage = Receiver::start();
    let copies = |status, count: u32| Reply::status(status).body(json!({"lastCopies": count}));
    storage.replies([copies(200, 2), Reply::status(200).body("<html>"), copies(200, 1), copies(200, 0)]);
    let settings = fs::read_to_string(root().join("policies/storage-gate/storage-gate.toml")).unwrap();
    let config: Vec<_> = settings.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    let config = config.join("\n").replace("https://storage.example.com", &storage.url());
    stack.write_policy("storage-gate.wasm", module);
    stack.write_policy("storage-gate.toml", settings.replace("15s", "1s"));
    let _daemon = stack.daemon().config(&config).start().await;

    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    let asked = storage.requests();
    assert_eq!(asked.len(), 4);
    assert!(asked.iter().all(|request| request.method == "GET" && request.target == "/nodes/a/last-copies"));
    assert_ne!(asked[0].header("idempotency-key"), asked[1].header("idempotency-key"));
    assert!(asked[3].at < stack.cluster.seen("db", Change::Deleting).await.at);
}

#[tokio::test]
async fn the_muting_recipe_unmutes_a_host_whose_drain_is_called_off() {
    let (stack, datadog) = (Stack::start().await, Receiver::start());
    let node = stack.node("a").await;
    for file in ["datadog-api-key", "datadog-app-key"] {
        stack.write(file, "key");
    }
    let [config, settings] = recipes(&stack, &datadog, &["datadog"]).await;
    let _daemon = stack.daemon().config(&config).settings(&settings).start().await;
    stack.cli(&["drain", "a"]).await.ok();

    stack.cli(&["cancel", "a"]).await.ok();

    let targets = Vec::from_iter(datadog.received(2).await.into_iter().map(|request| request.target));
    assert_eq!(targets, ["mute", "unmute"].map(|verb| format!("/api/v1/host/{}/{verb}", node.id)));
    assert!(!stack.cluster.is_cordoned(&node).await);
}
