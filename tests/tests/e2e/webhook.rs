//! The eviction webhook itself: what it admits at once, its certificate, its registration and its probe.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ebbtide_tests::*;

use crate::install::install;
use crate::packaging::{documents, render};
use crate::steps::*;

const REGISTRATION: &str = "validatingwebhookconfigurations/ebbtide";
const SECRET: &str = "ebbtide:secrets/ebbtide-webhook";

async fn cordoned(stack: &Stack, name: &str) -> Node {
    stack.node(Node::new(name).with(json!({"spec": {"unschedulable": true}}))).await
}

async fn bundle(stack: &Stack) -> String {
    let registration = stack.cluster.get(REGISTRATION).await;
    let bundle = registration["webhooks"][0]["clientConfig"]["caBundle"].as_str().unwrap_or_default();
    String::from_utf8(BASE64_STANDARD.decode(bundle).unwrap()).unwrap()
}

#[tokio::test]
async fn only_a_pod_that_can_be_helped_on_a_node_that_is_being_drained_is_held() {
    let stack = Stack::start().await;
    let (open, closed, dead) =
        (stack.node("open").await, cordoned(&stack, "closed").await, cordoned(&stack, "dead").await);
    let here = |name: &str| Pod::new(name).on(&closed);
    let own = here("own").label("app.kubernetes.io/name", "ebbtide");
    stack
        .cluster
        .pods([pod_on(&open), pod_on(&dead), own, here("done"), here("stopping").lingers(), here("web")])
        .await;
    stack.cluster.finish_pod("pods/done", 0).await;
    stack.cluster.delete("pods/stopping").await;
    stack.cluster.kill_node(&dead).await;
    let daemon = stack.daemon().webhook().start().await;

    for pod in ["open", "dead", "own", "done", "stopping"] {
        assert_eq!(stack.cluster.evict(&format!("pods/{pod}")).await, 201, "{pod}");
    }
    assert_eq!(stack.cluster.evict("pods/nobody").await, 404);
    stack.cluster.kubectl(&["drain", "closed", "--force", "--dry-run=server"]).await.ok();
    daemon.metric_reaches(r#"ebbtide_evictions_total{drainer="none",answer="admitted"}"#, 6.0).await;
    assert_eq!(stack.drains().await, [Value::Null; 0]);

    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}});
    let (status, reply) = stack.cluster.call("POST", "pods/web/eviction", &eviction).await;
    assert_eq!((status, &reply["details"]["retryAfterSeconds"]), (429, &Value::Null), "{reply}");
}

#[tokio::test]
async fn a_cordon_that_the_watch_has_yet_to_show_counts() {
    let stack = Stack::start().await;
    let [old] = nodes(&stack, ["old"]).await;
    stack.cluster.pod(pod_on(&old)).await;
    stack.cluster.proxy.silence("*/nodes*");
    let _daemon = stack.daemon().webhook().start().await;
    stack.cluster.patch("nodes/old", json!({"spec": {"unschedulable": true}})).await;
    assert_eq!(stack.cluster.evict("pods/old").await, 429);
}

#[tokio::test]
async fn a_caller_is_believed_in_nothing_but_the_pods_name_and_junk_does_no_harm() {
    let stack = Stack::start().await;
    let [open] = nodes(&stack, ["open"]).await;
    stack.cluster.pod(pod_on(&open)).await;
    let _daemon = stack.daemon().webhook().start().await;
    let client = http_client(Some(&bundle(&stack).await));
    let post = async |body: String| {
        let reply = client.post(stack.webhook_url()).body(body).send().await.unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap())
    };

    let claims = json!({"spec": {"nodeName": "open", "unschedulable": true}});
    for name in ["open", "../../../../nodes/open", "", "open?watch=true"] {
        let request = json!({"uid": "1", "namespace": "default", "name": name, "object": claims, "oldObject": claims});
        let (status, reply) = post(json!({"request": request}).to_string()).await;
        assert!(status == 200 && reply.contains(r#""allowed":true"#), "{name}: {reply}");
    }
    for junk in ["", "{}", "[", r#"{"request": {"name": 1}}"#, &"[".repeat(100_000)] {
        let (status, reply) = post(junk.into()).await;
        assert!(status == 400 && reply.contains("not an AdmissionReview"), "{reply}");
    }
    assert_eq!(stack.drains().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_daemon_that_is_frozen_dead_or_cut_off_stops_no_eviction() {
    let stack = Stack::start().await;
    let old = cordoned(&stack, "old").await;
    stack.cluster.pods(["frozen", "mute", "dead"].map(|name| Pod::new(name).on(&old))).await;
    let other = cordoned(&stack, "other").await;
    stack
        .cluster
        .pods(["held", "blind"].map(|name| Pod::new(name).on(&other).annotation("ebbtide.dev/wait", "1h")))
        .await;
    let launch = stack.daemon().webhook();
    let daemon = launch.clone().start().await;

    assert_eq!(stack.cluster.evict("pods/held").await, 429);
    let reads = stack.cluster.proxy.fail("get */pods/*", Fault::hang());
    assert_eq!(stack.cluster.evict("pods/held").await, 429, "a pod that is held stays so");
    assert_eq!(stack.cluster.evict("pods/blind").await, 429, "the read may only be slow");
    eventually("one that cannot be read is admitted", || async { stack.cluster.evict("pods/blind").await == 201 })
        .await;
    daemon.metric_reaches(r#"ebbtide_evictions_total{answer="unchecked"}"#, 1.0).await;
    reads.clear();

    stack.cluster.proxy.fail("create */drains", Fault::status(403));
    eventually("an eviction that cannot be recorded is admitted", || async {
        stack.cluster.evict("pods/mute").await == 201
    })
    .await;

    daemon.signal(Signal::SIGSTOP);
    assert_eq!(stack.cluster.evict("pods/frozen").await, 201);
    daemon.kill();
    assert_eq!(stack.cluster.evict("pods/dead").await, 201);
    assert_eq!(stack.cluster.get(REGISTRATION).await["webhooks"][0]["timeoutSeconds"], 10);

    let doctor = stack.cli(&["doctor", "--config", launch.config_file().to_str().unwrap()]).await.failed();
    assert_says(&doctor, &["FAIL  webhook", "the API server does not reach it"]);
}

#[tokio::test]
async fn a_first_eviction_is_held_although_the_lease_has_just_gone_out_of_reach() {
    let stack = Stack::start().await;
    let old = cordoned(&stack, "old").await;
    stack.cluster.pod(Pod::new("held").on(&old).annotation("ebbtide.dev/wait", "1h")).await;
    let daemon = stack.daemon().webhook().start().await;

    let _stalled = stack.cluster.proxy.fail("* */leases/*", Fault::status(503));
    daemon.logged("cannot reach the Lease").await;

    assert_eq!(stack.cluster.evict("pods/held").await, 429);
    eventually("it is admitted once that has lasted", || async { stack.cluster.evict("pods/held").await == 201 }).await;
    daemon.logged("the Lease is out of reach").await;
}

#[tokio::test]
async fn a_daemon_that_the_api_server_cannot_reach_says_so_and_one_that_stops_unregisters() {
    let stack = Stack::start().await;
    let port = Port::free();
    let daemon = stack
        .daemon()
        .webhook()
        .config(&format!("eviction_webhook.listen = '127.0.0.1:{}'", port.number))
        .spawn()
        .await;
    daemon.logged("the API server does not reach it").await;
    assert_eq!(daemon.metric("ebbtide_webhook_unreachable").await, Some(1.0));
    let (status, body) = daemon.get("/readyz").await;
    assert!(status == 200 && body.contains("degraded, eviction webhook: the API server does not reach it"), "{body}");

    daemon.terminate().await.ok();
    assert_eq!(stack.cluster.find(REGISTRATION).await, None);
    let config = stack.daemon().webhook().config_file();
    let doctor = stack.cli(&["doctor", "--config", config.to_str().unwrap()]).await.failed();
    assert_says(&doctor, &["FAIL  webhook", "there is no ValidatingWebhookConfiguration"]);
    let daemon = stack.daemon().webhook().start().await;
    assert_eq!(daemon.metric("ebbtide_webhook_unreachable").await, Some(0.0));
}

#[tokio::test]
async fn a_replica_stays_in_the_service_while_only_its_queue_fails_but_not_without_kubernetes() {
    let stack = Stack::start().await;
    let daemon = stack.daemon().webhook().start().await;
    let answers = async |path, status| daemon.get(path).await.0 == status;
    assert!(answers("/readyz/webhook", 200).await);

    stack.aws.stop();
    eventually("the queue fails /readyz", || answers("/readyz", 503)).await;
    assert!(answers("/readyz/webhook", 200).await);

    stack.cluster.stop_api();
    eventually("it leaves the Service", || answers("/readyz/webhook", 503)).await;
}

#[tokio::test]
async fn an_old_certificate_is_renewed_and_served_until_the_new_one_is_trusted_and_a_lost_one_is_made_again() {
    let stack = Stack::start().await;
    let (config, token) = install(&stack, json!({"config": {"eviction_webhook": {"url": stack.webhook_url()}}})).await;
    let _daemon = stack.daemon().without("policy").config(&config).token(&token).webhook().start().await;
    let first = bundle(&stack).await;
    let is_served =
        async |certificate: &str| http_client(Some(certificate)).post(stack.webhook_url()).send().await.is_ok();
    let age = async |index: usize, by: std::time::Duration| {
        let text =
            BASE64_STANDARD.decode(stack.cluster.get(SECRET).await["data"]["pairs.json"].as_str().unwrap()).unwrap();
        let mut pairs: Value = serde_json::from_slice(&text).unwrap();
        pairs[index]["made"] = json!((jiff::Timestamp::now() - by).to_string());
        stack.cluster.patch(SECRET, json!({"stringData": {"pairs.json": pairs.to_string()}})).await;
    };

    age(0, secs(300 * 86_400)).await;
    let second = eventually("the bundle has a second certificate", || async {
        bundle(&stack).await.strip_prefix(&first).filter(|rest| !rest.is_empty()).map(String::from)
    })
    .await;
    assert!(is_served(&first).await && !is_served(&second).await);
    age(1, secs(600)).await;
    eventually("the new one is served", || is_served(&second)).await;

    stack.cluster.delete(SECRET).await;
    eventually("there is a third", || async {
        let third = bundle(&stack).await;
        !third.contains(&second) && is_served(&third).await
    })
    .await;
}

#[tokio::test]
async fn the_chart_registers_what_the_daemon_would_and_uninstalling_leaves_nothing() {
    let stack = Stack::start().await;
    let daemon = stack.daemon().webhook().start().await;
    let own = stack.cluster.get(REGISTRATION).await["webhooks"].take();
    daemon.terminate().await.ok();
    stack.cluster.delete(SECRET).await;

    let values = json!({"config": {"eviction_webhook": {"url": stack.webhook_url()}}});
    let (config, token) = install(&stack, values.clone()).await;
    let daemon = stack.daemon().without("policy").config(&config).token(&token).webhook().start().await;
    let trusted = bundle(&stack).await;
    daemon.terminate().await.ok();
    install(&stack, values).await;
    assert_eq!(bundle(&stack).await, trusted, "an upgrade keeps it");
    let mut charts = stack.cluster.get(REGISTRATION).await["webhooks"].take();
    charts[0]["clientConfig"]["caBundle"] = own[0]["clientConfig"]["caBundle"].clone();
    assert_eq!(charts, own);

    stack.cluster.helm(&["uninstall", "ebbtide", "-n", NAMESPACE]).await.ok();
    assert_eq!((stack.cluster.find(REGISTRATION).await, stack.cluster.find(SECRET).await), (None, None));
}

#[tokio::test]
async fn the_chart_has_it_unless_it_is_switched_off_or_the_daemon_is_a_dry_run() {
    for (values, has_it) in [
        (json!({}), true),
        (json!({"evictionWebhook": null}), true),
        (json!({"evictionWebhook": {"enabled": false}, "config": {"eviction_webhook": {"mode": "report"}}}), false),
        (json!({"config": {"dry_run": true}}), false),
    ] {
        let mut all = values.clone();
        all["cluster"] = "prod".into();
        let rendered = render(&all).await.ok();
        let registered = documents(&rendered).iter().any(|it| it["kind"] == "ValidatingWebhookConfiguration");
        let rest = ["eviction_webhook", "validatingwebhookconfigurations", "secrets", "9443"]
            .map(|word| rendered.contains(word));
        assert_eq!((registered, rest), (has_it, [has_it; 4]), "{values}");
    }
}
