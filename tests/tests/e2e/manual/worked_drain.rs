//! The drain that "How it works" follows. With `--nocapture`, this prints the output to put on that page.

use ebbtide_tests::*;

use super::Page;
use super::terminal::Terminal;
use crate::steps::{balance, nodes};

/// Waits until each command of a section prints what the section shows.
pub async fn as_shown(terminal: &Terminal<'_>, section: &Page) {
    assert_ne!(section.sessions(), []);
    for (command, _) in section.sessions() {
        let printed = eventually(&format!("`{command}` prints what is shown"), || async {
            let printed = terminal.run(command).await.stdout;
            section.shows(command, &printed).map(|()| printed)
        })
        .await;
        println!("$ {command}\n{printed}");
    }
}

#[tokio::test]
async fn the_worked_drain_goes_as_the_page_says() {
    let (page, stack) = (Page::read("docs/how-it-works.md"), Stack::start().await);
    let terminal = Terminal::on(&stack);
    let [leaving, staying] = nodes(&stack, ["worker-1", "worker-2"]).await;
    balance(&stack, Balancer::target_group("front").delay(5), [&leaving, &staying]);
    let pod = |name| Pod::new(name).prefers(&leaving).stops_after(secs(1));
    stack.cluster.deployment(pod("cart").never_ready(), 1).await;
    terminal.run("kubectl expose deployment cart --port 80").await.ok();
    stack.cluster.deployment(pod("web").starts_after(secs(2)), 2).await;
    stack.cluster.budget("web", "web", 1).await;
    stack.cluster.deployment(pod("dns").critical().starts_after(secs(2)), 1).await;
    let cart_on = async |node: &Node| {
        let query = format!("pods?labelSelector=app=cart&fieldSelector=spec.nodeName={}", node.name);
        let pod = eventually("cart has a pod there", || async { stack.cluster.list(&query).await.pop() }).await;
        format!("pods/{}", text(&pod, "/metadata/name"))
    };
    stack.cluster.set_pod_ready(&cart_on(&leaving).await, true).await;
    stack.cluster.until("deployments/cart", |it| it["status"]["readyReplicas"] == 1).await;
    let _daemon = stack.daemon().start().await;

    stack.aws.scale_in(&leaving.id);

    as_shown(&terminal, &page.section("## 4. Each pod goes when it can be spared")).await;
    stack.cluster.set_pod_ready(&cart_on(&staying).await, true).await;
    stack.aws.released(&leaving.id).await;
    stack.cluster.gone("nodes/worker-1").await;
    as_shown(&terminal, &page.section("## 5. The instance is released")).await;
    assert_eq!(["cart", "web", "dns"].map(|app| stack.cluster.fewest_ready(app, 1 + u32::from(app == "web"))), [1; 3]);
}

#[tokio::test]
async fn the_readmes_audit_is_real_output() {
    let stack = Stack::start().await;
    let terminal = Terminal::on(&stack);
    let [_, second, third] = nodes(&stack, ["worker-1", "worker-2", "worker-3"]).await;
    stack.cluster.stateful_set(crate::steps::apart("kafka"), 3).await;
    stack.cluster.budget("kafka", "kafka", 3).await;
    stack.cluster.deployment(Pod::new("cart").prefers(&second), 1).await;
    stack.cluster.deployment(Pod::new("search").prefers(&third), 2).await;

    as_shown(&terminal, &Page::read("README.md").section("## Audit your cluster")).await;
}
