//! Webhooks on the wire, and the secrets in them.

use std::sync::Arc;

use ebbtide_tests::*;
use hmac::{Hmac, KeyInit, Mac};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::action_runs::{assert_failed, result, run, webhook};

const TOKEN: &str = "t0ken-5ecret-in-the-url";
const KEY: &str = "key/5ecret/in/a/file";

/// Puts TLS in front of a server. Returns the URL, and the certificate as PEM.
pub async fn behind_tls(url: &str) -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor = TlsAcceptor::from(Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, behind) = (format!("https://{}", listener.local_addr().unwrap()), url.replace("http://", ""));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(mut outer) = acceptor.accept(socket).await {
                let mut inner = TcpStream::connect(&behind).await.unwrap();
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut outer, &mut inner).await });
            }
        }
    });
    (url, made.cert.pem())
}

#[tokio::test]
async fn a_webhook_that_hangs_then_fails_is_delivered_as_valid_json_and_its_token_shows_nowhere() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let (flaky, echo, closed) = (Receiver::start(), Receiver::start(), Port::free());
    flaky.replies([Reply::hang(), Reply::status(500), Reply::status(200).body("thanks")]);
    let echoed = format!("bad {TOKEN} or {}{}", KEY.replace('/', "\\/"), "é".repeat(50_000));
    echo.replies([Reply::status(403).body(echoed)]);
    let key = format!("secrets.key.file = '{}'\n", stack.write("key", KEY).display());
    let body = r#"body = '{"text": "{{ params.text }}", "key": "{{ secrets.key }}"}'"#;
    let config = webhook(
        "flaky",
        &format!("{}/hook?token={TOKEN}", flaky.url()),
        &format!("{key}{body}\nattempt_timeout = '3s'"),
    ) + &webhook(
        "echo",
        &format!("{}/{TOKEN}", echo.url()),
        &format!("{key}headers.Authorization = 'Bearer {{{{ secrets.key }}}}'"),
    ) + &webhook("closed", &format!("{}/{TOKEN}", closed.url()), "");
    let settings = run("flaky", r#"params.text = "say \"hi\"\n\\ {{ secrets.key }}""#)
        + &run("echo", "retries = 0")
        + &run("closed", "retries = 0");
    let daemon = stack.daemon().config(&config).config("log.level = 'debug'").settings(&settings).start().await;

    stack.aws.scale_in(&node.id);

    let drain = stack.phase(&node.id, "Completed").await;
    let sent = flaky.requests();
    assert_eq!(result(&stack, &node, "flaky").await["body"], "thanks");
    assert!(sent.len() >= 3 && sent.iter().all(|it| it.header("idempotency-key") == sent[0].header("idempotency-key")));
    assert_eq!(sent[2].json(), json!({"text": "say \"hi\"\n\\ {{ secrets.key }}", "key": KEY}));
    assert_eq!(sent[2].target, format!("/hook?token={TOKEN}"));
    assert_eq!(echo.requests()[0].header("authorization"), format!("Bearer {KEY}"));
    let refusal = result(&stack, &node, "echo").await;
    let kept = refusal["body"].as_str().unwrap();
    assert!(kept.starts_with("bad [redacted] or [redacted]éé") && kept.len() <= 4096, "{kept}");
    assert_failed(&result(&stack, &node, "closed").await, "refused");
    stack.event("a", "run closed").await;
    let (events, explained) = (json!(stack.cluster.list("*:events").await), stack.cli(&["explain", "a"]).await.ok());
    for shown in [drain.to_string(), events.to_string(), daemon.metrics().await, daemon.log(), explained] {
        assert!(!shown.contains("5ecret"), "{shown}");
    }
}

#[tokio::test]
async fn a_webhook_is_signed_takes_its_proxy_and_ca_and_goes_nowhere_else() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(Pod::new("web").on(&node)).await;
    let [secure, proxy, moved, elsewhere] = [(); 4].map(|()| Receiver::start());
    let (secure_url, pem) = behind_tls(&secure.url()).await;
    moved.replies([Reply::status(307).header("location", &elsewhere.url())]);
    let trusting = format!("ca_file = '{}'\nsigning_key.env = 'KEY'", stack.write("ca.pem", pem).display());
    let config = webhook("trusting", &secure_url, &trusting)
        + &webhook("wary", &secure_url, "")
        + &webhook("proxied", &elsewhere.url(), &format!("proxy = '{}'\nmethod = 'PUT'", proxy.url()))
        + &webhook("moved", &(moved.url() + "/{{ params.path }}/end"), "");
    let settings =
        ["trusting", "wary", "proxied", "moved"].map(|name| run(name, "retries = 0\nparams.path = '../@b?c#'"));
    let launch = stack.daemon().config(&config).settings(&settings.concat());
    let refusal = launch.clone().spawn().await.finished().await.failed();
    assert!(refusal.contains("actions.trusting") && refusal.contains("$KEY"), "{refusal}");
    let _daemon = launch.env("KEY", KEY).start().await;

    stack.aws.spot_warning(&node.id);

    stack.phase(&node.id, "Completed").await;
    let [signed] = &secure.requests()[..] else { panic!("{:?}", secure.requests()) };
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(KEY.as_bytes()).unwrap();
    mac.update(format!("{}.{}", signed.header("x-ebbtide-timestamp"), signed.body).as_bytes());
    assert_eq!(signed.header("x-ebbtide-signature"), format!("sha256={}", hex::encode(mac.finalize().into_bytes())));
    let event = signed.json();
    assert_eq!([&event["notice"]["kind"], &event["node"]["name"], &event["stage"]], ["spot", "a", "pre-drain"]);
    assert_eq!(event["pods"], json!([{"namespace": "default", "name": "web"}]));
    assert_eq!(event["id"], signed.header("idempotency-key"));
    assert_failed(&result(&stack, &node, "wary").await, "certificate");
    assert_eq!((&proxy.requests()[0].target, &proxy.requests()[0].method[..]), (&(elsewhere.url() + "/"), "PUT"));
    assert_eq!(moved.requests()[0].target, "/..%2F%40b%3Fc%23/end");
    assert_failed(&result(&stack, &node, "moved").await, "redirects are not followed");
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn controls_in_a_users_text_are_escaped_in_a_webhook_the_logs_and_json_output() {
    let stack = Stack::start().await;
    let (node, receiver) = (stack.node("a").await, Receiver::start());
    let annotations = json!({"metadata": {"annotations": {"note": "\u{7f}\u{9b}"}}});
    stack.cluster.patch("nodes/a", annotations).await;
    let config = webhook("tell", &receiver.url(), "");
    let launch = stack.daemon().config(&config).settings(&run("tell", r#"params.text = "\u007f\u009b""#));
    let logs = "log.format = 'json'\npolicy.decision_log = 'decisions.jsonl'";
    let daemon = launch.config(logs).env("POD_NAME", "\u{7f}\u{9b}").start().await;

    stack.aws.scale_in(&node.id);

    stack.phase(&node.id, "Completed").await;
    let decisions = || std::fs::read_to_string(stack.dir().join("decisions.jsonl")).unwrap_or_default();
    eventually("a plan is logged", || async { decisions().contains(r#""call":"plan""#) }).await;
    stack.write(
        "scenario.toml",
        "[[notice]]\nkind = 'spot'\n[[balancer]]\nname = \"\\u007f\\u009b\"\n[[pod]]\nname = \"p\\u007f\\u009b\"",
    );
    let simulated = stack.cli(&["simulate", "scenario.toml", "--json"]).await.ok();
    for json in [receiver.requests()[0].body.clone(), daemon.log(), decisions(), simulated] {
        assert!(json.contains(r"\u007f\u009b") && !json.contains(['\u{7f}', '\u{9b}']), "{json}");
    }
}
