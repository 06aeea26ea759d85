//! A roll checks its group, the group's size and the daemon's rights before it starts, and so does its dry run.

use ebbtide_tests::*;

use crate::requests::refused;
use crate::rolling::{TERMINATE, brokers, drain};
use crate::steps::*;

/// Asserts that the command and its dry run are refused alike, and that neither has asked for a drain.
async fn assert_refused(stack: &Stack, flags: &str, cause: &str) {
    for flags in [format!("{flags} --dry-run"), flags.into()] {
        let output = drain(stack, &flags).await;
        assert!(!output.stdout.contains("would all be"), "{flags}: {}", output.stdout);
        assert_says(&output.failed(), &[cause]);
    }
    assert_eq!(stack.drains().await, Vec::<Value>::new(), "{flags}");
}

async fn has_said_its_role(stack: &Stack) {
    let says = |lease: &Value| lease["metadata"]["annotations"]["ebbtide.dev/powers"].to_string().contains("arn:");
    stack.cluster.until("ebbtide:leases/ebbtide", says).await;
}

#[tokio::test]
async fn a_node_in_no_group_is_refused_at_once() {
    let stack = Stack::start().await;
    let node = stack.node(Node::on("alone", Instance::new().without_group())).await;
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;

    assert_refused(&stack, "alone --terminate", "alone: the instance is in no Auto Scaling group").await;

    request_with(&stack, &node, "terminate").await;
    assert_says(&refused(&stack, &node).await, &["in no Auto Scaling group"]);
}

#[tokio::test]
async fn what_the_group_cannot_do_is_refused_before_any_node_is_touched() {
    let stack = Stack::start().await;
    let workers = brokers(&stack).await;
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;
    let usual = GroupSetup::default;
    let cases = [
        (GroupSetup { min: 3, max: 3, ..usual() }, "", "is fixed at 3"),
        (GroupSetup { weight: Some(4), ..usual() }, "", "has weights"),
        (GroupSetup { suspended: vec!["Launch"], ..usual() }, "", "has Launch suspended"),
        (GroupSetup { min: 1, ..usual() }, " --decrement", "w2: --decrement would take the group"),
        (GroupSetup { zones: "ab", ..usual() }, " --decrement --by-zone", "suspend AZRebalance"),
        (GroupSetup { reuses_instances: true, ..usual() }, " --decrement", "warm pool"),
    ];
    for (setup, flags, cause) in cases {
        stack.aws.set_up_group(setup);
        assert_refused(&stack, &format!("w0 w1 w2 --terminate{flags}"), cause).await;
    }

    stack.aws.set_up_group(GroupSetup { min: 3, max: 3, ..usual() });
    for (node, options, cause) in [(0, "terminate,surge=auto", "is fixed at 3"), (1, "terminate,decrement", "MinSize")]
    {
        request_with(&stack, &workers[node], options).await;
        assert_says(&refused(&stack, &workers[node]).await, &[cause]);
    }
    assert_eq!((stack.cluster.names(Change::Deleting), stack.aws.calls("autoscaling:EnterStandby").len()), (vec![], 0));
}

#[tokio::test]
async fn the_daemons_config_and_role_are_checked_and_what_cannot_be_is_said() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let unsure = drain(&stack, "a --terminate --dry-run").await;
    assert_says(&unsure.stderr, &["could not check the daemon's config and rights"]);
    assert_says(&unsure.ok(), &["unless what could not be checked stands in the way"]);

    let daemon = stack.daemon().start().await;
    eventually("it leads", || stack.leader()).await;
    assert_refused(&stack, "a --terminate", "allow.terminate is not set").await;
    daemon.terminate().await;

    let _daemon = stack.daemon().config("allow.terminate = true").start().await;
    has_said_its_role(&stack).await;
    let allowing = |action| json!({"Statement": [{"Effect": "Allow", "Action": [action], "Resource": ["*"]}]});
    stack.aws.attach_policy(allowing(TERMINATE));
    assert_refused(&stack, "a --terminate", "may not call autoscaling:EnterStandby").await;
    stack.aws.attach_policy(allowing("*"));
    assert_says(&drain(&stack, "a --terminate --dry-run").await.ok(), &["is Ready, then terminated.\n"]);
    assert_as_it_joined(&stack, &node).await;
}
