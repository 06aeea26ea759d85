//! `ebbtide simulate`, from files and from a live cluster.

use std::ffi::OsStr;

use ebbtide_tests::*;

/// Runs `ebbtide simulate` on a file with these bytes, without a cluster or AWS.
async fn simulate(scenario: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("scenario.toml"), scenario).unwrap();
    let mut command = command(binary());
    command.current_dir(dir.path()).env_clear().args(["simulate", "scenario.toml"]).args(flags);
    Process::start("simulate", command, dir.path()).finished().await
}

fn shipped(name: impl AsRef<OsStr>) -> String {
    std::fs::read_to_string(root().join("config/scenarios").join(name.as_ref())).unwrap()
}

fn bar<'a>(story: &'a Value, name: &str) -> &'a Value {
    let found = story["nodes"][0]["bars"].as_array().unwrap().iter().find(|bar| bar["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {story:#}"))
}

/// When a bar begins, in whole seconds from the start.
fn begins(story: &Value, name: &str) -> i64 {
    let time = |text: &Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    time(&bar(story, name)["start"]).duration_since(time(&story["start"])).as_secs()
}

#[tokio::test]
async fn every_shipped_scenario_and_the_manuals_meets_its_expectations() {
    let manual = std::fs::read_to_string(root().join("docs/reference/scenarios.md")).unwrap();
    let documented = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap().to_owned();
    let files = std::fs::read_dir(root().join("config/scenarios")).unwrap();
    let scenarios: Vec<String> = files.map(|file| shipped(file.unwrap().file_name())).chain([documented]).collect();
    assert!(scenarios.len() > 8);

    for scenario in scenarios {
        let timeline = simulate(&scenario, &[]).await.ok();
        assert!(timeline.contains("\nok      expect.") && !timeline.contains("FAILED"), "{scenario}{timeline}");
    }
}

#[tokio::test]
async fn a_file_saved_on_windows_gives_the_same_timeline_with_pods_balancers_and_actions() {
    let scenario = shipped("waves.toml");

    let timeline = simulate(format!("\u{feff}{}", scenario.replace('\n', "\r\n")), &[]).await.ok();

    assert_eq!(timeline, simulate(&scenario, &[]).await.ok());
    for (label, note) in [
        ("  pod kube-system/coredns ", "(wave 200: system-critical)"),
        ("  balancer ingress ", "deregistered 0:03.4 to 0:33.4"),
        ("  action mute-monitoring ", "succeeded 0:00.0 to 0:03.0 (pre-drain, blocking)"),
        ("  hook termination-hook ", "continue 0:00.0 to "),
    ] {
        let drawn = |line: &str| line.starts_with(label) && line.contains('█') && line.contains(note);
        assert!(timeline.lines().any(drawn), "no {label} with {note} in:\n{timeline}");
    }
}

#[tokio::test]
async fn an_expectation_that_does_not_hold_fails_the_command_and_says_what_happened() {
    let scenario = shipped("spot.toml").replace("bypassed = [\"db\"]", "bypassed = []");

    let (text, json) = (simulate(&scenario, &[]).await, simulate(&scenario, &["--json"]).await);

    assert_eq!((text.code, json.code), (Some(1), Some(1)));
    assert!(text.stdout.contains("FAILED  expect.bypassed: node-1: it is [\"db\"]"), "{}", text.stdout);
    let story: Value = json.stdout.parse().unwrap();
    let failed: Vec<&Value> =
        story["expectations"].as_array().unwrap().iter().filter(|it| it["holds"] == false).collect();
    assert_eq!(failed, [&json!({"key": "bypassed", "holds": false, "found": ["node-1: it is [\"db\"]"]})]);
    assert_eq!((&bar(&story, "default/db")["outcome"], begins(&story, "default/db")), (&json!("deleted"), 80));
    assert_eq!(story["nodes"][0]["deadline"], "2026-03-10T14:02:00.000Z");
}

#[tokio::test]
async fn an_expectation_changes_nothing_of_the_run() {
    let story = async |expect: &str| {
        let scenario = "notice = [{kind = 'termination-hook'}]\npod = [{name = 'web', replicas = 3}]";
        let mut story: Value = simulate(format!("{scenario}\n{expect}"), &["--json"]).await.stdout.parse().unwrap();
        (story["expectations"].take().as_array().unwrap().len(), story)
    };
    let (_, plain) = story("").await;
    assert_eq!(plain["workloads"][0]["lowestReady"], 3, "its pods are replaced first: {plain:#}");

    for expect in ["within = '1h'", "within = '1s'", "least_ready.web = 3", "stay = ['web']", "phase = 'Failed'"] {
        assert_eq!(story(&format!("expect.{expect}")).await, (1, plain.clone()), "{expect}");
    }
}

#[tokio::test]
async fn a_kind_of_pod_may_be_written_in_lower_case() {
    let story = async |kind: &str| {
        simulate(format!("notice = [{{kind = 'spot'}}]\npod = [{{name = 'logs', kind = '{kind}'}}]"), &[]).await.ok()
    };

    assert_eq!(story("daemonset").await, story("DaemonSet").await);
    assert_ne!(story("daemonset").await, story("Deployment").await);
}

#[tokio::test]
async fn a_mistake_gets_its_line_and_the_nearest_name() {
    for (lines, complaint) in [
        ("[[pod]]\nreplicsa = 2", "scenario.toml:4: pod.0.replicsa: unknown key `replicsa`; did you mean `replicas`?"),
        ("[[notice]]\nkind = 'spott'", "scenario.toml:4: notice.1.kind: unknown value `spott`; did you mean `spot`?"),
        ("[[pod]]\nname = 'web'\n[expect]\nstay = ['webb']", "scenario.toml:6: expect.stay: unknown value `webb`"),
        ("[settings.default]\ndelete_nod = 'never'", "scenario.toml:4: settings.default.delete_nod: unknown key"),
        ("moved_at = '1m'", "scenario.toml:3: notice.0.moved_at: is only for maintenance"),
    ] {
        let output = simulate(format!("[[notice]]\nkind = 'spot'\n{lines}"), &[]).await;

        assert!(output.stderr.contains(complaint), "{}", output.stderr);
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    }
}

#[tokio::test]
async fn a_live_node_is_simulated_with_its_pods_and_budgets_and_nothing_is_written() {
    let stack = Stack::start().await;
    let (node, other) = (stack.node(Node::new("worker-7").zone("us-east-1c")).await, stack.node("other").await);
    let secret =
        json!({"spec": {"containers": [{"name": "main", "image": "app", "env": [{"name": "K", "value": "hunter2"}]}]}});
    let pods = [
        Pod::new("db").on(&node).grace(40).with(secret),
        Pod::new("web").on(&node).grace(5),
        Pod::new("cache").on(&node).grace(5).annotation("ebbtide.dev/wave", "last"),
        Pod::new("queue-0").on(&node).grace(5).label("app", "queue"),
        Pod::new("queue-1").on(&node).grace(5).label("app", "queue"),
        Pod::new("elsewhere").on(&other),
    ];
    stack.cluster.pods(pods).await;
    stack.cluster.budget("keep-db", "db", 1).await;
    stack.cluster.budget("keep-one", "queue", 1).await;
    stack.cluster.until("poddisruptionbudgets/keep-one", |budget| budget["status"]["disruptionsAllowed"] == 1).await;
    let kubeconfig = stack.cluster.kubeconfig_for(&stack.cluster.proxy.url(), stack.cluster.admin_token());
    let live = async |node: &str, flags: &[&str]| {
        let mut command = stack.command(binary());
        command.env("KUBECONFIG", &kubeconfig).args(["simulate", "--node", node, "--notice", "spot"]).args(flags);
        Process::start("simulate", command, stack.dir()).finished().await
    };

    let story: Value = live("worker-7", &["--json"]).await.ok().parse().unwrap();

    assert_eq!(story["nodes"][0]["name"], "worker-7");
    assert_eq!(story["nodes"][0]["bars"].as_array().unwrap().len(), 5, "{story:#}");
    let fate = |pod: &str| (bar(&story, pod)["outcome"].as_str().unwrap(), begins(&story, pod));
    assert_eq!((fate("default/web"), fate("default/db")), (("evicted", 0), ("deleted", 70)));
    assert_eq!(fate("default/cache"), ("evicted", 105));
    // They share a budget, and no controller replaces the first.
    assert_eq!((fate("default/queue-0"), fate("default/queue-1")), (("evicted", 0), ("deleted", 105)));

    let printed = live(&node.id, &["--print-scenario"]).await.ok();
    assert!(printed.contains("zone = \"us-east-1c\"") && !printed.contains("hunter2"), "{printed}");
    let again: Value = simulate(&printed, &["--json"]).await.ok().parse().unwrap();
    assert_eq!(begins(&again, "default/db"), 70);

    assert!(live("worker7", &[]).await.failed().contains("there is no node worker7; did you mean worker-7?"));
    let _denied = stack.cluster.proxy.fail("* */poddisruptionbudgets", Fault::status(403));
    assert!(live("worker-7", &[]).await.failed().contains("cannot list budgets"));
    assert!(!stack.cluster.proxy.requests("* */pods").is_empty() && stack.cluster.proxy.writes().is_empty());
}

#[tokio::test]
async fn a_node_that_aws_has_rebooted_while_the_ceiling_held_it_is_not_drained_afterwards() {
    let timeline = simulate(shipped("ceiling.toml"), &[]).await.ok();

    let count = |reason: &str| timeline.lines().filter(|line| line.contains(reason)).count();
    assert_eq!(
        ["DrainHeld", "DrainStarted", "the instance is back"].map(|it| count(it).min(5)),
        [4, 1, 5],
        "{timeline}"
    );
}
