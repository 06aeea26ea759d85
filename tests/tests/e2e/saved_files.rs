//! Files as people and Windows save and name them, and text from them on a terminal.

use ebbtide_tests::*;

use crate::packaging::{documents, ebbtide, read};
use crate::steps::*;

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn migrate_takes_utf16() {
    let (name, file) = ("tests/fixtures/peers/handler-values.yaml", tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, utf16(&read(name))).unwrap();

    let wide = ebbtide(&["migrate", file.path().to_str().unwrap(), "--cluster", "prod"]).await.ok();

    assert_eq!(wide, ebbtide(&["migrate", name, "--cluster", "prod"]).await.ok());
}

#[tokio::test]
async fn a_secret_and_a_decision_log_may_be_utf16() {
    let (stack, chat) = (Stack::start().await, Receiver::start());
    let node = stack.node("a").await;
    let (secret, log) = (stack.write("secret", utf16(&format!("{}/é\r\n", chat.url()))), stack.dir().join("log"));
    let config = format!(
        "policy.decision_log = '{}'\nactions.tell = {{ type = 'webhook', url.file = '{}' }}",
        log.display(),
        secret.display()
    );
    let settings = "run.tell = { action = 'tell', stage = 'done' }";
    let daemon = stack.daemon().config(&config).settings(settings).start().await;

    request(&stack, &node).await;

    assert_eq!(chat.received(1).await[0].target, "/%C3%A9");
    daemon.terminate().await;
    stack.write("wide", utf16(&std::fs::read_to_string(log).unwrap()));
    let replay = async |name| stack.cli(&["policy", "replay", name]).await.ok();
    assert_eq!(replay("wide").await, replay("log").await);
}

#[tokio::test]
async fn a_file_among_the_policies_that_is_not_read_is_named_and_stops_nothing() {
    let stack = Stack::start().await;
    stack.write_policy("default.toml.txt", "delete_node = 'never'");
    std::fs::create_dir(stack.policy_dir().join("..data")).unwrap();
    let launch = stack.daemon().settings("");
    let config = launch.config_file();

    for line in [&["policy", "check", "policies"][..], &["policy", "configmap", "policies"]] {
        let output = stack.cli(line).await;
        assert!(
            output.stderr.contains("default.toml.txt: is ignored") && !output.stderr.contains("..data"),
            "{output:?}"
        );
        assert!(!output.ok().contains("default.toml.txt"));
    }
    let report = stack.cli(&["doctor", "--config", config.to_str().unwrap()]).await.stdout;
    assert_says(&report, &["default.toml.txt: is ignored"]);

    let daemon = launch.start().await;
    daemon.logged("default.toml.txt: is ignored").await;
    stack.write_policy("default.TOML", "");
    daemon.logged("default.TOML: is ignored").await;
    assert_eq!(daemon.metric(r#"ebbtide_policy_reloads_total{outcome="error"}"#).await.unwrap_or_default(), 0.0);
}

#[tokio::test]
async fn no_output_carries_a_character_that_turns_text_round() {
    const ODD: &str = "a\u{202e}b";
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let owner = json!({"apiVersion": "v1", "kind": "Odd", "name": ODD, "uid": "1", "controller": true});
    stack.cluster.pod(Pod::new("odd").on(&node).with(json!({"metadata": {"ownerReferences": [owner]}}))).await;
    stack.write("values.yaml", format!("enableSqsTerminationDraining: true\nqueueURL: https://a/b\nmanagedTag: {ODD}"));
    stack.write_policy("default.toml", format!("# {ODD}"));
    let values = stack.cli(&["migrate", "values.yaml", "--cluster", "prod"]).await.ok();
    let configmap = stack.cli(&["policy", "configmap", "policies"]).await.ok();
    assert_eq!(documents(&values)[0]["settings"]["required_tag"], ODD);
    assert_eq!(documents(&configmap)[0]["data"]["default.toml"], format!("# {ODD}"));
    let daemon = stack.daemon().config(&format!("policy.dir = '{ODD}'")).spawn().await;
    daemon.logged("cannot be read").await;

    let mut outputs = vec![values, configmap, daemon.log()];
    for line in [&["audit"][..], &["simulate", "--node", "a"], &["simulate", ODD], &["policy", "replay", ODD]] {
        let output = stack.cli(line).await;
        outputs.push(output.stdout + &output.stderr);
    }

    outputs.retain(|output| output.contains('\u{202e}'));
    assert_eq!(outputs, [""; 0]);
}
