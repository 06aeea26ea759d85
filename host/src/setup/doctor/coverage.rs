//! Asks the policies, for each Node, whether a notice about it would be ours.

use std::collections::BTreeMap;

use aws_config::SdkConfig;
use ebbtide_sdk::{Instance, Owner};
use futures::future::try_join_all;
use kube::Client;

use super::Report;
use super::report::some_of;
use crate::aws::AwsError;
use crate::aws::instances::Instances;
use crate::cluster::api::{Api, Lane};
use crate::cluster::node::{CachedNode, NodeObject};
use crate::cluster::object::List;
use crate::config::Config;
use crate::policy::Chain;

/// Returns the ids of the Nodes' instances.
pub async fn check(
    client: &Client,
    config: &Config,
    sdk: Option<&SdkConfig>,
    chain: Option<&Chain>,
    report: &mut Report,
) -> Vec<String> {
    let listed = Api::new(client.clone(), || false).get::<List<NodeObject>>(Lane::Background, "/api/v1/nodes").await;
    let nodes = match listed {
        Ok(list) => list.items.unwrap_or_default().into_iter(),
        Err(error) => {
            report.fail("nodes", error.to_string(), "allow list on nodes");
            return Vec::new();
        }
    };
    let mut members: Vec<_> = nodes.map(|node| CachedNode::new(node, config.instance_id_label.as_deref())).collect();
    let mut instances = Vec::new();
    if let Some(sdk) = sdk {
        match look_up(sdk, config, &mut members).await {
            Ok(found) => instances = found,
            Err(error) => report.unchecked("nodes", "the instances' tags", error),
        }
    }
    let unmatched = members.iter().filter(|member| member.instance_id.is_none() && member.unmatched_address.is_some());
    let unmatched: Vec<_> = unmatched.map(|member| member.name.clone()).collect();
    if !unmatched.is_empty() && (config.uses_aws() || config.webhook().is_none()) {
        let fix = "set its providerID, set instance_id_label, or tag its instance kubernetes.io/cluster/NAME";
        report.fail("nodes", format!("no instance is known for {}", some_of(&unmatched)), fix);
    }
    if let Some(chain) = chain {
        judge(chain, config, &members, &instances, report);
    }
    members.into_iter().filter_map(|member| member.instance_id).collect()
}

/// The members' instances. A member without an id gets that of the cluster's instance at its address.
async fn look_up(sdk: &SdkConfig, config: &Config, members: &mut [CachedNode]) -> Result<Vec<Instance>, AwsError> {
    let ec2 = Instances::new(sdk);
    let ids = members.iter().filter_map(|member| member.instance_id.as_deref());
    let known = try_join_all(ids.map(|id| ec2.look_up(id))).await?;
    let addresses: Vec<_> = members.iter().filter_map(|member| member.unmatched_address.clone()).collect();
    let mut found = ec2.at_addresses(&addresses).await?;
    for instance in found.iter().filter(|instance| instance.cluster_tag(&config.cluster).is_some()) {
        for member in members.iter_mut().filter(|it| it.unmatched_address.as_ref() == Some(&instance.private_ip)) {
            member.instance_id = Some(instance.id.clone());
        }
    }
    found.extend(known.into_iter().flatten().map(|instance| (*instance).clone()));
    Ok(found)
}

fn judge(chain: &Chain, config: &Config, members: &[CachedNode], instances: &[Instance], report: &mut Report) {
    let mut covered = 0;
    let mut left_out: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for member in members {
        let instance = instances.iter().find(|instance| member.instance_id.as_ref() == Some(&instance.id));
        let Some(arrival) = member.trial_arrival(config, instance.cloned()) else { continue };
        match chain.admit(&arrival).answer {
            admission if admission.owner == Owner::Ours => covered += 1,
            admission => left_out.entry(admission.reason).or_default().push(member.name.clone()),
        }
    }
    let (count, fix) = (format!("covered: {covered} of {}", members.len()), "check the policies and their settings");
    if covered == 0 && !members.is_empty() && config.webhook().is_none() {
        report.fail("nodes", count, fix);
    } else {
        report.ok("nodes", count);
    }
    let apart = if config.webhook().is_some() { " for AWS's notices" } else { "" };
    for (reason, names) in left_out {
        report.warn(
            "nodes",
            format!("not covered{apart}: {} ({reason})", some_of(&names)),
            format!("if unintended, {fix}"),
        );
    }
}
