//! Finding Auto Scaling groups and their termination hooks.

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::{AutoScalingGroup, LifecycleHook};

use crate::aws::{AwsError, call};

pub(super) const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";

/// What is known of a group.
pub(super) struct Group(AutoScalingGroup);

impl Group {
    pub fn name(&self) -> &str {
        self.0.auto_scaling_group_name().unwrap_or_default()
    }

    pub fn arn(&self) -> &str {
        self.0.auto_scaling_group_arn().unwrap_or_default()
    }

    fn tag(&self, key: &str) -> Option<&str> {
        self.0.tags().iter().find(|tag| tag.key() == Some(key)).map(|tag| tag.value().unwrap_or_default())
    }

    pub fn is_tagged_for(&self, cluster: &str) -> bool {
        self.tag(&format!("kubernetes.io/cluster/{cluster}")).is_some() || self.tag("eks:cluster-name") == Some(cluster)
    }

    pub fn is_managed_by_eks(&self) -> bool {
        self.tag("eks:nodegroup-name").is_some()
    }

    pub fn instances(&self) -> impl Iterator<Item = &str> {
        self.0.instances().iter().filter_map(|instance| instance.instance_id())
    }
}

/// Which groups get a hook.
#[derive(Clone, Debug)]
pub enum Selection {
    /// These.
    Named(Vec<String>),
    /// Those with all these tags, each `KEY` or `KEY=VALUE`.
    Tagged(Vec<String>),
    /// Those tagged for this cluster, but for the ones that EKS drains itself.
    Cluster(String),
}

impl Selection {
    pub(super) fn includes(&self, group: &Group) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|name| name == group.name()),
            Self::Tagged(tags) => tags.iter().all(|tag| match tag.split_once('=') {
                Some((key, value)) => group.tag(key) == Some(value),
                None => group.tag(tag).is_some(),
            }),
            Self::Cluster(cluster) => group.is_tagged_for(cluster) && !group.is_managed_by_eks(),
        }
    }
}

/// Every group in the region.
pub(super) async fn all(client: &Client) -> Result<Vec<Group>, AwsError> {
    let pages = client.describe_auto_scaling_groups().max_records(100).into_paginator().items().send();
    Ok(call("autoscaling", pages.try_collect()).await?.into_iter().map(Group).collect())
}

/// A group's termination hooks.
pub(super) async fn hooks(client: &Client, group: &str) -> Result<Vec<LifecycleHook>, AwsError> {
    let reply = call("autoscaling", client.describe_lifecycle_hooks().auto_scaling_group_name(group).send()).await?;
    let hooks = reply.lifecycle_hooks.unwrap_or_default().into_iter();
    Ok(hooks.filter(|hook| hook.lifecycle_transition() == Some(TERMINATING)).collect())
}
