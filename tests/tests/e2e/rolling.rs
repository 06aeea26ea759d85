//! Rolls: capacity first, one node after another, and a halt at the first failure.

use std::time::Duration;

use ebbtide_tests::*;

use crate::steps::*;

pub const BOOT: Option<Duration> = Some(millis(500));
pub const TERMINATE: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";

/// Workers `w0`, `w1` and `w2`, each with one of three brokers that will not share a node.
pub async fn brokers(stack: &Stack) -> [Node; 3] {
    let workers = nodes(stack, ["w0", "w1", "w2"]).await;
    let apart = json!({"labelSelector": {"matchLabels": {"app": "kafka"}}, "topologyKey": "kubernetes.io/hostname"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    let broker = Pod::new("kafka").starts_after(secs(1)).with(json!({"spec": {"affinity": affinity}}));
    stack.cluster.stateful_set(broker, 3).await;
    workers
}

pub async fn drain(stack: &Stack, flags: &str) -> Output {
    stack.cli(&Vec::from_iter(["drain"].into_iter().chain(flags.split(' ')))).await
}

/// The names of these nodes, in the order in which their instances were terminated.
fn terminated<'a>(stack: &Stack, nodes: &'a [Node]) -> Vec<&'a str> {
    let calls = stack.aws.calls(TERMINATE);
    calls.iter().filter_map(|call| Some(nodes.iter().find(|node| call.mentions(&node.id))?.name.as_str())).collect()
}

pub async fn back_in_service(stack: &Stack, nodes: &[Node]) {
    for node in nodes {
        stack.drain_until(&node.id, |drain| has_condition(drain, "Restored")).await;
        assert!(!stack.cluster.is_cordoned(node).await, "{} is still cordoned", node.name);
        assert_eq!(stack.aws.instance(&node.id).lifecycle, "InService", "{}", node.name);
    }
}

#[tokio::test]
async fn a_roll_launches_first_and_takes_one_broker_at_a_time_across_a_crash() {
    let stack = Stack::start().await;
    let workers = brokers(&stack).await;
    let launch = stack.daemon().env("POD_NAME", "only").config("allow.terminate = true");
    let daemon = launch.clone().start().await;
    let crash = async {
        stack.aws.called("autoscaling:EnterStandby", &workers[1].id).await;
        daemon.kill();
        launch.start().await
    };

    let flags = format!("--asg {GROUP} --terminate");
    let (output, _daemon) = stack.replacing(BOOT, async { tokio::join!(drain(&stack, &flags), crash) }).await;

    assert_says(&output.ok(), &["3 of 3 drained and terminated."]);
    assert_eq!(terminated(&stack, &workers), ["w0", "w1", "w2"]);
    assert_eq!((stack.cluster.fewest_ready("kafka", 3), stack.aws.desired_capacity()), (2, 3));
    for worker in &workers {
        let status = stack.phase(&worker.id, "Completed").await["status"].take();
        assert!(status["replacement"].as_str().is_some_and(|name| name.starts_with("new-")), "{status}");
        assert_eq!(status["drivenBy"]["cause"], "request");
    }
}

#[tokio::test]
async fn a_replacement_that_never_becomes_ready_halts_the_roll_at_its_first_node() {
    let stack = Stack::start().await;
    let workers = brokers(&stack).await;
    let launch = stack.daemon().config("allow.terminate = true");
    let _daemon = launch.settings("notice.request.replacement_timeout = '5s'").start().await;

    let output = stack.replacing(None, drain(&stack, &format!("--asg {GROUP} --terminate"))).await;

    assert_says(&output.stdout, &["0 of 3 drained", "halted, with 2 nodes given back untouched", "to resume it"]);
    assert_says(&output.failed(), &["w0: Failed: no replacement became Ready within 5s", "back in service"]);
    back_in_service(&stack, &workers).await;
    assert_eq!(stack.aws.calls("autoscaling:EnterStandby").len(), 1);
    assert_eq!((stack.cluster.names(Change::Deleting), terminated(&stack, &workers)), (vec![], vec![]));
    stack.event("w2", "the roll has failed at w0").await;
}

#[tokio::test]
async fn a_halted_roll_leaves_the_group_at_its_size_and_the_same_command_resumes_it() {
    let stack = Stack::start().await;
    let workers = brokers(&stack).await;
    let launch = stack.daemon().config("allow.terminate = true");
    let daemon = launch.settings("notice.request.replacement_timeout = '8s'").start().await;
    let flags = format!("--asg {GROUP} --terminate");

    // The group launches one instance, and then no more.
    let once = async {
        stack.aws.called("autoscaling:EnterStandby", &workers[0].id).await;
        stack.cluster.join(&Node::on("fresh", stack.aws.fill_vacancy().unwrap())).await;
    };
    let (output, _) = tokio::join!(drain(&stack, &flags), once);

    assert_says(&output.stdout, &["1 of 3 drained and terminated. The roll is halted, with 1 node given back"]);
    back_in_service(&stack, &workers[1..]).await;
    assert_eq!(stack.aws.desired_capacity(), 3);
    retune(&stack, &daemon, "").await;

    let output = stack.replacing(BOOT, drain(&stack, &flags)).await.ok();

    assert_says(&output, &["Resuming an earlier roll, with 2 nodes left", "2 of 2 drained and terminated."]);
    assert_eq!(terminated(&stack, &workers), ["w0", "w1", "w2"]);
    assert_eq!((stack.aws.calls(TERMINATE).len(), stack.cluster.fewest_ready("kafka", 3)), (3, 2));
}

#[tokio::test]
async fn pods_with_nowhere_to_go_stay_where_they_are_and_halt_the_roll() {
    let stack = Stack::start().await;
    let workers = brokers(&stack).await;
    let _daemon = stack.daemon().settings("notice.request.room_timeout = '3s'").start().await;

    let output = drain(&stack, "w0 w1 w2").await;

    assert_says(&output.stdout, &["0 of 3 drained", "2 nodes given back untouched"]);
    assert_says(&output.failed(), &["w0: ", "has nowhere to go after 3s: no other node is Ready and schedulable"]);
    back_in_service(&stack, &workers).await;
    assert_eq!(stack.cluster.names(Change::Deleting).len(), 0);
}

#[tokio::test]
async fn without_the_right_to_surge_a_roll_fails_before_a_pod_moves_unless_it_is_told_to_go_without() {
    let stack = Stack::start().await;
    let workers = brokers(&stack).await;
    let _denied = stack.aws.fail("autoscaling:EnterStandby", Fault::error(403, "AccessDenied"));
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;

    let refusal = stack.replacing(BOOT, drain(&stack, "w0 w1 w2 --terminate")).await.failed();
    assert_says(&refusal, &["cannot surge", "AccessDenied", "--surge 0"]);
    back_in_service(&stack, &workers).await;
    assert_eq!((stack.cluster.names(Change::Deleting), stack.aws.calls(TERMINATE).len()), (vec![], 0));

    let output = stack.replacing(BOOT, drain(&stack, "w0 w1 w2 --terminate --surge 0")).await;
    assert_says(&output.ok(), &["3 of 3 drained and terminated."]);
    assert_eq!(stack.cluster.fewest_ready("kafka", 3), 2);
}

#[tokio::test]
async fn standby_never_takes_the_last_target_out_of_a_load_balancer_of_the_group() {
    let stack = Stack::start().await;
    let [lone, other] = nodes(&stack, ["w0", "w1"]).await;
    stack.aws.add_balancer(Balancer::target_group("front").checks_health_for(GROUP).target(&lone.id));
    stack.aws.add_balancer(Balancer::target_group("unattached").target(&other.id));
    let launch = stack.daemon().config("allow.terminate = true");
    let _daemon = launch.settings("notice.request.replacement_timeout = '3s'").start().await;

    for flags in ["w0 --terminate --dry-run", "w0 --terminate"] {
        assert_says(&drain(&stack, flags).await.failed(), &["w0: cannot surge", "front", "without a healthy target"]);
    }
    request_with(&stack, &lone, "terminate,surge=auto,max-failures=1").await;
    stack.event("w0", "DrainFailed: cannot surge").await;

    assert!(stack.aws.calls("autoscaling:EnterStandby").is_empty());
    assert_eq!(stack.aws.registrations(&lone.id), [("front".into(), Balancer::PORT)]);
    assert_says(&drain(&stack, "w1 --surge 1 --terminate").await.failed(), &["no replacement became Ready"]);
}

#[tokio::test]
async fn outdated_instances_roll_zone_by_zone_in_the_order_of_the_dry_run() {
    let stack = Stack::start().await;
    stack.aws.revise_template();
    let mut all = Vec::new();
    for (name, zone, template_version) in [("a", "b", 1), ("b", "a", 1), ("c", "b", 1), ("d", "a", 2)] {
        let instance = Instance { template_version, ..Instance::new().zone(&format!("{REGION}{zone}")) };
        all.push(stack.node(Node::on(name, instance)).await);
    }
    stack
        .cluster
        .pods(all.iter().map(|node| if node.name == "b" { pod_on(node).lingers() } else { pod_on(node) }))
        .await;
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;
    let flags = "--outdated --terminate --by-zone --parallel 3 --surge 3 --force";

    let rehearsal = drain(&stack, &format!("{flags} --dry-run")).await.ok();
    let firsts = rehearsal.lines().skip(1).take(4).map(|line| line.split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(firsts), ["b", "a", "c", ""], "{rehearsal}");
    assert_says(&rehearsal, &["VERDICT", "down", "each once its replacement is Ready"]);
    assert!(stack.drains().await.is_empty());

    let watch = async {
        stack.cluster.seen("b", Change::Deleting).await;
        waits_for(&stack, &all[0], ", held by b").await;
        stays(&stack, "c").await;
        let status = stack.cli(&["status"]).await.ok();
        assert_eq!(stack.drain(&all[2].id).await.unwrap()["status"]["podsLeft"], 1, "{status}");
        stack.cluster.remove_pod("pods/b").await;
    };
    let (output, ()) = stack.replacing(BOOT, async { tokio::join!(drain(&stack, flags), watch) }).await;

    assert_says(&output.ok(), &["3 of 3 drained and terminated."]);
    assert_eq!((terminated(&stack, &all).len(), terminated(&stack, &all)[0]), (3, "b"));
    for node in &all[..3] {
        stack.aws.terminated(&node.id).await;
    }
    assert_says(&drain(&stack, flags).await.ok(), &["No instance is outdated."]);
}

#[tokio::test]
async fn a_game_day_drains_by_the_spot_policy_and_deadline_and_terminates_nothing() {
    let stack = Stack::start().await;
    let [node, _spare] = nodes(&stack, ["a", "spare"]).await;
    stack.cluster.pod(pod_on(&node)).await;
    let settings = "delete_node = 'after-drain'\nnotice.spot.terminate_early = true";
    let _daemon = stack.daemon().config("allow.terminate = true").settings(settings).start().await;

    assert_says(&drain(&stack, "a --as spot --force").await.ok(), &["1 of 1 drained.", "ebbtide cancel a"]);

    stack.cluster.seen("a", Change::Stopped).await;
    let drain = stack.phase(&node.id, "Completed").await;
    let notice = drain["spec"]["notices"].as_object().unwrap().values().next().unwrap();
    assert_eq!(time(&notice["deadline"]), time(&notice["time"]) + secs(120));
    assert_eq!(json!([drain["status"]["cause"], drain["status"]["plan"]["bypassBudgets"]]), json!(["spot", true]));
    stack.cli(&["cancel", "a"]).await.ok();
    back_in_service(&stack, &[node]).await;
    assert_eq!(stack.aws.calls(TERMINATE).len(), 0);
}

/// A refresh knows nothing of pods: it takes the next instances as soon as the last have gone.
#[tokio::test]
async fn an_instance_refresh_keeps_the_quorum_through_its_hooks() {
    let stack = Stack::start().await;
    let workers = brokers(&stack).await;
    let _daemon = stack.daemon().start().await;

    for batch in [&workers[..1], &workers[1..]] {
        batch.iter().for_each(|worker| stack.aws.scale_in(&worker.id));
        for worker in batch {
            stack.cluster.until(&format!("nodes/{}", worker.name), |it| it["spec"]["unschedulable"] == true).await;
        }
        for worker in batch {
            stack.node(&*format!("new-{}", worker.name)).await;
        }
        for worker in batch {
            stack.aws.released(&worker.id).await;
        }
    }

    assert_eq!(stack.cluster.fewest_ready("kafka", 3), 2);
}

#[tokio::test]
async fn a_setting_that_its_kind_of_notice_ignores_is_warned_of_at_load() {
    let stack = Stack::start().await;
    let daemon = stack.daemon().settings("notice.request.terminate_early = true").start().await;
    daemon.logged("notice.request.terminate_early").await;
    let output = stack.cli(&["policy", "check", stack.policy_dir().to_str().unwrap()]).await;
    assert_says(&output.stderr, &["warning", "terminate_early"]);
}
