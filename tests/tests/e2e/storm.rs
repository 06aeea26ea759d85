//! Many nodes leave at once while calls fail and leaders die.

use std::collections::BTreeMap;
use std::time::Instant;

use ebbtide_tests::*;

use crate::steps::*;

const NODES: usize = 100;
const KILLS: usize = 4;

#[tokio::test]
async fn a_hundred_nodes_leave_safely_with_a_fifth_of_all_calls_failing_and_the_leader_killed_again_and_again() {
    let stack = Stack::start().await;
    let (leaving, staying) = (stack.nodes("leaving", NODES).await, stack.nodes("staying", 5).await);
    let pods = |node: &Node| {
        let pod = |name: &str| Pod::new(&format!("{}-{name}", node.name)).on(node).grace(600);
        [pod("web").stops_after(secs(3)), pod("dns").critical()]
    };
    stack.cluster.pods(leaving.iter().chain(&staying).flat_map(pods)).await;
    // Its hook is held throughout, so it lives on the heartbeats of one leader after another.
    stack.cluster.pod(Pod::new("slow").on(&leaving[0]).lingers()).await;
    balance(&stack, Balancer::target_group("web").delay(2), leaving.iter().chain(&staying));
    stack.aws.put_hook(GROUP, Hook::terminate(HOOK).heartbeat(60));
    let replica = async |number: usize| {
        let name = format!("replica-{number}");
        (name.clone(), stack.daemon().env("POD_NAME", name).start().await)
    };
    let mut replicas = BTreeMap::from([replica(0).await, replica(1).await]);
    // An eighth of the calls are refused, and enough of the rest lose their reply to make it a fifth.
    let faults = [Fault::status(500).chance(0.125), Fault::lose_reply().chance(0.086)];
    let faults = faults.map(|fault| [stack.cluster.proxy.fail("*", fault.clone()), stack.aws.fail("*", fault)]);
    let has_hook = |number: usize| number % 5 != 4;
    let began = Instant::now();

    for kill in 0..KILLS {
        let evicted = stack.cluster.all(Change::Deleting).len();
        for (number, node) in leaving.iter().enumerate().skip(kill * NODES / KILLS).take(NODES / KILLS) {
            if has_hook(number) {
                stack.aws.scale_in(&node.id);
            }
            if !has_hook(number) || number % 3 == 1 {
                reclaim(&stack, node);
            }
        }
        eventually("pods are moving", || async { stack.cluster.all(Change::Deleting).len() >= evicted + 10 }).await;
        let leader = eventually("a live replica leads", || async {
            stack.leader().await.filter(|name| replicas.contains_key(name))
        });
        let leader = leader.await;
        drop(replicas.remove(&leader));
        replicas.extend([replica(kill + 2).await]);
        eventually("another replica leads", || async { stack.leader().await.as_ref() != Some(&leader) }).await;
    }

    released_once_removed(&stack, &leaving[0], "slow").await;
    let mut completed = 0;
    for (number, node) in leaving.iter().enumerate() {
        let drain = stack.drain_until(&node.id, |drain| drain["status"]["times"]["finished"].is_string()).await;
        // A leader can die between its answer and the record of it, and the next may fail to read the pods in time.
        completed += usize::from(drain["status"]["phase"] == "Completed");
        assert_eq!(stack.aws.registrations(&node.id), [], "{drain}");
        let stopped = ["web", "dns"].map(|pod| stack.cluster.when(&format!("{}-{pod}", node.name), Change::Stopped));
        let [web, dns] = stopped.map(|stopped| stopped.unwrap_or_else(|| panic!("a pod is left: {drain}")).at);
        assert!(web < dns, "the waves of {} were out of order", node.name);
        if has_hook(number) {
            let released = stack.aws.released(&node.id).await;
            assert!(dns < released && stack.aws.drained_at(&node.id) <= Some(released), "released early: {drain}");
        }
    }
    stack.aws.queue_emptied().await;
    for node in &staying {
        assert_as_it_joined(&stack, node).await;
        assert_eq!(stack.aws.registrations(&node.id).len(), 1);
    }
    assert!(stack.cluster.when("staying-*", Change::Deleting).is_none());
    let failed: usize = faults.iter().flatten().map(Injected::hits).sum();
    let calls = stack.cluster.proxy.requests("*").len() + stack.aws.calls("*").len();
    println!(
        "{completed} of {NODES} completed in {:.0?}, {KILLS} leaders killed, {failed} of {calls} calls failed",
        began.elapsed()
    );
}
