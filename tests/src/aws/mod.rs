//! A stand-in for AWS on one loopback port, which speaks the real wire protocols to the real SDK clients.
//!
//! It follows AWS's documentation and has never been compared with the live services. Of a signature it checks only
//! the time.

mod autoscaling;
mod balancers;
mod capacity;
mod clock;
mod ec2;
mod elb;
mod hooks;
mod iam;
mod imds;
mod notices;
mod raw;
mod routing;
mod sqs;
mod ssm;
mod throttle;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::response::Response;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub use self::balancers::Balancer;
pub use self::capacity::GroupSetup;
pub use self::ec2::Instance;
pub use self::hooks::{Ending, Hook, LifecycleAction, Route};
pub use self::imds::Imds;
pub use self::notices::{fixture, fixture_at};
pub use self::raw::{RawClient, xml_texts};
pub use self::sqs::Message;
pub use self::ssm::{Script, SsmCommand};
use self::throttle::Bucket;
use self::wire::{Refusal, Reply, Request};
use crate::support::fault::{Effect, Faults, matches};
use crate::support::server::{Port, Server, broken_connection};
use crate::{Fault, Injected, eventually};

/// The account, as in the sample events.
pub const ACCOUNT: &str = "123456789012";
/// The region, as in the sample events.
pub const REGION: &str = "us-east-1";
/// The cluster that instances are tagged for, as in the sample events.
pub const CLUSTER: &str = "demo";
/// The Auto Scaling group that instances are in, as in the sample events.
pub const GROUP: &str = "demo-workers";
/// That group's termination hook, as in the sample events.
pub const HOOK: &str = "node-drain";
/// The queue that the hook and all events go to.
pub const QUEUE: &str = "ebbtide";

/// One call that reached the stand-in.
#[derive(Clone, Debug)]
pub struct Call {
    /// When it arrived.
    pub at: Instant,
    /// `SERVICE:Action`, where the service is `sqs`, `autoscaling`, `ec2`, `elb`, `elbv2`, `ssm` or `sts`.
    pub name: String,
    /// Its parameters. Those of query protocols are nested like JSON ones, with numbers as text.
    pub params: Value,
    /// `ok`, the error code, or `pending` if it has not been answered.
    pub outcome: String,
}

impl Call {
    /// Whether any parameter holds this text, such as an instance id.
    pub fn mentions(&self, text: &str) -> bool {
        self.params.to_string().contains(text)
    }

    /// Whether it was refused for coming too fast.
    pub fn throttled(&self) -> bool {
        self.outcome == throttle::refusal(self.name.split(':').next().unwrap_or_default()).code
    }
}

#[derive(Default)]
struct State {
    url: String,
    queues: BTreeMap<String, sqs::Queue>,
    instances: BTreeMap<String, Instance>,
    /// Changes of state that are due: when, to which instance, and to what.
    transitions: Vec<(Instant, String, &'static str)>,
    shutdown_time: Duration,
    announce_states: bool,
    groups: BTreeMap<String, Vec<Hook>>,
    setups: BTreeMap<String, GroupSetup>,
    /// The instances whose places in their groups are open.
    vacancies: Vec<Instance>,
    template_version: u32,
    waiting: Vec<LifecycleAction>,
    ended: Vec<LifecycleAction>,
    balancers: BTreeMap<String, Balancer>,
    ssm: ssm::Ssm,
    buckets: Vec<Bucket>,
    policy: Option<Value>,
    /// By name, the trust policy and the policy of each role but the daemon's. `None` is a role that was deleted.
    roles: BTreeMap<String, Option<(Value, Value)>>,
    rules: BTreeMap<String, routing::Rule>,
    clock_ahead: jiff::SignedDuration,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    faults: Faults,
    calls: Mutex<Vec<Call>>,
}

impl Shared {
    /// The state as of now. Timers run here rather than in a task, so they also run while the server is stopped.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.expire_actions();
        state.apply_transitions();
        state
    }
}

/// The stand-in. It starts with [`QUEUE`], and [`GROUP`] with [`HOOK`], and with the documented throttles on.
///
/// Patterns are matched against [`Call::name`], with `*` for anything: `ec2:*`, `*:Deregister*`.
pub struct Aws {
    server: Server,
    shared: Arc<Shared>,
}

impl Aws {
    /// Starts listening.
    pub fn start() -> Self {
        let shared = Arc::new(Shared::default());
        let router = Router::new().fallback(handle).with_state(shared.clone());
        let aws = Self { server: Server::start(Port::free(), router), shared };
        aws.state().url = aws.url();
        aws.revise_template();
        aws.throttles(true);
        aws.add_queue(QUEUE);
        aws.put_hook(GROUP, Hook::terminate(HOOK));
        aws
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state()
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> String {
        self.server.port.url()
    }

    /// The variables that point a program at it, with dummy keys.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        environment(&self.url()).map(|(name, value)| (name, value.into())).into()
    }

    /// A configuration for SDK clients that talk to it.
    pub async fn sdk_config(&self) -> aws_config::SdkConfig {
        sdk_config(&self.url()).await
    }

    /// Breaks every connection and refuses new ones. State stays, and hooks go on expiring.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Listens again on the same port.
    pub fn restart(&self) {
        self.server.restart();
    }

    /// Makes calls that fit `pattern` go wrong.
    pub fn fail(&self, pattern: &str, fault: Fault) -> Injected {
        self.shared.faults.add(pattern, fault)
    }

    /// Clears every fault.
    pub fn heal(&self) {
        self.shared.faults.clear();
    }

    /// Resets the limits to the documented ones, or to none.
    pub fn throttles(&self, on: bool) {
        self.state().buckets = if on { Bucket::documented() } else { Vec::new() };
    }

    /// Adds a limit shared by the calls that fit `pattern`.
    pub fn limit(&self, pattern: &str, burst: u32, per_second: u32) {
        self.state().buckets.push(Bucket::new(pattern, burst, per_second));
    }

    /// The calls so far that fit `pattern`, refused ones included.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.shared.calls.lock().iter().filter(|call| matches(pattern, &call.name)).cloned().collect()
    }

    /// Waits for a successful call that fits `pattern` and mentions `text`, and returns the first.
    pub async fn called(&self, pattern: &str, text: &str) -> Call {
        let first =
            || async { self.calls(pattern).into_iter().find(|call| call.outcome == "ok" && call.mentions(text)) };
        eventually(&format!("a call of {pattern} that mentions `{text}`"), first).await
    }

    /// The calls so far that could have changed something, receiving aside.
    pub fn writes(&self) -> Vec<Call> {
        let reads =
            |call: &Call| ["*:Describe*", "*:Get*", "*:List*", "*:Receive*"].iter().any(|it| matches(it, &call.name));
        self.calls("*").into_iter().filter(|call| !reads(call)).collect()
    }
}

/// The environment that points a program at `endpoint` and keeps it from real credentials and instance metadata.
pub(crate) fn environment(endpoint: &str) -> [(&'static str, &str); 6] {
    [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", "testing"),
        ("AWS_SECRET_ACCESS_KEY", "testing"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", endpoint),
    ]
}

/// Without retries, so that a test sees each answer.
pub(crate) async fn sdk_config(endpoint: &str) -> aws_config::SdkConfig {
    aws_config::defaults(aws_config::BehaviorVersion::latest())
        .region(REGION)
        .endpoint_url(endpoint)
        .credentials_provider(aws_sdk_sqs::config::Credentials::new("testing", "testing", None, None, "tests"))
        .retry_config(aws_config::retry::RetryConfig::disabled())
        .load()
        .await
}

fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

async fn handle(shared: axum::extract::State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    let request = Request::parse(&headers, &body);
    let name = format!("{}:{}", request.service, request.action);
    let entry = {
        let mut calls = shared.calls.lock();
        calls.push(Call {
            at: Instant::now(),
            name: name.clone(),
            params: request.params.clone(),
            outcome: "pending".into(),
        });
        calls.len() - 1
    };
    let effect = shared.faults.apply(&name, &request.params.to_string()).await;
    let injected =
        |status, code: &str, message: &str| Err(Refusal { status, code: code.into(), message: message.into() });
    let mistimed = shared.state.lock().refuse_mistimed(request.service, &headers);
    let reply = match &effect {
        _ if let Some(refusal) = mistimed => Err(refusal),
        Some(Effect::Error(status, code, message)) => injected(*status, code, message),
        Some(Effect::Expired) => injected(403, "ExpiredToken", "injected ExpiredToken"),
        Some(Effect::Throttle) => Err(throttle::refusal(request.service)),
        _ => serve(&shared, &request, &name, effect == Some(Effect::PartialFailure)).await,
    };
    shared.calls.lock()[entry].outcome = reply.as_ref().map_or_else(|no| no.code.clone(), |_| "ok".into());
    let mut response = if effect == Some(Effect::LoseReply) { broken_connection() } else { request.respond(reply) };
    response.headers_mut().insert(axum::http::header::DATE, shared.state.lock().date());
    response
}

async fn serve(shared: &Shared, request: &Request, name: &str, fail_first_entry: bool) -> Reply {
    if !throttle::admit(&mut shared.state.lock().buckets, request, name) {
        return Err(throttle::refusal(request.service));
    }
    match (request.service, request.action.as_str()) {
        ("sqs", "ReceiveMessage") => sqs::receive(shared, request).await,
        ("sqs", _) => shared.state().sqs(request, fail_first_entry),
        ("autoscaling", _) => shared.state().autoscaling(request),
        ("ec2", "DescribeInstances") => shared.state().describe_instances(request),
        ("ec2", "DescribeLaunchTemplates") => shared.state().describe_templates(),
        ("elb", _) => shared.state().elb(request),
        ("elbv2", _) => shared.state().elbv2(request),
        ("ssm", _) => shared.state().ssm(request),
        ("iam", "SimulatePrincipalPolicy") => shared.state().simulate_policy(request),
        ("iam", "GetRole") => shared.state().get_role(request),
        ("events" | "sns", _) => shared.state().routing(request),
        ("sts", "GetCallerIdentity") => Ok(
            json!({"Account": ACCOUNT, "UserId": "AIDATESTING", "Arn": format!("arn:aws:iam::{ACCOUNT}:user/testing")}),
        ),
        _ => request.unsupported(),
    }
}
