//! The calls to IAM that `enroll`, `doctor` and `drain` make.

use aws_config::SdkConfig;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::AwsError;
use super::client::{Client, IAM, List};

pub struct Iam(Client);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Role {
    pub arn: String,
    pub description: Option<String>,
    /// Its trust policy, percent-encoded.
    #[serde(default)]
    pub assume_role_policy_document: String,
}

/// What the policy simulator says of one action.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Evaluation {
    #[serde(rename = "EvalActionName")]
    pub action: String,
    eval_decision: String,
    organizations_decision_detail: Option<OrganizationsDecision>,
    #[serde(default)]
    missing_context_values: List<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct OrganizationsDecision {
    #[serde(default)]
    allowed_by_organizations: bool,
}

impl Evaluation {
    pub fn is_allowed(&self) -> bool {
        self.eval_decision == "allowed"
    }

    /// Whether it is denied, and not perhaps for a condition that the simulator cannot judge.
    pub fn is_surely_denied(&self) -> bool {
        !self.is_allowed() && !self.is_denied_by_organisation() && self.missing_context_values.items.is_empty()
    }

    pub fn is_denied_by_organisation(&self) -> bool {
        self.organizations_decision_detail.as_ref().is_some_and(|detail| !detail.allowed_by_organizations)
    }
}

/// The role behind an assumed-role session; any other ARN as it is.
pub fn principal(caller: &str) -> String {
    let session = caller.split_once(":assumed-role/").and_then(|(head, rest)| Some((head, rest.split('/').next()?)));
    session.map_or(caller.into(), |(head, role)| format!("{}:role/{role}", head.replacen(":sts:", ":iam:", 1)))
}

impl Iam {
    pub fn new(sdk: &SdkConfig) -> Self {
        Self(Client::new(sdk, IAM))
    }

    pub async fn role(&self, name: &str) -> Result<Role, AwsError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Found {
            role: Role,
        }
        self.read("GetRole", json!({"RoleName": name})).await.map(|found: Found| found.role)
    }

    /// One of a role's inline policies, as JSON text.
    pub async fn role_policy(&self, role: &str, name: &str) -> Result<String, AwsError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Found {
            policy_document: String,
        }
        let found: Found = self.read("GetRolePolicy", json!({"RoleName": role, "PolicyName": name})).await?;
        Ok(percent_encoding::percent_decode_str(&found.policy_document).decode_utf8_lossy().into())
    }

    pub async fn create_role(&self, name: &str, description: &str, trust: &Value) -> Result<(), AwsError> {
        let role = json!({"RoleName": name, "Description": description, "AssumeRolePolicyDocument": trust.to_string()});
        self.0.call::<IgnoredAny>("CreateRole", role).await.map(drop)
    }

    pub async fn put_role_policy(&self, role: &str, name: &str, policy: &Value) -> Result<(), AwsError> {
        let policy = json!({"RoleName": role, "PolicyName": name, "PolicyDocument": policy.to_string()});
        self.0.call::<IgnoredAny>("PutRolePolicy", policy).await.map(drop)
    }

    /// Asks the policy simulator whether `principal` may take `actions` on `resources` in `region`.
    pub async fn simulate(
        &self,
        principal: &str,
        actions: &[&str],
        resources: &[String],
        region: &str,
    ) -> Result<Vec<Evaluation>, AwsError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Page {
            #[serde(default)]
            evaluation_results: List<Evaluation>,
            marker: Option<String>,
        }
        let (mut all, mut marker) = (Vec::new(), None);
        loop {
            let question = json!({
                "PolicySourceArn": principal, "ActionNames.member": actions, "ResourceArns.member": resources,
                "ContextEntries.member": [{
                    "ContextKeyName": "aws:RequestedRegion", "ContextKeyType": "string",
                    "ContextKeyValues.member": [region],
                }],
                "Marker": marker,
            });
            let page: Page = self.read("SimulatePrincipalPolicy", question).await?;
            all.extend(page.evaluation_results.items);
            marker = page.marker.filter(|next| !next.is_empty() && Some(next) != marker.as_ref());
            if marker.is_none() {
                return Ok(all);
            }
        }
    }

    /// The content of the reply's `<{action}Result>`.
    async fn read<T: DeserializeOwned>(&self, action: &str, parameters: Value) -> Result<T, AwsError> {
        #[derive(Deserialize)]
        struct Reply<T> {
            #[serde(rename = "GetRoleResult", alias = "GetRolePolicyResult", alias = "SimulatePrincipalPolicyResult")]
            result: T,
        }
        self.0.call(action, parameters).await.map(|reply: Reply<T>| reply.result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_checked_as_its_role() {
        assert_eq!(principal("arn:aws:sts::1:assumed-role/drain/pod-7"), "arn:aws:iam::1:role/drain");
        assert_eq!(principal("arn:aws:iam::1:user/ci"), "arn:aws:iam::1:user/ci");
    }
}
