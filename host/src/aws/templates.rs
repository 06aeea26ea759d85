//! Which instances of a group were launched from something other than what the group would launch now.

use aws_config::SdkConfig;
use aws_sdk_autoscaling::types::{AutoScalingGroup, LaunchTemplateSpecification};
use serde::Deserialize;
use serde_json::json;

use super::AwsError;
use super::client::{Client, EC2, List};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    launch_templates: List<Template>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Template {
    default_version_number: String,
    latest_version_number: String,
}

/// The template's id, and the number that its version stands for.
async fn resolve(sdk: &SdkConfig, template: &LaunchTemplateSpecification) -> Result<(String, String), AwsError> {
    let (id, version) = (template.launch_template_id().unwrap_or_default(), template.version().unwrap_or("$Default"));
    if !version.starts_with('$') {
        return Ok((id.into(), version.into()));
    }
    let page: Page = Client::new(sdk, EC2).call("DescribeLaunchTemplates", json!({"LaunchTemplateId": [id]})).await?;
    let found = page.launch_templates.items.into_iter().next().unwrap_or_default();
    Ok((id.into(), if version == "$Latest" { found.latest_version_number } else { found.default_version_number }))
}

/// Their ids.
pub async fn outdated(sdk: &SdkConfig, group: &AutoScalingGroup) -> Result<Vec<String>, AwsError> {
    let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
    let overrides = mixed.iter().flat_map(|mixed| mixed.overrides()).map(|it| it.launch_template_specification());
    let templates = [group.launch_template(), mixed.and_then(|it| it.launch_template_specification())];
    let mut current = Vec::new();
    for template in templates.into_iter().chain(overrides).flatten() {
        current.push(resolve(sdk, template).await?);
    }
    let outdated = group.instances().iter().filter(|instance| match instance.launch_template() {
        Some(own) => {
            !current.iter().any(|(id, number)| own.launch_template_id() == Some(id) && own.version() == Some(number))
        }
        None => !current.is_empty() || instance.launch_configuration_name() != group.launch_configuration_name(),
    });
    Ok(outdated.filter_map(|instance| instance.instance_id().map(String::from)).collect())
}
