//! Checks the daemon's IAM rights, without using any that change something.

use std::collections::BTreeSet;

use aws_config::SdkConfig;

use super::Report;
use super::report::some_of;
use crate::aws::AwsError;
use crate::aws::iam::{Iam, principal};
use crate::config::Config;
use crate::setup::iam::grants;

pub const FIX: &str = "attach what `ebbtide iam-policy --config FILE` prints";

/// Whether the daemon's role, if one is named, is the caller's.
pub fn is_caller(caller: &str, role: Option<&str>) -> bool {
    // A session's ARN leaves out the role's path.
    let account_and_name = |arn: &str| Some((arn.split(':').nth(4)?.to_owned(), arn.rsplit('/').next()?.to_owned()));
    role.is_none_or(|role| account_and_name(role) == account_and_name(&principal(caller)))
}

/// Asks IAM's simulator about `role`, or else the caller. `groups` are the ARNs of the cluster's groups.
pub async fn check(
    sdk: &SdkConfig,
    config: &Config,
    caller: &str,
    role: Option<String>,
    groups: &[String],
    report: &mut Report,
) {
    let has_session = is_caller(caller, role.as_deref()) && caller.contains(":assumed-role/");
    let who = role.unwrap_or_else(|| principal(caller));
    // The simulator takes resources literally, so the wildcards of the printed policy are filled in.
    let mut config = config.clone();
    config.aws.region = sdk.region().map(ToString::to_string);
    config.aws.account = config.aws.account.or_else(|| who.split(':').nth(4).map(String::from));
    let Denied { by_role, by_organisation, indirect, optional } = match simulate(sdk, &config, &who, groups).await {
        Ok(denied) => denied,
        // A role with a session exists, and the simulator may miss it for want of its path.
        Err(error) if error.code == "NoSuchEntity" && !has_session => {
            return report.fail("iam", format!("{who} does not exist"), "create it, or correct serviceAccount.roleArn");
        }
        Err(error) => return report.unchecked("iam", &format!("the rights of {who} to change things"), error),
    };
    let listed = |actions: BTreeSet<String>| (!actions.is_empty()).then(|| some_of(&Vec::from_iter(actions)));
    let [by_role, by_organisation, indirect] = [by_role, by_organisation, indirect].map(listed);
    if by_role.is_none() && by_organisation.is_none() && indirect.is_none() && optional.is_empty() {
        report.ok("iam", format!("{who} may make every call"));
    }
    if let Some(actions) = by_role {
        report.fail("iam", format!("{who} may not call {actions}"), FIX);
    }
    if let Some(actions) = by_organisation {
        let fix = "check your organisation's policies; IAM's simulator misjudges those with conditions";
        report.warn("iam", format!("a service control policy may forbid {actions}"), fix);
    }
    if let Some(actions) = indirect {
        let loss = "ELB's guide asks these of its callers, so it may refuse to register a target again";
        report.warn("iam", format!("{who} may not call {actions}: {loss}"), FIX);
    }
    for (action, loss) in optional {
        report.warn("iam", format!("{who} may not call {action}: {loss}"), FIX);
    }
}

/// The actions that the simulator refuses.
#[derive(Default)]
struct Denied {
    by_role: BTreeSet<String>,
    by_organisation: BTreeSet<String>,
    indirect: BTreeSet<String>,
    /// Each with what is lost without it.
    optional: Vec<(String, &'static str)>,
}

async fn simulate(sdk: &SdkConfig, config: &Config, who: &str, groups: &[String]) -> Result<Denied, AwsError> {
    let (iam, mut denied) = (Iam::new(sdk), Denied::default());
    let region = config.aws.region.as_deref().unwrap_or_default();
    for grant in grants(config, &["*".into()]) {
        let (indirect, loss) = (grant.is_indirect(), grant.loss());
        let on_groups = grant.actions[0].starts_with("autoscaling:") && grant.resources != ["*"] && !groups.is_empty();
        let resources = if on_groups { groups.to_vec() } else { grant.resources };
        let results = iam.simulate(who, &grant.actions, &resources, region).await?;
        for result in results.into_iter().filter(|result| !result.is_allowed()) {
            if let Some(loss) = loss {
                denied.optional.push((result.action, loss));
                continue;
            }
            let set = match (indirect, result.is_denied_by_organisation()) {
                (true, _) => &mut denied.indirect,
                (_, true) => &mut denied.by_organisation,
                _ => &mut denied.by_role,
            };
            set.insert(result.action);
        }
    }
    Ok(denied)
}
