//! Proxies, certificate authorities and clocks on the way to AWS and Kubernetes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ebbtide_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::action_webhooks::behind_tls;
use crate::steps::assert_says;

/// What `doctor` says if both the SDK's clients and our own have got through.
const ANSWERED: &str = "answered from here: ec2, autoscaling, elasticloadbalancing";

/// `doctor`'s report with no cluster, and these changes to the environment. An empty value removes a variable.
async fn examine(aws: &Aws, changes: &[(&str, &str)]) -> String {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("ebbtide.toml"), format!("cluster = '{CLUSTER}'\npoll = {{}}")).unwrap();
    let mut doctor = command(binary());
    doctor.args(["doctor", "--config", "ebbtide.toml"]).current_dir(&dir);
    doctor.env_clear().env("HOME", dir.path()).envs(aws.environment());
    for (name, value) in changes {
        match *value {
            "" => doctor.env_remove(name),
            value => doctor.env(name, value),
        };
    }
    Process::start("doctor", doctor, dir.path()).finished().await.stdout
}

#[tokio::test]
async fn aws_ca_bundle_is_trusted_and_a_bad_one_is_named() {
    let (aws, file) = (Aws::start(), tempfile::NamedTempFile::new().unwrap());
    let (url, pem) = behind_tls(&aws.url()).await;
    let changes = [("AWS_ENDPOINT_URL", &*url), ("AWS_CA_BUNDLE", file.path().to_str().unwrap())];
    let no_certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

    for (text, expected) in [(&*pem, ANSWERED), ("", "holds no PEM certificate"), (no_certificate, "AWS_CA_BUNDLE: ")] {
        std::fs::write(&file, text).unwrap();
        assert_says(&examine(&aws, &changes).await, &[expected]);
    }
    assert_says(&examine(&aws, &changes[..1]).await, &["UnknownIssuer"]);
}

#[tokio::test]
async fn a_clock_that_is_twenty_minutes_off_is_corrected_in_signatures() {
    let aws = Aws::start();
    for minutes in [20, -20] {
        aws.set_clock_ahead(minutes);
        assert_says(&examine(&aws, &[]).await, &[ANSWERED]);
    }
    assert!(aws.calls("ec2:*").iter().any(|call| call.outcome == "RequestExpired"));
}

#[tokio::test]
async fn the_nodes_own_credentials_and_region_are_never_asked_of_a_proxy() {
    let (aws, agent, proxy) = (Aws::start(), Receiver::start(), Receiver::start());
    let keys = json!({
        "Code": "Success", "AccessKeyId": "testing", "SecretAccessKey": "testing", "Token": "testing",
        "Expiration": (jiff::Timestamp::now() + secs(3_600)).strftime("%FT%TZ").to_string(),
    });
    agent.replies([Reply::status(200).body(&keys)]);
    let metadata = Imds::start(&Instance::new());
    metadata.set("iam/security-credentials/", "node");
    metadata.set("iam/security-credentials/node", &keys);
    let (proxy_url, agent_url, metadata_url) = (proxy.url(), agent.url(), metadata.url());
    let keyless = [("HTTP_PROXY", &*proxy_url), ("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", "")];
    let pod_identity = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*agent_url)];
    let instance_role =
        [("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*metadata_url), ("AWS_EC2_METADATA_DISABLED", ""), ("AWS_REGION", "")];

    for source in [&pod_identity[..], &instance_role] {
        assert_says(&examine(&aws, &[&keyless, source].concat()).await, &[ANSWERED]);
    }
    assert_eq!(proxy.requests().len(), 0);

    // Calls over TLS still take the proxy.
    examine(&aws, &[("HTTPS_PROXY", &proxy_url), ("AWS_ENDPOINT_URL", &aws.url().replace("http", "https"))]).await;
    assert_eq!(proxy.received(1).await[0].method, "CONNECT");
}

/// Plays a SOCKS5 proxy for one connection, which it joins to `server` whatever it is asked for.
async fn socks(mut client: TcpStream, server: String) -> std::io::Result<(u64, u64)> {
    let mut greeting = [0; 3];
    client.read_exact(&mut greeting).await?;
    assert_eq!(greeting, [5, 1, 0], "version 5, with no authentication");
    client.write_all(&[5, 0]).await?;
    // For an IPv4 address, the request and the reply are ten bytes each.
    client.read_exact(&mut [0; 10]).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
}

#[tokio::test]
async fn a_kubeconfig_may_name_a_socks5_proxy() {
    let stack = Stack::start().await;
    stack.node("a").await;
    let (listener, connections) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicUsize::new(0)));
    let mut kubeconfig: Value = std::fs::read_to_string(stack.cluster.kubeconfig()).unwrap().parse().unwrap();
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["proxy-url"] = format!("socks5://{}", listener.local_addr().unwrap()).into();
    let (server, counted) = (cluster["server"].as_str().unwrap().replace("https://", ""), connections.clone());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            counted.fetch_add(1, Ordering::SeqCst);
            tokio::spawn(socks(client, server.clone()));
        }
    });

    let file = stack.write("proxied", kubeconfig.to_string());
    let report = stack.cli(&["audit", "--kubeconfig", file.to_str().unwrap()]).await.ok();

    assert_says(&report, &["0 blocked"]);
    assert!(connections.load(Ordering::SeqCst) > 0);
}
