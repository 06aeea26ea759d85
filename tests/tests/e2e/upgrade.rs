//! From the previous release to this one, in the middle of drains. `make upgrade-check` builds that release.

use std::env;
use std::path::PathBuf;

use ebbtide_tests::*;

use crate::packaging::run;
use crate::steps::*;

/// As `PREVIOUS_RELEASE` in the Makefile.
const PREVIOUS_RELEASE: &str = "8718c6f";

/// Gives the cluster the previous release's CRD and RBAC, and returns its ServiceAccount's token.
async fn install_previous(stack: &Stack) -> String {
    stack.install_crd().await;
    apply(stack, run("git", &["show", &format!("{PREVIOUS_RELEASE}:config/manifests.yaml")]).await.ok()).await;
    stack.cluster.token(NAMESPACE, "ebbtide", None).await
}

async fn apply(stack: &Stack, manifests: String) {
    let file = stack.write("applied.yaml", manifests);
    stack.cluster.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", file.to_str().unwrap()]).await.ok();
}

/// One replica hands over to the other while a hook is held, a request is being drained and a third node has not
/// been heard of. The RBAC stays the previous release's throughout.
#[tokio::test]
#[ignore = "run by `make upgrade-check`"]
async fn drains_that_the_previous_release_began_are_finished_and_undone() {
    let previous = PathBuf::from(env::var_os("EBBTIDE_PREVIOUS_BIN").expect("EBBTIDE_PREVIOUS_BIN names its binary"));
    let stack = Stack::start().await;
    let token = install_previous(&stack).await;
    let [hooked, asked, later] = nodes(&stack, ["hooked", "asked", "later"]).await;
    // The previous release refuses the option `force`, so the pod of the request has a controller. That makes no successor,
    // so the pod runs to completion, and none is waited for.
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Keeper", "name": "a", "uid": "1", "controller": true});
    let kept = pod_on(&asked)
        .lingers()
        .grace(600)
        .with(json!({"metadata": {"ownerReferences": [owner]}, "spec": {"restartPolicy": "Never"}}));
    stack.cluster.pods([pod_on(&hooked).lingers().grace(600), kept, pod_on(&later)]).await;
    balance(&stack, Balancer::target_group("front"), [&hooked, &asked]);
    let launch = stack.daemon().token(&token).config("keep_drains = '1s'");
    let leaving = launch.clone().binary(&previous).env("POD_NAME", "first").start().await;
    stack.aws.scale_in(&hooked.id);
    request_with(&stack, &asked, "true").await;
    for node in [&hooked, &asked] {
        stack.cluster.seen(&node.name, Change::Deleting).await;
        stack.aws.called("elbv2:DeregisterTargets", &node.id).await;
    }
    let before = stack.drain_until(&hooked.id, |drain| drain["status"]["podsLeft"] == 1).await;

    apply(&stack, stack.cli(&["crd"]).await.ok()).await;
    let _arriving = launch.env("POD_NAME", "second").start().await;
    leaving.terminate().await.ok();
    leads(&stack, "second").await;

    let is_taken_over = |drain: &Value| drain["status"]["leader"].as_str().is_some_and(|it| it.starts_with("second/"));
    released_once_removed(&stack, &hooked, "hooked").await;
    assert_eq!(stack.aws.action(&hooked.id, HOOK).ending, Some(Ending::Continue));
    let after = stack.drain_until(&hooked.id, is_taken_over).await;
    assert_eq!(after["status"]["times"]["started"], before["status"]["times"]["started"]);
    stack.cluster.gone("nodes/hooked").await;

    stack.cluster.patch("nodes/asked", json!({"metadata": {"annotations": {"ebbtide.dev/drain": null}}})).await;
    stack.aws.called("elbv2:RegisterTargets", &asked.id).await;
    stack.cluster.until("nodes/asked", |node| node["spec"]["unschedulable"] != true).await;
    assert_as_it_joined(&stack, &asked).await;

    stack.aws.scale_in(&later.id);
    released_after(&stack, &later, "later").await;
    eventually("every Drain is cleared away", || async { stack.drains().await.is_empty() }).await;
}
