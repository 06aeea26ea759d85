//! The webhook's certificates. Each signs itself, and all replicas share them in one Secret.
//!
//! A new one is served only once the API server has had time to trust it, so a renewal fails no call.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ebbtide_sdk::{Duration, Time};
use http::Method;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tls;
use crate::cluster::api::{Api, ApiError, Lane, tolerating};
use crate::cluster::object::escaped;

/// The Secret's name, and its one key.
pub const SECRET: &str = "ebbtide-webhook";
const KEY: &str = "pairs.json";
const LIFETIME: Duration = Duration::hours(365 * 24);
const RENEW_AFTER: Duration = Duration::hours(240 * 24);
/// How long a new certificate is only trusted, and not served.
const OVERLAP: Duration = Duration::minutes(5);

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    host: String,
    made: Time,
    pub certificate: String,
    pub key: String,
}

impl Pair {
    fn new(host: &str, now: Time) -> Result<Self, rcgen::Error> {
        let day = |time: Time| {
            let stamp = jiff::Timestamp::from_millisecond(time.unix_millis() as i64).unwrap_or_default();
            let date = stamp.to_zoned(TimeZone::UTC).date();
            rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
        };
        let (key, mut params) = (rcgen::KeyPair::generate()?, rcgen::CertificateParams::new([host.to_owned()])?);
        // The API server's clock may be behind.
        (params.not_before, params.not_after) = (day(now - Duration::hours(24)), day(now + LIFETIME));
        params.distinguished_name.push(rcgen::DnType::CommonName, "ebbtide");
        Ok(Self {
            host: host.into(),
            made: now,
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

/// The newest certificate, and the one before it. Oldest first.
#[derive(Default)]
pub struct Pairs(Vec<Pair>);

impl Pairs {
    /// Reads the Secret, and adds a certificate if it has none that will last.
    pub async fn keep(api: &Api, namespace: &str, host: &str, now: Time) -> Result<Self, ApiError> {
        let path = format!("/api/v1/namespaces/{}/secrets/{SECRET}", escaped(namespace));
        let secret: Value = match tolerating(&[404], api.get(Lane::Background, &path).await)? {
            Some(secret) => secret,
            // Unlike a create, this needs the right only for this one name.
            None => {
                api.apply(&path, &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}})).await?
            }
        };
        let text = BASE64_STANDARD.decode(secret["data"][KEY].as_str().unwrap_or_default()).unwrap_or_default();
        let mut pairs: Vec<Pair> = serde_json::from_slice(&text).unwrap_or_default();
        pairs.retain(|it| it.host == host && now < it.made + LIFETIME && tls::config(&it.certificate, &it.key).is_ok());
        if pairs.last().is_none_or(|newest| newest.made + RENEW_AFTER <= now) {
            let new = Pair::new(host, now).map_err(|error| ApiError::unanswered(format!("for {host}: {error}")))?;
            pairs = pairs.pop().into_iter().chain([new]).collect();
            let data = json!({KEY: BASE64_STANDARD.encode(json!(pairs).to_string())});
            let patch = json!({"metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]}, "data": data});
            api.call::<Value>(Lane::Background, Method::PATCH, &path, &patch).await?;
        }
        Ok(Self(pairs))
    }

    /// What the API server is to trust, as its `caBundle`.
    pub fn bundle(&self) -> String {
        BASE64_STANDARD.encode(String::from_iter(self.0.iter().map(|pair| pair.certificate.as_str())))
    }

    pub fn to_serve(&self, now: Time) -> Option<&Pair> {
        self.0.iter().rfind(|pair| pair.made + OVERLAP <= now).or(self.0.first())
    }
}
