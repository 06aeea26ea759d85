//! Adapters for the AWS services.

pub mod balancers;
pub mod batch;
pub mod client;
mod error;
pub mod events;
pub mod groups;
pub mod iam;
mod instance_id;
pub mod instances;
mod network;
pub mod standby;
pub mod templates;

use std::time::Duration;

use aws_config::imds::region::ImdsRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use url::Url;

pub use self::error::AwsError;
pub use self::instance_id::is_instance_id;
use crate::config::Config;

/// How long one call may take. Long polls set their own.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The SDK's standard configuration. A call is tried once: callers retry, each inside its own rate limit.
///
/// The region is the config's, else the environment's or profile's, else that in a queue's URL. Only without any of
/// these is the metadata service asked, which pods often cannot reach.
pub async fn connect(config: &Config) -> anyhow::Result<SdkConfig> {
    let http = network::sdk_client()?;
    let of_metadata = ProviderConfig::without_region().with_http_client(http.clone());
    let of_queue = config.queues.iter().find_map(|queue| queue_region(&queue.url));
    let region = RegionProviderChain::first_try(config.aws.region.clone().map(Region::new))
        .or_else(aws_config::environment::EnvironmentVariableRegionProvider::new())
        .or_else(aws_config::profile::ProfileFileRegionProvider::new())
        .or_else(of_queue.map(|region| Region::new(region.to_owned())))
        .or_else(ImdsRegionProvider::builder().configure(&of_metadata).build());
    let sdk = aws_config::defaults(BehaviorVersion::latest())
        .http_client(http)
        .region(region)
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_TIMEOUT).build())
        .load()
        .await;
    anyhow::ensure!(sdk.region().is_some(), "no AWS region is known: set AWS_REGION, or aws.region in the config");
    Ok(sdk)
}

/// The region that a queue's host names: `sqs.REGION.…`, also behind a VPC endpoint's name, or `REGION.queue.…`.
pub fn queue_region(url: &Url) -> Option<&str> {
    let labels = url.domain()?.split('.');
    let is_region =
        |label: &str| label.matches('-').count() >= 2 && label.ends_with(|last: char| last.is_ascii_digit());
    labels.clone().zip(labels.skip(1)).find_map(|pair| match pair {
        ("sqs" | "sqs-fips", region) | (region, "queue") if is_region(region) => Some(region),
        _ => None,
    })
}

/// The configuration for calls about a queue. The SDK picks its endpoint by region, whatever the URL says.
pub fn beside_queue(sdk: &SdkConfig, url: &Url) -> SdkConfig {
    let region = queue_region(url).map(|region| Region::new(region.to_owned()));
    sdk.to_builder().region(region.or(sdk.region().cloned())).build()
}

/// Awaits an SDK call and counts it under `api`. Boxed, because the SDK's futures are many kilobytes each.
pub fn call<T, E: Into<AwsError>>(
    api: &'static str,
    request: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, AwsError>> {
    let request = Box::pin(request);
    async move {
        let result = request.await.map_err(Into::into);
        crate::metrics::METRICS.count_call(api, result.is_ok(), result.as_ref().is_err_and(AwsError::is_throttle));
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_called_in_its_own_region() {
        let sdk = SdkConfig::builder().region(Region::new("us-east-1")).build();
        let region = |url: &str| beside_queue(&sdk, &url.parse().unwrap()).region().unwrap().to_string();

        assert_eq!(region("https://sqs.eu-west-1.amazonaws.com/1/q"), "eu-west-1");
        assert_eq!(region("http://sqs.default.svc:9324/1/q"), "us-east-1");
        assert_eq!(region("http://127.0.0.1:4566/1/q"), "us-east-1");
    }
}
