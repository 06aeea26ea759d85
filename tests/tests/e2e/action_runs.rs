//! What a run means to a drain, and how Jobs and SSM commands are seen through.

use ebbtide_tests::*;

/// A blocking run of the action of the same name, with further keys.
pub fn run(name: &str, more: &str) -> String {
    format!("[run.{name}]\nstage = 'pre-drain'\naction = '{name}'\nblocking = true\n{more}\n")
}

pub fn webhook(name: &str, url: &str, more: &str) -> String {
    format!("[actions.{name}]\ntype = 'webhook'\nurl = '{url}'\n{more}\n")
}

/// Waits for a run's result.
pub async fn result(stack: &Stack, node: &Node, name: &str) -> Value {
    let of = |drain: &Value| drain["status"]["runs"][name]["result"].clone();
    of(&stack.drain_until(&node.id, |drain| of(drain).is_object()).await)
}

#[track_caller]
pub fn assert_failed(result: &Value, cause: &str) {
    assert!(result["ok"] == false && result["error"].as_str().unwrap().contains(cause), "no `{cause}` in {result}");
}

#[tokio::test]
async fn a_failing_run_is_passed_over_held_for_or_fatal_as_its_settings_say() {
    let stack = Stack::start().await;
    let (mut config, mut settings, mut cases) = (String::new(), String::new(), Vec::new());
    for (name, reply, keys) in [
        ("best-effort", Reply::hang(), "timeout = '1h'"),
        ("continues", Reply::status(500), "retries = 1"),
        ("holds", Reply::status(500), "retries = 0\non_failure = 'hold'\ntimeout = '1h'"),
        ("fails", Reply::status(500), "retries = 0\non_failure = 'fail'"),
        ("spot", Reply::hang(), "timeout = '1h'"),
    ] {
        let (node, receiver) = (stack.node(Node::new(name).label("case", name)).await, Receiver::start());
        stack.cluster.pod(Pod::new(name).on(&node).grace(5)).await;
        receiver.replies([reply]);
        config += &webhook(name, &receiver.url(), "attempt_timeout = '1h'");
        let text = run(name, &format!("{keys}\nnode_selector.case = '{name}'"));
        settings += &if name == "best-effort" { text.replace("blocking = true", "") } else { text };
        cases.push((node, receiver));
    }
    let ends = Receiver::start();
    config += &webhook("end", &ends.url(), "");
    settings += "[run.done]\nstage = 'done'\naction = 'end'\n[run.failed]\nstage = 'failed'\naction = 'end'";
    let _daemon = stack.daemon().config(&config).settings(&settings).start().await;
    let [best_effort, continues, holds, fails, spot] = &cases[..] else { unreachable!() };

    [best_effort, continues, holds].iter().for_each(|(node, _)| stack.aws.scale_in(&node.id));
    stack.aws.late_spot_warning(&spot.0.id, secs(25));
    let refusal = stack.cli(&["drain", "--force", "fails"]).await.failed();

    assert!(refusal.contains("run fails failed: HTTP 500"), "{refusal}");
    assert!(stack.cluster.when("fails", Change::Deleting).is_none());

    stack.aws.released(&best_effort.0.id).await;
    assert_eq!(best_effort.1.received(1).await.len(), 1);

    stack.aws.released(&continues.0.id).await;
    assert_failed(&result(&stack, &continues.0, "continues").await, "HTTP 500");
    assert_eq!(continues.1.requests().len(), 2);

    holds.1.received(3).await;
    assert!(stack.cluster.when("holds", Change::Deleting).is_none());
    holds.1.replies([Reply::status(200)]);
    stack.aws.released(&holds.0.id).await;

    // The run still hangs, and has most of its hour left.
    stack.cluster.seen("spot", Change::Stopped).await;
    assert_eq!(spot.1.requests().len(), 1);

    let told: Vec<_> = ends.received(5).await.iter().map(Received::json).collect();
    let of = |node: &Node| told.iter().find(|event| event["instance"]["id"] == node.id).unwrap();
    assert_eq!([&of(&fails.0)["stage"], &of(&fails.0)["outcome"]], ["failed", "failed"]);
    assert_eq!([&of(&holds.0)["stage"], &of(&holds.0)["outcome"]], ["done", "completed"]);
    assert_ne!(of(&holds.0)["id"], of(&continues.0)["id"]);
}

#[tokio::test]
async fn a_new_leader_repeats_no_finished_run_and_creates_no_job_twice() {
    let stack = Stack::start().await;
    let (node, _other) = (stack.node("a").await, stack.node("b").await);
    stack.cluster.start_controllers();
    stack.cluster.play_image("slow", Play::default());
    stack.aws.script("slow", Script { takes: secs(3600), ..Script::default() });
    let (answered, unanswered) = (Receiver::start(), Receiver::start());
    unanswered.replies([Reply::hang(), Reply::status(200)]);
    let config = webhook("answered", &answered.url(), "")
        + &webhook("unanswered", &unanswered.url(), "attempt_timeout = '1h'")
        + "[actions.kept]\ntype = 'job'\nimage = 'slow'\n[actions.removed]\ntype = 'job'\nimage = 'slow'\n"
        + "[actions.script]\ntype = 'ssm'\ndocument = 'slow'";
    let settings = ["answered", "unanswered", "kept", "removed"].map(|name| run(name, "timeout = '1h'")).concat()
        + &run("script", "timeout = '1h'").replace("blocking = true", "");
    let launch = stack.daemon().config(&config).settings(&settings);
    let first = launch.clone().start().await;
    stack.cluster.proxy.fail("create */jobs", Fault::lose_reply().containing("ebbtide-kept-").times(1));
    stack.aws.scale_in(&node.id);
    result(&stack, &node, "answered").await;
    unanswered.received(1).await;
    let begun = |drain: &Value| {
        ["kept", "removed", "script"].iter().all(|run| drain["status"]["runs"][run]["handle"].is_string())
    };
    let drain = stack.drain_until(&node.id, begun).await;
    let kept_pod = stack.cluster.seen("ebbtide-kept-*", Change::Ready).await.name;

    first.kill();
    let removed = drain["status"]["runs"]["removed"]["handle"].as_str().unwrap();
    stack.cluster.delete(&format!("{NAMESPACE}:jobs/{removed}")).await;
    let creations = stack.cluster.proxy.fail("create */jobs", Fault::delay(millis(1)));
    let looks = stack.aws.calls("ssm:GetCommandInvocation").len();
    let _second = launch.start().await;

    assert_failed(&result(&stack, &node, "removed").await, "was deleted");
    stack.cluster.finish_pod(&format!("{NAMESPACE}:pods/{kept_pod}"), 0).await;
    assert_eq!(result(&stack, &node, "kept").await["ok"], true);
    eventually("the command is followed", || async { stack.aws.calls("ssm:GetCommandInvocation").len() > looks + 1 })
        .await;
    stack.aws.released(&node.id).await;
    assert_eq!(creations.hits(), 0);
    assert_eq!(stack.cluster.names(Change::Bound).iter().filter(|pod| pod.starts_with("ebbtide-kept-")).count(), 1);
    assert_eq!((answered.requests().len(), stack.aws.commands().len()), (1, 1));
    let [before, after] = &unanswered.requests()[..] else { panic!("{:?}", unanswered.requests()) };
    assert_eq!(before.header("idempotency-key"), after.header("idempotency-key"));
}

#[tokio::test]
async fn a_job_says_why_it_failed_and_runs_on_the_leaving_node_only_if_asked() {
    let stack = Stack::start().await;
    let node = stack.node("only").await;
    stack.cluster.start_controllers();
    stack.cluster.play_image("broken", Play::exits(millis(0), 3));
    // A scheduler that has just started may take longer to judge a pod than the run below has.
    stack.cluster.pod(Pod::new("scheduled")).await;
    stack.cluster.job(Pod::new("controlled").exits(millis(0), 0)).await;
    let config = "
        [actions.broken]
        type = 'job'
        on_node = true
        template = 'spec: {template: {spec: {containers: [{name: backup, image: broken}]}}}'
        [actions.homeless]
        type = 'job'
        image = 'fine'";
    let settings = run("broken", "retries = 0") + &run("homeless", "timeout = '12s'");
    let _daemon = stack.daemon().config(config).settings(&settings).start().await;

    stack.aws.scale_in(&node.id);

    let broken = result(&stack, &node, "broken").await;
    assert_failed(&broken, "BackoffLimitExceeded; container backup exited with 3");
    assert_eq!(broken["code"], 3);
    assert_eq!(stack.cluster.seen("ebbtide-broken-*", Change::Bound).await.node, "only");
    assert_failed(&result(&stack, &node, "homeless").await, "timed out: Job ebbtide-homeless-");
    assert!(stack.cluster.when("ebbtide-homeless-*", Change::Bound).is_none());
    stack.aws.released(&node.id).await;
}

#[tokio::test]
async fn an_ssm_command_is_sent_again_only_if_it_surely_did_not_run_or_has_failed() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let script = Script::default;
    stack.aws.script("steps", Script { steps: vec!["one".into(), "two".into()], stdout: "ok".into(), ..script() });
    stack.aws.script("exits", Script { code: 7, stderr: "disk full".into(), stdout: "x".repeat(9000), ..script() });
    stack.aws.script("unstarted", Script { code: -1, status: Some("TimedOut"), ..script() });
    stack.aws.script("endless", Script { takes: secs(3600), ..script() });
    stack.aws.fail("ssm:SendCommand", Fault::lose_reply().containing("unanswered"));
    stack.aws.fail("ssm:SendCommand", Fault::error(400, "InvalidInstanceId").containing("agentless"));
    stack.aws.fail("ssm:SendCommand", Fault::throttle().containing("throttled").times(1));
    stack.aws.fail("ssm:GetCommandInvocation", Fault::status(500).times(4));
    let names = ["steps", "exits", "unstarted", "endless", "unanswered", "agentless", "throttled"];
    let config = names.map(|name| format!("[actions.{name}]\ntype = 'ssm'\ndocument = '{name}'\n")).concat();
    let settings =
        names.map(|name| run(name, if name == "endless" { "timeout = '8s'" } else { "retries = 1" })).concat();
    let _daemon = stack.daemon().config(&config).settings(&settings).start().await;

    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    let of = |name| result(&stack, &node, name);
    assert_eq!(of("steps").await["body"], "ok\nok");
    assert_eq!(of("throttled").await["ok"], true);
    let exits = of("exits").await;
    assert_failed(&exits, "Failed: disk full");
    assert_eq!((&exits["code"], exits["body"].as_str().unwrap().len()), (&json!(7), 4096));
    assert_failed(&of("unstarted").await, "TimedOut");
    assert_eq!(of("unstarted").await["code"], Value::Null);
    assert_failed(&of("endless").await, "timed out");
    assert_failed(&of("unanswered").await, "may have been started");
    assert_failed(&of("agentless").await, "SSM agent is not connected");
    stack.aws.called("ssm:CancelCommand", &node.id).await;
    let sent = names.map(|name| stack.aws.commands().iter().filter(|command| command.document == name).count());
    assert_eq!(sent, [1, 2, 2, 1, 1, 0, 1]);
}
