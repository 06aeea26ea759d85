//! Credentials, kept between calls. The SDK's providers do not cache: each load may be a call to STS.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use ebbtide_text::causes;
use tokio::sync::Mutex;

use crate::aws::AwsError;

/// How long before they expire credentials are loaded again. AWS's own sources have new ones five minutes ahead.
const REFRESH_AHEAD: Duration = Duration::from_secs(120);

/// For credentials that name no expiry, as in the SDK: a file of keys may have been rewritten.
const REFRESH_INTERVAL: Duration = Duration::from_secs(15 * 60);

/// The least time between two loads while the credentials at hand are valid.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// Half of a call's time, so that the call can still be made with the credentials at hand.
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

pub struct CredentialsCache {
    provider: Option<SharedCredentialsProvider>,
    /// Locked during a load, so that calls at the same moment share one.
    cached: Mutex<Option<Cached>>,
}

struct Cached {
    credentials: Credentials,
    refresh_at: SystemTime,
}

impl CredentialsCache {
    pub fn new(provider: Option<SharedCredentialsProvider>) -> Self {
        Self { provider, cached: Mutex::default() }
    }

    pub async fn get(&self, now: SystemTime) -> Result<Credentials, AwsError> {
        let mut cached = self.cached.lock().await;
        cached.take_if(|old| old.credentials.expiry().is_some_and(|expiry| expiry <= now));
        if let Some(fresh) = cached.as_ref().filter(|it| now < it.refresh_at) {
            return Ok(fresh.credentials.clone());
        }
        let (credentials, refresh_at) = match (self.load().await, cached.take()) {
            (Ok(new), _) => {
                let ahead = new.expiry().and_then(|expiry| expiry.checked_sub(REFRESH_AHEAD));
                (new, ahead.unwrap_or(now + REFRESH_INTERVAL))
            }
            (Err(_), Some(old)) => (old.credentials, now),
            (Err(reason), None) => return Err(AwsError::new("NoCredentials", &reason)),
        };
        *cached = Some(Cached { credentials: credentials.clone(), refresh_at: refresh_at.max(now + RETRY_INTERVAL) });
        Ok(credentials)
    }

    /// For when AWS says that they have expired.
    pub async fn invalidate(&self) {
        *self.cached.lock().await = None;
    }

    async fn load(&self) -> Result<Credentials, String> {
        let provider = self.provider.as_ref().ok_or("no source of credentials is configured")?;
        let loaded = tokio::time::timeout(LOAD_TIMEOUT, provider.provide_credentials()).await;
        loaded.map_err(|_| format!("no credentials were loaded within {LOAD_TIMEOUT:?}"))?.map_err(|it| causes(&it))
    }
}
