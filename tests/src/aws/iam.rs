//! As much of IAM as it takes to hold a policy of `Allow` statements against calls.

use serde_json::{Value, json};

use super::wire::{Refusal, Reply, Request, refuse, text};
use super::{ACCOUNT, Aws, Call, REGION, State, autoscaling, sqs};
use crate::support::fault::matches;

fn allows(policy: &Value, action: &str, resource: &str) -> bool {
    let lists = |patterns: &Value, name| patterns.as_array().into_iter().flatten().any(|it| matches(text(it), name));
    let mut statements = policy["Statement"].as_array().into_iter().flatten();
    statements.any(|it| it["Effect"] == "Allow" && lists(&it["Action"], action) && lists(&it["Resource"], resource))
}

fn role(trusted: &str, action: &str) -> (Value, Value) {
    let trust =
        json!({"Statement": {"Effect": "Allow", "Principal": {"Service": trusted}, "Action": "sts:AssumeRole"}});
    (trust, json!({"Statement": [{"Effect": "Allow", "Action": [action], "Resource": ["*"]}]}))
}

impl Call {
    /// The IAM action that it needs.
    pub fn action(&self) -> String {
        let name = self.name.trim_end_matches("Batch");
        name.replace("elbv2:", "elb:").replace("elb:", "elasticloadbalancing:")
    }

    /// Whether a policy lets it be made, on the resources that it names.
    pub fn is_allowed_by(&self, policy: &Value) -> bool {
        let param = |key: &str| text(&self.params[key]);
        let arn = |service: &str, resource: String| format!("arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}");
        let resources = match self.name.split_once(':').unwrap_or_default() {
            ("sts", "GetCallerIdentity") => Vec::new(),
            ("sqs", _) => vec![sqs::arn(param("QueueUrl").rsplit('/').next().unwrap_or_default())],
            ("ssm", "SendCommand") => vec![
                format!("arn:aws:ssm:{REGION}::document/{}", param("DocumentName")),
                arn("ec2", format!("instance/{}", text(&self.params["InstanceIds"][0]))),
            ],
            (_, action) if action.starts_with("Describe") => vec!["*".into()],
            ("autoscaling", _) => vec![autoscaling::group_arn(param("AutoScalingGroupName"))],
            ("elbv2", _) => vec![param("TargetGroupArn").into()],
            ("elb", _) => vec![arn("elasticloadbalancing", format!("loadbalancer/{}", param("LoadBalancerName")))],
            _ => vec!["*".into()],
        };
        resources.iter().all(|resource| allows(policy, &self.action(), resource))
    }
}

impl State {
    /// The trust policy and the policy of a role. Until a test says otherwise, `hooks` is the sound role of every hook.
    fn role(&self, name: &str) -> Result<Option<(Value, Value)>, Refusal> {
        match self.roles.get(name) {
            Some(None) => Err(Refusal { status: 404, code: "NoSuchEntity".into(), message: format!("no role {name}") }),
            Some(role) => Ok(role.clone()),
            None => Ok((name == "hooks").then(|| role("autoscaling.amazonaws.com", "*"))),
        }
    }

    pub(super) fn get_role(&self, request: &Request) -> Reply {
        let name = request.text("RoleName");
        let Some((trust, _)) = self.role(name)? else { return refuse("AccessDenied", "not authorized to read roles") };
        let trust: String = url::form_urlencoded::byte_serialize(trust.to_string().as_bytes()).collect();
        Ok(json!({"Role": {"Arn": format!("arn:aws:iam::{ACCOUNT}:role/{name}"), "AssumeRolePolicyDocument": trust}}))
    }

    pub(super) fn simulate_policy(&self, request: &Request) -> Reply {
        let role = self.role(request.text("PolicySourceArn").rsplit('/').next().unwrap_or_default())?;
        let Some(policy) = role.as_ref().map(|(_, policy)| policy).or(self.policy.as_ref()) else {
            return refuse("AccessDenied", "not authorized to simulate policies");
        };
        let results = request.texts("ActionNames").into_iter().map(|action| {
            let allowed = request.texts("ResourceArns").iter().all(|resource| allows(policy, action, resource));
            let barred = policy["BarredByOrganisation"] == action;
            json!({
                "EvalActionName": action, "EvalDecision": if allowed && !barred { "allowed" } else { "implicitDeny" },
                "OrganizationsDecisionDetail": {"AllowedByOrganizations": !barred},
            })
        });
        Ok(json!({"EvaluationResults": results.collect::<Vec<_>>(), "IsTruncated": false}))
    }
}

impl Aws {
    /// Sets the policy by which `SimulatePrincipalPolicy` answers. It stops no call. A key `BarredByOrganisation` names
    /// an action that a service control policy forbids.
    pub fn attach_policy(&self, policy: Value) {
        self.state().policy = Some(policy);
    }

    /// Makes a role that trusts one service and may take one action. Hooks have the role `hooks`.
    pub fn put_role(&self, name: &str, trusted: &str, action: &str) {
        self.state().roles.insert(name.into(), Some(role(trusted, action)));
    }

    /// Makes IAM say that there is no such role.
    pub fn delete_role(&self, name: &str) {
        self.state().roles.insert(name.into(), None);
    }
}
