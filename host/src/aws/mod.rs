//! Adapters for the AWS services.

pub mod balancers;
pub mod batch;
mod error;
pub mod groups;
pub mod instances;

use std::time::Duration;

use aws_config::meta::region::RegionProviderChain;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};

pub use self::error::AwsError;
use crate::config::Config;

/// How long one call may take. Long polls set their own.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The SDK's standard configuration. A call is tried once: callers retry, each inside its own rate limit.
///
/// The region is the config's, else the environment's or profile's, else that in a queue's URL. Only without any of
/// these is the metadata service asked, which pods often cannot reach.
pub async fn connect(config: &Config) -> anyhow::Result<SdkConfig> {
    let of_queue = config.queues.iter().find_map(|queue| queue.url.host_str()?.strip_prefix("sqs.")?.split('.').next());
    let region = RegionProviderChain::first_try(config.aws.region.clone().map(Region::new))
        .or_else(aws_config::environment::EnvironmentVariableRegionProvider::new())
        .or_else(aws_config::profile::ProfileFileRegionProvider::new())
        .or_else(of_queue.map(|region| Region::new(region.to_owned())))
        .or_default_provider();
    let sdk = aws_config::defaults(BehaviorVersion::latest())
        .region(region)
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_TIMEOUT).build())
        .load()
        .await;
    anyhow::ensure!(sdk.region().is_some(), "no AWS region is known: set AWS_REGION, or aws.region in the config");
    Ok(sdk)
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
