use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use aws_config::Region;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_credential_types::Credentials;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_credential_types::provider::error::CredentialsError;
use aws_types::sdk_config::Builder;
use aws_types::service_config::{LoadServiceConfig, ServiceConfigKey};
use http::HeaderMap;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;

use super::*;
use crate::aws::iam::Iam;
use crate::aws::instances::Instances;

fn in_region(region: &'static str) -> Builder {
    SdkConfig::builder().region(Region::new(region))
}

/// The hosts are those that the services' SDK crates resolve.
#[test]
fn endpoints_follow_the_partition_fips_and_dual_stack() {
    for (service, region, variant, host, signing_region) in [
        (EC2, "eu-west-1", "", "ec2.eu-west-1.amazonaws.com", "eu-west-1"),
        (EC2, "us-east-1", "fips", "ec2-fips.us-east-1.amazonaws.com", "us-east-1"),
        (EC2, "us-east-1", "dual", "ec2.us-east-1.api.aws", "us-east-1"),
        (EC2, "cn-north-1", "", "ec2.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        (EC2, "us-gov-east-1", "fips", "ec2.us-gov-east-1.amazonaws.com", "us-gov-east-1"),
        (EC2, "us-isob-east-1", "", "ec2.us-isob-east-1.sc2s.sgov.gov", "us-isob-east-1"),
        (SSM, "us-gov-east-1", "fips dual", "ssm-fips.us-gov-east-1.api.aws", "us-gov-east-1"),
        (SSM, "cn-north-1", "dual", "ssm.cn-north-1.api.amazonwebservices.com.cn", "cn-north-1"),
        (EVENTS, "us-gov-west-1", "fips", "events.us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        (EVENTS, "us-gov-west-1", "fips dual", "events.us-gov-west-1.api.aws", "us-gov-west-1"),
        (EVENTS, "us-east-1", "fips dual", "events-fips.us-east-1.api.aws", "us-east-1"),
        (IAM, "eu-west-1", "", "iam.amazonaws.com", "us-east-1"),
        (IAM, "us-east-1", "fips", "iam-fips.amazonaws.com", "us-east-1"),
        (IAM, "us-east-1", "fips dual", "iam-fips.global.api.aws", "us-east-1"),
        (IAM, "cn-northwest-1", "", "iam.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        (IAM, "cn-northwest-1", "dual", "iam.global.api.amazonwebservices.com.cn", "cn-north-1"),
        (IAM, "us-gov-east-1", "fips", "iam.us-gov.amazonaws.com", "us-gov-west-1"),
        (IAM, "us-gov-west-1", "dual", "iam.us-gov.api.aws", "us-gov-west-1"),
        (IAM, "eusc-de-east-1", "", "iam.eusc-de-east-1.amazonaws.eu", "eusc-de-east-1"),
        (IAM, "us-iso-east-1", "fips", "iam-fips.us-iso-east-1.c2s.ic.gov", "us-iso-east-1"),
    ] {
        let sdk = in_region(region).use_fips(variant.contains("fips")).use_dual_stack(variant.contains("dual"));
        let found = endpoint::resolve(&sdk.build(), &service).unwrap();
        assert_eq!((found.url.as_str(), &*found.signing_region), (&*format!("https://{host}/"), signing_region));
    }
}

#[test]
fn a_services_own_endpoint_wins_and_a_bad_one_is_named() {
    #[derive(Debug)]
    struct OnlySsm;
    impl LoadServiceConfig for OnlySsm {
        fn load_config(&self, key: ServiceConfigKey<'_>) -> Option<String> {
            let key = (key.service_id(), key.env(), key.profile());
            (key == ("SSM", "AWS_ENDPOINT_URL", "endpoint_url")).then(|| "http://127.0.0.1:2/ssm".into())
        }
    }
    let resolve = |sdk: Builder, service| match endpoint::resolve(&sdk.build(), &service) {
        Ok(found) => found.url.to_string(),
        Err(error) => error.message,
    };
    let custom = || in_region("eu-west-1").endpoint_url("http://127.0.0.1:1").service_config(OnlySsm);

    assert_eq!(resolve(custom(), SSM), "http://127.0.0.1:2/ssm");
    assert_eq!(resolve(custom(), EC2), "http://127.0.0.1:1/");
    assert_eq!(resolve(custom().use_fips(true), EC2), "a custom endpoint cannot be FIPS or dual-stack");
    assert_eq!(resolve(custom().endpoint_url("ec2:1"), EC2), "the endpoint of EC2 is not an http or https URL");
    assert_eq!(resolve(in_region("x.example/"), EC2), "`x.example/` is not the name of a region");
}

#[tokio::test]
async fn credentials_are_loaded_shortly_before_they_expire_and_used_until_they_do() {
    static LOADS: AtomicU32 = AtomicU32::new(0);
    static FAILS: AtomicBool = AtomicBool::new(false);
    let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let provider = provide_credentials_fn(move || async move {
        let load = u64::from(LOADS.fetch_add(1, Relaxed) + 1);
        let credentials = Credentials::new(format!("key-{load}"), "secret", None, Some(at(3600 * load)), "test");
        if FAILS.load(Relaxed) { Err(CredentialsError::provider_error("STS is down")) } else { Ok(credentials) }
    });
    let cache = CredentialsCache::new(Some(SharedCredentialsProvider::new(provider)));
    let key = async |now| cache.get(at(now)).await.map_or_else(|error| error.code, |it| it.access_key_id().into());

    assert_eq!([key(0).await, key(3479).await, key(3480).await], ["key-1", "key-1", "key-2"]);
    FAILS.store(true, Relaxed);
    assert_eq!([key(7100).await, key(7105).await], ["key-2", "key-2"]);
    assert_eq!(LOADS.load(Relaxed), 3);
    assert_eq!(key(7200).await, "NoCredentials");
}

type Requests = Arc<Mutex<Vec<(HeaderMap, String)>>>;

/// A server that gives these replies in turn, and then none.
async fn serve(replies: &[(u16, &str)]) -> (Builder, Requests) {
    let replies = replies.iter().map(|(status, body)| (StatusCode::from_u16(*status).unwrap(), body.to_string()));
    let (replies, requests) = (Arc::new(Mutex::new(VecDeque::from_iter(replies))), Requests::default());
    let record = requests.clone();
    let app = axum::Router::new().fallback(move |headers: HeaderMap, body: String| async move {
        record.lock().push((headers, body));
        let reply = replies.lock().pop_front();
        match reply {
            Some(reply) => reply,
            None => std::future::pending().await,
        }
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, app).await });
    let credentials = Credentials::new("key", "secret", Some("token".into()), None, "test");
    (
        in_region("eu-west-1").endpoint_url(url).credentials_provider(SharedCredentialsProvider::new(credentials)),
        requests,
    )
}

/// Neither stand-in for AWS checks signatures, so this one is worked out from what arrived, as the service would.
#[tokio::test]
async fn a_request_carries_the_signature_of_what_is_sent() {
    use hmac::{Hmac, KeyInit, Mac};
    use sha2::{Digest, Sha256};

    let (sdk, requests) = serve(&[(200, "")]).await;
    let parameters = json!({"CommandId": "é", "Absent": null});
    Client::new(&sdk.build(), SSM).call::<IgnoredAny>("CancelCommand", parameters).await.unwrap();

    let (headers, body) = requests.lock().remove(0);
    let header = |name: &str| headers[name].to_str().unwrap();
    assert_eq!((header("x-amz-target"), &*body), ("AmazonSSM.CancelCommand", r#"{"CommandId":"é"}"#));
    let names = "content-type;host;x-amz-date;x-amz-security-token;x-amz-target";
    let lines: String = names.split(';').map(|name| format!("{name}:{}\n", header(name))).collect();
    let hash = |text: &str| hex::encode(Sha256::digest(text));
    let canonical = format!("POST\n/\n\n{lines}\n{names}\n{}", hash(&body));
    let scope = format!("{}/eu-west-1/ssm/aws4_request", &header("x-amz-date")[..8]);
    let signed = format!("AWS4-HMAC-SHA256\n{}\n{scope}\n{}", header("x-amz-date"), hash(&canonical));
    let signature = hex::encode(scope.split('/').chain([&*signed]).fold(b"AWS4secret".to_vec(), |key, part| {
        Hmac::<Sha256>::new_from_slice(&key).unwrap().chain_update(part).finalize().into_bytes().to_vec()
    }));
    let expected = format!("AWS4-HMAC-SHA256 Credential=key/{scope}, SignedHeaders={names}, Signature={signature}");
    assert_eq!(header("authorization"), expected);
}

#[tokio::test]
async fn each_protocols_error_is_read_and_anything_else_counts_as_no_answer() {
    let ec2 = "<?xml version=\"1.0\"?>\n<Response><Errors><Error><Code>A</Code><Message>a &amp; b</Message></Error>\
               </Errors><RequestID>1</RequestID></Response>";
    let iam = "<ErrorResponse><Error><Type>Sender</Type><Code>B</Code><Message>b</Message></Error></ErrorResponse>";
    for (service, reply, expected) in [
        (EC2, (400, ec2), "A: a & b"),
        (IAM, (404, iam), "B: b"),
        (SSM, (400, r#"{"__type": "com.amazonaws.ssm#C:uri", "Message": "c\n"}"#), "C: c "),
        (EVENTS, (400, r#"{"__type": "D", "message": "d"}"#), "D: d"),
        (EC2, (502, "<html>Bad Gateway"), "Unreachable: HTTP 502 Bad Gateway, with no error code"),
        (SSM, (200, "<html>"), "Unreachable: the reply cannot be read: expected value at line 1 column 1"),
        (SSM, (200, &" ".repeat(MAX_REPLY + 1)), "Unreachable: the reply is larger than 16 MiB"),
    ] {
        let client = Client::new(&serve(&[reply]).await.0.build(), service);
        assert_eq!(client.call::<IgnoredAny>("Any", json!({})).await.unwrap_err().to_string(), expected);
    }
}

#[tokio::test]
async fn only_passing_failures_are_retried_and_only_as_configured() {
    let (throttled, denied) = ((400, r#"{"__type": "ThrottlingException"}"#), (400, r#"{"__type": "AccessDenied"}"#));
    for (attempts, code) in [(1, "ThrottlingException"), (5, "AccessDenied")] {
        let sdk = serve(&[throttled, denied, (200, "{}")]).await.0;
        let client = Client::new(&sdk.retry_config(RetryConfig::standard().with_max_attempts(attempts)).build(), SSM);
        assert_eq!(client.call::<IgnoredAny>("Any", json!({})).await.unwrap_err().code, code);
    }
}

#[tokio::test]
async fn a_call_that_hangs_is_given_up() {
    let timeouts = TimeoutConfig::builder().operation_timeout(Duration::from_millis(50)).build();
    let client = Client::new(&serve(&[]).await.0.timeout_config(timeouts).build(), EC2);
    let error = client.call::<IgnoredAny>("Any", json!({})).await.unwrap_err();
    assert_eq!(error.to_string(), "Unreachable: request has timed out after 50ms");
}

#[tokio::test]
async fn instances_are_read_page_by_page() {
    let first = "<R><reservationSet/><nextToken>a+b=</nextToken></R>";
    let second = "<R xmlns=\"http://ec2.amazonaws.com/doc/2016-11-15/\">
        <reservationSet> <item> <groupSet/> <instancesSet> <item>
          <instanceId>i-1</instanceId> <instanceState><code>16</code><name>running</name></instanceState>
          <privateDnsName/> <launchTime>1970-01-01T00:00:02.000Z</launchTime>
          <networkInterfaceSet><item><privateIpAddress>10.0.0.2</privateIpAddress></item></networkInterfaceSet>
          <privateIpAddress>10.0.0.1</privateIpAddress>
          <tagSet> <item><key>a</key><value> b &amp; c </value></item> <item><key>d</key><value/></item> </tagSet>
        </item> </instancesSet> </item> </reservationSet></R>";
    let (sdk, requests) = serve(&[(200, first), (200, second), (200, "<html>Sign in</html>")]).await;
    let instances = Instances::new(&sdk.build());

    let found = instances.look_up("i-1").await.unwrap().unwrap();

    assert_eq!((found.state.as_str(), &*found.private_ip, found.launched.unix_millis()), ("running", "10.0.0.1", 2000));
    assert_eq!(json!(found.tags), json!({"a": " b & c ", "d": ""}));
    let form = requests.lock().remove(1).1;
    assert!(form.contains("&Filter.1.Value.1=i%2D1") && form.contains("&NextToken=a%2Bb%3D"), "{form}");
    assert_eq!(instances.look_up("i-1").await.unwrap_err().code, "Unreachable");
}

#[tokio::test]
async fn the_policy_simulator_is_read_page_by_page() {
    let page = |decision: &str, more: &str| {
        format!(
            "<R><SimulatePrincipalPolicyResult><EvaluationResults><member><EvalActionName>a:B</EvalActionName>\
             <EvalDecision>{decision}</EvalDecision></member></EvaluationResults>{more}\
             </SimulatePrincipalPolicyResult><ResponseMetadata/></R>"
        )
    };
    let (sdk, requests) =
        serve(&[(200, &page("allowed", "<Marker>m</Marker>")), (200, &page("implicitDeny", ""))]).await;

    let results = Iam::new(&sdk.build()).simulate("who", &["a:B"], &[], "eu-west-1").await.unwrap();

    assert_eq!(Vec::from_iter(results.iter().map(|result| result.is_allowed())), [true, false]);
    assert!(requests.lock()[1].1.contains("&Marker=m"));
}
