//! An Auto Scaling group, as far as a roll depends on it.

use std::collections::BTreeSet;

/// A group as Auto Scaling describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScalingGroup {
    pub name: String,
    pub arn: String,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    /// Its capacity is in weights, vCPUs or memory, and is no count of instances.
    pub weighted: bool,
    pub members: Vec<GroupMember>,
    /// How many availability zones it spans.
    pub zones: usize,
    /// Its suspended processes, such as `Launch`.
    pub suspended: BTreeSet<String>,
    /// The load balancers that are attached to it: classic ones by name, target groups by ARN.
    pub balancers: Vec<String>,
    /// It replaces an instance that those call unhealthy.
    pub elb_health_checks: bool,
    /// An instance that it scales in goes back to its warm pool.
    pub reuses_instances: bool,
}

/// An instance of a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupMember {
    pub id: String,
    /// Such as `InService` or `Standby`.
    pub state: String,
    pub weight: Option<u32>,
}

/// What a group has too much of, once an instance is back from Standby.
#[derive(Clone, Debug, PartialEq)]
pub enum Surplus {
    /// A place that no instance has been launched into.
    Vacancy,
    Instance(String),
}

impl GroupMember {
    /// Whether it counts towards the desired capacity.
    pub fn is_active(&self) -> bool {
        self.state == "InService" || self.state.starts_with("Pending")
    }

    pub fn is_in_standby(&self) -> bool {
        matches!(self.state.as_str(), "Standby" | "EnteringStandby")
    }
}

impl ScalingGroup {
    pub fn member(&self, id: &str) -> Option<&GroupMember> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The ids of the members that count towards the desired capacity.
    pub fn active(&self) -> impl Iterator<Item = &String> {
        self.members.iter().filter(|member| member.is_active()).map(|member| &member.id)
    }

    /// Whether it is still to launch an instance.
    pub fn has_vacancy(&self) -> bool {
        !self.weighted && self.active().count() < self.desired as usize
    }
}
