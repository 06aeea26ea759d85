//! Reads replies and errors.

use http::HeaderMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Protocol;
use crate::aws::AwsError;

/// A list in XML: of `<item>` in EC2, and of `<member>` in IAM.
#[derive(Deserialize)]
pub struct List<T> {
    #[serde(rename = "item", alias = "member", default = "Vec::new")]
    pub items: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new() }
    }
}

pub fn parse<T: DeserializeOwned>(protocol: &Protocol, body: &[u8]) -> Result<T, AwsError> {
    let parsed = match protocol {
        Protocol::Query { .. } => quick_xml::de::from_reader(body).map_err(|error| error.to_string()),
        Protocol::Json { .. } => {
            serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|error| error.to_string())
        }
    };
    parsed.map_err(|reason| AwsError::no_answer(&format!("the reply cannot be read: {reason}")))
}

/// Every protocol's error at once: JSON has the fields at the top, IAM in `Error`, and EC2 in `Errors/Error`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    #[serde(rename = "Code", alias = "__type")]
    code: Option<String>,
    #[serde(rename = "Message", alias = "message")]
    message: Option<String>,
    #[serde(rename = "Errors")]
    ec2: Option<Refusals>,
    #[serde(rename = "Error")]
    iam: Option<Detail>,
}

#[derive(Deserialize)]
struct Refusals {
    #[serde(rename = "Error")]
    errors: Vec<Detail>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Detail {
    code: Option<String>,
    message: Option<String>,
}

/// `None` if the reply names no error, as one from a proxy would not.
pub fn error(protocol: &Protocol, headers: &HeaderMap, body: &[u8]) -> Option<AwsError> {
    let Refusal { code, message, ec2, iam } = parse(protocol, body).unwrap_or_default();
    let detail = ec2.and_then(|all| all.errors.into_iter().next()).or(iam).unwrap_or(Detail { code, message });
    let in_header = headers.get("x-amzn-errortype").and_then(|value| value.to_str().ok());
    // In full, a code is `namespace#Code:uri`.
    let code = in_header.or(detail.code.as_deref())?.split(':').next()?.rsplit('#').next()?;
    Some(AwsError::new(code, &detail.message.clone().unwrap_or_default()))
}
