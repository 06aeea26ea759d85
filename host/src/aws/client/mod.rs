//! A thin client for the services of which we make only a few calls. Their SDK crates would double the build.
//!
//! Region, endpoint, credentials, timeouts and retries all come from the SDK's configuration.

mod credentials;
mod endpoint;
mod reply;
mod skew;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use backon::{ExponentialBuilder, Retryable};
use ebbtide_text::causes;
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;

use self::credentials::CredentialsCache;
use self::endpoint::Endpoint;
pub use self::reply::List;
use self::skew::Skew;
use super::{AwsError, CALL_TIMEOUT, network};
use crate::certificates;

/// The SDK's own pauses between attempts.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new().with_max_delay(Duration::from_secs(20)).with_jitter();

/// Several times the largest reply that we ask for: 100 instances with every tag that they can have.
const MAX_REPLY: usize = 16 << 20;

pub struct Service {
    /// Its name in hosts, signatures and our metrics.
    name: &'static str,
    /// Its name in `AWS_ENDPOINT_URL_<ID>` and in a profile's `services` section.
    id: &'static str,
    protocol: Protocol,
}

enum Protocol {
    /// A form is posted, and XML comes back.
    Query { version: &'static str },
    /// JSON both ways.
    Json { target: &'static str },
}

pub const EC2: Service = Service { name: "ec2", id: "EC2", protocol: Protocol::Query { version: "2016-11-15" } };
pub const IAM: Service = Service { name: "iam", id: "IAM", protocol: Protocol::Query { version: "2010-05-08" } };
pub const SNS: Service = Service { name: "sns", id: "SNS", protocol: Protocol::Query { version: "2010-03-31" } };
pub const SSM: Service = Service { name: "ssm", id: "SSM", protocol: Protocol::Json { target: "AmazonSSM" } };
pub const EVENTS: Service =
    Service { name: "events", id: "EventBridge", protocol: Protocol::Json { target: "AWSEvents" } };

/// A client for one service. Clones share connections and credentials.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    service: Service,
    sdk: SdkConfig,
    credentials: CredentialsCache,
    skew: Skew,
    /// Built on first use, because that reads all the system's certificates.
    http: OnceCell<reqwest::Client>,
}

/// A failed attempt.
struct Failure {
    error: AwsError,
    is_transient: bool,
    /// It was refused, and our clock turned out to be wrong.
    is_mistimed: bool,
}

impl From<AwsError> for Failure {
    fn from(error: AwsError) -> Self {
        Self { error, is_transient: false, is_mistimed: false }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self { error: AwsError::no_answer(&causes(&error.without_url())), is_transient: true, is_mistimed: false }
    }
}

impl Client {
    pub fn new(sdk: &SdkConfig, service: Service) -> Self {
        let credentials = CredentialsCache::new(sdk.credentials_provider());
        Self(Arc::new(Inner { service, sdk: sdk.clone(), credentials, skew: Skew::default(), http: OnceCell::new() }))
    }

    /// Makes a call, and counts it in the metrics. Read a reply that does not matter as `IgnoredAny`.
    ///
    /// A null parameter is left out. For EC2 and IAM, a list `Key` is sent as `Key.1`, `Key.2` and so on, so IAM's
    /// lists are named `Key.member`. Their reply is the content of the XML's root element.
    pub async fn call<T: DeserializeOwned>(&self, action: &str, parameters: Value) -> Result<T, AwsError> {
        let Inner { service, sdk, .. } = &*self.0;
        let body = service.protocol.encode(action, parameters);
        let retries = sdk.retry_config().map_or(0, |retry| retry.max_attempts().saturating_sub(1));
        let limit = sdk.timeout_config().and_then(|timeouts| timeouts.operation_timeout()).unwrap_or(CALL_TIMEOUT);
        // A call that was refused has had no effect, so it is signed again even where nothing else is retried.
        let attempt = || async {
            match self.attempt(action, &body).await {
                Err(failure) if failure.is_mistimed => self.attempt(action, &body).await,
                result => result,
            }
        };
        let attempts = attempt.retry(BACKOFF.with_max_times(retries as usize)).when(|failure| failure.is_transient);
        super::call(service.name, async {
            let reply = tokio::time::timeout(limit, attempts).await;
            let reply = reply.map_err(|_| AwsError::no_answer(&format!("request has timed out after {limit:?}")))?;
            reply::parse(&service.protocol, &reply.map_err(|failure| failure.error)?)
        })
        .await
    }

    /// The body of a successful reply.
    async fn attempt(&self, action: &str, body: &str) -> Result<Vec<u8>, Failure> {
        let Inner { service, sdk, credentials, skew, http } = &*self.0;
        let endpoint = endpoint::resolve(sdk, service)?;
        let used_skew = skew.get();
        let headers = self.signed_headers(&endpoint, action, body, skew::now(used_skew)).await?;
        let http = http.get_or_try_init(async || http_client(sdk, &endpoint)).await?;
        let request = http.post(endpoint.url).body(body.to_owned());
        let mut response = headers.iter().fold(request, |it, (name, value)| it.header(*name, value)).send().await?;

        let (status, mut reply) = (response.status(), Vec::new());
        let is_mistimed = skew.learn(response.headers(), used_skew) && status.is_client_error();
        while let Some(chunk) = response.chunk().await? {
            if reply.len() + chunk.len() > MAX_REPLY {
                return Err(AwsError::no_answer(&format!("the reply is larger than {} MiB", MAX_REPLY >> 20)).into());
            }
            reply.extend_from_slice(&chunk);
        }
        if status.is_success() {
            return Ok(reply);
        }
        let error = reply::error(&service.protocol, response.headers(), &reply)
            .unwrap_or_else(|| AwsError::no_answer(&format!("HTTP {status}, with no error code")));
        if error.code.starts_with("ExpiredToken") || error.code == "RequestExpired" {
            credentials.invalidate().await;
        }
        let is_transient = error.is_throttle() || status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Err(Failure { error, is_transient, is_mistimed })
    }

    async fn signed_headers(
        &self,
        endpoint: &Endpoint,
        action: &str,
        body: &str,
        now: SystemTime,
    ) -> Result<Vec<(&'static str, String)>, AwsError> {
        let mut headers = self.0.service.protocol.headers(action);
        let identity = self.0.credentials.get(now).await?.into();
        let signature = || -> Result<_, Box<dyn std::error::Error>> {
            let parameters = SigningParams::builder()
                .identity(&identity)
                .region(&endpoint.signing_region)
                .name(self.0.service.name)
                .time(now)
                .settings(SigningSettings::default())
                .build()?;
            let signed = headers.iter().map(|(name, value)| (*name, value.as_str()));
            let body = SignableBody::Bytes(body.as_bytes());
            let request = SignableRequest::new("POST", endpoint.url.as_str(), signed, body)?;
            Ok(sign(request, &parameters.into())?.into_parts().0.into_parts().0)
        };
        let signature = signature().map_err(|error| AwsError::new("NoCredentials", &error.to_string()))?;
        headers.extend(signature.iter().map(|header| (header.name(), header.value().to_owned())));
        Ok(headers)
    }
}

fn http_client(sdk: &SdkConfig, endpoint: &Endpoint) -> Result<reqwest::Client, Failure> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("ebbtide/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(sdk.timeout_config().and_then(|timeouts| timeouts.connect_timeout()).unwrap_or(CALL_TIMEOUT));
    if let Some(pem) = network::ca_bundle().map_err(|reason| AwsError::no_answer(&reason))? {
        builder = builder.tls_certs_merge(certificates::parse(&pem).map_err(AwsError::no_answer)?);
    }
    if network::is_on_node(&endpoint.url) {
        builder = builder.no_proxy();
    }
    Ok(builder.build()?)
}

impl Protocol {
    fn headers(&self, action: &str) -> Vec<(&'static str, String)> {
        match self {
            Self::Query { .. } => vec![("content-type", "application/x-www-form-urlencoded".into())],
            Self::Json { target } => vec![
                ("content-type", "application/x-amz-json-1.1".into()),
                ("x-amz-target", format!("{target}.{action}")),
            ],
        }
    }

    fn encode(&self, action: &str, mut parameters: Value) -> String {
        match self {
            Self::Query { version } => {
                let mut form = format!("Action={action}&Version={version}");
                append_to_form(&mut form, "", &parameters);
                form
            }
            Self::Json { .. } => {
                if let Some(fields) = parameters.as_object_mut() {
                    fields.retain(|_, value| !value.is_null());
                }
                parameters.to_string()
            }
        }
    }
}

fn append_to_form(form: &mut String, key: &str, value: &Value) {
    let below = |part: &str| if key.is_empty() { part.to_owned() } else { format!("{key}.{part}") };
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.iter().for_each(|(name, value)| append_to_form(form, &below(name), value)),
        Value::Array(items) => {
            items.iter().zip(1..).for_each(|(value, number)| append_to_form(form, &below(&number.to_string()), value));
        }
        Value::String(text) => {
            let text = percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
            form.push_str(&format!("&{key}={text}"));
        }
        Value::Bool(_) | Value::Number(_) => form.push_str(&format!("&{key}={value}")),
    }
}
