//! The guides' commands and files, typed as they stand.

use ebbtide_tests::*;

use super::Page;
use super::terminal::Terminal;
use super::worked_drain::as_shown;
use crate::policy_authoring::cargo;
use crate::steps::{assert_says, nodes, request};

#[tokio::test]
async fn a_local_cluster_is_protected_against_kubectl_drain() {
    let (page, stack) = (Page::read("docs/guides/try-it.md"), Stack::start().await);
    stack.cluster.start_controllers();
    stack.cluster.join(&Node::new("kind-worker").provider_id("kind://docker/kind/kind-worker")).await;
    let terminal = Terminal::on(&stack).with("https://172.18.0.1:9443", stack.webhook_url());
    let (webhook, server) = (stack.webhook_port.number, Port::free());
    let on_loopback = format!("listen = '127.0.0.1:{webhook}'\n[server]\nlisten = '127.0.0.1:{}'", server.number);
    terminal.save(&format!("{}{on_loopback}", page.block("toml", "# ebbtide.toml")));

    let daemon = terminal.start(page.block("sh", "ebbtide run"));
    daemon.logged("the API server reaches the eviction webhook").await;
    terminal.run(page.block("sh", "kubectl create")).await.ok();
    stack.cluster.join(&Node::new("kind-worker2").provider_id("kind://docker/kind/kind-worker2")).await;
    let draining = page.section("## 3. Drain its node");
    let (command, _) = draining.sessions()[0];
    let drain = terminal.start(command);

    as_shown(&terminal, &page.section("## 4. See why the pod waits")).await;
    let drained = drain.finished().await;
    draining.shows(command, &(drained.stderr.clone() + &drained.ok())).unwrap();
    assert_eq!(stack.cluster.fewest_ready("cart", 1), 1);
    as_shown(&terminal, &page.section("## 5. See what it cost")).await;
    terminal.run(page.block("sh", "kubectl delete")).await.ok();
    daemon.terminate().await.ok();
    let labels = stack.cluster.get("nodes/kind-worker").await["metadata"]["labels"].to_string();
    assert!(!labels.contains("exclude-from") && !labels.contains("ebbtide"), "{labels}");
}

/// The config that the installed chart holds, as a file for a daemon that runs outside its pod.
const INSTALLED_CONFIG: &str = r"kubectl -n ebbtide get configmap ebbtide -o 'jsonpath={.data.ebbtide\.toml}'";
/// No pod stands behind the webhook's Service here, and its address is not on loopback.
const NO_WEBHOOK: (&str, &str) = ("config/chart", "config/chart --set evictionWebhook.enabled=false");

#[tokio::test]
async fn ebbtide_is_installed_upgraded_and_removed() {
    let (page, stack, moto) = (Page::read("docs/guides/install.md"), Stack::start().await, Moto::start().await);
    stack.cluster.start_controllers();
    stack.aws.add_instance(Instance::new().cluster("prod").group("prod-workers"));
    // moto does not store where a hook sends its messages.
    let endpoints = format!("AWS_ENDPOINT_URL_AUTO_SCALING=$AWS_ENDPOINT_URL AWS_ENDPOINT_URL={}", moto.url());
    let terminal =
        Terminal::on(&stack).with("export ", format!("export {endpoints} ")).with(NO_WEBHOOK.0, NO_WEBHOOK.1);
    terminal
        .stand_in("aws", r#"while [ $# -gt 0 ]; do case $1 in --*-document) echo "$2" >"./$1";; esac; shift; done"#)
        .await;

    let steps = ["ebbtide enroll", "aws iam", "helm install"].map(|text| page.block("sh", text));
    terminal.run(&steps.concat()).await.ok();

    let document = |flag| serde_json::from_slice::<Value>(&std::fs::read(stack.dir().join(flag)).unwrap()).unwrap();
    assert_eq!(document("--assume-role-policy-document")["Statement"][0]["Effect"], "Allow");
    let rights = async || terminal.run("ebbtide iam-policy -f values.yaml --doctor").await.ok();
    assert_eq!(document("--policy-document"), serde_json::from_str::<Value>(&rights().await).unwrap());
    assert_says(&terminal.run(INSTALLED_CONFIG).await.ok(), &["/ebbtide-prod"]);

    let slip =
        terminal.run("echo '{cluster: a, queueUrl: https://a}' > slip.yaml; ebbtide iam-policy -f slip.yaml").await;
    assert_says(&slip.failed(), &["queueUrl must look like"]);

    let recipe = Page::read("docs/guides/roll.md").block("yaml", "terminate").to_owned();
    assert!(!rights().await.contains("EnterStandby"));
    terminal.run(&format!("echo '{recipe}' >> values.yaml")).await.ok();
    terminal.run(page.section("## 4. Install the chart").block("sh", "helm upgrade")).await.ok();
    assert_says(&rights().await, &["EnterStandby"]);
    assert_says(&terminal.run(INSTALLED_CONFIG).await.ok(), &["terminate = true"]);

    terminal.run("sed -i 's/{repository/{tag: next, repository/' values.yaml").await.ok();
    terminal.run(page.block("sh", "--force-conflicts")).await.ok();
    let pod = &stack.cluster.get("ebbtide:deployments/ebbtide").await["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["image"], "registry.example.com/ebbtide:next");

    terminal
        .run(&page.block("sh", "helm uninstall").replace("delete namespace", "delete --wait=false namespace"))
        .await
        .ok();
    stack.cluster.gone("customresourcedefinitions/drains.ebbtide.dev").await;
}

#[tokio::test]
async fn a_handlers_deployment_is_migrated_to_the_chart() {
    let (page, stack) = (Page::read("docs/guides/migrate.md"), Stack::start().await);
    let terminal = Terminal::on(&stack).with(NO_WEBHOOK.0, NO_WEBHOOK.1);
    let (name, url) = ("aws-node-termination-handler", stack.aws.queue_url(QUEUE));
    terminal.run(&format!("kubectl -n kube-system create deployment {name} --image {name} --replicas 0")).await.ok();
    let options = format!("ENABLE_SQS_TERMINATION_DRAINING=true QUEUE_URL={url}");
    terminal.run(&format!("kubectl -n kube-system set env deploy/{name} {options}")).await.ok();

    terminal.run(&page.blocks("sh").concat()).await.ok();

    assert_says(&terminal.run(INSTALLED_CONFIG).await.ok(), &[&url]);
    assert_says(&terminal.run("ebbtide iam-policy -f ebbtide/values.yaml --doctor").await.ok(), &[QUEUE]);
}

#[tokio::test]
async fn an_audit_fails_its_gate_until_the_causes_are_accepted() {
    let (page, stack) = (Page::read("docs/guides/audit.md"), Stack::start().await);
    let terminal = Terminal::on(&stack);
    let zoned = |name, zone| stack.node(Node::on(name, Instance::new().zone(zone)));
    let (first, _second) = (zoned("worker-1", "us-east-1a").await, zoned("worker-2", "us-east-1b").await);
    stack.cluster.deployment(Pod::new("cart").prefers(&first), 1).await;

    assert_eq!(terminal.run(page.block("sh", "--zone")).await.ok().matches("default/cart").count(), 2);
    assert_says(&terminal.run("cat audit.html").await.ok(), &["cart"]);

    terminal.run("ebbtide audit --fail-on down").await.failed();
    assert_says(&terminal.run(page.block("sh", "audit-accept")).await.ok(), &["(accepted)"]);
}

#[tokio::test]
async fn a_group_is_rolled_after_a_game_day() {
    let (page, stack) = (Page::read("docs/guides/roll.md"), Stack::start().await);
    let terminal = Terminal::on(&stack).with("--asg workers", format!("--asg {GROUP}"));
    let zoned = |name, zone| stack.node(Node::on(name, Instance::new().zone(zone)));
    let old = [zoned("worker-1", "us-east-1a").await, zoned("worker-2", "us-east-1b").await];
    stack.cluster.deployment(Pod::new("cart").prefers(&old[0]), 1).await;
    stack.aws.revise_template();
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;

    assert_says(&terminal.run(page.block("sh", "--as spot")).await.ok(), &["1 of 1 drained."]);
    assert!(!stack.cluster.is_cordoned(&old[0]).await);

    let rolled = stack.replacing(Some(millis(100)), terminal.run(page.block("sh", "--outdated"))).await.ok();
    assert_says(&rolled, &["2 of 2 drained and terminated."]);
    assert_eq!(stack.cluster.fewest_ready("cart", 1), 1);
}

#[tokio::test]
async fn a_blocked_drain_is_paused_explained_and_helped() {
    let (page, stack) = (Page::read("docs/guides/on-call.md"), Stack::start().await);
    let terminal = Terminal::on(&stack);
    let [node, _spare] = nodes(&stack, ["worker-7", "spare"]).await;
    stack.cluster.stateful_set(Pod::new("db").prefers(&node), 1).await;
    stack.cluster.budget("db", "db", 1).await;
    let _daemon = stack.daemon().start().await;
    request(&stack, &node).await;
    stack.event("db-0", "EvictionBlocked").await;

    assert_says(&terminal.run(page.block("sh", "ebbtide pause")).await.ok(), &["INC-412", "default/db-0"]);
    let (helping, cancel) = page.block("sh", "ebbtide let-go").trim().rsplit_once('\n').unwrap();
    terminal.run(helping).await.ok();
    stack.cluster.seen("db-0", Change::Deleting).await;
    terminal.run(cancel).await.ok();

    assert!(!stack.cluster.is_cordoned(&node).await);
}

#[tokio::test]
async fn a_policy_is_written_shipped_and_replayed() {
    let (page, stack) = (Page::read("docs/guides/policy.md"), Stack::start().await);
    // Another test builds `tier-last` in the same directory.
    let terminal = Terminal::on(&stack).with("tier-last", "guided").with("tier_last", "guided");
    let terminal = terminal.with("cp target", format!("cp {}", root().join("target/policy-tests").display()));
    let [node, _spare] = nodes(&stack, ["worker-7", "spare"]).await;
    stack.cluster.pod(Pod::new("db").on(&node).label("tier", "database")).await;
    let _daemon = stack.daemon().start().await;
    stack.aws.scale_in(&node.id);
    stack.aws.released(&node.id).await;

    // The terminal has no toolchain, so its lines run beside it.
    let mut lines = page.block("sh", "policy new").lines().filter(|line| !line.starts_with("rustup "));
    terminal.run(lines.next().unwrap()).await.ok();
    let folder = stack.dir().join("guided");
    std::fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let in_crate = async |script: &str| terminal.run(&format!("cd tier-last\n{script}")).await;
    for line in lines {
        match line.strip_prefix("cargo ") {
            Some(args) => drop(cargo(&folder, &Vec::from_iter(args.split(' '))).await),
            None => drop(in_crate(line).await.ok()),
        }
    }
    stack.write("guided/values.yaml", format!("cluster: {CLUSTER}"));
    assert_says(&in_crate(page.block("sh", "policy configmap")).await.ok(), &["guided", "ok      expect.order"]);

    let replay = || async {
        Some(in_crate(page.block("sh", "policy replay")).await)
            .filter(|it| it.stdout.contains("1 of 1 drains would change"))
    };
    eventually("the replay has the drain", replay).await;
}
