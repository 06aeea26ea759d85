//! The operator's brakes: a pause, the ceiling on nodes out of service, and a word about one drain.

use ebbtide_tests::*;

use crate::action_runs::{run, webhook};
use crate::steps::*;

const LEASE: &str = "ebbtide:leases/ebbtide";

fn pause_annotation(value: Value) -> Value {
    json!({"metadata": {"annotations": {"ebbtide.dev/pause": value}}})
}

#[tokio::test]
async fn a_pause_holds_drains_and_their_clocks_on_every_replica_while_hooks_live_and_undoing_goes_on() {
    let stack = Stack::start().await;
    let [running, later, _, spot] = nodes(&stack, ["running", "later", "drained", "spot"]).await;
    let first = Pod::new("first").on(&running).annotation("ebbtide.dev/wave", "first").lingers();
    stack.cluster.pods([first, pod_on(&running), pod_on(&later), pod_on(&spot)]).await;
    stack.aws.put_hook(GROUP, Hook::terminate(HOOK).heartbeat(30));
    let leader = stack.daemon().env("POD_NAME", "leader").start().await;
    leads(&stack, "leader").await;
    let standby = stack.daemon().env("POD_NAME", "standby").start().await;
    stack.cli(&["drain", "--force", "drained"]).await.ok();
    stack.aws.scale_in(&running.id);
    stack.cluster.seen("first", Change::Deleting).await;
    let deadline = |drain: &Value| drain["status"]["deadline"].is_string().then(|| time(&drain["status"]["deadline"]));
    let before = deadline(&stack.drain_until(&running.id, |drain| deadline(drain).is_some()).await).unwrap();

    stack.cli(&["pause", "--reason", "the \"db\" is\nfailing over"]).await.ok();

    held(&stack, &running, "Paused").await;
    stack.cluster.remove_pod("pods/first").await;
    stack.aws.scale_in(&later.id);
    held(&stack, &later, "Paused").await;
    stack.aws.spot_warning(&spot.id);
    stack.cluster.seen("spot", Change::Deleting).await;
    stack.cli(&["cancel", "drained"]).await.ok();
    let status = stack.cli(&["status"]).await.ok();
    assert_says(status.lines().next().unwrap(), &["ebbtide is paused by admin since", "the \"db\" is failing over"]);
    assert_says(&stack.cli(&["explain", "later"]).await.ok(), &["held (Paused)", "paused by admin: the"]);
    assert_eq!(leader.metric(r#"ebbtide_drains_held{reason="Paused"}"#).await, Some(2.0));
    standby.metric_reaches(r#"ebbtide_pause_info{by="admin",reason="the \"db\" is failing over"}"#, 1.0).await;

    leader.terminate().await;
    leads(&stack, "standby").await;
    standby.metric_reaches(r#"ebbtide_drains_held{reason="Paused"}"#, 2.0).await;
    let beats = stack.aws.action(&later.id, HOOK).heartbeats.len();
    eventually("a further heartbeat", || async { stack.aws.action(&later.id, HOOK).heartbeats.len() > beats }).await;
    stays(&stack, "running").await;
    assert_as_it_joined(&stack, &later).await;

    assert_says(&stack.cli(&["resume"]).await.ok(), &["Resumed"]);

    released_after(&stack, &running, "running").await;
    released_after(&stack, &later, "later").await;
    let after = deadline(&stack.phase(&running.id, "Completed").await).unwrap();
    assert!(after >= before + A_WHILE, "the pause used up the drain's time");
    assert_eq!((standby.metric("ebbtide_paused").await, standby.metric("ebbtide_pause_info").await), (Some(0.0), None));
    assert_eq!(stack.cli(&["resume"]).await.ok(), "ebbtide was not paused.\n");
}

#[tokio::test]
async fn a_pause_needs_no_daemon_can_stop_a_spot_drain_ends_by_itself_and_holds_when_it_cannot_be_read() {
    let stack = Stack::start().await;
    let [spot, asked] = nodes(&stack, ["spot", "asked"]).await;
    stack.cluster.pods([pod_on(&spot), pod_on(&asked)]).await;
    assert_says(&stack.cli(&["pause", "-n", "nowhere"]).await.failed(), &["there is no namespace nowhere"]);
    assert_says(&stack.cli(&["pause", "--for", "0s"]).await.failed(), &["longer than 0s"]);

    let paused = stack.cli(&["pause", "--all"]).await;
    assert_says(&paused.stderr, &["no daemon has run yet"]);
    paused.ok();
    stack.aws.spot_warning(&spot.id);
    let daemon = stack.daemon().start().await;

    held(&stack, &spot, "Paused").await;
    stays(&stack, "spot").await;
    assert_says(&stack.cli(&["pause", "--all", "--for", "2s"]).await.ok(), &["was already paused", " until "]);
    stack.phase(&spot.id, "Completed").await;
    assert!(!stack.cli(&["status"]).await.ok().contains("paused"));

    stack.cluster.patch(LEASE, pause_annotation(json!("{not JSON"))).await;
    daemon.metric_reaches("ebbtide_paused", 1.0).await;
    request(&stack, &asked).await;
    held(&stack, &asked, "Paused").await;
    let listed = stack.cli(&["status", "-o", "json"]).await;
    assert_says(&listed.stderr, &["{not JSON"]);
    assert_eq!(listed.ok().parse::<Value>().unwrap()[0]["held"], "Paused");
    stack.cluster.patch(LEASE, pause_annotation(Value::Null)).await;
    stack.phase(&asked.id, "Completed").await;
}

#[tokio::test]
async fn the_daemons_own_rights_are_enough_to_pause() {
    let stack = Stack::start().await;
    let (config, token) = crate::install::install(&stack, json!({})).await;
    let daemon = stack.daemon().without("policy").config(&config).token(&token).start().await;
    let kubeconfig = stack.cluster.kubeconfig_for(&stack.cluster.proxy.url(), &token);

    let output = stack.cli(&["pause", "--kubeconfig", kubeconfig.to_str().unwrap()]).await.ok();

    assert_says(&output, &["paused by system:serviceaccount:ebbtide:ebbtide"]);
    daemon.metric_reaches("ebbtide_paused", 1.0).await;
}

/// One Health event that reboots all these nodes, in a window that opens in 55 minutes.
fn reboot_all(stack: &Stack, nodes: &[Node]) {
    let mut event = fixture("health-reboot-several-entities", &nodes[0].id);
    let date =
        |minutes: u64| (jiff::Timestamp::now() + secs(60 * minutes)).strftime("%a, %-d %b %Y %T GMT").to_string();
    let entities: Vec<_> = nodes.iter().map(|node| json!({"entityValue": node.id})).collect();
    merge(&mut event, json!({"detail": {"startTime": date(55), "endTime": date(175), "affectedEntities": entities}}));
    stack.aws.send_raw(event);
}

/// Waits until this many drains are done and the ceiling holds the rest, and returns the nodes of each kind.
async fn settled<'a>(stack: &Stack, daemon: &Daemon, nodes: &'a [Node], out: usize) -> (Vec<&'a Node>, Vec<&'a Node>) {
    eventually(&format!("{out} nodes are out of service, and the others held"), || async {
        let drains = stack.drains().await;
        let done =
            |node: &&Node| drains.iter().any(|it| it["metadata"]["name"] == node.id && has_condition(it, "Drained"));
        let (done, rest): (Vec<_>, Vec<_>) = nodes.iter().partition(done);
        let held = daemon.metric(r#"ebbtide_drains_held{reason="Ceiling"}"#).await;
        if done.len() == out && held == Some(rest.len() as f64) { Ok((done, rest)) } else { Err((done.len(), held)) }
    })
    .await
}

#[tokio::test]
async fn one_event_for_every_node_takes_only_the_ceilings_share_out_and_what_is_certain_or_asked_for_passes() {
    let stack = Stack::start().await;
    let nodes = stack.nodes("node", 10).await;
    stack.cluster.pods(nodes.iter().map(pod_on)).await;
    let launch = stack.daemon().settings("delete_node = 'never'");
    let daemon = launch.clone().start().await;

    reboot_all(&stack, &nodes);

    let (out, waiting) = settled(&stack, &daemon, &nodes, 2).await;
    stack.event(&waiting[0].name, "DrainHeld: held by the ceiling of 2").await;
    assert_eq!(stack.cluster.all(Change::Cordoned).len(), 2);

    daemon.terminate().await;
    let daemon = launch.config("max_out_of_service = 3").start().await;
    settled(&stack, &daemon, &nodes, 3).await;

    cancel(&stack, out[0]).await;
    let others: Vec<Node> = nodes.iter().filter(|node| node.id != out[0].id).cloned().collect();
    let (_, waiting) = settled(&stack, &daemon, &others, 3).await;
    assert_eq!(stack.cluster.all(Change::Cordoned).len(), 4);

    stack.aws.spot_warning(&waiting[0].id);
    stack.aws.scale_in(&waiting[1].id);
    stack.cli(&["drain", "--force", &waiting[2].name]).await.ok();
    let (_, waiting) = settled(&stack, &daemon, &others, 6).await;
    assert_as_it_joined(&stack, waiting[0]).await;
}

#[tokio::test]
async fn a_blocked_drain_is_measured_explained_extended_and_told_to_let_one_pod_go() {
    let stack = Stack::start().await;
    let node = stack.node("db").await;
    guarded_pod(&stack, &node).await;
    stack.cluster.pods([Pod::new("last").on(&node).annotation("ebbtide.dev/wave", "last")]).await;
    stack.cluster.daemon_set(Pod::new("agent").on(&node)).await;
    let daemon = stack.daemon().start().await;
    assert_says(&stack.cli(&["extend", "db", "5m"]).await.failed(), &["there is no drain of db"]);
    stack.aws.scale_in(&node.id);
    let bypass = |drain: &Value| drain["status"]["bypassAt"]["default/db"].clone();
    let before = bypass(&stack.drain_until(&node.id, |drain| bypass(drain).is_string()).await);
    daemon.metric_reaches("ebbtide_blocked_seconds", 1.0).await;
    let explained = stack.cli(&["explain", "db"]).await.ok();
    assert_says(&explained, &["Deleted past its budget", &format!("default/db  at {}", before.as_str().unwrap())]);

    assert_says(&stack.cli(&["extend", "db", "20m"]).await.ok(), &["db: the drain has 20m more, and ends by"]);

    let drain = stack.drain(&node.id).await.unwrap();
    assert_eq!(time(&bypass(&drain)), time(&before) + secs(1_200));
    assert_eq!(timeline(&drain, "DrainExtended"), ["admin gave the drain 20m more"]);
    let agent = stack.cluster.when("agent-*", Change::Bound).unwrap().name;
    for (args, complaint) in [
        (["--pod", "default/dbb"], "there is no pod default/dbb on db; did you mean default/db?"),
        (["--pod", &agent], "stays on the node"),
        (["--action", "mute"], "no blocking run"),
    ] {
        assert_says(&stack.cli(&[&["let-go", "db"], &args[..]].concat()).await.failed(), &[complaint]);
    }

    stack.cli(&["let-go", "db", "--pod", "db"]).await.ok();

    released_after(&stack, &node, "last").await;
    assert_eq!(stack.cluster.seen("db", Change::Deleting).await.grace, Some(1));
    assert_eq!(timeline(&stack.phase(&node.id, "Completed").await, "LetGo"), ["admin let pod default/db go"]);
    assert_eq!(daemon.metric("ebbtide_blocked_seconds").await, Some(0.0));
    assert_says(&stack.cli(&["extend", "db", "5m"]).await.failed(), &["has ended as Completed"]);
}

#[tokio::test]
async fn a_blocking_action_is_let_go_for_one_drain_only_and_an_extension_does_not_move_the_deadline_of_aws() {
    let stack = Stack::start().await;
    let [asked, reclaimed] = nodes(&stack, ["asked", "reclaimed"]).await;
    stack.cluster.pods([pod_on(&asked), pod_on(&reclaimed)]).await;
    let receiver = Receiver::start();
    receiver.replies([Reply::hang()]);
    let config = webhook("mute", &receiver.url(), "attempt_timeout = '1h'");
    let daemon = stack.daemon().config(&config).settings(&run("mute", "timeout = '1h'")).start().await;
    request(&stack, &asked).await;
    reclaim(&stack, &reclaimed);
    for node in [&asked, &reclaimed] {
        waits_for(&stack, node, "for run mute").await;
    }
    daemon.metric_reaches("ebbtide_blocked_seconds", 1.0).await;
    assert_says(&stack.cli(&["let-go", "asked", "--action", "mut"]).await.failed(), &["it has: mute"]);

    stack.cli(&["let-go", "asked", "--action", "mute"]).await.ok();

    assert_eq!(timeline(&stack.phase(&asked.id, "Completed").await, "LetGo"), ["admin let run mute go"]);
    assert_says(&stack.cli(&["extend", "reclaimed", "1h"]).await.ok(), &["but AWS waits only until"]);
    assert!(stack.cluster.when("reclaimed", Change::Deleting).is_none());

    stack.cli(&["cancel", "asked"]).await.ok();
    let _again = stack.spawn_cli(&["drain", "--force", "asked"]);
    waits_for(&stack, &asked, "for run mute").await;
}
