//! Setting ebbtide up: the AWS side, the permissions that a config needs, and a check of the whole.

pub mod doctor;
pub mod enroll;
mod groups;
pub mod iam;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;

pub use self::groups::Selection;
use crate::config::Config;

/// The KMS key that AWS manages for SQS. Nobody can change its policy, and so other services cannot use it.
const SQS_OWN_KEY: &str = "alias/aws/sqs";

/// The items of a value that policies may write either as a list or alone.
fn one_or_many(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// The daemon's AWS configuration, but with the SDK's retries: these commands have no rate limiter of their own.
pub async fn connect(config: &Config) -> anyhow::Result<SdkConfig> {
    // Enough to walk a few hundred groups through Auto Scaling's throttle.
    let retries = RetryConfig::standard().with_max_attempts(5);
    Ok(crate::aws::connect(config).await?.into_builder().retry_config(retries).build())
}
