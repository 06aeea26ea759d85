//! One error type for every AWS call.

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use ebbtide_text::{brief, causes};

/// A failed AWS call. It says nothing about whether the call took effect.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{code}: {message}")]
pub struct AwsError {
    /// The service's error code, or `Unreachable` when there was no answer.
    pub code: String,
    pub message: String,
}

impl AwsError {
    pub(crate) fn new(code: &str, message: &str) -> Self {
        Self { code: brief(code, 100), message: brief(message, 400) }
    }

    /// No answer came, or none that could be read.
    pub(super) fn no_answer(reason: &str) -> Self {
        Self::new("Unreachable", reason)
    }

    /// Whether IAM forbids the call.
    pub fn is_denial(&self) -> bool {
        self.code.starts_with("AccessDenied") || self.code == "UnauthorizedOperation"
    }

    /// Whether AWS asked us to slow down.
    pub fn is_throttle(&self) -> bool {
        self.code.contains("Throttl") || self.code == "RequestLimitExceeded"
    }
}

impl<E, R> From<SdkError<E, R>> for AwsError
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
    R: std::fmt::Debug,
{
    fn from(error: SdkError<E, R>) -> Self {
        match error.code() {
            Some(code) => Self::new(code, error.message().unwrap_or_default()),
            None => Self::no_answer(&causes(&error)),
        }
    }
}
